"""Files of format 2, which every later release must open. Never write tests/data/format_2 again: add a folder.

They come from generated tables of 120 members of sports clubs. `later/` has twelve more, whose scores are frozen.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hetnb
from hetnb.grid.status import read_status

pytestmark = pytest.mark.filterwarnings(
    "error::hetnb.HetnbWarning",  # nothing may be taken for damaged
    "ignore:.*has drifted:hetnb.HetnbWarning",
)
FROZEN = Path(__file__).parent / "data" / "format_2"
SCORES = pd.read_csv(FROZEN / "scores.csv")
RUNS = {"linear": "81c329561d7edf82", "trees_relations@rounds=4": "3cdfe203540a2506"}
DAY = 86_400


def test_the_graph_has_its_quantity_its_relations_and_its_timeline(tmp_path):
    hetnb.save_npz(hetnb.load(FROZEN / "graph.npz"), tmp_path / "again.npz")
    for graph in map(hetnb.load, (FROZEN / "graph.npz", tmp_path / "again.npz")):
        assert (graph.name, graph.num_nodes, graph.num_edges) == ("members", 120, 317)
        assert graph.target.task == "regression" and graph.labels[:3].tolist() == [42.4, 69.5, 59.7]
        coach, match, club = graph.relations
        assert (coach.name, coach.weight, match.name, club.name) == ("coach", "hours", "match", "club")
        assert len(coach.times) == 108 and len(club.keys) == 12
        assert (graph.splits.scheme, graph.timeline.wait, graph.timeline.label_delay) == ("time", 3 * DAY, 10 * DAY)
        assert (graph.fingerprint, graph.splits.hash) == ("6f8210232c410839", "8865e2ac63d94031")
        assert (graph.relations_hash, graph.columns_hash) == ("3b9ac12c27560f9f", "7ec2b938feb06643")


@pytest.mark.parametrize("name", SCORES.predictor.unique())
def test_a_predictor_scores_later_tables_as_it_did_and_can_be_saved_again(name, tmp_path):
    folder = FROZEN / "predictors" / name
    assert json.loads((folder / "predictor.json").read_text())["format"] == 2
    expected = SCORES[SCORES.predictor == name].drop(columns="predictor").dropna(axis=1).reset_index(drop=True)
    hetnb.load_predictor(folder).save(tmp_path)
    for each in (folder, tmp_path):
        scores = hetnb.load_predictor(each).predict(FROZEN / "later", only_new=True, coverage=0.8)
        pd.testing.assert_frame_equal(scores[expected.columns], expected, check_dtype=False, rtol=1e-4, atol=1e-4)


def test_the_stack_has_two_members_in_each_of_two_folds():
    predictor = hetnb.load_predictor(FROZEN / "predictors" / "stack")
    assert predictor.about["model"] == "sage + linear" and predictor.about["splits"] == [0, 1]
    assert len(predictor.members) == 4


@pytest.mark.parametrize("name", ["store", "runs.csv"])
def test_the_table_of_runs(name):
    runs = hetnb.read_runs(FROZEN / name)
    assert dict(zip(runs.model, runs.key, strict=True)) == RUNS
    assert np.allclose(runs.r2, [0.538613, 0.292659], atol=1e-6)
    assert runs.relations_hash.tolist() == ["", "3b9ac12c27560f9f"]


def test_the_plan_finds_its_records():
    assert read_status(FROZEN / "store").cells[["done", "failed", "missing"]].sum().tolist() == [2, 0, 0]


def test_a_grid_over_the_stored_table_trains_nothing_again(tmp_path):
    shutil.copy(FROZEN / "runs.csv", tmp_path)
    runs = hetnb.run_grid(FROZEN / "graph.npz", "table", list(RUNS), splits=1, results=tmp_path, workers=1)
    assert set(runs.key) == set(RUNS.values()) and not list(tmp_path.glob("records/*"))
