"""How often a study's verdict is right, on generated graphs whose edges add nothing or about three points.

    python -m benchmarks.verdict_simulation [--graphs 13] [--output results/verdict_simulation]

Each graph of `verdict_graphs` goes through a study's own scheduler, probes, stacks, controls and verdict, with the
quick models at their first trials. Every fourth graph gets a small graph network too. A rerun goes on from graphs.csv.

Where the edges add nothing, the true gain is 0. Elsewhere it is the kind's mean of what the two stacks would score on
fresh labels, which the true chances give exactly.
"""

import argparse
import math
import tempfile
import warnings
import zlib
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.verdict_graphs import KINDS, NO_GAIN, THREE_POINTS, Draw, Drawn
from hetnb.core.files import write_text
from hetnb.data.leaks import leaks
from hetnb.grid.options import read_options
from hetnb.grid.runner import new_pool
from hetnb.grid.store import Store
from hetnb.report.table_files import to_csv, to_markdown
from hetnb.study.ensembles import Ensemble
from hetnb.study.lineup import plan_study, with_parts
from hetnb.study.state import StudyState, prepare_searches
from hetnb.workflows.judging import Judgement

NODES = 3000
MODELS = ["trees_graph", "linear_graph", "label_propagation"]  # a study adds those that see no edges
NETWORK = "sage@layers=2@hidden=16"
ANSWERS = ["yes", "no", "unclear"]


def judge(drawn: Drawn, folder: str | Path, models: list[str] = MODELS, **options: Any) -> Judgement:
    """A study without its page and its saved model."""
    checked = read_options(**{"preset": "fair", "trials": 1, "metric": drawn.metric} | options)
    graph, checked = with_parts(drawn.load(), checked, has_seed="seed" in options)
    plan, inputs = plan_study(graph, "table", models, checked)
    state = StudyState(prepare_searches(plan, inputs, checked, models, math.inf), inputs, store := Store(folder))
    state.run(lambda: (new_pool([], inputs, store, 1), math.inf))
    return Judgement(state, margin=0.01, leaks=leaks(inputs.graph))


def _on_fresh_labels(judged: Judgement, ensemble: Ensemble, chances: np.ndarray) -> float:
    """The ensemble's expected accuracy."""
    tests = {repeat: judged.referee.graph.splits.nodes(repeat.split)[2] for repeat in ensemble}
    guesses = {repeat: judged.referee.logits(ensemble, repeat, nodes).argmax(axis=1) for repeat, nodes in tests.items()}
    return float(np.mean([chances[tests[repeat], guesses[repeat]].mean() for repeat in ensemble]))


def study(kind: str, seed: int) -> dict[str, Any]:
    drawn, has_network = KINDS[kind](Draw(NODES, [seed, zlib.crc32(kind.encode())])), seed % 4 == 3
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
        judged = judge(drawn, folder, MODELS + [NETWORK] * has_network)
        ours, theirs = (
            _on_fresh_labels(judged, ensemble, drawn.chances) for ensemble in (judged.with_graph, judged.without)
        )
        gain = {name: judged.gains["no_graph"][name] for name in ("gain", "low", "high")}
        true_gain = 0.0 if KINDS[kind] in NO_GAIN else ours - theirs
        return {"kind": kind, "seed": seed, "network": has_network, "answer": judged.answer, "true": true_gain} | gain


def rates(graphs: pd.DataFrame) -> pd.DataFrame:
    """For each kind and for each size of gain: the mean gains in points, and counts of graphs."""
    truth = graphs.groupby("kind").true.transform("mean")
    graphs = graphs.assign(covered=(graphs.low <= truth) & (truth <= graphs.high))
    graphs = graphs.assign(**{answer: graphs.answer == answer for answer in ANSWERS})
    groups = {kind: [kind] for kind in KINDS}
    groups["all with no gain"] = [kind.__name__ for kind in NO_GAIN]
    groups["all with three points"] = [kind.__name__ for kind in THREE_POINTS]
    rows = {}
    for name, kinds in groups.items():
        its = graphs[graphs.kind.isin(kinds)]
        means = (100 * its[["true", "gain"]].mean()).round(1).to_dict()
        rows[name] = {"graphs": len(its)} | means | its[[*ANSWERS, "covered"]].sum().to_dict()
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("kind")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=13, help="of each kind")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--output", type=Path, default=Path("results/verdict_simulation"))
    args = parser.parse_args()
    path = args.output / "graphs.csv"
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    done = {(row["kind"], row["seed"]) for row in rows}
    jobs = [(kind, seed) for seed in range(args.graphs) for kind in KINDS if (kind, seed) not in done]
    for row in Parallel(args.workers, return_as="generator_unordered")(delayed(study)(*job) for job in jobs):
        rows.append(row)
        write_text(path, to_csv(pd.DataFrame(rows).sort_values(["kind", "seed"], ignore_index=True)))
    write_text(args.output / "rates.csv", to_csv(summary := rates(pd.DataFrame(rows))))
    print(to_markdown(summary))


if __name__ == "__main__":
    main()
