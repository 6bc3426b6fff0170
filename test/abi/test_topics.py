"""The values of a filter as topics."""

from abi.probe import words
from support.database import fails_with

ADDRESS = "A0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"


def test_spellings(abi):
    for type, value, word in [
        *(("address", f'"{text}"', int(ADDRESS, 16))
          for text in ["0x" + ADDRESS, "0x" + ADDRESS.lower(), "0X" + ADDRESS.upper()]),
        *(("uint8", value, 255) for value in ["255", "255.0", "2.55e2", '"0255"', '"0x0Ff"']),
        *(("int8", value, -128) for value in ["-128", '"-128"', '"-0x80"']),
        ("uint8", '"-0"', 0), ("uint256", "1e77", 10**77), ("uint256", str(2**256 - 1), -1),
        ("int256", str(-2**255), 2**255), ("fixed16x2", "-1.5", -150), ("ufixed8x1", '"25"', 250),
        ("bool", "true", 1), ("bool", "false", 0), ("bytes2", '"0xAbcd"', b"\xab\xcd"),
        ("(int, bool)", f'"0x{"ab" * 32}"', b"\xab" * 32),
    ]:
        assert abi.topic(type, value) == words(word), (type, value)


def test_wrong_values(abi):
    for type, values, advice in [
        ("address", ['"0x12"', f'"{ADDRESS}"', f'"0x{ADDRESS[1:]}g"', "1", "null"], "40 hex"),
        ("uint8", ["256", "-1", '"0x100"'], "from 0 to 2^8 - 1"),
        ("uint256", [str(2**256), "-1", str(-2**256), str(1 - 2**256)], "from 0 to 2^256 - 1"),
        ("int8", ["128", "-129", '"0xff"'], "from -2^7 to 2^7 - 1"),
        ("int256", [str(2**255), str(-2**255 - 1), f'"0x{"f" * 64}"'], "from -2^255"),
        ("int8", ["1.5", '""', '"-"', '"0x"', '" 1"', '"1e2"', '"--1"', "true"], "whole number"),
        ("fixed8x1", ["0.15", '"0x1"'], "at most 1 places"),
        ("fixed8x1", ["12.8"], "divided by 10^1"),
        ("bool", ["1", '"true"'], "true or false"),
        ("bytes2", ['"0xab"', '"0xabcdef"'], "4 hex digits"),
        ("bytes", ['"0xabc"', '"abcd"', '""', "12"], "even number"),
        ("string", ["1", "null"], "JSON string"),
        ("int8[]", ['"0x01"'], "its hash"),
    ]:
        for value in values:
            with fails_with("22023") as caught:
                abi.topic(type, value)
            error = caught.value.diag
            assert error.message_primary == (
                f'argument "x" of type {type} cannot be matched with {value}')
            assert advice in error.message_hint, (type, value)

    with fails_with("22023", "an array or an object"):
        abi.topic("int8[]", "[1]")
    with fails_with("22023", "not indexed"):
        abi.db("SELECT topic('E(int8 x)', '1')")
