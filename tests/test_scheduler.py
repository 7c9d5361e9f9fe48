"""How a study spends its time, on a fake clock and with made-up models."""

import copy
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from hetnb.grid.schedule import Records
from hetnb.models.settings import Settings
from hetnb.study import examples
from hetnb.study.examples import FOLDS, TOY_MODELS, toy_search
from hetnb.study.examples import toy_world as world
from hetnb.study.scheduler import schedule
from hetnb.study.standings import Standings


def play(searches, workers, limit, world, records):
    return examples.play(partial(schedule, searches, workers), workers, limit, records, world)


def study(limit, workers=2, world=world, records=None, **search):
    search, records = toy_search(**search), records or Records()
    return search, records, play([search], workers, limit, world, records)


def complete(search, records):
    """The models with a trial that has run on every fold and every control."""
    standings = Standings(search, records)
    return {
        candidate.model
        for candidate in search.candidates
        for trial in standings.finished(candidate)
        if not standings.cost(candidate, trial).runs
    }


@pytest.mark.parametrize("workers", [1, 2, 8])
@pytest.mark.parametrize("limit", [20, 60, 200, 1000])
def test_both_sides_and_the_control_finish_within_any_limit(limit, workers):
    search, records, timeline = study(limit, workers)
    assert max(end for _, _, end, _ in timeline) <= limit
    assert complete(search, records) & {"trees", "mlp"} and complete(search, records) - {"trees", "mlp"}


@pytest.mark.parametrize("limit", [150, 600])
def test_a_late_winner_is_found_and_little_is_wasted(limit):
    search, records, timeline = study(limit)
    useful = sum(end - start for _, start, end, spec in timeline if spec.key in records.done)
    assert "deep" in complete(search, records) and useful > 0.8 * sum(end - start for _, start, end, _ in timeline)
    assert search.candidates[4].trials[0].key in records.paused


def test_every_family_has_a_run_before_any_has_a_second_and_named_models_are_first():
    models = [spec.model for *_, spec in study(300, 1, named=["shallow"])[2]]
    assert models[0] == "shallow" and set(models[:6]) == set(TOY_MODELS)


def test_a_named_model_goes_on_to_its_end_however_far_behind():
    def behind(spec):
        return (20, [0.5] * 300) if spec.model == "shallow" else world(spec)

    assert "shallow" in complete(*study(300, world=behind, named=["shallow"])[:2])


def test_the_search_runs_on_one_fold_and_only_finalists_on_the_others():
    _, records, timeline = study(600)
    trials = {(spec.model, spec.trial, spec.split) for *_, spec in timeline if spec.key in records.done}
    by_fold = Counter(split for *_, split in trials)
    assert by_fold[0] > 3 * by_fold[1] and by_fold[1] == by_fold[3]


def test_the_side_without_edges_does_not_take_the_time():
    def dear(spec):
        return (8, world(spec)[1]) if spec.model in ("trees", "mlp") else world(spec)

    search, records, timeline = study(180, world=dear)
    without = sum(end - start for _, start, end, spec in timeline if spec.model in ("trees", "mlp"))
    assert without < 0.45 * 360 and "deep" in complete(search, records)


def test_it_is_a_pure_function():
    search, records, _ = study(30)
    before = copy.deepcopy(records)
    assert schedule([search], 2, records, 100) == schedule([search], 2, records, 100) != [] and records == before


def test_a_rerun_goes_on_and_repeats_nothing():
    search, records, _ = study(20)
    done = set(records.done)
    *_, timeline = study(300, records=records)
    assert not done & {spec.key for *_, spec in timeline} and "deep" in complete(search, records)


def test_a_failed_run_is_not_ordered_again():
    search = toy_search(FOLDS)
    failed = search.candidates[1].trials[0]
    records = Records(failed={failed.key: {"cause": "killed", "diverged": False}})
    assert failed not in [spec for *_, spec in play([search], 2, 200, world, records)]
    assert "deep" in complete(search, records)


def test_with_a_search_in_each_split_one_splits_scores_do_not_steer_another():
    def keys(world):
        searches = [toy_search([repeat], ("trees", "trees_graph", "shallow", "deep")) for repeat in FOLDS[:2]]
        return {spec.key for *_, spec in play(searches, 1, 10**5, world, Records()) if spec.split == 1}

    def upset(spec):
        seconds, scores = world(spec)
        return seconds, [1 - score for score in scores] if spec.split == 0 else scores

    assert keys(upset) == keys(world)


def test_a_climber_that_is_too_slow_for_all_its_epochs_runs_fewer_on_every_fold():
    def dear(spec):
        seconds, scores = world(spec)
        return seconds * (4 if spec.model == "deep" else 1), scores

    search, records, timeline = study(200, world=dear)
    epochs = {spec.settings.epochs for *_, spec in timeline if spec.model == "deep" and spec.split}
    assert "deep" in complete(search, records) and len(epochs) == 1 and max(epochs) < 800


def test_networks_get_no_new_trials_once_too_many_have_come_to_nothing():
    def only_the_first_is_quick(spec):
        return (5000, [0.5] * 1000) if spec.trial and "trees" not in spec.model else world(spec)

    search = toy_search(FOLDS, ("trees", "trees_graph", "mlp", "shallow"))
    many = [
        replace(c, trials=tuple(replace(c.trials[0], settings=Settings(hidden=n + 1), trial=n) for n in range(60)))
        for c in search.candidates
    ]
    records = Records()
    play([replace(search, candidates=many)], 2, 600, only_the_first_is_quick, records)
    left_paused = sum(pause["seconds"] for key, pause in records.paused.items() if key not in records.done)
    assert 0.1 < left_paused / 1200 < 0.16
