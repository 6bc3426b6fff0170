"""What reorg_load_events makes, what it refuses, and how it is stopped."""

import json
from datetime import datetime, timezone

import pytest

from events.loading import (BALANCES, assert_balances_add_up, assert_equals_node, follow, load,
                            problems, progress, rows, wait_for_error, wait_until_level)
from support.database import fails_with, wait_until
from support.mock_logs import (TOKEN, TRANSFER, TRANSFER_TOPIC, Log, MockLogs, address, transfer,
                               word)
from support.mock_node import MockBitcoin

LOG_COLUMNS = ["block_number", "block_hash", "block_time", "transaction_hash",
               "transaction_index", "log_index", "address"]


def columns(db, table):
    return db("SELECT attname, atttypid::regtype::text FROM pg_attribute"
              " WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum", table)


def test_history_the_tip_and_reorgs(db, node):
    follow(db, node, start=False)
    load(db, addresses=[TOKEN.upper().replace("X", "x")])
    db(BALANCES + "; SELECT reorg_add_cut('c', 'k', '{transfers, balances}', lag => 2),"
       " reorg_start_worker()")
    assert_equals_node(db, node)
    for depth, branch in (0, "a"), (3, "b"), (100, "c"):
        node.blocks = node.blocks[:len(node.blocks) - depth]
        for number in range(depth + 1):
            node.mine_with(transfer(number, receiver=number % 3), branch=branch)
        assert_equals_node(db, node)
        assert_balances_add_up(db)
    for _ in range(2):
        node.mine(1, "c")
        wait_until_level(db, node)
    wait_until(lambda: db.value("SELECT height FROM reorg_cuts") == node.height() - 2)
    assert problems(db) == {}
    assert progress(db)[4:6] == (node.height() + 1, 0)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("with_times", [False, True])
@pytest.mark.sampled
def test_columns(db, node, binary, with_times):
    node.with_times = with_times
    follow(db, node)
    load(db, binary_hashes=binary)
    wait_until_level(db, node)
    hashes = "bytea" if binary else "text"
    assert columns(db, "transfers") == list(zip(
        LOG_COLUMNS + ["from", "to", "value", "undecoded"],
        ["bigint", hashes, "timestamp with time zone", hashes, "bigint", "bigint", hashes, hashes,
         hashes, "numeric", "jsonb"]))

    def spelt(text):
        return bytes.fromhex(text[2:]) if binary else text

    log = node.as_json(node.blocks[3], 1, node.logs[node.blocks[3].hash][1])
    assert db.one(f"""SELECT {", ".join(LOG_COLUMNS)}, "from" AS sender, "to", value, undecoded
                      FROM transfers WHERE block_number = 3 AND log_index = 1""") == (
        3, spelt(log["blockHash"]), datetime.fromtimestamp(1_700_000_036, timezone.utc),
        spelt(log["transactionHash"]), 0, 1, spelt(TOKEN), spelt(address(1)), spelt(address(3)),
        2**255 + 3, None)
    assert db("SELECT 1 FROM transfers WHERE extract(epoch FROM block_time)"
              " IS DISTINCT FROM 1700000000 + 12 * block_number") == []


def test_names_that_clash_or_are_lacking(db, node):
    follow(db, node, start=False)
    db('CREATE SCHEMA "My data"')
    table = load(db, '"My data"."Odd; name"', "event E(uint address, uint, uint arg_2, uint xmin,"
                 " uint tokenId, uint tokenId, uint undecoded, uint select);")
    assert [name for name, _ in columns(db, table)][len(LOG_COLUMNS):] == [
        "arg_address", "arg_arg_2", "arg_2", "arg_xmin", "tokenId", "arg_tokenId", "arg_undecoded",
        "select", "undecoded"]
    db("SELECT reorg_start_worker()")
    wait_until_level(db, node, table)


def test_logs_that_anyone_can_emit(db, node):
    short = Log(TOKEN, transfer(0).topics, "0x01")
    dirty = Log(TOKEN, [TRANSFER_TOPIC, word(2**200), word(2)], word(7))
    nft = Log(TOKEN, [TRANSFER_TOPIC, word(1), word(2), word(3)], "0x")
    follow(db, node)
    load(db, start_height=1001)
    node.mine_with(short, nft, dirty)
    wait_until_level(db, node)
    assert db('SELECT log_index, "from" AS sender, value, undecoded FROM transfers ORDER BY 1') == [
        (0, address(1), None, {"topics": short.topics, "data": "0x01"}),
        (2, address(0), 7, {"topics": dirty.topics, "data": word(7)})]
    assert progress(db).undecoded == 2
    node.reorg(1, 2)
    wait_until_level(db, node)
    assert progress(db).undecoded == 0


@pytest.mark.parametrize("others", [0, 1500, 5000])
def test_addresses_and_matching(db, node, others):
    node.emit(500, transfer(1, receiver=3, contract=address(7)),
              transfer(2, receiver=3, contract=address(2**100)), transfer(3, sender=9, receiver=3))
    follow(db, node)
    strangers = [address(1000 + number) for number in range(others)]
    load(db, addresses=[TOKEN, *strangers, address(7), TOKEN], start_height=11,
         matching=json.dumps({"to": [address(3), *strangers, address(4)], "from": address(1)}))
    assert_equals_node(db, node, keep=lambda height, log: height >= 11 and log.address in (
        TOKEN, address(7)) and log.topics[1:] in ([word(1), word(3)], [word(1), word(4)]))


@pytest.mark.parametrize("has_headers", [False, True])
def test_no_start_height_is_the_tip(db, node, has_headers):
    follow(db, node, start=has_headers)
    if has_headers:
        wait_until(lambda: db.status().tip_height == 1000)
    load(db, start_height=None)
    db("SELECT reorg_start_worker()")
    wait_until_level(db, node)
    node.mine_with(transfer(5))
    assert_equals_node(db, node, keep=lambda height, log: height >= 1000)


def test_tables_of_one_loader_are_written_in_log_order(db, node):
    node.emit(600, *[transfer(number, receiver=8 + number % 2) for number in range(9)])
    follow(db, node, start=False)
    db("""CREATE TABLE seen (place serial, height bigint, log_index bigint, xact xid8);
          CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
              INSERT INTO seen VALUES (DEFAULT, NEW.block_number, NEW.log_index,
                                       pg_current_xact_id());
              RETURN NULL; END $$""")
    for table, receiver in ("even", 8), ("odd", 9):
        load(db, table, loader="both", matching=json.dumps({"to": address(receiver)}))
        db(f"CREATE TRIGGER see AFTER INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION see()")
    db("SELECT reorg_start_worker()")
    wait_until_level(db, node, "odd")
    assert db.column("SELECT log_index FROM seen ORDER BY place") == list(range(9))
    assert db.value("SELECT count(DISTINCT xact::text) FROM seen") == 1


def test_table_added_later_catches_up_and_joins(db, node):
    follow(db, node)
    load(db, start_height=500)
    wait_until_level(db, node)
    before = db("SELECT xmin::text, ctid::text FROM transfers")
    load(db, "later", loader="transfers")
    assert_equals_node(db, node, "later")
    wait_until(lambda: db.column("SELECT loader FROM reorg_loaders") == ["transfers"])
    assert db("SELECT xmin::text, ctid::text FROM transfers") == before

    node.reorg(20, 21)
    assert_equals_node(db, node, "later")
    db("SELECT reorg_rewind('c', 'transfers', 0)")
    assert_equals_node(db, node, "later")
    assert_equals_node(db, node, keep=lambda height, log: height >= 500)
    assert problems(db) == {}


@pytest.mark.parametrize("shared", [False, True])
def test_stopping_and_going_on(db, node, shared):
    follow(db, node)
    with db.transaction():
        load(db, loader="l")
        load(db, "other", loader="l" if shared else None)
    wait_until_level(db, node)
    db("SELECT reorg_add_cut('c', 'k', '{transfers}'), reorg_stop_events('transfers')")
    loaded = rows(db)
    node.mine_with(transfer(1))
    wait_until_level(db, node, "other")
    assert progress(db).stopped and "is stopped" in progress(db).waiting_on
    assert (rows(db), db.value("SELECT height FROM reorg_settle()")) == (loaded, 1000)

    node.reorg(10, 11)
    wait_until_level(db, node, "other")
    assert rows(db) == node.transfers()
    node.mine_with(transfer(2), branch="b")
    with fails_with("42P07", "other settings"):
        load(db, loader="l", binary_hashes=True)
    load(db, loader="l")
    assert_equals_node(db, node)


def test_dropping_a_table_and_making_it_again(db, node):
    follow(db, node)
    load(db)
    wait_until_level(db, node)
    db("DROP TABLE transfers CASCADE")
    load(db, start_height=300)
    assert not [notice for notice in db.notices if "not guarded" in notice]
    assert_equals_node(db, node, keep=lambda height, log: height >= 300)
    assert problems(db) == {}
    db("DROP TABLE transfers CASCADE")
    wait_until(lambda: not db("TABLE reorg_loaders") and not db(
        "SELECT 1 FROM pg_stat_activity WHERE backend_type = 'reorg_guard events'"
        " AND datname = current_database()"))


@pytest.mark.parametrize("cause, words, cure", [
    ("ALTER TABLE transfers ADD CONSTRAINT no CHECK (block_number <> 500)", "check constraint",
     "ALTER TABLE transfers DROP CONSTRAINT no"),
    ("""CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not today'; END $$;
        CREATE CONSTRAINT TRIGGER no AFTER INSERT ON transfers INITIALLY DEFERRED FOR EACH ROW
        WHEN (NEW.block_number = 500) EXECUTE FUNCTION no()""", "not today",
     "DROP TRIGGER no ON transfers")], ids=["constraint", "trigger"])
def test_failing_write_stops_only_its_loader(db, node, cause, words, cure):
    follow(db, node)
    with db.transaction():
        load(db)
        load(db, "other")
        db(cause)
    assert "block 500" in wait_for_error(db, words).last_error
    assert rows(db) == node.transfers(lambda height, log: height < 500)
    assert_equals_node(db, node, "other")
    assert problems(db)["events_failing"].subject == "public.transfers"
    db(cure)
    assert_equals_node(db, node)
    assert problems(db) == {}


def test_loader_level_is_enough_and_triggers_run_as_the_owner(db, node):
    name = f"{db.name}_events"
    follow(db, node, start=False)
    db(f"CREATE ROLE {name} LOGIN; GRANT CREATE ON SCHEMA public TO {name}")
    load(db, "theirs")
    with db.another(name) as user:
        with fails_with("42501"):
            load(user)
        db("SELECT reorg_grant(%s, 'loader')", name)
        with fails_with("42501"):
            load(user, "children", factory="theirs", factory_column="to")
        with fails_with("42501"):
            user("SELECT reorg_stop_events('theirs')")
        load(user)
        user("ALTER TABLE transfers ADD writer name DEFAULT current_user")
        db("SELECT reorg_start_worker()")
        assert_equals_node(user, node)
        assert user.column("SELECT DISTINCT writer FROM transfers") == [name]
        assert any("transfers" in line for line in user.column("SELECT reorg_report('c')"))
        user(f"REVOKE ALL ON transfers FROM {name}")
    assert progress(db).undecoded is None
    assert db.value("SELECT tableowner FROM pg_tables WHERE tablename = 'transfers'") == name


@pytest.mark.parametrize("sqlstate, options", [
    ("42601", {"event": "Transfer(address indexed from"}),
    ("0A000", {"event": "E(uint a) anonymous"}),
    ("22004", {"event": None}),
    ("42704", {"chain": "nowhere"}),
    ("55000", {"chain": "btc"}),
    ("42P07", {"table": "plain"}),
    ("42P07", {"table": "first"}),
    ("22023", {"addresses": []}),
    ("22023", {"addresses": [TOKEN, None]}),
    ("22023", {"addresses": [TOKEN[:-1]]}),
    ("22023", {"matching": "[]"}),
    ("22023", {"matching": '{"value": 1}'}),
    ("22023", {"matching": '{"owner": 1}'}),
    ("22023", {"matching": '{"to": []}'}),
    ("22023", {"matching": '{"to": null}'}),
    ("22023", {"start_height": -1}),
    ("42704", {"factory": "plain"}),
    ("42702", {"factory": "first"}),
    ("42703", {"factory": "first", "factory_column": "value"}),
    ("22023", {"factory": "first", "factory_column": "to", "addresses": [TOKEN]}),
    ("22023", {"factory_column": "to"}),
    ("55006", {"loader": "mine"})], ids=str)
@pytest.mark.sampled
def test_refusals(db, sqlstate, options):
    with MockLogs() as evm, MockBitcoin() as bitcoin:
        follow(db, evm, start=False)
        follow(db, bitcoin, "btc", start=False, protocol="bitcoin")
        db("""CREATE TABLE plain (); SELECT reorg_add_loader('c', 'mine', 1),
              reorg_record_block('c', 1, 'a1', 'a0'), reorg_advance('c', 'mine', 1, 1, 'a1')""")
        load(db, "first", TRANSFER)
        with fails_with(sqlstate) as caught:
            load(db, **options)
    assert caught.value.diag.message_hint
    assert db.value("SELECT to_regclass('transfers')") is None


def test_chain_that_is_no_longer_followed(db, node):
    follow(db, node)
    load(db)
    wait_until_level(db, node)
    db("SELECT reorg_unfollow('c')")
    assert "not followed" in problems(db)["events_failing"].detail


def test_the_loader_follows_a_migration(db, node):
    follow(db, node)
    load(db)
    wait_until_level(db, node)
    db('ALTER TABLE transfers DROP block_time, DROP "from", ALTER value TYPE numeric(78)')
    node.mine_with(transfer(1))
    assert_equals_node(db, node)
    assert problems(db) == {} and rows(db, "transfers_final") == rows(db)
    with fails_with("2BP01", "reorg_guard reads it"):
        db("ALTER TABLE transfers DROP undecoded")

    db("""ALTER TABLE transfers RENAME "to" TO "from"; ALTER TABLE transfers ADD "to" text;
          ALTER TABLE transfers RENAME undecoded TO raw;
          ALTER TABLE transfers ADD block_time timestamptz""")
    node.mine_with(transfer(2, receiver=7))
    assert_equals_node(db, node)
    assert db('SELECT "from" AS receiver, "to", block_time IS NOT NULL AS has_time FROM transfers'
              " WHERE block_number = 1002") == [(address(7), None, True)]
    assert progress(db).undecoded == 0
    with fails_with("2BP01", "reorg_guard reads it"):
        db("ALTER TABLE transfers DROP raw")

    db("DROP TABLE transfers")
    assert db("TABLE reorg_event_tables") == []
