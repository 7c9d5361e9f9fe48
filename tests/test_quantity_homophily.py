"""Homophily of a quantity, against plain lists of pairs."""

import itertools

import networkx as nx
import numpy as np
import pytest
from scipy.stats import rankdata

import hetnb
from hetnb import HetnbError
from hetnb.core.graph import make_graph

NETWORK = nx.gnm_random_graph(60, 150, seed=0)
VALUES = np.where(np.arange(60) % 7 == 0, np.nan, np.random.default_rng(0).lognormal(size=60) - 2)
GRAPH = make_graph(list(NETWORK.edges), VALUES, task="regression", features=np.eye(60))


def correlation(pairs, values):
    ends = values[np.array(pairs)]
    ends = ends[~np.isnan(ends).any(axis=1)]
    return np.corrcoef(*np.vstack([ends, ends[:, ::-1]]).T)[0, 1]


@pytest.mark.parametrize("split", [None, 1])
def test_the_correlations(split):
    values = VALUES if split is None else np.where(GRAPH.splits.train[split], VALUES, np.nan)
    second = [pair for node in NETWORK for pair in itertools.combinations(NETWORK[node], 2)]
    found = hetnb.measure(GRAPH, split=split)
    assert found["h_corr"] == pytest.approx(correlation(list(NETWORK.edges), values))
    assert found["h_rank"] == pytest.approx(correlation(list(NETWORK.edges), rankdata(values, nan_policy="omit")))
    assert found["h_corr_2hop"] == pytest.approx(correlation(second, values))
    assert len(found) == 7 and found.notna().all()


def test_the_summary():
    summary = hetnb.summarise(GRAPH)
    assert (summary["task"], summary["unlabelled"], summary["classes"]) == ("regression", 9, 0)
    assert summary["h_corr"] == hetnb.measure(GRAPH, metrics="all", as_published=True)["h_corr"]
    assert summary["values"]["median"] == np.nanmedian(VALUES)


def test_a_metric_for_the_other_kind_of_label_refuses():
    for metrics in ("h_edge", "h_corr,J_aware", ["default", "h_F"]):
        with pytest.raises(HetnbError, match="needs classes, and the label is a quantity"):
            hetnb.measure(GRAPH, metrics=metrics)
    with pytest.raises(HetnbError, match="needs classes"):
        hetnb.structural_by_class(GRAPH)
    with pytest.raises(HetnbError, match="h_corr needs a quantity"):
        hetnb.measure(make_graph([(0, 1)], [0, 1]), metrics="h_corr")


@pytest.mark.parametrize("values", [[0.1, 0.1, 0.1, 5], [np.nan, 1, np.nan, 2], [np.nan] * 4])
def test_no_answer_is_nan_with_a_reason(values):
    found = hetnb.measure(make_graph([(0, 1), (1, 2)], values, task="regression"))
    assert found.isna().all() and set(found.attrs["notes"]) == set(found.index)
