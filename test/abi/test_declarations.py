"""Events as people paste them, and what they are told about a wrong one."""

import json

from support.database import fails_with

TRANSFER = "Transfer(address indexed from, address indexed to, uint256 value)"
TRANSFER_HASH = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
TRANSFER_JSON = {"anonymous": False, "type": "event", "name": "Transfer", "inputs": [
    {"indexed": True, "internalType": "address", "name": "from", "type": "address"},
    {"indexed": True, "internalType": "address", "name": "to", "type": "address"},
    {"indexed": False, "internalType": "uint256", "name": "value", "type": "uint256"}]}
FUNCTION_JSON = {"type": "function", "name": "pause", "inputs": []}


def event_json(*inputs, **members):
    return json.dumps({"type": "event", "name": "E", "inputs": inputs} | members)


def refusal(abi, text, sqlstate):
    with fails_with(sqlstate) as caught:
        abi.parse(text)
    assert caught.value.diag.message_hint, text
    return caught.value.diag


def test_spellings_of_one_event(abi):
    for text in [
        TRANSFER,
        f"event {TRANSFER};",
        f"\ufeff  event\u00a0{TRANSFER}\u200b ; // ERC-20\n",
        "/// @dev Émis (toujours)\r\nevent Transfer (\r\n\taddress payable indexed from, // a)\r\n"
        "\taddress/* é */indexed to,\r\n\tuint value\r\n);\r\n",
        json.dumps(TRANSFER_JSON),
        "\ufeff" + json.dumps(TRANSFER_JSON, indent="\u00a0"),
        json.dumps([FUNCTION_JSON, TRANSFER_JSON, {"inputs": []}]),
        json.dumps([FUNCTION_JSON, f"event {TRANSFER}"]),
        json.dumps({"contractName": "Token", "abi": [TRANSFER_JSON]}),
    ]:
        assert abi.parse(text) == (TRANSFER, TRANSFER_HASH, 3), text


def test_canonical_forms(abi):
    for given, canonical in {
        "": "",
        "uint, int, byte, fixed, ufixed": "uint256, int256, bytes1, fixed128x18, ufixed128x18",
        "uint indexed,address payable [ 2 ] [] $a_1": "uint256 indexed, address[2][] $a_1",
        "tuple(uint a, tuple(bool)[] b)[3] indexed c": "(uint256 a, (bool)[] b)[3] indexed c",
        "bool a, bool a, address address, int tuple": "bool a, bool a, address address, "
                                                      "int256 tuple",
        "function f, function(uint, (bool)) external view returns (int) g":
            "function f, function g",
        "() a, int8[0] b": "() a, int8[0] b",
    }.items():
        event = abi.parse(f"E({given})")
        assert event.declaration == f"E({canonical})"
        assert abi.parse(event.declaration) == event


def test_anonymous_events_have_a_topic_more_for_arguments(abi):
    declaration = f"E({', '.join(['bool indexed'] * 4)}) anonymous"
    for text in (f"event {declaration};",
                 event_json(*[{"type": "bool", "indexed": True}] * 4, anonymous=True)):
        event = abi.parse(text)
        assert (event.declaration, event.topic_count) == (declaration, 4)
    refusal(abi, declaration.replace("E(", "E(int indexed, "), "0A000")


def test_errors_point_at_the_place(abi):
    """The place is at the |."""
    for marked, sqlstate, advice in [
        ("|", "42601", "as in Solidity"),
        ("Transfer|", "42601", "as in Solidity"),
        ("event |(uint a)", "42601", "as in Solidity"),
        ("|function transfer(address to)", "42601", 'starts with "event"'),
        ("E(uint a|", "42601", "parenthesis"),
        ("E(uint a,|)", "42601", "as in Solidity"),
        ("E(uint a |address b)", "42601", "comma"),
        ("E(uint a |indexed)", "42601", "between the type and the name"),
        ("E(|indexed uint a)", "42601", "as in Solidity"),
        ("E(string memory |a)", "42601", "data location"),
        ("E(uint caf|é)", "42601", "ASCII"),
        ("E(uint[|SIZE] a)", "42601", "constant"),
        ("E(uint[|-1] a)", "42601", "decimal digits"),
        ("E(uint[2 |a)", "42601", "uint256[3]"),
        ("E(tuple |a)", "42601", "tuple's fields"),
        ("E((uint |indexed a) b)", "42601", "whole argument"),
        ("E(function(uint|", "42601", "as in Solidity"),
        ("E(uint a |/* b)", "42601", "*/"),
        ("event A(); |event B();", "42601", "one event"),
        ("/* é😀 */\u00a0E(|IERC20 token)", "22023", "address for a contract"),
        ("E(|Pool.Key key)", "22023", "for a struct"),
        ("E(|integer a)", "22023", "uint8 for an enum"),
        *((f"E(bool, |{type})", "22023", "8 to 256 bits") for type in [
            "uint7", "uint0", "uint08", "int264", "uint256a", "uint" + "9" * 30, "fixed128",
            "fixed128x0", "ufixed8x81", "fixed7x1"]),
        *((f"E(|{type})", "22023", "bytes1 to bytes32") for type in ["bytes0", "bytes33"]),
        ("E(int indexed, int indexed, int indexed, int |indexed)", "0A000", "anonymous"),
        ('{"name": "é", |]', "42601", "Copy the event"),
        ('[{"name": "E"}|', "42601", "Copy the event"),
    ]:
        before, after = marked.split("|")
        error = refusal(abi, before + after, sqlstate)
        there = f'is "{after}"' if after else "ends"
        assert error.message_detail == f"At character {len(before) + 1}, the text {there}.", marked
        assert advice in error.message_hint, marked


def test_limits(abi):
    for limit, make, message in [
        (32, lambda n: "E(" + "(" * n + "bool" + ")" * n + ")", "32 levels"),
        (32, lambda n: "E(bool" + "[]" * n + ")", "32 levels"),
        (30, lambda n: "E((bool[])" + "[]" * n + ")", "32 levels"),
        (1000, lambda n: "E(" + ",".join(["bool"] * n) + ")", "1000 arguments"),
        (499, lambda n: "E(" + ",".join(["(" + ",".join(["bool"] * n) + ")"] * 2) + ")", "1000"),
        (255, lambda n: f"E(bool {'a' * n})", "255 characters"),
        (10**6, lambda n: f"E(bool[{n}])", "1000000 elements"),
        (1024, lambda n: f"E(bool[1024][{n}])", "32 MB"),
        (2**19, lambda n: f"E(bool[{n}], bool[{n}])", "32 MB"),
        (2**20, lambda n: "E()".ljust(n), "at most 1048576"),
    ]:
        abi.parse(make(limit))
        assert message in refusal(abi, make(limit + 1), "22023").message_primary

    for text in ["E" + "(" * 10**5, f"E(bool[{'9' * 99}])", "[" * 10**6]:
        refusal(abi, text, "22023")


def test_wrong_json(abi):
    deep = {"type": "bool"}
    for _ in range(40):
        deep = {"type": "tuple", "components": [deep]}
    for text, message in [
        ("{}", "name is missing"),
        ('{"name": "E"}', "inputs is missing"),
        (json.dumps(FUNCTION_JSON), 'type is "function"'),
        (json.dumps([FUNCTION_JSON, "error E()"]), 'no entry of type "event"'),
        (event_json("bool"), "inputs[0] is not an object"),
        (event_json({"name": "a"}), "inputs[0].type is missing"),
        (event_json({"type": "tuple[]"}), "inputs[0].components is missing"),
        (event_json({"type": "tuple", "components": [{"type": 1}]}),
         "inputs[0].components[0].type is not a string"),
        (event_json({"type": "bool", "indexed": "true"}), "neither true nor false"),
        (event_json({"type": "bool,bool"}), "is no type"),
        (event_json({"type": "bool", "name": "a, bool b"}), "is no name"),
        (event_json({"type": "bool", "name": "indexed"}), "is no name"),
        (event_json({"type": "IERC20"}), 'unknown type "IERC20"'),
        (event_json(name="\0"), "Unicode"),
        (event_json(deep), "32 levels"),
    ]:
        assert message in refusal(abi, text, "22023").message_primary

    several = json.dumps([TRANSFER_JSON, FUNCTION_JSON, TRANSFER_JSON | {"name": "Approval"}])
    assert refusal(abi, several, "22023").message_detail == "They are Transfer, Approval."
    refusal(abi, event_json(*[{"type": "bool", "indexed": True}] * 4), "0A000")
