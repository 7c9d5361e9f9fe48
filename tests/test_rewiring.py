"""The rewired control keeps how much graph there is, and loses its meaning."""

import numpy as np
import pandas as pd
import pytest

from hetnb.core.graph import make_graph
from hetnb.core.relation import Events, Keys
from hetnb.core.timeline import Timeline
from hetnb.grid.controls import rewired
from hetnb.models.operators.channels import merged_channels, relation_channels

NODES = np.arange(600)
CIRCLE = NODES % 20


def payments(dated=False):
    """Repeated and mutual payments within circles, whose amount is the payer's number."""
    rng = np.random.default_rng(0)
    source = rng.integers(600, size=2000)
    arcs = np.column_stack([source, (source + 20 * rng.integers(1, 4, 2000)) % 600])
    arcs = np.vstack([arcs, arcs[:300, ::-1]])
    times = arcs.max(axis=1) + rng.integers(20, size=len(arcs)).astype(float) if dated else None
    return Events("pays", arcs, pd.DataFrame({"amount": arcs[:, 0].astype(float)}), "amount", times)


def tags():
    pairs = np.vstack([np.column_stack([NODES, CIRCLE]), np.column_stack([NODES[:300], np.full(300, 20)])])
    return Keys("tag", pairs, np.arange(21).astype(str).astype(object))


def within_circles(arcs):
    return np.equal(*CIRCLE[arcs.T]).mean()


def test_events_keep_their_number_and_degrees_and_lose_their_meaning():
    graph = make_graph([], CIRCLE, relations=[before := payments()])
    (after,) = (control := rewired(graph)).relations
    assert (control.degrees == graph.degrees).all() and len(control.arcs) == len(graph.arcs)
    assert (after.name, after.weight) == ("pays", "amount") and sorted(after.weights) == sorted(before.weights)
    assert within_circles(before.arcs) == 1 and within_circles(after.arcs) < 0.1
    assert abs(np.corrcoef(after.arcs[:, 0], after.weights)[0, 1]) < 0.1
    assert rewired(graph).relations_hash == control.relations_hash != graph.relations_hash


@pytest.mark.parametrize("timeline", [None, Timeline(NODES.astype(float))])
def test_memberships_keep_the_sizes_of_keys_and_the_counts_of_rows(timeline):
    graph = make_graph([], CIRCLE, relations=[before := tags()], timeline=timeline)
    (after,) = (control := rewired(graph, rounds=6)).relations
    assert all((np.bincount(after.pairs[:, side]) == np.bincount(before.pairs[:, side])).all() for side in (0, 1))
    assert len(np.unique(after.pairs, axis=0)) == len(after.pairs)
    assert np.mean(CIRCLE[after.pairs[:, 0]] == after.pairs[:, 1]) < 0.15
    heard = [relation_channels(its, False)[0].degree.reshape(4, -1).mean(axis=1) for its in (graph, control)]
    assert not timeline or heard[1] == pytest.approx(heard[0], rel=0.2)


@pytest.mark.parametrize("step", [1, 100], ids=["distinct times", "many ties"])
@pytest.mark.parametrize("dated", [False, True], ids=["plain", "dated events"])
def test_in_time_each_node_hears_as_many(step, dated):
    timeline, events = Timeline((NODES // step * step).astype(float), wait=10 * step), payments(dated)
    graph = make_graph(events.arcs, CIRCLE, relations=[events] * dated, timeline=timeline)
    control = rewired(graph)
    before, after = (merged_channels(its, False)[0].degree for its in (graph, control))
    assert np.mean(before == after) > 0.95 and within_circles(control.arcs) < 0.25
    assert not dated or (control.relations[0].times == events.times).all()


@pytest.mark.parametrize("timeline", [None, Timeline(np.arange(3.0))])
def test_relations_with_nothing_in_them(timeline):
    none = np.empty((0, 2), np.int64)
    relations = [Events("edges", none), Keys("tag", none, np.array([], object))]
    assert rewired(make_graph([], [0, 1, 0], relations=relations, timeline=timeline)).num_edges == 0
