"""reorg_reload makes a range equal the chain, and no trigger counts a row twice or never."""

import pytest

from events.loading import (BALANCES, alter, assert_balances_add_up, assert_equals_node,
                            assert_has_all, follow, load, problems, progress, rows,
                            wait_until_level)
from support.database import fails_with, wait_until
from support.mock_logs import CREATED, FACTORY, TOKEN, Log, address, created, transfer, word
from support.mock_node import error

COUNTER = """
    CREATE TABLE counter AS SELECT 0 AS n;
    CREATE FUNCTION count_it() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        UPDATE counter SET n = n + CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END;
        RETURN NULL; END $$;"""


def reload(db, low=0, high=2**40, table="transfers"):
    db("SELECT reorg_reload(%s, %s, %s)", table, low, high)
    wait_until(lambda: not db("TABLE reorg_guard.reloading"), "the reload")


def loaded(db, node, then="SELECT", **options):
    follow(db, node)
    with db.transaction():
        load(db, **options)
        db(then)
    wait_until_level(db, node)


def versions(db):
    return set(db("SELECT ctid::text, xmin::text FROM transfers"))


def test_range_is_made_equal_to_the_chain(db, node):
    loaded(db, node, "ALTER TABLE transfers ADD note text;"
           "SELECT reorg_add_cut('c', 'k', '{transfers}')")
    wait_until(lambda: db.value("SELECT height FROM reorg_cuts") == 1000)
    db("UPDATE transfers SET value = 0, note = 'mine' WHERE block_number = 17 AND log_index = 0")
    before = versions(db)
    node.emit(500, transfer(5))
    node.emit(999, transfer(6))
    node.logs[node.blocks[10].hash].pop()
    node.logs[node.blocks[24].hash].clear()

    reload(db)
    assert_equals_node(db, node)
    assert len(before - versions(db)) == 4
    assert db("SELECT value, note FROM transfers WHERE note IS NOT NULL") == [(17, "mine")]
    assert sorted(db.column("SELECT block_number FROM reorg_retracted(NULL::transfers)")) == [
        10, 17, 24, 24]
    assert db.value("SELECT height FROM reorg_settle()") == 1000
    assert db.value("SELECT min(to_height) FROM reorg_setbacks") == 9
    assert problems(db) == {} and progress(db).waiting_on is None


@pytest.mark.parametrize("loss", [
    "DELETE FROM transfers WHERE block_number BETWEEN 300 AND 320 OR block_number = 997",
    "DELETE FROM transfers WHERE block_number = 304 AND log_index = 1", "TRUNCATE transfers"])
def test_healths_fix_for_a_hole_leaves_state_alone(db, node, loss):
    loaded(db, node, BALANCES + "; SELECT reorg_add_cut('c', 'k', '{transfers, balances}')")
    db(loss)
    fix = problems(db)["rows_lost"].fix
    assert "reorg_reload" in fix
    db(fix)
    wait_until(lambda: problems(db) == {} and db.value("SELECT height FROM reorg_cuts") == 1000)
    assert_equals_node(db, node)
    assert_balances_add_up(db)


@pytest.mark.parametrize("triggers, loss", [
    (["INSERT"], "DELETE"), (["INSERT OR DELETE"], "DELETE"), (["INSERT", "DELETE"], "DELETE"),
    (["INSERT OR DELETE"], "TRUNCATE"), (["INSERT"], "dismissed"), (["INSERT"], "retention")],
    ids=str)
def test_trigger_counts_each_row_once(db, node, triggers, loss):
    loaded(db, node, COUNTER + "".join(
        f"CREATE TRIGGER t{number} AFTER {events} ON transfers FOR EACH ROW"
        " EXECUTE FUNCTION count_it();" for number, events in enumerate(triggers)))
    db({"TRUNCATE": "TRUNCATE transfers",
        "retention": "DELETE FROM transfers WHERE block_number < 400"}.get(
        loss, "DELETE FROM transfers WHERE block_number BETWEEN 300 AND 400"))
    if loss == "dismissed":
        db("SELECT reorg_dismiss('transfers', 300, 400)")
    node.emit(305, transfer(1))
    reload(db)
    assert_equals_node(db, node)
    assert db.value("TABLE counter") == len(rows(db))
    assert problems(db) == {} and not db.value("SELECT floor FROM reorg_tables")


HOLE = "DELETE FROM transfers WHERE block_number BETWEEN 300 AND 400"
ON_INSERT = "CREATE TRIGGER t AFTER INSERT ON transfers FOR EACH ROW EXECUTE FUNCTION count_it();"


def on_delete(body):
    return f"""
        CREATE FUNCTION gone() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body} RETURN NULL; END';
        CREATE TRIGGER gone AFTER DELETE ON transfers FOR EACH ROW EXECUTE FUNCTION gone()"""


def assert_counted_once(db, node):
    wait_until(lambda: not db("TABLE reorg_guard.reloading"), "the reload")
    assert_equals_node(db, node)
    assert db.value("TABLE counter") == len(rows(db)) and problems(db) == {}


@pytest.mark.parametrize("triggers", [
    COUNTER.replace("RETURN NULL", "RETURN NEW") + ON_INSERT.replace("AFTER", "BEFORE"),
    COUNTER + ON_INSERT + on_delete("UPDATE counter SET n = n - 1;")],
    ids=["before", "two functions"])
def test_other_triggers_count_each_row_once(db, node, triggers):
    loaded(db, node, triggers)
    db(HOLE)
    reload(db)
    assert_counted_once(db, node)


@pytest.mark.parametrize("binary_hashes", [False, True])
@pytest.mark.parametrize("loss", [
    "DELETE FROM transfers WHERE block_number = 304 AND log_index = 1", HOLE, "TRUNCATE transfers",
    "SET bytea_output = escape;" + HOLE + "; ALTER TABLE transfers ALTER log_index TYPE numeric"],
    ids=["row", "blocks", "all", "retyped"])
def test_withheld_row_beside_a_deleted_one_is_counted(db, node, loss, binary_hashes):
    loaded(db, node, COUNTER + ON_INSERT, binary_hashes=binary_hashes)
    db(loss)
    node.emit(304, transfer(1))
    reload(db)
    assert db.value("TABLE counter") == len(rows(db)) == len(node.transfers())
    assert problems(db) == {} and not db("TABLE reorg_guard.counted")


def listed_by_either_end(db, node):
    """Account 101 is listed. In block 500 it pays 102, who pays 103."""
    node.emit(100, transfer(6, sender=101, receiver=102))
    node.emit(500, transfer(7, sender=101, receiver=102), transfer(8, sender=102, receiver=103))
    for height in 50, 900, 901:
        node.emit(height, transfer(9, sender=101, receiver=104))
    db("CREATE TABLE watched AS SELECT %s::text AS address", address(101))
    loaded(db, node, COUNTER + ON_INSERT, watch="watched", watch_on=["from", "to"])
    wait_until(lambda: len(rows(db)) == 5)


def add_account(db):
    db("INSERT INTO watched VALUES (%s)", address(102))
    wait_until(lambda: db("SELECT 1 FROM transfers WHERE value = 8"))


def test_deleted_row_that_a_new_entry_asks_for_is_not_counted_again(db, node):
    listed_by_either_end(db, node)
    db("DELETE FROM transfers WHERE block_number = 500")
    add_account(db)
    assert db.value("TABLE counter") == len(rows(db)) == 6


def test_retention_tells_nothing_of_a_later_entry(db, node):
    listed_by_either_end(db, node)
    db("DELETE FROM transfers WHERE block_number < 400")
    assert db("SELECT marks FROM reorg_guard.counted") == [(None,)]
    add_account(db)
    db("SELECT reorg_reload('transfers', 0, 400)")
    assert "nothing tells" in wait_until(lambda: problems(db).get("events_failing")).detail
    assert db.value("TABLE counter") == 6


def test_reload_that_overtakes_the_history_of_an_entry(db, node):
    listed_by_either_end(db, node)
    db("DELETE FROM transfers WHERE block_number < 600")
    with db.transaction():
        db("INSERT INTO watched VALUES (%s)", address(102))
        db("SELECT reorg_reload('transfers', 0, 600)")
    assert "nothing tells" in wait_until(lambda: problems(db).get("events_failing")).detail
    assert not db("SELECT 1 FROM transfers WHERE value = 8")


@pytest.mark.parametrize("deletes", [True, False])
def test_entry_that_came_between_a_floor_and_its_retention(db, node, deletes):
    listed_by_either_end(db, node)
    db("SELECT reorg_set_floor('transfers', 600)")
    node.emit(700, transfer(8, sender=102, receiver=103))
    add_account(db)
    wait_until(lambda: not db("TABLE reorg_guard.reloading"))
    db("DELETE FROM transfers WHERE block_number < 600 AND %s", deletes)
    db("SELECT reorg_reload('transfers', 0, 600)")
    if deletes:
        assert "nothing tells" in wait_until(lambda: problems(db).get("events_failing")).detail
    else:
        wait_until(lambda: db.value("TABLE counter") == len(rows(db)) == 7)


def test_floor_that_rose_over_the_history_of_an_entry(db, node):
    listed_by_either_end(db, node)
    node.item_fault = lambda call: call["method"] == "eth_getLogs" and error(call, -32000)
    db("INSERT INTO watched VALUES (%s)", address(102))
    wait_until(lambda: db("TABLE reorg_guard.reloading"))
    db("SELECT reorg_set_floor('transfers', 600)")
    node.heal()
    wait_until(lambda: not db("TABLE reorg_guard.reloading"))
    db("DELETE FROM transfers WHERE block_number < 600; SELECT reorg_reload('transfers', 0, 600)")
    wait_until(lambda: "nothing tells" in (progress(db).last_error or ""))


def test_trigger_that_may_have_undone_another(db, node):
    loaded(db, node, COUNTER + ON_INSERT + on_delete(""))
    db(HOLE)
    db("SELECT reorg_reload('transfers', 300, 400)")
    assert "disable it" in wait_until(lambda: problems(db).get("events_failing")).detail
    db("ALTER TABLE transfers DISABLE TRIGGER gone")
    assert_counted_once(db, node)


def test_wrong_row_that_a_trigger_has_copied(db, node):
    loaded(db, node, """
        CREATE TABLE copies (block_number bigint, block_hash text);
        CREATE INDEX ON copies (block_number);
        SELECT reorg_guard_table('copies', 'c', loader => 'transfers');
        CREATE FUNCTION copy_it() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO copies VALUES (NEW.block_number, NEW.block_hash); RETURN NULL; END $$;
        CREATE TRIGGER t AFTER INSERT ON transfers FOR EACH ROW EXECUTE FUNCTION copy_it()""")
    node.logs[node.blocks[304].hash].pop()
    db("SELECT reorg_reload('transfers', 300, 310)")
    db(wait_until(lambda: problems(db).get("events_failing")).fix)
    assert_equals_node(db, node)
    assert db.value("SELECT count(*) FROM copies") == len(rows(db))


def test_dismissing_ends_a_reload_that_cannot(db, node):
    loaded(db, node, "ALTER TABLE transfers DROP transaction_hash;"
           "CREATE INDEX ON transfers (block_number)")
    db(HOLE)
    db(problems(db)["rows_lost"].fix)
    assert "reorg_dismiss" in wait_until(lambda: problems(db).get("events_failing")).detail
    db("SELECT reorg_dismiss('transfers', 300, 400)")
    wait_until(lambda: problems(db) == {} and not db("TABLE reorg_guard.reloading"))


@pytest.mark.parametrize("undo_blocks", [10, 5000])
@pytest.mark.parametrize("fault", ["lacking", "surplus"])
def test_state_cannot_take_a_row_out_of_order(db, node, fault, undo_blocks):
    loaded(db, node, BALANCES.replace("'c', 'transfers'", f"'c', 'transfers', {undo_blocks}"))
    wait_until(lambda: db.value("SELECT max(undo_height) > 500 FROM reorg_guard.guard")
               == (undo_blocks == 10))
    if fault == "lacking":
        node.emit(305, transfer(1))
    else:
        node.logs[node.blocks[304].hash].pop()
    db("SELECT reorg_reload('transfers', 300, 310)")
    problem = wait_until(lambda: problems(db).get("events_failing"))
    assert "out of order" in problem.detail and ("TRUNCATE" in problem.fix) == (undo_blocks == 10)
    node.mine_with(transfer(2))
    wait_until(lambda: progress(db).position == 1002)

    db(problem.fix)
    wait_until(lambda: not db("TABLE reorg_guard.reloading"))
    assert_equals_node(db, node)
    assert_balances_add_up(db)
    assert problems(db) == {}


SHAPE = """
    CREATE FUNCTION shape() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        NEW.address := upper(NEW.address); NEW."to" := lower(NEW."to"); RETURN NEW; END $$;
    CREATE TRIGGER shape BEFORE INSERT ON transfers FOR EACH ROW EXECUTE FUNCTION shape()"""


@pytest.mark.parametrize("since", ["SELECT", "DROP TRIGGER shape ON transfers"])
def test_only_columns_that_a_trigger_has_changed_keep_their_values(db, node, since):
    loaded(db, node, SHAPE)
    db(since)
    db("""UPDATE transfers SET value = 0, "to" = NULL WHERE block_number = 17 AND log_index = 0""")
    before = versions(db)
    reload(db)
    assert db.notices[-1].endswith("keep their values of address")
    assert_equals_node(db, node)
    assert len(before - versions(db)) == 1
    assert db('SELECT DISTINCT address, "to" IS NULL FROM transfers') == [(TOKEN.upper(), False)]


def test_row_that_comes_back_is_shaped_again(db, node):
    loaded(db, node, SHAPE)
    db("DELETE FROM transfers WHERE block_number = 500")
    before = versions(db)
    reload(db)
    assert before < versions(db)
    assert db.column("SELECT DISTINCT address FROM transfers") == [TOKEN.upper()]


def before_insert(body, name="early", table="transfers"):
    return f"""
        CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body} RETURN NEW; END';
        CREATE TRIGGER {name} BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION {name}();"""


def refusal_of_reload(db):
    """None if it ends."""
    db("SELECT reorg_reload('transfers', 304, 304)")
    wait_until(lambda: progress(db).last_error or not db("TABLE reorg_guard.reloading"))
    return progress(db).last_error


@pytest.mark.parametrize("since", ["SELECT", "DROP TRIGGER early ON transfers"])
def test_key_that_a_trigger_has_changed_stops_a_reload(db, node, since):
    loaded(db, node, COUNTER + ON_INSERT
           + before_insert("NEW.transaction_hash := upper(NEW.transaction_hash);"))
    db(since)
    before = versions(db)
    refusal = refusal_of_reload(db)
    assert db.value("TABLE counter") == len(before) and versions(db) == before
    assert "transaction_hash" in refusal
    db("DELETE FROM transfers WHERE block_number = 304")
    wait_until(lambda: not db("TABLE reorg_guard.reloading"), "the reload")
    assert_equals_node(db, node)
    assert db.value("TABLE counter") == len(before)

    # If the DELETE came during one of the reload's tries, its hole is too new for that to clear.
    assert set(problems(db)) <= {"rows_lost"}


@pytest.mark.slow
def test_key_that_a_trigger_has_changed_stops_history_only_of_such_rows(db, node):
    node.emit(304, transfer(1, contract=address(9)))
    loaded(db, node, before_insert("NEW.transaction_hash := upper(NEW.transaction_hash);"),
           addresses=[TOKEN])
    db("DROP TRIGGER early ON transfers")
    alter(db, addresses=[TOKEN, address(9)])
    assert_has_all(db, node)
    alter(db, addresses=[address(9)])
    alter(db, addresses=[TOKEN, address(9)])
    wait_until(lambda: progress(db).last_error or not db("TABLE reorg_guard.reloading"))
    assert rows(db) == node.transfers()
    assert "transaction_hash" in progress(db).last_error


COUNT = "UPDATE counter SET n = n + 1;"
SKIP = "IF NEW.log_index = 1 THEN RETURN NULL; END IF;"


@pytest.mark.parametrize("bodies, stops", [
    ([SKIP + COUNT], False), ([COUNT + SKIP], True), ([COUNT, SKIP], True)],
    ids=["filter", "counts first", "another counts first"])
def test_row_that_a_trigger_keeps_out_is_not_counted_again(db, node, bodies, stops):
    loaded(db, node, COUNTER + "".join(map(before_insert, bodies, ["a", "b"])))
    counted = db.value("TABLE counter")
    node.emit(304, transfer(1))
    refusal = refusal_of_reload(db)
    assert db.value("TABLE counter") == counted + (not stops)
    assert "keeps out" in refusal if stops else refusal is None


def test_child_that_a_reload_of_its_factory_reveals(db, node):
    node.emit(100, created(1))
    node.emit(600, transfer(1, contract=address(1)), transfer(2, contract=address(2)))
    follow(db, node)
    with db.transaction():
        load(db, "pairs", CREATED, addresses=[FACTORY])
        load(db, factory="pairs", factory_column="pair")
    wait_until_level(db, node)
    node.emit(200, created(2))
    reload(db, 150, 250, "pairs")
    node.mine_with(transfer(3, contract=address(2)))
    assert_equals_node(db, node, keep=lambda height, log: log.address != TOKEN)


def test_refusals(db, node):
    loaded(db, node, "CREATE TABLE plain ()", start_height=900)
    for sqlstate, call in [("42704", "'plain', 1, 2"), ("22023", "'transfers', 2, 1"),
                           ("22004", "'transfers', NULL, 1")]:
        with fails_with(sqlstate):
            db(f"SELECT reorg_reload({call})")
    db("SELECT reorg_reload('transfers', 1, 2), reorg_stop_events('transfers')")
    assert "none of those heights" in db.notices[-1]
    with fails_with("55000", "stopped"):
        db("SELECT reorg_reload('transfers', 900, 910)")


def test_what_the_view_says_of_a_table(db, node):
    node.emit(500, Log(TOKEN, transfer(1).topics + [word(3)], "0x"))
    loaded(db, node, addresses=[TOKEN])
    load(db, "later", start_height=5000)
    row = progress(db)
    assert (row.kind, row.stopped, row.skipped, row.waiting_on) == ("events", False, 1, None)
    assert row.definition == {"event": row.event, "addresses": [TOKEN], "start_height": 0,
                              "loader": "transfers", "binary_hashes": False}
    assert "start_height 5000" in progress(db, "later").waiting_on
    db("SELECT reorg_rewind('c', 'transfers', 0)")
    wait_until_level(db, node)
    assert progress(db).skipped == 1
