"""The audit of quantities and relations, and columns that explain the edges."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hetnb
from hetnb.core.graph import make_graph
from hetnb.core.relation import Events, Keys
from hetnb.core.timeline import Timeline
from hetnb.data.audit import audit, column_table
from hetnb.data.explained import explanations
from hetnb.data.leaks import leaks

N = 600
RNG = np.random.default_rng(0)
NODES, NOISE, OTHER = np.arange(N), RNG.normal(size=N), RNG.normal(size=N)
RING = np.column_stack([NODES, np.roll(NODES, 1)])
PRICE = np.exp(RNG.normal(size=N))
FRAUD = (RNG.random(N) < 0.3).astype(int)


def priced(labels=PRICE, **parts):
    return make_graph(RING, np.where(NODES % 10 == 0, np.nan, labels), task="regression", **parts)


@pytest.mark.parametrize(
    "column",
    [
        PRICE * 1.2,
        -np.log(PRICE) + 0.1 * NOISE,
        np.where(NODES % 100 == 1, np.nan, PRICE),
        pd.qcut(PRICE, 10, labels=list("qwertyuiop")),
        pd.Timestamp("2024-01-01") + pd.to_timedelta(PRICE, "D"),
    ],
)
def test_a_column_that_decides_a_quantity(column):
    (found,) = leaks(priced(columns=pd.DataFrame({"noise": NOISE, "tax": column})))
    assert found.startswith("Column 'tax' nearly decides the quantity")


def test_a_native_feature_that_decides_a_quantity():
    (found,) = leaks(priced(features=np.column_stack([NOISE, OTHER, PRICE**2])))
    assert found.startswith("Feature 2 nearly decides")


def test_columns_that_are_merely_good_or_only_hold_the_extremes():
    labels = np.where(NODES % 100 == 1, 1e9, np.log(PRICE))
    columns = {"good": np.log(PRICE) + 0.4 * NOISE, "huge": labels > 1e8, "flat": 1.0, "serial": NODES, "none": np.nan}
    graph = priced(labels, columns=pd.DataFrame(columns), text=[f"flat {node}" for node in NODES])
    assert leaks(graph) == []
    (found,) = audit(graph)
    assert "most extreme 1%" in found and "--metric mae" in found
    assert audit(priced(NOISE)) == [] and "nothing to predict" in audit(priced(np.ones(N)))[0]


def keyed(values, nodes=NODES):
    keys, codes = np.unique(np.asarray(values).astype(str), return_inverse=True)
    return Keys("case", np.column_stack([nodes, codes]), keys.astype(object))


@pytest.mark.parametrize(
    ("relation", "said"),
    [
        (keyed(np.where(FRAUD, "shut", "open")), "'case' is the label in another coding"),
        (keyed(FRAUD * 2 + NODES % 2), "'case' nearly decides"),
        (keyed(NODES[FRAUD > 0] // 3, NODES[FRAUD > 0]), "'case', by being"),
        (keyed([*NODES % 40, *["blocked"] * FRAUD.sum()], [*NODES, *NODES[FRAUD > 0]]), "by its value 'blocked'"),
    ],
)
def test_a_key_that_gives_the_label_away(relation, said):
    (found,) = leaks(make_graph([], FRAUD, relations=[relation]))
    assert found.startswith("The key") and said in found


def test_rings_that_share_a_key_are_no_leak():
    graph = make_graph([], FRAUD, relations=[keyed(FRAUD * 100 + NODES % 30)])
    assert audit(graph) == []
    assert column_table(graph).iloc[0].tolist()[:4] == ["relations", "case", "relation", "shared key"]
    assert leaks(priced(relations=[keyed([], NODES[:0])])) == []


ARCS = np.vstack([np.column_stack([NODES, (NODES + step) % N]) for step in range(1, 9)])


@pytest.mark.parametrize(("labels", "task"), [(FRAUD, "classification"), (PRICE, "regression")])
def test_a_label_joined_onto_the_edges_is_a_leak_but_ratings_are_not(labels, task):
    noise = np.random.default_rng(1).normal(size=len(ARCS))
    columns = pd.DataFrame({"rating": labels[ARCS[:, 1]] + 0.3 * noise, "state {}": labels[ARCS[:, 1]]})
    kinds = [Events(name, ARCS, columns, times=np.full(len(ARCS), 5.0)) for name in ("pays", "rates")]
    graph = make_graph([], labels, relations=kinds, task=task)
    (found,) = leaks(graph)
    assert found.startswith("The edge column 'state {}', read at an edge's target,")
    assert leaks(replace(graph, timeline=Timeline(np.zeros(N), wait=1))) == []  # made after the nodes are scored
    assert column_table(graph)["column"].tolist() == ["rating", "state {}", "pays", "rates"]


@pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bitcoin_otc", {}),
        ("dblp", {}),
        ("films", {"label": "genre", "link": ["director_name", "plot_keywords:|"]}),
        *[("counties", {"label": label}) for label in ("income", "election")],
    ],
)
def test_real_graphs_have_no_leaks(real_data, name, options):
    assert leaks(hetnb.load(real_data / "own" / name, **options)) == []


POSTCODE = 10_000 + NODES % 60 * 7
WITHIN = np.column_stack([NODES, (NODES + 60) % N])


@pytest.mark.parametrize("postcode", [POSTCODE, POSTCODE.astype(float), pd.Categorical(POSTCODE.astype(str))])
def test_a_postcode_explains_the_edges_without_labels(postcode):
    columns = pd.DataFrame({"age": NOISE, "active": NODES > 20, "gone": np.nan, "sex": NODES % 2, "postcode": postcode})
    graph = make_graph(np.vstack([WITHIN, RING[::20]]), np.full(N, -1), columns=columns)
    assert list(explanations(graph)) == ["postcode"]
    assert any(found.startswith("Column 'postcode' explains the edges: 95%") for found in audit(graph))
    assert list(explanations(graph.with_arcs(np.vstack([WITHIN, RING])))) == []
    assert list(explanations(graph.with_arcs([]))) == []


def test_undated_edges_are_named_with_the_flag():
    (found,) = audit(make_graph(RING, FRAUD, provenance={"undated_edges": "made on"}))
    assert "'made on'" in found and "--edge-time 'made on'" in found


def test_identical_features_are_reported_only_where_they_are_news():
    rows = np.random.default_rng(0).normal(size=(400, 2))
    pairs = np.tile(rows[:200], (2, 1))

    def is_reported(features, **parts):
        graph = make_graph([], np.arange(400) % 2, features=features, **parts)
        return any(finding.startswith("Identical features") for finding in audit(graph))

    assert is_reported(pairs) and is_reported(pairs, columns=pd.DataFrame(pairs))
    assert not is_reported(np.vstack([rows[:390], rows[:10]]))  # a few by chance
    assert not is_reported(np.eye(3)[np.arange(400) % 3])  # bound to recur
    amounts = np.random.default_rng(0).integers(150, size=(400, 1)).astype(float)
    assert not is_reported(amounts, columns=pd.DataFrame(amounts))  # no more than chance gives
    assert not is_reported(pairs, kind="words")
    assert not is_reported(pairs, columns=pd.DataFrame({"town": pd.Categorical(np.arange(400) // 200)}))
