"""Damaged replies neither stop the worker nor delete a row. REORG_FUZZ_SECONDS runs longer.

A well-formed rival of a recorded block is a reorg, so no mutation invents or moves a hash.
"""

import json
import os
import random
import re
import time
from contextlib import ExitStack
from datetime import timedelta

from support.database import wait_until
from support.following import Followed
from support.mock_node import MockBitcoin, MockEvm, Reply

SECONDS = float(os.environ.get("REORG_FUZZ_SECONDS", 0))
SEED = int(os.environ.get("REORG_FUZZ_SEED", 1))
CHAINS = 8
MUTATIONS_A_ROUND = 20
WHOLE_HASH = re.compile(rb'"(?:0x)?([0-9a-fA-F]{64})"')

ODD_VALUES = [
    None, True, False, 0, 1, -1, 7, 1.5, 1e308, 2**31, 2**62, 2**63, 10**400, "", "0x", "0x0",
    "0x1", "0xfff", "0x" + "f" * 16, "0x" + "f" * 200, "0x-1", "ffffffff", "20000000", "latest",
    "%s%n", "\0", "\ud800", "é" * 2000, [], {}, [[]], {"code": 1e99}, {"number": "0x5"}]


def places(value):
    """Every (container, key) in a JSON value."""
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], (dict, list)):
            yield from places(value[key])


def damage_value(reply, chance):
    root = [reply]
    everywhere = list(places(root))
    container, key = chance.choice(everywhere)
    donor, donor_key = chance.choice(
        [(holder, name) for holder, name in everywhere if "hash" not in str(name).lower()])
    old = container[key]
    container[key] = chance.choice([
        chance.choice(ODD_VALUES), chance.choice(ODD_VALUES), [old, old], str(old)[:-1],
        json.loads(json.dumps(donor[donor_key]))])
    if container is not root and chance.random() < 0.2:
        del container[key]
    return json.dumps(root[0]).encode()


def damage_bytes(reply, chance):
    text = json.dumps(reply).encode()
    at = chance.randrange(len(text))
    before, after = text[:at], text[at:]
    return chance.choice([before, before + after[chance.randint(1, 20):], text + text,
                          before + chance.randbytes(1) + after[1:],
                          before + chance.choice([b"0", b"e9", b"-", b'"', b"\\", b"["]) + after])


class Fuzzer:
    """Leaves most replies whole, or back-off would leave time for few mutations."""

    def __init__(self, node, seed):
        self.node, self.chance = node, random.Random(seed)
        self.mutations = self.resting = 0

    def __call__(self, body):
        chance = self.chance
        if chance.random() < 0.2:
            self.node.mine(chance.choice([1, 1, 4]))
        self.resting -= 1
        if self.resting > 0:
            return None
        self.resting = chance.randint(2, 5)
        reply = self.node.answers(body)
        true_hashes = set(WHOLE_HASH.findall(json.dumps(reply).encode()))
        text = chance.choice([damage_value, damage_value, damage_bytes])(reply, chance)
        if set(WHOLE_HASH.findall(text)) - true_hashes:
            return None
        self.mutations += 1
        return Reply(text, chance.choice([200] * 9 + [500]))


def test_damaged_replies(db):
    with ExitStack() as stack:
        nodes = [stack.enter_context(mock()) for mock in [MockEvm, MockBitcoin] * (CHAINS // 2)]
        chains = [Followed(db, node, f"c{number}", poll=timedelta(milliseconds=10), batch_size=8)
                  for number, node in enumerate(nodes)]
        fuzzers = [Fuzzer(node, SEED * CHAINS + number) for number, node in enumerate(nodes)]
        rows = [followed.load() for followed in chains]
        worker = chains[0].status().worker_pid
        deadline = time.monotonic() + SECONDS
        goal = 0

        while goal == 0 or time.monotonic() < deadline:
            goal += MUTATIONS_A_ROUND * CHAINS
            for fuzzer in fuzzers:
                fuzzer.node.fault = fuzzer
            wait_until(lambda: sum(fuzzer.mutations for fuzzer in fuzzers) >= goal, "mutations")
            for node in nodes:
                node.heal()
            for number, followed in enumerate(chains):
                followed.node.wait_for_polls(1)
                followed.assert_unharmed(rows[number])
                rows[number] = followed.load()
                assert rows[number] == followed.node_chain()
                assert followed.status().worker_pid == worker
