"""How a study spends its time, on a simulated clock with runs of known length and score."""

import math
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

import hetnb
from hetnb.grid.options import read_options
from hetnb.grid.plan import make_plan
from hetnb.study import rounds
from hetnb.study.board import Board, Entry

SECONDS = {"trees": 0.3, "trees_graph": 1, "mlp": 1, "gat": 5000, "sage": 4, "gcn": 3}
SCORES = {"trees": 0.6, "trees_graph": 0.7, "mlp": 0.5, "gat": 0.99, "sage": 0.8, "gcn": 0.4}
LANES = [(split, 0) for split in range(5)]


@pytest.fixture(scope="module")
def entries():
    options = replace(read_options(splits=5), preset="study")
    plan, inputs = make_plan(hetnb.csbm3h(0.8, 0.9, 0.0, nodes=90), "native", list(SECONDS), options)
    return [Entry(cell, inputs.model(cell.template), LANES) for cell in plan.cells]


@pytest.fixture
def spend(entries, monkeypatch):
    def run(limit, done=(), score=lambda spec: SCORES[spec.model]):
        clock, board = SimpleNamespace(now=0.0), Board(entries, LANES, dict(done))
        monkeypatch.setattr(rounds, "time", SimpleNamespace(monotonic=lambda: clock.now))
        controls = lambda spec: [replace(spec, variant="control=rewired")]  # noqa: E731
        for spec, allowed, move in rounds.Rounds(board, 1, limit, controls, lambda entry: True):
            if (seconds := SECONDS[spec.model]) > allowed:
                clock.now += 0.1
                board.needs[move.entry, move.trial] = seconds
            elif (now := clock.now + seconds) <= limit:
                clock.now = now
                board.done[spec.key] = {"val_score": score(spec), "seconds": seconds, "key": spec.key, "spec": spec}
            else:
                break
        return board.done

    return run


def counts(done, variant=""):
    return Counter(row["spec"].model for row in done.values() if row["spec"].variant == variant)


@pytest.mark.parametrize("limit", [2, 10, 40, 100, 400])
def test_both_sides_are_served_whenever_it_stops(spend, limit):
    ran = counts(spend(limit))
    assert min(ran["trees"], ran["trees_graph"]) >= min(limit // 2, len(LANES))
    assert ran["trees"] + ran["mlp"] >= (ran["trees_graph"] + ran["sage"] + ran["gcn"]) / 2


def test_tuning_goes_to_the_leaders_and_a_slow_model_is_skipped(spend):
    done = spend(3000)
    assert counts(done) == {"trees": 80, "mlp": 40, "sage": 80, "trees_graph": 40, "gcn": 5}
    assert counts(done, "control=rewired")["sage"] >= 5


def test_time_is_kept_for_the_winners_controls(spend):
    assert counts(spend(200), "control=rewired")["sage"] >= 5


def test_a_rerun_goes_on(spend):
    first = spend(60)
    assert first.keys() < spend(3000, first).keys() and counts(spend(3000, first)) == counts(spend(3000))


def test_one_splits_scores_do_not_steer_another(spend):
    def keys(done):
        return {key for key, row in done.items() if row["spec"].split != 0}

    upset = spend(math.inf, score=lambda spec: (1 - SCORES[spec.model]) if spec.split == 0 else SCORES[spec.model])
    assert keys(upset) == keys(spend(math.inf))
