"""A paused run goes on from its state, and ends as if it had never stopped."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch

import hetnb
from hetnb.grid.options import read_options
from hetnb.grid.plan import make_plan
from hetnb.grid.schedule import Order
from hetnb.grid.store import Store
from hetnb.grid.trial import run_trial
from hetnb.models.learner import Pause
from hetnb.models.problem import Problem
from hetnb.models.settings import Settings
from hetnb.models.spec import MODELS
from hetnb.training import loop
from hetnb.training.train import train

GRAPH = hetnb.csbm3h(0.8, 0.9, 0.0, nodes=120)
NETWORKS = [name for name, spec in MODELS.items() if not spec.learner]


def in_slices(model, settings, epochs):
    """The run, paused after every so many epochs, with its state passed through a file's bytes."""
    state, pauses = None, 0
    while True:
        ticks = itertools.count(1)

        def tick(ticks=ticks):
            if next(ticks) == epochs:
                raise Pause

        try:
            return train(model, Problem(GRAPH, GRAPH.features), settings, 0, tick=tick, start=state), pauses
        except Pause as pause:
            pauses += 1
            assert len(pause.scores) <= pauses * epochs
            saved = safetensors.torch.save({name: tensor.contiguous().clone() for name, tensor in pause.state.items()})
            state = safetensors.torch.load(saved)


@pytest.mark.parametrize(
    ("model", "batches"), [*((name, {}) for name in NETWORKS), ("sage", {"batch_size": 32, "fanout": "2"})]
)
def test_pauses_change_nothing(model, batches):
    settings = Settings(hidden=8, epochs=7, watch_loss=True, **batches)
    whole = train(model, Problem(GRAPH, GRAPH.features), settings, 0)
    sliced, pauses = in_slices(model, settings, 3)
    assert pauses == 2 and sliced.fitted.curves == whole.fitted.curves and np.array_equal(sliced.logits, whole.logits)


def test_a_device_that_is_read_seldom_may_pause_between_readings(monkeypatch):
    settings = Settings(hidden=8, epochs=200, patience=5)
    whole = train("sage", Problem(GRAPH, GRAPH.features), settings, 0)
    monkeypatch.setitem(loop.READ_EVERY, "cpu", 8)
    sliced, pauses = in_slices("sage", settings, 11)
    assert pauses and sliced.fitted.curves == whole.fitted.curves and np.array_equal(sliced.logits, whole.logits)


def test_a_run_that_takes_over_a_longer_ones_pause_is_the_run_with_fewer_epochs(tmp_path):
    plan, inputs = make_plan(GRAPH, "native", "gcn_tuned", read_options(epochs=50))
    longer = replace(plan.cells[0].template, tuned_on="first")
    shorter, stores = replace(longer, settings=replace(longer.settings, epochs=4)), [Store(tmp_path / n) for n in "ab"]
    run_trial(Order(longer, seconds=0), inputs, stores[0])
    epochs = []
    run_trial(Order(shorter, takes_over=longer.key), inputs, stores[0], lambda: epochs.append(1))
    run_trial(Order(shorter), inputs, stores[1])
    assert len(epochs) == 2 and np.array_equal(*(store.arrays(shorter.key)["logits"] for store in stores))
