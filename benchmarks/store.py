"""Time reading and resuming a large store against a bare loop of json.load over its records.

python -m benchmarks.store [--records 50000] [--repeats 3]

Every record is a final run with an arrays file, which is the slowest case to resume.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import hetnb
from hetnb.grid.options import read_options
from hetnb.grid.plan import make_plan

MODELS, SPLITS = "mlp,gcn,gcn_sep,gat,sage", 10


def fill(folder: Path, graph: hetnb.Graph, options: dict[str, Any]) -> int:
    """Train one run, and store a copy of it under each key of the grid."""
    hetnb.run_grid(graph, model="mlp", results=folder, splits=1, epochs=options["epochs"])
    record = json.loads(next(folder.glob("records/*.json")).read_text())
    arrays = next(folder.glob("arrays/*.npz")).read_bytes()
    plan, _ = make_plan(graph, None, MODELS, read_options(**options))
    for spec in plan.specs({}, {}):
        record["row"] |= {"key": spec.key, "model": spec.model, "split": spec.split, "seed": spec.seed}
        (folder / "records" / f"{spec.key}.json").write_text(json.dumps(record))
        (folder / "arrays" / f"{spec.key}.npz").write_bytes(arrays)
    return plan.size


def bare_loop(folder: Path) -> list[Any]:
    records = []
    for entry in os.scandir(folder / "records"):
        with open(entry.path) as file:
            records.append(json.load(file))
    return records


def seconds(read: Callable[[], Any], expected: int) -> float:
    started = time.perf_counter()
    found = read()
    elapsed = time.perf_counter() - started
    assert len(found) == expected
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    graph = hetnb.csbm3h(0.8, 0.9, 0.0, nodes=180, classes=18)  # as many per-class scores as Roman-Empire has
    seeds = range(max(1, args.records // (SPLITS * len(MODELS.split(",")))))
    options: dict[str, Any] = {"splits": SPLITS, "seed": list(seeds), "epochs": 3}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        count = fill(folder, graph, options)
        tasks: dict[str, Callable[[], Any]] = {
            "bare `json.load` loop": partial(bare_loop, folder),
            "`read_runs`": partial(hetnb.read_runs, folder),
            "`run_grid`, with nothing left to train": partial(
                hetnb.run_grid, graph, model=MODELS, results=folder, **options
            ),
        }
        rounds = [[seconds(task, count) for task in tasks.values()] for _ in range(args.repeats)]
    best = [min(times) for times in zip(*rounds, strict=True)]
    print(f"| {count:,} records | Seconds | Ratio |\n|---|--:|--:|")
    for label, taken in zip(tasks, best, strict=True):
        print(f"| {label} | {taken:.2f} | {taken / best[0]:.2f} |")


if __name__ == "__main__":
    main()
