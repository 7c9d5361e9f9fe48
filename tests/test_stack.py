"""The stacks of a study, and the one predictor that it recommends."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import hetnb
from hetnb.core.splits import draw_folds
from hetnb.core.target import Classes
from hetnb.stats.jackknife import Jackknifed, gain_of, jackknife, random_groups
from hetnb.study.examples import two_clues
from hetnb.training.stack import greedy_weights

pytestmark = pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")
OPTIONS = {"model": "label_propagation,linear", "metric": "accuracy", "epochs": 10, "trials": 2, "workers": 1}
OPTIONS |= {"refit": False, "directed": False}


@pytest.fixture(scope="module")
def stacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, hetnb.run_study(two_clues(), folder, **OPTIONS)


def test_the_headline_the_predictions_and_the_saved_model_are_one_stack(stacked):
    folder, result = stacked
    assert result["graph_helps"] == "yes" and len(result["members"]) > 1 and result["splits"] == 4
    assert sum(member["weight"] for member in result["members"]) == pytest.approx(1)
    assert result["best"]["model"] == result["members"][0]["model"]

    table, predictor = pd.read_csv(folder / "predictions.csv"), hetnb.load_predictor(folder)
    tested = table[table.part == "test"]
    assert table.part.value_counts().to_dict() == {"test": 1200, "val": 300}
    assert (tested["class"] == tested.label).mean() == pytest.approx(result["score"]["mean"])
    assert predictor.about["test_score"] == pytest.approx(result["score"]["mean"])
    assert set(predictor.about["model"].split(" + ")) == {member["model"] for member in result["members"]}
    assert np.allclose(predictor.predict(two_clues()).p_1, table.p_1, atol=1e-4)

    runs = hetnb.read_runs(folder / "runs.csv").query("stage == 'final' and ~variant.str.contains('control')")
    assert result["score"]["mean"] > runs.groupby("model").accuracy.mean().max()
    assert 0 < result["search"]["busy"] <= 1 and result["tuning_splits"] == []


def test_a_later_graph_is_scored_by_all_folds(stacked):
    graph = two_clues()
    later = replace(graph.with_arcs(graph.arcs[:-1]), labels=np.full(graph.num_nodes, -1))
    scores = hetnb.load_predictor(stacked[0]).predict(later)
    assert (scores["class"].astype(int) == graph.labels).mean() > stacked[1]["score"]["mean"] - 0.01


def test_lost_or_damaged_weights_and_logits_are_made_again(stacked, tmp_path):
    folder = shutil.copytree(stacked[0], tmp_path / "again")
    for at, path in enumerate(sorted(folder.glob("runs/models/*/*"))):
        path.unlink() if at % 2 else path.write_bytes(bytes(path.stat().st_size))
    min(folder.glob("runs/arrays/*")).unlink()
    assert hetnb.run_study(two_clues(), folder, **OPTIONS)["score"] == stacked[1]["score"]
    before, after = (hetnb.load_predictor(each).predict(two_clues()).p_1 for each in (stacked[0], folder))
    assert np.allclose(before, after)


def test_after_a_no_the_saved_model_needs_no_edges(tmp_path):
    graph = two_clues(3000, edges_tell=False)
    result, predictor = hetnb.run_study(graph, tmp_path, **OPTIONS), hetnb.load_predictor(tmp_path)
    assert result["graph_helps"] == "no" and result["score"]["mean"] == result["score_without_graph"]
    assert not any(member.spec.uses_graph for member in predictor.members)


def test_a_single_model_is_kept_where_a_stack_is_no_better(tmp_path):
    result = hetnb.run_study(hetnb.csbm3h(1, 1, 0, nodes=600, width=2), tmp_path, **OPTIONS)
    assert [member["model"] for member in result["members"]] == ["label_propagation"]


def test_test_labels_steer_no_choice(tmp_path):
    graph = two_clues(600)
    graph = replace(graph, splits=replace(graph.splits.take(np.arange(600)), scheme="given"))
    flipped = replace(graph, labels=np.where(graph.splits.test[0], 1 - graph.labels, graph.labels))
    found = []
    for name, each in {"true": graph, "flipped": flipped}.items():
        hetnb.run_study(each, tmp_path / name, split=0, seed=0, **OPTIONS)
        found.append(hetnb.read_runs(tmp_path / name / "runs.csv").sort_values(["variant", "model", "trial"]))
    assert found[0].val_score.tolist() == found[1].val_score.tolist()
    assert found[0].stage.tolist() == found[1].stage.tolist()


@pytest.mark.parametrize("tune_on", ["first", "each"])
def test_given_splits_and_a_search_in_each(tmp_path, tune_on):
    result = hetnb.run_study(two_clues(600), tmp_path, splits=3, tune_on=tune_on, **OPTIONS)
    runs, score = hetnb.read_runs(tmp_path / "runs.csv"), result["score"]
    assert set(runs.split[runs.stage == "tune"]) >= ({0, 1, 2} if tune_on == "each" else {0})
    assert score["splits"] == 3 and (score["mean"] == pytest.approx(score["without_tuning_set"])) == (tune_on == "each")
    assert result["tuning_splits"] == ([] if tune_on == "each" else [0])
    assert json.loads((tmp_path / "verdict.json").read_text()) == result


@given(st.lists(st.integers(-1, 4), min_size=1, max_size=200))
def test_folds_test_every_node_but_the_tuning_set_once(labels):
    labels = np.array(labels)
    folds = draw_folds(labels)
    assert (folds.test.sum(axis=0) + folds.val[0] == (labels >= 0)).all() and np.ptp(folds.test.sum(axis=1)) <= 1
    assert ((folds.train | folds.val | folds.test) == (labels >= 0)).all()
    for label in np.flatnonzero(np.bincount(labels[labels >= 0]) >= 3):
        assert (folds.val & (labels == label)).any(axis=1).all()


@given(st.integers(0, 1000), st.integers(1, 6))
def test_a_stack_is_never_worse_than_the_model_that_it_starts_from(seed, models):
    chances = np.random.default_rng(seed).random((models, 30))

    def log_loss(given):
        return -np.log(given).mean(axis=-1)

    weights = greedy_weights(chances, 0, log_loss)
    assert weights[0] > 0 and weights.sum() == pytest.approx(1)
    assert log_loss(weights @ chances) <= log_loss(chances[0]) + 1e-9


@pytest.mark.parametrize(
    ("metric", "peer"),
    [
        ("macro_f1", lambda truth, margins: metrics.f1_score(truth, margins > 0, average="macro")),
        ("roc_auc", metrics.roc_auc_score),
    ],
)
def test_the_jackknife_leaves_out_each_group(metric, peer):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=500)
    margins, groups = truth + rng.normal(size=500), random_groups(truth, np.ones(500, bool))
    outputs = np.column_stack([0 * margins, margins])
    score, (left_out,) = jackknife(Classes(("a", "b")), metric, truth, outputs, np.arange(500), [groups])
    assert [score, *left_out[:3]] == pytest.approx(
        [peer(truth[groups != at], margins[groups != at]) for at in (-1, 0, 1, 2)]
    )


def test_agreement_on_a_few_nodes_is_no_proof_of_no_gain():
    same = {(fold, 0): Jackknifed(0.9, [np.full(40, 0.9)]) for fold in range(4)}
    assert gain_of(same, same, nodes=40, margin=0.01)["answer"] == "unclear"
    assert gain_of(same, same, nodes=4000, margin=0.01)["answer"] == "no"
