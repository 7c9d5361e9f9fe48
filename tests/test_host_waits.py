"""An epoch reads nothing back from its device. The CPU stands in for a GPU by taking the GPU's paths."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import hetnb
from hetnb.core.graph import make_graph
from hetnb.core.relation import Events, Keys
from hetnb.core.scores import SCORES, score, scores_for
from hetnb.core.timeline import Timeline
from hetnb.models.operators import kernels
from hetnb.models.problem import Problem
from hetnb.models.settings import Settings
from hetnb.models.spec import MODELS
from hetnb.training import loop
from hetnb.training.train import train

GRAPH = hetnb.csbm3h(0.8, 0.9, 0.0, nodes=90, classes=2)
SHOPS = Keys("shop", np.column_stack([np.arange(90), np.arange(90) % 7]), np.arange(7).astype(str))
QUANTITY = make_graph(
    [],
    GRAPH.features[:, 0],
    task="regression",
    relations=[Events("edges", GRAPH.arcs), SHOPS],
    timeline=Timeline(np.arange(90.0)),
)
WAITS = ("_local_scalar_dense", "nonzero", "bincount", "unique", "repeat_interleave", "masked_select", "equal")


@pytest.mark.parametrize("name", [name for name, spec in MODELS.items() if not spec.learner])
def test_the_host_reads_once_in_eight_epochs(name, monkeypatch):
    reads, counts = [], []

    class Copies(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            reads.extend({function.__name__} & {"tolist", "numpy", "cpu"})
            return function(*args, **kwargs or {})

    class Waits(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            reads.extend(wait for wait in WAITS if function.__name__.lstrip("_").startswith(wait.lstrip("_")))
            return function(*args, **kwargs or {})

    monkeypatch.setattr(loop, "READ_EVERY", {})
    monkeypatch.setattr(kernels, "KERNEL_TYPES", ())
    metric = "mae" if name == "sage_relations" else list(SCORES)[len(name) % len(SCORES)]
    graph = QUANTITY if metric in QUANTITY.target.scores else GRAPH
    settings = Settings(hidden=8, heads=2, epochs=17, watch_loss=True, metric=metric)
    with Copies(), Waits():
        train(name, Problem(graph, GRAPH.features), settings, 0, tick=lambda: counts.append(len(reads)))
    assert reads[counts[0] : counts[15]] == ["tolist"] * 2  # the first epoch builds the sparse matrices


@pytest.mark.parametrize("patience", [1, 3, 8, 100])
@pytest.mark.parametrize("watch_loss", [False, True])
def test_reading_late_changes_no_result(patience, watch_loss, monkeypatch):
    settings = Settings(epochs=43, patience=patience, watch_loss=watch_loss, lengthen=0.3 * watch_loss)
    prompt = train("gcn_sep", Problem(GRAPH, GRAPH.features), settings, 0)
    monkeypatch.setattr(loop, "READ_EVERY", {})
    late = train("gcn_sep", Problem(GRAPH, GRAPH.features), settings, 0)
    assert (late.fitted.curves, late.fitted.best_epoch) == (prompt.fitted.curves, prompt.fitted.best_epoch)
    assert np.array_equal(late.logits, prompt.logits)


@given(st.integers(0, 999), st.sampled_from(scores_for("classification")), st.floats(0.1, 0.9))
def test_tensors_score_as_arrays_do(seed, metric, share):
    rng = np.random.default_rng(seed)
    truth, logits = np.r_[0, 1, rng.random(30) < share], rng.integers(4, size=(32, 2)).astype(np.float32)
    found = loop.tensor_score(metric, torch.tensor(truth), torch.tensor(logits))
    assert found.item() == pytest.approx(score(truth, logits)[metric], abs=1e-12)


@pytest.mark.parametrize("metric", scores_for("regression"))
def test_tensors_score_a_quantity_as_arrays_do(metric):
    found = loop.tensor_score(metric, torch.tensor(QUANTITY.labels), torch.tensor(GRAPH.features[:, 1:2]))
    assert found.item() == pytest.approx(QUANTITY.target.score(QUANTITY.labels, GRAPH.features[:, 1:2])[metric])
