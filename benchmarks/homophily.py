"""Homophily metrics against PyG's, their growth with size, their memory, and the generator.

python -m benchmarks.homophily                 # one million nodes, ten million edges, 64 features
python -m benchmarks.homophily --nodes 20000   # a quick check
"""

import argparse
import multiprocessing
import resource
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from hetnb.core.graph import Graph, make_graph
from hetnb.data.synthetic import csbm3h
from hetnb.homophily.measure import measure
from hetnb.report.table_files import to_markdown


def random_graph(nodes: int, hub: int = 0) -> Graph:
    """Ten edges per node, ten classes and 64 features; node 0 has `hub` further neighbours."""
    rng = np.random.default_rng(0)
    spokes = np.column_stack([np.zeros(hub, dtype=np.int64), np.arange(1, hub + 1)])
    arcs = np.concatenate([rng.integers(nodes, size=(10 * nodes, 2)), spokes])
    graph = make_graph(arcs, rng.integers(10, size=nodes), features=rng.random((nodes, 64), dtype=np.float32))
    assert graph.num_edges  # symmetrises outside the timings, as is done for PyG
    return graph


def against_pyg(nodes: int) -> pd.DataFrame:
    import torch
    from torch_geometric.utils import homophily

    torch.set_num_threads(1)
    graph = random_graph(nodes)
    edge_index, y = torch.from_numpy(graph.edge_index()), torch.tensor(graph.labels)
    rows = []
    for metric, method in {"h_edge": "edge", "h_node": "node", "h_class": "edge_insensitive"}.items():
        calls = partial(measure, graph, metrics=metric), partial(homophily, edge_index, y, method=method)
        assert abs(calls[0]()[metric] - calls[1]()) < 1e-4
        ours, theirs = (min(timeit.repeat(call, number=1, repeat=5)) for call in calls)
        rows.append((metric, graph.num_edges, 1000 * ours, 1000 * theirs, theirs / ours))
    return pd.DataFrame(rows, columns=["metric", "edges", "hetnb, ms", "PyG, ms", "PyG / hetnb"])


def peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def all_metrics(nodes: int, hub: int = 0) -> tuple[int, float, float]:
    graph = random_graph(nodes, hub)
    start = time.perf_counter()
    assert measure(graph).notna().all()
    return graph.num_edges, time.perf_counter() - start, peak_gib()


def generate(nodes: int) -> tuple[int, float, float]:
    start = time.perf_counter()
    graph = csbm3h(0.3, 0.8, 0.4, nodes=nodes)
    return graph.num_edges, time.perf_counter() - start, peak_gib()


def scaling(nodes: int) -> pd.DataFrame:
    """Each case runs in a new process, so that the peak memory is its own, the graph included."""
    small, hub = nodes // 10, nodes // 10
    cases: list[tuple[str, int, Callable[[int], tuple[int, float, float]]]] = [
        ("19 metrics", small, all_metrics),
        ("19 metrics", nodes, all_metrics),
        (f"19 metrics, a hub of {hub:,}", hub + 1, partial(all_metrics, hub=hub)),
        ("csbm3h", small, generate),
        ("csbm3h", nodes, generate),
    ]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [(name, size, *pool.submit(case, size).result()) for name, size, case in cases]
    table = pd.DataFrame(rows, columns=["case", "nodes", "edges", "seconds", "peak GiB"])
    smallest = table.seconds.groupby(table.case.str.split(",").str[0]).transform("first")
    return table.assign(**{"time / smallest": table.seconds / smallest})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    nodes = parser.parse_args().nodes
    print(to_markdown(scaling(nodes).round(2)), flush=True)
    print(to_markdown(against_pyg(nodes).round(2)))


if __name__ == "__main__":
    main()
