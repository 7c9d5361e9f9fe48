"""The clock and the cores that a command counts on."""

import io
import os
import subprocess
import sys

import pytest

from hetnb.core import cpu
from hetnb.core.quota import usable_cpus


def test_the_clock_starts_with_hetnb_and_not_with_its_process():
    program = """
import time
before = time.monotonic()
import hetnb
after = time.monotonic()
from hetnb.core.clock import start_of_work
from hetnb.core.memory import OWN_PROCESS
assert start_of_work() >= after
OWN_PROCESS.set()
assert before <= start_of_work() <= after
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000"}, 3),
    ],
)
def test_cores_are_counted_from_the_quota(monkeypatch, files, expected):
    files = {f"/sys/fs/cgroup/{name}": content for name, content in files.items()}
    with monkeypatch.context() as patch:
        patch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
        patch.setattr(os, "cpu_count", lambda: 64)
        patch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
        patch.setattr(os.path, "exists", files.__contains__)
        patch.setattr("builtins.open", lambda name: io.StringIO(files[name]))
        found = usable_cpus()
    assert found == expected


@pytest.mark.parametrize(("quota", "chosen", "expected"), [(2, "", [2]), (64, "", []), (2, "32", [])])
def test_threads_keep_to_the_quota(monkeypatch, quota, chosen, expected):
    threads, blas = [], []
    monkeypatch.setenv("OMP_NUM_THREADS", chosen)
    monkeypatch.setattr(cpu, "usable_cpus", lambda: quota)
    monkeypatch.setattr(cpu.torch, "get_num_threads", lambda: 32)
    monkeypatch.setattr(cpu.torch, "set_num_threads", threads.append)
    monkeypatch.setattr(cpu.ThreadpoolController, "limit", lambda self, limits, user_api: blas.append(limits))
    cpu.keep_to_quota()
    assert threads == blas == expected
