"""Where following starts, finality marks, and the follower beside loaders."""

import pytest

from support.database import fails_with, wait_until
from support.following import Followed, call_follow, each_protocol
from support.mock_node import MockBitcoin, MockEvm, extended, is_poll


@pytest.fixture
def node():
    with MockEvm() as running:
        yield running


def record(db, node, blocks):
    for block in blocks:
        outcome = db.record(block.height, node.prefix + block.hash, node.prefix + block.parent)
    return outcome.outcome


@each_protocol
def test_starts_128_below_the_head(db, mock):
    with mock(height=300) as node:
        followed = Followed(db, node)
        status = followed.wait_for_tip()
        assert followed.lineage() == followed.node_chain(first=172)
        assert (status.state, status.node_height) == ("ok", 300)
        assert status.last_poll and status.worker_pid


@each_protocol
def test_starts_where_the_history_of_the_node_does(db, mock):
    with mock(height=300) as node:
        node.blocks = [None] * 290 + node.blocks[290:]
        node.find = lambda hash: next(block for block in node.blocks[290:] if block.hash == hash)
        Followed(db, node).wait_for_tip()


@each_protocol
def test_lower_start_height_is_backfilled(db, mock):
    with mock(height=400) as node:
        followed = Followed(db, node, start_height=390)
        rows = followed.load()
        assert rows == followed.node_chain(first=390)
        followed.follow(start_height=15)
        wait_until(lambda: 15 in followed.lineage(), "the backfill")
        assert followed.lineage() == followed.node_chain(first=15)
        followed.assert_unharmed(rows)


def test_backfill_on_a_chain_that_never_stands_still(db, node):
    followed = Followed(db, node, start_height=10)
    followed.wait_for_tip()
    node.item_fault = lambda call: is_poll(call) and node.mine()
    followed.follow(start_height=0)
    assert wait_until(lambda: 0 in followed.lineage(), "the backfill")


def test_start_height_above_the_node(db, node):
    followed = Followed(db, node, start_height=15)
    followed.wait_for_error("start_height")
    node.mine(10)
    followed.wait_for_tip()
    assert followed.lineage() == followed.node_chain(first=15)


def test_no_worker_is_stale(db, node):
    followed = Followed(db, node)
    followed.wait_for_tip()
    db("SELECT reorg_stop_worker()")
    status = followed.status()
    assert (status.state, status.worker_pid) == ("stale", None)
    assert "reorg_start_worker" in status.reason


def test_unfollow(db, node):
    with MockEvm() as clock:
        followed = Followed(db, node)
        Followed(db, clock, "clock")
        followed.wait_for_tip()
        assert db.value("SELECT reorg_unfollow('c')") is True
        node.mine()
        clock.wait_for_polls(10)
        assert (followed.status().tip_height, followed.status().node_height) == (10, None)
        assert db.value("SELECT reorg_unfollow('c')") is False


def test_dropping_a_followed_chain(db, node):
    followed = Followed(db, node)
    worker = followed.wait_for_tip().worker_pid
    db("SELECT reorg_unguard_table('c_rows'); SELECT reorg_drop_chain('c')")
    node.mine()
    assert Followed(db, node, "d").wait_for_tip().worker_pid == worker


def test_extension_that_is_dropped_and_created_again(db, node):
    """The new chain and its follower get the ids that the old ones had."""
    Followed(db, node).wait_for_tip()
    with MockEvm() as other:
        other.blocks = extended([], 6, "other")
        with db.transaction():
            db("DROP EXTENSION reorg_guard CASCADE; CREATE EXTENSION reorg_guard")
            followed = Followed(db, other, "d", start=False)
            call_follow(db, "d", other.url)
        db("SELECT reorg_start_worker()")
        followed.wait_for_tip()
        assert followed.lineage() == followed.node_chain()


def test_marks_release_rows_and_never_move_back(db, node):
    node.safe, node.finalized = 8, 5
    followed = Followed(db, node, settings="release_on => 'finalized'")
    followed.load()
    followed.wait_for(safe_height=8, finalized_height=5, released_height=5)
    assert db.value("SELECT max(block_number) FROM c_rows_final") == 5

    node.safe, node.finalized = 6, 3
    node.wait_for_polls()
    followed.wait_for(safe_height=8, finalized_height=5)

    # Marks move while the head stands still.
    node.safe, node.finalized = 10, 9
    followed.wait_for(safe_height=10, finalized_height=9, released_height=9)


def test_marks_are_ignored_on_request(db, node):
    node.safe = node.finalized = 9
    followed = Followed(db, node, use_finality=False)
    followed.wait_for_tip()
    node.reorg(4, 4)
    assert followed.wait_for_tip().finalized_height is None
    assert followed.histogram() == {4: 1}


def test_mark_waits_for_its_own_branch(db, node):
    """The block that the node calls final is not ours until the reorg is recorded."""
    followed = Followed(db, node)
    followed.wait_for_tip()
    db("SELECT reorg_stop_worker()")
    node.reorg(5, 300)
    node.finalized = 200
    db("SELECT reorg_start_worker()")
    followed.wait_for(tip_height=305, finalized_height=200)
    assert followed.histogram() == {5: 1}


def test_mark_from_another_branch_is_ignored(db, node):
    followed = Followed(db, node)
    followed.wait_for_tip()
    foreign = node.header(node.rival(3, 50)[-1])
    node.item_fault = lambda call: call["params"][:1] == ["finalized"] and {
        "id": call["id"], "result": foreign}
    node.wait_for_polls()
    assert followed.status().finalized_height is None


def test_reorg_deeper_than_max_depth_halts_until_accepted(db, node):
    followed = Followed(db, node, settings="max_depth => 3")
    rows = followed.load()
    node.reorg(5, 6)
    followed.wait_for(state="halted")
    node.mine(3, "b")
    node.wait_for_polls()
    followed.assert_unharmed(rows)
    db("SELECT reorg_accept('c')")
    followed.wait_for_tip()
    assert followed.histogram() == {5: 1}


def test_heaviest_waits_for_more_work(db, node):
    followed = Followed(db, node, settings="fork_choice => 'heaviest'")
    rows = followed.load()
    node.reorg(2, 2)
    followed.wait_for_error("lost")
    followed.assert_unharmed(rows)
    node.mine(1, "b")
    followed.wait_for_tip()
    assert followed.histogram() == {2: 1}


def test_checkpoints_are_refused(db, node):
    Followed(db, node).wait_for_tip()
    with fails_with("55000", "followed"):
        db.record(20, "0xabc", None)


@pytest.fixture
def tracked(db, node):
    followed = Followed(db, node, start=False)
    db("CREATE TABLE blocks (number bigint PRIMARY KEY, hash text, parent_hash text)")
    db("SELECT reorg_track_headers('blocks', 'c')")
    return followed


def insert_headers(db, blocks, on_conflict=""):
    for block in blocks:
        db(f"INSERT INTO blocks VALUES (%s, %s, %s) {on_conflict}",
           block.height, "0x" + block.hash, "0x" + block.parent)


def test_header_table_behind_the_follower(db, node, tracked):
    tracked.follow()
    tracked.wait_for_tip()
    insert_headers(db, node.blocks[:9])
    assert (tracked.status().tip_height, tracked.histogram()) == (10, {})

    node.reorg(4, 5)
    tracked.wait_for_tip()
    assert db.value("SELECT max(number) FROM blocks") == 6
    insert_headers(db, node.blocks[7:])
    assert dict(db("SELECT number, hash FROM blocks_final")) == tracked.node_chain()
    assert tracked.histogram() == {4: 1}


def test_header_table_sends_a_replaced_block_late(db, node, tracked):
    tracked.follow()
    tracked.wait_for_tip()
    old = node.blocks
    node.reorg(2, 4)
    rows = tracked.load()
    insert_headers(db, old)
    node.wait_for_polls()
    assert (tracked.rows(), tracked.histogram()) == (rows, {2: 1})
    assert db.value("SELECT max(number) FROM blocks_final") == 8


def test_header_table_sends_an_orphan_that_the_follower_never_saw(db, node, tracked):
    tracked.follow()
    rows = tracked.load()
    insert_headers(db, node.rival(4, 2))
    node.wait_for_polls()
    tracked.assert_unharmed(rows)
    insert_headers(db, node.blocks[7:])
    assert dict(db("SELECT number, hash FROM blocks")) == tracked.node_chain()
    assert tracked.status().state == "ok"


@pytest.mark.parametrize("order", ["x5 a5 x5", "a5 x5", "x6 x5", "x5 x6 a5 a6 x6 x5"])
@pytest.mark.sampled
def test_header_table_that_is_behind_never_moves_the_tip(db, node, tracked, order):
    branches = {"x": node.rival(6, 2), "a": node.blocks}
    node.mine(20)
    tracked.follow()
    rows = tracked.load()
    sent = [branches[name[0]][int(name[1])] for name in order.split()]
    insert_headers(db, node.blocks[:5] + sent + node.blocks[5:], "ON CONFLICT DO NOTHING")
    node.wait_for_polls()
    tracked.assert_unharmed(rows)
    assert dict(db("SELECT number, hash FROM blocks")) == tracked.node_chain()


def test_header_table_that_fills_a_hole_with_an_orphan(db, node, tracked):
    tracked.follow()
    rows = tracked.load()
    insert_headers(db, node.blocks[:8] + node.blocks[9:] + node.rival(3, 1)[-1:])
    node.wait_for_polls()
    tracked.assert_unharmed(rows)


@pytest.mark.parametrize("loaded", [10, 9])
def test_header_table_near_the_tip_replaces_its_own_blocks(db, node, tracked, loaded):
    tracked.follow()
    tracked.wait_for_tip()
    db("SELECT reorg_stop_worker()")
    new = node.rival(2, 3)
    insert_headers(db, node.blocks[:loaded + 1] + new[9:])
    assert db.column("SELECT hash FROM blocks_final ORDER BY number") == [
        "0x" + block.hash for block in new]


def test_loader_that_gives_no_work_is_weighed_by_its_blocks(db):
    with MockBitcoin() as node:
        followed = Followed(db, node, settings="fork_choice => 'heaviest'")
        followed.wait_for_tip()
        assert record(db, node, node.rival(2, 2)[9:]) == "side"
        assert record(db, node, node.rival(2, 3)[11:]) == "reorg"


def test_heaviest_branch_that_wins_only_after_several_batches(db):
    class Node(MockEvm):
        def header(self, block):
            return block and super().header(block) | {
                "difficulty": hex(50 if block == heavy else 1)}

    with Node() as node:
        heavy = node.blocks[-1]
        followed = Followed(db, node, settings="fork_choice => 'heaviest'", batch_size=10)
        followed.wait_for_tip()
        node.reorg(1, 40)
        followed.wait_for_error("lost")
        node.mine(40, "b")
        followed.wait_for_tip()
        assert followed.histogram() == {1: 1}


def test_header_table_ahead_of_the_follower(db, node, tracked):
    insert_headers(db, extended(node.blocks, 5, "a"))
    tracked.follow()
    tracked.wait_for(node_height=10)
    node.wait_for_polls()
    assert (tracked.status().tip_height, tracked.histogram()) == (15, {})
    node.mine(8)
    tracked.wait_for_tip()
    assert db.value("SELECT count(*) FROM blocks_final") == 16


def test_header_table_sees_a_reorg_before_the_node(db, node, tracked):
    tracked.follow()
    tracked.wait_for_tip()
    new = node.rival(2, 3)
    insert_headers(db, new)
    node.wait_for_polls(10)
    assert (tracked.status().tip_height, tracked.histogram()) == (11, {2: 1})
    node.blocks = extended(new, 1, "b")
    tracked.wait_for_tip()
    assert tracked.histogram() == {2: 1}


def test_follower_supplies_what_a_by_height_loader_skipped(db, node, tracked):
    insert_headers(db, node.blocks)
    node.reorg(3, 4)
    insert_headers(db, node.blocks[11:])
    assert tracked.status().state == "waiting"
    tracked.follow()
    assert tracked.wait_for_tip().state == "missing"
    assert tracked.histogram() == {3: 1}
    assert db("SELECT from_height, to_height FROM reorg_missing() WHERE tbl = 'blocks'::regclass"
              ) == [(8, 10)]


def add_loader(db, start_height):
    db("SELECT reorg_add_loader('c', 'l', %s)", start_height)
    db("CREATE TABLE owned (block_number bigint PRIMARY KEY, payload text)")
    db("SELECT reorg_guard_table('owned', 'c', loader => 'l')")


def load_batch(db, last):
    with db.transaction():
        first = db.value("SELECT reorg_resume('c', 'l')")
        db("SELECT reorg_advance('c', 'l', %s, height, hash) FROM reorg_blocks"
           " WHERE height = %s AND status = 'canonical'", first, last)
        db("INSERT INTO owned SELECT height, hash FROM reorg_blocks"
           " WHERE height BETWEEN %s AND %s AND status = 'canonical'", first, last)


def test_named_loader_far_behind_the_follower(db, node):
    node.mine(400)
    followed = Followed(db, node)
    followed.wait_for_tip()
    add_loader(db, 20)
    wait_until(lambda: 20 in followed.lineage(), "the loader's headers")
    load_batch(db, 409)
    node.reorg(6, 7)
    followed.wait_for_tip()
    assert db.value("SELECT reorg_resume('c', 'l')") == 405
    load_batch(db, 411)
    assert dict(db("SELECT * FROM owned_final")) == followed.node_chain(first=20)


def test_named_loader_ahead_of_the_follower(db, node):
    followed = Followed(db, node)
    followed.wait_for_tip()
    add_loader(db, 0)
    assert record(db, node, extended(node.blocks, 4, "a")[11:]) == "extended"
    load_batch(db, 14)
    node.wait_for_polls()
    assert db.value("SELECT reorg_resume('c', 'l')") == 15

    node.mine(2)
    node.mine(3, "b")
    followed.wait_for_tip()
    assert (followed.histogram(), db.value("SELECT reorg_resume('c', 'l')")) == ({2: 1}, 13)
    load_batch(db, 15)
    assert dict(db("SELECT * FROM owned_final")) == followed.node_chain()


def test_reorg_waits_for_an_open_batch(db, node):
    followed = Followed(db, node)
    followed.wait_for_tip()
    add_loader(db, 0)
    with db.another() as loader, loader.transaction():
        load_batch(loader, 10)
        node.reorg(3, 4)
        wait_until(lambda: db("SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
                              " AND datname = current_database()"), "the worker to block")
    followed.wait_for_tip()
    assert db.value("SELECT max(block_number) FROM owned") == 7


def test_retraction_that_fails_is_retried(db, node):
    followed = Followed(db, node)
    followed.wait_for_tip()
    add_loader(db, 0)
    load_batch(db, 10)
    db("CREATE TABLE pin (block_number bigint REFERENCES owned); INSERT INTO pin VALUES (10)")
    node.reorg(2, 3)
    followed.wait_for_error("foreign key")
    assert (followed.status().tip_height, followed.histogram()) == (11, {2: 1})
    assert db.value("SELECT max(block_number) FROM owned_final") == 8
    db("DELETE FROM pin")
    followed.wait_for_tip()
    assert db.value("SELECT reorg_resume('c', 'l')") == 9
    assert db.value("SELECT max(block_number) FROM owned") == 8


def test_following_takes_over_from_checkpoints(db, node):
    node.mine(40)
    followed = Followed(db, node, start=False)
    for height in 10, 30, 50:
        db.record(height, node.block_hash(height), None)
    db("INSERT INTO c_rows SELECT * FROM unnest(%s::bigint[], %s::text[])",
       list(range(10, 51)), list(followed.node_chain(first=10).values()))
    node.reorg(5, 6)
    followed.follow()
    followed.wait_for_tip()
    assert sum(followed.histogram().values()) == 1
    assert followed.rows().items() <= followed.node_chain().items()
    assert followed.rows().keys() >= set(range(10, 31))
