"""Options as Python, a shell and papermill give them."""

from datetime import timedelta

import numpy as np
import pytest

from hetnb import HetnbError
from hetnb.core.scores import SCORES
from hetnb.grid.options import read_launch, read_options


@pytest.mark.parametrize(
    ("name", "spellings", "expected"),
    [
        ("epochs", [1000, "1000", " 1000 ", "1e3", 1000.0, np.int64(1000)], 1000),
        ("layers", ["1,2", "[1, 2]", [1, "2", 1], range(1, 3), np.array([1, 2])], (1, 2)),
        ("dropout", [0, "0", np.float32(0), [0.0]], (0.0,)),
        ("directed", [False, "false", " No ", 0, np.False_], False),
        ("class_weight", [True, "true", "Balanced"], "balanced"),
        *[("metric", [name, name.upper()], name) for name in SCORES],
    ],
)
def test_spellings_give_one_value_of_one_type(name, spellings, expected):
    assert {repr(read_options(**{name: value}).overrides) for value in spellings} == {repr({name: expected})}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epochs": True}, "epochs must be a number, not True"),
        ({"epochs": 2.5}, "epochs must be a whole number, not 2.5"),
        ({"epochs": [1, 2]}, "epochs must be a number"),
        ({"lr": "inf"}, "lr must be a number"),
        ({"lr": "0.1,0"}, "lr must be above 0, not '0.1,0'"),
        ({"layers": []}, "layers is empty"),
        ({"directed": "perhaps"}, "directed must be true or false"),
        ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"preset": "study"}, "Unknown preset"),
        ({"overrides": {}}, "Unknown option"),
        ({"preset": "quick", "trials": 3}, "belongs to the preset fair"),
        *[
            ({name: value}, f"{name} must be (at most|below|smaller|a number)")
            for name in ("layers", "splits", "split", "trials", "hidden", "heads", "workers")
            for value in (10**8, "1e30", 10**400)
        ],
    ],
)
def test_mistakes_name_the_option(given, message):
    with pytest.raises(HetnbError, match=message):
        read_launch(**given)


@pytest.mark.parametrize("limit", ["5400s", "90m", "90 min", "1.5h", "1.5H", "1:30:00", timedelta(minutes=90)])
def test_a_time_limit_is_kept_in_seconds(limit):
    options = read_options(time_limit=limit, tune_on="Each", inductive="true")
    assert (options.time_limit, options.tune_on, options.inductive, options.overrides) == (5400, "each", True, {})


@pytest.mark.parametrize("limit", [600, "600", 1.5, "10:00", "0s", "-5m", "soon", True])
def test_a_time_limit_that_could_mean_two_things_is_refused(limit):
    with pytest.raises(HetnbError, match="90s, 10m, 2h"):
        read_options(time_limit=limit)


def test_slurm_takes_no_time_limit():
    with pytest.raises(HetnbError, match="does not go with slurm"):
        read_launch(slurm=True, time_limit="10m")
