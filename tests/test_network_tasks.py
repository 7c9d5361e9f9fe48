"""Networks and scikit-learn models on a quantity, in time, refitted, saved and explained."""

import runpy
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.torch
import torch
from numba.core import caching
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch_geometric.nn import GCN, GraphSAGE

from hetnb import HetnbError, HetnbWarning
from hetnb.core.graph import make_graph
from hetnb.models.learner import Cause, Pause
from hetnb.models.problem import Problem
from hetnb.models.registry import find_model
from hetnb.models.settings import Settings
from hetnb.models.spec import MODELS
from hetnb.training import reasons, sampling
from hetnb.training import train as train_module
from hetnb.training.gradient import FittedNetwork
from hetnb.training.train import check_memory, learner_of, train

NETWORKS = [name for name, spec in MODELS.items() if not spec.learner]
NODES = 300
RNG = np.random.default_rng(0)
X = RNG.normal(size=(NODES, 3)).astype(np.float32)
RING = np.column_stack([np.arange(NODES), np.roll(np.arange(NODES), 1)])
AROUND = (np.roll(X, 1, axis=0) + np.roll(X, -1, axis=0)) / 2
SMALL = Settings(hidden=16, epochs=30, lr=0.03, dropout=0.0, metric="mae")


def quantity(labels, **more):
    return Problem(make_graph(RING, np.asarray(labels, float), task="regression"), X, **more)


def classes(labels, **more):
    return Problem(make_graph(RING, labels.astype(int)), X, **more)


def learner(model):
    return learner_of(find_model(model))


def reloaded(model, fitted, settings, folder, width):
    fitted.save(folder)
    return learner(model).load(folder, settings, X.shape[1], width)


@pytest.mark.parametrize("model", [*NETWORKS, GraphSAGE])
def test_a_quantity_comes_back_in_its_own_unit(model, tmp_path):
    problem = quantity(1e9 + 50 * (X[:, 0] + AROUND[:, 0]).astype(float))
    trained = train(model, problem, SMALL, 0)
    assert trained.validation["r2"] > 0.45 and trained.logits.min() < 1e9 - 50
    errors = [epoch["mae"] for epoch in trained.fitted.curves]
    assert errors[trained.fitted.best_epoch - 1] == min(errors) == pytest.approx(trained.validation["mae"], rel=1e-3)
    again = reloaded(model, trained.fitted, SMALL, tmp_path, 1)
    assert np.array_equal(again.logits(problem, problem.known(0)), trained.logits)


@pytest.mark.parametrize("batch_size", [0, 64])
def test_bfloat16_does_not_round_a_quantity(batch_size):
    settings = replace(SMALL, epochs=8, batch_size=batch_size, fanout="2")
    problem = quantity(X[:, 0], precision="bfloat16")
    trained = train("sage", problem, settings, 0)
    assert trained.validation["r2"] > 0.7
    assert np.array_equal(trained.logits, trained.fitted.logits(quantity(X[:, 0]), problem.known(0)))


def test_a_heavy_tail_does_not_wreck_training():
    labels, settings = np.exp(2 * X[:, 0].astype(float)), replace(SMALL, epochs=100, layers=3)
    error = np.abs(train("mlp", quantity(labels), settings, 0).logits[:, 0] - labels)
    assert np.median(error) < 0.25 * np.median(labels)


def test_one_slipped_label_does_not_wreck_training():
    labels = 100 + 10 * X[:, 0].astype(float)
    labels[quantity(labels).graph.splits.nodes(0)[0][0]] = 1e6
    splits = quantity(X[:, 0]).graph.splits
    problem = Problem(make_graph(RING, labels, task="regression", splits=splits), X)
    assert train("mlp", problem, SMALL, 0).validation["r2"] > 0.9


def test_a_paused_run_on_a_quantity_ends_as_if_it_had_not_stopped():
    problem, settings = quantity(100 * X[:, 0]), replace(SMALL, epochs=9, dropout=0.2)
    whole = train("sage", problem, settings, 0)
    with pytest.raises(Pause) as paused:
        train("sage", problem, settings, 0, tick=Mock(side_effect=[None] * 3 + [Pause()]))
    assert paused.value.scores == [epoch["mae"] for epoch in whole.fitted.curves[:4]]
    assert np.array_equal(train("sage", problem, settings, 0, start=paused.value.state).logits, whole.logits)


def test_scores_that_cannot_choose_an_epoch_are_refused():
    with pytest.raises(HetnbError, match="macro_f1 is no score for regression"):
        train("mlp", quantity(X[:, 0]), Settings(), 0)
    with pytest.raises(HetnbError, match="leave r2 undefined"):
        train("mlp", quantity(np.ones(NODES)), replace(SMALL, metric="r2", epochs=2), 0)


def test_an_estimator_must_suit_the_task():
    assert train(Ridge, quantity(5 + X[:, 0]), SMALL, 0).validation["mae"] < 0.01
    with pytest.raises(HetnbError, match=r"is a classifier.*Use a regressor"):
        learner(LogisticRegression).check(quantity(X[:, 0]), SMALL)
    with pytest.raises(HetnbError, match=r"is a regressor.*--task regression"):
        train(Ridge, classes(X[:, 0] > 0), Settings(), 0)


def test_balanced_weights_reach_the_last_step_of_a_pipeline():
    problem, balanced = classes(X[:, 0] + 2 * AROUND[:, 1] > 2), Settings(class_weight="balanced")
    wanted = train(make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced")), problem, Settings(), 0)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    assert np.allclose(train(pipeline, problem, balanced, 0).logits, wanted.logits)
    search = GridSearchCV(pipeline, {"logisticregression__C": [1.0]}, cv=2)
    assert np.allclose(train(search, problem, balanced, 0).logits, wanted.logits)
    with pytest.warns(HetnbWarning, match="takes no sample_weight"):
        train(make_pipeline(StandardScaler(), KNeighborsClassifier()), problem, balanced, 0)


@pytest.mark.parametrize(("model", "batch_size"), [("gat_sep", 0), ("sage", 100), (GraphSAGE, 0), (Ridge, 0)])
def test_a_refit_learns_from_every_label_for_the_chosen_epochs(model, batch_size):
    problem, settings = quantity(X[:, 0]), replace(SMALL, epochs=12, batch_size=batch_size, fanout="2")
    like, tick = train(model, problem, settings, 0).fitted, Mock()
    raised = X[:, 0] + 10 * ~problem.graph.splits.train[0]
    whole = quantity(raised).whole()
    refitted = learner(model).refit(whole, like, settings, 0, tick)
    assert refitted.logits(problem, whole.known).mean() == pytest.approx(raised.mean(), abs=1)
    assert tick.call_count == (0 if model is Ridge else like.best_epoch)


class Viewing(torch.nn.Module):
    """Has a weight that is a view, and one under two names."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.head = self.tied = torch.nn.Linear(in_channels, out_channels)
        self.gain = torch.nn.Parameter(torch.rand(3 * out_channels)[:out_channels])

    def forward(self, x, edge_index):
        return self.head(x) * self.gain


def test_a_network_is_written_as_any_other_file(tmp_path):
    problem, settings = classes(X[:, 0] > 0), Settings(epochs=2)
    trained = train(Viewing, problem, settings, 0)
    again = reloaded(Viewing, trained.fitted, settings, tmp_path, 2)
    assert np.array_equal(again.logits(problem, problem.known(0)), trained.logits)
    (tmp_path / "other").write_text("")
    assert len({file.stat().st_mode for file in tmp_path.iterdir()}) == 1
    with pytest.raises(HetnbError, match="Cannot write"):
        trained.fitted.save(tmp_path / "other")
    (tmp_path / "weights.safetensors").write_bytes(b"\0" * 64)
    with pytest.raises(HetnbError, match="Cannot read the weights"):
        learner(Viewing).load(tmp_path, settings, 3, 2)


def test_tied_weights_that_were_saved_under_one_name_load(tmp_path):
    saved = Viewing(3, 2)
    state = {name: its.clone() for name, its in saved.state_dict().items() if not name.startswith("tied")}
    safetensors.torch.save_file(state, tmp_path / "weights.safetensors")
    assert torch.equal(learner(Viewing).load(tmp_path, Settings(), 3, 2).model.tied.weight, saved.head.weight)
    del state["gain"]
    safetensors.torch.save_file(state, tmp_path / "weights.safetensors")
    with pytest.raises(RuntimeError, match="gain"):
        learner(Viewing).load(tmp_path, Settings(), 3, 2)


def test_sampling_works_with_nowhere_to_keep_compiled_code(monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])  # no folder can be written
    fresh = runpy.run_path(sampling.__file__, run_name="hetnb.training.sampling")
    assert isinstance(fresh["_expand"]._cache, caching.NullCache)
    assert fresh["compiled"](lambda value: value + 1)(1) == 2


def test_only_networks_are_held_against_a_small_gpu(monkeypatch):
    problem = classes(X[:, 0] > 0, device="meta")  # a device that is not the host
    monkeypatch.setattr(train_module, "total_memory", lambda device: 2**34 * (device.type == "cpu"))
    check_memory(MODELS["trees"], problem, Settings(), available=1)
    for name, on_host in [("trees", 1), ("mlp", 2**34)]:
        with pytest.raises(HetnbError, match="needs about"):
            check_memory(MODELS[name], problem, Settings(), 1, on_host)


def test_linkx_reads_the_arcs_out_of_a_node(tmp_path):
    labels = np.arange(NODES) % 2
    arcs = np.column_stack([np.arange(NODES), labels])  # each node points to its class's hub
    problem, settings = Problem(make_graph(arcs, labels), X, directed=True), Settings(epochs=20, directed=True)
    trained = train("linkx", problem, settings, 0)
    assert trained.validation["accuracy"] > 0.9
    assert [MODELS["linkx"].revision_for(its) for its in (settings, Settings())] == [1, 0]
    assert np.array_equal(
        reloaded("linkx", trained.fitted, settings, tmp_path, 2).logits(problem, labels), trained.logits
    )

    (tmp_path / "network.json").unlink()  # as it was first saved, when it read the arcs into a node
    turned = Problem(make_graph(arcs[:, ::-1], labels), X, directed=True)
    earlier = learner("linkx").load(tmp_path, settings, 3, 2)
    for fitted in (earlier, reloaded("linkx", earlier, settings, tmp_path, 2)):
        assert np.array_equal(fitted.logits(turned, labels), trained.logits)


@pytest.mark.parametrize("model", ["sage", "gat_sep", "gcn_tuned", "fsgnn", "sage_relations", GraphSAGE])
@pytest.mark.parametrize("work", [reasons.WORK, 0])  # the second as on a very large graph
def test_the_planted_reasons_are_found(model, work, monkeypatch):
    monkeypatch.setattr(reasons, "WORK", work)
    nodes = np.r_[np.arange(NODES), 7]  # one of them twice
    problem = quantity(500 + 100 * X[:, 0] + 200 * AROUND[:, 1], standardise=True)
    fitted = train(model, problem, replace(SMALL, epochs=40, layers=1, lr=0.06), 0).fitted
    found = fitted.contributions(problem, problem.known(0), "abc", nodes, np.ones((len(nodes), 1)))
    planted = {Cause("own", "a"): 100 * X[nodes, 0], Cause("neighbours", "b"): 200 * AROUND[nodes, 1]}
    for cause, effects in found.items():
        if cause in planted:
            assert np.corrcoef(effects, planted[cause])[0, 1] > (0.9 if work else 0.85), cause
            assert effects.std() == pytest.approx(planted[cause].std(), rel=0.35), cause
        else:
            assert effects.std() < 40, cause
    assert planted.keys() <= found.keys()


@pytest.mark.parametrize("model", [*NETWORKS, GCN])
def test_a_node_has_the_same_reasons_alone_and_among_others(model):
    problem, spec, settings = classes(X[:, 0] > 0), find_model(model), Settings(hidden=8, heads=2)
    fitted = FittedNetwork(spec.make(3, 2, settings, NODES), spec, settings, NODES)
    alone, among = (
        fitted.contributions(problem, problem.known(0), "aab", np.array(nodes), np.array([-1.0, 1.0]))
        for nodes in ([50], [50, 51, *range(70, NODES, 25)])
    )
    assert (Cause("neighbours", "a") in alone) == (spec.uses_graph and model != "linkx")
    for cause, effects in alone.items():
        assert effects[0] == pytest.approx(among[cause][0], abs=2e-3), cause
