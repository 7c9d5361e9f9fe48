"""The audit names what nearly decides the label, and nothing else."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from hetnb.core.graph import make_graph
from hetnb.data.audit import audit
from hetnb.data.leaks import MOST_LEAKS, leaks
from hetnb.data.load import load

N = 2000
RNG = np.random.default_rng(0)
U, V = RNG.random((2, N))
LEVELS = RNG.integers(40, size=N)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta((V * 900).astype(int), "D")


def graph(labels, **parts):
    return make_graph([[0, 1]], labels, **parts)


def of_column(labels, column):
    return leaks(graph(labels, columns=pd.DataFrame({"noise": V[::-1], "suspect": column})))


LEAKY = {
    "threshold": lambda y: y * 5 + V,
    "band": lambda y: np.where(y, V - 0.5, np.sign(V - 0.5) * (1 + V)),
    "blank for the class": lambda y: np.where(y, np.nan, V),
    "blank for the rest": lambda y: np.where(y, V, np.nan),
    "zero for the rest": lambda y: y * V,
    "one level": lambda y: pd.Categorical(np.where(y, "closed", LEVELS.astype(str))),
    "several levels": lambda y: pd.Categorical((LEVELS % 4 * 2 + y).astype(str)),
    "boolean with gaps": lambda y: pd.Series(y, dtype="boolean").mask(V < 0.01),
    "late date": lambda y: DAYS + pd.to_timedelta(y * 1000, "D"),
    "date if any": lambda y: DAYS.tz_localize("UTC").where(y),
    "timestamp": lambda y: 1.7e9 + y * 20 + V,
}


@pytest.mark.parametrize("share", [0.5, 0.02])
@pytest.mark.parametrize("kind", LEAKY)
def test_a_deciding_column_is_named(kind, share):
    (finding,) = of_column(share > U, LEAKY[kind](share > U))
    assert finding.startswith("Column 'suspect'")


def test_the_culprit_within_a_column_is_named():
    y = U < 0.3
    assert "by being 'closed'" in of_column(y, LEAKY["one level"](y))[0]
    assert "by being blank" in of_column(y, LEAKY["blank for the rest"](y))[0]
    assert "another coding ('no', 'yes')" in of_column(y, pd.Categorical(np.where(y, "yes", "no")))[0]


@pytest.mark.parametrize(("wrong", "count"), [(0.02, 1), (0.1, 0)])
def test_near_perfect_is_a_leak_and_good_is_not(wrong, count):
    region = LEVELS % 4
    labels = (region < 2) ^ (wrong > U)
    assert len(of_column(labels, pd.Categorical(region.astype(str)))) == count
    assert len(of_column(labels, region + V)) == count


@pytest.mark.parametrize("share", [0.5, 0.01])
@pytest.mark.parametrize(
    "column",
    [pd.Categorical(np.arange(N) // 2), pd.Categorical(np.arange(N)), V, np.ones(N), np.full(N, np.nan), DAYS],
)
def test_many_levels_and_rare_classes_raise_no_alarm(column, share):
    assert of_column(share > U, column) == []


def test_the_order_of_the_rows_is_no_leak():
    assert of_column(np.random.default_rng(0).permutation(N).argsort() < N / 5, np.ones(N)) == []
    assert of_column(np.sort(U < 0.5), np.ones(N)) == []
    assert of_column(np.sort(U < 0.5), pd.Categorical([f"n{row:04}" for row in range(N)])) == []


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_a_native_feature_that_decides_one_class_of_many(layout):
    x = np.random.default_rng(1).random((N, 30)) < 0.1
    x[:, 17] = LEVELS == 33
    (finding,) = leaks(graph(np.where(U < 0.2, -1, LEVELS), features=layout(x)))
    assert "Feature 17" in finding and "'33'" in finding
    assert len(leaks(graph(LEVELS, features=layout(np.eye(40)[LEVELS])))) == MOST_LEAKS + 1


@pytest.mark.parametrize("word", ["refunded", "वापसी"])
def test_a_word_of_every_positive_text_is_named(word):
    texts = [f"Order {row} w{LEVELS[row]} {word.upper() * int(U[row] < 0.1)}." for row in range(N)]
    (finding,) = leaks(orders := graph(U < 0.1, text=texts))
    assert finding.startswith(f"The word {word!r}") and finding in audit(orders)
    assert leaks(graph(U < 0.5, text=texts)) == []  # it is sure of only a fifth of that class


def test_graphs_with_nothing_to_judge():
    for labels in (np.full(N, -1), np.zeros(N), np.arange(N)):
        assert leaks(graph(labels, features=V[:, None], text=[""] * N)) == []
    assert "Fewer than two classes" in audit(graph(np.full(N, -1), features=V[:, None], text=["a"] * N))[0]


def test_the_bundled_graphs_are_clean_and_need_no_torch():
    code = "import sys, hetnb; from hetnb.data.leaks import leaks; "
    code += "print(leaks(hetnb.load('sample')), leaks(hetnb.load('shop')), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[] [] False"


@pytest.mark.filterwarnings("ignore::hetnb.core.errors.HetnbWarning")
@pytest.mark.parametrize("path", ["own/cora_abstracts", "platonov/texas.npz", "platonov/minesweeper.npz"])
def test_real_graphs_are_clean(real_data, path):
    assert leaks(load(real_data / path)) == []
