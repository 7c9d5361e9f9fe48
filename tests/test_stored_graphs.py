"""Quantities, relations and timelines in .npz files, and quantities from arrays."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from torch_geometric.data import Data

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.graph import make_graph
from hetnb.core.relation import Events, Keys
from hetnb.core.timeline import Timeline
from hetnb.data.mat import read_mat
from hetnb.data.npz import read_npz, save_npz
from hetnb.data.pyg import from_pyg

PATH = np.array([[0, 1], [1, 2], [2, 3]])
PRICES = np.array([-1.0, 2.5, np.nan, 0.0])


def related():
    columns = pd.DataFrame(
        {
            "amount": [1.5, np.nan, -2.0],
            "channel": pd.Categorical(["web", None, "till"], ["web", "till", "post"]),
            "sent": pd.to_datetime(["2024-01-01", None, "2024-03-01"], utc=True),
            "late": pd.array([True, None, False], "boolean"),
        }
    )
    return (
        Events("pays", np.array([[0, 1], [0, 1], [3, 2]]), columns, "amount", np.array([1.0, 2.0, 3.0])),
        Events("never", np.empty((0, 2), np.int64), columns[:0]),
        Keys("Gerät", np.array([[0, 1], [3, 1], [2, 0]]), np.array(["007", "é\n"], dtype=object)),
    )


def stored(path):
    with np.load(path, allow_pickle=False) as file:
        return dict(file), json.loads(file["hetnb"].tobytes())


@pytest.mark.parametrize(
    "parts",
    [
        {"labels": PRICES, "task": "regression"},
        {"labels": [0, 1, 2, 1], "task": "regression"},
        {"labels": [0, 1, 0, 1], "relations": related()},
        {"labels": [0, 1, 0, 1], "timeline": Timeline(np.arange(4.0), 2, 1)},
        {"labels": PRICES, "task": "regression", "relations": related(), "timeline": Timeline(np.arange(4.0), 1)},
    ],
)
def test_a_round_trip_keeps_every_hash_and_needs_format_2(tmp_path, parts):
    graph = make_graph(PATH, **parts)
    save_npz(graph, path := tmp_path / "graph.npz")
    copy = read_npz(path)
    assert stored(path)[1]["format"] == 2
    assert (copy.target, copy.fingerprint, copy.splits.hash) == (graph.target, graph.fingerprint, graph.splits.hash)
    assert copy.relations_hash == graph.relations_hash
    if graph.relations:
        pd.testing.assert_frame_equal(copy.relations[0].columns, graph.relations[0].columns)
        assert copy.relations[2].keys.tolist() == ["007", "é\n"]


def test_a_plain_graph_stays_format_1(tmp_path):
    save_npz(make_graph(PATH, [0, 1, 0, 1]), path := tmp_path / "graph.npz")
    arrays, about = stored(path)
    assert set(arrays) == {"node_labels", "edges", "hetnb", "train_masks", "val_masks", "test_masks"}
    assert about["format"] == 1 and not about.keys() & {"task", "relations", "timeline"}
    with pytest.raises(HetnbError, match="saved for classification"):
        read_npz(path, task="regression")


@pytest.mark.parametrize("part", ["relation_0_arcs", "relation_0_times", "relation_2_pairs"])
def test_a_damaged_relation_is_refused(tmp_path, part):
    save_npz(replace(make_graph(PATH, [0, 1, 0, 1]), relations=related()), path := tmp_path / "graph.npz")
    arrays, _ = stored(path)
    np.savez(path, **arrays | {part: arrays[part][1:] + 2})
    with pytest.raises(HetnbError, match="do not fit together"):
        read_npz(path)


@pytest.fixture(params=["npz", "mat", "pyg"])
def read(request, tmp_path):
    def read(labels, **options):
        if request.param == "pyg":
            return from_pyg(Data(edge_index=torch.tensor(PATH.T), y=torch.tensor(labels)), **options)
        if request.param == "npz":
            np.savez(tmp_path / "graph.npz", edges=PATH, y=labels)
            return read_npz(tmp_path / "graph.npz", **options)
        scipy.io.savemat(tmp_path / "graph.mat", {"A": np.eye(len(labels), k=1), "y": labels})
        return read_mat(tmp_path / "graph.mat", **options)

    return read


@pytest.mark.parametrize("labels", [PRICES, PRICES[:, None], [-0.5, -1.5, -2.5, -3.5]])
def test_fractions_are_a_quantity_and_a_note_says_so(read, labels):
    with pytest.warns(HetnbWarning, match="predicted as a quantity"):
        np.testing.assert_array_equal(read(labels).labels, np.ravel(labels))


def test_whole_numbers_are_classes_unless_the_task_says_otherwise(read):
    assert read([0.0, 3.0, -1.0, 3.0]).class_names == ("0", "3")
    assert read([0, 3, -1, 3], task="regression").labels.tolist() == [0, 3, -1, 3]
    with pytest.warns(HetnbWarning, match="30 classes. For a quantity, say --task regression"):
        assert read(np.arange(30) ** 2).num_classes == 30


@pytest.mark.parametrize(
    ("labels", "task", "message"),
    [
        ([2.5] * 4, None, "Every label is 2.5"),
        (np.eye(4)[:, :2], "regression", "one quantity"),
        ([0.5, 1, np.inf, 2], "regression", "row 2 is infinite"),
        (PRICES, "classification", "whole numbers"),
        (PRICES, "regresion", "Did you mean 'regression'"),
    ],
)
@pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")
def test_labels_that_do_not_suit_the_task(read, labels, task, message):
    with pytest.raises(HetnbError, match=message):
        read(labels, task=task)


@pytest.mark.parametrize("task", [None, "regression"])
def test_a_data_without_labels_or_edges_can_be_scored(task):
    graph = from_pyg(Data(x=torch.ones(1, 3)), task=task, later=True)
    assert (graph.num_nodes, graph.num_edges, graph.labelled.any()) == (1, 0, False)
    with pytest.warns(HetnbWarning, match="no `y`.*not trained on"):
        assert "no_label" in from_pyg(Data(x=torch.ones(4, 3), edge_index=torch.tensor(PATH.T))).provenance
