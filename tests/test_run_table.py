import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.files import NewerFormatError
from hetnb.core.run_table import COLUMNS, as_runs, read_runs_csv, write_runs_csv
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
        read(tmp_path, text.replace(",1\n", ",2\n"))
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
    ],
)
def test_bad_scores_are_named(tmp_path, text, message):
    with pytest.raises(HetnbError, match=message):
        read(tmp_path, text)


def test_assumptions_are_announced(tmp_path):
    with pytest.warns(HetnbWarning, match="read as percent"):
        read(tmp_path, "features,model,split,score\nbert,gcn,0,0.5\nbert,gcn,1,50\n")
    with pytest.warns(HetnbWarning, match="one split"):
        assert read(tmp_path, "features,model,seed,score\nbert,gcn,0,0.5\nbert,gcn,1,0.6\n").split.tolist() == [0, 0]
