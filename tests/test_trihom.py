import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hetnb
from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.files import NewerFormatError, digest, resource
from hetnb.data.catalog import TRIHOM_GRAPHS
from hetnb.data.load import load
from hetnb.data.npz import save_npz
from hetnb.data.synthetic import csbm3h
from hetnb.embeddings.encode import recipe
from hetnb.embeddings.registry import REVISIONS
from hetnb.grid.measurements import add_measured, read_stored
from hetnb.io.run_table import read_runs_csv, write_runs_csv
from hetnb.papers.trihom import work
from hetnb.papers.trihom.render import render
from hetnb.papers.trihom.results import CONVENTIONS, Results
from hetnb.papers.trihom.study import MODELS, Study, dial_values, run_files
from hetnb.papers.trihom.tables import lead_sentences, paired_rows, study_tables


def made_up_study(folder, predictor="J_aware"):
    """The paper's Table 3 as the metrics, and made-up scores that follow `predictor`."""
    metrics = pd.read_csv(resource("published", "trihom_metrics.csv"))
    metrics["dataset"] = [name for name, _ in TRIHOM_GRAPHS]
    metrics = metrics.assign(graph_hash="0", features="native", nodes=100, edges=200, classes=3, width=8)
    add_measured(folder / "real" / "metrics.csv", pd.concat([metrics.assign(convention=one) for one in CONVENTIONS]))
    runs = metrics[["dataset", "graph_hash", "features", predictor]].merge(
        pd.DataFrame([(model, split) for model in MODELS for split in range(2)], columns=["model", "split"]),
        how="cross",
    )
    score = 0.3 + 0.5 * runs.pop(predictor) + np.random.default_rng(0).normal(0, 0.02, len(runs))
    binary = runs.dataset.str.startswith("twitch")
    runs = runs.assign(metric=np.where(binary, "roc_auc", "accuracy"), preset="trihom")
    runs = runs.assign(accuracy=score.mask(binary, 0.99), roc_auc=score.where(binary))
    write_runs_csv(runs, folder / "real" / "runs.csv")
    return Study(folder, splits=2)


@pytest.mark.parametrize(("predictor", "verdict"), [("J_aware", "Tri-Hom leads"), ("h_S", "Tri-Hom does not lead")])
def test_the_verdict_follows_the_scores(tmp_path, predictor, verdict):
    sentences = lead_sentences(Results(made_up_study(tmp_path, predictor)))
    assert len(sentences) == 4 and all(verdict in line and f"is {predictor}'s" in line for line in sentences)


def test_twitch_counts_once_and_is_scored_by_roc_auc(tmp_path):
    results = Results(made_up_study(tmp_path))
    metrics, scores = paired_rows(results, "definition", twitch_once=True)
    assert len(metrics) == len(scores) == 25
    assert scores.GCN["twitch"] == pytest.approx(0.3 + 0.5 * metrics.J_aware["twitch"], abs=0.02)


def test_unfinished_splits_are_left_out_and_stated(tmp_path):
    study, path = made_up_study(tmp_path), tmp_path / "real" / "runs.csv"
    runs = read_runs_csv(path)
    lost = (runs.model == "res_gat") & ((runs.dataset == "actor") | (runs.dataset == "cora") & (runs.split == 1))
    write_runs_csv(runs[~lost], path)
    results = Results(study)
    tables, missing = study_tables(results), " ".join(results.missing())
    assert "cora (1)" in missing and "no finished split: actor" in missing
    assert tables["table4_scores"].splits["cora"] == 1 and (tables["table1_pearson_definition"].n == 30).all()
    assert (tables["table3_agreement"].matched == "19 of 19").all()


def test_runs_of_two_protocols_are_never_pooled(tmp_path):
    study, path = made_up_study(tmp_path), tmp_path / "real" / "runs.csv"
    runs = read_runs_csv(path)
    write_runs_csv(runs.assign(variant=np.where(runs.dataset == "cora", "epochs=5", "")), path)
    with pytest.raises(HetnbError, match="differ in variant"):
        Results(study).missing()


def encoder_runs(folder, dataset="sample", graph_hash="0"):
    means = {"tfidf@pca=2": (0.2, 0.5), "tfidf@pca=4": (0.4, 0.6), "tfidf@pca=8": (0.6, 0.7)}
    rows = [
        (features, model, split, score + split / 10, "")
        for features, scores in means.items()
        for model, score in zip(("mlp", "gcn"), scores, strict=True)
        for split in range(2)
    ]
    extras = [("tfidf@pca=2", "sage", 0, 0.99, ""), ("tfidf@pca=2", "gcn", 0, 0.01, "control=rewired")]
    runs = pd.DataFrame(rows[:-1] + extras, columns=["features", "model", "split", "macro_f1", "variant"])
    write_runs_csv(runs.assign(dataset=dataset, graph_hash=graph_hash), folder / "runs.csv")
    return Study(folder, encoder_runs=run_files(str(folder)))


def test_encoders_are_compared_on_shared_models_and_splits(tmp_path):
    rows = Results(encoder_runs(tmp_path)).encoders
    assert np.allclose(rows.gain, [0.3, 0.2, 0.1]) and set(rows.gnns) == {"gcn"} and set(rows.splits) == {1}


def test_a_gnn_with_few_splits_does_not_cost_the_encoders_theirs(tmp_path):
    plan = {"mlp": (5, 0.2), "gcn": (5, 0.4), "sage": (5, 0.6), "gcnii": (2, 0.9)}
    rows = [(name, model, split, score) for name in "ab" for model, (n, score) in plan.items() for split in range(n)]
    runs = pd.DataFrame(rows, columns=["features", "model", "split", "macro_f1"])
    write_runs_csv(runs.assign(dataset="sample", graph_hash="0"), tmp_path / "runs.csv")
    found = Results(Study(tmp_path, encoder_runs=run_files(str(tmp_path)))).encoders
    assert np.allclose(found.gain, 0.3) and set(found.gnns) == {"gcn, sage"} and set(found.splits) == {5}


def test_encoders_on_a_graph_that_has_changed_are_not_measured(tmp_path):
    study = encoder_runs(tmp_path)
    with pytest.warns(HetnbWarning, match="that name now gives"):
        work.measure_encoders(study)
    assert "Encoders with runs but no metrics: sample+tfidf@pca=2" in render(study).summary


def test_an_encoder_is_measured_again_only_when_it_has_changed(tmp_path, monkeypatch):
    graph, measured, measure = load("sample"), [], work._measured
    monkeypatch.setattr(work, "_measured", lambda *job: measured.append(job[1]) or measure(*job))
    study = encoder_runs(tmp_path, graph_hash=graph.fingerprint)
    runs = read_runs_csv(tmp_path / "runs.csv")
    for revision, total in [(1, 3), (1, 3), (2, 6)]:
        monkeypatch.setitem(REVISIONS, "tfidf", revision)
        hashes = [digest(recipe(graph, name)) for name in runs.features]
        write_runs_csv(runs.assign(features_hash=hashes), tmp_path / "runs.csv")
        work.measure_encoders(study)
        assert len(measured) == total
        assert set(read_stored(tmp_path / "encoders" / "metrics.csv").features_hash) == set(hashes)


def test_a_real_graph_is_never_scored_and_measured_on_different_features(tmp_path, monkeypatch):
    study = Study(tmp_path, graphs=("sample+tfidf@pca=2",), splits=1, metrics="h_F", overrides={"epochs": 1})
    work.run_real(study)
    runs, metrics = tmp_path / "real" / "runs.csv", tmp_path / "real" / "metrics.csv"
    before = runs.read_bytes(), metrics.read_bytes()
    monkeypatch.setitem(REVISIONS, "tfidf", 99)
    with pytest.raises(HetnbError, match="another version of its features"):
        work.run_real(study)
    assert (runs.read_bytes(), metrics.read_bytes()) == before

    measured, measure = [], work._measured
    monkeypatch.setattr(work, "_measured", lambda *job: measured.append(job[1]) or measure(*job))
    runs.unlink()
    shutil.rmtree(tmp_path / "real" / "records")
    work.run_real(study)
    assert set(measured) == {"tfidf@pca=2"}

    measured.clear()
    runs.unlink()
    work.run_real(study)
    assert not measured


def test_a_study_resumes_from_its_csv_files_and_refuses_other_settings(tmp_path, monkeypatch):
    save_npz(csbm3h(0.9, 1, 0, nodes=60, classes=2), tmp_path / "pair.npz")
    study = Study(tmp_path, (0.1, 0.9), (1.0,), (0.0,), nodes=60, seeds=1, graphs=(str(tmp_path / "pair.npz"),))
    study = replace(study, splits=2, metrics="default", overrides={"epochs": 2, "hidden": 8})
    work.run_parts(study)
    results, calls, train = Results(study), [], work._train
    assert results.finished_points == set(study.points) and results.split_scores.shape == (2, 4)
    assert set(results.real_runs.metric) == {"roc_auc"} and len(results.classes) == 2

    monkeypatch.setattr(work, "_train", lambda *job: calls.append(job[-1]) or train(*job))
    work.run_real(replace(study, splits=3))
    assert calls == [0, 2]
    before = (tmp_path / "synthetic" / "runs.csv").read_bytes()
    with pytest.raises(HetnbError, match="differ in variant"):
        work.run_synthetic(replace(study, overrides={"epochs": 3, "hidden": 8}))
    assert (tmp_path / "synthetic" / "runs.csv").read_bytes() == before


def test_mistakes_are_explained(tmp_path):
    with pytest.raises(HetnbError, match="Did you mean 'synthetic'"):
        work.run_parts(Study(tmp_path), ["sinthetic"])
    with pytest.raises(HetnbError, match="h_s must be"):
        dial_values("h_s", "0.2;0.4", ())
    with pytest.raises(HetnbError, match=r"no runs\.csv"):
        run_files(str(tmp_path / "*"))
    path = tmp_path / "metrics.csv"
    path.write_text("a,b\n1,2\n")
    with pytest.raises(HetnbError, match="Delete it"):
        read_stored(path)
    path.write_text("dataset,graph_hash,features,format\na,b,c,99\n")
    with pytest.raises(NewerFormatError):
        read_stored(path)


def test_ones_own_metric_is_ranked_and_redone_alone_when_its_source_changes(tmp_path, monkeypatch):
    for number in range(3):
        save_npz(replace(csbm3h(number / 2, 1, 0, nodes=60), name=f"g{number}"), tmp_path / f"g{number}.npz")
    graphs, own = tuple(map(str, sorted(tmp_path.glob("*.npz")))), tmp_path / "my.py"
    study = Study(tmp_path, graphs=graphs, splits=1, metrics=f"h_edge,J_aware,{own}:mine", overrides={"epochs": 1})
    own.write_text("def mine(graph):\n    return graph.num_edges\n")
    work.run_real(study)
    edges = Results(study).measured().edges
    assert (Results(study).measured("as_published").mine == edges).all()
    assert study_tables(Results(study))["table1_pearson_definition"]["rank"].notna()["mine"]

    with monkeypatch.context() as patch:
        patch.setattr(work, "measure", lambda *_, **__: pytest.fail("it measured again"))
        work.run_real(study)
    monkeypatch.setattr(work, "_measured", lambda *_: pytest.fail("it measured ours again"))
    own.write_text("def mine(graph):\n    return -graph.num_edges\n")
    work.run_real(replace(study, graphs=graphs[:2]))
    found = Results(study).measured()
    assert (found.mine[:2] == -edges[:2]).all() and found.mine.isna().iloc[2] and found.h_edge.notna().all()
    with pytest.raises(HetnbError, match="another name"):
        work.run_real(replace(study, metrics=[lambda graph: 0]))


def test_the_published_folder_resumes_without_training_or_measuring(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).parents[1] / "results" / "trihom" / "synthetic", tmp_path / "synthetic")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr(work, "measure", lambda *_, **__: pytest.fail("it measured again"))
    study = Study(tmp_path, h_s=(0.2, 0.4, 0.6, 0.8), seeds=2, overrides={"precision": "bfloat16"})
    work.run_synthetic(study)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    with pytest.raises(HetnbError, match="differ in precision"):
        work.run_synthetic(replace(study, overrides={"precision": "float32"}))


def test_runs_in_a_store_per_graph_are_taken_over(tmp_path):
    study = Study(tmp_path, (0.9,), (1.0,), (0.0,), nodes=60, seeds=1, overrides={"epochs": 1})
    graph = csbm3h(0.9, 1.0, 0.0, nodes=60)
    older = tmp_path / "store" / graph.name
    hetnb.run_grid(graph, "native", "res_mlp", "trihom", 1, older, epochs=1)
    work.run_synthetic(study)
    (record,) = older.glob("records/*")
    assert (tmp_path / "synthetic" / "records" / record.name).read_bytes() == record.read_bytes()
    assert len(read_runs_csv(tmp_path / "synthetic" / "runs.csv")) == 2


def test_a_study_tunes_within_each_split_and_keeps_the_accuracy_by_class(tmp_path):
    save_npz(replace(csbm3h(0.8, 0.8, 0, nodes=120), name="small"), path := tmp_path / "small.npz")
    study = Study(tmp_path / "study", graphs=(str(path),), splits=2, metrics="h_S", trials=3, overrides={"epochs": 4})
    work.run_real(study)
    runs, results = read_runs_csv(study.folder / "real" / "runs.csv"), Results(study)
    trials, finals = runs[runs.stage == "tune"], runs[runs.stage == "final"].set_index(["model", "split"])
    assert len(trials) == 3 * len(finals) == 3 * 8 and len(results.real_runs) == 8
    best = trials.groupby(["model", "split"]).val_score.max()
    assert finals.val_score.sort_index().tolist() == pytest.approx(best.tolist())
    balanced = finals.balanced_accuracy["res_gcn"].mean()  # the mean of the classes' accuracies
    assert results.class_accuracies.GCN.mean() == pytest.approx(balanced, abs=1e-5)
    for folder in ("records", "arrays"):  # the CSV files alone are enough to resume and to draw
        shutil.rmtree(study.folder / "real" / folder)
    work.run_real(study)
    assert len(Results(study).class_accuracies) == 3 and "figure7_accuracy" in render(study).figures
