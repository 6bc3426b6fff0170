"""What the tests of event tables share."""

from datetime import timedelta

from support.database import wait_until
from support.following import call_follow
from support.mock_logs import TRANSFER, address

BALANCES = """
    CREATE TABLE balances (account text PRIMARY KEY, amount numeric);
    SELECT reorg_guard_state_table('balances', 'c', 'transfers');
    CREATE FUNCTION credit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO balances VALUES (NEW."to", NEW.value)
        ON CONFLICT (account) DO UPDATE SET amount = balances.amount + NEW.value;
        RETURN NULL;
    END $$;
    CREATE TRIGGER credit AFTER INSERT ON transfers FOR EACH ROW EXECUTE FUNCTION credit()"""


def follow(db, node, chain="c", start=True, **options):
    db("SELECT reorg_add_chain(%s, lag => 0)", chain)
    if not start:
        db("SELECT reorg_stop_worker()")
    call_follow(db, chain, node.url, **{"poll": timedelta(milliseconds=20)} | options)
    if start:
        db("SELECT reorg_start_worker()")


def named(options):
    casts = {"matching": "::jsonb", "factory": "::regclass", "watch": "::regclass"} | dict.fromkeys(
        ["addresses", "watch_on", "transaction_columns", "events", "allow"], "::text[]")
    return "".join(f", {name} => %s{casts.get(name, '')}" for name in options)


def load(db, table="transfers", event=TRANSFER, chain="c", **options):
    options = {"start_height": 0} | options
    return db.value(f"SELECT reorg_load_events(%s, %s, %s{named(options)})::text", table, chain,
                    event, *options.values())


def alter(db, table="transfers", **options):
    db(f"SELECT reorg_alter_events(%s{named(options)})", table, *options.values())


def add_list(db, *entries, name="watched", type="text"):
    db(f"CREATE TABLE {name} (address {type}, from_height bigint)")
    watch(db, *entries, name=name)


def watch(db, *entries, name="watched"):
    """Each is an address or its number, or a pair of that and a height."""
    with db.transaction():
        for entry in entries:
            who, height = entry if isinstance(entry, tuple) else (entry, None)
            db(f"INSERT INTO {name} VALUES (%s, %s)",
               address(who) if isinstance(who, int) else who, height)


def progress(db, table="transfers"):
    return db.one("SELECT * FROM reorg_event_tables WHERE tbl = %s::regclass", table)


def wait_for_error(db, words, table="transfers"):
    wait_until(lambda: words in (progress(db, table).last_error or ""), f"an error with {words!r}")
    return progress(db, table)


def wait_until_level(db, node, table="transfers"):
    def is_level():
        return db("""SELECT 1 FROM reorg_event_tables e JOIN reorg_status s USING (chain)
                     WHERE tbl = %s::regclass AND tip_hash = %s AND position = tip_height + 1
                       AND e.last_error IS NULL""", table, node.block_hash(node.height()))

    try:
        wait_until(is_level, f"{table} to be level")
    except AssertionError as failure:
        raise AssertionError(f"{failure}: {progress(db, table)} {db.status()}") from None


def wait_until_done(db, node):
    """Every table is level, and has all the history that it was asked for."""
    def is_done():
        return db("""SELECT 1 FROM reorg_event_tables e JOIN reorg_status s USING (chain)
                     HAVING bool_and(tip_hash = %s AND position > tip_height
                                     AND waiting_on IS NULL)""", node.block_hash(node.height()))

    wait_until(is_done, "all history")


def assert_has_all(db, node, keep=lambda height, log: True, table="transfers"):
    wait_until_done(db, node)
    assert_equals_node(db, node, table, keep)


def rows(db, table="transfers"):
    return db(f"SELECT block_number, block_hash, log_index, value FROM {table} ORDER BY 1, 3")


def assert_equals_node(db, node, table="transfers", keep=lambda height, log: True):
    wait_until_level(db, node, table)
    expected = node.transfers(keep)
    assert expected and rows(db, table) == expected


def assert_balances_add_up(db):
    assert db("TABLE balances ORDER BY 1") == db(
        'SELECT "to", sum(value) FROM transfers GROUP BY 1 ORDER BY 1')


def problems(db):
    """But for breaches, which a deep reorg under a cut is."""
    return {row.problem: row for row in db("SELECT * FROM reorg_health()")
            if row.state != "breached"}
