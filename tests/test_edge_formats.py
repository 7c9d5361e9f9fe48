"""Weights, kinds and columns of edges from networkx, graph files, .mat, .npz and PyG."""

import json

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import torch
from torch_geometric.data import Data, HeteroData

import hetnb
from hetnb import HetnbError, HetnbWarning
from hetnb.core.graph import make_graph
from hetnb.data.audit import audit, column_table
from hetnb.data.later import load_like, schema_of

pytestmark = pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")

LABELS = [0, 1, 0, 1]
EVENTS = [(0, 1, "pays", 2.5, 7), (0, 1, "calls", -1.0, 8), (1, 2, "pays", 1.0, 9), (3, 2, "calls", 4.0, 7)]
ARCS, KINDS, WEIGHTS, FEES = [row[:2] for row in EVENTS], *map(list, list(zip(*EVENTS, strict=True))[2:])
PLAIN = make_graph(ARCS, LABELS)
WRITERS = {
    "graphml": nx.write_graphml,
    "gml": nx.write_gml,
    "gexf": nx.write_gexf,
    "json": lambda network, path: path.write_text(json.dumps(nx.node_link_data(network))),
}


def events(graph):
    return sorted(
        (*arc, its.name, weight)
        for its in graph.relations
        for arc, weight in zip(its.arcs.tolist(), its.weights.tolist(), strict=True)
    )


EXPECTED = sorted(row[:4] for row in EVENTS)


@pytest.fixture(params=[*WRITERS, "object"])
def saved(request, tmp_path):
    def saved(edges, kind=nx.MultiDiGraph):
        network = kind()
        network.add_nodes_from((at, {"y": label}) for at, label in enumerate(LABELS))
        network.add_edges_from(edges)
        if request.param == "object":
            return network
        WRITERS[request.param](network, path := tmp_path / f"graph.{request.param}")
        return path

    return saved


def test_a_multigraph_keeps_weights_kinds_and_columns(saved):
    edges = [
        (u, v, {"relation": kind, "fee": fee} | ({} if w == 1 else {"weight": w})) for u, v, kind, w, fee in EVENTS
    ]
    graph = hetnb.load(saved(edges))
    assert events(graph) == EXPECTED and graph.fingerprint == PLAIN.fingerprint
    assert graph.relations[1].columns.to_dict("list") == {"weight": [2.5, 1], "fee": [7, 9]}
    assert hetnb.load(saved(edges), weight="fee", edge_type="none").relations[0].weights.tolist() == FEES
    undirected = hetnb.load(saved(edges, nx.MultiGraph))
    assert events(undirected) == sorted(EXPECTED + [(v, u, kind, weight) for u, v, kind, weight in EXPECTED])
    assert undirected.arcs.tolist() == PLAIN.edge_index().T.tolist()


def test_keys_that_are_words_are_kinds(saved):
    assert events(hetnb.load(saved([(u, v, kind, {"weight": w}) for u, v, kind, w, _ in EVENTS]))) == EXPECTED


def test_weights_of_one_make_no_relation_but_serve_a_model_that_needs_weights(saved):
    schema = schema_of(hetnb.load(saved([(0, 1, {"weight": 2.0}), (1, 2, {"weight": 3.0})], nx.DiGraph)))
    later = saved([(*arc, {"weight": 1.0}) for arc in ARCS], nx.DiGraph)
    assert hetnb.load(later).relations == () and hetnb.load(later).fingerprint == PLAIN.fingerprint
    assert load_like(later, schema).relations[0].columns["weight"].tolist() == [1, 1, 1]


def test_dated_edges_of_an_undirected_graph_keep_both_arcs():
    network = nx.path_graph(6)
    nx.set_node_attributes(network, {at: {"y": at % 2, "joined": at} for at in network})
    nx.set_edge_attributes(network, {(u, v): v + 1 for u, v in network.edges}, "made")
    graph = hetnb.load(network, time="joined", edge_time="made")
    assert len(graph.arcs) == 10 and graph.edge_index().size == 0
    assert hetnb.load(network, time="joined", edge_time="made", wait=1).edge_index().shape == (2, 5)


@pytest.fixture(params=["pyg", "mat", "npz"])
def packed(request, tmp_path):
    def packed(arcs=ARCS, **arrays):
        arrays = {name: np.array(its) for name, its in arrays.items()} | {"edge_index": np.transpose(arcs), "y": LABELS}
        if request.param == "pyg":
            return Data(**{name: torch.tensor(its) for name, its in arrays.items()})
        path = tmp_path / f"graph.{request.param}"
        scipy.io.savemat(path, arrays) if request.param == "mat" else np.savez(path, **arrays)
        return path

    return packed


def test_arrays_beside_edge_index(packed):
    graph = hetnb.load(packed(edge_weight=WEIGHTS, edge_type=[0, 1, 0, 1], edge_attr=np.c_[FEES, WEIGHTS]))
    assert [its.weights.tolist() for its in graph.relations] == [[2.5, 1], [-1, 4]]
    assert graph.relations[1].columns["edge_attr_0"].tolist() == [8, 7] and graph.fingerprint == PLAIN.fingerprint
    assert column_table(graph)["role"].tolist() == ["weight", "edge type", *["feature"] * 2, *["relation"] * 2]
    assert not any("leak" in finding for finding in audit(graph))
    assert hetnb.load(packed(edge_weight=[1.0] * 4, edge_type=[3] * 4)).relations == ()
    with pytest.warns(HetnbWarning, match=r"edge_attr is left out, since it has shape \(3,\) and there are 4 arcs"):
        assert hetnb.load(packed(edge_attr=FEES[1:])).relations == ()


def test_a_later_graph_with_one_kind_and_one_weight_is_read_as_in_training(packed):
    trained = hetnb.load(packed(edge_weight=WEIGHTS, edge_type=[0, 1, 0, 1]))
    later = load_like(packed([(0, 1), (1, 2), (3, 2)], edge_weight=[1.0] * 3, edge_type=[1] * 3), schema_of(trained))
    assert [(its.name, len(its.arcs)) for its in later.relations] == [("edge_type 0", 0), ("edge_type 1", 3)]


def test_a_round_trip_through_pyg_and_npz(tmp_path):
    data = Data(edge_index=torch.tensor(ARCS).T, y=torch.tensor([0.5, 1, 2, 3]), edge_type=torch.tensor([0, 1, 0, 1]))
    data.edge_weight, data.edge_attr = torch.tensor(WEIGHTS, dtype=torch.bfloat16), torch.tensor(FEES)
    graph = hetnb.load(data)
    hetnb.save_npz(graph, tmp_path / "graph.npz")
    out = hetnb.load(tmp_path / "graph.npz").to_pyg(directed=True)
    rows = torch.column_stack([out.edge_index.T, out.edge_type, out.edge_weight, out.edge_attr[:, -1]]).tolist()
    assert sorted(rows) == sorted([u, v, kind == "calls", weight, fee] for u, v, kind, weight, fee in EVENTS)
    again = hetnb.load(out)
    assert (events(again), again.fingerprint) == (events(graph), graph.fingerprint)
    assert hetnb.load(data, weight="edge_attr").relations[0].weights.tolist() == [7, 9]


def test_an_undirected_graph_goes_to_pyg_with_each_edge_once_each_way():
    data = hetnb.load(network := nx.karate_club_graph(), label="club").to_pyg()
    assert (data.num_edges, data.edge_weight.sum()) == (156, 2 * network.size("weight"))


def test_kinds_keep_their_names_from_hetero_data():
    data = HeteroData()
    data["user"].y, data["user"].num_nodes = torch.tensor(LABELS), 4
    for kind in ("pays", "calls"):
        data["user", kind, "user"].edge_index = torch.tensor([row[:2] for row in EVENTS if row[2] == kind]).T
    assert events(hetnb.load(data.to_homogeneous())) == [(*row[:3], 1) for row in EXPECTED]


def test_matrices_hold_weights_and_kinds(tmp_path):
    def load(variables, **options):
        scipy.io.savemat(tmp_path / "graph.mat", variables | {"y": LABELS})
        return hetnb.load(tmp_path / "graph.mat", **options)

    kinds = {kind: sp.lil_array((4, 4)) for kind in KINDS}
    for source, target, kind, weight, _ in EVENTS:
        kinds[kind][source, target] = weight
    homo = sum(abs(its) for its in kinds.values()).astype(bool)
    assert load({"homo": homo}).relations == load(kinds | {"homo": homo}, edge_type="none").relations == ()
    assert events(load({"A": kinds["calls"]})) == [(0, 1, "edges", -1), (3, 2, "edges", 4)]
    for graph in (load(kinds | {"homo": homo}), load(kinds, edge_type="pays,calls")):
        assert events(graph) == EXPECTED and graph.fingerprint == PLAIN.fingerprint
    assert events(load_like(tmp_path / "graph.mat", schema_of(graph))) == EXPECTED
    with pytest.raises(HetnbError, match="--edge-type A,B"):
        load(kinds)
