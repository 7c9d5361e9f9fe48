"""The clock and the cores that a command counts on."""

import subprocess
import sys

import pytest

from hetnb.core import cpu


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


@pytest.mark.parametrize(("quota", "chosen", "expected"), [(2, "", [2]), (64, "", []), (2, "32", [])])
def test_threads_keep_to_the_quota(monkeypatch, quota, chosen, expected):
    threads, blas = [], []
    monkeypatch.setenv("OMP_NUM_THREADS", chosen)
    monkeypatch.setattr(cpu.joblib, "cpu_count", lambda: quota)
    monkeypatch.setattr(cpu.torch, "get_num_threads", lambda: 32)
    monkeypatch.setattr(cpu.torch, "set_num_threads", threads.append)
    monkeypatch.setattr(cpu.ThreadpoolController, "limit", lambda self, limits, user_api: blas.append(limits))
    cpu.keep_to_quota()
    assert threads == blas == expected
