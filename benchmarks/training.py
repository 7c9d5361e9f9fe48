"""Training speed and memory against PyG. Linux only. Name some parts to run only those."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from statistics import geometric_mean

import torch

import hetnb
from benchmarks.contenders import Arena, Job
from hetnb.embeddings.encode import feature_matrix
from hetnb.models.settings import Settings
from hetnb.papers.maji.settings import PAPER_MODELS, published_settings
from hetnb.training.hardware import choose_precision

CPU = torch.device("cpu")


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _table(title: str, *headings: str) -> None:
    print(f"\n### {title}\n")
    _row(*headings)
    _row(*["---"] * len(headings))


def epochs(arena: Arena, dataset: str, features: str, precision: str, peers: Iterable[str]) -> None:
    graph = hetnb.load(dataset)
    x = feature_matrix(graph, features)
    headings = (
        "hetnb ms",
        "plain PyG ms",
        "strongest ms",
        "floor ms",
        "x plain",
        "x strongest",
        "peak MiB, hetnb / plain",
    )
    _table(f"{dataset}, {features}, published settings, {precision}", "model", *headings)
    ratios = []
    for model in PAPER_MODELS:
        job = Job(graph, x, model, published_settings(graph, features, model), precision)
        ours, plain, floor = arena.race([("hetnb", job), ("plain", job), ("floor", job)])
        # One peer at a time, each against hetnb: a deep model takes gigabytes in every process that holds it.
        pairs = {"plain": [ours, plain]} | {peer: arena.race([("hetnb", job), (peer, job)]) for peer in peers}
        form, (beside_best, best) = min(pairs.items(), key=lambda pair: pair[1][1].seconds / pair[1][0].seconds)
        note = f"{form}, {best.first:.0f} s to compile" if form == "compiled" else form
        ratios.append((plain.seconds / ours.seconds, best.seconds / beside_best.seconds))
        ms = [f"{1000 * timing.seconds:.0f}" for timing in (ours, plain, best, floor)]
        memory = f"{ours.peak >> 20} / {plain.peak >> 20}"
        _row(model, *ms[:2], f"{ms[2]} ({note})", ms[3], *(f"{ratio:.2f}" for ratio in ratios[-1]), memory)
    _row(
        "geometric mean", *[""] * 4, *(f"**{geometric_mean(column):.2f}**" for column in zip(*ratios, strict=True)), ""
    )


def attention_memory(arena: Arena) -> None:
    graph = hetnb.load("tolokers")
    job = Job(graph, feature_matrix(graph, "native"), "gat_sep", Settings(layers=3, hidden=64, heads=8))
    ours, plain = arena.race([("hetnb", job), ("plain", job)])
    _table("gat_sep on tolokers, 3 layers, 8 x 64", "", "hetnb", "plain PyG", "ratio")
    _row("peak MiB", ours.peak >> 20, plain.peak >> 20, f"{ours.peak / plain.peak:.3f}")
    _row("seconds per epoch", f"{ours.seconds:.2f}", f"{plain.seconds:.2f}", f"{ours.seconds / plain.seconds:.3f}")


def scaling(arena: Arena, nodes: int) -> None:
    graphs = [hetnb.csbm3h(0.3, 0.8, 0, nodes=size, width=128) for size in (nodes, 10 * nodes)]
    _table(f"From {nodes:,} to {10 * nodes:,} nodes of CSBM-3H, total width 64", "model", "x time", "x memory")
    ratios = []
    for model in PAPER_MODELS:
        settings = Settings(layers=2, hidden=16, heads=4) if "gat" in model else Settings(layers=2, hidden=64)
        small, large = arena.race([("hetnb", Job(g, feature_matrix(g, "native"), model, settings)) for g in graphs])
        ratios.append((large.seconds / small.seconds, large.peak / small.peak))
        _row(model, *(f"{ratio:.1f}" for ratio in ratios[-1]))
    _row("geometric mean", *(f"**{geometric_mean(column):.1f}**" for column in zip(*ratios, strict=True)))


def workers() -> None:
    program = os.path.join(os.path.dirname(sys.executable), "hetnb")

    def seconds(count: int, *options: str) -> float:
        with tempfile.TemporaryDirectory() as store:
            command = [program, "run", "cornell", "--preset", "published", "--workers", str(count), "--results", store]
            environment = os.environ | {"OMP_NUM_THREADS": str(count)}
            started = time.perf_counter()
            subprocess.run([*command, *options], env=environment, check=True, capture_output=True)
            return time.perf_counter() - started

    seconds(1, "--splits", "1")  # reads the libraries from disk
    _table("Cornell: the whole command, one thread per worker", "runs", "one worker, s", "two, s", "ratio")
    one, two = seconds(1), seconds(2)
    _row(80, f"{one:.1f}", f"{two:.1f}", f"**{one / two:.2f}**")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="roman, float32, cora, memory, scaling, workers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which needs a C++ compiler")
    args = parser.parse_args()
    auto = choose_precision("auto", CPU)
    peers = ["sparse"] if args.no_compile else ["sparse", "compiled"]
    roman = ["roman"] if auto == "float32" else ["roman", "float32"]
    for part in args.parts or [*roman, "cora", "memory", "scaling", "workers"]:
        with closing(Arena(1 if part == "memory" else args.rounds)) as arena:
            match part:
                case "roman":
                    epochs(arena, "roman_empire", "bert", auto, peers)
                case "float32":
                    epochs(arena, "roman_empire", "bert", "float32", ["sparse"])
                case "cora":
                    epochs(arena, "cora", "native", auto, ["sparse"])
                case "memory":
                    attention_memory(arena)
                case "scaling":
                    scaling(arena, 30_000)
                case "workers":
                    workers()
                case _:
                    parser.error(f"unknown part {part}")


if __name__ == "__main__":
    main()
