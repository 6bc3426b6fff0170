"""Reading headers and guarding tables cost what is asked for, however much else there is."""

import pytest


def work_on(db, table, query, *parameters):
    """The query's rows, and how many scans of that table it made and rows it read there."""
    counts = """SELECT seq_scan + idx_scan AS scans, seq_tup_read + idx_tup_fetch AS fetched
                FROM pg_stat_xact_all_tables WHERE relid = %s::regclass"""
    with db.transaction():
        before = db.one(counts, table)
        rows = db(query, *parameters)
        after = db.one(counts, table)
    return rows, after[0] - before[0], after[1] - before[1]


@pytest.mark.parametrize("stride", [1, 5000, 2 ** 48])
@pytest.mark.parametrize("linked", [True, False], ids=["skipped heights", "gaps"])
@pytest.mark.sampled
def test_unswept_rows_in_random_order_read_each_header_once(db, stride, linked):
    """Case 65."""
    headers = 5000
    db("SELECT reorg_add_chain('c', lag => 0)")
    db("SELECT count(*) FROM generate_series(1::bigint, %s) n, reorg_record_block('c', n * %s,"
       " 'h' || n, CASE WHEN %s THEN 'h' || n - 1 END)", headers, stride, linked)
    db(f"""CREATE TABLE t AS
           SELECT n * {stride} - (kind = 'between')::int AS height,
                  'h' || n + (kind = 'wrong')::int AS block_hash, kind
           FROM generate_series(2::bigint, {headers}) n,
                unnest('{{right, right, wrong, between}}'::text[]) WITH ORDINALITY k (kind, i)
           WHERE kind = 'right' OR n % 50 = 0 ORDER BY md5(n || ' ' || i);
           SELECT reorg_guard_table('t', 'c')""")

    rows, scans, _ = work_on(db, "reorg_guard.header",
                             "SELECT kind, count(*) FROM t_final GROUP BY kind")
    in_gaps = {"between": headers // 50} if stride > 1 and not linked else {}
    assert dict(rows) == {"right": 2 * (headers - 1), **in_gaps}
    assert scans < headers / 4


@pytest.fixture
def chains(db):
    """Chain c has 300 canonical headers and as many that were replaced. d is higher."""
    db("SELECT reorg_add_chain('c', lag => 0, max_depth => 1000);"
       "SELECT reorg_add_chain('d', lag => 0)")
    db.record(0, "0x00", None)
    db.record(1, "a1", None)
    db.grow("x", 2, 300, "a1")
    db.grow("a", 2, 299)
    db.grow("a", 1, 900, chain="d")


def test_blocks_are_found_by_index(db, chains):
    """Case 67."""
    db("ANALYZE reorg_guard.header, reorg_guard.chain")
    db("SET plan_cache_mode = force_generic_plan; PREPARE newest AS SELECT hash FROM reorg_blocks"
       " WHERE chain = $1 AND status = $2 ORDER BY height DESC LIMIT 1")
    blocks = "SELECT hash FROM reorg_blocks WHERE"
    for query, hashes in [
        (f"{blocks} chain = 'c' AND status = 'canonical' ORDER BY height DESC LIMIT 1", ["a299"]),
        (f"{blocks} chain = 'c' AND status = 'canonical' ORDER BY height LIMIT 1", ["0x00"]),
        (f"{blocks} 'c' = chain ORDER BY height DESC LIMIT 1", ["x300"]),
        ("EXECUTE newest ('c', 'canonical')", ["a299"]),
        (f"{blocks} chain = 'c' AND height = 7 ORDER BY 1", ["a7", "x7"]),
        (f"{blocks} chain = 'c' AND hash = 'x7'", ["x7"]),
        (f"{blocks} hash = 'a7'", ["a7", "a7"]),
        (f"{blocks} hash = '0x00'", ["0x00"]),
        (f"SELECT ({blocks} chain = c AND status = 'canonical' ORDER BY height DESC LIMIT 1)"
         " FROM unnest('{c, d}'::text[]) c", ["a299", "a900"]),
    ]:
        rows, _, read = work_on(db, "reorg_guard.header", query)
        assert [row[0] for row in rows] == hashes and read < 12, (query, read)


def test_conditions_on_blocks_keep_their_meaning(db, chains):
    db("CREATE TABLE copy AS TABLE reorg_blocks")
    for query in [
        "FROM {} WHERE chain = 'nowhere'", "FROM {} WHERE hash = 'A7'", "FROM {} WHERE hash = ''",
        "FROM {} WHERE hash = repeat('f', 5000)", "FROM {} WHERE status = 'superseded'",
        "FROM {} WHERE chain = 'c' OR hash = 'a700'", "FROM {} WHERE NOT (chain = 'c')",
        "FROM {} WHERE hash = parent_hash", "FROM {} WHERE chain = (SELECT 'd')",
        "FROM {0} a JOIN {0} b USING (hash) WHERE a.chain = 'c' AND b.chain = 'd'",
        "FROM generate_series(1, 400) h LEFT JOIN {} ON height = h WHERE chain = 'c'",
        "FROM generate_series(1, 400) h LEFT JOIN {} ON height = h AND chain = 'c'",
        "FROM generate_series(1, 400) h FULL JOIN (SELECT * FROM {} WHERE chain = 'c') b"
        " ON height = h",
        "FROM unnest('{{a7, x7, y}}'::text[]) h WHERE NOT EXISTS (SELECT FROM {} WHERE hash = h)",
        "FROM unnest('{{a7, x7}}'::text[]) h, LATERAL (SELECT * FROM {} WHERE hash = h LIMIT 5) b",
    ]:
        ours, plain = (db.value("SELECT count(*) " + query.format(source))
                       for source in ("reorg_blocks", "copy"))
        assert ours == plain, query


def test_guarding_a_table_does_not_look_into_the_others(db):
    """Case 71."""
    db("SELECT reorg_add_chain('c', lag => 0)")
    scans = []
    for number in range(30):
        db(f"CREATE TABLE t{number} (height bigint PRIMARY KEY, block_hash text)")
        scans.append(work_on(db, "pg_inherits", f"SELECT reorg_guard_table('t{number}', 'c')")[1])
    assert max(scans[20:]) <= max(scans[5:10]), scans
