"""Kills, damage and full disks. Each ends with the table of an undisturbed grid."""

import errno
import json
import multiprocessing
import os
import random
import resource
import signal
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from grid_support import Puppet, assert_same_store, is_alive, run, tiny_graph, until

import hetnb
from hetnb import HetnbError, HetnbWarning
from hetnb.cli.main import main
from hetnb.grid import record, workers
from hetnb.grid.status import read_status
from hetnb.grid.store import Store

SEARCH = {"preset": "search", "layers": [1, 2], "hidden": 8, "lr": [0.001, 0.01, 0.1], "dropout": 0.2}
SEARCH |= {"weight_decay": 0}


@pytest.fixture
def start():
    """Start a function in a process forked from a server, so that torch is imported once for them all."""
    context, started = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(["hetnb.grid.runner", "hetnb.data.synthetic", "torch._dynamo", "pytest"])

    def start(function, *args):
        started.append(context.Process(target=function, args=args))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()


def exit_code(process):
    until(lambda: not process.is_alive())
    return process.exitcode


@pytest.fixture
def no_training(monkeypatch):
    return lambda: monkeypatch.setattr(record, "train", lambda *_: pytest.fail("it began to train"))


def records(store):
    return {path.name: path.read_bytes() for path in store.glob("records/*.json")}


def die_at(moment, store, options):
    """Run a grid, and be killed at its nth moment: a training step, or any step of writing a file."""
    passed, fsync = [], os.fsync

    def tick(descriptor=None):
        passed.append(True)
        if len(passed) == moment:
            if descriptor is not None:  # half of the file has reached the disk
                os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    def on_file_event(event, args):
        if passed and event in ("os.rename", "os.remove", "os.mkdir") and str(store) in str(args[0]):
            tick()

    os.fsync = lambda descriptor: (passed and tick(descriptor), fsync(descriptor))
    sys.addaudithook(on_file_event)
    backward = torch.Tensor.backward
    torch.Tensor.backward = lambda loss: (tick(), backward(loss))
    run(store, **options)


def test_twenty_sigkills(start, tmp_path):
    options, store, rng = SEARCH | {"model": "sage,mlp", "splits": 6}, tmp_path / "store", random.Random(0)
    run(tmp_path / "calm", **options)
    counts = []
    for _ in range(20):
        before = records(store)
        assert exit_code(start(die_at, rng.randint(1, 24), store, options)) == -signal.SIGKILL
        assert before.items() <= records(store).items()
        counts.append(len(records(store)))
    assert len(set(counts)) > 8 and 12 < counts[-1] < 24, "the kills should fall in both stages"
    assert list(store.glob("records/.*.partial")) and list(store.glob("arrays/.*.partial")), "and in mid-write"
    with warnings.catch_warnings():
        warnings.simplefilter("error", HetnbWarning)
        run(store, **options)
    assert_same_store(store, tmp_path / "calm")
    assert not list(store.glob("*/*.damaged"))


def die_after_two_trials(store):
    add_record = Store.add_record

    def add_then_die(self, *args):
        add_record(self, *args)
        if len(records(store)) == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    Store.add_record = add_then_die
    run(store, **SEARCH)


def test_a_search_killed_after_trial_two_of_six(start, tmp_path):
    assert exit_code(start(die_after_two_trials, tmp_path / "store")) == -signal.SIGKILL
    assert read_status(tmp_path / "store").cells[["done", "failed", "missing"]].values.tolist() == [[2, 0, 7]]
    runs = run(tmp_path / "store", **SEARCH)
    assert (runs.stage == "tune").sum() == 6 and runs.key.is_unique
    run(tmp_path / "calm", **SEARCH)
    assert_same_store(tmp_path / "store", tmp_path / "calm")


def test_a_killed_worker_fails_one_run_and_a_rerun_redoes_it(tmp_path):
    puppet, x = Puppet(tmp_path / "own"), np.random.default_rng(0).normal(size=(90, 4))
    scope = {"__name__": "__main__", "torch": torch, "head": 1, "x": x}  # `head` is in the hash, but is not sent
    exec(
        "class Notebook(torch.nn.Module):\n"
        "    def __init__(self, in_channels, out_channels):\n"
        "        super().__init__()\n"
        "        self.head = torch.nn.Linear(in_channels, out_channels)\n"
        "    def forward(self, x, edge_index):\n"
        "        return self.head(x)\n"
        "def noise(graph):\n"
        "    return x\n",
        scope,
    )
    options = {"model": [puppet.model, scope["Notebook"], "gcn"], "features": ["native", scope["noise"]], "splits": 1}
    run(tmp_path / "calm", **options)
    puppet.order("die")
    with pytest.warns(HetnbWarning, match="1 of 6 runs failed"):
        runs = run(puppet.store, workers=2, **options)
    assert len(runs) == 5 and "worker process died" in read_status(puppet.store).failures[0]
    assert not run(puppet.store, **options).attrs["failed"]
    assert_same_store(puppet.store, tmp_path / "calm")


def test_a_model_that_cannot_reach_a_worker_is_named(tmp_path):
    lock = threading.Lock()

    def locked(in_channels, out_channels):
        with lock:
            return hetnb.build_model("mlp", in_channels, out_channels)

    with pytest.raises(HetnbError, match=r"cannot be sent to a worker.*FILE\.py:Class"):
        run(tmp_path, model=locked, workers=2)


def command(puppet, *extra):
    if not (path := puppet.folder / "graph.npz").exists():
        hetnb.save_npz(tiny_graph(), path)
    options = ["--splits", "4", "--epochs", "3", "--precision", "float32", "--device", "cpu"]
    return ["run", str(path), "--model", puppet.model, "--results", str(puppet.store), *options, *extra]


def launch(argv):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.set_num_threads(1)
    sys.exit(main(argv))


@pytest.mark.parametrize(
    ("count", "number", "code"), [(1, signal.SIGINT, 130), (2, signal.SIGINT, 130), (2, signal.SIGKILL, -9)]
)
def test_a_stopped_launcher_keeps_its_runs_and_leaves_no_process(start, tmp_path, count, number, code):
    puppet = Puppet(tmp_path / "own")
    puppet.order("hold")
    launcher = start(launch, command(puppet, "--workers", str(count)))
    until(puppet.held)
    family = psutil.Process(launcher.pid).children(recursive=True)
    (os.killpg if number == signal.SIGINT else os.kill)(launcher.pid, number)  # a terminal signals the whole group
    assert exit_code(launcher) == code  # while its runs are still held
    until(lambda: not any(is_alive(process.pid) for process in family))
    assert 0 < len(records(puppet.store)) < 4 and not Store(puppet.store).failed()
    puppet.release()
    for store in (puppet.store, tmp_path / "calm"):
        run(store, hetnb.load(puppet.folder / "graph.npz"), model=puppet.model, splits=4)
    assert_same_store(puppet.store, tmp_path / "calm")


def test_a_failed_run_shows_in_the_exit_status_and_in_status(tmp_path, capsys):
    puppet = Puppet(tmp_path)
    puppet.order("exhaust")
    assert main(command(puppet)) == 1
    capsys.readouterr()
    assert main(["status", "--results", str(puppet.store)]) == 0
    printed = capsys.readouterr().out
    assert "3 done, 1 failed, 0 missing" in printed and "Time left: about" in printed
    assert "split 0: OutOfMemoryError: CUDA out of memory" in printed
    assert main(command(puppet)) == 0
    assert read_status(puppet.store).cells[["done", "failed"]].values.tolist() == [[4, 0]]


def run_in_step(barrier, store, cache, options):
    """Log each run that this launcher trains. The launchers wait for each other before each of their first three."""
    os.environ["HETNB_CACHE"] = str(cache)
    train, trained = record.train, []

    def in_step(*args):
        if len(trained) < 3:
            barrier.wait(600)
        trained.append(args[3])
        return train(*args)

    record.train = in_step
    barrier.wait(600)
    run(store, **options)
    (cache / f"{os.getpid()}.json").write_text(json.dumps(trained))


def test_two_launchers_share_a_store_and_a_cache(start, tmp_path):
    options = {"features": "native@noise=0.5", "splits": 10}
    barrier = multiprocessing.get_context("forkserver").Barrier(2)
    launchers = [start(run_in_step, barrier, tmp_path / "store", tmp_path / "cache", options) for _ in range(2)]
    assert [exit_code(launcher) for launcher in launchers] == [0, 0]
    one, other = (json.loads(path.read_text()) for path in tmp_path.glob("cache/*.json"))
    assert {*one, *other} == set(range(10)) and len(one) + len(other) <= 12
    assert len(list(tmp_path.glob("cache/features/*"))) == 1
    run(tmp_path / "calm", **options)
    assert_same_store(tmp_path / "store", tmp_path / "calm")


DAMAGE = {
    "truncated": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
    "zeroed within": lambda content: content[:300] + bytes(40) + content[340:],
    "another file": lambda content: b'{"format": 1, "row": [], "plan": {}}',
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["store/records", "store/arrays", "store/plans", "cache/features"])
def test_a_damaged_file_is_set_aside_and_redone(tmp_path, monkeypatch, kind, damage):
    monkeypatch.setenv("HETNB_CACHE", str(tmp_path / "cache"))
    for store in ("calm", "store"):
        run(tmp_path / store, features="native@noise=0.5", splits=2)
    path = min((tmp_path / kind).iterdir())
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    if kind in ("store/plans", "cache/features"):  # these are read only when there is work to do
        min(tmp_path.glob("store/records/*")).unlink()
    with pytest.warns(HetnbWarning, match=f"{path.name} is damaged"):
        run(tmp_path / "store", features="native@noise=0.5", splits=2)
    assert path.exists() and list(path.parent.glob("*.damaged"))
    assert_same_store(tmp_path / "store", tmp_path / "calm")


def test_a_read_only_store_is_reported_before_training_and_still_reads(tmp_path, monkeypatch, no_training):
    run(tmp_path, splits=1)
    real_open = Path.open

    def read_only(path, mode="r", *args, **kwargs):  # permissions would not stop root
        if "w" in mode:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real_open(path, mode, *args, **kwargs)

    monkeypatch.setattr(Path, "open", read_only)
    no_training()
    with pytest.raises(HetnbError, match=r"Cannot write .*Read-only file system"):
        run(tmp_path, splits=2)
    assert len(run(tmp_path, splits=1)) == 1


def run_over_quota(store):
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, resource.RLIM_INFINITY))
    record.train = lambda *_: os._exit(3)
    with pytest.raises(HetnbError, match=r"Cannot write .*Free some space"):
        run(store)


def test_a_full_disk_is_reported_before_training(start, tmp_path):
    assert exit_code(start(run_over_quota, tmp_path)) == 0
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_disk_that_fills_in_mid_grid_keeps_earlier_records_whole(tmp_path, monkeypatch):
    def fsync(_):
        if len(records(tmp_path / "store")) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(HetnbError, match="No space left on device"):
        patch.setattr(os, "fsync", fsync)
        run(tmp_path / "store")
    assert len(hetnb.read_runs(tmp_path / "store")) == 2 and not list(tmp_path.rglob("*.partial"))
    for store in ("store", "calm"):
        run(tmp_path / store)
    assert_same_store(tmp_path / "store", tmp_path / "calm")


def test_a_large_store_notices_arrays_that_were_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr("hetnb.grid.store.CHECKED_IN_FULL", 2)
    run(tmp_path)
    path = min(tmp_path.glob("arrays/*"))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.warns(HetnbWarning, match=f"{path.name} is damaged"):
        run(tmp_path)
    assert Store(tmp_path).arrays(path.stem)


def test_status_keeps_two_graphs_of_one_name_apart(tmp_path):
    graph = tiny_graph()
    run(tmp_path, graph, splits=1)
    run(tmp_path, graph.with_arcs(graph.arcs[::2]), splits=2)
    cells = read_status(tmp_path).cells
    assert cells.dataset.nunique() == 1 and sorted(cells.done) == [1, 2] and cells.graph_hash.is_unique


def test_workers_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(workers, "choose_device", torch.device)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [workers.worker_device("cuda", slot) for slot in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
    assert workers.worker_device("cuda:1", 0) == "cuda:1" and workers.worker_device("cpu", 1) == "cpu"
