"""The working tree's speed beside that of an earlier revision, on one thread.

Each has its own process, and they take turns. The cases below run on both, so they use only what both have.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stderr
from dataclasses import replace
from functools import cache, partial
from io import StringIO
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]


@cache
def _problem(data: str, features: str, precision: str) -> Any:
    # hetnb is imported only in the two processes, once each knows where its own lies.
    import torch

    import hetnb
    from hetnb.core.memory import OWN_PROCESS
    from hetnb.embeddings.encode import feature_matrix
    from hetnb.models.problem import Problem
    from hetnb.training.hardware import choose_precision

    OWN_PROCESS.set()  # as in a study's workers
    graph = hetnb.load(data)
    return Problem(graph, feature_matrix(graph, features), precision=choose_precision(precision, torch.device("cpu")))


def epoch(data: str, model: str, layers: int, hidden: int, epochs: int, precision: str = "auto") -> float:
    "The median seconds of an epoch, with its validation and its bookkeeping."
    from hetnb.models.settings import Settings
    from hetnb.training.train import train

    problem, ticks = _problem(data, "native", precision), list[float]()
    metric = "roc_auc" if problem.graph.num_classes == 2 else "accuracy"
    settings = Settings(layers, hidden, epochs=epochs, patience=epochs, watch_loss=True, metric=metric)
    train(model, problem, settings, split=0, tick=lambda: ticks.append(time.process_time()))
    return median(after - before for before, after in pairwise(ticks))


def run(data: str, model: str, features: str) -> float:
    "The seconds of one run with the default settings, on a problem that has served no run yet."
    from hetnb.models.registry import configure, find_model
    from hetnb.models.settings import Settings
    from hetnb.training.train import train

    problem, spec = replace(_problem(data, features, "float32")), find_model(model)
    settings = configure(spec, Settings(), dict(spec.defaults))
    started = time.process_time()
    train(model, problem, settings, split=0)
    return time.process_time() - started


def study_run(data: str, model: str) -> float:
    "The seconds of `model`'s first run on `tfidf`, with the options that a study gives it."
    import hetnb

    with tempfile.TemporaryDirectory() as folder, redirect_stderr(StringIO()):
        hetnb.run_study(data, folder, "tfidf", model, splits=1, seed=0, trials=1, epochs=1, workers=1)
        runs = hetnb.read_runs(f"{folder}/runs.csv")
    return float(runs.seconds[(runs.model == model) & ~runs.variant.str.contains("control")].item())


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def start_and_close(data: str) -> float:
    "The seconds of `hetnb study`. After the first call its runs are stored, which leaves imports, verdict and page."
    command = [sys.executable, "-c", "from hetnb.cli.main import main; exit(main())", "study", data]
    command += ["--model=trees_graph,sage", "--trials=1", "--epochs=5", "--splits=4", "--workers=2"]
    started = time.perf_counter()
    subprocess.run([*command, "-o", _scratch().name], check=True, capture_output=True)
    return time.perf_counter() - started


class Case(NamedTuple):
    title: str
    data: str  # the flag that names its graph
    seconds: Callable[[str], float]  # from that graph; it must pickle


_DEEP = partial(epoch, model="sage_tuned", layers=15, hidden=32, epochs=8)
_SHALLOW = partial(epoch, layers=3, hidden=64, epochs=100)
CASES = {
    "deep": Case("An epoch of `sage_tuned`, 15 x 32", "deep", _DEEP),
    "deep_float32": Case("The same in float32", "deep", partial(_DEEP, precision="float32")),
    "wide": Case("An epoch of `sage_tuned`, 3 x 256", "deep", partial(_DEEP, layers=3, hidden=256)),
    "tiny_mlp": Case("An epoch of `mlp`, 3 x 64", "tiny", partial(_SHALLOW, model="mlp")),
    "tiny_sage": Case("An epoch of `sage`, 3 x 64", "tiny", partial(_SHALLOW, model="sage")),
    "tiny_gcn": Case("An epoch of `gcn_tuned`, 3 x 64", "tiny", partial(_SHALLOW, model="gcn_tuned")),
    "trees": Case("A run of `trees` on `tfidf`", "text", partial(run, model="trees", features="tfidf")),
    "trees_graph": Case("`trees_graph`, as a study runs it", "text", partial(study_run, model="trees_graph")),
    "study": Case("A study's start and close", "tiny", start_and_close),
}


def _extract(revision: str, folder: str) -> None:
    archive = subprocess.run(["git", "archive", revision, "hetnb"], cwd=ROOT, check=True, stdout=subprocess.PIPE)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def _use(tree: str) -> None:
    "Make this process, and any that it starts, import hetnb from `tree` and use one thread."
    sys.path.insert(0, tree)
    os.environ.update(PYTHONPATH=tree, PYTHONSAFEPATH="1", OMP_NUM_THREADS="1")


def _race(processes: list[ProcessPoolExecutor], case: Case, data: str, rounds: int) -> list[float]:
    "The median seconds in each process. A first round, which compiles and loads, is not counted."
    turns = [[process.submit(case.seconds, data).result() for process in processes] for _ in range(1 + rounds)]
    return [median(column) for column in zip(*turns[1:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--revision", default="f77cbe9")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--deep", default="minesweeper", help="the deep network's graph: a name or a path")
    parser.add_argument("--tiny", default="texas", help="a graph of a few hundred nodes")
    parser.add_argument("--text", help="a graph with texts; by default $HETNB_TEST_DATA/own/cora_abstracts")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    if args.text is None and "HETNB_TEST_DATA" in os.environ:
        args.text = str(Path(os.environ["HETNB_TEST_DATA"], "own", "cora_abstracts"))
    cases = [CASES[name] for name in args.cases or CASES]
    for case in cases:
        if getattr(args, case.data) is None:
            parser.error(f"give --{case.data}, or name only cases that do without it")

    with ExitStack() as stack:
        _extract(args.revision, earlier := stack.enter_context(tempfile.TemporaryDirectory()))
        spawn = multiprocessing.get_context("spawn")
        processes = [stack.enter_context(ProcessPoolExecutor(1, spawn, _use, (tree,))) for tree in (earlier, str(ROOT))]
        print(f"| One thread | graph | {args.revision}, ms | now, ms | ratio |\n| --- | --- | --: | --: | --: |")
        for case in cases:
            data = getattr(args, case.data)
            before, now = _race(processes, case, data, args.rounds)
            cells = (
                case.title,
                Path(data).stem,
                f"{1000 * before:,.2f}",
                f"{1000 * now:,.2f}",
                f"**{before / now:.2f}**",
            )
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
