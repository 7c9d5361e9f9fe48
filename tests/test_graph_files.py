"""GraphML, GML, GEXF, node-link JSON, networkx objects and .mat files."""

import gzip
import json
import re

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.data.audit import column_table
from hetnb.data.load import load

pytestmark = pytest.mark.filterwarnings("ignore::hetnb.core.errors.HetnbWarning")

IDS = ("Łódź", "007", "7", "a  b", "e", "f", "g", "h")
ARCS = [[0, 1], [1, 2], [3, 2], [4, 5], [7, 6]]
WRITERS = {
    "graphml": nx.write_graphml,
    "gml": nx.write_gml,
    "gexf": nx.write_gexf,
    "json": lambda network, path: path.write_text(json.dumps(nx.node_link_data(network))),
}


def herbs(kind=nx.DiGraph, label="class"):
    network = kind()
    for at, key in enumerate(IDS):
        network.add_node(key, **{label: ["fern", "moss"][at % 2]}, soil=["clay", "sand"][at // 4], plot=10 + at % 3)
        network.nodes[key].update({"height": at / 4} if at else {})
    network.add_edges_from((IDS[source], IDS[target], {"year": 2011}) for source, target in ARCS)
    return network


def saved(network, form, folder):
    if form == "object":
        return network
    WRITERS[form](network, folder / f"herb.{form}")
    return folder / f"herb.{form}"


@pytest.mark.parametrize("form", [*WRITERS, "object"])
def test_ids_direction_and_typed_attributes_are_kept(tmp_path, form):
    graph = load(saved(herbs(), form, tmp_path), categorical="plot")
    assert (graph.node_ids, graph.arcs.tolist(), graph.labels.tolist()) == (IDS, ARCS, [0, 1] * 4)
    assert graph.class_names == ("fern", "moss") and set(graph.columns) == {"soil", "plot", "height"}
    assert graph.columns["soil"].tolist() == ["clay"] * 4 + ["sand"] * 4 and graph.columns["plot"].dtype == "category"
    np.testing.assert_array_equal(graph.columns["height"], [np.nan, *np.arange(1, 8) / 4])
    assert column_table(graph).query("table == 'edges' and column == 'year'")["role"].tolist() == ["left out"]


@pytest.mark.parametrize("form", [*WRITERS, "object"])
def test_an_undirected_multigraph(tmp_path, form):
    network = herbs(nx.MultiGraph)
    network.add_edges_from([("007", "Łódź"), ("e", "e")], year=2011)
    with pytest.warns(HetnbWarning, match="1 loop and 1 repeat"):
        graph = load(saved(network, form, tmp_path))
    assert graph.arcs.tolist() == sorted(ARCS + [arc[::-1] for arc in ARCS])


@pytest.mark.parametrize("form", ["graphml", "gexf", "json", "object"])
def test_classes_in_label_with_a_split_and_text(tmp_path, form):
    network = herbs(label="label")
    del network.nodes["h"]["label"]
    nx.set_node_attributes(network, dict(zip(IDS, ["train", "train", "val", "test"] * 2, strict=True)), "part")
    graph = load(saved(network, form, tmp_path), split="part", text="soil")
    assert graph.labels.tolist() == [0, 1, 0, 1, 0, 1, 0, -1] and graph.text[3:5] == ("clay", "sand")
    assert [nodes.tolist() for nodes in graph.splits.nodes(0)] == [[0, 1, 4, 5], [2, 6], [3]]


def test_names_in_label_are_not_classes_and_defaults_apply(tmp_path):
    network = herbs()
    nx.set_node_attributes(network, {key: f"Herb {key}" for key in IDS}, "label")
    network.graph["node_default"] = {"height": 9.0}
    for form in ("graphml", "gexf"):
        graph = load(saved(network, form, tmp_path))
        assert graph.class_names == ("fern", "moss") and graph.columns["height"][0] == 9


@pytest.mark.parametrize("form", ["graphml", "gexf", "json", "object"])
def test_numbers_in_label_may_be_the_quantity(tmp_path, form):
    network = herbs(label="label")
    nx.set_node_attributes(network, {key: 10 * at + 100 for at, key in enumerate(IDS)}, "label")
    assert load(saved(network, form, tmp_path), task="regression").labels.tolist() == list(range(100, 180, 10))
    nx.set_node_attributes(network, {key: at / 4 for at, key in enumerate(IDS)}, "y")
    assert load(saved(network, form, tmp_path), task="regression").labels[1] == 0.25


def test_an_object_is_left_unchanged_and_may_hold_vectors():
    network = nx.grid_2d_graph(2, 2)
    for (row, column), attributes in network.nodes(data=True):
        attributes.update(y=np.int64(row), emb=np.array([row, column + 0.5]), id=f"n{row}{column}")
    assert load(network).node_ids[1] == "(0, 1)"
    graph = load(network, id="id")
    assert graph.node_ids[1] == "n01" and graph.num_edges == 4 and graph.features[1].tolist() == [0, 1.5]
    assert network.nodes[0, 1]["id"] == "n01"
    network.add_node("(0, 1)", y=0)
    with pytest.raises(HetnbError, match=r"two nodes have the id '\(0, 1\)'"):
        load(network)


GML = """Creator "a botanist"
graph
[
  directed 1
  node [ id 4 label "Łódź" value 0 graphics [ x 1.0 y 2.0 ] ]
  node [ id 9 label "Veii" value 1 ]
  edge [ source 9 target 4 ]
  edge [ source 9 target 4 ]
]
"""


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("herb.txt", GML.encode(), None),
        ("herb.GML", GML.replace("\n", "\r\n").encode("utf-16"), None),
        ("herb.gml.gz", gzip.compress(GML.encode()), None),
        ("herb.gml", GML.encode("cp1250"), "cp1250"),
    ],
)
def test_gml_as_published(tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content)
    graph = load(tmp_path / name, label="value", encoding=encoding)
    assert (graph.name, graph.node_ids, graph.arcs.tolist()) == ("herb", ("Łódź", "Veii"), [[1, 0]])
    assert graph.columns is None


def test_gml_numbers_as_igraph_writes_them(tmp_path):
    values = ["1e-05", "NaN", "-2E+3", "1.5e-01"]
    nodes = "".join(f'node [ id {at} label "a 1e5 {at}" y {at % 2} h {value} ]\n' for at, value in enumerate(values))
    (tmp_path / "herb.gml").write_text(f"graph [\n{nodes} edge [ source 0 target 1 ] ]")
    graph = load(tmp_path / "herb.gml")
    np.testing.assert_allclose(graph.columns["h"], [1e-05, np.nan, -2000, 0.15])
    assert list(graph.columns) == ["h"] and graph.node_ids[0] == "a 1e5 0"


def test_graphml_without_its_namespace(tmp_path):
    path = saved(herbs(), "graphml", tmp_path)
    path.write_text(re.sub("<graphml [^>]*>", "<graphml>", path.read_text("utf-8")), "utf-8")
    assert load(path).arcs.tolist() == ARCS


def test_d3_links_count_the_nodes(tmp_path):
    nodes = [{"name": name, "group": at % 2} for at, name in enumerate("abc")]
    (tmp_path / "d3.json").write_text(json.dumps({"nodes": nodes, "links": [{"source": 2, "target": 0}]}))
    assert load(tmp_path / "d3.json", label="group").arcs.tolist() == [[2, 0]]


@pytest.mark.parametrize("form", WRITERS)
def test_a_file_cut_short_is_named(tmp_path, form):
    path = saved(herbs(), form, tmp_path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(HetnbError, match=f"herb.{form} is not readable as"):
        load(path)


ADJACENCY = sp.csc_array((np.ones(5), tuple(np.transpose(ARCS))), shape=(8, 8))
LABELS, X = np.arange(8) % 2, np.arange(24.0).reshape(8, 3)


def mat(tmp_path, **variables):
    scipy.io.savemat(tmp_path / "herb.mat", variables)
    return tmp_path / "herb.mat"


@pytest.mark.parametrize(
    "variables",
    [
        {"network": ADJACENCY, "group": sp.csc_array(np.eye(2)[LABELS]), "X": X.T},
        {"Network": ADJACENCY, "Label": LABELS[:, None] + 1, "Attributes": sp.csc_array(X)},
        {"homo": ADJACENCY, "net_rur": ADJACENCY.T, "label": LABELS, "features": X},
        {"edge_index": np.transpose(ARCS), "label": LABELS, "node_feat": X},
        {"edge_index": np.transpose(ARCS) + 1.0, "gnd": np.array(["fern", "mosses"])[LABELS], "fea": X},
        {"M": ADJACENCY.toarray() > 0, "y": np.array(["fern", "moss"], dtype=object)[LABELS], "x": X},
    ],
)
def test_the_layouts_of_mat_files(tmp_path, variables):
    graph = load(mat(tmp_path, **variables))
    assert (graph.arcs.tolist(), graph.labels.tolist()) == (ARCS, LABELS.tolist())
    assert abs(graph.features - X).sum() == 0


def test_facebook100(tmp_path):
    codes = np.column_stack([LABELS + 1, [1, 2, 0, 2] * 2, *[np.arange(8) // 3 * 100] * 5]).astype(np.uint16)
    with pytest.warns(HetnbWarning, match="gender is taken as the label"):
        graph = load(path := mat(tmp_path, A=ADJACENCY, local_info=codes))
    assert graph.labels.tolist() == [0, 1, -1, 1] * 2 and graph.arcs.tolist() == ARCS
    assert graph.columns["dorm"].dtype == "category" and graph.columns["dorm"].isna().sum() == 3
    assert load(path, label="status").labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize("first", [0, 1])
def test_a_split_in_a_mat_file_counts_from_0_or_1(tmp_path, first):
    parts = {"train_idx": [0, 1, 2], "val_idx": [4], "test_idx": [5, 7]}
    graph = load(mat(tmp_path, A=ADJACENCY, y=LABELS, **{name: np.add(part, first) for name, part in parts.items()}))
    assert [nodes.tolist() for nodes in graph.splits.nodes(0)] == list(parts.values())


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PAP": ADJACENCY, "PLP": ADJACENCY, "label": LABELS}, "PAP, PLP could be the adjacency"),
        ({"A": ADJACENCY, "Label": LABELS, "Class": LABELS}, "Label, Class could be the labels"),
        ({"A": ADJACENCY, "truth": LABELS}, "No labels found among the variables A, truth"),
        ({"X": X, "y": LABELS}, "No adjacency matrix"),
        ({"A": ADJACENCY, "y": LABELS[1:]}, "the graph has 8 nodes"),
        ({"A": ADJACENCY, "group": np.ones((8, 3))}, "one label"),
        ({"A": ADJACENCY, "y": LABELS, "train": [1], "val": [2], "test": [3]}, "from 0 or from 1"),
    ],
)
def test_an_ambiguous_mat_file_names_its_variables(tmp_path, variables, message):
    with pytest.raises(HetnbError, match=f"herb.mat.*{message}"):
        load(mat(tmp_path, **variables))


def test_mat_variables_can_be_chosen_and_nothing_is_dropped_unsaid(tmp_path):
    path = mat(tmp_path, A=ADJACENCY * 3, Label=LABELS, Class=1 - LABELS, words=X)
    with pytest.warns(HetnbWarning, match="variables Label"):
        graph = load(path, label="Class", columns="words")
    assert graph.labels[0] == 1 and graph.features.shape == (8, 3) and graph.relations[0].weights.tolist() == [3] * 5
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(HetnbError, match="not a readable"):
        load(path)
