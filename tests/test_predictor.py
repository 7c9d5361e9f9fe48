"""A saved model gives what was measured, and scores later graphs."""

import json
import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import hetnb
from hetnb.cli.main import main
from hetnb.core.graph import make_graph
from hetnb.data.example import write_example
from hetnb.models.registry import MODELS

SMALL = {"epochs": 8, "hidden": 16, "layers": 2}
OWN = """
import torch

class Mine(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.head = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.head(x)
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    write_example(folder := tmp_path_factory.mktemp("shop"))
    return folder


@pytest.fixture(scope="module")
def customers(shop):
    return hetnb.load(shop / "customers")


@pytest.fixture(scope="module")
def saved(customers, tmp_path_factory):
    hetnb.fit(customers, "table", "trees_graph").save(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture(scope="module")
def predictor(saved):
    return hetnb.load_predictor(saved)


def tables(folder):
    return [pd.read_csv(folder / name, dtype=str) for name in ("nodes.csv", "edges.csv")]


def written(folder, nodes, edges):
    nodes.to_csv(folder / "nodes.csv", index=False)
    edges.to_csv(folder / "edges.csv", index=False)
    return folder


def scored(graph, table):
    test = graph.splits.test[0]
    return f1_score(np.array(graph.class_names)[graph.labels[test]], table["class"][test], average="macro")


@pytest.mark.parametrize("model", [name for name, spec in MODELS.items() if spec.serves_new_nodes])
def test_what_is_saved_is_what_was_measured(model, tmp_path):
    graph = hetnb.csbm3h(0.8, 0.9, 0.0, nodes=150)
    hetnb.fit(graph, "native", model, **SMALL).save(tmp_path / "model")
    run = hetnb.run_grid(graph, "native", model, splits=1, results=tmp_path / "runs", **SMALL).iloc[0]
    loaded = hetnb.load_predictor(tmp_path / "model")
    assert scored(graph, loaded.predict(graph)) == pytest.approx(run.macro_f1)
    assert loaded.about["test_score"] == pytest.approx(run.macro_f1)
    assert len(loaded.predict(hetnb.csbm3h(0.8, 0.9, 0.0, nodes=171, seed=1))) == 171


def test_two_classes_keep_their_threshold(customers, predictor, tmp_path):
    run = hetnb.run_grid(customers, "table", "trees_graph", splits=1, threshold=True, results=tmp_path).iloc[0]
    table = predictor.predict(customers)
    assert scored(customers, table) == pytest.approx(run.macro_f1)
    assert list(table)[:5] == ["id", "class", "probability", "p_churned", "p_stayed"]
    assert np.allclose(table.p_churned + table.p_stayed, 1)
    assert ((table["class"] == "stayed") == (table.p_stayed > predictor.about["threshold"])).all()


def test_later_tables_need_no_label_and_may_come_in_any_order(shop, predictor, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", hetnb.HetnbWarning)
        plain = predictor.predict(shop / "next_month")
    nodes, edges = tables(shop / "next_month")
    mixed = written(tmp_path, nodes.sample(frac=1, random_state=0).iloc[:, ::-1].assign(note="new"), edges[::-1])
    for data in (mixed, hetnb.load(mixed)):
        again = predictor.predict(data).set_index("id").loc[plain.id].reset_index()
        pd.testing.assert_frame_equal(again, plain, atol=1e-6)
    assert len(plain) == 2200 and plain["class"][2000:].nunique() == 2


def test_unseen_levels_and_new_gaps_are_scored_with_a_warning(shop, predictor, tmp_path):
    nodes, edges = tables(shop / "next_month")
    nodes.loc[::2, "plan"], nodes["tickets"] = "gold", None
    with pytest.warns(hetnb.HetnbWarning, match="drifted.*'tickets' is blank.*'plan' has a level that training never"):
        assert predictor.predict(written(tmp_path, nodes, edges)).probability.between(0, 1).all()


def test_drift_in_degrees_is_named(shop, predictor, tmp_path):
    nodes, edges = tables(shop / "next_month")
    with pytest.warns(hetnb.HetnbWarning, match="the degree is spread otherwise"):
        predictor.predict(written(tmp_path, nodes, edges[::2]))


def test_a_missing_column_is_named(shop, predictor, tmp_path):
    nodes, edges = tables(shop / "next_month")
    written(tmp_path, nodes.drop(columns="rating"), edges)
    for data in (tmp_path, hetnb.load(tmp_path)):
        with pytest.raises(hetnb.HetnbError, match="rating"):
            predictor.predict(data)


def test_labels_come_from_the_new_graph_and_otherwise_from_memory():
    rings = [(first + i, first + (i + 1) % 30) for first in (0, 30) for i in range(30)]
    voter = hetnb.fit(make_graph(rings, ["a"] * 30 + ["b"] * 30), "none", "label_propagation@rule=agree")
    later = make_graph([*rings, (60, 0), (60, 1), (60, 2)], [-1] * 61, class_names=["a", "b"])
    assert voter.predict(later)["class"][60] == "a"
    assert voter.predict(replace(later, labels=np.r_[[1] * 30, [-1] * 31]))["class"][60] == "b"


def test_it_loads_in_a_fresh_process_and_holds_no_pickle(shop, saved, predictor, tmp_path):
    assert {file.suffix for file in saved.rglob("*") if file.is_file()} <= {".json", ".safetensors", ".txt"}
    command = ["predict", shutil.copytree(saved, tmp_path / "moved"), shop / "next_month", "-o", tmp_path / "p.csv"]
    subprocess.run([sys.executable, "-c", "from hetnb.cli.main import main; exit(main())", *command], check=True)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "p.csv"), predictor.predict(shop / "next_month"), atol=1e-5)


def test_every_cut_or_foreign_file_is_refused(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    for file in (file for file in folder.rglob("*") if file.is_file()):
        whole = file.read_bytes()
        for damaged in (whole[: len(whole) // 2], b'{"other": 1}', b"[]"):
            file.write_bytes(damaged)
            with pytest.raises(hetnb.HetnbError, match="cut short"):
                hetnb.load_predictor(folder)
        file.write_bytes(whole)
    index = folder / "predictor.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format": 99}))
    with pytest.raises(hetnb.HetnbError, match="99"):
        hetnb.load_predictor(folder)
    with pytest.raises(hetnb.HetnbError, match="Name the folder of a study"):
        hetnb.load_predictor(tmp_path / "nowhere")


def test_a_users_class_is_named_by_the_caller(customers, shop, tmp_path):
    (tmp_path / "my.py").write_text(OWN)
    fitted = hetnb.fit(customers, "table", model := f"{tmp_path}/my.py:Mine", epochs=3)
    fitted.save(folder := tmp_path / "model")
    with pytest.raises(hetnb.HetnbError, match="your own class"):
        hetnb.load_predictor(folder)
    pd.testing.assert_frame_equal(hetnb.load_predictor(folder, model).predict(customers), fitted.predict(customers))
    assert main(["predict", str(folder), str(shop / "next_month"), "-o", f"{tmp_path}/p.csv", "--model", model]) == 0


def test_models_that_cannot_be_kept_say_so(customers, shop, tmp_path):
    linkx = hetnb.fit(customers, "table", "linkx", **SMALL)
    assert len(linkx.predict(customers)) == 2000
    for refused in (lambda: linkx.save(tmp_path), lambda: linkx.predict(shop / "next_month")):
        with pytest.raises(hetnb.HetnbError, match="cannot serve new nodes"):
            refused()
    with pytest.raises(hetnb.HetnbError, match="pickle"):
        hetnb.fit(customers, "table", LogisticRegression()).save(tmp_path)
    assert not list(tmp_path.iterdir())


def test_text_features_keep_their_vocabulary(tmp_path):
    texts = ["moss on stone", "moss by water", "fern in shade", "fern by water"] * 20
    graph = make_graph([(0, 1)], ["moss", "moss", "fern", "fern"] * 20, text=texts, kind="documents")
    hetnb.fit(graph, "tfidf", "mlp", epochs=30).save(tmp_path)
    later = make_graph([(0, 1)], [-1, -1], class_names=graph.class_names, text=["a fern in shade", "wet moss on stone"])
    assert hetnb.load_predictor(tmp_path).predict(later)["class"].tolist() == ["fern", "moss"]


def test_fit_can_tune(tmp_path):
    graph, options = hetnb.csbm3h(0.8, 0.9, 0.0, nodes=150), {"preset": "fair", "trials": 3, "epochs": 5}
    runs = hetnb.run_grid(graph, "native", "sage", split=1, tune_on="each", results=tmp_path, **options)
    tuned = hetnb.fit(graph, "native", "sage", split=1, **options)
    assert tuned.about["test_score"] == pytest.approx(runs[runs.stage == "final"].macro_f1.item())


@pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")
def test_twitch_from_spain_to_france(real_data, tmp_path):
    def files(language):
        nodes, edges = (next((real_data / "twitch" / language).glob(f"*{end}.csv")) for end in ("target", "edges"))
        return ["--nodes", str(nodes), "--edges", str(edges)]

    study = ["study", *files("ES"), "--id", "new_id", "--label", "mature", "-o", str(tmp_path)]
    assert main([*study, "--model=trees_graph", "--splits=2", "--trials=1", "--epochs=5", "--workers=1"]) == 0
    assert main(["predict", str(tmp_path), *files("FR"), "-o", str(tmp_path / "fr.csv")]) == 0
    table = pd.read_csv(tmp_path / "fr.csv")
    assert len(table) == 6549 and table.id.is_unique and table["class"].nunique() == 2


@pytest.mark.filterwarnings("ignore:.*has drifted:hetnb.HetnbWarning")
@pytest.mark.parametrize("name", ["trees", "network", "propagation"])
def test_a_released_model_scores_later_tables_as_it_did(name):
    folder = Path(__file__).parent / "data" / "format_1_tables"
    expected, predictor = (
        pd.read_csv(folder / "scores.csv").query("model == @name"),
        hetnb.load_predictor(folder / name),
    )
    table = predictor.predict(folder / "later")
    assert table["class"].tolist() == expected["class"].tolist() and table.new.isna().all()
    assert np.allclose(table.p_left, expected.p_left, atol=1e-4)
    for lacking in ({"only_new": True}, {"coverage": 0.9}):
        with pytest.raises(hetnb.HetnbError, match="earlier release"):
            predictor.predict(folder / "later", **lacking)
