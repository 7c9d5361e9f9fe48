"""How workers take GPUs and share their memory. CUDA is mocked throughout: no test here needs or uses a GPU."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch

from hetnb import HetnbError
from hetnb.grid import runner, workers
from hetnb.grid.runner import CUDA_CONTEXT, memory_per_worker

GIB = 2**30


@dataclass
class Given:
    device: str


@pytest.fixture
def calls(monkeypatch):
    """Two cards of 40 GiB, with 30 and 12 free. Lists each call that reaches one, with its index."""
    seen = []

    def noted(name, answer):
        def call(device):
            index = device if isinstance(device, int) else torch.device(device).index or 0
            seen.append((name, index))
            return answer(index)

        monkeypatch.setattr(torch.cuda, name, call)

    noted("set_device", lambda _: None)
    noted("get_device_name", lambda _: "A100")
    noted("get_device_capability", lambda _: (8, 0))
    noted("mem_get_info", lambda index: ([30 * GIB, 12 * GIB][index], 40 * GIB))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80"])
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: seen.append(("empty_cache", None)))
    monkeypatch.setattr(workers, "_inputs", [])
    return seen


def first_job(device, slot):
    return workers._work(lambda given: given.device, (), lambda: Given(device), slot, torch.get_num_threads())


@pytest.mark.parametrize(
    ("device", "slot", "index"), [("auto", 1, 1), ("cuda", 2, 0), ("cuda", 3, 1), ("cuda:1", 0, 1)]
)
def test_a_worker_selects_its_gpu_first_and_touches_no_other(calls, device, slot, index):
    assert first_job(device, slot) == f"cuda:{index}"
    assert calls[0] == ("set_device", index) and {touched for _, touched in calls} == {index}


def test_a_worker_on_the_cpu_leaves_the_gpus_alone(calls):
    assert first_job("cpu", 1) == "cpu" and memory_per_worker(Given("cpu"), 2) > 0 and calls == []


def test_an_absent_or_busy_gpu_is_explained(calls, monkeypatch):
    def busy(_):
        raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable")

    monkeypatch.setattr(torch.cuda, "set_device", busy)
    with pytest.raises(HetnbError, match="sees 2 GPUs"):
        first_job("cuda:2", 0)
    with pytest.raises(HetnbError, match=r"cannot use cuda:1.*busy"):
        first_job("cuda", 1)


@pytest.mark.parametrize(
    ("device", "count", "share"),
    [("cuda", 1, 30), ("auto", 2, 12), ("cuda", 5, 6), ("cuda:0", 3, 10), ("cuda:1", 3, 4)],
)
def test_the_budget_is_the_least_share_of_free_memory_less_a_context(calls, device, count, share):
    assert memory_per_worker(Given(device), count) == share * GIB - CUDA_CONTEXT


def test_contexts_alone_can_fill_a_card(calls):
    assert memory_per_worker(Given("cuda:1"), 20) == 0


@pytest.mark.parametrize(("count", "expected"), [(1, []), (2, ["forget", "empty_cache"])])
def test_the_launcher_frees_the_gpu_for_workers_in_other_processes(calls, monkeypatch, count, expected):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    inputs = SimpleNamespace(for_workers=lambda _: dict, forget_problems=lambda: calls.append(("forget", None)))
    runner.new_pool([], inputs, None, count)
    assert [name for name, _ in calls] == expected
