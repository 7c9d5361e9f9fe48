"""A part that lacks a class is named before anything trains."""

import numpy as np
import pytest

import hetnb
from hetnb import HetnbError, HetnbWarning
from hetnb.cli.main import main
from hetnb.core.graph import make_graph
from hetnb.core.splits import Splits, draw_folds, draw_splits
from hetnb.grid.options import read_options
from hetnb.grid.parts import shortages
from hetnb.grid.plan import make_plan

ROW = np.arange(1000)
PERIOD = np.digitize(ROW, [600, 800])
IN_TIME = Splits(*(PERIOD[None] == part for part in range(3)), scheme="time")


def graph_of(labels, splits=IN_TIME, **more):
    return make_graph([(0, 1)], labels, splits=splits, features=np.ones((len(labels), 1)), name="shop", **more)


def fraud(where):
    return np.where((ROW % 5 == 0) & where, "fraud", "honest")


def decisive(graph):
    return [shortage.sentence for shortage in shortages(graph, range(len(graph.splits))) if shortage.decisive]


def test_every_positive_in_the_oldest_period():
    validation, test = decisive(graph := graph_of(fraud(PERIOD == 0)))
    assert "validation part of shop has no node of class 'fraud'" in validation and "test part" in test
    with pytest.warns(HetnbWarning) as caught:
        make_plan(graph, "native", "mlp", read_options())
    assert [str(warning.message) for warning in caught] == [validation, test]
    with pytest.raises(HetnbError, match=r"validation part .* no node of class 'fraud', so roc_auc is undefined"):
        make_plan(graph, "native", "mlp", read_options(metric="roc_auc"))


@pytest.mark.parametrize("start", [hetnb.fit, lambda graph: hetnb.run_grid(graph, results="store")])
def test_training_on_one_class_is_an_error(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(HetnbError, match=r"training part .* one class, 'honest', and no node of class 'fraud'"):
        start(graph_of(fraud(PERIOD > 0)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("kept", "expected"), [(0, True), (3, True), (30, False)])
@pytest.mark.parametrize("part", [0, 1, 2])
def test_one_of_several_classes_nearly_absent(part, kept, expected):
    labels = np.array(["a", "b", "c"])[ROW % 3]
    labels[np.flatnonzero((labels == "c") & (part == PERIOD))[kept:]] = "a"
    found = decisive(graph_of(labels))
    assert len(found) == expected and all(
        "class 'c'" in s and ("training", "validation", "test")[part] in s for s in found
    )


@pytest.mark.parametrize("draw", [draw_splits, draw_folds, lambda labels: draw_splits(labels, "random")])
def test_a_class_of_one_node_is_named_and_decides_nothing(draw):
    labels = np.repeat(np.arange(5), [33, 1, 18, 101, 30])  # the sizes in Texas
    found = shortages(graph := graph_of(labels, draw(labels)), range(len(graph.splits)))
    assert found and all("'1'" in shortage.sentence and not shortage.decisive for shortage in found)


def test_sound_parts_give_nothing():
    assert shortages(graph_of(fraud(True)), [0]) == shortages(graph_of(ROW / 7, task="regression"), [0]) == []


def test_a_part_of_one_value():
    (sentence,) = decisive(graph_of(np.where(PERIOD == 2, 4.5, ROW), task="regression"))
    assert "test part of shop has no value but 4.5" in sentence
    with pytest.raises(HetnbError, match="r2 is undefined"):
        make_plan(graph_of(np.where(PERIOD == 1, 4.5, ROW), task="regression"), "native", "mlp", read_options())


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["a"] * 50 + ["b"] * 49 + ["c"], "no node of class 'c'"),
        (["a"] * 9, ""),
        ([""] * 9, ""),
        (["a", "b"], "part of"),
    ],
)
def test_info_says_what_the_parts_lack(labels, expected, tmp_path, capsys):
    hetnb.save_npz(make_graph([(0, 1)], labels), tmp_path / "g.npz")
    assert main(["info", str(tmp_path / "g.npz")]) == 0
    said = capsys.readouterr().out
    assert expected in said and ("part of" in said) == bool(expected)
