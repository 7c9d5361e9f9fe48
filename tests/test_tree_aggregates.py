"""Boosted trees on quantities, rich categories, relations and time, and on later tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hetnb.core.errors import HetnbError
from hetnb.core.graph import make_graph
from hetnb.core.relation import Events, Keys
from hetnb.core.splits import Splits
from hetnb.core.timeline import Timeline
from hetnb.models.learner import Cause
from hetnb.models.operators.channels import ArcChannel
from hetnb.models.problem import Problem, Raw
from hetnb.models.registry import find_model
from hetnb.models.settings import Settings
from hetnb.models.summaries.event_aggregates import edge_columns, event_aggregates
from hetnb.models.trees.design import take
from hetnb.training.train import learner_of, train


def problem_of(graph, categorical=(), **columns):
    x = np.column_stack(list(columns.values()) or [np.ones(graph.num_nodes)]).astype(np.float32)
    names = list(columns) or ["none"]
    return Problem(graph, np.nan_to_num(x), read_raw=lambda: Raw(x, names, np.isin(names, categorical)))


def graph_of(arcs, labels):
    "Its one split is in order: three fifths train."
    part = np.searchsorted([0.6, 0.8], np.arange(len(labels)) / len(labels), "right")[None]
    graph = make_graph(arcs, np.arange(len(labels)) % 2, splits=Splits(part == 0, part == 1, part == 2))
    if labels.dtype.kind == "f":
        return replace(graph, labels=labels, class_names=())
    return replace(graph, labels=labels.astype(np.int64), class_names=tuple(map(str, range(int(labels.max()) + 1))))


def keys_of(name, codes):
    return Keys(name, np.column_stack([np.arange(len(codes)), codes]), np.arange(codes.max() + 1).astype(str))


def cliques(groups):
    return np.argwhere(np.triu(groups[:, None] == groups, 1))


def settings_of(metric="accuracy", **options):
    return Settings(metric=metric, options=tuple(({"rounds": 60, "stop_after": 15} | options).items()))


def fit(model, problem, metric="accuracy", **options):
    return train(model, problem, settings_of(metric, **options), 0)


def held_out(problem, trained, metric="accuracy"):
    test = problem.graph.splits.test[0]
    return problem.graph.target.score(problem.graph.labels[test], trained.logits[test])[metric]


def reloaded(model, fitted, folder):
    fitted.save(folder)
    return learner_of(find_model(model)).load(folder, Settings(), 1, fitted.design.classes)


@pytest.mark.parametrize("metric", ["r2", "mae", "rmse"])
def test_a_quantity_is_read_from_the_neighbours_in_its_own_unit(metric, tmp_path):
    rng = np.random.default_rng(0)
    group, size = rng.integers(40, size=600), rng.normal(size=600)
    problem = problem_of(graph_of(cliques(group), 1e9 + size + 2 * rng.normal(size=40)[group]), size=size)
    alone, joined = (fit(model, problem, metric) for model in ("trees", "trees_graph"))
    assert held_out(problem, alone, "r2") < 0.4 and held_out(problem, joined, "r2") > 0.8
    loaded = reloaded("trees_graph", joined.fitted, tmp_path)
    assert np.array_equal(loaded.logits(replace(problem), problem.known(0)), joined.logits)


def test_mistyped_values_in_training_and_validation_do_not_wreck_a_quantity():
    rng = np.random.default_rng(0)
    size = rng.normal(size=600)
    price = np.exp(size / 2)
    price[[3, 400]] = 1e9
    problem = problem_of(graph_of(rng.integers(600, size=(1500, 2)), price), size=size)
    assert held_out(problem, fit("trees_graph", problem, "r2"), "r2") > 0.85


def test_a_quantity_that_is_nearly_always_zero_is_not_clipped_away():
    claims = np.where(np.arange(2000) % 250 == 0, 1000.0, 0.0)
    problem = problem_of(graph_of([], claims), crashed=claims > 0)
    assert held_out(problem, fit("trees", problem, "r2", leaf_size=2), "r2") > 0.9


def test_four_hundred_brands_of_twelve_nodes_are_learned_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    brand, good = rng.permutation(4800) % 400, rng.integers(2, size=400)
    problem = problem_of(graph_of([], good[brand]), ["brand"], brand=brand, noise=rng.normal(size=4800))
    trained = fit("trees", problem)
    assert held_out(problem, trained) > 0.97
    later = problem_of(graph_of([], good), ["brand"], brand=np.arange(400), noise=np.zeros(400))
    logits = reloaded("trees", trained.fitted, tmp_path).logits(later, np.full(400, -1))
    assert (logits.argmax(axis=1) == good).mean() > 0.97


def test_edges_that_repeat_a_postcode_add_nothing_and_stand_in_for_it():
    rng = np.random.default_rng(0)
    postcode, age = rng.integers(300, size=3000), rng.normal(size=3000)
    graph = graph_of(cliques(postcode), age + 1.5 * rng.normal(size=300)[postcode] + rng.logistic(size=3000) > 0)
    without, named = problem_of(graph, age=age), problem_of(graph, ["postcode"], age=age, postcode=postcode)
    neither, edges, column, both = (
        held_out(problem, fit(model, problem, "roc_auc"), "roc_auc")
        for problem in (without, named)
        for model in ("trees", "trees_graph")
    )
    assert column > neither + 0.05 and edges > column - 0.015 and both < column + 0.015


@pytest.mark.parametrize("model", ["trees_graph", "trees_relations"])
def test_a_large_group_does_not_give_a_nodes_label_away(model):
    rng = np.random.default_rng(0)
    group, age = rng.integers(3, size=500), rng.normal(size=500)
    graph = graph_of(cliques(group), age + rng.normal(size=500) / 2 > 0)
    graph = graph.with_relations([keys_of("town", group)]) if model == "trees_relations" else graph
    problem = problem_of(graph, age=age)
    assert held_out(problem, fit(model, problem)) > held_out(problem, fit("trees", problem)) - 0.04


def market(nodes=500, seed=0, timed=False):
    "The label is whether a node was paid much. Its device says nothing, and its tags and brand little."
    rng = np.random.default_rng(seed)
    arcs = rng.integers(nodes, size=(5 * nodes, 2))
    arcs = arcs[arcs[:, 0] != arcs[:, 1]]
    labels, times = rng.integers(2, size=nodes), np.sort(rng.integers(nodes // 3, size=nodes)).astype(float)
    table = {
        "amount": rng.normal(size=len(arcs)) + 3 * labels[arcs[:, 1]],
        "by": pd.Categorical(rng.choice(["card", "cash", None], len(arcs))),
    }
    when = times[arcs].max(axis=1) + rng.integers(20, size=len(arcs)) if timed else None
    tags = np.unique(rng.integers([nodes, 30], size=(2 * nodes, 2)), axis=0)
    relations = [
        Events("pays", arcs, pd.DataFrame(table), "amount", when),
        keys_of("device", rng.integers(50, size=nodes)),
        Keys("tags", tags, np.arange(30).astype(str)),
    ]
    graph = replace(graph_of([], labels), timeline=Timeline(times, 10, 12) if timed else None)
    columns = {
        "age": rng.normal(size=nodes),
        "brand": 2 * rng.integers(15, size=nodes) + (labels * rng.random(nodes) > 0.5),
    }
    return problem_of(graph.with_relations(relations), ["brand"], **columns)


def causes_of(trained, problem):
    return {cause for part in trained.fitted.design.column_groups(problem, problem.known(0)) for cause in part.causes}


def test_only_and_without_choose_what_is_read():
    problem = market()

    def read(**options):
        return {
            (cause.kind, cause.relation)
            for cause in causes_of(fit("trees_relations", problem, rounds=1, **options), problem)
        } - {("own", "")}

    assert read(only="edge columns") == {("degree", "pays"), ("edges", "pays")}
    assert read(only="pays") == {(kind, "pays") for kind in ("degree", "edges", "neighbours", "labels")}
    assert {relation for _, relation in read(without="pays")} == {"device", "tags"}
    assert read(only="tags", lookup=True) == {("degree", "tags"), ("labels", "tags")}
    assert np.array_equal(fit("trees_relations", problem, only="nothing").logits, fit("trees", problem).logits)
    everything, bare = (fit("trees_relations", problem, without=name) for name in ("", "edge columns"))
    assert held_out(problem, everything) > 0.95 > 0.85 > held_out(problem, bare)
    with pytest.raises(HetnbError, match="device"):
        learner_of(find_model("trees_relations")).check(problem, settings_of(only="devise"))


def test_relations_read_the_direction_of_plain_arcs():
    arcs = np.random.default_rng(0).integers(400, size=(1200, 2))
    problem = problem_of(
        graph_of(arcs, np.bincount(arcs[:, 0], minlength=400) > np.bincount(arcs[:, 1], minlength=400))
    )
    assert held_out(problem, fit("trees_relations", problem)) > 0.9


def test_edge_summaries_equal_those_of_pandas():
    (pays, *_), nodes = market(60).graph.relations, 70
    pays.columns.loc[::7, "amount"] = np.nan
    x, names = event_aggregates(ArcChannel("pays", nodes, None, pays, "in"), edge_columns(pays))
    amounts = pays.columns["amount"].groupby(pays.arcs[:, 1])
    expected = amounts.agg(["sum", "mean", "min", "max"]).assign(spread=amounts.std(ddof=0)).reindex(range(nodes))
    np.testing.assert_allclose(x[:, np.equal(names, "amount")], expected.fillna({"sum": 0}), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("timed", [False, True])
def test_a_later_graph_may_lack_relations_and_edge_columns(timed, tmp_path):
    problem, later = market(timed=timed), market(90, seed=1, timed=timed)
    trained = fit("trees_relations", problem)
    loaded = reloaded("trees_relations", trained.fitted, tmp_path)
    assert np.array_equal(loaded.logits(replace(problem), problem.known(0)), trained.logits)
    pays, device, _ = later.graph.relations
    empty = pays.take(np.full(90, -1))

    def scored(graph):
        return loaded.logits(replace(later, graph=graph), np.full(90, -1))

    assert np.array_equal(*(scored(later.graph.with_relations(its)) for its in ([device], [empty, device])))
    assert np.isfinite(scored(later.graph.with_relations([replace(pays, columns=None, weight=None)]))).all()
    assert np.isfinite(scored(replace(later.graph.with_arcs([]), timeline=None))).all()


@pytest.mark.parametrize("quantity", [False, True])
@pytest.mark.parametrize(
    ("model", "directed"), [("trees", False), ("trees_graph", False), ("trees_graph", True), ("trees_relations", False)]
)
def test_in_time_no_column_of_a_row_depends_on_what_came_later(model, directed, quantity):
    problem = market(150, timed=True)
    graph, raw = problem.graph, problem.raw
    if quantity:
        graph = replace(graph, labels=np.random.default_rng(0).lognormal(size=150), class_names=())
        problem = replace(problem, graph=graph)
    settings = replace(settings_of("r2" if quantity else "accuracy", rounds=1, structure=True), directed=directed)
    design, times = train(model, problem, settings, 0).fitted.design, graph.timeline.times
    whole = take(design.column_groups(problem, graph.labels), np.arange(150))
    for node in (40, 89, 95, 130):
        (kept,) = np.nonzero(times <= times[node] + 10)
        then = Problem(graph.subgraph(kept), raw.x[kept], read_raw=lambda kept=kept: raw._replace(x=raw.x[kept]))
        arrived = graph.target.only(graph.labels, times + 12 <= times[node] + 10)[kept]
        np.testing.assert_allclose(
            take(design.column_groups(then, arrived), np.array([node]))[0], whole[node], 1e-5, 1e-6
        )


@pytest.mark.parametrize("model", ["trees", "trees_relations"])
def test_the_latest_labels_follow_a_risk_that_changes(model):
    rng = np.random.default_rng(0)
    circle, times = rng.integers(20, size=2000), np.arange(2000.0)
    graph = replace(
        graph_of([], rng.integers(2, size=(20, 6))[circle, np.arange(2000) // 340]), timeline=Timeline(times)
    )
    if model == "trees":
        problem = problem_of(graph, ["circle"], circle=circle)
    else:
        problem = problem_of(graph.with_relations([keys_of("circle", circle)]))
    assert held_out(problem, fit(model, problem)) > 0.85


def test_a_blank_age_scores_as_a_typical_one(tmp_path):
    age = np.random.default_rng(0).uniform(18, 70, 500)
    fitted = reloaded("trees", fit("trees", problem_of(graph_of([], age < 25), age=age)).fitted, tmp_path)
    later = problem_of(graph_of([], np.arange(10) % 2), age=[np.nan, np.median(age), 20, *age[:7]])
    blank, typical, young = np.exp(fitted.logits(later, np.full(10, -1)))[:3, 1]
    assert blank == pytest.approx(typical, abs=0.01) and typical < 0.1 < 0.9 < young


@pytest.mark.parametrize("common", [0, 1])
def test_a_node_with_no_labelled_neighbour_scores_near_the_base_rate(common):
    group = np.arange(600) % 30
    labels = np.where(group % 5 == 0, 1 - common, common)
    problem = problem_of(graph_of(cliques(group), labels))
    fitted, known = fit("trees_graph", problem).fitted, np.where(group == 7, -1, problem.known(0))
    chances = np.exp(fitted.logits(problem, known))[:, 1 - common]
    assert np.allclose(chances[group == 7], 0.2, atol=0.06) and chances[group == 5].min() > 0.9


def test_with_random_cuts_the_saved_round_is_the_one_that_validation_chose(monkeypatch):
    from hetnb.models.trees.boosting import ValidationMetric

    rng, seen, judge = np.random.default_rng(0), [], ValidationMetric.__call__
    size = rng.lognormal(sigma=2, size=200)
    problem = problem_of(graph_of([], np.log(size) + rng.normal(size=200)), size=size)
    monkeypatch.setattr(ValidationMetric, "__call__", lambda *given: seen.append(judge(*given)) or seen[-1])
    trained = fit("trees", problem, "r2", random_cuts=True, leaf_size=100, rate=0.5, rounds=200, stop_after=200)
    assert trained.fitted.booster.current_iteration() < seen.index(max(seen)) + 1  # some rounds were empty
    assert trained.validation["r2"] == pytest.approx(max(seen)[0], abs=1e-6)


def test_a_refit_keeps_the_rounds_and_learns_from_every_label():
    brand = np.arange(1000) // 2 % 20 + 20 * (np.arange(1000) >= 600)  # half the brands are new after training
    problem = problem_of(graph_of([], brand % 2), ["brand"], brand=brand)
    measured, learner = fit("trees", problem).fitted, learner_of(find_model("trees"))
    again = learner.refit(problem.whole(), measured, settings_of(), 0, lambda: None)
    assert again.booster.current_iteration() == measured.booster.current_iteration()
    before, after = (
        each.logits(problem, problem.graph.labels).argmax(axis=1) == brand % 2 for each in (measured, again)
    )
    assert before[600:].mean() < 0.6 and after.all()


@pytest.mark.parametrize("kind", ["two classes", "three classes", "quantity"])
def test_contributions_find_the_planted_cause_and_add_up(kind):
    problem = market()
    paid = problem.graph.labels
    labels = {"two classes": paid, "three classes": paid * (1 + np.arange(500) % 2), "quantity": 1000.0 * paid}[kind]
    graph = graph_of([], labels).with_relations(problem.graph.relations)
    problem, nodes = replace(problem, graph=graph), np.arange(400, 500)
    trained = fit("trees_relations", problem, graph.target.scores[0])
    toward = np.tile([-1, 1, 0][: graph.target.width], (100, 1))
    causes = trained.fitted.contributions(problem, problem.known(0), [], nodes, toward)
    assert max(causes, key=lambda cause: np.abs(causes[cause]).sum()) == Cause("edges", "amount", "pays")
    moved = (trained.logits[nodes] * toward).sum(axis=1)
    typical = moved - sum(causes.values())
    assert np.median(np.abs(typical - np.median(typical))) < 1e-4 * np.ptp(moved)
