"""Which loader a table has as it is added, stopped and resumed, and what that does to state."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from events.loading import (BALANCES, assert_balances_add_up, assert_equals_node, follow, load,
                            problems, progress, wait_for_error, wait_until_level)
from support.database import await_blocked, fails_with, wait_until
from support.mock_logs import transfer

CREDIT = "CREATE TRIGGER credit AFTER INSERT ON {} FOR EACH ROW EXECUTE FUNCTION credit()"


def wait_until_joined(db, loader="transfers"):
    wait_until(lambda: db.column("SELECT loader FROM reorg_loaders") == [loader], "one loader")


def share_with_balances(db, node, other_has_trigger=False):
    follow(db, node)
    with db.transaction():
        load(db)
        load(db, "other", loader="transfers")
        db(BALANCES)
        if other_has_trigger:
            db(CREDIT.format("other"))
    wait_until_level(db, node)


def assert_balances_count_both(db, other):
    assert db("TABLE balances ORDER BY 1") == db(
        f'SELECT "to", sum(value) FROM (TABLE transfers UNION ALL TABLE {other}) t'
        " GROUP BY 1 ORDER BY 1")


@pytest.mark.parametrize("meanwhile", ["rewind", "reorg"])
def test_state_stops_with_the_table_that_writes_it(db, node, meanwhile):
    share_with_balances(db, node)
    db("SELECT reorg_add_cut('c', 'k', '{balances}', lag => 0), reorg_stop_events('transfers')")
    if meanwhile == "rewind":
        db("SELECT reorg_rewind('c', 'transfers', 900)")
    else:
        node.reorg(10, 11)
    node.mine_with(transfer(1))
    assert_equals_node(db, node, "other")
    assert db.value("SELECT height FROM reorg_settle()") <= 990
    assert_balances_add_up(db)

    load(db)
    wait_until_joined(db)
    assert_equals_node(db, node)
    assert_balances_add_up(db)
    assert problems(db) == {}


def test_both_stopped_and_one_resumed(db, node):
    share_with_balances(db, node)
    db("SELECT reorg_stop_events('transfers'); SELECT reorg_stop_events('other')")
    load(db)
    node.mine_with(transfer(1))
    assert_equals_node(db, node)
    assert_balances_add_up(db)


def test_tables_that_both_write_state_move_only_together(db, node):
    share_with_balances(db, node, other_has_trigger=True)
    db("SELECT reorg_stop_events('other')")
    node.mine_with(transfer(1))
    assert wait_for_error(db, "other is stopped").position == 1001
    load(db, "other", loader="transfers")
    assert_equals_node(db, node)
    assert_balances_count_both(db, "other")


def test_resuming_a_table_sets_no_other_back(db, node):
    follow(db, node)
    with db.transaction():
        load(db, loader="l")
        load(db, "other", loader="l")
    wait_until_level(db, node)
    db("SELECT reorg_add_cut('c', 'k', '{transfers}', lag => 0)")
    db("SELECT reorg_stop_events('transfers'); SELECT reorg_stop_events('other')")
    load(db, loader="l")
    for number in range(20):
        node.mine_with(transfer(number))
    wait_until(lambda: db.value("SELECT height FROM reorg_cuts") == 1020)
    load(db, "other", loader="l")
    wait_until_joined(db, "l")
    assert_equals_node(db, node, "other")
    assert db.value("SELECT setbacks FROM reorg_cuts") == 0


@pytest.mark.parametrize("cure", ["the fix", "rebuilding"])
def test_later_table_that_writes_state(db, node, cure):
    follow(db, node)
    with db.transaction():
        load(db, start_height=500)
        db(BALANCES)
    wait_until_level(db, node)
    with db.transaction():
        load(db, "later", loader="transfers")
        db(CREDIT.format("later"))
    fix = wait_until(lambda: problems(db).get("events_failing")).fix
    db(fix if cure == "the fix" else """
        SELECT reorg_unguard_table('balances'); TRUNCATE balances;
        SELECT reorg_rewind('c', 'transfers', 0);
        SELECT reorg_guard_state_table('balances', 'c', 'transfers')""")
    assert_equals_node(db, node, "later")
    assert_balances_count_both(db, "later")
    assert problems(db) == {}


def test_table_made_again_beside_its_state_table(db, node):
    follow(db, node)
    with db.transaction():
        load(db)
        db(BALANCES)
    wait_until_level(db, node)
    db("DROP TABLE transfers CASCADE")
    with db.transaction():
        load(db)
        db(CREDIT.format("transfers"))
        db("SELECT reorg_rewind('c', 'transfers', 0)")
    assert_equals_node(db, node)
    assert_balances_add_up(db)


def test_stopped_table_keeps_its_loaders_stale_after(db, node):
    follow(db, node, start=False)
    load(db)
    load(db, "other", loader="transfers")
    db("SELECT reorg_alter_loader('c', 'transfers', '1 year'), reorg_stop_events('other')")
    assert db.column("SELECT stale_after::text FROM reorg_loaders") == ["1 year"] * 2


def test_loader_of_another_program_that_has_yet_to_run(db, node):
    follow(db, node, start=False)
    db("""CREATE TABLE mine (block_number bigint PRIMARY KEY);
          SELECT reorg_add_loader('c', 'transfers', 900),
                 reorg_guard_table('mine', 'c', loader => 'transfers')""")
    with fails_with("55006", "another program"):
        load(db)


def test_loader_of_another_program_whose_first_batch_is_under_way(db, node):
    follow(db, node, start=False)
    db("SELECT reorg_add_loader('c', 'transfers', 1), reorg_record_block('c', 1, 'a1', 'a0')")
    with db.another() as other, ThreadPoolExecutor() as pool:
        with db.transaction():
            db("SELECT reorg_advance('c', 'transfers', 1, 1, 'a1')")
            loading = pool.submit(load, other)
            await_blocked(db)
        with fails_with("55006", "another program"):
            loading.result()


@pytest.mark.parametrize("call", ["reorg_advance('c', 'transfers', 1, 1, 'a1')",
                                  "reorg_record_and_advance('c', 'transfers', 1, 1, 'a1', 'a0')"])
def test_only_the_worker_advances_an_event_loader(db, node, call):
    follow(db, node, start=False)
    load(db, start_height=1)
    db("SELECT reorg_record_block('c', 1, 'a1', 'a0')")
    with fails_with("55006", "loads event table"):
        db(f"SELECT {call}")
    db("SELECT reorg_unguard_table('transfers')")
    assert db.value(f"SELECT {call}") == 2


def outlive_the_loader(db, node):
    """Two tables are stopped, and so are apart from their loader when it goes."""
    follow(db, node)
    with db.transaction():
        for table in "first", "transfers", "other":
            load(db, table, loader="l", start_height=900)
    wait_until_level(db, node)
    db("SELECT reorg_stop_events('transfers'); SELECT reorg_stop_events('other')")
    db("DROP TABLE first; SELECT reorg_drop_loader('c', 'l')")
    node.mine_with(transfer(1))


def test_tables_that_outlive_their_loader_still_share_it(db, node):
    outlive_the_loader(db, node)
    for table in "transfers", "other":
        load(db, table, loader="l", start_height=900)
    wait_until_joined(db, "l")
    for table in "transfers", "other":
        assert_equals_node(db, node, table, keep=lambda height, log: height >= 900)


def test_table_does_not_join_a_namesake_of_its_loader(db, node):
    outlive_the_loader(db, node)
    db("SELECT reorg_add_loader('c', 'l', 1001)")
    load(db, loader="l", start_height=900)
    assert_equals_node(db, node, keep=lambda height, log: height >= 900)
    assert db.value("SELECT reorg_resume('c', 'l')") == 1001


def test_loader_that_was_added_ahead_for_a_state_table(db, node):
    follow(db, node)
    state, trigger = BALANCES.split("CREATE TRIGGER")
    db("SELECT reorg_add_loader('c', 'transfers', 900);" + state)
    with db.transaction():
        load(db)
        db("CREATE TRIGGER" + trigger)
    assert_equals_node(db, node)
    assert_balances_add_up(db)


def test_namesakes_in_two_schemas_share_no_loader(db, node):
    follow(db, node, start=False)
    db("CREATE SCHEMA a; CREATE SCHEMA b")
    tables = [load(db, "a.transfers"), load(db, "b.transfers")]
    assert [progress(db, table).loader for table in tables] == ["transfers", "b.transfers"]


def test_resuming_a_renamed_table(db, node):
    follow(db, node, start=False)
    load(db)
    db("ALTER TABLE transfers RENAME TO moves; SELECT reorg_stop_events('moves')")
    load(db, "moves")
    assert progress(db, "moves").loader == "transfers"
