"""A model's own options, the user's own models, and how their code is told apart."""

import gc
import importlib
import sys
from functools import partial

import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import hetnb
from hetnb import HetnbError, HetnbWarning
from hetnb.core.plugins import source_hash
from hetnb.models.problem import Problem
from hetnb.models.settings import Settings
from hetnb.training.train import train

HOPS = """
import torch
from torch_geometric.nn import SimpleConv

class Hops(torch.nn.Module):
    search_space = {"hops": [0, 1], "lr": [0.05]}

    def __init__(self, in_channels, out_channels, hops=0):
        super().__init__()
        self.head, self.hops = torch.nn.Linear(in_channels, out_channels), hops

    def forward(self, x, edge_index):
        for _ in range(self.hops):
            x = x + 3 * SimpleConv("mean")(x, edge_index)
        return self.head(x)

class Blind(Hops):
    uses_graph = False
"""


@pytest.fixture(scope="module")
def graph():
    return hetnb.csbm3h(0.95, 1, 0, nodes=1500, width=3)


@pytest.fixture
def run(graph, tmp_path):
    (tmp_path / "my.py").write_text(HOPS)
    return lambda model, **options: hetnb.run_grid(
        graph, model=model, **{"splits": 1, "epochs": 3, "results": tmp_path / "store"} | options
    )


@pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")
def test_a_model_from_one_file_is_tuned_and_judged(graph, run, tmp_path):
    options = {"preset": "fair", "trials": 4, "splits": 5, "epochs": 25, "weight_decay": 0, "workers": 1}
    result = hetnb.run_study(graph, tmp_path / "out", model=f"{tmp_path}/my.py:Hops", **options)
    assert (result["best"]["model"], result["graph_helps"]) == ("Hops", "yes")
    runs = hetnb.read_runs(tmp_path / "out/runs.csv").query("model == 'Hops'")
    assert set(runs.options[runs.stage == "tune"]) == {"hops=0"}  # it lost the search
    assert set(runs.options[runs.stage == "final"]) == {"hops=1"} and runs.hidden.isna().all()


def test_options_are_in_the_key_and_the_table(run, tmp_path):
    runs = run(f"gcnii,gcnii@alpha=0.2,sage@layers=1,{tmp_path}/my.py:Hops@hops=2,{tmp_path}/my.py:Blind")
    assert runs.model.tolist() == ["gcnii", "gcnii@alpha=0.2", "sage@layers=1", "Hops@hops=2", "Blind"]
    assert runs.options.tolist() == ["alpha=0.1,theta=0.5", "alpha=0.2,theta=0.5", "", "hops=2", "hops=0"]
    assert runs.key.is_unique and runs.layers[2] == 1 and runs.uses_graph.tolist() == [True] * 4 + [False]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("gcnii@alpah=0.2", "Did you mean 'alpha'"),
        ("gcnii@alpha=2", "alpha cannot be '2'"),
        ("gcnii@alpha", "with a value"),
        ("gcnii@alpha=0.1|0.2", "one value"),
        ("gcn@heads=2", "option of gcn"),
        ("sklearn.linear_model:Ridge", "is a regressor"),
        ("sklearn.cluster:KMeans", "not a classifier or a regressor"),
    ],
)
def test_bad_options_are_refused(run, model, message):
    with pytest.raises(HetnbError, match=message):
        run(model)


def test_a_class_gets_heads_and_gives_parameter_groups(graph):
    class Frozen(torch.nn.Module):
        def __init__(self, in_channels, out_channels, heads):
            super().__init__()
            self.head, self.scale = torch.nn.Linear(in_channels, out_channels), torch.nn.Parameter(torch.ones(heads))

        def forward(self, x, edge_index):
            return self.head(x) * self.scale.mean()

        def parameter_groups(self):
            return [{"params": self.head.parameters()}, {"params": [self.scale], "lr": 0}]

    trained = train(Frozen, Problem(graph, graph.features), Settings(heads=3, epochs=3), 0)
    assert trained.fitted.model.scale.tolist() == [1, 1, 1]


def test_classifiers_are_graph_free_models(run):
    models = [RandomForestClassifier(5), make_pipeline(StandardScaler(), LinearSVC())]
    runs = run([*models, "sklearn.linear_model:LogisticRegression@C=0.5"])
    assert runs.model[0] == "RandomForestClassifier(n_estimators=5)" and runs.options[2] == "C=0.5"
    assert (runs.macro_f1 > 0.45).all() and not runs.uses_graph.any() and runs.lr.isna().all()
    assert run(RandomForestClassifier(5)).key[0] == runs.key[0] != run(RandomForestClassifier(6)).key[0]


def test_a_model_without_bfloat16_stays_in_the_experiment(run):
    class Sparse(torch.nn.Linear):
        def __init__(self, in_channels, out_channels):
            super().__init__(in_channels, out_channels)

        def forward(self, x, edge_index):
            if (h := super().forward(x)).dtype != torch.float32:
                raise NotImplementedError("no such kernel")
            return h

    with pytest.warns(HetnbWarning, match="trains in float32"):
        runs = run(["mlp", Sparse], precision="bfloat16")
    assert len(hetnb.paired_tests(runs, [("mlp", "Sparse")])) == 1


def subclass(base):
    return type("Child", (base,), {})


@pytest.mark.parametrize("wrap", [partial, lambda net: partial(net, hops=1), lambda net: lambda: net(), subclass])
def test_a_change_to_the_file_shows_through_any_wrapper(tmp_path, monkeypatch, wrap):
    monkeypatch.syspath_prepend(tmp_path)
    hashes = []
    for source in (HOPS, HOPS, HOPS.replace("3 *", "30 *")):
        (tmp_path / "edited.py").write_text(source)
        sys.modules.pop("edited", None)
        hashes.append(source_hash(wrap(importlib.import_module("edited").Hops)))
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("class Hops", "# a comment\n\nclass Hops", True),
        ("3 *", "4 *", False),
        ("hops=0", "hops=1", False),
        ("SCALE = [1]", "SCALE = [2]", False),
        ("return 5", "return 6", False),
    ],
)
def test_a_class_from_a_notebook(old, new, same):
    cell = (
        HOPS + "SCALE = [1]\ndef helper(): return 5\nclass Net(Hops):\n def f(s): return [helper() * k for k in SCALE]"
    )
    hashes = []
    for number, source in enumerate([cell, cell.replace(old, new)]):
        exec(compile(source, f"<cell {number}>", "exec"), namespace := {"__name__": "__main__"})
        hashes.append(source_hash(namespace["Net"]))
    assert (hashes[0] == hashes[1]) == same


def test_runs_leave_nothing_behind(graph, monkeypatch):
    monkeypatch.setattr("hetnb.core.memory.ctypes", None)  # the allocator is left alone
    problem = Problem(graph, graph.features)
    for seed in range(3):
        train("h2gcn", problem, Settings(epochs=2), 0, seed)
    gc.collect()
    assert not any(len(ring._selections) for ring in problem.adjacency.hops(2))
