"""What the fault tests and the Slurm tests share: a tiny graph, and a model that can be made to stall or die."""

import time
from pathlib import Path

import pandas as pd
import psutil
import torch

import hetnb
from hetnb.grid.store import Store

PUPPET = """
import os, signal, time, torch
from pathlib import Path

HERE = Path(__file__).parent

def take(order):
    try:
        (HERE / order).unlink()
    except FileNotFoundError:
        return False
    return True

class Puppet(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.head = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        if self.training:
            if take("die"):
                os.kill(os.getpid(), signal.SIGKILL)
            if take("exhaust"):
                raise torch.OutOfMemoryError("CUDA out of memory")
            while (HERE / "hold").exists() and list(HERE.glob("store/records/*.json")):
                (HERE / f"{os.getpid()}.held").touch()
                time.sleep(0.05)
        return self.head(x)
"""


class Puppet:
    """A user's model in `folder`. It takes orders from files there, and they do not change what it computes."""

    def __init__(self, folder: Path):
        self.folder, self.store = folder, folder / "store"
        folder.mkdir(exist_ok=True)
        (folder / "puppet.py").write_text(PUPPET)
        self.model = f"{folder / 'puppet.py'}:Puppet"

    def order(self, name):
        """`die` and `exhaust` act once. `hold` stalls every run after the store's first, until `release`."""
        (self.folder / name).touch()

    def release(self):
        (self.folder / "hold").unlink()

    def held(self):
        return [int(path.stem) for path in self.folder.glob("*.held") if is_alive(int(path.stem))]


def tiny_graph():
    return hetnb.csbm3h(0.8, 0.9, 0.0, nodes=90)


def run(results, graph=None, **options):
    """A small grid, on one thread as in every worker here."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        usual = {"model": "sage", "splits": 3, "epochs": 3, "precision": "float32", "device": "cpu"}
        return hetnb.run_grid(graph or tiny_graph(), results=results, **(usual | options))
    finally:
        torch.set_num_threads(threads)


def assert_same_store(found, expected):
    """The same table, apart from the seconds, and the same arrays."""
    tables = [hetnb.read_runs(folder).drop(columns="seconds") for folder in (found, expected)]
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    for key in tables[0].key[tables[0].stage == "final"]:
        ours, theirs = Store(found).arrays(key), Store(expected).arrays(key)
        assert all((ours[name] == theirs[name]).all() for name in theirs)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def until(condition, seconds=600):
    """Wait for `condition()` and give its value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return value
