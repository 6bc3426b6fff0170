"""Benchmark reorg_guard beside the bare table and other designs. See docs/performance.md."""

import argparse

import cuts
import reads
import writes
from aggregates import aggregates
from dataset import Dataset
from events import events
from fetching import fetching
from following import following
from growth import growth, idle_worker
from harness import sql
from kinds import kinds
from lists import lists
from lookups import lookups
from mirrors import mirrors
from proof import proof
from upkeep import upkeep

ON_DATASET = ["reads", "cuts", "checks", "idle", "writes", "state", "headers"]
PARTS = [*ON_DATASET, "growth", "lookups", "upkeep", "follow", "events", "fetching",
         "lists", "proof", "kinds", "aggregates", "mirrors"]


def on_dataset(data: Dataset, parts: list[str], rounds: int) -> None:
    print(f"\n=== {data.rows:,} rows, {data.headers:,} headers, {data.forks:,} forks,"
          f" {data.hash_type} hashes", flush=True)
    data.create()
    if "reads" in parts:
        reads.views(data, rounds)
        reads.random_order(rounds)
    if "cuts" in parts:
        cuts.reads(data, rounds)
        cuts.loads(data, rounds)
    if "checks" in parts:
        reads.checks(data)
    if "idle" in parts:
        idle_worker()
    if "writes" in parts:
        writes.loads(data, rounds)
        writes.reorgs(data, rounds)
        writes.copies(data, rounds)
    if "state" in parts:
        writes.state_tables(data, rounds)
    if "headers" in parts:
        writes.recording(data, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="1 is 10 million rows")
    parser.add_argument("--quick", dest="scale", action="store_const", const=0.04)
    parser.add_argument("--hashes", nargs="+", choices=["text", "bytea"], default=["text", "bytea"])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    headers = round(500_000 * options.scale)

    print(sql("SELECT version()"))
    print("Ratios are medians over interleaved rounds, with quartiles. Lower is better.")
    for hash_type in options.hashes if set(options.only) & set(ON_DATASET) else []:
        on_dataset(Dataset(hash_type, 20 * headers, headers, headers // 500), options.only,
                   options.rounds)
    if "growth" in options.only:
        sql("CREATE EXTENSION IF NOT EXISTS reorg_guard")
        growth(headers)
    if "lookups" in options.only:
        lookups(headers // 5, options.rounds)
    if "upkeep" in options.only:
        upkeep(options.scale)
    if "follow" in options.only:
        following(headers // 5)
    if "events" in options.only:
        events(headers // 5, options.rounds)
    if "fetching" in options.only:
        fetching(max(round(500 * options.scale), 20))
    if "lists" in options.only:
        lists(2 * headers)
    if "proof" in options.only:
        proof(2 * headers)
    if "kinds" in options.only:
        kinds(options.scale)
    if "aggregates" in options.only:
        aggregates(options.scale, options.rounds)
    if "mirrors" in options.only:
        mirrors(20 * headers)


if __name__ == "__main__":
    main()
