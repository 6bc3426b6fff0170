"""The view and the sweep judge each row alike, in whatever order a scan meets its heights."""

import random

import pytest

HEADERS = 4000
SPELLINGS = {
    "hex": lambda name, chance: f"0x{name.encode().hex():f>64}",
    "mixed lengths": lambda name, chance: name + "z" * chance.choice([0, 25, 26, 27, 28, 40, 1000]),
}
ORDERS = ["height", "height DESC", "height % 3, height", "md5(block_hash)"]


def make_chain(chance, spell):
    """Returns headers, and rows with whether each is right. Far heights share a cache slot."""
    headers, rows = [], []
    height, parent = 0, None
    for number in range(HEADERS):
        step = chance.choices([1, 2, 300, 2 ** 20], [200, 10, 1, 0.2])[0]
        is_checkpoint = step > 1 and chance.random() < 0.5
        if step > 1:
            between = height + chance.randrange(1, step)
            rows.append((between, spell(f"g{number}", chance), is_checkpoint or parent is None))
        height, block = height + step, spell(f"h{number}", chance)
        headers.append((height, block, None if is_checkpoint else parent))
        rows.append((height, block, True))
        if chance.random() < 0.2:
            rows.append((height, block[:-1] + "0", block[-1] == "0"))
        parent = block
    return headers, rows


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.sampled
def test_any_order_of_heights(db, spelling):
    headers, rows = make_chain(random.Random(1), SPELLINGS[spelling])
    db("SELECT reorg_add_chain('c', lag => 0)")
    db("SELECT count(*) FROM unnest(%s::bigint[], %s::text[], %s::text[]) h (height, hash, parent),"
       " reorg_record_block('c', height, hash, parent)", *map(list, zip(*headers)))
    db("CREATE TABLE source (height bigint, block_hash text, is_right boolean)")
    db("INSERT INTO source SELECT * FROM unnest(%s::bigint[], %s::text[], %s::boolean[])",
       *map(list, zip(*rows)))
    right = sorted(row for row in rows if row[2])
    assert HEADERS < len(right) < len(rows)

    for number, order in enumerate(ORDERS):
        db(f"CREATE TABLE t{number} AS SELECT * FROM source ORDER BY {order};"
           f" SELECT reorg_guard_table('t{number}', 'c')")
        assert sorted(db(f"TABLE t{number}_final")) == right, order

    db.record(headers[-1][0] + 1000, "far above", None)
    db("SELECT reorg_retract('c')")
    for number, order in enumerate(ORDERS):
        assert sorted(db(f"TABLE t{number}")) == right, order
