"""An event table that is locked stops its own loader, and nothing else."""

from events.loading import assert_equals_node, follow, load, rows, wait_until_level
from support.database import wait_until
from support.mock_logs import transfer


def health(db):
    return db("SELECT problem, subject, detail FROM reorg_health()")


def test_a_reorg_while_an_index_is_built(db, node):
    """Case 85."""
    follow(db, node)
    for table, loader in ("transfers", "one"), ("beside", "one"), ("other", "two"):
        load(db, table, loader=loader)
    for value in range(8):
        node.mine_with(transfer(value))
    for table in "transfers", "beside", "other":
        assert_equals_node(db, node, table)

    with db.another() as user, user.transaction():
        user("CREATE INDEX ON transfers (value)")
        node.reorg(8, 9)
        node.mine_with(transfer(77), branch="b")
        assert_equals_node(db, node, "other")
        assert db.histogram() == {8: 1}
        for view in "transfers_final", "beside_final":
            assert rows(db, view) == node.transfers(lambda height, log: height <= 1000)
        ((problem, subject, detail),) = health(db)
        assert (problem, subject) == ("table_locked", "public.transfers")
        assert f"pid {user.connection.info.backend_pid}" in detail

    for table in "transfers", "beside":
        assert_equals_node(db, node, table)
    assert health(db) == []


def test_new_blocks_while_an_index_is_built(db, node):
    follow(db, node, patience="200 ms")
    for table, loader in ("transfers", "one"), ("beside", "one"), ("other", "two"):
        load(db, table, loader=loader)
        wait_until_level(db, node, table)

    with db.another() as user, user.transaction():
        user("CREATE INDEX ON transfers (value)")
        node.mine_with(transfer(77))
        assert_equals_node(db, node, "other")
        (problem,) = wait_until(lambda: [row for row in health(db) if row.subject != "c"])
        assert problem[:2] == ("table_locked", "public.transfers")
        assert f"pid {user.connection.info.backend_pid}" in problem.detail
    assert_equals_node(db, node, "beside")
