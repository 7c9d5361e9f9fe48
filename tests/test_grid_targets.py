"""Quantities, relations and revisions through plans, keys, the store and the workers."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import hetnb
from hetnb import HetnbError
from hetnb.core.graph import make_graph
from hetnb.core.relation import Events, Keys
from hetnb.core.timeline import Timeline
from hetnb.grid import trial
from hetnb.grid.controls import rewired
from hetnb.grid.options import Slurm, read_options
from hetnb.grid.plan import make_plan, prepare
from hetnb.grid.slurm import stage
from hetnb.grid.spec import RunSpec
from hetnb.grid.status import read_status
from hetnb.grid.store import Store
from hetnb.models.settings import Settings
from hetnb.models.spec import MODELS
from hetnb.training.train import learner_of

RNG = np.random.default_rng(0)
X, ARCS = RNG.normal(size=(150, 3)), np.column_stack([np.arange(149), np.arange(1, 150)])
PRICES = make_graph(ARCS, 5000 + 900 * X[:, 0], features=X, task="regression")
CLASSES = make_graph(ARCS, X[:, 0] > 0, features=X)


def related(amounts, **more):
    events = Events("edges", ARCS, pd.DataFrame({"amount": np.full(149, amounts)}), "amount")
    return replace(CLASSES, **more).with_relations([events])


def template(graph, model, **options):
    return make_plan(graph, "native", model, read_options(**options))[0].cells[0].template


def test_a_quantitys_scores_and_guesses_are_in_its_unit(tmp_path):
    runs = hetnb.run_grid(PRICES, model="mlp,trees", splits=1, epochs=30, threshold=True, results=tmp_path)
    assert list(runs.metric) == ["r2", "r2"] and (runs.r2 > 0.5).all() and (runs.mae > 1).all()
    assert runs.macro_f1.isna().all() and runs.classes.isna().all() and runs.h_corr.notna().all()
    for run in runs.itertuples():
        arrays = Store(tmp_path).arrays(run.key)
        assert (arrays["truth"] == PRICES.labels[arrays["test_nodes"]]).all() and "margin" not in arrays
        assert run.r2 == pytest.approx(metrics.r2_score(arrays["truth"], arrays["guess"]))
        assert run.mae == pytest.approx(metrics.mean_absolute_error(arrays["truth"], arrays["guess"]))
    assert {json.loads(path.read_text())["format"] for path in tmp_path.glob("*/*.json")} == {2}


@pytest.mark.parametrize(("metric", "best"), [("mae", "idxmin"), ("r2", "idxmax")])
def test_a_search_picks_the_best_trial(metric, best, tmp_path):
    options = {"preset": "fair", "trials": 3, "hidden": 8, "splits": 1, "epochs": 4, "metric": metric}
    runs = hetnb.run_grid(PRICES, model="mlp", results=tmp_path, **options)
    trials, settings = runs[runs.stage == "tune"], ["lr", "layers", "dropout"]
    assert trials.val_score.nunique() == 3
    assert runs[settings].iloc[-1].equals(trials[settings].loc[getattr(trials.val_score, best)()])


@pytest.mark.parametrize("options", [{"preset": "trihom"}, {"preset": "search"}, {"splits": 12}])
def test_every_preset_plans_a_quantity(options):
    assert template(PRICES, "gcn", **options).settings.metric == "r2"


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (PRICES, {"metric": "roc_auc"}, "roc_auc scores classes.* r2, mae, rmse"),
        (PRICES, {"class_weight": True}, "class_weight balances classes"),
        (CLASSES, {"metric": "mae"}, "mae scores a quantity.* --task regression"),
        (replace(PRICES, labels=np.full(150, 2.5)), {}, "Every label of graph is 2.5"),
    ],
)
def test_what_does_not_suit_the_label(graph, options, message):
    with pytest.raises(HetnbError, match=message):
        template(graph, "mlp", **options)


def test_a_run_of_the_last_release_keeps_its_key():
    spec = RunSpec("rome", "g1", "s1", "bert", "f1", "gcn", "", Settings(), "quick", "", "float32")
    assert spec.key == replace(spec, sees="merged graph").key == "f1059b604911871e"
    assert not spec.to_json().keys() & {"revision", "relations_hash", "sees"}


def test_only_models_that_read_relations_have_them_in_their_keys():
    graphs = CLASSES, related(1.0), related(2.0)
    assert len({template(graph, "gcn").key for graph in graphs}) == 1
    assert len({template(graph, "trees_relations").key for graph in graphs}) == 3


def test_the_table_says_which_runs_saw_the_merged_graph(tmp_path):
    grid = {"splits": 1, "epochs": 2, "results": tmp_path}
    assert "sees" not in hetnb.run_grid(CLASSES, model="gcn", **grid)
    runs = hetnb.run_grid(related(2.0), model="mlp,gcn,propagation_relations", **grid)
    assert list(runs.sees) == ["no edges", "merged graph", "relations"]


def test_a_revision_is_run_again_and_kept_apart(tmp_path, monkeypatch):
    grid = {"model": "mlp", "splits": 1, "epochs": 2, "results": tmp_path}
    old = hetnb.run_grid(CLASSES, **grid)
    monkeypatch.setitem(MODELS, "mlp", replace(MODELS["mlp"], revision=1))
    new = hetnb.run_grid(CLASSES, **grid)
    assert set(hetnb.read_runs(tmp_path).key) == {*old.key, *new.key} and list(new.revision) == [1]
    assert read_status(tmp_path).cells[["revision", "done"]].to_numpy().tolist() == [[0, 1], [1, 1]]


def test_a_control_with_the_graphs_own_fingerprint():
    plan, inputs = make_plan(related(1.0), "native", "trees_relations", read_options())
    inputs.controls = {inputs.graph.fingerprint: (control := related(2.0))}
    spec = plan.cells[0].template
    assert inputs.problem(spec).graph is inputs.graph
    assert inputs.problem(replace(spec, variant="control=rewired")).graph is control


@pytest.mark.parametrize("where", ["workers", "slurm"])
def test_workers_get_the_relations_and_the_timeline(where, tmp_path):
    keys = Keys("tag", np.column_stack([np.arange(150), np.arange(150) % 7]), np.array(list("abcdefg"), object))
    graph = related(2.0, timeline=Timeline(np.arange(150.0), wait=3, label_delay=5))
    graph = graph.with_relations([*graph.relations, keys])
    plan, inputs = make_plan(graph, "native", "trees_relations", options := read_options())
    inputs.controls = {(control := rewired(graph)).fingerprint: control}
    specs = [spec := plan.cells[0].template]
    load = (
        stage(specs, inputs, Store(tmp_path), options, Slurm()).load if where == "slurm" else inputs.for_workers(specs)
    )
    for sent, its in [(graph, spec), (control, replace(spec, graph_hash=control.fingerprint))]:
        received = load().problem(its).graph
        assert received.timeline.hash == sent.timeline.hash and received.relations_hash == sent.relations_hash
        assert (received.edge_index() == sent.edge_index()).all()


@pytest.mark.parametrize("check", [trial._make_room, lambda spec, inputs: prepare([spec], inputs, inputs.memory)])
def test_beside_a_small_gpu_trees_are_checked_against_the_host(check, monkeypatch):
    plan, inputs = make_plan(CLASSES, "native", "trees,mlp", read_options())
    trees, network = (cell.template for cell in plan.cells)
    inputs.problem(trees).device, inputs.memory = torch.device("cuda"), 10
    monkeypatch.setattr(trial, "total_memory", lambda device: 10 if device.type == "cuda" else 2**34)
    check(trees, inputs)
    with pytest.raises(HetnbError, match=r"mlp .* needs about"):
        check(network, inputs)
    inputs.host_memory = 10
    with pytest.raises(HetnbError, match=r"trees .* needs about"):
        check(trees, inputs)


def test_a_run_that_fits_is_estimated_once(monkeypatch):
    plan, inputs = make_plan(CLASSES, "native", "trees", read_options())
    estimates = []
    monkeypatch.setattr(type(learner_of(MODELS["trees"])), "memory", lambda *_: estimates.append(1) or {"all": 1})
    trial._make_room(plan.cells[0].template, inputs)
    assert estimates == [1]
