"""How often a study's verdict is `yes`, on graphs whose edges add nothing and on graphs whose edges add five points.

    python -m benchmarks.verdict_simulation [--graphs 20] [--output results/verdict_simulation]

Each graph goes through a study's own scheduler, stacks, controls and verdict, with the quick models at their first
trials, on a tuning set and four folds, scored by accuracy. Labels are independent given the table under every null,
so the edges can add nothing to it. Under the alternative, edges follow a hidden trait that also sways the label, and
are many enough to reveal it.
"""

import argparse
import math
import tempfile
import warnings
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from hetnb.core.files import write_text
from hetnb.core.graph import Graph, make_graph
from hetnb.grid.options import read_options
from hetnb.grid.runner import new_pool
from hetnb.grid.store import Store
from hetnb.report.table_files import to_csv, to_markdown
from hetnb.study.lineup import plan_study, with_parts
from hetnb.study.search import Work, prepare_searches
from hetnb.workflows.judging import Judgement

NULLS = ("random edges", "edges follow a deciding category", "edges follow a deciding number")
GAIN = "edges add five points"
MODELS = "trees,trees_graph,linear,linear_graph,label_propagation"  # a study adds mlp
HIDDEN = 0.78  # the weight of the hidden trait, at which knowing it adds five points of accuracy


def _neighbours(key: np.ndarray, count: int, reach: int, rng: np.random.Generator) -> np.ndarray:
    """`count` arcs from each node, to nodes within `reach` places in the order of `key`."""
    order, places = np.argsort(key + 1e-9 * rng.random(len(key))), np.arange(len(key)).repeat(count)
    others = places + rng.integers(-reach, reach + 1, len(places))
    return order[np.column_stack([places, others])[(others >= 0) & (others < len(key))]]


def draw_graph(kind: str, nodes: int, seed: int) -> tuple[Graph, float]:
    """A graph, and the points of accuracy that the hidden trait would add to the best rule on its table."""
    rng = np.random.default_rng([seed, nodes, [*NULLS, GAIN].index(kind)])
    x, region, hidden = rng.normal(size=(nodes, 4)), rng.integers(8, size=nodes), rng.choice([-1, 1], nodes)
    signal = x[:, 0] + 0.5 * x[:, 1] + (3 * (region % 2) - 1.5) * (kind == NULLS[1])
    chances = 1 / (1 + np.exp(-signal - HIDDEN * hidden * (kind == GAIN)))
    key = dict(zip([*NULLS, GAIN], [rng.random(nodes), region, x[:, 0], hidden + rng.random(nodes)], strict=True))[kind]
    table = pd.DataFrame(x, columns=list("abcd")).assign(region=pd.Categorical(region.astype(str)))
    arcs = _neighbours(key, 16 if kind == GAIN else 4, nodes // 20, rng)
    graph = make_graph(arcs, rng.random(nodes) < chances, columns=table)
    best, blind = np.maximum(chances, 1 - chances), np.where(signal > 0, chances, 1 - chances)
    return graph, float((best - blind).mean())


def study(kind: str, nodes: int, seed: int) -> dict[str, Any]:
    graph, possible = draw_graph(kind, nodes, seed)
    graph, options = with_parts(graph, read_options(preset="fair", trials=1, metric="accuracy"), has_seed=False)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
        plan, inputs = plan_study(graph, "table", MODELS, options)
        work = Work(prepare_searches(plan, inputs, options, MODELS, math.inf), inputs, store := Store(folder))
        work.run(lambda: (new_pool([], inputs, store, 1), math.inf))
        judged = Judgement(work, margin=0.01)
        gain = {name: judged.gains["no_graph"][name] for name in ("gain", "low", "high")}
        return {"kind": kind, "nodes": nodes, "seed": seed, "possible": possible, "answer": judged.answer} | gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=20, help="of each kind")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--output", type=Path, default=Path("results/verdict_simulation"))
    args = parser.parse_args()
    jobs = [(kind, 3000 if kind == GAIN else 600, seed) for kind in (*NULLS, GAIN) for seed in range(args.graphs)]
    graphs = pd.DataFrame(Parallel(args.workers)(delayed(study)(*job) for job in jobs))
    counts = pd.crosstab(graphs.kind, graphs.answer).reindex(columns=["yes", "no", "unclear"], fill_value=0)
    summary = (100 * graphs.groupby("kind", sort=False)[["possible", "gain"]].mean()).round(1).join(counts)
    write_text(args.output / "graphs.csv", to_csv(graphs))
    write_text(args.output / "rates.csv", to_csv(summary))
    print(to_markdown(summary))


if __name__ == "__main__":
    main()
