"""Graphs past memory: a whole study, sampled against full-batch training, and growth with size. Linux only.

python -m benchmarks.scale [study] [growth] [pubmed] [--nodes 1000000] [--time-limit 20m]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

import hetnb
from hetnb.core.graph import Graph, make_graph
from hetnb.core.memory import OWN_PROCESS
from hetnb.data.audit import audit
from hetnb.data.npz import save_npz
from hetnb.embeddings.encode import feature_matrix
from hetnb.grid.controls import rewired
from hetnb.models.problem import Problem
from hetnb.models.settings import Settings
from hetnb.report.table_files import to_markdown
from hetnb.training.train import train

GIB = 2**30
SAMPLED = Settings(epochs=2, batch_size=1024, fanout="10x5")


def customers(nodes: int) -> Graph:
    """Ten random edges per node, and 32 columns. The label follows a node's own columns and its neighbours' mean."""
    rng = np.random.default_rng(0)
    arcs, x = rng.integers(nodes, size=(10 * nodes, 2)), rng.standard_normal((20, nodes), dtype=np.float32)
    codes = [rng.integers(levels, size=nodes) for levels in (3, 4, 5, 6, 8, 10, 12)]
    heard = np.bincount(arcs.ravel(), x[2][arcs[:, ::-1].ravel()], nodes) / np.sqrt(20)
    risk = x[0] + 0.7 * x[1] + (codes[0] == 0) - 1.5 * heard - 0.8
    x[1::4] = np.exp(2 * x[1::4])  # heavy tails
    x[3::4] = np.where(rng.random(x[3::4].shape) < 0.1, np.nan, x[3::4])
    columns: dict[str, Any] = {f"number_{letter}": row for letter, row in zip("abcdefghijklmnopqrst", x, strict=True)}
    columns |= {f"flag_{at}": rng.random(nodes) < 0.3 for at in range(4)}
    columns |= {f"kind_{at}": pd.Categorical(each).rename_categories("k{}".format) for at, each in enumerate(codes)}
    columns["joined"] = np.datetime64("2020-01-01", "us") + rng.integers(1500, size=nodes).astype("m8[D]")
    labels = (rng.logistic(size=nodes) < risk).astype(int)
    return make_graph(arcs, labels, class_names=["stayed", "left"], name="customers", columns=pd.DataFrame(columns))


def watched(work: Callable[[], object], used: Callable[[], int], every: float) -> tuple[float, float]:
    """The seconds that `work` takes, and the most GiB that `used` gave meanwhile."""
    done, peak = threading.Event(), [used()]

    def watch() -> None:
        while not done.wait(every):
            with suppress(psutil.Error):
                peak[0] = max(peak[0], used())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    work()
    done.set()
    return time.perf_counter() - start, peak[0] / GIB


def timed_study(data: Path, limit: str, *flags: str) -> Path:
    """Run the command within 8 GiB, print its seconds and its memory, and give its folder."""

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (8 * GIB, 8 * GIB))

    program, folder = Path(sys.executable).with_name("hetnb"), data.with_name("study")
    command = [str(program), "study", str(data), "-o", str(folder), "--time-limit", limit, *flags]
    seconds, peak = watched(
        lambda: subprocess.run(command, check=True, preexec_fn=cap, stdout=sys.stderr),
        lambda: sum(child.memory_full_info().pss for child in psutil.Process().children(recursive=True)),
        0.5,
    )
    print(f"`hetnb study --time-limit {limit}` under `ulimit -v` of 8 GiB: {seconds:.0f} s, peak {peak:.2f} GiB.")
    print("That is the launcher and its worker together, with the pages that they share counted once.\n")
    return folder


def study(data: Path, limit: str) -> None:
    folder = timed_study(data, limit)
    result = json.loads((folder / "verdict.json").read_text())
    gain, runs = result["against"]["no_graph"], hetnb.read_runs(folder / "runs.csv")
    print(f"Graph helps: {result['graph_helps']}, by {100 * gain['gain']:.1f} points.", end=" ")
    print(f"Saved: {hetnb.load_predictor(folder)!r}. In batches: {', '.join(result['search']['in_batches'])}.\n")
    print(f"{len(runs)} runs finished and {len(result['failed'])} failed. The finalists, over their folds:\n")
    table = runs[runs.stage == "final"].groupby(["variant", "model"])[["macro_f1", "seconds"]].mean()
    print(to_markdown(table.round(3)))


STEPS = ("audit", "features", "rewiring", "homophily", "sampled sage", "full-batch sage")


def _step(data: Path, name: str) -> tuple[float, float]:
    """In a fresh process: the seconds of one step, and its GiB above what the process held before."""
    OWN_PROCESS.set()

    def prepared(graph: Graph) -> Callable[[], object]:
        _ = graph.edges
        if name in STEPS[:3]:
            return lambda: {"audit": audit, "features": lambda g: feature_matrix(g, "table")}.get(
                name, lambda g: rewired(g, rounds=2)
            )(graph)
        x = feature_matrix(graph, "table")
        if name == "homophily":
            return lambda: hetnb.measure(graph, x, "h_edge,h_adj,LI,h_S,h_F")
        return lambda: train("sage", Problem(graph, x), SAMPLED if name == "sampled sage" else Settings(epochs=2), 0)

    prepared(customers(2000))()  # imports and compiles
    work, process = prepared(hetnb.load(data)), psutil.Process()
    before = process.memory_info().rss / GIB
    seconds, peak = watched(work, lambda: process.memory_info().rss, 0.005)
    return seconds, peak - before


def step(data: Path, name: str) -> tuple[float, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_step, data, name).result()


def growth(data: Path, nodes: int) -> None:
    save_npz(customers(nodes // 10), small := data.with_name("small.npz"))
    table = pd.DataFrame(
        [(*step(small, name), *step(data, name)) for name in STEPS],
        index=pd.Index(STEPS, name="step"),
        columns=["small, s", "small, GiB", "large, s", "large, GiB"],
    )
    share = table["large, GiB"]["sampled sage"] / table["large, GiB"]["full-batch sage"]
    table.loc["all but full batch"] = table[:-1].agg({name: "sum" if name[-1] == "s" else "max" for name in table})
    table["× time"], table["× memory"] = (table[f"large, {unit}"] / table[f"small, {unit}"] for unit in ("s", "GiB"))
    table["× memory"] = table["× memory"].where(table["small, GiB"] >= 0.01)  # less is within the allocator's slack
    print(f"From {nodes // 10:,} to {nodes:,} nodes. Networks run two epochs in float32, and predict every node.\n")
    print(to_markdown(table.round(2)), f"Sampled `sage` takes {share:.2f} of full batch's memory.\n", sep="\n")


def pubmed(folder: Path) -> None:
    batches: dict[str, Any] = {"batch_size": 1024, "fanout": "10,5", "patience": 10}
    runs = {
        name: hetnb.run_grid("pubmed", "native", "sage", splits=5, results=folder / "runs", layers=2, **options)
        for name, options in {"full batch": {}, "sampled": batches}.items()
    }
    table = pd.DataFrame({name: 100 * its.macro_f1 for name, its in runs.items()})
    table["difference"] = table["sampled"] - table["full batch"]
    print("Test macro-F1 of a two-layer `sage` on PubMed, over five splits.\n")
    print(to_markdown(table.agg(["mean", "std"]).round(2).rename_axis("over splits")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["study", "growth", "pubmed"])
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--time-limit", default="20m")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "customers.npz")
        if {"study", "growth"} & set(args.parts):
            save_npz(customers(args.nodes), data)
        if "study" in args.parts:
            study(data, args.time_limit)
        if "growth" in args.parts:
            growth(data, args.nodes)
        if "pubmed" in args.parts:
            pubmed(Path(scratch))


if __name__ == "__main__":
    main()
