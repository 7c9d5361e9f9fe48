"""Networks under a timeline, and on weights, kinds of edge and shared keys."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.nn import GAT, GCN, GraphConv, GraphSAGE, RGCNConv

from hetnb import HetnbError, HetnbWarning
from hetnb.core.graph import make_graph
from hetnb.core.relation import Events, Keys
from hetnb.core.timeline import Timeline
from hetnb.models.learner import Cause
from hetnb.models.networks.channel_means import FactoredKeys, means_along
from hetnb.models.networks.edge_schema import EdgeSchema, NetworkChannelSpec
from hetnb.models.operators.adjacency import Adjacency
from hetnb.models.operators.channels import KeyChannel
from hetnb.models.problem import Problem
from hetnb.models.registry import find_model
from hetnb.models.settings import Settings
from hetnb.models.spec import MODELS
from hetnb.training.batches import BatchTrainer
from hetnb.training.loop import Forward
from hetnb.training.train import check_memory, learner_of, train

NETWORKS = [name for name, spec in MODELS.items() if not spec.learner]
NODES = 200
RNG = np.random.default_rng(0)
X, ONES = RNG.normal(size=(NODES, 3)).astype(np.float32), np.ones((NODES, 1), np.float32)
LABELS, TIMES = RNG.integers(2, size=NODES), RNG.integers(40, size=NODES).astype(float)
BRIEF = Settings(hidden=8, heads=2, epochs=2)


def events(name, count, low=1, dated=False):
    source = RNG.integers(NODES, size=count)
    arcs = np.column_stack([source, (source + RNG.integers(1, NODES, size=count)) % NODES])
    arcs[:10] = arcs[10:20]
    columns = pd.DataFrame({"amount": RNG.uniform(low, 5, count), "fee": RNG.random(count)})
    times = TIMES[arcs].max(axis=1) + RNG.integers(5, size=count) if dated else None
    return Events(name, arcs, columns, "amount", times)


def keys(name, of_node):
    return Keys(name, np.column_stack([np.arange(len(of_node)), of_node]), np.arange(max(of_node) + 1).astype(str))


PAYS, SUES, SHOP = events("pays", 500, dated=True), events("sues", 200), keys("shop", RNG.integers(9, size=NODES))
RATES = events("rates", 400, low=-5)
TIMED = make_graph([], LABELS, relations=[PAYS, SUES, SHOP], timeline=Timeline(TIMES, wait=3))
RELATED = make_graph([], LABELS, relations=[PAYS, SUES])


class Typed(torch.nn.Module):
    def __init__(self, in_channels, out_channels, num_relations, edge_dim):
        super().__init__()
        self.kinds, self.weighs = RGCNConv(in_channels, 4, num_relations), GraphConv(4, out_channels)
        self.gate = torch.nn.Linear(edge_dim, 1)

    def forward(self, x, edge_index, edge_weight, edge_type, edge_attr):
        return self.weighs(self.kinds(x, edge_index, edge_type), edge_index, edge_weight * self.gate(edge_attr)[:, 0])


def outputs(fitted, graph, x=X, directed=False):
    return fitted.logits(Problem(graph, x, directed), graph.labels)


@pytest.mark.parametrize("model", [*(name for name in NETWORKS if MODELS[name].follows_time), GCN, Typed])
@pytest.mark.parametrize("directed", [False, True])
def test_later_nodes_and_labels_change_nothing(model, directed):
    fitted = train(model, Problem(TIMED, X, directed), BRIEF, 0).fitted
    whole, kept = outputs(fitted, TIMED, X, directed), np.flatnonzero(TIMES <= 20 + 3)
    prefix = replace(TIMED, labels=1 - LABELS).subgraph(kept)
    served = TIMES[kept] <= 20
    assert np.allclose(outputs(fitted, prefix, X[kept], directed)[served], whole[kept][served], atol=1e-5)


@pytest.mark.parametrize("model", ["gcn_sep", "fsgnn", Typed])
def test_batches_hear_what_the_whole_graph_does(model):
    problem, settings = Problem(TIMED, X), replace(BRIEF, batch_size=64, fanout="-1")
    fitted, batch = train(model, problem, settings, 0).fitted, np.array([5, 0, 199, 42])
    whole = Forward(fitted.model, problem)().detach()
    assert np.allclose(fitted.logits(problem, LABELS), whole, atol=1e-4, rtol=1e-4)
    trainer = BatchTrainer(fitted.model, problem.stages(0), settings, find_model(model))
    torch.testing.assert_close(trainer.sampled_logits(batch), whole[batch], atol=1e-4, rtol=1e-4)


def test_the_first_node_is_heard_and_hears_no_one():
    graph = make_graph([(1, 0)], [0, 1], timeline=Timeline(np.array([0.0, 1.0])))
    assert Adjacency.from_graph(graph, False)["symmetric"].to_dense().tolist() == [[0, 0], [1, 0]]
    directed = Adjacency.from_graph(graph, True)
    assert not directed["mean"].to_dense().any() and directed["mean_reversed"].to_dense().tolist() == [[0, 0], [1, 0]]


def test_models_that_mix_all_nodes_are_refused_in_time():
    assert {name for name in NETWORKS if not MODELS[name].follows_time} == {"linkx", "polynormer"}
    with pytest.raises(HetnbError, match="later nodes"):
        check_memory(MODELS["polynormer"], Problem(TIMED, X), BRIEF, 2**30)


def leaking(peek):
    class Leak(torch.nn.Linear):
        def __init__(self, in_channels, out_channels):
            super().__init__(in_channels, out_channels)
            self.gate = torch.nn.Parameter(torch.zeros(()))  # shut until it is trained

        def forward(self, x, edge_index):
            return super().forward(x + self.gate * peek(x, edge_index))

    return Leak


@pytest.mark.parametrize(
    "peek",
    [
        lambda x, arcs: x.mean(0),
        lambda x, arcs: torch.bincount(arcs[0], minlength=len(x))[:, None],
        lambda x, arcs: torch.zeros_like(x).index_add(0, arcs[0], x[arcs[1]]),
    ],
)
def test_a_users_network_that_sees_the_future_is_refused(peek):
    learner = learner_of(find_model(leaking(peek)))
    learner.check(Problem(RELATED, X), BRIEF)
    with pytest.raises(HetnbError, match="once later nodes are added"):
        learner.check(Problem(TIMED, X), BRIEF)


@pytest.mark.parametrize("model", [GCN, GAT, partial(GraphSAGE, norm="batch_norm"), Typed])
def test_a_users_network_that_follows_time_is_accepted(model):
    assert learner_of(find_model(model)).check(Problem(TIMED, X), BRIEF) is None


@pytest.mark.parametrize("timeline", [None, Timeline(TIMES)])
def test_two_products_give_the_sum_over_keys(timeline):
    pairs = np.unique(np.column_stack([RNG.integers(NODES, size=400), RNG.geometric(0.3, 400)]), axis=0)
    given = "tags", NODES, timeline, Keys("tags", pairs, np.arange(99).astype(str)), True
    first, second = FactoredKeys(*given).factors()
    assert np.allclose(second @ (first @ X), KeyChannel(*given).sum(X), atol=1e-5)


@pytest.mark.parametrize("timed", [False, True])
def test_a_large_key_is_no_clique(timed):
    timeline = Timeline(np.arange(4096.0)) if timed else None
    graph = make_graph([], np.arange(4096) % 2, relations=[keys("all", np.zeros(4096, int))], timeline=timeline)
    (mean,), _ = means_along(Adjacency.from_graph(graph, True), (NetworkChannelSpec("all"),))
    assert sum(len(factor.values) for factor in mean.factors) < 4096 * (16 if timed else 5)


def planted(what):
    """Each node hears a node of each class, and only `what` tells which of the two has its own."""
    rng, nodes = np.random.default_rng(1), np.arange(NODES)
    x, same, other = np.zeros((NODES, 1), np.float32), LABELS + NODES, NODES + 1 - LABELS
    x = np.vstack([x, [[-1], [1]]]).astype(np.float32)
    arcs = [np.column_stack([hub, nodes]) for hub in (same, other)]
    weights = {"weight": [9.0, 1.0], "sign": [1.0, -1.0]}.get(what, [1.0, 1.0])
    columns = pd.DataFrame({"w": np.repeat(weights, NODES) * rng.uniform(0.9, 1.1, 2 * NODES)})
    relations = {
        "kind": [Events("a", arcs[0]), Events("b", arcs[1])],
        "direction": [Events("edges", np.vstack([arcs[0], arcs[1][:, ::-1]]))],
        "key": [keys("shop", np.r_[LABELS, 0, 1])],
    }.get(what, [Events("edges", np.vstack(arcs), columns, "w")])
    return Problem(make_graph([], np.r_[LABELS, -1, -1], relations=relations), x, directed=True)


@pytest.mark.parametrize("what", ["weight", "sign", "kind", "direction", "key"])
def test_sage_relations_reads_what_the_merged_graph_loses(what):
    settings = Settings(layers=1, hidden=16, epochs=40, dropout=0.0)
    assert train("sage_relations", planted(what), settings, 0).validation["accuracy"] == 1


def test_the_order_of_rows_is_not_taken_for_a_direction():
    def directions(arcs, asked=False):
        return [spec.direction for spec in EdgeSchema.of(make_graph(arcs, LABELS), asked).channels]

    by_row = np.sort(PAYS.arcs, axis=1)
    assert directions(by_row) == [""] and directions(PAYS.arcs) == directions(by_row, asked=True) == ["in", "out"]


def test_ratings_alone_are_enough_and_are_given_as_the_reason():
    disliked = np.bincount(RATES.arcs[RATES.weights < 0, 1], minlength=NODES) > 0
    problem = Problem(make_graph([], disliked, relations=[RATES, SHOP]), ONES, directed=True)
    trained = train("sage_relations", problem, Settings(layers=1, hidden=16, epochs=60), 0)
    assert trained.validation["accuracy"] > 0.9
    found = trained.fitted.contributions(problem, disliked, ["one"], np.arange(NODES), np.array([-1.0, 1.0]))
    assert max(found, key=lambda cause: found[cause].std()) == Cause("degree", relation="rates")


@pytest.mark.parametrize("model", ["sage_relations", Typed])
def test_a_saved_network_knows_its_relations_by_name(model, tmp_path):
    trained = train(model, Problem(RELATED, X), BRIEF, 0)
    trained.fitted.save(tmp_path)
    saved = learner_of(find_model(model)).load(tmp_path, BRIEF, 3, 2)
    assert np.allclose(outputs(saved, RELATED.with_relations([SUES, PAYS])), trained.logits, atol=1e-4)
    emptied, lacking = (RELATED.with_relations(its) for its in ([PAYS.take(np.full(NODES, -1)), SUES], [SUES]))
    assert np.allclose(outputs(saved, lacking), outputs(saved, emptied))
    assert not np.allclose(outputs(saved, lacking), trained.logits)
    with pytest.warns(HetnbWarning, match="without the relations shop"):
        assert np.allclose(outputs(saved, RELATED.with_relations([SHOP, PAYS, SUES])), trained.logits, atol=1e-4)


@pytest.mark.parametrize("model", [*NETWORKS, GCN, Typed])
def test_no_edges_and_no_columns(model):
    graph = make_graph([], LABELS)
    fitted = train(model, Problem(graph, ONES), BRIEF, 0).fitted
    if find_model(model).serves_new_nodes:
        assert np.allclose(outputs(fitted, graph.subgraph([0]), ONES[:1]), outputs(fitted, graph, ONES)[0], atol=1e-4)
    assert np.isfinite(outputs(fitted, graph, ONES)).all()


def test_an_optional_argument_is_given_only_where_there_are_relations():
    calls = []

    class Optional(GCN):
        def forward(self, x, edge_index, edge_weight=None):
            calls.append((edge_index, edge_weight))
            return super().forward(x, edge_index, edge_weight)

    train(Optional, Problem(plain := RELATED.with_arcs(RELATED.arcs), X), BRIEF, 0)
    assert calls[-1][1] is None and np.array_equal(calls[-1][0], plain.edge_index())
    train(Optional, Problem(RELATED, X, directed=True), BRIEF, 0)
    wanted = np.column_stack([np.vstack([PAYS.arcs, SUES.arcs]), np.r_[PAYS.weights, SUES.weights]])
    assert np.allclose(sorted(torch.vstack(calls[-1]).T.tolist()), sorted(wanted.tolist()))


def test_a_declaration_says_whether_relations_are_read():
    class Declines(GCN):
        uses_relations = False

    def built(in_channels, out_channels):
        return GCN(in_channels, 4, 2, out_channels)

    models = [GCN, GAT, Typed, built, GraphSAGE, Declines, lambda in_channels: GraphSAGE(in_channels, 2, 1)]
    assert [find_model(model).uses_relations for model in models] == [True] * 4 + [False] * 3


def test_a_network_that_cannot_take_negative_weights_sees_the_merged_graph():
    graph = make_graph([], LABELS, relations=[RATES])
    with pytest.warns(HetnbWarning, match="negative edge weights"):
        trained = train(GCN, Problem(graph, X), BRIEF, 0)
    assert np.array_equal(trained.logits, train(GCN, Problem(graph.with_arcs(graph.arcs), X), BRIEF, 0).logits)
