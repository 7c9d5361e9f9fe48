"""The pool as a study drives it: jobs chosen on the way, deadlines, and calls with results."""

import gc
import os
import signal
import time
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest
from grid_support import tiny_graph

from hetnb import HetnbError
from hetnb.grid import workers
from hetnb.grid.options import read_launch
from hetnb.grid.plan import make_plan
from hetnb.grid.store import Store
from hetnb.grid.workers import Call, Pool


@pytest.mark.parametrize("count", [1, 2])
def test_jobs_are_chosen_from_earlier_results_and_workers_stay(tmp_path, count):
    @dataclass
    class Ten:  # local, so that a worker need not import this file
        device: str = "cpu"
        value: int = 10

    def load():
        with (tmp_path / "loads").open("a") as file:
            file.write("x")
        return Ten()

    def jobs():
        yield (first := Call(lambda ten, n: ten.value * n, 2))
        while not ended:
            yield None
        yield Call(lambda ten, n: ten.value + n, first.result())
        while len(ended) < 2:
            yield None
        yield None
        pytest.fail("nothing was running, so the run was over")

    ended = []
    with closing(Pool(count, 1, load, Store(tmp_path))) as pool:
        for job in pool.run(jobs()):
            ended.append(job.result())
        assert ended == [20, 30]
        (failed,) = pool.run([Call(lambda _: 1 / 0)])
        with pytest.raises(ZeroDivisionError):
            failed.result()
        assert (tmp_path / "loads").read_text() == "x"
        if count == 1:
            return
        assert not list(pool.run([Call(lambda _: time.sleep(600))], time.monotonic() + 0.2)) and not pool.running
        (died,) = pool.run([Call(lambda _: os.kill(os.getpid(), signal.SIGKILL))])
        with pytest.raises(HetnbError, match="worker process died"):
            died.result()
        assert (tmp_path / "loads").read_text() == "xx"


def test_a_run_in_this_process_stops_at_the_deadline_and_is_no_failure(tmp_path, monkeypatch):
    plan, inputs = make_plan(tiny_graph(), None, "mlp", read_launch(splits=1, epochs=5, device="cpu").options)
    store, epochs, check = Store(tmp_path), [], workers.check_deadline
    pool = Pool(1, 1, lambda: inputs, store)
    with monkeypatch.context() as patch:
        patch.setattr(workers, "check_deadline", lambda deadline: (epochs.append(deadline), check(0)))
        assert not list(pool.run(store.specs(plan), deadline := time.monotonic() + 600))
    assert epochs == [deadline] and not store.done() and not store.failed()
    assert [spec.key for spec in pool.run(store.specs(plan))] == list(store.done())


def test_workers_map_the_features_and_the_graph(monkeypatch):
    monkeypatch.setattr("hetnb.grid.scratch.MAPPED", 100)
    plan, inputs = make_plan(graph := tiny_graph(), "native", "sage", read_launch().options)
    spec = plan.cells[0].template
    workers, folder = inputs.for_workers([spec])(), inputs.scratch.path
    inputs.problem(spec)
    monkeypatch.setattr("hetnb.grid.features.feature_matrix", None)  # a worker must not compute them again
    x = workers.problem(spec).features
    assert np.array_equal(x, graph.features) and not x.flags.owndata and not workers.graph.arcs.flags.owndata
    del inputs
    gc.collect()
    assert not folder.exists()
