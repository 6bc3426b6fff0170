"""History that is recorded after the sweep has passed disproves rows all the same."""

import random

import pytest

from model.blocks import Transcript, pick, plain_rows, seeds

STEPS = 40
SWEEP_DEPTH = 256
OLDEST_LIVE = 300
TIP = 570


class History:
    """A branch that skips some heights. Wrong rows are too few to put the table in doubt."""

    def __init__(self, rng):
        heights = [h for h in range(1, TIP + 1) if h >= OLDEST_LIVE or rng.random() < 0.9]
        self.parent = dict(zip(heights, [0, *heights]))
        self.rows = {(h, f"a{h}") for h in heights if rng.random() < 0.9}
        self.rows |= {(h, f"b{h}") for h in range(1, OLDEST_LIVE) if rng.random() < 0.1}
        self.recorded = {h for h in heights if h >= OLDEST_LIVE}
        self.linked = set(self.recorded)

    def disproved(self):
        skipped = {h for child in self.linked if self.parent[child] in self.recorded
                   for h in range(self.parent[child] + 1, child)}
        return {(h, hash) for h, hash in self.rows
                if h in skipped or h in self.recorded and hash != f"a{h}"}


@pytest.mark.parametrize("seed", seeds(0, 1))
@pytest.mark.parametrize("retraction", ["immediate", "off"])
@pytest.mark.sampled
def test_backfilled_headers_hide_and_retract(db, retraction, seed):
    rng, sql = random.Random(f"{seed} {retraction}"), Transcript(db)
    history, tip = History(rng), TIP
    sql.call("reorg_add_chain", 0, retraction)
    db.grow("a", OLDEST_LIVE, TIP, parent=f"a{history.parent[OLDEST_LIVE]}")
    sql("CREATE TABLE t (height int, block_hash text); CREATE INDEX ON t (height)")
    sql.insert("t", sorted(row for row in history.rows if row[0] <= OLDEST_LIVE))
    history.rows = set(map(tuple, db("TABLE t")))
    sql("SELECT reorg_guard_table('t', 'c'); SELECT reorg_retract('c')")

    def send(height):
        parent = history.parent[height]
        linked = parent in history.recorded or height == min(history.recorded | {height})
        outcome = sql.call("reorg_record_block", height, f"a{height}",
                           f"a{parent}" if linked else None).outcome
        assert outcome == "backfilled"
        history.recorded.add(height)
        history.linked |= {height} if linked else set()

    def unrecorded():
        return sorted(set(history.parent) - history.recorded)

    def move_tip():
        """Backfilled heights may then be too shallow to sweep."""
        nonlocal tip
        tip = rng.randrange(OLDEST_LIVE + 200, TIP + 1)
        sql.call("reorg_set_head", f"a{tip}")

    def sweep(statement):
        sql(statement)
        due = {row for row in history.disproved() if row[0] <= tip - SWEEP_DEPTH}
        assert retraction == "off" or not due & set(map(tuple, db("TABLE t")))

    for _ in range(STEPS):
        pick(rng, {lambda: [send(h) for h in unrecorded()[:-6:-1]]: 4,
                   lambda: send(rng.choice(unrecorded())): 3, move_tip: 1,
                   lambda: sweep("CALL reorg_maintain()"): 3,
                   lambda: sweep("SELECT reorg_retract('c')"): 1})()
        standing = history.rows - history.disproved()
        assert standing <= set(map(tuple, db("TABLE t")))
        assert set(map(tuple, db("TABLE t_final"))) == standing
        assert set(map(tuple, plain_rows(db, "t", "height, block_hash"))) == standing

        listed = set(db.column("SELECT generate_series(from_height, to_height)"
                               " FROM reorg_missing()"))
        lacking = {h for h, _ in history.disproved()} & history.recorded
        assert lacking - {h for h, _ in standing} <= listed
