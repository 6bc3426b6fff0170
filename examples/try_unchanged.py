"""Run a loader that knows nothing of reorgs against a local Anvil, and compare the two."""

import argparse
import sys

from common import value
from token_traffic import SparseTraffic, free_gas_node
from unchanged_audit import Audit
from unchanged_pipeline import running_pipeline


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reorgs", type=int, default=10)
    reorgs = parser.parse_args().reorgs

    with free_gas_node() as node, running_pipeline("", SparseTraffic(node, seed=1)) as pipeline:
        db, traffic, audit = pipeline.db, pipeline.traffic, Audit(node)
        differences = []
        for _ in range(reorgs):
            for _ in range(6):
                traffic.mine()
            pipeline.wait_for_loader()
            pipeline.wait_for_header()
            depth, earlier = traffic.random.randint(1, 5), len(pipeline.repairs())
            print(f"block {node.height():3}: the node replaces {depth}, and the loader goes on")
            traffic.reorg(depth, depth + 1)
            height = pipeline.wait_until_whole()
            for line in pipeline.repairs()[earlier:]:
                print(" " * 10, line)
            differences += audit.compare_all(db, "_whole", height)
            print(" " * 10, f"the state is ok; the cut is at {height},"
                  f" with {value(db, 'SELECT count(*) FROM logs_whole')} logs")

        differences += Audit(node).compare_all(db, "", node.height())
        print(f"\nAgainst the node: {len(differences)} differences", *differences, sep="\n")
        return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
