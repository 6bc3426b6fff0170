"""Under batches, reorgs and fills, each chain's rows of a shared state table are its own replay."""

import random

import pytest

from model.blocks import seeds
from support.two_chains import TwoChains

STEPS = 60


@pytest.mark.parametrize("seed", seeds(0, 1))
@pytest.mark.sampled
def test_each_chain_sees_only_its_own_history(db, seed):
    rng, two = random.Random(seed), TwoChains(db)
    db("CREATE TABLE s (chain text, k int, n int, m int, PRIMARY KEY (chain, k))")
    two.guard("s")
    history = {chain: [{}] for chain in "xy"}  # a chain's rows after each of its blocks
    factor = 1

    def change(chains):
        chain, target = rng.choice(chains), rng.choice(chains)
        k, new_k, n = rng.randrange(4), rng.randrange(4), rng.randrange(100)
        rows, target_rows = history[chain][-1], history[target][-1]
        row = f"(chain, k) = ('{chain}', {k})"
        if k in rows and new_k not in target_rows and rng.random() < 0.5:
            target_rows[new_k] = rows.pop(k)
            return f"UPDATE s SET chain = '{target}', k = {new_k} WHERE {row}"
        if rng.random() < 0.25:
            rows.pop(k, None)
            return f"DELETE FROM s WHERE {row}"
        rows[k] = n
        return (f"INSERT INTO s VALUES ('{chain}', {k}, {n}, {n * factor})"
                " ON CONFLICT (chain, k) DO UPDATE SET n = excluded.n, m = excluded.m")

    def check(source, heights):
        rows = sorted((chain, k, n, n * factor) for chain, height in heights.items()
                      for k, n in history[chain][height].items())
        assert sorted(map(tuple, db(f"SELECT * FROM {source}"))) == rows
        by_key = db(f"SELECT r.* FROM generate_series(0, 3) wanted,"
                    f" LATERAL (SELECT * FROM {source} WHERE k = wanted OFFSET 0) r")
        assert sorted(map(tuple, by_key)) == rows

    for _ in range(STEPS):
        chance, chain = rng.random(), rng.choice("xy")
        if chance < 0.1:
            factor += 1
            db("SELECT reorg_fill_column('s', 'm', %s)", f"n * {factor}")
        elif chance < 0.3 and len(history[chain]) > 1:
            height = max(1, len(history[chain]) - rng.randint(1, 3))
            two.reorg(chain, height)
            del history[chain][height:]
        else:
            chains = rng.choice(["x", "y", "xy"])
            for advanced in chains:
                history[advanced].append(dict(history[advanced][-1]))
            two.write(" ".join(chains), ";".join(change(chains) for _ in range(rng.randint(1, 5))))

        check("s", {c: -1 for c in "xy"})
        check("s_final", {c: db.status(c).released_height or 0 for c in "xy"})
        height = rng.randrange(len(history[chain]))
        hash = db.value("SELECT hash FROM reorg_blocks WHERE (chain, height, status)"
                        " = (%s, %s, 'canonical')", chain, height)
        check(f"reorg_as_of(NULL::s, '{hash}', '{chain}')", {chain: height})
