import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from statsmodels.stats.anova import AnovaRM
from statsmodels.stats.multitest import multipletests

import hetnb
from hetnb import best_cells, gains, interactions, paired_tests, rank_stability
from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.scores import SCORES
from hetnb.stats.controls import variant_effects_of
from hetnb.stats.evidence import BOOTSTRAP, Evidence, bootstrap_scores
from hetnb.stats.experiments import experiments, only, simulate_runs
from hetnb.stats.ranks import contrasts_of
from hetnb.stats.significance import holm

ROOT = Path(__file__).parents[1]
MEANS = {"fasttext": {"gcn": 0.65, "sage": 0.60, "mlp": 0.5}, "bert": {"gcn": 0.64, "sage": 0.84, "mlp": 0.76}}


@pytest.fixture
def runs():
    return simulate_runs(MEANS)


def fixed_split(accuracies, nodes=600):
    """Five seeds of each (features, model, variant) on one split, with their predictions."""
    rng = np.random.default_rng(0)
    truth, ease, rows, predictions = np.arange(nodes) % 3, rng.random(nodes), [], {}
    for (features, model, variant), accuracy in accuracies.items():
        for seed in range(5):
            guess = np.where(ease + rng.normal(0, 0.03, nodes) < accuracy, truth, (truth + 1) % 3)
            predictions[key := f"{features}{model}{variant}{seed}"] = truth, guess
            rows.append((key, features, model, variant, 0, seed, (guess == truth).mean(), accuracy))
    columns = ["key", "features", "model", "variant", "split", "seed", "accuracy", "val_score"]
    return pd.DataFrame(rows, columns=columns), predictions


def test_overlap_correction_takes_its_ratio_from_the_splits():
    scores = {"model": ["gcn"] * 10 + ["mlp"] * 10, "accuracy": [0.6, 0.8] * 5 + [0.5] * 10, "split": [*range(10)] * 2}
    row = paired_tests(pd.DataFrame(scores).assign(features="x", n_train=100, n_test=50)).iloc[0]
    assert (row.t_plain, row.t, row.p) == pytest.approx((6.0, 2.449, 0.037), abs=1e-3)
    with pytest.warns(HetnbWarning, match="60/20/20"):
        paired_tests(pd.DataFrame(scores).assign(features="x"))


def test_partial_grids_pair_on_common_splits(runs):
    partial = runs[~((runs.model == "gcn") & (runs.split < 3) | (runs.model == "mlp") & (runs.split == 9))]
    row = paired_tests(partial.sample(frac=1, random_state=0), [("gcn", "mlp")]).iloc[0]
    wide = runs[runs.features == "fasttext"].pivot(index="split", columns="model", values="macro_f1").loc[3:8]
    assert row.n == 6 and row.p_plain == pytest.approx(stats.ttest_rel(wide.gcn, wide.mlp).pvalue)


def test_seeds_and_copies_are_not_splits(runs):
    seeded = pd.concat([runs.assign(seed=seed) for seed in range(3)])
    pd.testing.assert_frame_equal(paired_tests(seeded), paired_tests(runs))
    with pytest.warns(HetnbWarning, match="averaged"):
        assert set(paired_tests(pd.concat([runs, runs])).n) == {10}


@pytest.mark.parametrize("column", ["graph_hash", "splits_hash", "preset", "variant", "precision", "protocol"])
def test_experiments_are_never_pooled(runs, column):
    mixed = pd.concat([runs[runs.model == "gcn"], runs[runs.model != "gcn"].assign(**{column: "2"})])
    with pytest.warns(HetnbWarning, match=f"differ in {column}"):
        table = paired_tests(mixed)
    assert set(table.model_a) == {"sage"} and column in table
    with pytest.raises(HetnbError, match="cannot be pooled"):
        only(experiments(mixed))


def test_namesakes_are_kept_apart_and_clashes_refused(runs):
    with pytest.warns(HetnbWarning, match="features_hash"):
        (one,) = experiments(runs.assign(features="bert", features_hash=runs.features))
    assert one.features == ["bert [bert]", "bert [fastte]"]
    with pytest.raises(HetnbError, match="differ in hidden"):
        experiments(pd.concat([runs.assign(hidden=64), runs.assign(hidden=32)]))


def test_blank_scores_and_slips_of_case_are_announced(runs):
    with pytest.warns(HetnbWarning, match="1 of 60 final runs have no macro_f1"):
        experiments(runs.assign(macro_f1=runs.macro_f1.mask(runs.index == 0)))
    with pytest.warns(HetnbWarning, match="'GCN' and 'gcn'"):
        experiments(runs.assign(model=runs.model.mask(runs.index == 0, "GCN")))


def test_the_tuning_split_is_named_and_stays_in_the_tests(runs):
    tuning = runs[runs.split == 2].assign(stage="tune", macro_f1=np.nan)
    assert experiments(pd.concat([runs, tuning]))[0].tuning_splits == [2]
    assert set(paired_tests(runs.assign(preset="search")).n) == {10}


def test_equal_differences_on_two_splits_prove_nothing():
    row = paired_tests(simulate_runs({"x": {"gcn": 0.6, "mlp": 0.5}}, splits=2, noise=0)).iloc[0]
    assert row.p == 0.5 and np.isnan(row.low)


def test_plain_interaction_test_is_statsmodels():
    runs = simulate_runs(MEANS, noise=0.2)
    theirs = AnovaRM(runs.astype({"split": int}), "macro_f1", "split", ["features", "model"]).fit().anova_table
    ours = interactions(runs).iloc[:3]
    assert ours.p_plain.tolist() == pytest.approx(theirs["Pr > F"].tolist())
    assert (ours.f * (1 + 10 / 3)).tolist() == pytest.approx(theirs["F Value"].tolist())


def test_interaction_test_names_what_it_leaves_out(runs):
    table = interactions(runs[((runs.model != "gcn") | (runs.split < 2))].iloc[:-1])
    assert set(table.left_out) == {"gcn, split 9"} and set(table.n) == {9}


def test_the_family_decides_whether_a_swap_can_be_supported():
    others = {f"m{index}": 0.05 * index + 0.1 for index in range(6)}
    runs = simulate_runs({name: by_model | others for name, by_model in MEANS.items()}, noise=0.005)
    with pytest.warns(HetnbWarning, match="cannot reject at all.*28 contrast"):
        assert rank_stability(runs)[["inversions", "supported"]].iloc[0].tolist() == [1, 0]
    swaps = contrasts_of(Evidence(*experiments(runs)), "swaps")
    assert swaps[["family", "supported"]].iloc[0].tolist() == [1, True]


def test_wrong_names_get_a_suggestion(runs):
    calls = {
        "gcn": lambda: paired_tests(runs, [("gnc", "mlp")]),
        "fasttext": lambda: gains(runs, "fastext"),
        "macro_f1": lambda: best_cells(runs, metric="macro-f1"),
        "swaps": lambda: rank_stability(runs, "swap"),
    }
    for right, call in calls.items():
        with pytest.raises(HetnbError, match=f"Did you mean '{right}'"):
            call()


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_bootstrap_scores_as_scikit_learn():
    truth, guess = np.array([0, 0, 1, 1]), np.array([0, 0, 1, 2])
    counts = [np.bincount(labels, minlength=4) for labels in (truth, guess, truth[truth == guess])]
    assert SCORES["macro_f1"].function(*counts) == pytest.approx(metrics.f1_score(truth, guess, average="macro"))
    assert SCORES["balanced_accuracy"].function(*counts) == metrics.balanced_accuracy_score(truth, guess)


def test_controls_on_other_splits_or_features_are_not_paired(runs):
    control = runs.assign(variant="control=rewired")
    assert variant_effects_of(experiments(pd.concat([runs, control.assign(splits_hash="other")]))).empty
    with pytest.warns(HetnbWarning, match="not paired"):
        assert variant_effects_of(experiments(pd.concat([runs, control.assign(features_hash="other")]))).empty


def test_one_fixed_split_needs_the_bootstrap():
    cells = {(name, model, ""): score for name, by_model in MEANS.items() for model, score in by_model.items()}
    runs, predictions = fixed_split(cells | {("bert", "sage", "control=rewired"): 0.7})
    (gain,) = variant_effects_of(experiments(runs), predictions).itertuples()
    assert (gain.n, gain.method) == (1, BOOTSTRAP) and gain.low < -0.14 < gain.high
    runs = runs[runs.variant == ""]
    assert hetnb.interactions(runs, predictions=predictions).set_index("effect").p["interaction"] < 0.001
    with pytest.warns(HetnbWarning, match="test predictions"):
        assert hetnb.paired_tests(runs).p.isna().all()
    truth, guess = predictions["bertsage0"]
    with pytest.raises(HetnbError, match="same test nodes"):
        hetnb.paired_tests(runs, predictions=predictions | {"bertsage0": (truth[::-1], guess)})


def test_default_tests_hold_their_level_in_the_null_simulation():
    committed = pd.read_csv(ROOT / "results/null_simulation/rates.csv")
    default = committed.test.str.contains("default")
    assert committed.false_positives[default].max() <= 6 and set(committed.repeats) == {2000}
    small = runpy.run_path(str(ROOT / "benchmarks/null_simulation.py"))["simulate"](100)
    assert small.test.tolist() == committed.test.tolist()
    assert small.false_positives[default].mean() <= 6 < small.false_positives[~default].min()


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision"])
def test_the_bootstrap_of_a_ranking_equals_resampling_with_scikit_learn(metric):
    rng = np.random.default_rng(0)
    truth = (np.arange(300) < 80).astype(int)
    margin, theirs = (truth + rng.normal(size=300)).round(1), getattr(metrics, f"{metric}_score")
    draws = (np.r_[rng.integers(80, size=80), rng.integers(80, 300, 220)] for _ in range(400))
    expected, ours = [theirs(truth[at], margin[at]) for at in draws], bootstrap_scores(truth, [margin[None]], metric)
    assert ours.mean() == pytest.approx(np.mean(expected), abs=0.007)
    assert ours.std() == pytest.approx(np.std(expected), rel=0.12)


def test_holm_is_statsmodels():
    p = np.r_[np.random.default_rng(0).random(20) ** 4, 0.01, 0.01]
    adjusted = holm(np.r_[np.nan, p])
    assert np.isnan(adjusted[0]) and np.allclose(adjusted[1:], multipletests(p, method="holm")[1])


def test_two_splits_give_no_interval_past_the_scores_range():
    runs = simulate_runs({"a": {"gcn": 0.5, "mlp": 0.5}}, splits=2).assign(macro_f1=[0.9, 0.1, 0.2, 0.7])
    estimate = Evidence(*experiments(runs)).estimate({("a", "gcn"): 1, ("a", "mlp"): -1})
    assert (estimate["low"], estimate["high"], estimate["detectable"]) == (-1, 1, 1)


def test_directions_and_revisions_of_a_model_are_cells_of_their_own():
    runs = simulate_runs({"a": {"sage": 0.5}}, splits=2).assign(directed=False)
    assert only(experiments(pd.concat([runs, runs.assign(directed=True)]))).models == ["sage", "sage [directed]"]
    with pytest.warns(HetnbWarning, match="revision"):
        assert only(experiments(pd.concat([runs, runs.assign(revision=1)]))).models == ["sage", "sage [revision 1]"]
