"""Seeded random events with values, and the logs that viem makes of them."""

import json
import re
import subprocess
from collections import namedtuple
from decimal import Decimal

from abi.probe import HERE

# "event" is as in an ABI, "values" as they were chosen, and "columns" as they must be decoded.
Sample = namedtuple("Sample", "event declaration values columns hash topics data")

TEXT = "aZ0 \"\\\n\t\x01\x7f%'é€語😀\ufeff\U0010ffff"
NAMES = ["", "", "a", "b", "from", "_x", "$", "value1", "arg_1", "arg_2", "address"]


def ask_viem(logs=(), hashes=()):
    request = json.dumps({"logs": logs, "hashes": hashes})
    reply = subprocess.run(["node", HERE / "viem.js"], input=request, text=True, check=True,
                           stdout=subprocess.PIPE)
    return json.loads(reply.stdout)


def array_parts(field):
    """The element and the length, which is None for T[]. None if it is no array."""
    if match := re.fullmatch(r"(.*)\[(\d*)\]", field["type"]):
        return field | {"type": match[1]}, int(match[2]) if match[2] else None


def number_parts(type):
    """Whether it is signed, its bits and its decimal places. None if it is no number."""
    if match := re.fullmatch(r"(u?)(?:int|fixed)(\d+)(?:x(\d+))?", type):
        return not match[1], int(match[2]), int(match[3] or 0)


def byte_count(type):
    return {"address": 20, "function": 24}.get(type) or int(type[5:])


def is_hashed(field):
    return field.get("indexed") and re.search(r"\[|^(tuple|string|bytes)$", field["type"])


def scaled(integer, places):
    return Decimal(f"{integer}e-{places}")


def as_object(fields, values):
    names = [field["name"] for field in fields]
    result = {}
    for number, (key, value) in enumerate(zip(names, values), 1):
        if not key or key in result:
            key = f"arg_{number}"
            while key in names:
                key = f"arg_{key}"
        result[key] = value
    return result


def random_field(chance, depth=0):
    bits = 8 * chance.choice([chance.randint(1, 32), 8, 32])
    sign = chance.choice(["u", ""])
    field = {"name": chance.choice(NAMES), "type": chance.choice([
        f"uint{bits}", f"int{bits}", f"{sign}fixed{bits}x{chance.randint(1, 80)}", "address",
        f"bytes{bits // 8}", "bool", "bytes", "string", "string", "function"])}
    if depth < 3 and chance.random() < 0.2:
        field |= {"type": "tuple", "components": [random_field(chance, depth + 1)
                                                  for _ in range(chance.randint(1, 4))]}
    for _ in range(chance.choice([0, 0, 0, 1, 1, 2, 3]) // (depth // 2 + 1)):
        field["type"] += chance.choice(["[]", "[]", "[1]", "[2]"])
    return field


def random_integer(chance, signed, bits):
    low, high = (-2**(bits - 1), 2**(bits - 1) - 1) if signed else (0, 2**bits - 1)
    size = chance.choice([chance.getrandbits(chance.randint(1, bits)), 0, 2**bits, 2**63,
                          2**chance.randrange(bits), 10**chance.randrange(bits // 3)])
    return max(low, min(high, chance.choice([size, size, -size]) + chance.randint(-1, 1)))


def random_value(chance, field):
    """As viem.js takes it, and as it is to be decoded."""
    type = field["type"]
    if array := array_parts(field):
        element, length = array
        pairs = [random_value(chance, element) for _ in range(length or chance.randint(0, 3))]
        return [given for given, _ in pairs], [decoded for _, decoded in pairs]
    if type == "tuple":
        given, decoded = zip(*(random_value(chance, each) for each in field["components"]))
        return given, as_object(field["components"], decoded)
    if number := number_parts(type):
        integer = random_integer(chance, *number[:2])
        return {"integer": str(integer)}, scaled(integer, number[2])

    length = chance.choice([0, 1, 31, 32, 33, chance.randrange(100)])
    if type == "bool":
        value = chance.random() < 0.5
    elif type == "string":
        value = "".join(chance.choices(TEXT[:chance.choice([3, 99])], k=length))
    else:
        value = "0x" + chance.randbytes(length if type == "bytes" else byte_count(type)).hex()
    return value, value


def declare(fields):
    return "(" + ", ".join(
        (declare(field["components"]) + field["type"][5:] if "components" in field
         else field["type"]) + " indexed" * field.get("indexed", False)
        + f" {field['name']}".rstrip() for field in fields) + ")"


def random_log(chance):
    inputs = [random_field(chance) for _ in range(chance.randint(0, 6))]
    for field in chance.sample(inputs, chance.randint(0, min(3, len(inputs)))):
        field["indexed"] = True
    pairs = [random_value(chance, {"type": "bytes32"} if field.get("indexed")
                          and re.search(r"tuple|\[", field["type"]) else field)
             for field in inputs]
    return {"event": {"type": "event", "name": chance.choice(["E", "Swap_2$"]), "inputs": inputs},
            "values": [given for given, _ in pairs], "decoded": [decoded for _, decoded in pairs]}


def random_samples(chance, count):
    logs = [random_log(chance) for _ in range(count)]
    replies = ask_viem([{"event": log["event"], "values": log["values"]} for log in logs])["logs"]
    samples = []
    for log, reply in zip(logs, replies, strict=True):
        event, columns, topics = log["event"], [], iter(reply["topics"])
        for field, value in zip(event["inputs"], log["decoded"]):
            topic = field.get("indexed") and next(topics)
            columns.append(topic if is_hashed(field) else value)
        samples.append(Sample(
            event, event["name"] + declare(event["inputs"]), log["decoded"], columns, reply["hash"],
            bytes.fromhex("".join(topic[2:] for topic in reply["topics"])),
            bytes.fromhex(reply["data"][2:])))
    return samples
