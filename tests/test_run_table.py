import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.files import NewerFormatError
from hetnb.io.run_table import COLUMNS, as_runs, choose_trials, read_runs_csv, write_runs_csv
from hetnb.stats.experiments import experiments, simulate_runs


@pytest.fixture
def runs():
    table = simulate_runs({"bert": {"gcn": 0.6, "mlp": 0.7}}, splits=2)
    table = table.assign(key=["0012", "1e10", "3", "nan"], graph_hash="0000123400001234", directed=True, h_adj=-0.05)
    return as_runs(table.assign(lr=0.0012345678912, **{"f1_%": 0.5, "f1_macro": np.nan, "f1_a b": 0.25}))


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "scores.csv").write_bytes(text.encode(encoding))
    return read_runs_csv(tmp_path / "scores.csv")


def test_round_trip_keeps_types_hashes_and_settings(tmp_path, runs):
    write_runs_csv(runs, tmp_path / "runs.csv")
    back = read_runs_csv(tmp_path / "runs.csv")
    pd.testing.assert_frame_equal(back, runs)
    assert back.lr[0] == 0.0012345678912


def test_bytes_do_not_depend_on_row_order_or_on_rereading(tmp_path, runs):
    write_runs_csv(runs, tmp_path / "a.csv")
    write_runs_csv(read_runs_csv(tmp_path / "a.csv").iloc[::-1], tmp_path / "b.csv")
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()


@given(st.text("=+-@'\" ,;\t\r\nNAé\u0301<", min_size=1, max_size=6))
def test_any_name_round_trips_and_is_no_formula(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("names") / "runs.csv"
    write_runs_csv(pd.DataFrame({"features": ["bert"], "model": [name], "accuracy": [0.5]}), path)
    assert read_runs_csv(path).model.tolist() == [name]
    assert not pd.read_csv(path, dtype=str, keep_default_na=False).model[0].lstrip().startswith(tuple("=+-@"))


def test_an_empty_table_round_trips(tmp_path):
    write_runs_csv(pd.DataFrame(), tmp_path / "runs.csv")
    back = read_runs_csv(tmp_path / "runs.csv")
    assert back.empty and tuple(back.columns) == COLUMNS


def test_our_file_saved_again_by_a_spreadsheet(tmp_path, runs):
    write_runs_csv(runs, tmp_path / "runs.csv")
    text = (tmp_path / "runs.csv").read_text().replace(",", ";").replace(".", ",").replace("True", "TRUE")
    pd.testing.assert_frame_equal(read(tmp_path, "My runs\n\n" + text, "utf-16"), runs)


def test_a_newer_or_cut_file_is_refused(tmp_path, runs):
    write_runs_csv(runs, tmp_path / "runs.csv")
    text = (tmp_path / "runs.csv").read_text()
    with pytest.raises(NewerFormatError):
        read(tmp_path, text.replace(",1\n", ",3\n"))
    with pytest.raises(HetnbError, match=r"row 5.*cut short"):
        read(tmp_path, text[:-30])


@pytest.mark.parametrize(
    "text",
    [
        "features,model,split,macro_f1\nbert,gcn,0,0.645\nbert,gcn,1,0.7\n",
        "Encoder;Architecture;Fold;Macro F1 (%)\r\nbert ;gcn;0;64,5\r\n;;;\r\nbert;gcn;1;70\r\n",
        "\ufefffeatures\tmodel\tsplit\ttest_f1_macro\nbert\tgcn\tfold_a\t64.5%\nbert\tgcn\tfold_b\t70%\n",
        ",features,model,split,macro_f1,precision,f1_micro\n0,bert,gcn,0,0.645,0.61,0.8\n1,bert,gcn,1,0.7,0.72,0.8\n",
    ],
)
def test_scores_from_other_code(tmp_path, text):
    (one,) = experiments(read(tmp_path, text))
    assert one.metric == "macro_f1" and one.scores["bert", "gcn"].to_dict() == pytest.approx({0: 0.645, 1: 0.7})
    assert not one.runs.columns.str.startswith("f1_").any()


@pytest.mark.parametrize(
    "text, message",
    [
        ("features,net,split,score\nbert,gcn,0,0.5\n", "no column for model"),
        ("features,model,split,loss\nbert,gcn,0,0.5\n", "no column for a score"),
        ("features,model,split,score\nbert,gcn,0,0.5\nbert,gcn,1,OOM\n", "row 3: score is 'OOM'"),
        ("features,model,split,score\nbert,gcn,0,250\n", "fractions or in percent"),
        ("features,model,split,score\nbert,gcn,test,0.5\n", "which of the splits"),
        ("features,model,split,score\nbert,gcn,0,0.5\n,mlp,0,0.5\n", "row 3: features"),
        ("features,model,split,score\n", "no scores"),
        ("features,model,split,r2\nbert,gcn,0,80\n", "row 2: r2 .* cannot be above 1"),
        ("features,model,split,mae\nbert,gcn,0,-3\n", "cannot be negative"),
    ],
)
def test_bad_scores_are_named(tmp_path, text, message):
    with pytest.raises(HetnbError, match=message):
        read(tmp_path, text)


def test_classes_and_quantities_share_a_table_and_keep_their_units(tmp_path, runs):
    prices = {"features": "table", "model": "sage", "metric": ["mae", "r2"], "split": [0, 1], "dataset": "zoo"}
    prices |= {"r2": [-3.5, 0.8], "mae": [1234.5, 0.25], "rmse": [2000, 7], "val_score": [55.0, -0.5]}
    both = as_runs(pd.concat([runs, pd.DataFrame(prices)]))
    write_runs_csv(both, tmp_path / "runs.csv")
    back = read_runs_csv(tmp_path / "runs.csv")
    assert back[4:][list(prices)[-4:]].to_dict("list") == {name: prices[name] for name in list(prices)[-4:]}
    assert back.val_score[:4].tolist() == pytest.approx(runs.val_score.tolist(), abs=1e-6)
    assert (tmp_path / "runs.csv").read_text().endswith(",2\n")

    write_runs_csv(back[:4], tmp_path / "classes.csv")
    write_runs_csv(runs, tmp_path / "alone.csv")
    assert (tmp_path / "classes.csv").read_bytes() == (tmp_path / "alone.csv").read_bytes()
    assert "rmse" not in (tmp_path / "alone.csv").read_text()


def test_errors_from_other_code_are_not_percentages(tmp_path):
    table = read(tmp_path, "features,model,split,Test MAE,R2,val_score\nx,gcn,0,64.5,-0.1,70\nx,gcn,1,640,0.3,0.5\n")
    assert table[["mae", "r2", "val_score"]].to_numpy().tolist() == [[64.5, -0.1, 70], [640, 0.3, 0.5]]


@pytest.mark.parametrize(("metric", "winner"), [("r2", 2), ("mae", 0), ("rmse", 0), ("accuracy", 2)])
def test_the_best_trial_wins_whichever_way_its_score_runs(metric, winner):
    trials = {"features": "x", "model": "gcn", "tuned_on": "each", "metric": metric, metric: 0.5, "trial": range(4)}
    table = choose_trials(as_runs(pd.DataFrame(trials | {"val_score": [0.2, 0.2, 0.7, 0.7]})))
    assert table.trial[table.stage == "final"].tolist() == table.trial[table[metric].notna()].tolist() == [winner]


def test_revisions_do_not_compete_or_share_a_cell():
    trials = {"features": "x", "model": "gcn", "tuned_on": "each", "split": 0, "trial": 0, "revision": [None, 1]}
    table = choose_trials(as_runs(pd.DataFrame(trials | {"val_score": [0.9, 0.2], "accuracy": [0.9, 0.2]})))
    with pytest.warns(HetnbWarning, match="kept apart"):
        (one,) = experiments(table)
    assert sorted(one.scores.iloc[0]) == [0.2, 0.9]


def test_assumptions_are_announced(tmp_path):
    with pytest.warns(HetnbWarning, match="read as percent"):
        read(tmp_path, "features,model,split,score\nbert,gcn,0,0.5\nbert,gcn,1,50\n")
    with pytest.warns(HetnbWarning, match="one split"):
        assert read(tmp_path, "features,model,seed,score\nbert,gcn,0,0.5\nbert,gcn,1,0.6\n").split.tolist() == [0, 0]
