"""Time `hetnb predict` on 100,000 nodes and a million edges, start-up included, beside pandas reading the same files.

python -m benchmarks.predict [--nodes 100000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import hetnb
from hetnb.data.example import write_example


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
        for model in ("trees_graph", "label_propagation", "sage", "gat_sep"):
            hetnb.fit(folder / "customers", "table", model).save(folder / model)
            seconds, peak = measure(program, "predict", folder / model, later, "-o", folder / "scores.csv")
            print(f"| `{model}` | {seconds:.1f} | {peak:.2f} | {seconds / peer:.1f} |", flush=True)


if __name__ == "__main__":
    main()
