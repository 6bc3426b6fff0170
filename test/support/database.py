"""A connection with shorthands for what tests do most."""

import time
from contextlib import contextmanager

import psycopg
import pytest
from psycopg.rows import namedtuple_row


def wait_until(condition, what="the condition", seconds=30):
    """Return the first true result of condition(). The limit only ends a test that hangs."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def await_blocked(db):
    """Until another session waits for a lock that this one holds."""
    wait_until(lambda: db("SELECT 1 FROM pg_locks WHERE NOT granted"
                          " AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"), "a wait")


@contextmanager
def fails_with(sqlstate, match=None):
    with pytest.raises(psycopg.Error, match=match) as caught:
        yield caught
    assert caught.value.sqlstate == sqlstate, str(caught.value)


def chain_settings(settings=""):
    """Arguments for reorg_add_chain(), with no lag unless they give one."""
    return settings if "lag =>" in settings else ", ".join(filter(None, ["lag => 0", settings]))


class Database:
    """In autocommit mode. db(sql, *parameters) runs a statement and returns its rows."""

    def __init__(self, cluster, name, user):
        self.cluster, self.name, self.user = cluster, name, user
        self.dsn = cluster.dsn(name, user)
        self.notices = []
        self.reconnect()

    def reconnect(self):
        self.connection = psycopg.connect(self.dsn, autocommit=True, prepare_threshold=None,
                                          row_factory=namedtuple_row)
        self.connection.add_notice_handler(lambda n: self.notices.append(n.message_primary))

    def close(self):
        self.connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def __call__(self, sql, *parameters):
        cursor = self.connection.execute(sql, parameters or None)
        return cursor.fetchall() if cursor.description else None

    def one(self, sql, *parameters):
        (row,) = self(sql, *parameters)
        return row

    def value(self, sql, *parameters):
        return self.one(sql, *parameters)[0]

    def column(self, sql, *parameters):
        return [row[0] for row in self(sql, *parameters)]

    def transaction(self):
        return self.connection.transaction()

    def another(self, user=None):
        return self.cluster.connect(self.name, user or self.user)

    def record(self, height, hash, parent, chain="c"):
        return self.one("SELECT * FROM reorg_record_block(%s, %s, %s::text, %s::text)",
                        chain, height, hash, parent)

    def grow(self, branch, first, last, parent=None, chain="c"):
        """Record headers such as a1, a2, a3. The first one's parent is on the same branch."""
        self("SELECT count(*) FROM generate_series(%s::bigint, %s) h, reorg_record_block(%s, h,"
             " %s::text || h, CASE h WHEN %s THEN %s ELSE %s::text || h - 1 END)",
             first, last, chain, branch, first, parent or f"{branch}{first - 1}", branch)

    def status(self, chain="c"):
        return self.one("SELECT * FROM reorg_status WHERE chain = %s", chain)

    def histogram(self, chain="c"):
        return dict(self("SELECT depth, reorgs FROM reorg_depth_histogram(%s)", chain))
