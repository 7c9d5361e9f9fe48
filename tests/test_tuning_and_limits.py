"""Tuning within each split, and a grid's time limit."""

import time

import pytest

import hetnb
from hetnb.grid.status import read_status

GRAPH = hetnb.csbm3h(0.8, 0.9, 0.0, nodes=150)
pytestmark = pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")
SLOW = """
import time, torch

class Slow(torch.nn.Linear):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)

    def forward(self, x, edge_index):
        time.sleep(3600 * self.training)
        return super().forward(x)
"""


def test_each_split_runs_the_winner_of_its_own_trials(tmp_path):
    options = {"preset": "fair", "trials": 4, "splits": 3, "tune_on": "each", "results": tmp_path}
    runs = hetnb.run_grid(GRAPH, "native", "trees", **options)
    trials, finals = runs[runs.stage == "tune"], runs[runs.stage == "final"]
    assert trials.split.value_counts().to_dict() == {0: 4, 1: 4, 2: 4} and trials.macro_f1.isna().all()
    winners = trials.loc[trials.groupby("split").val_score.idxmax()]
    assert finals.options.tolist() == winners.options.tolist()
    assert read_status(tmp_path).cells[["done", "missing"]].values.tolist() == [[15, 0]]


def test_the_limit_stops_a_run_in_mid_epoch_and_a_rerun_goes_on(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text(SLOW)
    options = {"model": f"label_propagation,{tmp_path}/slow.py:Slow", "splits": 1, "epochs": 2, "results": tmp_path}
    with pytest.warns(hetnb.HetnbWarning, match="The time limit came"):
        cut = hetnb.run_grid(GRAPH, time_limit="5s", precision="float32", **options)
    assert "Slow" not in set(cut.model) and not cut.attrs["failed"]
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    assert len(hetnb.run_grid(GRAPH, precision="float32", **options)) == 2
