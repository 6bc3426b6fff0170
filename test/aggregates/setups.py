"""A table of trades under a named loader, and a way to compare an aggregate with its query."""

from whole.setups import add_chain

QUERIES = {
    "balances": """SELECT account, sum(delta) AS amount
        FROM {trades}, LATERAL (VALUES (seller, -amount), (buyer, amount)) m (account, delta)
        GROUP BY 1""",
    "candles": """SELECT seller, height / 4 AS period, count(*) AS trades, max(amount) AS high,
               min(amount) AS low, avg(amount) AS mean,
               reorg_first(amount ORDER BY height, place) AS open,
               reorg_last(amount ORDER BY height, place) AS close
        FROM {trades} GROUP BY 1, 2""",
    "totals": """SELECT count(amount) AS priced, sum(place) FILTER (WHERE amount > 3) AS places,
               max(buyer) AS last_name, sum(amount) - min(amount) AS rest
        FROM {trades} WHERE place <> 1""",
    "owners": """SELECT token, reorg_last(holder ORDER BY height, place) AS holder
        FROM (SELECT amount AS token, buyer AS holder, height, place FROM {trades}
              UNION ALL SELECT amount, seller, height, -place - 1 FROM {gifts}) moves
        GROUP BY 1""",
}
COLUMNS = ("height int, block_hash text, place int, seller text, buyer text, amount numeric")


def add_source(db, name="trades", rest=""):
    db(f"CREATE TABLE {name} ({COLUMNS}) {rest}; CREATE INDEX ON {name} (height)")
    db("SELECT reorg_guard_table(%s, 'c', loader => 'l')", name)


def add_sources(db, settings="lag => 2", tip=8):
    add_chain(db, settings, tip)
    db("SELECT reorg_add_loader('c', 'l', 1)")
    add_source(db)
    add_source(db, "gifts")


def trade(db, height, *rows, branch="a"):
    """One batch of one block. A row is (seller, buyer, amount)."""
    with db.transaction():
        db("SELECT reorg_advance('c', 'l', %s, %s, %s::text)", height, height, f"{branch}{height}")
        for place, row in enumerate(rows):
            db("INSERT INTO trades VALUES (%s, %s, %s, %s, %s, %s)",
               height, f"{branch}{height}", place, *row)


def query_of(name, trades="trades", gifts="gifts"):
    return QUERIES[name].format(trades=trades, gifts=gifts)


def add_aggregate(db, name="balances", query=None):
    db("SELECT reorg_add_aggregate(%s, %s)", name, query or query_of(name))


def rows(db, query):
    """As text, in one order. A number's trailing zeros do not count."""
    return sorted(repr([format(value.normalize(), "f") if hasattr(value, "normalize") else value
                        for value in row]) for row in db(query))


def assert_equal(db, name, relation=None, **sources):
    query = query_of(name, **sources)
    columns = ", ".join(column.name for column in db.connection.execute(query).description)
    assert rows(db, f"SELECT {columns} FROM {relation or name}") == rows(db, query), relation
