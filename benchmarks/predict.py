"""Time `hetnb predict` on 100,000 nodes and a million edges, start-up included, beside pandas reading the same files.

The stack has five members of equal weight, each refitted. It is timed again with reasons for 100 nodes.

python -m benchmarks.predict [--nodes 100000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import hetnb
from hetnb.core.calibration import Calibration
from hetnb.data.example import write_example
from hetnb.predictor.outcome import Fold
from hetnb.predictor.predictor import Predictor
from hetnb.training.stack import Stack

MODELS = ("trees_graph", "label_propagation", "sage", "gat_sep", "mlp")


def measure(*command: str | Path) -> tuple[float, float]:
    """The seconds and peak GiB of the better of two runs."""
    runs = []
    for _ in range(2):
        start, process = (
            time.perf_counter(),
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{command} failed")
        runs.append((time.perf_counter() - start, usage.ru_maxrss / 2**20))
    return min(runs)


def stacked(singles: list[Predictor]) -> Predictor:
    """One stack that shares an encoder, as a study's does. The first of `singles` must read labels."""
    encoder, count = singles[0].members[0].encoder, len(singles)
    members = [replace(single.members[0], encoder=encoder) for single in singles]
    fold = Fold(Stack([1 / count] * count, [Calibration()] * count), Calibration())
    return replace(singles[0], members=members, state=singles[0].state | {"folds": [fold]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    size, rng = parser.parse_args().nodes, np.random.default_rng(0)
    program = Path(sys.executable).with_name("hetnb")
    with tempfile.TemporaryDirectory() as scratch:
        write_example(folder := Path(scratch))
        later, ids = folder / "next_month", np.array([f"n{number}" for number in range(size)])
        nodes = pd.read_csv(later / "nodes.csv").sample(size, replace=True, random_state=0)
        nodes.assign(id=ids).to_csv(later / "nodes.csv", index=False)
        edges = pd.DataFrame(rng.choice(ids, (10 * size, 2)), columns=["source", "target"])
        edges.to_csv(later / "edges.csv", index=False)
        reading = "import sys, pandas; [pandas.read_csv(path) for path in sys.argv[1:]]"
        peer, _ = measure(sys.executable, "-c", reading, *later.glob("*.csv"))
        print("| Model | Seconds | Peak GiB | Times pandas' reading |\n|---|--:|--:|--:|")
        singles = [hetnb.fit(folder / "customers", "table", model, refit=True) for model in MODELS]
        stack, reasons = stacked(singles), ["--top", "100", "--class", "churned", "--explain"]
        stack.save(folder / "model")
        for name, flags in {f"A stack of {', '.join(MODELS)}": [], "The same, with 100 explained": reasons}.items():
            seconds, peak = measure(program, "predict", folder / "model", later, "-o", folder / "scores.csv", *flags)
            print(f"| {name} | {seconds:.1f} | {peak:.2f} | {seconds / peer:.1f} |", flush=True)


if __name__ == "__main__":
    main()
