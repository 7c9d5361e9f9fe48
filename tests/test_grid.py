"""The protocol, the presets and the store, through the public interface."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from torch_geometric.nn import GraphSAGE

import hetnb
from hetnb import HetnbError, HetnbWarning
from hetnb.core.device import check_gpu
from hetnb.core.graph import make_graph
from hetnb.core.scores import score
from hetnb.core.splits import Splits, draw_splits
from hetnb.grid.controls import rewired
from hetnb.grid.options import read_options
from hetnb.grid.plan import make_plan
from hetnb.grid.record import run_spec
from hetnb.models.problem import Problem
from hetnb.models.settings import Settings
from hetnb.models.spec import MODELS
from hetnb.training.loop import Trainer
from hetnb.training.train import train

NETWORKS = [name for name, spec in MODELS.items() if not spec.learner]

OWN_MODEL = """
import torch
class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.head = torch.nn.Linear(in_channels, out_channels)
    def forward(self, x, edge_index):
        return self.head(x){}
"""


@pytest.fixture(scope="module")
def graph():
    return hetnb.csbm3h(0.8, 0.9, 0.0, nodes=120)


@pytest.fixture
def run(graph, tmp_path):
    def run(data=graph, store="store", **options):
        return hetnb.run_grid(
            data, **({"model": "sage", "splits": 1, "epochs": 5, "results": tmp_path / store} | options)
        )

    return run


def same_runs(a, b):
    pd.testing.assert_frame_equal(*(t.drop(columns="seconds").reset_index(drop=True) for t in (a, b)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(seed=st.integers(0, 999), classes=st.integers(2, 5))
def test_scores_equal_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    truth, logits = np.r_[0, 1, rng.integers(classes, size=6)], rng.integers(3, size=(8, classes)).astype(float)
    ours, guess = score(truth, logits), logits.argmax(axis=1)
    assert ours["macro_f1"] == pytest.approx(metrics.f1_score(truth, guess, average="macro", zero_division=0))
    assert ours["accuracy"] == pytest.approx(metrics.accuracy_score(truth, guess))
    assert ours["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, guess))
    if classes == 2:
        assert ours["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, logits[:, 1] - logits[:, 0]))


@pytest.mark.parametrize("name", NETWORKS)
def test_the_tuned_loop_follows_an_ordinary_one(graph, name):
    problem, settings = Problem(graph, graph.features), Settings(hidden=8, heads=2, dropout=0)
    (x, edge_index), labels = problem.plain, torch.tensor(graph.labels)
    rows, val, _ = graph.splits.nodes(0)
    torch.manual_seed(0)
    trainer = Trainer(
        MODELS[name].make(x.shape[1], 3, settings, len(x)), problem.stages(0), settings, MODELS[name].uses_graph
    )
    torch.manual_seed(0)
    model = MODELS[name].make(x.shape[1], 3, settings, len(x))
    optimiser = torch.optim.AdamW(
        getattr(model, "parameter_groups", model.parameters)(), settings.lr, weight_decay=settings.weight_decay
    )
    for _ in range(4):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model.train()(x, edge_index)[rows], labels[rows])
        loss.backward()
        optimiser.step()
        val_loss = torch.nn.functional.cross_entropy(model.eval()(x, edge_index)[val], labels[val])
        tuned = dict(zip(["train_loss", "val_loss", "score"], trainer.epoch().tolist(), strict=True))
        assert tuned["train_loss"] == pytest.approx(loss.item(), rel=1e-4)
        # A bias before a batch norm has a gradient of rounding noise, which Adam turns into full steps.
        assert tuned["val_loss"] == pytest.approx(
            val_loss.item(), rel=0.03 if name.startswith("gcn") or "tuned" in name or name == "linkx" else 1e-4
        )


def test_the_first_best_epoch_is_kept_and_patience_counts_from_it(graph):
    trained = train("gcn_sep", Problem(graph, graph.features), Settings(patience=7), split=0)
    curve, val = [epoch["macro_f1"] for epoch in trained.fitted.curves], graph.splits.val[0]
    assert trained.fitted.best_epoch == np.argmax(curve) + 1 == len(curve) - 7
    assert score(graph.labels[val], trained.logits[val])["macro_f1"] == max(curve)


def test_test_labels_steer_nothing(graph):
    scrambled = replace(graph, labels=np.where(graph.splits.test[0], (graph.labels + 1) % 3, graph.labels))
    settings = Settings(epochs=20, class_weight="balanced", watch_loss=True)
    first, second = (train("gat_sep", Problem(g, g.features), settings, 0) for g in (graph, scrambled))
    assert first.fitted.curves == second.fitted.curves and np.array_equal(first.logits, second.logits)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_every_model_learns(run, precision):
    graph = hetnb.csbm3h(0.9, 1, 0, nodes=300)
    runs = run(graph, model=list(MODELS), epochs=25, precision=precision)
    assert set(runs.precision) == {precision} and len(runs) == len(MODELS) and runs.macro_f1.min() > 0.55


def test_one_split_alone_equals_that_split_in_the_grid(run):
    whole = run(model="gcn,gat_sep", splits=8)
    same_runs(run(store="other", model="gat_sep", splits=None, split=7), whole[-1:])


def test_a_rerun_trains_only_what_is_missing(run, tmp_path):
    first = run(splits=2)
    again = run(splits=3, precision=first.precision[0])
    pd.testing.assert_frame_equal(first, again[:2])
    pd.testing.assert_frame_equal(hetnb.read_runs(tmp_path / "store"), again)


def test_a_grid_resumes_from_its_csv(run, tmp_path):
    from hetnb.io.run_table import write_runs_csv

    write_runs_csv(run(splits=2), tmp_path / "fresh" / "runs.csv")
    assert len(run(store="fresh", splits=3)) == 3
    assert len(list(tmp_path.glob("fresh/records/*.json"))) == 1


def test_mixed_experiments_are_not_pooled(run, graph, tmp_path):
    run(), run(epochs=6), run(replace(hetnb.csbm3h(0.1, 0.9, 0.0, nodes=120), name=graph.name))
    assert hetnb.read_runs(tmp_path / "store").groupby(["graph_hash", "variant"]).size().tolist() == [1, 1, 1]


def test_a_search_picks_on_validation_and_waits_for_every_trial(run, tmp_path):
    search = {
        "preset": "search",
        "layers": 2,
        "hidden": [4, 8, 16],
        "lr": "0.001,0.05",
        "dropout": 0,
        "weight_decay": 0,
    }
    runs = run(splits=2, **search)
    trials, finals = runs[runs.stage == "tune"], runs[runs.stage == "final"]
    winner = trials.loc[trials.val_score.idxmax()]
    assert len(trials) == 6 and trials.macro_f1.isna().all()
    assert finals[["hidden", "lr"]].to_numpy().tolist() == [[winner.hidden, winner.lr]] * 2
    for key in runs.key[2:]:
        (tmp_path / "store" / "records" / f"{key}.json").unlink()
    same_runs(run(splits=2, **search), runs)


def test_fair_gives_equal_trials_and_flags_an_edge(run):
    with pytest.warns(HetnbWarning, match=r"edge of their range.*\n.*lr=0.01"):
        runs = run(
            model="mlp,gat_sep", preset="fair", trials=4, lr="1e-6,1e-5,1e-4,0.01", layers=2, hidden=16, epochs=15
        )
    assert runs[runs.stage == "tune"].groupby("model").size().tolist() == [4, 4]


def test_a_run_that_diverges_is_a_failure_and_not_a_score(run, tmp_path):
    with pytest.warns(HetnbWarning, match="diverged"):
        runs = run(lr=1e30)
    assert runs.empty and len(runs.attrs["failed"]) == 1
    assert json.loads(next(tmp_path.glob("store/failed/*.json")).read_text())["failure"]["diverged"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gat-sepp"}, "Did you mean 'gat_sep'"),
        ({"features": "nativ"}, "Did you mean 'native'"),
        ({"epohcs": 5}, "Did you mean 'epochs'"),
        ({"preset": "quik"}, "Did you mean 'quick'"),
        ({"model": ""}, "model is empty"),
        ({"layers": 0}, "layers must be"),
        ({"lr": "nan"}, "lr must be"),
        ({"hidden": "8,16"}, "one value"),
        ({"hidden": 10**7, "layers": 9}, r"needs about [\d,.]+ GiB"),
        ({"metric": "roc_auc"}, "two classes"),
        ({"preset": "published"}, "preset search"),
        ({"control": "chain"}, "word graph"),
        ({"control": "parameter_matched"}, "sep twin"),
        ({"device": "cuda:63"}, "GPUs"),
        ({"features": "bert"}, "text"),
    ],
)
def test_mistakes_stop_before_training(run, tmp_path, options, message):
    with pytest.raises(HetnbError, match=message):
        run(**options)
    assert not list(tmp_path.glob("store/*/*"))


def test_graphs_that_cannot_be_trained_on(run, graph, tmp_path):
    with pytest.raises(HetnbError, match="no labelled validation node"):
        run(make_graph([(0, 1)], [0, 1], features=np.eye(2)))
    with pytest.raises(HetnbError, match="two or more"):
        run(make_graph([(0, 1)], [0] * 9, features=np.eye(9)))
    with pytest.raises(HetnbError, match="comes with 1 split"):
        run(replace(graph, splits=Splits(*(mask[:1] for mask in graph.splits.masks))), splits=2)


def test_a_hub_makes_h2gcn_too_large(run):
    star = make_graph([(0, i) for i in range(1, 300_000)], np.arange(300_000) % 2, features=np.ones((300_000, 1)))
    with pytest.raises(HetnbError, match=r"GiB.*pairs within 2 hops"):
        run(star, model="h2gcn")


def test_unlabelled_nodes_are_in_no_split_and_a_one_node_class_warns(run):
    labels = np.r_[np.arange(40) % 2, 2, [-1] * 9]
    graph = make_graph([(0, 49), (1, 48)], labels, features=np.eye(4)[labels])
    with pytest.warns(HetnbWarning, match="too few nodes"):
        row = run(graph, epochs=30).iloc[0]
    assert (row.n_train + row.n_val + row.n_test, row.classes, row.macro_f1) == (41, 3, 1)


def test_the_papers_splits_are_successive_permutations():
    rng = np.random.default_rng(42)
    second = [rng.permutation(103) for _ in range(2)][1]
    assert draw_splits(np.zeros(103, int), "random").nodes(1)[0].tolist() == sorted(second[:61])


def test_published_rows():
    def settings(features, model, **options):
        plan, _ = make_plan(hetnb.load("sample"), features, model, read_options(preset="published", **options))
        return plan.cells[0].template.settings

    assert settings("fasttext_corpus", "gcn_sep") == Settings(5, 128, 1, 0.01, 0.2)
    assert settings("custom", "gat", heads=8).heads == 8 and settings("custom", "gat").heads == 1
    assert settings("custom", "gat", control="depth_width_matched") == Settings(3, 64, 1, 0.01, 0.2)


def test_webkb_is_directed_only_with_its_real_arcs(real_data):
    plan, _ = make_plan(hetnb.load(real_data / "platonov/wisconsin.npz"), None, "gcn", read_options(preset="published"))
    assert plan.cells[0].template.settings == Settings(5, 128, 1, 0.005, 0.5, directed=False)


def test_trihom_preset(run):
    row = run(hetnb.csbm3h(0.8, 1, 0, nodes=100, classes=2), model="res_gat", preset="trihom").iloc[0]
    assert (row.n_train, row.n_val, row.n_test, row.metric) == (50, 25, 25, "roc_auc") and 0 <= row.roc_auc <= 1


def test_fit_gives_the_stored_run(run, graph):
    plan, inputs = make_plan(graph, None, "sage", read_options(splits=1, epochs=5))
    trained, record, _ = run_spec(plan.specs({}, {})[0], inputs)
    model = trained.fitted.model
    data, test, row = graph.to_pyg(), graph.splits.test[0], run().iloc[0]
    assert (record["row"]["key"], record["row"]["macro_f1"]) == (row.key, row.macro_f1)
    if row.precision == "float32":
        assert (
            score(graph.labels[test], model(data.x, data.edge_index).detach().numpy()[test])["macro_f1"] == row.macro_f1
        )


def test_own_models(run, tmp_path):
    file = tmp_path / "my net.py"
    file.write_text(OWN_MODEL.format(""))
    first = run(model=[f"{file}:Net", GraphSAGE, "torch_geometric.nn:GIN"])
    assert first.model.tolist() == ["Net", "GraphSAGE", "GIN"]
    file.write_text(OWN_MODEL.format(" * 2"))
    assert run(model=f"{file}:Net").key[0] != first.key[0]
    file.write_text(OWN_MODEL.format("[:, 0]"))
    with pytest.raises(HetnbError, match=r"shape \(120, 3\), but returned \(120,\)"):
        run(model=f"{file}:Net")


@given(seed=st.integers(0, 99))
def test_rewiring_keeps_every_degree(seed):
    arcs = np.random.default_rng(seed).integers(30, size=(seed * 2, 2))
    graph = make_graph(arcs, np.arange(30) % 2)
    shuffled = rewired(graph)
    assert np.array_equal(shuffled.degrees, graph.degrees) and len(shuffled.arcs) == len(graph.arcs)


def test_a_v100_is_refused_by_a_build_without_it():
    with pytest.raises(HetnbError, match="CUDA 12"):
        check_gpu("Tesla V100", (7, 0), ["sm_75", "sm_80", "sm_120", "compute_120"])


def test_quick_outlasts_the_lag_of_batch_norm(tmp_path):
    # On this split, validation worsens for about 20 epochs while the training loss falls.
    runs = hetnb.run_grid("sample", "bert", "gcn", split=2, results=tmp_path)
    assert runs.macro_f1.item() > 0.3
