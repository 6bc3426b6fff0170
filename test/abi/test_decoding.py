"""Logs that no compiler would emit, and the edges of those that it would."""

from decimal import Decimal

import pytest

from abi.probe import words


def string(content):
    return words(len(content)) + content + bytes(-len(content) % 32)


def test_columns(abi):
    arguments = "address indexed, string indexed, bool[] indexed, bytes2, bytes, (bytes1 b)"
    topics = words(0xAB, b"\1" * 32, b"\2" * 32)
    data = words(b"\xCD\xEF", 96, b"\xAA") + string(b"\0\xFF")
    hashes = [bytes(19) + b"\xAB", b"\1" * 32, b"\2" * 32, b"\xCD\xEF", b"\0\xFF"]
    assert abi.decode(arguments, data, topics, binary_hashes=True) == [*hashes, {"b": "0xaa"}]
    assert abi.decode(arguments, data, topics) == [*("0x" + each.hex() for each in hashes),
                                                   {"b": "0xaa"}]


def test_numbers_at_every_boundary(abi):
    sizes = {base**power + step for base, powers in [(2, 257), (10, 78)]
             for power in range(powers) for step in (-1, 0, 1)}
    for type, numbers in [
        ("uint256", [n for n in sizes if n < 2**256]),
        ("int256", [n for n in sizes if n < 2**255] + [-n for n in sizes if n <= 2**255]),
    ]:
        assert abi.decode(f"{type}[]", words(32, len(numbers), *numbers)) == [numbers]


def test_fixed_point_keeps_its_places(abi):
    for places in range(1, 81):
        decoded = abi.decode(f"ufixed256x{places}, fixed8x{places}, fixed8x{places}",
                             words(-1, -1, 0))
        assert [number.as_tuple() for number in decoded] == [
            Decimal(f"{integer}e-{places}").as_tuple() for integer in [2**256 - 1, -1, 0]]


def test_keys_of_a_tuple(abi):
    assert abi.decode("(int a, int, int a, int arg_2)", words(1, 2, 3, 4)) == [
        {"a": 1, "arg_arg_2": 2, "arg_3": 3, "arg_2": 4}]


def test_dirty_padding(abi):
    for type, value in [("bool", 2), ("bool", 257), ("uint8", 256),
                        ("uint248", 2**255), ("int8", 128), ("int8", -129), ("int64", 2**255),
                        ("bytes1", b"ab"), ("bytes31", 1), ("function", 1), ("fixed8x1", 128)]:
        assert abi.decode(f"{type} indexed, {type}, {type}[1], int", words(value, value, 7),
                          words(value)) == [None, None, [None], 7], type
        assert not abi.decode(f"{type}[1]", words(value)).is_whole


def test_address_with_stray_bits_is_its_low_bytes(abi):
    dirty, clean = words(2**160 + 0xAB), f"0x{0xAB:040x}"
    for arguments, topics, value in [("address indexed", dirty, clean), ("address", b"", clean),
                                     ("(address a)", b"", {"a": clean})]:
        decoded = abi.decode(arguments, dirty, topics)
        assert (decoded, decoded.is_whole) == ([value], False)


def test_short_and_long_data(abi):
    data = words(7, 64) + string(b"abc")
    for length in range(len(data)):
        assert abi.decode("int, string", data[:length]) == [
            7 if length >= 32 else None, "abc" if length >= 99 else None]
    assert abi.decode("int, string", data + b"more") == [7, "abc"]
    assert abi.decode("int[1000000], int", words(1, 2)) == [None, None]


def test_wild_offsets_and_lengths(abi):
    for type in ["bytes", "string", "int[]", "string[]", "()[]"]:
        for wild in [2**31, 2**32 - 1, 2**32, 2**59, 2**64 - 32, 2**64 + 64, 2**255, -32]:
            assert abi.decode(f"{type}, int", words(wild, 7, 0)) == [None, 7]
            assert abi.decode(f"{type}, int", words(64, 7, wild, 0)) == [None, 7]
        assert abi.decode(f"{type}, int", words(32, 0, 0)) == [None, 0]


def test_bad_strings(abi):
    for content in [b"a\0", b"\xff", b"\xc3", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]:
        assert abi.decode("string, string[1], bytes", words(128, 96, 128, 32) + string(content)
                          ) == [None, [None], "0x" + content.hex()]


def test_offsets_cannot_multiply_the_output(abi):
    level = words(100, *[3200] * 100)
    data = words(96, 7, 96 + 5 * len(level)) + level * 5 + string(b"abc")
    assert abi.decode("string[][][][][], int, string", data) == [None, 7, "abc"]

    # Arguments share one budget, and a word needs none.
    data = words(*[128] * 3, 7) + string(b"a" * 9999)
    assert abi.decode("string, string, string, int", data) == ["a" * 9999] * 2 + [None, 7]


def test_values_of_no_size(abi):
    assert abi.decode("(), int[0], ()[], string[0]", words(64, 96, 2)) == [{}, [], [{}, {}], []]
    assert abi.decode("()[1000000][1000000], int[0][], int", words(64, 7, 10**5)) == [None, None, 7]


def test_memory_is_bounded(abi):
    def decodes(type, length, size):
        return abi.db.value(
            "SELECT json_typeof(decode_log(%s, %s, %s || repeat('0', %s)::bytea, true) -> 0)",
            f"E({type})", bytes(32), words(32, length), size) != "null"

    assert decodes("bytes32[]", 10**5, 32 * 10**5)
    assert not decodes("bytes32" + "[1]" * 31 + "[]", 10**5, 32 * 10**5)
    assert not decodes("bytes", 2**25, 2**25)


@pytest.mark.parametrize("encoding, held, not_held", [
    ("LATIN1", "é", "€"), ("EUC_JP", "語", "😀¦"), ("SQL_ASCII", "é😀", "")])
def test_other_encodings(probe_in, abi, encoding, held, not_held):
    """EUC_JP has a code for ¦, but gives it back as another character."""
    other = probe_in(encoding)

    def decode(content):
        return other.decode("string, string[1]", words(96, 64, 32) + string(content))

    for text in ["", "abc", f"a{held}z"]:
        assert decode(text.encode()) == [text, [text]]
    for content in [b"\xe9", b"\0", *(f"{held}{each}z".encode() for each in not_held)]:
        assert decode(content) == [None, [None]]
    assert other.topic("string", f'"{held}"') == abi.topic("string", f'"{held}"')

    space = " " if encoding == "EUC_JP" else "\u00a0"
    assert other.parse(f"E(/* {held} */ int8{space}a)").declaration == "E(int8 a)"
