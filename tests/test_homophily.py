"""data/trihom_reference_values.csv comes from a slow, independent, model-written implementation, run on graphs of
Platonov et al. (2023). The published values are Table 3 of Zheng, Luan and Chen (2024)."""

import tracemalloc
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from hetnb.core.errors import HetnbError
from hetnb.core.files import resource
from hetnb.core.graph import make_graph
from hetnb.data.synthetic import csbm3h
from hetnb.homophily import label, similarity
from hetnb.homophily.feature import log_determinant
from hetnb.homophily.measure import DEFAULT_METRICS, METRICS, measure, structural_by_class
from hetnb.homophily.view import View

REFERENCE = pd.read_csv(Path(__file__).parent / "data" / "trihom_reference_values.csv", index_col=["dataset", "metric"])
PUBLISHED = pd.read_csv(resource("published", "trihom_metrics.csv"), index_col="dataset")
CLASSIFIERS = ["h_KR", "h_GNB", "h_SVM"]
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@cache
def platonov(folder, name):
    with np.load(folder / "platonov" / f"{name}.npz") as file:
        return make_graph(file["edges"], file["node_labels"], features=file["node_features"])


def assert_close(ours, theirs, tolerance=1e-6):
    pd.testing.assert_series_equal(ours, theirs[ours.index], check_names=False, atol=tolerance, rtol=0)


def unsampled(values):
    return values.drop(list(values.attrs["notes"].keys() & {"h_agg"}))


@pytest.mark.parametrize("name", REFERENCE.index.unique("dataset"))
def test_reference_values(real_data, name):
    graph, expected = platonov(real_data, name), REFERENCE.loc[name]
    assert_close(measure(graph), expected.definition)
    assert_close(unsampled(measure(graph, as_published=True)), expected.published_convention)
    assert View.of(graph).rho == pytest.approx(expected.definition["rho"])


@pytest.mark.parametrize(
    "name",
    ["texas_4_classes", "cornell", "wisconsin", "actor", "minesweeper", "chameleon_filtered", "squirrel_filtered"],
)
def test_published_table(real_data, name):
    values = measure(platonov(real_data, name), as_published=True)
    row = PUBLISHED.loc[name.replace("texas_4_classes", "texas-4-classes").replace("_", "-")]
    assert len(unsampled(values)) == 19 - (name == "minesweeper")
    assert_close(unsampled(values), row, 2e-4)
    assert values["h_agg"] == pytest.approx(row["h_agg"], abs=0.02)


def test_classifiers_fall_on_the_published_side(real_data):
    values = measure(platonov(real_data, "texas_4_classes"), metrics="h_KR", as_published=True)
    assert values["h_KR"] < 0.5 and PUBLISHED.loc["texas-4-classes", "h_KR"] < 0.5


def test_names_are_those_of_the_published_table():
    assert list(METRICS) == list(PUBLISHED.columns)
    assert list(measure(csbm3h(0.5, 0.5, 0, nodes=30)).index) == [name for name in METRICS if name not in CLASSIFIERS]


@st.composite
def parts(draw, lowest_label=-1):
    """Arcs with loops and repeats, labels, and features that are often zero."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    nodes = draw(st.integers(1, 25))
    arcs = rng.integers(nodes, size=(draw(st.integers(0, 60)), 2))
    labels = rng.integers(0, draw(st.integers(1, 4)), nodes)
    labels[(rng.random(nodes) < 0.2) & (np.arange(nodes) > 2)] = lowest_label
    return arcs, labels, rng.random((nodes, 3)) * (rng.random((nodes, 3)) < 0.6)


@given(parts(), st.integers(0, 100))
def test_renumbering_nodes_and_classes_changes_nothing(given_parts, seed):
    arcs, labels, x = given_parts
    rng = np.random.default_rng(seed)
    order, names = rng.permutation(len(labels)), rng.permutation(4) * 3
    other = make_graph(order.argsort()[arcs], np.where(labels < 0, -1, names[labels])[order], features=x[order])
    assert_close(measure(make_graph(arcs, labels, features=x)), measure(other), 1e-5)


@given(parts(), st.booleans())
def test_storage_repeats_and_direction_change_nothing(given_parts, as_published):
    arcs, labels, x = given_parts
    doubled = make_graph(np.concatenate([arcs[:, ::-1], arcs[::2]]), labels)
    metrics = "default,h_F_likelihood"
    ours = measure(make_graph(arcs, labels), x, metrics, as_published=as_published)
    assert_close(ours, measure(doubled, sp.csr_matrix(x), metrics, as_published=as_published), 1e-5)


@given(parts())
def test_values_are_in_range_or_nan_with_a_reason(given_parts):
    arcs, labels, x = given_parts
    values = measure(make_graph(arcs, labels), x)
    unit = ["h_edge", "h_node", "h_class", "h_den", "h_2hop", "h_nei", "LI", "h_agg", "h_GE", "h_LS_cos", "h_attr"]
    ranges = dict.fromkeys(unit, (0, 1)) | dict.fromkeys(["h_adj", "h_CF", "h_F", "h_S"], (-1, 1))
    ranges |= {"h_NS": (0, np.inf), "h_LS_euc": (-np.inf, 0)}
    assert set(values.attrs["notes"]) == set(values.index[values.isna()])
    assert np.isfinite(values.dropna()).all()
    for name, (low, high) in ranges.items():
        assert np.isnan(values[name]) or low - 1e-9 <= values[name] <= high + 1e-9, name


@given(parts(lowest_label=0))
def test_agreement_with_pyg(given_parts):
    from torch_geometric.utils import homophily

    arcs, labels, _ = given_parts
    labels = np.append(labels, [0, 1])
    path = np.column_stack([np.arange(1, len(labels)), np.arange(len(labels) - 1)])  # so that none is isolated
    graph = make_graph(np.concatenate([arcs, path]), labels)
    data = graph.to_pyg()
    theirs = [homophily(data.edge_index, data.y, method=method) for method in ("edge", "node", "edge_insensitive")]
    assert np.allclose(measure(graph, metrics="h_edge,h_node,h_class"), theirs, atol=1e-6)


@pytest.mark.parametrize(
    ("arcs", "labels", "metric", "expected"),
    [
        ([(0, 1), (1, 2), (2, 3), (3, 4)], [0, 1, -1, -1, -1], "h_edge", 0),
        ([(0, 1), (1, 2), (2, 3), (3, 4)], [0, 1, -1, -1, -1], "h_node", 0),
        ([(0, 1), (1, 2), (2, 3)], [0, -1, 0, 1], "h_2hop", 1),
        ([(0, 1), (2, 3)], [0, 0, 1, 1, 0, 1], "h_node", 1),
        ([(0, 1), (2, 3)], [0, 0, 1, 1, 0, 1], "h_S", 1),
        ([(0, 1), (2, 3)], [1, 1, 2, 2], "h_class", 1),
        ([(0, 1), (2, 3)], [-1, -1, 1, 1], "h_class", 1),
        ([(0, 1), (0, 0), (1, 1)], [0, 1], "h_edge", 0),
    ],
)
def test_small_cases(arcs, labels, metric, expected):
    assert measure(make_graph(arcs, labels), metrics=metric)[metric] == expected


@pytest.mark.parametrize("as_published", [False, True])
@pytest.mark.parametrize(
    ("arcs", "labels", "x", "undefined"),
    [
        ([], [0, 1, 0], np.eye(3), METRICS),
        ([(0, 1), (1, 2)], [-1, -1, -1], np.eye(3), ["h_edge", "h_2hop", "h_S", "h_CF", "h_F", *CLASSIFIERS]),
        ([(0, 1), (1, 2)], [0, 0, 0], np.eye(3), ["h_class", "h_adj", "LI", "h_NS", "h_agg", "h_S", "J_aware"]),
        ([(0, 1), (1, 2), (2, 3)], [0, 0, 1, 1], None, ["h_GE", "h_F", "J_aware", *CLASSIFIERS]),
        ([(0, 1), (1, 2), (2, 3)], [0, 0, 1, 1], np.full((4, 2), 0.1), ["h_CF", "h_F", "J_aware"]),
    ],
)
def test_undefined_is_nan_with_a_reason(arcs, labels, x, undefined, as_published):
    values = measure(make_graph(arcs, labels), x, list(undefined), as_published=as_published)
    assert values.isna().all() and all(values.attrs["notes"][name].startswith("undefined: ") for name in undefined)


def test_a_split_sees_only_its_training_labels():
    graph = csbm3h(0.8, 0.8, 0.2, nodes=200)
    scrambled = np.where(graph.splits.train[1], graph.labels, 7)
    other = make_graph(graph.arcs, scrambled, splits=graph.splits, features=graph.features)
    metrics = "default,h_F_likelihood,h_KR"
    assert_close(measure(graph, metrics=metrics, split=1), measure(other, metrics=metrics, split=1), 0)
    assert measure(graph, split=1)["h_S"] < measure(graph)["h_S"]


def test_a_one_node_class_is_nan_and_is_left_out_of_the_mean():
    graph = make_graph([(0, 1), (1, 2), (2, 3), (3, 4)], ["a", "a", "b", "b", "c"])
    by_class = structural_by_class(graph)
    assert list(by_class.attrs["notes"]) == ["c"] and np.isnan(by_class["c"])
    assert by_class.mean() == pytest.approx(measure(graph)["h_S"])


@pytest.mark.parametrize("metric", CLASSIFIERS)
def test_classifiers_tell_help_from_harm(metric):
    helped, harmed = (measure(csbm3h(h_l, 1, 0, nodes=90), metrics=metric)[metric] for h_l in (1, 1 / 3))
    assert helped > 0.99 and harmed < 0.01


def test_rounding_does_not_break_ties_in_kernel_regression():
    graph, rng = csbm3h(0.4, 1, 0, nodes=60), np.random.default_rng(0)
    x = rng.random((8, 20))[rng.integers(8, size=60)]  # few distinct rows, so classes tie
    assert measure(graph, x, "h_KR")["h_KR"] == measure(graph, x[:, ::-1].copy(), "h_KR")["h_KR"]


def test_classifiers_are_seeded():
    graph = csbm3h(0.7, 1, 0, nodes=60)
    first, again, other = (measure(graph, metrics="h_KR", seed=seed)["h_KR"] for seed in (0, 0, 1))
    assert first == again != other


def test_samples_are_close_seeded_and_noted(monkeypatch):
    graph, metrics = csbm3h(0.8, 0.8, 0.4, nodes=2000), ["h_2hop", "h_nei", "h_CF"]
    exact = measure(graph, metrics=metrics)
    monkeypatch.setattr(label, "EXACT_NODES", 1000)
    monkeypatch.setattr(similarity, "EXACT_PAIRS_NODES", 1000)
    sampled = measure(graph, metrics=metrics)
    assert not exact.attrs["notes"] and all("sample" in sampled.attrs["notes"][name] for name in metrics)
    assert_close(sampled, exact, 0.02)
    assert_close(sampled, measure(graph, metrics=metrics), 0)


def test_a_hub_and_wide_sparse_features_stay_small(monkeypatch):
    monkeypatch.setattr(label, "FEWEST_SAMPLED", 100)
    monkeypatch.setattr(label, "SAMPLED_STEPS", 10**7)
    nodes = 100_001
    graph = make_graph([(0, leaf) for leaf in range(1, nodes)], np.arange(nodes) % 4)
    x = sp.eye_array(nodes, format="csr")  # 37 GiB if dense
    tracemalloc.start()
    values = measure(graph, x, [name for name in DEFAULT_METRICS if name not in ("h_attr", "h_F") and name[0] != "J"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**29 and values.notna().all() and values["h_2hop"] == pytest.approx(0.25, abs=0.01)


def test_the_estimated_determinant_is_close_to_the_exact_one():
    view, h = View.of(csbm3h(0.5, 0.8, 0, nodes=300)), np.array([-0.9, -0.3, 0.5, 0.9])
    exact = np.log1p(-np.outer(h, np.linalg.eigvalsh(view.adjacency.toarray()) / view.rho)).sum(axis=1)
    assert np.allclose(log_determinant(view, h), exact, rtol=0.03)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"metrics": "h_edge,h_nod"}, "Did you mean 'h_node'"),
        ({"metrics": []}, "No metric"),
        ({"split": 10}, "splits 0 to 9"),
        ({"seed": -1}, "seed"),
        ({"x": np.ones((2, 2))}, "one row per node"),
        ({"x": "bert"}, "hetnb.encode"),
    ],
)
def test_bad_arguments_are_explained(bad, message):
    with pytest.raises(HetnbError, match=message):
        measure(csbm3h(0.5, 0.5, 0, nodes=30), **bad)


def test_only_the_published_conventions_count_isolated_nodes():
    arcs, x, metrics = [(0, 1), (1, 2), (2, 3)], np.ones((8, 1)), "h_nei,h_LS_cos"
    linked, padded = make_graph(arcs, [0, 0, 1, 1], features=x[:4]), make_graph(arcs, [0, 0, 1, 1] * 2, features=x)
    assert_close(measure(padded, metrics=metrics), measure(linked, metrics=metrics))
    halved = measure(linked, metrics=metrics, as_published=True) / 2
    assert_close(measure(padded, metrics=metrics, as_published=True), halved)


def test_ones_own_metrics_see_the_features_and_only_the_split_s_labels(tmp_path):
    graph, path = csbm3h(0.5, 0.5, 0, nodes=30), tmp_path / "my.py"
    path.write_text("def width(graph, x):\n    return x.shape[1]\n")

    def labelled(graph, least=0):
        return (graph.labels >= least).sum()

    def optional(graph, x=None):
        return np.array([x.sum() + graph.features.sum()])

    values = measure(graph, np.ones((30, 2)), ["h_edge", f"{path}:width", labelled, optional], split=0)
    assert values[1:].to_dict() == {"width": 2, "labelled": graph.splits.train[0].sum(), "optional": 120}
    assert measure(graph, metrics=partial(labelled, least=9)).to_dict() == {"labelled": 0}
    bare = measure(make_graph([(0, 1)], [0, 1]), metrics=[f"{path}:width", lambda graph: np.inf])
    assert bare.isna().all() and "no features" in bare.attrs["notes"]["width"]


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (lambda: 0, r"function of \(graph\) or \(graph, x\)"),
        (lambda graph, x, y: 0, "Give other arguments defaults"),
        ("math:pi", "must be a function"),
        (lambda graph: 1 / 0, "failed on csbm3h.*ZeroDivisionError"),
        (lambda graph: graph.degrees, "must return one number"),
        (lambda graph: "0.5", "must return one number"),
        (lambda graph: None, "must return one number"),
        ([lambda graph: 0, lambda graph: 1], "both called"),
        (label.h_edge, "both called h_edge"),
        ("my.py", "FILE.py:FUNCTION"),
        ("absent.py:f", "does not exist"),
    ],
)
def test_mistakes_in_ones_own_metric_are_explained(metrics, message):
    with pytest.raises(HetnbError, match=message):
        measure(csbm3h(0.5, 0.5, 0, nodes=30), metrics=metrics)


@pytest.mark.parametrize("as_published", [False, True])
def test_ten_thousand_classes_stay_small(as_published):
    nodes, rng = 20_000, np.random.default_rng(0)
    arcs = [(node, (node + step) % nodes) for node in range(nodes) for step in (1, 2)]
    graph = make_graph(arcs, np.arange(nodes) // 2)
    x = sp.csr_array((rng.random(nodes), (np.arange(nodes), rng.integers(8, size=nodes))))
    tracemalloc.start()
    values = measure(graph, x.toarray() if as_published else x, "all", as_published=as_published)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**28 and values["h_edge"] == 0.25 and values["h_class"] == pytest.approx(0.2499, abs=1e-4)
    assert list(values.index[values.isna()]) == ["h_KR", "h_GNB", "h_SVM"]
    assert "at most 1,000 classes" in values.attrs["notes"]["h_KR"]
