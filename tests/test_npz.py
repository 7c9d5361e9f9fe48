import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.files import NewerFormatError
from hetnb.core.graph import make_graph
from hetnb.core.splits import Splits
from hetnb.data.audit import column_table
from hetnb.data.load import load
from hetnb.data.npz import read_npz, save_npz

PLAIN = {"node_labels": np.array([1, 1, 2, 2]), "edges": np.array([[0, 1], [2, 3], [1, 2]])}
MASKS = dict(
    zip(("train_masks", "val_masks", "test_masks"), np.eye(4, dtype=bool)[[[0, 1], [1, 2], [2, 3]]], strict=True)
)


def foreign(tmp_path, **arrays):
    np.savez(tmp_path / "theirs.npz", **arrays)
    return tmp_path / "theirs.npz"


@pytest.mark.parametrize("features", [None, np.eye(4), sp.eye_array(4), sp.eye_array(4, 2**25)])
def test_round_trip_loses_nothing(tmp_path, features):
    graph = make_graph(
        [[1, 0], [2, 2], [2, 3]],
        [2, -1, 0, 0],
        class_names=["é", "unused", "b"],
        node_ids=["007", "7", "", "x y"],
        splits="random",
        name="words of mine",
        kind="words",
        text=["a\0", "", "line\nbreak", "\ud800"],
        sentence_ids=[0, 0, 1, 1],
        features=features,
        provenance={"parser": {"version": 3}},
    )
    save_npz(graph, tmp_path / "g.npz")
    copy = read_npz(tmp_path / "g.npz")
    for key in ("fingerprint", "text_hash", "class_names", "node_ids", "name", "kind", "provenance"):
        assert getattr(copy, key) == getattr(graph, key)
    assert (copy.splits.hash, copy.splits.scheme) == (graph.splits.hash, "random")
    assert type(copy.features) is type(graph.features)
    assert features is None or abs(copy.features - graph.features).sum() == 0


def test_other_tools_can_read_our_file(tmp_path):
    save_npz(make_graph(PLAIN["edges"], PLAIN["node_labels"]), tmp_path / "g.npz", sp.eye_array(4))
    with np.load(tmp_path / "g.npz", allow_pickle=False) as file:
        shapes = {key: file[key].shape for key in file}
    assert (shapes["node_features"], shapes["edges"], shapes["val_masks"]) == ((4, 4), (3, 2), (10, 4))


def test_a_file_without_masks_gets_splits_and_its_stem(tmp_path):
    graph = load(foreign(tmp_path, **PLAIN))
    assert (graph.name, graph.splits.scheme, graph.class_names) == ("theirs", "stratified", ("1", "2"))


def test_layouts_agree(tmp_path):
    graph = read_npz(foreign(tmp_path, **PLAIN, **MASKS))
    turned = {key.removesuffix("s"): mask.T.astype(np.uint8) for key, mask in MASKS.items()}
    other = read_npz(foreign(tmp_path, y=np.eye(2)[[0, 0, 1, 1]], edge_index=PLAIN["edges"].T, **turned))
    assert (other.fingerprint, other.splits.hash, len(other.splits)) == (graph.fingerprint, graph.splits.hash, 2)


def test_csr_keys_and_an_unread_pickle(tmp_path):
    matrix = sp.csr_array((np.ones(3), tuple(PLAIN["edges"].T)), shape=(4, 4))
    parts = {f"{m}_{p}": getattr(matrix, p) for m in ("adj", "attr") for p in ("data", "indices", "indptr", "shape")}
    graph = read_npz(foreign(tmp_path, labels=PLAIN["node_labels"], idx_to_node=np.array({0: "a"}), **parts))
    assert graph.arcs.tolist() == [[0, 1], [1, 2], [2, 3]] and graph.features.nnz == 3
    with pytest.raises(HetnbError, match="not a readable"):
        read_npz(foreign(tmp_path, labels=PLAIN["node_labels"], **parts | {"attr_indices": np.array([0, 1, 99])}))


def test_loops_and_repeats_are_reported(tmp_path):
    with pytest.warns(HetnbWarning, match="1 loop and 2 repeats"):
        graph = load(foreign(tmp_path, **PLAIN | {"edges": np.array([[0, 1], [0, 1], [0, 1], [2, 2]])}))
    assert graph.num_edges == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"node_labels": np.array([{}, {}, {}, {}])}, "pickled"),
        ({"node_labels": np.ones((4, 3))}, "not one-hot"),
        ({"edges": np.array([[0, 9]])}, "row 0"),
        ({"node_features": np.array([[0], [0], [np.nan], [0]])}, "row 2"),
        ({"train_masks": MASKS["train_masks"]}, "val mask is missing"),
        (MASKS | {"val_masks": MASKS["train_masks"]}, "row 0 is in more than one"),
        (MASKS | {"val_masks": np.array([0, 3])}, "for each of the 4 nodes"),
        ({"hetnb": np.frombuffer(b'{"format": 1}', np.uint8)}, "incomplete"),
    ],
)
def test_bad_content_names_file_and_cause(tmp_path, change, message):
    with pytest.raises(HetnbError, match=f"theirs.npz.*{message}"):
        read_npz(foreign(tmp_path, **PLAIN | change))


def test_wrong_keys_damage_and_newer_formats(tmp_path):
    with pytest.raises(HetnbError, match="it has weights"):
        read_npz(foreign(tmp_path, weights=np.ones(3)))
    with pytest.raises(NewerFormatError):
        read_npz(foreign(tmp_path, hetnb=np.frombuffer(json.dumps({"format": 99}).encode(), np.uint8)))
    path = foreign(tmp_path, **PLAIN)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(HetnbError, match="not a readable"):
        read_npz(path)


def test_a_header_that_claims_terabytes_is_refused(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    path = foreign(tmp_path, **PLAIN)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("node_features.npy", header.getvalue())
    with pytest.raises(HetnbError, match="too short for its shape"):
        read_npz(path)


def test_pyg_round_trip_and_mistakes():
    from torch_geometric.data import Data, HeteroData

    graph = make_graph([[0, 1], [2, 1]], [0, 1] * 5, features=np.eye(10))  # as many nodes as splits
    copy = load(graph.to_pyg(directed=True))
    assert (copy.fingerprint, copy.features_hash) == (graph.fingerprint, graph.features_hash)
    assert copy.splits.hash == replace(graph.splits, scheme="given").hash
    for data, message in [(Data(), "cannot be counted"), (HeteroData(), "to_homogeneous"), ([1], "Cannot load a list")]:
        with pytest.raises(HetnbError, match=message):
            load(data)


def test_typed_columns_and_a_split_in_time_are_kept(tmp_path):
    dates = pd.to_datetime(["2024-03-31 01:30:00.000001", None, "1900-01-01", "2024-01-01"], format="ISO8601")
    columns = pd.DataFrame(
        {
            "age": [0.1, np.nan, 2**53, -1],
            "v[0]": np.ones(4, np.float32),
            "paid": pd.array([True, None, False, True]),
            "zip": pd.Categorical(["007", None, "é", ""], categories=["é", "unused", "007", ""]),
            "joined": dates,
            "seen": dates.tz_localize("UTC").tz_convert("Europe/Rome"),
        }
    )
    splits = Splits(*(mask[:1] for mask in MASKS.values()), "time", True, np.array([0, 1, 2, 2], np.int8))
    graph = make_graph(PLAIN["edges"], PLAIN["node_labels"], columns=columns, splits=splits)
    save_npz(graph, tmp_path / "g.npz")
    copy = read_npz(tmp_path / "g.npz")
    pd.testing.assert_frame_equal(copy.columns, columns, check_exact=True)
    assert (copy.columns_hash, copy.splits.hash, copy.splits.scheme) == (graph.columns_hash, splits.hash, "time")
    assert copy.splits.inductive and copy.splits.periods.tolist() == [0, 1, 2, 2]
    save_npz(graph, tmp_path / "g.npz", np.eye(4))
    built = read_npz(tmp_path / "g.npz")
    assert built.provenance["built_features"] and built.columns_hash == graph.columns_hash


def test_columns_listed_by_role_become_records(tmp_path):
    roles = {"id": None, "label": "y", "text": [], "split": [], "features": ["age"]}
    save_npz(make_graph([[0, 1]], [0, 1], provenance={"columns": roles}), tmp_path / "g.npz")
    table = column_table(read_npz(tmp_path / "g.npz"))
    assert table[["column", "role"]].to_numpy().tolist() == [["y", "label"], ["age", "feature"]]


SPLIT = [[1, 0], [3], [2]]


def parts_of(graph, split=0):
    return [nodes.tolist() for nodes in graph.splits.nodes(split)]


@pytest.mark.parametrize(
    "names",
    [
        "train_idx val_idx test_idx",
        "idx_train idx_val idx_test",
        "train_index valid_index test_index",
        "train_indices validation_indices test_indices",
        "train_nid dev_nid test_nid",
        "train valid test",
        "train_mask val_mask test_mask",
    ],
)
def test_a_split_given_as_node_numbers_is_kept(tmp_path, names):
    import torch
    from torch_geometric.data import Data

    parts = dict(zip(names.split(), SPLIT, strict=True))
    tensors = {name: torch.tensor(part) for name, part in parts.items()}
    plain = {"edge_index": torch.tensor(PLAIN["edges"].T), "y": torch.tensor(PLAIN["node_labels"])}
    objects = [Data(**plain, **given) for given in (parts, tensors, {"split_idx": tensors}, {"splits": [tensors] * 2})]
    for data in (foreign(tmp_path, **PLAIN, **parts), *objects):
        graph = load(data)
        assert graph.splits.scheme == "given" and parts_of(graph, -1) == [[0, 1], [3], [2]]


def test_several_splits_as_rows_of_node_numbers(tmp_path):
    graph = load(foreign(tmp_path, **PLAIN, train_idx=[[0, 1], [2, 3]], val_idx=[[2], [0]], test_idx=[[3], [1]]))
    assert [parts_of(graph, split) for split in range(2)] == [[[0, 1], [2], [3]], [[2, 3], [0], [1]]]


@pytest.mark.parametrize(
    ("test", "message"), [([4], "test_idx holds 4"), ([-1], "holds -1"), ([0], "more than one"), ([], "empty")]
)
def test_bad_node_numbers(tmp_path, test, message):
    with pytest.raises(HetnbError, match=message):
        load(foreign(tmp_path, **PLAIN, train_idx=[0], val_idx=[1], test_idx=test))
