"""Statistics and reports of a quantity, whose errors have a unit and are better when less."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import hetnb
from hetnb.report.figures import interaction_plot, rank_chart
from hetnb.report.leaderboard import leaderboard
from hetnb.report.table_files import to_csv
from hetnb.report.tables import score_table
from hetnb.stats import evidence
from hetnb.stats.experiments import experiments, simulate_runs
from hetnb.workflows.report import render_report

pytestmark = pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning", "error::RuntimeWarning")
ERRORS = {"tfidf": {"mlp": 5200, "gcn": 4700, "sage": 4400}, "bert": {"mlp": 4600, "gcn": 4300, "sage": 3500}}
RUNS = simulate_runs(ERRORS, splits=5, noise=20, metric="mae")


def test_the_least_error_is_the_best():
    for runs in (RUNS, RUNS.assign(val_score=np.nan)):
        cells = hetnb.best_cells(runs)
        assert cells.model.tolist() == ["sage", "gcn", "sage", "mlp", "gcn", "mlp"]
        assert cells.tied.tolist() == [True] + [False] * 5
    gains = hetnb.gains(RUNS).set_index("model")
    assert gains.gain.to_dict() == pytest.approx({"mlp": 600, "gcn": 400, "sage": 900}, abs=40) and all(gains.low > 0)
    (one,) = experiments(RUNS)
    table, latex = leaderboard([evidence.Evidence(one)])
    assert table.index.tolist() == ["sage", "gcn", "mlp"] and "in the label's unit" in latex
    assert rank_chart(one).legends[0].get_texts()[0].get_text() == "sage"


def test_validation_keeps_its_own_direction_when_another_score_is_reported():
    assert hetnb.best_cells(RUNS.assign(r2=1 - RUNS.mae / 5000), metric="r2").model[0] == "sage"


def test_no_test_depends_on_the_labels_unit():
    large, small = hetnb.interactions(RUNS), hetnb.interactions(RUNS.assign(mae=RUNS.mae * 1e-9))
    assert np.allclose(small.f[:3], large.f[:3]) and np.allclose(small["range"][:2] * 1e9, large["range"][:2])


def test_an_error_is_shown_in_its_unit_and_r2_may_be_negative(tmp_path, monkeypatch):
    monkeypatch.setattr("hetnb.report.page.write_figure", lambda *_: [tmp_path / "cells.png"])
    monkeypatch.setattr("hetnb.report.page.inline_svg", lambda *_: "<svg></svg>")
    runs = RUNS.assign(r2=1 - RUNS.mae / 5000)
    assert re.fullmatch(r"3,[45]\d\d ± [\d.]+", score_table(runs).bert["sage"])
    assert re.match(r"-[34]\.\d\d ±", score_table(runs, "r2").tfidf["mlp"])
    assert 3000 < interaction_plot(runs).axes[0].get_ylim()[0] < 3500
    page = render_report(runs, tmp_path).read_text()
    findings = re.sub("<.*?>", " ", page.partition("</style>")[2]).rpartition("How to read this")[0]
    assert "chose sage with bert" in findings and "in MAE" in findings and "points" not in findings
    assert pd.read_csv(tmp_path / "tables/gains.csv").gain.between(300, 1000).all()


def test_one_table_may_hold_classes_and_quantities():
    classes = simulate_runs({"tfidf": {"mlp": 0.5, "gcn": 0.6}}).assign(dataset="cora")
    both = pd.concat([classes, RUNS], ignore_index=True)
    assert [(one.dataset, one.metric) for one in experiments(both)] == [("cora", "macro_f1"), ("simulated", "mae")]
    best = hetnb.best_cells(both).query("best")
    assert best[["metric", "model"]].to_numpy().tolist() == [["macro_f1", "gcn"], ["mae", "sage"]]
    with pytest.raises(hetnb.HetnbError, match="mae"):
        experiments(RUNS, "accuracy")


@pytest.mark.parametrize(
    ("metric", "theirs"),
    [("r2", metrics.r2_score), ("mae", metrics.mean_absolute_error), ("rmse", metrics.root_mean_squared_error)],
)
def test_the_bootstrap_scores_each_draw_as_scikit_learn(metric, theirs):
    rng = np.random.default_rng(1)
    truth = 1e6 + rng.normal(size=50)
    guess = truth + rng.normal(0, 0.5, 50)
    drawn = evidence._draw_nodes(np.zeros(50, int), 5, np.random.default_rng(0))
    expected = [theirs(truth, guess, sample_weight=weights) for weights in drawn.T.astype(float)]
    assert evidence.bootstrap_scores(truth, [guess[None]], metric, 5)[:, 0] == pytest.approx(expected)


def test_one_split_has_an_interval_from_the_predicted_values():
    truth = np.random.default_rng(0).normal(size=400)
    guesses = {"sage": truth / 2, "mlp": np.zeros(400)}
    errors = {model: np.abs(guess - truth) for model, guess in guesses.items()}
    runs = pd.DataFrame(
        {"key": key, "model": key, "features": "table", "mae": its.mean()} for key, its in errors.items()
    )
    predictions = {model: (truth, guess) for model, guess in guesses.items()}
    (test,) = hetnb.paired_tests(runs, [("sage", "mlp")], predictions=predictions).itertuples()
    assert test.high < 0 and test.high - test.difference == pytest.approx(1.96 * errors["sage"].std() / 20, rel=0.1)


def test_csv_keeps_every_whole_digit():
    assert to_csv(pd.DataFrame({"price": [1234567.8, 0.12345678]})).split() == ["price", "1234568", "0.123457"]
