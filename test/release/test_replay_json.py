"""reorg_replay, on JSON Lines as exporters and nodes write it."""

import csv
import json

import pytest

from release.test_replay import RESULT, SAMPLE, replay, replay_text

BLOCKS = [{key: int(value) if value.isdigit() else value for key, value in row.items()}
          for row in csv.DictReader(SAMPLE.splitlines())]


def lines(blocks):
    return "".join(json.dumps(block) + "\n" for block in blocks)


def as_node(block):
    return {"transactions": [{"hash": "0xff", "blockNumber": "0x1", "accessList": [[], {}]}],
            "chain": "c", "number": hex(block["height"]), "hash": block["hash"], "uncles": [],
            "parentHash": block["parent_hash"], "timestamp": hex(block["time"])}


def with_members(members):
    return lines(members | block for block in BLOCKS).encode()


PLAIN = lines(BLOCKS)
SAME_FILE = {
    "plain": PLAIN.encode(),
    "windows": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": ("\n \n" + PLAIN.replace("\n", " \n\t\n  ")).encode(),
    "padded": PLAIN.replace('"c"', '" c "').replace('"0xb2"', '"0xb2 "').encode(),  # Case 132.
    "no last line end": PLAIN.strip().encode(),
    "joined": b"".join(lines([block]).encode("utf-8-sig") for block in BLOCKS),
    "floats": PLAIN.replace("1001", "1001.0").replace(": 5,", ": 5.000,").encode(),
    "escapes": PLAIN.replace("0xb2", r"0x\u00622").replace('"hash', r'"h\u0061sh').encode(),
    "results": lines(map(as_node, BLOCKS)).encode(),
    "replies": lines({"id": 1, "result": as_node(b), "error": None} for b in BLOCKS).encode(),
    "nested names": with_members({"miner": {"hash": "x", "at": {"time": True}}, "nul": "\0"}),
    "odd keys": with_members({"k" * 300: {"hash": 1}, "hash\0": 2, "": 3}),
    "deep": with_members({"a": json.loads('{"a":' * 50 + "[[1]]" + "}" * 50)}),
    "long lines": with_members({"input": "ab" * 1_500_000}),
}


@pytest.mark.parametrize("form", SAME_FILE)
@pytest.mark.sampled
def test_written_forms_give_the_same_result(db, tmp_path, form):
    """Case 64."""
    (tmp_path / "blocks").write_bytes(SAME_FILE[form])
    done = replay(db, tmp_path / "blocks")
    assert (done.stdout, done.stderr) == (RESULT, "")
    assert db.value("SELECT extract(epoch FROM max(block_time)) FROM reorg_blocks") == 1700000024


@pytest.mark.parametrize("spell", [int, str, hex])
def test_large_integers_stay_exact(db, spell):
    works = [0, 2**53 + 1, 58750003716598352816469, 2**256 - 1]
    text = lines({"id": height, "hash": f"a{height}", "header": {"difficulty": spell(work)}}
                 for height, work in enumerate(works))
    replay_text(db, text, "-c", "c", "--column", "height=id", "--column", "work=header.difficulty")
    assert db("SELECT work FROM reorg_blocks ORDER BY height") == [(work,) for work in works]


def test_a_genesis_block_may_lack_its_parent(db):
    text = lines([{"height": 0, "hash": "a0"}, {"height": 1, "hash": "a1", "prev": "a0"}])
    assert replay_text(db, text, "-c", "c", "--column", "parent_hash=prev").stderr == ""
    assert db("SELECT parent_hash FROM reorg_blocks ORDER BY height") == [(None,), ("a0",)]

    done = replay_text(db, text, "-c", "d", "--column", "parent_hash=perv")
    assert done.returncode == 1 and 'there is no key "perv"' in done.stderr


BAD_FILE = {
    "line 1: this is a JSON array": json.dumps(BLOCKS),
    "line 2: this is a JSON array": "\n" + json.dumps(BLOCKS, indent=2),
    "line 1: this is pretty-printed JSON": json.dumps(BLOCKS[0], indent=2),
    "line 4: the object does not end on this line": PLAIN[:-30],
    "and no JSON object starts the file": "// blocks\n" + PLAIN,
    "line 1: more follows the object": PLAIN.replace("\n", ""),
    "line 2: more follows the object": PLAIN.replace("12}", "12} 1"),
    "line 3: it is not valid JSON": PLAIN.replace('"0xb1",', "0xb1,"),
    "line 9: it is not a JSON object": PLAIN.replace("\n", "\r\n\r\n") + "done",
    "line 5: the node gave no block: its result is null": PLAIN + '{"id":1,"result":null}',
    "line 5: the node gave no block: busy": PLAIN + '{"error":{"message":"busy"},"result":null}',
    'line 1: there is no key "chain"\nHint: Name the chain': PLAIN.replace("chain", "net"),
    'line 1: there is no key "height"\nHint: Name it with --column': PLAIN.replace("height", "n"),
    'line 1: keys "height" and "slot" could both be': PLAIN.replace("work", "slot"),
    'line 4: height "1.002" is not a whole number': PLAIN.replace("1002", "1.002"),
    'line 4: height "-2" is not': PLAIN.replace("1002", "-2"),
    "line 4: hash is empty": PLAIN.replace('"0xb2"', "null"),
    "line 4: hash holds a NUL": PLAIN.replace("0xb2", r"0xb\u00002"),
    "line 4: hash is longer than": PLAIN.replace("0xb2", "b" * 5000),
    'line 1: work "5.8e+22" was rounded': PLAIN.replace(": 5,", ": 5.8e+22,"),
    'line 1: work "0xffff': PLAIN.replace(": 5,", f': "0x{"f" * 200}",'),
    "line 4: time is neither a number nor a string\nHint: Do without it with --skip time":
        PLAIN.replace("1700000024", "[1]"),
    "line 4: block 0xa0 is recorded at height 1000": PLAIN.replace("0xb2", "0xa0"),
}


@pytest.mark.parametrize("message", BAD_FILE)
@pytest.mark.sampled
def test_a_bad_line_is_named_and_nothing_is_recorded(db, message):
    done = replay_text(db, BAD_FILE[message])
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert db("TABLE reorg_status") == []


@pytest.mark.parametrize("folder", ["ethereum-etl/stream_17173049_17173050", "bitcoin-etl"])
def test_real_exports(db, shared_data, folder):
    path = shared_data / "rows" / folder / "blocks.json"
    assert replay(db, path, "-c", "c", "--fail-on-waiting").returncode == 0
    assert db("SELECT height, hash, parent_hash, extract(epoch FROM block_time) FROM reorg_blocks"
              " WHERE status = 'canonical' ORDER BY height") == [
        (block["number"], block["hash"], block.get("parent_hash"), block["timestamp"])
        for block in map(json.loads, path.read_text().splitlines())]


@pytest.mark.parametrize("name", ["genesis", "block-london-fork", "latest"])
def test_real_replies(db, shared_data, name):
    path = shared_data / "rows" / "execution-apis" / f"eth_getBlockByNumber.get-{name}.io"
    reply = path.read_text().split("\n<< ")[1]
    block = json.loads(reply)["result"]
    assert replay_text(db, reply, "-c", "c", "--column", "work=difficulty").returncode == 0
    assert db("SELECT height, hash, work FROM reorg_blocks") == [
        (int(block["number"], 16), block["hash"], int(block["difficulty"], 16))]
