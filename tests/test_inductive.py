"""Inductive training cannot see later nodes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import hetnb
from hetnb.models.registry import MODELS

NODES = 240


def history(changed_from=NODES, periods=False):
    """Nodes in order of time. Those from `changed_from` on have other columns, words, labels and edges."""

    def draw(seed):
        rng = np.random.default_rng(seed)
        label = rng.integers(2, size=NODES)
        nodes = pd.DataFrame({"id": [f"n{i}" for i in range(NODES)], "day": np.arange(NODES) // 4, "label": label})
        nodes["size"] = (label + rng.normal(size=NODES)) * 100**seed
        nodes["kind"] = rng.choice(["a", "b", f"c{seed}"], NODES)
        nodes["text"] = [" ".join(rng.choice(["moss", "fern", "oak", f"elm{seed}"], 3)) for _ in range(NODES)]
        return nodes, np.sort(rng.integers(NODES, size=(1000, 2)), axis=1)

    (nodes, edges), (other_nodes, other_edges) = draw(0), draw(1)
    nodes = pd.concat([nodes[:changed_from], other_nodes[changed_from:]])
    edges = np.vstack([edges[edges[:, 1] < changed_from], other_edges[other_edges[:, 1] >= changed_from]])
    edges = np.unique(edges[edges[:, 0] != edges[:, 1]], axis=0)
    edges = pd.DataFrame(nodes.id.to_numpy()[edges], columns=["source", "target"])
    return hetnb.load(nodes=nodes, edges=edges, time="day", periods=periods)


def learned(graph, model, folder, **options):
    """Every file of the fitted encoder and model. A predictor's memory of the nodes is for serving, and is left out."""
    hetnb.fit(graph, "table+tfidf", model, hidden=16, layers=2, **options).save(folder)
    read = {".safetensors": lambda file: {k: v.tobytes() for k, v in safetensors.numpy.load_file(file).items()}}
    files = [file for file in folder.glob("*/**/*") if file.is_file() and file.stem != "memory"]
    return {file.name: read.get(file.suffix, type(file).read_bytes)(file) for file in files}


@cache
def histories(periods):
    graph = history(periods=periods)
    _, val, test = graph.splits.nodes(0)
    return graph, history(val.min(), periods), history(test.min(), periods)


@pytest.fixture
def graphs():
    return histories(periods=False)


SERVING = [(name, not spec.follows_time) for name, spec in MODELS.items() if spec.serves_new_nodes]


@pytest.mark.parametrize(("model", "periods"), [*SERVING, ("gcn", True), ("trees_graph", True)])
def test_test_nodes_change_no_weight(model, periods, tmp_path):
    first, second = (learned(histories(periods)[i], model, tmp_path / str(i), epochs=6) for i in (0, 2))
    assert first == second and len(first) > 1


@pytest.mark.parametrize(
    ("model", "periods"), [("trees_graph@rounds=1", False), ("sage", False), ("gcn_tuned", True), ("polynormer", True)]
)
def test_validation_nodes_only_choose_when_to_stop(model, periods, tmp_path):
    graphs = histories(periods)
    first, second = (learned(graphs[i], model, tmp_path / str(i), epochs=1) for i in (0, 1))
    assert first == second and len(first) > 1


def test_without_it_later_nodes_do_change_the_weights(graphs, tmp_path):
    seen = [replace(g, splits=replace(g.splits, inductive=False, periods=None)) for g in graphs]
    assert learned(seen[0], "sage", tmp_path / "a", epochs=1) != learned(seen[2], "sage", tmp_path / "b", epochs=1)


def test_inductive_holds_for_any_split(tmp_path):
    graph = hetnb.csbm3h(0.8, 0.9, 0.0, nodes=150)
    test = graph.splits.test[0]
    other = replace(graph, features=np.where(test[:, None], -5 * graph.features, graph.features))
    runs = [hetnb.run_grid(g, "native", "gcn", splits=1, inductive=True, results=tmp_path) for g in (graph, other)]
    assert runs[0].val_score.item() == runs[1].val_score.item() and runs[0].macro_f1.item() != runs[1].macro_f1.item()
