"""The linear models, and Correct & Smooth."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

import hetnb
from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.graph import make_graph
from hetnb.core.splits import Splits
from hetnb.models.linear import vocabulary
from hetnb.models.problem import Problem
from hetnb.models.registry import find_model
from hetnb.models.settings import Settings
from hetnb.training.train import learner_of, train

MODELS = ["linear", "linear_graph", "linear_adjacency", "correct_smooth", "linear_relations"]
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::hetnb.HetnbWarning")


def pages(nodes=300, classes=3, sparse=False, seed=0):
    """Features that say something of the label, and edges that mostly join one class."""
    rng = np.random.default_rng(seed)
    labels, edges = rng.integers(classes, size=nodes), rng.integers(nodes, size=(10 * nodes, 2))
    edges = edges[(labels[edges[:, 0]] == labels[edges[:, 1]]) | (rng.random(len(edges)) < 0.1)]
    typical = np.arange(200 if sparse else 6) % classes == labels[:, None]
    x = rng.random(typical.shape) < 0.02 + 0.04 * typical if sparse else typical + rng.normal(size=typical.shape)
    return Problem(make_graph(edges, labels), (sp.csr_array if sparse else np.asarray)(x.astype(np.float32)))


def fans(count=600, ids=None):
    """Each fan follows five of 40 accounts, which decide the label. A larger count only adds fans."""
    followed = np.random.default_rng(0).random((count, 40)).argsort(axis=1)[:, :5]
    labels = np.concatenate([np.full(40, -1), (followed % 2 == 0).sum(axis=1) > 2])
    arcs = np.column_stack([np.arange(40, 40 + count).repeat(5), followed.ravel()])
    return Problem(make_graph(arcs, labels, node_ids=ids), np.ones((40 + count, 1), np.float32))


def with_options(**options):
    return Settings(options=tuple(options.items()))


def accuracy(problem, logits):
    return (logits.argmax(axis=1) == problem.graph.labels)[problem.graph.splits.test[0]].mean()


def reloaded(model, fitted, folder, classes):
    fitted.save(folder)
    return learner_of(find_model(model)).load(folder, Settings(), 1, classes)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("class_weight", ["none", "balanced"])
def test_a_fixed_penalty_gives_scikit_learns_answer(classes, class_weight):
    problem = pages(classes=classes)
    problem = replace(problem, features=problem.features * np.float32([1, 10, 100, 0.01, 1, 1]) + 5)
    settings = replace(with_options(penalty=3.0, curves=False), class_weight=class_weight)
    x, stage = problem.features, problem.stages(0)[0]
    z = (x - x[stage.rows].mean(axis=0)) / x[stage.rows].std(axis=0) / 6**0.5
    peer = LogisticRegression(C=(2 if classes == 2 else 1) / 3, class_weight={"balanced": "balanced"}.get(class_weight))
    expected = peer.fit(z[stage.rows], stage.labels).predict_proba(z)
    np.testing.assert_allclose(np.exp(train("linear", problem, settings, 0).logits), expected, atol=0.01)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("sparse", "classes", "directed"), [(False, 3, False), (True, 2, True), (True, 3, False)])
def test_a_saved_model_is_the_same_and_gives_probabilities(model, sparse, classes, directed, tmp_path):
    problem = pages(classes=classes, sparse=sparse)
    trained = train(model, problem, Settings(directed=directed), 0)
    loaded = reloaded(model, trained.fitted, tmp_path, classes)
    assert np.array_equal(loaded.logits(replace(problem), problem.known(0)), trained.logits)
    assert accuracy(problem, trained.logits) > (0.55 if model == "linear" else 0.8)
    np.testing.assert_allclose(np.exp(trained.logits).sum(axis=1), 1, atol=1e-5)
    assert np.isfinite(loaded.logits(problem, np.full(300, -1))).all()
    with pytest.raises(HetnbError, match="columns"):
        loaded.logits(replace(problem, features=problem.features[:, :2]), problem.known(0))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("linear_adjacency", "linear"),
        ("correct_smooth", "smoothing"),
        ("correct_smooth", "fold3.linear"),
        ("knn", "nearest"),
    ],
)
def test_a_cut_or_foreign_file_is_refused(model, name, tmp_path):
    path, files = tmp_path / f"{name}.safetensors", []
    for classes in (2, 3):
        train(model, pages(60, classes), Settings(), 0).fitted.save(tmp_path)
        files.append(path.read_bytes())
    foreign, whole = files
    for damaged in [b"", b"{}", whole[: len(whole) // 2], whole[:-1] + b"\x07", foreign, None]:
        path.unlink() if damaged is None else path.write_bytes(damaged)
        with pytest.raises(HetnbError, match="Save the model again"):
            learner_of(find_model(model)).load(tmp_path, Settings(), 1, 3)


@pytest.mark.parametrize("model", MODELS)
def test_test_labels_change_nothing(model):
    problem, ticks = pages(), []
    graph = problem.graph
    other = replace(graph, labels=np.where(graph.splits.test[0], (graph.labels + 1) % 3, graph.labels))
    logits = train(model, problem, Settings(), 0, tick=lambda: ticks.append(1)).logits
    assert np.array_equal(logits, train(model, replace(problem, graph=other), Settings(), 0).logits)
    assert len(ticks) >= 20 and sum(learner_of(find_model(model)).memory(problem, Settings()).values()) > 0


@pytest.mark.parametrize("model", MODELS)
def test_a_known_node_is_predicted_without_its_label(model):
    problem = pages()
    fitted, known = train(model, problem, Settings(), 0).fitted, problem.known(0)
    before = fitted.logits(problem, known)
    for node in np.flatnonzero(known >= 0)[:5]:
        after = fitted.logits(problem, np.where(np.arange(300) == node, (known + 1) % 3, known))
        assert np.array_equal(after[node], before[node])
    changed = fitted.logits(problem, np.where(known < 0, -1, (known + 1) % 3))
    assert np.array_equal(changed, before) != find_model(model).uses_labels


@pytest.mark.parametrize("model", MODELS)
def test_an_inductive_fit_sees_no_test_node(model):
    problem = pages()
    graph = replace(problem.graph, splits=replace(problem.graph.splits, inductive=True))
    test = graph.splits.test[0]
    other = Problem(graph.with_arcs(graph.arcs[~test[graph.arcs].any(axis=1)]), problem.features + 9 * test[:, None])
    problem, other = replace(problem, graph=graph), replace(other, features=other.features.astype(np.float32))
    first, second = (train(model, each, Settings(), 0).fitted for each in (problem, other))
    assert np.array_equal(first.logits(problem, problem.known(0)), second.logits(problem, problem.known(0)))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("x", [np.full((30, 1), 0.1), sp.csr_array((30, 70))], ids=["constant", "zeros"])
def test_without_evidence_the_answer_is_the_prior(model, x):
    labels = np.array([0] * 14 + [2] * 5 + [3] + [0, 1, 2, 3, 0] * 2)  # one node of class 3 trains, and none of class 1
    part = np.repeat([0, 1, 2], [20, 5, 5])[None]
    problem = Problem(make_graph([], labels, splits=Splits(part == 0, part == 1, part == 2)), x.astype(np.float32))
    options = (("correct", 0.0), ("smooth", 0.0)) if model == "correct_smooth" else ()
    for class_weight, prior in [("none", [0.7, 0, 0.25, 0.05]), ("balanced", [1 / 3, 0, 1 / 3, 1 / 3])]:
        logits = train(model, problem, Settings(class_weight=class_weight, options=options), 0).logits
        slack = 0.07 if model == "correct_smooth" else 0.01  # one of its five fits lacks class 3
        np.testing.assert_allclose(np.exp(logits), np.tile(prior, (30, 1)), atol=slack)
        assert np.isfinite(train(model, problem, Settings(class_weight=class_weight), 0).logits).all()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("in_validation", [0, 1])
def test_training_may_hold_one_class(model, in_validation):
    part = np.repeat([0, 1, 2], 10)[None]
    graph = make_graph([(0, 15)], np.repeat([0, in_validation, 1], 10), splits=Splits(part == 0, part == 1, part == 2))
    logits = train(model, Problem(graph, np.arange(30, dtype=np.float32)[:, None]), Settings(), 0).logits
    assert not logits.argmax(axis=1).any()


def test_dense_and_sparse_storage_give_the_same_model():
    problem = pages(sparse=True)
    other = replace(problem, features=problem.features.toarray())
    assert np.array_equal(*(train("linear_graph", each, Settings(), 0).logits for each in (problem, other)))


def test_linear_reads_no_edge():
    problem = pages()
    other = replace(problem, graph=problem.graph.with_arcs([]))
    assert np.array_equal(*(train("linear", each, Settings(), 0).logits for each in (problem, other)))


@pytest.mark.parametrize("model", MODELS)
def test_a_sample_of_rows_is_drawn_by_the_seed(model):
    first, again, second = (train(model, pages(), with_options(rows=90), 0, seed).logits for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, second) and accuracy(pages(), first) > 0.5


def test_directions_are_followed_when_asked():
    arcs = np.random.default_rng(0).integers(400, size=(1200, 2))
    labels = np.bincount(arcs[:, 0], minlength=400) > np.bincount(arcs[:, 1], minlength=400)
    problem = Problem(make_graph(arcs, labels), np.ones((400, 1), np.float32))
    plain, directed = (train("linear_graph", problem, Settings(directed=way), 0).logits for way in (False, True))
    assert accuracy(problem, plain) < 0.7 < 0.85 < accuracy(problem, directed)


def test_weights_by_id_score_new_nodes_in_any_order(tmp_path):
    fitted = reloaded("linear_adjacency", train("linear_adjacency", fans(), Settings(), 0).fitted, tmp_path, 2)
    later, order = fans(900), np.random.default_rng(0).permutation(940)
    logits = fitted.logits(later, np.full(940, -1))
    assert (logits.argmax(axis=1) == later.graph.labels)[640:].mean() > 0.95
    shuffled = Problem(later.graph.subgraph(order), later.features)
    np.testing.assert_allclose(fitted.logits(shuffled, np.full(940, -1)), logits[order], atol=1e-3)


def test_weights_by_id_are_left_out_on_an_unrelated_graph():
    problem = fans()
    fitted = train("linear_adjacency", problem, Settings(), 0).fitted
    rewired = replace(problem, graph=problem.graph.with_arcs(np.random.default_rng(1).integers(640, size=(3000, 2))))
    renamed = Problem(replace(rewired.graph, node_ids=tuple(f"n{at}" for at in range(640))), problem.features)
    with pytest.warns(HetnbWarning, match="but not its edges"):
        logits = fitted.logits(rewired, np.full(640, -1))
    with pytest.warns(HetnbWarning, match="no id"):
        assert np.array_equal(logits, fitted.logits(renamed, np.full(640, -1)))
    with pytest.warns(HetnbWarning, match="but not its edges"):  # too small to hold both ends of any old edge
        fitted.logits(pages_of_ones(30), np.full(30, -1))
    train("linear_adjacency", rewired, Settings(), 0)  # a control trains on the graph that it scores: no warning


def pages_of_ones(nodes):
    return replace(pages(nodes, classes=2), features=np.ones((nodes, 1), np.float32))


def test_named_accounts_are_recognised_without_the_old_fans():
    names = [f"user {at}" for at in range(940)]
    fitted = train("linear_adjacency", fans(ids=names[:640]), Settings(), 0).fitted
    graph = fans(900, names).graph.subgraph(np.r_[:40, 640:940])
    logits = fitted.logits(Problem(graph, np.ones((340, 1), np.float32)), np.full(340, -1))
    assert (logits.argmax(axis=1) == graph.labels)[40:].mean() > 0.95


def test_the_most_linked_nodes_keep_their_weights(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_WEIGHTED", 40)
    assert vocabulary.fit_vocabulary(fans(), np.arange(640)).weighted.tolist() == list(range(40))


def test_smoothing_is_turned_off_where_neighbours_disagree():
    problem = pages(900)
    labels, edges = problem.graph.labels, np.random.default_rng(1).integers(900, size=(9000, 2))
    problem = replace(problem, graph=problem.graph.with_arcs(edges[labels[edges[:, 0]] != labels[edges[:, 1]]]))
    trained = train("correct_smooth", problem, Settings(), 0)
    assert np.array_equal(trained.logits, trained.fitted.base.logits(problem, problem.known(0)))


def test_on_cora(real_data):
    with pytest.warns(HetnbWarning, match="loops"):
        graph = hetnb.load(real_data / "own" / "cora_abstracts")
    problem = Problem(graph, hetnb.encode(graph, "tfidf"))
    alone, *joined = (train(model, problem, Settings(), 0).validation["accuracy"] for model in MODELS[:4])
    assert 0.75 < alone < 0.83 < min(joined)
