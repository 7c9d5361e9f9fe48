"""`hetnb study` on generated graphs whose right answer is known."""

import json
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from grid_support import Puppet
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

import hetnb
from hetnb.cli.main import main
from hetnb.core.graph import make_graph
from hetnb.core.splits import Splits
from hetnb.data.example import write_example
from hetnb.grid.store import Store
from hetnb.report.findings import about_verdict, say

SMALL = {"model": "sage", "directed": False, "epochs": 30, "hidden": 16, "workers": 1, "trials": 1}
QUICK = {"model": "trees_graph,label_propagation", "directed": False, "epochs": 20, "trials": 1, "workers": 1}
pytestmark = pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")


def test_random_edges_do_not_help(tmp_path):
    result = hetnb.run_study(hetnb.csbm3h(1 / 3, 1, 0, nodes=400), tmp_path, splits=5, **SMALL)
    assert result["graph_helps"] != "yes" and set(result["against"]) == {"no_graph", "mlp", "rewired"}


def test_one_fixed_split_with_unlabelled_nodes_and_the_users_ids(tmp_path):
    source = hetnb.csbm3h(0.95, 1, 0, nodes=900, width=3)
    names = np.array(["=cat", "<b>dog", "eel"])[source.labels]
    names[-50:] = ""
    ids = [f"00{i}" for i in range(900)]
    graph = make_graph(source.arcs, names, node_ids=ids, features=source.features)
    hetnb.save_npz(replace(graph, splits=Splits(*(m[:1] for m in graph.splits.masks))), tmp_path / "g.npz")

    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    assert main(["study", str(tmp_path / "g.npz"), "-o", str(tmp_path / "out"), *flags]) == 0
    result = json.loads((tmp_path / "out/verdict.json").read_text())
    assert (result["best"]["model"], result["graph_helps"], result["splits"], result["seeds"]) == ("sage", "yes", 1, 5)
    predictions = pd.read_csv(tmp_path / "out/predictions.csv", dtype={"id": str})
    assert predictions.id.tolist() == ids and predictions.probability.between(1 / 3, 1).all()
    assert set(predictions["class"]) == {"'=cat", "<b>dog", "eel"} and (predictions.part[-50:] == "unlabelled").all()
    assert "<b>dog" not in (tmp_path / "out/index.html").read_text()


def test_imbalanced_classes_show_the_baseline_and_flag_a_lazy_model(tmp_path):
    graph = make_graph([(i, i + 1) for i in range(199)], [0] * 190 + [1] * 10, features=np.ones((200, 2)))
    result = hetnb.run_study(graph, tmp_path, splits=3, **SMALL)
    assert result["majority"]["accuracy"] == pytest.approx(0.95) and result["graph_helps"] != "yes"
    assert "mlp" in {cell["model"] for cell in result["one_class"]}


def test_a_class_that_the_splits_lack_is_one_warning(tmp_path):
    graph = make_graph([(i, i + 1) for i in range(199)], [0, 1] * 99 + [0, 2], features=np.ones((200, 2)))
    result = hetnb.run_study(graph, tmp_path, splits=3, **SMALL)
    listed, warned = ([s for s in result[key] if "part of graph has" in s] for key in ("audit", "warnings"))
    assert len(listed) > 1 and warned == listed[:1]


def customers(size=2500):
    """The label depends only on `region`, and most edges join one region."""
    rng = np.random.default_rng(0)
    region = np.sort(rng.integers(4, size=size))
    nodes = pd.DataFrame({"id": range(size), "region": np.array(["north", "south", "east", "west"])[region]})
    nodes = nodes.assign(age=rng.normal(45, 10, size), label=rng.random(size) < np.where(region % 2, 0.8, 0.2))
    sources = np.arange(size).repeat(3)
    return nodes, pd.DataFrame({"u": sources, "v": (sources + rng.integers(1, 100, len(sources))) % size})


def test_edges_that_follow_a_word_column_add_nothing(tmp_path):
    nodes, edges = customers()
    result = hetnb.run_study(hetnb.load(nodes=nodes, edges=edges), tmp_path, **QUICK)
    assert result["graph_helps"] != "yes" and abs(result["against"]["no_graph"]["gain"]) < 0.01
    assert result["importance"][0]["name"].endswith(("region", "labels")) and not result["reasons"]


def test_an_income_near_40000_stops_no_model_learning(tmp_path):
    nodes, edges = customers(600)
    nodes = pd.get_dummies(nodes, columns=["region"]).assign(income=40_000 + 100 * nodes.age)
    result = hetnb.run_study(hetnb.load(nodes=nodes, edges=edges), tmp_path, splits=3, **SMALL)
    assert not result["one_class"] and result["score"]["mean"] > 0.7


def test_no_verdict_rests_on_models_that_did_not_learn(tmp_path):
    rng = np.random.default_rng(0)
    graph = make_graph(rng.integers(300, size=(900, 2)), rng.integers(2, size=300), features=np.ones((300, 1)))
    result = hetnb.run_study(graph, tmp_path, splits=5, **QUICK)
    assert result["graph_helps"] == "unclear" and "The models did not learn" in about_verdict(result)[0]


def test_with_a_word_count_alone_the_neighbours_vote(real_data, tmp_path):
    source = hetnb.load(real_data / "own/cora_abstracts")
    graph = replace(source, text=None, columns=pd.DataFrame({"words": [len(text.split()) for text in source.text]}))
    result = hetnb.run_study(graph, tmp_path, splits=3, **QUICK)
    assert result["graph_helps"] == "yes" and result["score"]["mean"] > 0.77


def test_a_users_graph_free_winner_counts_as_graph_free(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 20))
    labels = np.arange(400) % 2
    x[:, 1] = x[:, 0] + x[:, 1] * np.where(labels, 0.02, 0.5)  # only the classes' covariances differ
    graph = make_graph(rng.integers(400, size=(800, 2)), labels, features=x[:, :4])
    options = QUICK | {"model": [QuadraticDiscriminantAnalysis(), "label_propagation"], "epochs": 1}
    result = hetnb.run_study(graph, tmp_path, splits=5, **options)
    assert result["best"]["model"] == "QuadraticDiscriminantAnalysis" and result["graph_helps"] != "yes"
    assert result["score_without_graph"] > 0.9
    assert (
        "pickle" in result["predictor"]["note"]
        and hetnb.load_predictor(tmp_path).about["model"] != result["best"]["model"]
    )


def test_a_leaking_word_comes_first(tmp_path):
    labels = np.arange(200) % 2
    texts = [f"order {number} " + ["was sent", "was sent refunded"][label] for number, label in enumerate(labels)]
    graph = make_graph([(i, (i + 2) % 200) for i in range(200)], labels, text=texts)
    result = hetnb.run_study(graph, tmp_path, features="tfidf", splits=2, **QUICK)
    assert result["graph_helps"] == "unclear" and "'refunded'" in about_verdict(result)[0]


def test_a_study_in_time_then_next_months_tables(tmp_path, capsys):
    write_example(tmp_path)
    study = ["study", f"{tmp_path}/customers", "-o", f"{tmp_path}/study", "--time", "joined", "--metric", "roc_auc"]
    assert main([*study, "--model=trees_graph,sage,linkx", "--trials=1", "--epochs=15", "--workers=1"]) == 0
    assert "conditional on the training period" in capsys.readouterr().out
    result = json.loads((tmp_path / "study/verdict.json").read_text())
    gain, (skipped,) = result["against"]["no_graph"], result["search"]["skipped"]
    assert gain["low"] < gain["gain"] < gain["high"] and skipped["model"] == "linkx" and "inductive" in skipped["why"]
    runs, saved = hetnb.read_runs(tmp_path / "study/runs.csv"), result["predictor"]
    assert saved["test_score"] == pytest.approx(result["score"]["mean"]) and runs.seed.nunique() == 5
    assert main(["predict", f"{tmp_path}/study", f"{tmp_path}/next_month", "-o", f"{tmp_path}/p.csv"]) == 0
    assert len(pd.read_csv(tmp_path / "p.csv")) == 2200


def test_ctrl_c_gives_a_verdict_and_a_rerun_goes_on(tmp_path):
    command = ["study", "shop", "-o", str(tmp_path), "--splits=3", "--workers=2"]
    program = [sys.executable, "-c", "from hetnb.cli.main import main; exit(main())"]
    default = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen([*program, *command], stdout=subprocess.PIPE, text=True, preexec_fn=default) as process:
        while len(list(tmp_path.glob("runs/records/*.json"))) < 12 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[0]
    assert process.returncode == 130 and "was interrupted" in said and "Not tried" in said and "--time joined" in said
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/records/*.json")}
    result = hetnb.run_study("shop", tmp_path, splits=3, workers=1, time_limit="4s")
    assert result["search"]["stopped"] == "time" and (tmp_path / "index.html").exists()
    assert before == {path: path.stat().st_mtime_ns for path in before}


@pytest.mark.parametrize(
    ("rival", "low", "blamed"), [("rewired", -0.01, True), ("rewired", None, False), ("chain", -0.01, False)]
)
def test_degrees_get_the_credit_only_after_a_test_against_rewiring(rival, low, blamed):
    gain = {"gain": 0.1, "low": low, "high": 0.2, "n": 2, "answer": "unclear", "detectable": None, "method": ""}
    result = {"graph_helps": "yes", "against": {rival: gain}}
    assert ("how many neighbours" in " ".join(say("evidence", result, template="verdict.txt"))) == blamed


SLOW = """
import time, torch

class Slow(torch.nn.Linear):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)

    def forward(self, x, edge_index):
        time.sleep(0.5 * self.training)
        return super().forward(x)
"""


def test_too_little_time_is_unclear_and_a_rerun_resumes_the_paused_run(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text(SLOW)
    graph, options = hetnb.csbm3h(0.9, 1, 0, nodes=300), SMALL | {"model": f"{tmp_path}/slow.py:Slow", "epochs": 200}
    result = hetnb.run_study(graph, tmp_path, time_limit="15s", patience=200, **options)
    assert result["graph_helps"] == "unclear" and "too little time" in about_verdict(result)[0]
    had = max(len(pause["scores"]) for pause in Store(tmp_path / "runs").checkpoints.paused().values())
    steps = []
    monkeypatch.setattr(time, "sleep", steps.append)
    result = hetnb.run_study(graph, tmp_path, patience=200, **options)
    assert had and steps.count(0.5) == 8 * 200 - had and result["search"]["stopped"] == "finished"


def test_a_yes_whose_control_did_not_run_is_unclear(tmp_path, monkeypatch):
    monkeypatch.setattr("hetnb.study.standings.SearchPlan.control_runs", lambda *_: [])
    result = hetnb.run_study(hetnb.csbm3h(0.95, 1, 0, nodes=600, width=3), tmp_path, **QUICK)
    assert (result["against"]["no_graph"]["answer"], result["graph_helps"]) == ("yes", "unclear")
    assert "lacks the rewired control" in result["reasons"][0]


@pytest.mark.parametrize("fate", ["die", "exhaust"])
def test_running_out_of_memory_costs_one_run_even_with_one_worker(tmp_path, fate):
    puppet = Puppet(tmp_path / "own")
    puppet.order(fate)
    hetnb.save_npz(hetnb.csbm3h(0.95, 1, 0, nodes=600, width=3), tmp_path / "g.npz")
    command = ["study", tmp_path / "g.npz", "-o", tmp_path, "--model", f"{puppet.model},label_propagation"]
    program = [sys.executable, "-c", "from hetnb.cli.main import main; exit(main())"]
    assert subprocess.run([*program, *command, "--workers=1", "--trials=1", "--epochs=5"]).returncode == 1
    result = json.loads((tmp_path / "verdict.json").read_text())
    assert result["graph_helps"] == "yes" and len(result["failed"]) == 1 and hetnb.load_predictor(tmp_path)


def test_with_no_graph_model_the_verdict_says_that_and_blames_no_clock(tmp_path):
    result = hetnb.run_study(hetnb.csbm3h(0.9, 1, 0, nodes=200), tmp_path, **QUICK | {"model": "linear"})
    assert result["reasons"] == ["None of the models that were named uses the graph."] and result["predictor"]
