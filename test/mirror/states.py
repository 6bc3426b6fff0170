"""Trades, a state table and aggregates of them, all in one cut, and a target for each."""

from mirror.setups import add_mirror, maintain, mirror
from whole.setups import add_chain, add_cut, problems

AGGREGATES = {
    "sums": "SELECT account, sum(amount) AS amount FROM t GROUP BY 1",
    "candles": "SELECT account, height / 3 AS period, max(amount) AS high, avg(amount) AS mean"
               " FROM t GROUP BY 1, 2",
    "total": "SELECT count(*) AS trades, sum(amount) AS amount FROM t",
}
TARGETS = {
    "balances": "account text, amount numeric",
    "sums": "account text, amount numeric",
    "candles": "account text, period bigint, high numeric, mean numeric",
    "total": "trades bigint, amount numeric",
}


def add_states(db, lag=1):
    add_chain(db, tip=0)
    db("""SELECT reorg_add_loader('c', 'l', 1);
          CREATE TABLE t (height bigint, block_hash text, account text, amount numeric);
          CREATE INDEX ON t (height);
          CREATE TABLE balances (account text PRIMARY KEY, amount numeric);
          SELECT reorg_guard_table('t', 'c', loader => 'l'),
                 reorg_guard_state_table('balances', 'c', 'l', undo_blocks => 8)""")
    for name, query in AGGREGATES.items():
        db("SELECT reorg_add_aggregate(%s, %s)", name, query)
    add_cut(db, *TARGETS, settings=f"lag => {lag}")


def block(db, name, *trades, parent=None):
    """A trade is (account, amount). A balance of nothing is deleted."""
    height = int(name[1:])
    with db.transaction():
        db("SELECT reorg_record_and_advance('c', 'l', %s, %s, %s::text, %s::text)", height, height,
           name, parent or f"{name[0]}{height - 1}")
        for account, amount in trades:
            db("INSERT INTO t VALUES (%s, %s, %s, %s)", height, name, account, amount)
            db("INSERT INTO balances VALUES (coalesce(%s, 'nobody'), %s) ON CONFLICT (account)"
               " DO UPDATE SET amount = balances.amount + excluded.amount", account, amount)
        db("DELETE FROM balances WHERE amount = 0")
    db("SELECT reorg_settle(), reorg_acknowledge('c')")


def add_copy(db, far, name, columns=None):
    """It has no unique key, so nothing but the mirror keeps a row from being doubled."""
    columns = columns or TARGETS[name]
    (far or db)(f"CREATE TABLE {name}_copy ({columns});"
                f"CREATE INDEX ON {name}_copy ({columns.split()[0]})")
    if far:
        db(f"CREATE FOREIGN TABLE {name}_copy ({columns}) SERVER remote")
    add_mirror(db, f"{name}_copy", name)


def state(db, relation):
    return sorted(db.column(f"SELECT t::text FROM {relation} t"))


def assert_mirrored(db, there, *names):
    maintain(db)
    for name in names or TARGETS:
        assert mirror(db, f"{name}_copy").last_error is None
        assert state(there, f"{name}_copy") == state(db, f"{name}_k"), name
    assert not [problem for problem in problems(db) if "mirror" in problem]
    assert not db.value("SELECT bool_or(has_work) FROM reorg_guard.mirror_state")
