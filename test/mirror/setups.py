"""A chain whose table t has three rows a block, and mirrors of it into a table named copy."""

import itertools
import threading
from contextlib import suppress

import psycopg

from support.database import wait_until
from whole.setups import add_chain, add_cut, add_owned_table, load

COLUMNS = "height int, block_hash text, tx text"
LOG_CHANGES = """
    CREATE TABLE changes (operation text, height int, transaction xid8);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.changes
        VALUES (TG_OP, coalesce(NEW.height, OLD.height), pg_current_xact_id());
        RETURN NULL;
    END $$;
    CREATE TRIGGER note AFTER INSERT OR DELETE ON copy FOR EACH ROW EXECUTE FUNCTION note()"""


def add_source(db, tip=5):
    add_chain(db, tip=0)
    add_owned_table(db)
    add_cut(db)
    extend(db, "a", 1, tip)


def extend(db, branch, first, last, parent=None):
    with db.transaction():
        db.grow(branch, first, last, parent)
        db("SELECT reorg_advance('c', 'l', %s, %s, %s::text)", first, last, f"{branch}{last}")
        for _ in range(3):
            load(db, branch, first, last)
    db("SELECT reorg_settle(), reorg_acknowledge('c')")


def add_target(db, there=None, name="copy", server="remote"):
    """It has no key, so nothing but the mirror keeps a row from being doubled."""
    (there or db)(f"CREATE TABLE {name} ({COLUMNS}); CREATE INDEX ON {name} (height)")
    if there:
        db(f"CREATE FOREIGN TABLE {name} ({COLUMNS}) SERVER {server}")


def add_mirror(db, target="copy", table="t", settings=""):
    db(f"SELECT reorg_add_mirror('c', 'k', %s, %s{settings and ', ' + settings})", table, target)


def mirror(db, target="copy"):
    return db.one("SELECT * FROM reorg_mirrors WHERE target = %s::regclass", target)


def rows(db, table="copy"):
    return sorted(db(f"TABLE {table}"))


def maintain(db):
    db("CALL reorg_maintain()")


def maintain_with_fault(db, wire, point, fault):
    """The fault comes at this message, counted from 0. False if there were fewer."""
    messages, struck = itertools.count(), threading.Event()

    def strike(*arguments):
        if next(messages) != point:
            return True
        struck.set()
        return fault(*arguments)

    wire.on_message = strike
    with suppress(psycopg.OperationalError):
        maintain(db)
    wire.on_message = None
    return struck.is_set()


def reconnect(db):
    def connected():
        with suppress(psycopg.OperationalError):
            db.reconnect()
            return db("SELECT 1")
    db.close()
    wait_until(connected)
