"""Compare what the database holds with the model."""

from collections import Counter

from soak.schema import HASH_COLUMNS, LOADERS


def expect(actual, expected, what):
    """Compare two bags, and show only how they differ."""
    actual, expected = Counter(actual), Counter(expected)
    assert actual == expected, (f"{what}: surplus {list(actual - expected)[:10]}, "
                                f"lacks {list(expected - actual)[:10]}")


def check_snapshot(db, chain, lowest):
    """Promises 1 and 4, from a height up. Returns what it saw."""
    picture = db.value(f"SELECT {chain.name}.picture(%s)", lowest)
    step = chain.history.steps[picture["step"]]
    where = f"at step {picture['step']} of {chain.name}"
    assert (picture["tip_hash"], picture["released"]) == (step.head.hash, step.released), where

    branch = step.head.branch(lowest)
    released = {(block.height, block.hash) for block in branch if block.height <= step.released}
    for table in HASH_COLUMNS:
        stored = list(map(tuple, picture[table]))
        expect(map(tuple, picture[f"{table}_final"]), (row for row in stored if row in released),
               f"{table}_final {where}")
        if table in LOADERS:
            expect(stored, {(block.height, block.hash): block.amount for block in branch
                            if block.height < picture["positions"][table]}, f"{table} {where}")

    for relation, height in (("balances", picture["positions"]["transfers"] - 1),
                             ("balances_final", picture["last_released_batch"] or 0)):
        balances = enumerate(step.head.at_or_below(height).balances)
        expect((picture[relation] or {}).items(),
               ((str(account), balance) for account, balance in balances if balance),
               f"{relation} {where}")
    return picture


def check_tables(db, chain):
    """Once every loader has caught up and the sweep has run."""
    head = chain.history.head
    picture = check_snapshot(db, chain, 1)
    expect(picture["positions"].items(), ((name, head.height + 1) for name in LOADERS), "positions")

    # Replacements reached this table only because reorg_missing() asked for them.
    expect(set(map(tuple, picture["logs"])), ((b.height, b.hash) for b in head.branch()), "logs")


def check_nothing_is_lost(db, chain):
    journaled = {id.hex for id in db.column(f"SELECT DISTINCT id FROM {chain.name}.journal")}
    expect(chain.acknowledged & journaled, chain.acknowledged, "acknowledged writes")
    for table in HASH_COLUMNS:
        relation = f"{chain.name}.{table}"
        expect(db.column(f"SELECT t::text FROM {relation} t UNION ALL"
                         f" SELECT t::text FROM reorg_retracted(NULL::{relation}) t"),
               db.column(f"SELECT image FROM {chain.name}.journal WHERE tbl = %s", table),
               f"{relation} and its archive")

    left = {block.hash for step in chain.history.steps for block in step.removed}
    archived = db.column(f"SELECT block_hash FROM reorg_retracted(NULL::{chain.name}.logs)")
    stayed = {block.hash for block in chain.history.head.branch()} - left
    expect(stayed.intersection(archived), [], "archived logs of blocks that never left")


def check_counts(db, chain):
    steps = chain.history.steps
    reorgs = [(before, step) for before, step in zip(steps, steps[1:]) if step.removed]
    events = db("SELECT * FROM reorg_events WHERE chain = %s ORDER BY reorg_id", chain.name)
    expect(enumerate((e.fork_height, e.depth, e.old_head) for e in events),
           enumerate((step.fork, len(step.removed), before.head.hash) for before, step in reorgs),
           "events")
    falls = db("SELECT * FROM reorg_setbacks WHERE chain = %s AND fell", chain.name)
    for event, (before, step) in zip(events, reorgs):
        was_released = step.removed[0].height <= before.released
        cut_fell = any(fall.to_height <= step.fork < fall.from_height for fall in falls)
        assert was_released <= event.breached <= (was_released or cut_fell), event
    expect(db.histogram(chain.name), (len(step.removed) for _, step in reorgs), "depths")

    for table in HASH_COLUMNS:
        relation = f"{chain.name}.{table}"
        counts = db.one("SELECT * FROM reorg_row_counts(%s) WHERE tbl = %s::regclass",
                        chain.name, relation)
        held = db.value(f"SELECT count(*) FROM {relation} WHERE block_number > %s",
                        steps[-1].released)
        assert (counts.held, counts.orphaned) == (held, 0), (counts, held)
        if table not in LOADERS:
            archived = db.value(f"SELECT count(*) FROM reorg_retracted(NULL::{relation})")
            assert counts.corrected + counts.discarded == archived, (counts, archived)
            continue

        # Rows at or below the fork went with their batch, and count as neither.
        expected = db.one(
            "SELECT count(*) FILTER (WHERE block_number <= released) AS corrected,"
            "       count(*) FILTER (WHERE block_number > released) AS discarded"
            " FROM unnest(%s::bigint[], %s::bigint[], %s::bigint[]) e (reorg_id, fork, released),"
            f"     reorg_retracted(NULL::{relation}, reorg_id) WHERE block_number > fork",
            [event.reorg_id for event in events], [step.fork for _, step in reorgs],
            [before.released for before, _ in reorgs])
        assert (counts.corrected, counts.discarded) == tuple(expected), (counts, expected)
