"""Time the SNAP reader and the table reader against plain reads of the same generated files.

python -m benchmarks.read_data [snap] [tables] [wide] [--scale 0.05] [--repeats 3]
"""

import argparse
import gzip
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetnb.data.copurchase import copurchase_graph
from hetnb.data.tables import table_graph

CATEGORY = "   |Books[283155]|Subjects[1000]|Religion & Spirituality[22]|Christianity[12290]|Clergy[12360]\n"
REVIEW = "    2003-12-14  cutomer: A2VE83MZF98ITY  rating: 5  votes:   6  helpful:   5\n"


def write_snap(path: Path, products: int) -> None:
    """SNAP's format at the real file's density: per product, about 14 reviews, 5 categories and 3.3 links."""
    rng = np.random.default_rng(0)
    with path.open("w", newline="\r\n") as file:
        file.write(f"# Generated products\nTotal items: {products}\n\n")
        for number in range(products):
            file.write(f"Id:   {number}\nASIN: {number:010}\n")
            if rng.random() < 0.01:
                file.write("  discontinued product\n\n")
                continue
            similar = [f"  {abs(number + step):010}" for step in rng.integers(-9, 10, rng.choice([0, 5, 5]))]
            reviews = int(rng.exponential(14.5))
            file.write(
                f"  title: Product {number}: A Title of Ordinary Length\n  group: Book\n  salesrank: {number}\n"
                f"  similar: {len(similar)}{''.join(similar)}\n  categories: 5\n{CATEGORY * 5}"
                f"  reviews: total: {reviews}  downloaded: {reviews}  "
                f"avg rating: {rng.integers(4, 11) / 2 if reviews else 0:g}\n{REVIEW * reviews}\n"
            )


def write_tables(folder: Path, nodes: int) -> None:
    """String ids, a title, a class and eight features per node, and ten edges for each."""
    rng = np.random.default_rng(0)
    ids = "user_" + pd.Series(range(nodes)).astype(str)
    table = pd.DataFrame({"id": ids, "title": "The profile page of " + ids, "label": rng.choice(list("abcde"), nodes)})
    table = table.join(pd.DataFrame(rng.normal(size=(nodes, 8)).round(4)).add_prefix("x"))
    table.to_csv(folder / "nodes.csv", index=False)
    for part in range(10):
        edges = pd.DataFrame({end: ids.array.take(rng.integers(nodes, size=nodes)) for end in ("source", "target")})
        edges.to_csv(folder / "edges.csv", mode="a", header=part == 0, index=False)


def read_lines(path: Path) -> None:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", errors="replace") as file:
        for _ in file:
            pass


def read_with_pandas(folder: Path) -> list[pd.DataFrame]:
    return [pd.read_csv(folder / name) for name in ("nodes.csv", "edges.csv")]


def measure(reader: Callable[[Path], Any], path: Path) -> tuple[float, float]:
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    reader(path)
    seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


def compare(what: str, path: Path, ours: Callable[[Path], Any], peer: Callable[[Path], Any], repeats: int) -> None:
    """Print the best time and the peak memory of each reader, every run in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = np.array([[pool.submit(measure, f, path).result() for f in (ours, peer)] for _ in range(repeats)])
    (seconds, peer_seconds), memory = runs[..., 0].min(axis=0), runs[:, 0, 1].max()
    ratio = seconds / peer_seconds
    print(f"| {what} | {seconds:.1f} | {memory:.2f} | {peer.__name__} | {peer_seconds:.1f} | {ratio:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["snap", "tables", "wide"])
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full size")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("| Input | hetnb, s | Peak GiB | Peer | Peer, s | Ratio |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "snap" in arguments.parts:
            products, plain, packed = int(548_552 * arguments.scale), folder / "meta.txt", folder / "meta.txt.gz"
            write_snap(plain, products)
            with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as target:
                shutil.copyfileobj(source, target)
            what = f"SNAP, {products:,} products, {plain.stat().st_size / 1e6:,.0f} MB"
            compare(what, plain, copurchase_graph, read_lines, arguments.repeats)
            compare("The same, gzipped", packed, copurchase_graph, read_lines, arguments.repeats)
        if "tables" in arguments.parts:
            nodes = int(1_000_000 * arguments.scale)
            write_tables(folder, nodes)
            what = f"CSV, {nodes:,} nodes, {10 * nodes:,} edges"
            compare(what, folder, table_graph, read_with_pandas, arguments.repeats)
        if "wide" in arguments.parts:
            table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 8000)).round(4)).add_prefix("x")
            table.copy().assign(label=[0, 1] * 100).to_csv(folder / "nodes.csv", index_label="id")
            (folder / "edges.csv").write_text("source,target\n0,1\n")
            compare("CSV, 200 nodes, 8,000 columns", folder, table_graph, read_with_pandas, arguments.repeats)


if __name__ == "__main__":
    main()
