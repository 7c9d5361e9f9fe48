"""Does bfloat16 change the scores? Mean test macro-F1 in both precisions, on the same splits and seeds."""

import argparse
import tempfile

import pandas as pd

import hetnb
from hetnb.report.table_files import to_markdown

GRIDS = {"roman_empire": ("bert", "quick", 3), "cora": ("native", "published", 5)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", choices=GRIDS, help="by default, both")
    parser.add_argument("--results", help="a store to resume from; by default a temporary one")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = pd.concat(
            hetnb.run_grid(
                graph, features, "mlp,gcn_sep,h2gcn", preset, splits, args.results or scratch, precision=kind
            )
            for graph, (features, preset, splits) in GRIDS.items()
            if args.graph in (None, graph)
            for kind in ("float32", "bfloat16")
        )
    table = 100 * runs.pivot_table("macro_f1", ["dataset", "model"], "precision")[["float32", "bfloat16"]]
    print(to_markdown(table.assign(difference=table.bfloat16 - table.float32).map("{:.2f}".format)))


if __name__ == "__main__":
    main()
