"""Files of format 1, which every later release must open. Never write tests/data/format_1 again: add a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hetnb
from hetnb import HetnbError
from hetnb.grid.status import read_status
from hetnb.grid.store import Store
from hetnb.io.cache import cached_arrays

pytestmark = pytest.mark.filterwarnings(
    "error::hetnb.HetnbWarning",  # nothing may be taken for damaged
    "ignore:The .* part of orchard has",
)
FINAL = "c3588ce9bf2e4826"


@pytest.fixture
def files(tmp_path):
    return shutil.copytree(Path(__file__).parent / "data" / "format_1", tmp_path / "files")


def test_the_graph(files):
    graph = hetnb.load(files / "graph.npz")
    assert (graph.name, graph.num_nodes, graph.class_names) == ("orchard", 30, ("apple", "pear", "plum"))
    assert (graph.fingerprint, graph.splits.hash) == ("d2bee46d2e508c15", "b94476f374883fe4")
    assert graph.text[1] == "green pear tree1" and (graph.features.argmax(axis=1) == graph.labels).all()


def test_the_feature_file(files, monkeypatch):
    monkeypatch.setenv("HETNB_CACHE", str(files / "cache"))
    monkeypatch.setattr("hetnb.embeddings.steps._to_store", lambda *_: pytest.fail("the file was not used"))
    x = hetnb.encode(hetnb.load(files / "graph.npz"), "tfidf")
    assert x.shape == (30, 11) and x.sum() == pytest.approx(51.71661)


@pytest.mark.parametrize("name", ["store", "runs.csv"])
def test_the_table_of_runs(files, name):
    runs = hetnb.read_runs(files / name)
    assert runs.stage.tolist() == ["final", "tune", "tune"] and (runs.key[0], runs.f1_pear[0]) == (FINAL, 1)
    assert runs.val_score.tolist() == pytest.approx([1, 2 / 9, 1], abs=1e-6)


def test_the_plan_the_failure_and_the_arrays(files):
    status = read_status(files / "store")  # these counts hold only while a spec keeps its key
    assert status.cells[["done", "failed", "missing"]].values.tolist() == [[3, 1, 0]]
    assert status.failures == ["orchard, tfidf x mlp, split 1: out of memory"]
    assert Store(files / "store").arrays(FINAL)["guess"].tolist() == [1, 0, 1, 2, 2, 0]


@pytest.mark.parametrize("kind", ["records", "plans", "failed"])
def test_newer_json_is_refused_by_name_and_left_alone(files, kind):
    path = min((files / "store" / kind).iterdir())
    path.write_text(json.dumps({"format": 99, "laid out": "anew"}))
    with pytest.raises(HetnbError, match=f"{path.name} has format 99.*Upgrade hetnb"):
        read_status(files / "store")
    assert path.exists()


@pytest.mark.parametrize(
    "read", [lambda path: Store(path.parents[1]).arrays(FINAL), lambda path: cached_arrays(path, dict)]
)
def test_newer_arrays_are_refused_by_name_and_left_alone(files, read):
    np.savez(path := files / "store" / "arrays" / f"{FINAL}.npz", format=2)
    with pytest.raises(HetnbError, match=f"{path.name} has format 2"):
        read(path)
    assert path.exists()


GRIDS = Path(__file__).parent / "data" / "format_1_grids"


@pytest.mark.parametrize("options", json.loads((GRIDS / "grids.json").read_text()))
def test_a_grid_over_stored_runs_trains_nothing_again(files, options, monkeypatch):
    monkeypatch.chdir(shutil.copytree(GRIDS, files / "grids"))
    usual = {"features": "native", "splits": 1, "epochs": 2, "precision": "float32"}
    runs = hetnb.run_grid(files / "graph.npz", results=".", **usual | options)
    assert runs.macro_f1.notna().any() and not Path("records").exists()
    assert runs.uses_graph.tolist() == [not model.endswith("mlp") for model in runs.model]


def test_the_verdict_can_still_be_put_in_words():
    from hetnb.report.findings import about_verdict

    result = json.loads((GRIDS / "verdict.json").read_text())
    assert f"{result['best']['model']} with native" in " ".join(about_verdict(result))


@pytest.mark.parametrize("name", ["trees", "network", "propagation", "ensemble"])
def test_a_predictor_of_format_1_scores_as_it_did_and_can_be_saved_again(name, tmp_path):
    folder = Path(__file__).parent / "data" / "format_1_predictors"
    expected = pd.read_csv(folder / "scores.csv", dtype={"class": str}).query("model == @name")
    hetnb.load_predictor(folder / name).save(tmp_path)
    for each in (folder / name, tmp_path):
        scores = hetnb.load_predictor(each).predict(folder / "graph.npz")
        assert scores["class"].tolist() == expected["class"].tolist()
        assert np.allclose(scores.p_1, expected.p_1, atol=1e-4)


def test_the_store_of_a_study_that_tuned_within_each_split():
    folder = Path(__file__).parent / "data" / "format_1_study"
    runs, table = hetnb.read_runs(folder), hetnb.read_runs(folder / "table.csv")
    assert (
        dict(zip(table.key, table.stage, strict=True)).items() <= dict(zip(runs.key, runs.stage, strict=True)).items()
    )
    assert (
        set(runs.tuned_on) == {"each"}
        and "tune" in set(runs.stage)
        and len(hetnb.best_cells(runs[~runs.variant.str.contains("control")]))
    )
