"""Interleaved rounds of statements, run by driver.c, and their ratios."""

import os
import random
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import psycopg


@dataclass
class Step:
    sql: str
    timed: bool = True
    data: str = ""


Variant = Callable[[], Iterable[Step]]
Times = dict[str, list[float]]


def untimed(sql: str) -> Step:
    return Step(sql, timed=False)


def sql(query: str) -> Any:
    """Run statements outside any timing. Returns the first value, if there is one."""
    with psycopg.connect(autocommit=True) as db:
        cursor = db.execute(query.encode())
        row = cursor.fetchone() if cursor.description else None
        return row[0] if row else None


def measure(variants: Mapping[str, Variant], rounds: int, setup: str = "") -> Times:
    """Each round runs every variant once, in a new order. The first only warms up."""
    order = random.Random(1)
    with tempfile.TemporaryFile() as script:
        script.write(f"\0{setup}\0\0".encode())
        for number in range(rounds + 1):
            for name in order.sample(list(variants), len(variants)):
                for step in variants[name]():
                    tag = f"{number}\t{name}" if step.timed and number > 0 else ""
                    script.write(f"{tag}\0{step.sql}\0{step.data}\0".encode())
        script.seek(0)
        output = subprocess.check_output([os.environ["BENCH_DRIVER"]], stdin=script, text=True)

    times: Times = defaultdict(lambda: [0.0] * rounds)
    for line in output.splitlines():
        round_number, name, seconds = line.split("\t")
        times[name][int(round_number) - 1] += float(seconds)
    return times


def ratio(times: Times, name: str, base: str) -> str:
    """The median of the rounds' ratios, with their quartiles."""
    low, median, high = statistics.quantiles(
        [a / b for a, b in zip(times[name], times[base])], n=4, method="inclusive")
    return f"{median:5.2f}  ({low:.2f} to {high:.2f})"


def report(title: str, times: Times, base: str, per_round: int = 1) -> None:
    print(f"\n{title}, over {base} ({statistics.median(times[base]) / per_round * 1000:.3f} ms)")
    for name in sorted(set(times) - {base}):
        print(f"  {name:44}{ratio(times, name, base)}", flush=True)
