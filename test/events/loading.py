"""What the tests of event tables share."""

from datetime import timedelta

from support.database import wait_until
from support.following import call_follow
from support.mock_logs import TRANSFER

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


def load(db, table="transfers", event=TRANSFER, chain="c", **options):
    casts = {"matching": "::jsonb", "addresses": "::text[]", "factory": "::regclass"}
    options = {"start_height": 0} | options
    named = "".join(f", {name} => %s{casts.get(name, '')}" for name in options)
    return db.value(f"SELECT reorg_load_events(%s, %s, %s{named})::text", table, chain, event,
                    *options.values())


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
