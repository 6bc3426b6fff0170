"""reorg_replay, on real headers and on files as spreadsheets save them."""

import csv
import os
import pty
import subprocess

import pytest

from support.cluster import BINDIR

SAMPLE = """\
chain,height,hash,parent_hash,work,time
c,1000,0xa0,0x99,5,1700000000
c,1001,0xa1,0xa0,5,1700000012
c,1001,0xb1,0xa0,5,1700000013
c,1002,0xb2,0xb1,5,1700000024
"""
RESULT = "chain,fork_choice,final_height,final_head,depth_histogram\nc,latest,1002,0xb2,1:1\n"


def replay(db, path, *options, **streams):
    return subprocess.run([BINDIR / "reorg_replay", "-d", db.dsn, *options, path], text=True,
                          **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams)


def test_real_headers_give_the_expected_heads_and_histograms(db, shared_data):
    with open(shared_data / "expected.csv") as file:
        expected = list(csv.DictReader(file))
    results = {}
    for name, rule in {(line["file"], line["fork_choice"]) for line in expected}:
        done = replay(db, shared_data / "headers" / name, "--fork-choice", rule, "--dry-run")
        assert done.returncode == 0, done.stderr
        results[name, rule] = list(csv.DictReader(done.stdout.splitlines()))

    assert len(expected) >= 25
    for line in expected:
        name = line.pop("file")
        del line["head_is_published"]
        assert line in results[name, line["fork_choice"]]


def reordered(text):
    return "".join(",".join(reversed(line.split(","))) + "\n" for line in text.splitlines())


SAME_FILE = {
    "plain": SAMPLE.encode(),
    "windows": SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": SAMPLE.replace("\n", "\r").encode(),
    "unicode text": SAMPLE.replace(",", "\t").encode("utf-16"),
    "utf-16 with no mark": SAMPLE.encode("utf-16-le"),
    "big-endian": SAMPLE.encode("utf-16-be"),
    "long utf-16": ("\U0001F517" * 9000 + "\n" + SAMPLE).encode("utf-16"),
    "latin-1 title": ("Bl\xf6cke\n" + SAMPLE).encode("latin-1"),
    "quotes in text": ('"Blocks" of May\n' + SAMPLE.replace("chain,", "chain,note,").replace(
        "\nc,", '\nc,"2" or 3",')).encode(),
    "end of file mark": SAMPLE.encode() + b"\x1a",
    "title in braces": ('{"exported": "May"}\n' + SAMPLE).encode(),
    "names in brackets": SAMPLE.replace("chain,height,hash", "[chain],[height],[hash]").encode(),
    "semicolons": ("sep=;\n" + SAMPLE.replace(",", ";")).encode(),
    "title and empty rows": ("Headers, 2024\n,,\n" + SAMPLE + ",,,,,\n\n").encode(),
    "quoted": ('"' + SAMPLE.strip().replace(",", '", "').replace("\n", '"\n"') + '"').encode(),
    "reordered": reordered(SAMPLE).encode(),
    "other names": SAMPLE.replace("height,hash,parent_hash", "Number,Hash,Parent Hash").encode(),
    "formatted numbers": SAMPLE.replace("1001", '"1,001"').replace("1002", "1002.0").encode(),
    "dates": SAMPLE.replace("1700000024", "2023-11-14 22:13:44").encode(),
}


@pytest.mark.parametrize("form", SAME_FILE)
def test_saved_forms_give_the_same_result(db, tmp_path, form):
    (tmp_path / "headers.csv").write_bytes(SAME_FILE[form])
    assert replay(db, tmp_path / "headers.csv").stdout == RESULT
    assert db.value("SELECT extract(epoch FROM max(block_time)) FROM reorg_blocks") == 1700000024


@pytest.mark.parametrize("old, new, message", [
    (",hash", ",digest", 'line 1: there is no column "hash"\nHint: Name it with --column hash='),
    ("chain,", "net,", 'line 1: there is no column "chain"\nHint: Name the chain with --chain'),
    ("work,", "slot,", '"height" and "slot" could both be height\nHint: Choose one with --column'),
    ("0xb1,0xa0,5", "0xb1,0xa0,2.12183E+20", 'line 4: work "2.12183E+20" was rounded'),
    ("1700000013", "01/02/2024", 'line 4: time "01/02/2024" is neither'),
    ("1002", "ten", 'line 5: height "ten" is not'),
    ("c,1002,0xb2,0xb1,5,1700000024", "c,1002,0xb", "line 5: it has 3 fields"),
    ("0xb2,", '"0xb2,', "line 5: a quoted field is not closed"),
    ("0xb2,0xb1", "0xa0,0xb1", "line 5: block 0xa0 is recorded at height 1000"),
])
def test_a_bad_line_is_named_and_nothing_is_recorded(db, tmp_path, old, new, message):
    (tmp_path / "headers.csv").write_text(SAMPLE.replace(old, new))
    done = replay(db, tmp_path / "headers.csv")
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert db("TABLE reorg_status") == []


def test_progress_shows_on_a_terminal_only(db, tmp_path):
    lines = "".join(f"{height},a{height},a{height - 1}\n" for height in range(1, 1001))
    (tmp_path / "headers.csv").write_text("height,hash,parent_hash\n" + lines)
    assert replay(db, tmp_path / "headers.csv", "--chain", "c").stderr == ""

    screen, terminal = pty.openpty()
    replay(db, tmp_path / "headers.csv", "--chain", "c", stderr=terminal)
    assert b"1000 headers (100%)" in os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)


def replay_text(db, text, *options):
    return replay(db, "-", *options, input=text)


def long_file(last, changes):
    """Its line n has height n."""
    lines = {n: f"c,{n},a{n},a{n - 1}," for n in range(2, last + 1)} | changes
    return "\n".join(["chain,height,hash,parent_hash,time", *lines.values()])


@pytest.mark.parametrize("bad, message", [
    ("c,1030,a7,a1029,", "block a7 is recorded at height 7"),
    ("c,99999999999999999999,a1030,a1029,", 'value "99999999999999999999" is out of range'),
    ("c,1030,a1030,a1029,2024-13-01", "date/time field value out of range"),
])
def test_the_first_bad_line_of_a_long_file_is_named(db, bad, message):
    done = replay_text(db, long_file(1060, {1030: bad, 1050: "c,ten,a1050,a1049,"}))
    assert (done.returncode, done.stdout) == (1, "")
    assert f"line 1030: {message}" in done.stderr and "Nothing was recorded" in done.stderr
    assert db("TABLE reorg_status") == []


def test_a_long_file_keeps_odd_hashes_and_chains_apart(db):
    odd = {20: 'c,20,"{x,""y\\}",a19,', 21: 'c,21,a21,"{x,""y\\}",', 61: "d,1,a1,,",
           62: "c,61,a61,a60,"}
    assert replay_text(db, long_file(62, odd)).stdout.splitlines()[1:] == [
        "c,latest,61,a61,", "d,latest,1,a1,"]
    assert db.value("SELECT hash FROM reorg_blocks WHERE height = 20") == '{x,"y\\}'


def test_a_file_that_cannot_be_read(db, tmp_path):
    assert "line 1: the file could not be read" in replay(db, tmp_path).stderr


def test_abbreviations_of_1_0_still_work(db):
    assert replay_text(db, SAMPLE, "--c", "c", "--f", "latest").stdout == RESULT


def test_columns_can_be_named(db):
    text = SAMPLE.replace("height,hash,parent_hash,work", "H\xf6he,_id,id,height")
    done = replay_text(db, text + text, "--column", "height=H\xf6he", "--column", "hash=_id",
                       "--column=parent_hash=ID")
    assert (done.returncode, done.stderr) == (0, "")
    assert db("SELECT tip_height, tip_hash FROM reorg_status") == [(1002, "0xb2")]


@pytest.mark.parametrize("options, status, message", [
    ("--column time=when", 1, 'line 1: there is no column "when"\nHint: Check the name in --col'),
    ("--column height=nr", 1, 'line 1: there is no column "nr"'),
    ("--column height", 2, "takes FIELD=NAME"),
    ("--column id=height", 2, '"id" is not chain, height,'),
    ("--column height=n --column work=n", 2, '"n" cannot be both height and work'),
    ("--skip hash", 2, 'takes parent_hash, work or time, and not "hash"'),
])
def test_a_wrong_option_is_named(db, options, status, message):
    done = replay_text(db, SAMPLE, *options.split())
    assert done.returncode == status and message in done.stderr


def test_dates_with_two_meanings_can_be_skipped(db):
    """Case 64."""
    text = SAMPLE.replace("1700000013", "01/02/2024")
    assert "--skip time" in replay_text(db, text).stderr
    assert replay_text(db, text, "--skip", "time").stdout == RESULT
    assert db.value("SELECT count(block_time) FROM reorg_blocks") == 0


BLOCKCHAIR = """\
id\thash\ttime\tmedian_time\tdifficulty\tchainwork\tguessed_miner
700\t00a0\t2021-09-11 04:14:32\t2021-09-11 03:00:00\t1.5\t0f00\tUnknown
701\t00a1\t2021-09-11 04:24:32\t2021-09-11 03:10:00\t1.5\t0f01\t"A, B" pool
"""


def test_a_file_with_no_parents_is_checkpoints(db):
    """Case 64."""
    assert "pass --column height=id" in replay_text(db, BLOCKCHAIR, "-c", "c").stderr
    options = "-c", "c", "--column", "height=id", "--fail-on-waiting"
    assert "line 4: it has 2 fields" in replay_text(db, BLOCKCHAIR + "702\t00", *options).stderr

    done = replay_text(db, BLOCKCHAIR, *options)
    assert done.returncode == 0 and "the headers are checkpoints" in done.stderr
    assert db("SELECT height, hash, parent_hash, status FROM reorg_blocks ORDER BY 1") == [
        (700, "00a0", None, "canonical"), (701, "00a1", None, "canonical")]
    assert replay_text(db, BLOCKCHAIR, *options, "--skip", "parent_hash").stderr == ""


@pytest.mark.parametrize("lines, message", [
    ("1,a1,a0 2,a2,a1 3,b3,b2 4,b4,b3", "has 2 of its headers left waiting, from height 3"),
    ("1,a1,a0 3,b3,b2 2,a2,a1 3,a3,a2 4,a4,a3", "has 1 of its headers left waiting"),
    ("1,a1,a0 2,b2, 2,b2,b1", "is left waiting for a parent"),
])
def test_headers_left_waiting_fail_on_request(db, lines, message):
    """Case 64."""
    text = "\n".join(["height,hash,parent_hash", *lines.split()])
    usual = replay_text(db, text, "-c", "c", "--dry-run")
    strict = replay_text(db, text, "-c", "c", "--fail-on-waiting")
    assert (usual.returncode, strict.returncode) == (0, 3)
    assert strict.stdout == usual.stdout and message in strict.stderr
    assert db("SELECT chain FROM reorg_status") == [("c",)]


def test_headers_that_waited_and_were_linked_do_not_fail(db):
    text = "height,hash,parent_hash\n1,a1,a0\n2,a2,a1\n3,b3,b2\n2,b2,a1\n"
    assert replay_text(db, text, "-c", "c", "--fail-on-waiting").returncode == 0
