"""One table whose rows share keys: a whole study of a million rows, and how the cost grows with the rows. Linux only.

python -m benchmarks.keys [study] [growth] [--rows 1000000] [--time-limit 18m]
"""

import argparse
import json
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import hetnb
from benchmarks.scale import GIB, timed_study, watched
from hetnb.core.memory import OWN_PROCESS
from hetnb.data.audit import audit
from hetnb.grid.controls import rewired
from hetnb.report.table_files import to_markdown

KEYS = ["device", "address", "merchant"]


def write_payments(rows: int, path: Path) -> Path:
    """Eight columns and three keys. Devices and merchants sway the label, and one merchant has a tenth of the rows."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((8, rows), dtype=np.float32)
    keys = {name: rng.integers(rows // size, size=rows) for name, size in zip(KEYS, (8, 4, 200), strict=True)}
    keys["merchant"][rng.permutation(rows)[: rows // 10]] = 0
    risk = x[0] + 0.7 * x[1] - 1.5
    risk += 1.5 * rng.standard_normal(rows)[keys["device"]] + rng.standard_normal(rows)[keys["merchant"]]
    table = pd.DataFrame(x.T, columns=list("abcdefgh")).assign(id=np.arange(rows), label=rng.logistic(size=rows) < risk)
    table.assign(**{name: name[0] + pd.Series(its).astype(str) for name, its in keys.items()}).to_parquet(path)
    return path


def study(data: Path, limit: str) -> None:
    folder = timed_study(data, limit, *(f"--link={name}" for name in KEYS))
    result = json.loads((folder / "verdict.json").read_text())
    gain, saved = result["against"]["no_graph"]["gain"], result["predictor"]
    print(f"Graph helps: {result['graph_helps']}, by {100 * gain:.1f} points.", end=" ")
    print(f"Saved: {saved['model']}, {'refitted' if saved['refit'] else 'as it was measured'}.\n")
    rows = {
        name: {way: f"{100 * its[way]['gain']:.1f} ({its[way]['answer']})" for way in ("alone", "needed")}
        for name, its in result["relations"].items()
    }
    print(to_markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("relation")))


def _steps(data: Path) -> dict[str, float]:
    """The seconds of each step that grows with the rows."""
    marks = {"": time.perf_counter()}
    graph = hetnb.load(data, link=KEYS)
    marks["load"] = time.perf_counter()
    audit(graph)
    marks["audit"] = time.perf_counter()
    rewired(graph, rounds=2)
    marks["rewiring"] = time.perf_counter()
    for model in ("trees_relations@rounds=100@stop_after=100", "linear_relations"):
        hetnb.fit(graph, model=model)
        marks[f"fit {model.partition('@')[0]}"] = time.perf_counter()
    return pd.Series(marks).diff().dropna().to_dict()


def _cost(data: Path) -> dict[str, float]:
    """In a fresh process: each step's seconds, and the GiB above what the process held before."""
    OWN_PROCESS.set()
    warnings.simplefilter("ignore", hetnb.HetnbWarning)
    _steps(write_payments(2000, data.with_name("first.parquet")))  # imports and compiles
    process, seconds = psutil.Process(), {}
    before = process.memory_info().rss / GIB
    total, peak = watched(lambda: seconds.update(_steps(data)), lambda: process.memory_info().rss, 0.02)
    return {f"{name}, s": its for name, its in seconds.items()} | {"all, s": total, "peak, GiB": peak - before}


def growth(data: Path, rows: int) -> None:
    costs = {}
    for size, path in {rows // 10: write_payments(rows // 10, data.with_name("small.parquet")), rows: data}.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            costs[f"{size:,} rows"] = pool.submit(_cost, path).result()
    table = pd.DataFrame(costs).rename_axis("step")
    print("The steps that grow with the rows. The trees have 100 rounds at both sizes.\n")
    print(to_markdown(table.assign(ratio=table.iloc[:, 1] / table.iloc[:, 0]).round(2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["study", "growth"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--time-limit", default="18m")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = write_payments(args.rows, Path(scratch, "payments.parquet"))
        if "study" in args.parts:
            study(data, args.time_limit)
        if "growth" in args.parts:
            growth(data, args.rows)


if __name__ == "__main__":
    main()
