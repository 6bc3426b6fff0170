"""Random events agree with viem, and damaged ones with a model. REORG_FUZZ_SECONDS runs longer."""

import json
import os
import random
import re
import time
from decimal import Decimal

from abi import model
from abi.probe import words
from abi.samples import random_samples

SECONDS = float(os.environ.get("REORG_FUZZ_SECONDS", 0))
SEED = int(os.environ.get("REORG_FUZZ_SEED", 1))
EVENTS_A_ROUND = 300
MUTATIONS = 30 if SECONDS else 5

ODD_WORDS = [0, 1, 2, 31, 32, 33, 64, 96, 128, 255, 256, 2**31, 2**32 - 1, 2**32, 2**63, 2**64,
             2**160, 2**255, -1, -32]
ODD_TOKENS = [
    *"()[]{},;:.\"\\-$ \n\ufeffé😀", "", "/*", "*/", "//", "[]", "[0]", "[1000000]", "()", "0",
    "9" * 30, "1e999999", "x" * 300, " indexed ", " payable ", "anonymous", "event", "tuple",
    "function", " returns ", "uint", "fixed", "bytes", "null", "true", "type", "name", "abi",
    "inputs", "components", "\\u0000", "\\ud800"]


def check_against_viem(abi, samples):
    expected = [[each.declaration, each.hash, 1 + len(each.topics) // 32] for each in samples]
    for texts in ([each.declaration for each in samples],
                  [json.dumps(each.event) for each in samples]):
        assert [row.parsed for row in abi.try_all(texts)] == expected

    decoded = abi.decode_all((each.declaration, each.topics, each.data) for each in samples)
    for sample, columns in zip(samples, decoded, strict=True):
        assert columns == sample.columns and columns.is_whole, sample.declaration
        assert b"".join(
            abi.topic(re.sub("^tuple", "()", field["type"]),
                      str(value) if isinstance(value, Decimal) else json.dumps(value))
            for field, value in zip(sample.event["inputs"], sample.values)
            if field.get("indexed")) == sample.topics, sample.declaration


def damage_bytes(data, chance, keep_length=False):
    for _ in range(chance.choice([1, 1, 2, 5]) if data else 0):
        byte = chance.randint(0, len(data))
        word = byte - byte % 32
        value = chance.choice([chance.choice(ODD_WORDS), 32 * chance.randint(0, len(data) // 32)])
        changes = [data[:word] + words(value) + data[word + 32:],
                   data[:byte] + chance.randbytes(1) + data[byte + 1:]]
        data = chance.choice([change[:len(data)] for change in changes] if keep_length else [
            *changes * 3, data[:byte], data[:word] + data[word + 32:], data[:byte] + data[word:]])
    return data


def check_damaged_logs(abi, samples, chance):
    logs = [(each.declaration, damage_bytes(each.topics, chance, keep_length=True),
             damage_bytes(each.data, chance)) for each in samples]
    for sample, log, columns in zip(samples, logs, abi.decode_all(logs), strict=True):
        _, topics, data = log
        expected, is_whole, bytes_read = model.decode(sample.event["inputs"], topics, data)
        over_budget = bytes_read > 2 * len(data) + 4096
        for column, value in zip(columns, expected, strict=True):
            assert column == value or column is None and over_budget, log
        assert columns.is_whole == is_whole or over_budget and not columns.is_whole, log


def damage_text(text, chance):
    tokens = re.findall(r"[a-zA-Z]+|\d+|.", text)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randint(0, len(tokens))
        tokens[at:at + chance.choice([0, 1, 1, 3, 9999])] = chance.choice([
            [chance.choice(ODD_TOKENS)], tokens[chance.randint(0, at):][:chance.randint(1, 9)]])
    return "".join(tokens)


def check_damaged_texts(abi, samples, chance):
    texts = [damage_text(chance.choice([each.declaration, each.declaration, json.dumps(each.event),
                                        json.dumps([each.event])]), chance) for each in samples]
    events = []
    for text, row in zip(texts, abi.try_all(texts), strict=True):
        if row.parsed:
            events.append(row.parsed)
        else:
            assert row.state in ("42601", "22023", "0A000") and row.hint, text
    assert [row.parsed for row in abi.try_all([event[0] for event in events])] == events


def test_random_events(abi):
    chance = random.Random(SEED)
    deadline = time.monotonic() + SECONDS
    events = 0
    while events == 0 or time.monotonic() < deadline:
        samples = random_samples(chance, EVENTS_A_ROUND)
        check_against_viem(abi, samples)
        check_damaged_logs(abi, samples * MUTATIONS, chance)
        check_damaged_texts(abi, samples * MUTATIONS, chance)
        events += len(samples)
    print(f"{events} events, each with {MUTATIONS} damaged logs and {MUTATIONS} damaged texts")
