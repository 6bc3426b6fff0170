"""An aggregate under writers that nest, and under those with old snapshots."""

import pytest

from aggregates.setups import add_aggregate, assert_equal

NAMES = "balances", "candles"
CAUGHT = "BEGIN {} EXCEPTION WHEN raise_exception THEN END;"
RENAME = "UPDATE trades SET seller = 'di', amount = 1 WHERE seller = 'cy';"
REMOVE = "DELETE FROM trades WHERE seller = 'cy';"


@pytest.mark.parametrize("event, body", [
    ("UPDATE", REMOVE), ("UPDATE", CAUGHT.format(REMOVE)), ("INSERT", CAUGHT.format(RENAME)),
    ("INSERT", CAUGHT.format(CAUGHT.format(RENAME) + "RAISE 'undone';")),
    ("INSERT", CAUGHT.format(CAUGHT.format(REMOVE)))], ids=range(5))
def test_a_trigger_changes_rows_that_have_yet_to_reach_it(db, event, body):
    notices = []
    db.connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    for name in NAMES:
        add_aggregate(db, name)
    db(f"""CREATE FUNCTION amend() RETURNS trigger LANGUAGE plpgsql
               AS $$ BEGIN {body} RETURN NULL; END $$;
           CREATE TRIGGER amend AFTER {event} ON trades FOR EACH ROW WHEN (NEW.place = 0)
               EXECUTE FUNCTION amend();
           SET work_mem = '64kB'""")
    db.grow("a", 9, 9)
    with db.transaction():
        db("SELECT reorg_advance('c', 'l', 9, 9, 'a9')")
        db("INSERT INTO trades SELECT 9, 'a9', n, 'cy', 'ed', n FROM generate_series(0, 2000) n")
    db("UPDATE trades SET seller = 'cy' WHERE height = 5")
    for name in NAMES:
        assert_equal(db, name)
    assert not [notice for notice in notices if "file" in notice]
