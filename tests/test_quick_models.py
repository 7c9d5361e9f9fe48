"""Linear models, propagation, smoothing and nearest rows, on quantities, rich categories, relations and time."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from hetnb.core.errors import HetnbError
from hetnb.core.graph import make_graph
from hetnb.core.relation import Events, Keys
from hetnb.core.splits import Splits
from hetnb.core.timeline import Timeline
from hetnb.embeddings.fitted import fit_encoder
from hetnb.models.learner import Cause
from hetnb.models.problem import Problem
from hetnb.models.propagation.smoothers import ResidualSmoother, base_predictions
from hetnb.models.registry import configure, find_model, list_models
from hetnb.models.settings import Settings
from hetnb.training.train import learner_of, train

ALONE = ["linear", "knn"]
HEARING = ["linear_graph", "label_propagation", "correct_smooth", "linear_relations", "propagation_relations"]
MODELS = [*ALONE, *HEARING, "linear_adjacency", "correct_smooth@base=linear_graph"]
TASKS = ["classification", "regression"]
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::hetnb.HetnbWarning")


def configured(model, problem, **settings):
    spec, metric = find_model(model), problem.graph.target.scores[0]
    given = {name: values[0] for name, values in spec.given.items()}
    return spec, configure(spec, Settings(**{"metric": metric} | settings), given)


def run(model, problem, **settings):
    spec, settings = configured(model, problem, **settings)
    return train(spec, problem, settings, 0)


def score(problem, logits, metric=None):
    graph, test = problem.graph, problem.graph.splits.test[0]
    return graph.target.score(graph.labels[test], logits[test])[metric or graph.target.scores[0]]


def scored(model, problem, metric=None):
    return score(problem, run(model, problem).logits, metric)


def keys(name, codes):
    return Keys(
        name, np.column_stack([np.arange(len(codes)), codes]), np.arange(codes.max() + 1).astype(str).astype(object)
    )


def circles(task, nodes=400, related=False, timed=False):
    """The label is the first feature plus a hidden effect of the node's circle, within which most edges run."""
    rng = np.random.default_rng(5)
    circle, x = rng.integers(20, size=nodes), rng.normal(size=(nodes, 3)).astype(np.float32)
    y = x[:, 0] + 1.5 * rng.normal(size=20)[circle] + 0.3 * rng.normal(size=nodes)
    arcs = rng.integers(nodes, size=(80 * nodes, 2))
    arcs = arcs[(circle[arcs[:, 0]] == circle[arcs[:, 1]]) & (arcs[:, 0] != arcs[:, 1])]
    times, more = np.arange(nodes) // 4 * 1.0, {}
    if related:
        amounts = pd.DataFrame({"amount": rng.normal(1, 1, len(arcs))})
        when = times[arcs].max(axis=1) + rng.integers(5, size=len(arcs)) if timed else None
        more["relations"] = [Events("pays", arcs, amounts, "amount", when), keys("circle", circle)]
    if timed:
        periods = np.searchsorted([0.6 * nodes, 0.8 * nodes], np.arange(nodes), "right")
        splits = Splits(*(periods[None] == part for part in range(3)))
        more |= {"timeline": Timeline(times, 2, 3), "splits": replace(splits, inductive=True, periods=periods)}
    labels = 1e6 + 50 * y if task == "regression" else y > np.median(y)
    return Problem(make_graph(arcs, labels, task=task, **more), x)


def of_table(columns, labels, **more):
    graph = make_graph([], labels, columns=pd.DataFrame(columns), **more)
    encoder = fit_encoder(graph, "table")
    return Problem(graph, encoder.transform(graph), read_raw=partial(encoder.raw, graph)), encoder


@pytest.mark.parametrize("model", [*MODELS, "correct_smooth@base=trees"])
@pytest.mark.parametrize("task", TASKS)
def test_it_learns_saves_refits_and_explains(model, task, tmp_path):
    problem, names = circles(task, related="relations" in model), ["cause", "noise", "noise"]
    problem.read_raw = lambda: (problem.features, names, np.zeros(3, bool))
    (spec, settings), graph, known = configured(model, problem), problem.graph, problem.known(0)
    trained, learner, width = run(model, problem), learner_of(spec), graph.target.width
    sees_both = spec.uses_graph and spec.uses_features and model != "linear_adjacency"
    floors = {"regression": (0.15, 0.75), "classification": (0.55, 0.75)}[task]
    assert score(problem, trained.logits) > floors[sees_both]

    trained.fitted.save(tmp_path)
    loaded = learner.load(tmp_path, settings, 3, width)
    assert np.array_equal(loaded.logits(replace(problem), known), trained.logits)
    assert sum(learner.memory(problem, settings).values()) > 0

    refitted = learner.refit(problem.whole(), loaded, settings, 0, lambda: None)
    assert score(problem, refitted.logits(problem, graph.labels)) > score(problem, trained.logits) - 0.08
    (again := tmp_path / "refitted").mkdir()
    refitted.save(again)
    assert any(file.read_bytes() != (tmp_path / file.name).read_bytes() for file in again.iterdir())

    nodes = np.flatnonzero(graph.splits.test[0])
    toward = np.tile([-1.0, 1.0][-width:], (len(nodes), 1))
    causes = loaded.contributions(problem, known, names, nodes, toward)
    assert np.corrcoef(sum(causes.values()), (trained.logits[nodes] * toward).sum(axis=1))[0, 1] > 0.8
    if spec.uses_features:
        assert np.abs(causes[Cause("own", "cause")]).mean() > 2 * np.abs(causes.get(Cause("own", "noise"), 0)).mean()
    shuffled = {name: score(problem, its) for name, its in loaded.shuffled(problem, known, names)}
    assert min(shuffled.values()) < score(problem, trained.logits) - 0.03


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("task", "directed"), [("classification", False), ("regression", True)])
def test_in_time_nothing_later_bears_on_a_node(model, task, directed):
    problem = circles(task, related=True, timed=True)
    model += "@correct=0.5@smooth=0.5" * (model == "correct_smooth")
    graph, times, trained = problem.graph, problem.graph.timeline.times, run(model, problem, directed=directed)
    now, kept = times == 90, np.flatnonzero(times <= 92)
    served = graph.subgraph(kept)
    unknown = graph.target.only(served.labels, times[kept] + 3 <= 92)
    logits = trained.fitted.logits(Problem(served, problem.features[kept]), unknown)
    np.testing.assert_allclose(logits[now[kept]], trained.logits[now], rtol=1e-9, atol=1e-3)
    if find_model(model).name in HEARING and "base" not in model:
        changed = np.where(graph.splits.train[0], graph.labels, graph.labels[::-1])  # later labels are heard too
        assert not np.allclose(trained.fitted.logits(problem, changed), trained.logits, rtol=1e-9, atol=1e-3)
    other = np.where(graph.splits.test[0], graph.labels[::-1], graph.labels)
    blind = run(model, replace(problem, graph=replace(graph, labels=other)), directed=directed).fitted
    assert np.array_equal(blind.logits(problem, graph.labels), trained.logits)


@pytest.mark.parametrize("model", HEARING)
def test_a_quantity_never_hears_its_own_label(model):
    problem = circles("regression", related=True)
    fitted, known = run(model, problem).fitted, problem.known(0)
    node = np.flatnonzero(~np.isnan(known))[0]
    before, after = (fitted.logits(problem, known + by * (np.arange(400) == node)) for by in (0, 80))
    assert before[node] == after[node] and not np.array_equal(before, after)


@pytest.mark.parametrize("model", MODELS)
def test_a_constant_column_and_no_edges_give_the_mean(model):
    graph = make_graph([], np.random.default_rng(0).normal(7, 1, 40), task="regression")
    logits = run(model, Problem(graph, np.ones((40, 1), np.float32))).logits
    assert np.ptp(logits) < 1e-6 and abs(logits[0, 0] - 7) < 0.6


@pytest.mark.parametrize("model", ["linear", "knn", "correct_smooth"])
def test_a_wild_label_and_a_wild_value_do_no_harm(model):
    problem = circles("regression")
    graph, x, rows = problem.graph, problem.features.copy(), problem.stages(0)[0].rows
    x[rows[1], 0], labels = 1e12, np.where(np.arange(400) == rows[0], 1e12, graph.labels)
    assert scored(model, Problem(replace(graph, labels=labels), x)) > scored(model, problem) - 0.08


def test_a_product_of_skewed_columns_is_learned():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(1500, 3)).astype(np.float32)
    problem = Problem(make_graph([], x.prod(axis=1) ** 0.5 * rng.lognormal(0, 0.1, 1500), task="regression"), x)
    trained = run("linear", problem)
    assert trained.fitted.choices.family.name == "log-linear" and score(problem, trained.logits) > 0.85


def test_mae_asks_for_the_median():
    labels = np.random.default_rng(0).exponential(size=2000) - 5
    problem = Problem(make_graph([], labels, task="regression"), np.ones((2000, 1), np.float32))
    by_mae, by_r2 = (run("linear", problem, metric=metric).logits[0, 0] for metric in ("mae", "r2"))
    assert abs(by_mae - np.median(labels)) < 0.06 and abs(by_r2 - labels.mean()) < 0.08


def test_spread_residuals_solve_jia_and_bensons_equation():
    problem = circles("regression", 120)
    known, zeros = problem.known(0) - 1e6, np.zeros((120, 1))
    guesses, u = base_predictions(problem, False, zeros, zeros), np.isnan(known)
    g = np.eye(120) - 0.8 * guesses.hop.toarray()
    found = ResidualSmoother(0.8, 0, 100, (-np.inf, np.inf)).outputs(guesses, known)[u, 0]
    np.testing.assert_allclose(found, -np.linalg.solve(g[u][:, u], g[u][:, ~u] @ known[~u]), atol=1e-3)


def test_residuals_are_not_spread_along_random_edges():
    problem = circles("regression")
    problem = replace(problem, graph=problem.graph.with_arcs(np.random.default_rng(1).integers(400, size=(1500, 2))))
    assert run("correct_smooth", problem).fitted.smoothing.smoother.gain == 0


def test_propagation_learns_that_neighbours_values_are_opposed():
    nodes = np.arange(300)
    ring = make_graph(np.column_stack([nodes, np.roll(nodes, 1)]), (-1.0) ** nodes, task="regression")
    assert scored("label_propagation@rule=learned", Problem(ring, np.ones((300, 1), np.float32))) > 0.7


def test_a_postcode_is_worth_as_much_as_the_edges_within_it():
    rng = np.random.default_rng(0)
    code, age = rng.integers(300, size=3000), rng.normal(size=3000)
    labels = 1.5 * rng.normal(size=300)[code] + age + rng.logistic(size=3000) > 0
    problem, _ = of_table({"postcode": pd.Categorical(code.astype(str)), "age": age}, labels)
    joined = replace(problem, graph=problem.graph.with_arcs(np.argwhere(code[:, None] == code)))
    alone = scored("linear", problem, "roc_auc")
    assert alone > 0.77 and alone > max(scored(model, joined, "roc_auc") for model in HEARING[:3]) - 0.01


@pytest.mark.parametrize("model", ALONE)
def test_a_gap_that_training_never_had_is_a_typical_value(model):
    age = np.random.default_rng(0).uniform(18, 80, 400)
    problem, encoder = of_table({"age": age}, age < 25)
    later = make_graph([], [0, 1], columns=pd.DataFrame({"age": [np.nan, np.median(age)]}))
    later = Problem(later, encoder.transform(later), read_raw=partial(encoder.raw, later))
    blank, typical = np.exp(run(model, problem).fitted.logits(later, np.full(2, -1)))[:, 1]
    assert blank < 0.1 and abs(blank - typical) < 0.02


@pytest.mark.parametrize("model", HEARING)
def test_a_node_that_hears_nothing_is_typical(model):
    problem = circles("regression", related=True)
    alone = Problem(problem.graph.subgraph([0]), np.zeros((1, 3), np.float32))
    guess = run(model, problem).fitted.logits(alone, np.array([np.nan]))[0, 0]
    assert abs(guess - problem.graph.labels.mean()) < 0.3 * problem.graph.labels.std()


def test_a_large_key_does_not_give_away_a_label():
    rng = np.random.default_rng(0)
    labels, key = rng.integers(2, size=600), rng.integers(3, size=600)
    x = (labels + rng.normal(size=600)).astype(np.float32)[:, None]
    problem = Problem(make_graph([], labels, relations=[keys("key", key)]), x)
    trained, rows = run("linear_relations", problem), problem.stages(0)[0].rows
    assert (trained.logits.argmax(axis=1) == labels)[rows].mean() < 0.76
    assert score(problem, trained.logits, "roc_auc") > scored("linear", problem, "roc_auc") - 0.02


def ratings():
    """Friends share a side, and foes do not. Without the sign, the edges are random."""
    rng = np.random.default_rng(0)
    labels, arcs = rng.integers(2, size=500), rng.integers(500, size=(2500, 2))
    arcs = arcs[arcs[:, 0] != arcs[:, 1]]
    trust = pd.DataFrame({"trust": np.where(labels[arcs[:, 0]] == labels[arcs[:, 1]], 3.0, -3.0)})
    relations = [Events("rates", arcs, trust, "trust"), keys("town", rng.integers(30, size=500))]
    return Problem(make_graph([], labels, relations=relations), np.ones((500, 1), np.float32))


@pytest.mark.parametrize(
    ("model", "helped"),
    [
        ("propagation_relations", True),
        ("linear_relations", True),
        ("linear_relations@without=town", True),
        ("linear_relations@without=edge columns", False),
        ("linear_relations@without=rates", False),
        ("linear_relations@only=town", False),
        ("label_propagation", False),
    ],
)
def test_negative_weights_are_heard(model, helped):
    found = scored(model, ratings(), "accuracy")
    assert found > 0.95 if helped else found < 0.65


def test_edge_columns_alone_are_a_nodes_own_events():
    rng = np.random.default_rng(0)
    labels, payer = rng.integers(2, size=300), np.arange(300).repeat(4)
    amounts = pd.DataFrame({"amount": rng.lognormal(2 * labels[payer])})
    events = Events("pays", np.column_stack([payer, (payer + rng.integers(1, 300, 1200)) % 300]), amounts)
    problem = Problem(make_graph([], labels, relations=[events]), np.ones((300, 1), np.float32))
    trained = run("linear_relations@only=edge columns", problem)
    assert score(problem, trained.logits) > 0.9 > 0.7 > scored("linear_relations@only=pays", problem)
    causes = trained.fitted.contributions(problem, problem.known(0), ["one"], np.arange(5), np.tile([-1, 1], (5, 1)))
    assert max(causes, key=lambda cause: np.abs(causes[cause]).sum()) == Cause("edges", "amount", "pays")


def test_only_nothing_is_the_model_without_edges():
    problem = circles("regression", related=True)
    assert np.array_equal(run("linear_relations@only=nothing", problem).logits, run("linear", problem).logits)
    spec, settings = configured("linear_relations@only=circles", problem)
    with pytest.raises(HetnbError, match="circle"):
        learner_of(spec).check(problem, settings)


def test_a_lookup_reads_no_other_rows_features():
    problem = circles("regression", related=True)
    trained, first = run("linear_relations@only=circle@lookup=true", problem), np.arange(400) == 0
    changed = replace(problem, features=problem.features + 2 * np.float32(~first[:, None]))
    assert trained.fitted.logits(changed, problem.known(0))[0] == pytest.approx(trained.logits[0], abs=1e-3)
    assert score(problem, trained.logits) > 0.85


@pytest.mark.parametrize("model", ["linear_relations", "propagation_relations"])
def test_a_relation_that_a_later_graph_lacks_is_empty(model):
    problem = circles("classification", related=True)
    fitted, (pays, circle) = run(model, problem).fitted, problem.graph.relations
    for kept, gone in [(pays, circle), (circle, pays)]:
        lacking, empty = (problem.graph.with_relations(its) for its in ([kept], [kept, gone.take(np.full(400, -1))]))
        first, second = (fitted.logits(Problem(its, problem.features), problem.known(0)) for its in (lacking, empty))
        assert np.array_equal(first, second) and np.isfinite(first).all()
        assert not np.allclose(first, fitted.logits(problem, problem.known(0)))


def test_nearest_rows_keep_a_bounded_sample():
    fitted = run("knn@rows=50@k=80", circles("classification")).fitted
    assert len(fitted.points) == fitted.choices.k == 50


def test_every_listed_default_can_be_typed():
    for model, options in list_models()[["model", "options"]].to_numpy():
        for option in (its for its in options.split(", ") if "=" in its):
            spec, name = find_model(f"{model}@{option}"), option.split("=")[0]
            assert spec.given[name] == (spec.options[name].default,)
    with pytest.raises(HetnbError, match="cannot be 'None'"):
        find_model("knn@rows=None")
