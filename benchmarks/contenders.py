"""What the training benchmarks time. Each contender has its own process, so none disturbs another's memory."""

import ctypes
import gc
import re
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import loky
import torch
import torch.nn.functional as F

from hetnb.core.graph import Graph, Matrix
from hetnb.core.memory import OWN_PROCESS, reusing_memory
from hetnb.models.networks.layers import Attention, Convolution, Linear
from hetnb.models.problem import Problem
from hetnb.models.registry import find_model
from hetnb.models.settings import Settings
from hetnb.models.spec import ModelConfig
from hetnb.training.loop import Trainer

Epoch = Callable[[], object]


@dataclass(frozen=True)
class Job:
    graph: Graph
    x: Matrix
    model: str
    settings: Settings
    precision: str = "float32"


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median epoch
    first: float  # the first epoch, with any compiling
    peak: int  # bytes of resident memory, above what the process held before the model was built


def _model(job: Job) -> torch.nn.Module:
    return find_model(job.model).make(job.x.shape[1], job.graph.num_classes, job.settings)


def _ours(job: Job) -> Epoch:
    problem = Problem(job.graph, job.x, precision=job.precision)
    _lasting.enter_context(reusing_memory())
    return Trainer(_model(job), problem.stages(0), job.settings, find_model(job.model).uses_graph).epoch


def _pyg(job: Job, cached: bool = False, sparse: bool = False, compiled: bool = False) -> Epoch:
    from sklearn.metrics import f1_score

    from benchmarks.pyg_models import aggregate_in_float32, pyg_model

    data, settings = job.graph.to_pyg(job.x), job.settings
    shape = ModelConfig(
        data.num_features, job.graph.num_classes, settings.layers, settings.hidden, settings.heads, settings.dropout
    )
    model, graph = pyg_model(job.model, shape, data.edge_index, data.num_nodes, cached, sparse)
    if sparse:
        aggregate_in_float32(model)
    optimiser = torch.optim.AdamW(model.parameters(), settings.lr, weight_decay=settings.weight_decay, fused=cached)
    train, val = data.train_mask[:, 0], data.val_mask[:, 0]
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=cached and job.precision == "bfloat16")
    if cached:
        _lasting.enter_context(reusing_memory())  # hetnb's allocator setting helps the tuned peers too
    if compiled:
        torch.compiler.reset()  # or earlier models use up the limit on recompiling, and this one runs eagerly
        model(data.x, graph)  # fills the cached normalisation first
        model.compile()

    def epoch() -> float:
        model.train()
        optimiser.zero_grad()
        with autocast:
            loss = F.cross_entropy(model(data.x, graph)[train], data.y[train])
        loss.backward()
        optimiser.step()
        model.eval()
        with torch.no_grad(), autocast:
            guess = model(data.x, graph)[val].argmax(dim=1)
        return f1_score(data.y[val], guess, average="macro", zero_division=0)

    return epoch


def _floor(job: Job) -> Epoch:
    """The dense products of an ordinary epoch: two forward, one for the weights, and one for any input but X."""
    model, dtype = _model(job), getattr(torch, job.precision)
    layers = [module.weight for module in model.modules() if isinstance(module, Linear | Convolution | Attention)]
    weights = [weight.detach().to(dtype) for weight in (*layers, *getattr(model, "weights", ()))]
    states = {size: torch.randn(job.graph.num_nodes, size, dtype=dtype) for w in weights for size in w.shape}
    _lasting.enter_context(reusing_memory())

    def epoch() -> None:
        for weight in weights:
            x, grad = states[weight.shape[0]], states[weight.shape[1]]
            products = [(x, weight), (x, weight), (x.T, grad)] + [(grad, weight.T)] * (len(weight) != job.x.shape[1])
            for left, right in products:
                torch.mm(left, right)

    return epoch


CONTENDERS: dict[str, Callable[[Job], Epoch]] = {
    "hetnb": _ours,
    "plain": _pyg,
    "sparse": lambda job: _pyg(job, cached=True, sparse=True),
    "compiled": lambda job: _pyg(job, cached=True, compiled=True),
    "floor": _floor,
}

# The state of a contender's process.
_lasting = ExitStack()
_epochs: list[Epoch] = []


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _unload() -> None:
    _epochs.clear()
    _lasting.close()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def _load(name: str, job: Job, threads: int) -> int:
    """Replace this process's contender, and return its resident memory before the new model."""
    warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
    torch.set_num_threads(threads)
    OWN_PROCESS.set()  # as in the command and its workers
    _unload()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    _epochs.append(CONTENDERS[name](job))
    return before


def _time(least: float) -> float:
    """Seconds per epoch, over as many as fill `least` seconds."""
    started, count = time.perf_counter(), 0
    while count == 0 or time.perf_counter() - started < least:
        _epochs[0]()
        count += 1
    return (time.perf_counter() - started) / count


class Arena:
    """The contenders' processes. They are kept between races, since starting one takes seconds."""

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds
        self._processes: dict[tuple[int, str], loky.ProcessPoolExecutor] = {}

    def _process(self, place: int, name: str) -> loky.ProcessPoolExecutor:
        if (place, name) not in self._processes:
            keep = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}  # or loky replaces a process whose memory has grown
            process = self._processes[place, name] = loky.ProcessPoolExecutor(1, env=keep)
            process.submit(_warm_up, name).result()
        return self._processes[place, name]

    def race(self, entries: Sequence[tuple[str, Job]]) -> list[Timing]:
        """Time the entries in turn, round after round, with equal threads."""
        processes = [self._process(place, name) for place, (name, _) in enumerate(entries)]
        before, first = [], []
        for process, (name, job) in zip(processes, entries, strict=True):
            before.append(process.submit(_load, name, job, torch.get_num_threads()).result())
            first.append(process.submit(_time, 0).result())
        rounds = [[process.submit(_time, 0.2).result() for process in processes] for _ in range(self.rounds)]
        peaks = [p.submit(_resident, "VmHWM").result() - low for p, low in zip(processes, before, strict=True)]
        for process in processes:
            process.submit(_unload).result()
        return [
            Timing(statistics.median(t), f, p) for t, f, p in zip(zip(*rounds, strict=True), first, peaks, strict=True)
        ]

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].shutdown(kill_workers=True)


def _warm_up(name: str) -> None:
    """Load the libraries on a toy graph, so that their memory and start-up are not counted."""
    from hetnb.data.synthetic import csbm3h

    graph = csbm3h(0.5, 0.5, 0, nodes=30)
    assert graph.features is not None
    _load("plain" if name == "compiled" else name, Job(graph, graph.features, "gat_sep", Settings(heads=2)), 1)
    _time(0)
