"""What a deployed model promises: quantities, time, keys, a refit, regions, reasons and other graphs' ids."""

import shutil
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score, roc_auc_score

import hetnb
from hetnb.core.calibration import Calibration, shifted
from hetnb.core.graph import make_graph
from hetnb.core.splits import draw_folds
from hetnb.predictor.folds import Measured, calibrated, held_out
from hetnb.predictor.refit import refit_members, refitted_predictor
from hetnb.predictor.serving import Serving
from hetnb.study.winner import predictions_of
from hetnb.training.stack import Stack

SMALL = {"epochs": 15, "hidden": 16, "layers": 2}
QUICK_TREES = "@rounds=30"
drifts = pytest.mark.filterwarnings("ignore:.*(has drifted|reads its neighbours' labels):hetnb.HetnbWarning")


def circles(nodes=600, seed=0):
    """Fraud follows a node's circle of ten, or an age under 25. Each circle is a ring, with chords."""
    rng, at = np.random.default_rng(seed), np.arange(nodes)
    table = pd.DataFrame({"id": at.astype(str), "age": rng.integers(18, 80, nodes), "noise": rng.normal(size=nodes)})
    bad = (rng.random(nodes // 10) < 0.25)[at // 10]
    table["label"] = np.where(bad | (table.age < 25), "fraud", "ok")
    ends = [(node, node // 10 * 10 + (node + step) % 10) for node in at for step in (1, 2, 3)]
    return table, pd.DataFrame(ends, columns=["source", "target"]).astype(str), bad


def among(edges, ids):
    return edges[edges.source.isin(ids) & edges.target.isin(ids)]


def kept(predictor, folder):
    predictor.save(folder)
    return hetnb.load_predictor(folder)


@pytest.fixture(scope="module")
def fraud(tmp_path_factory):
    nodes, edges, _ = circles()
    fitted = hetnb.fit(hetnb.load(nodes=nodes, edges=edges), "table", "trees_graph" + QUICK_TREES, refit=True)
    return kept(fitted, tmp_path_factory.mktemp("fraud"))


def with_newcomers(ages, links):
    """The training tables without their labels, and new nodes with these `links` to old ones."""
    nodes, edges, _ = circles()
    new = pd.DataFrame({"id": [f"new{at}" for at in range(len(ages))], "age": ages, "noise": 0.0})
    pairs = [(name, str(old)) for name, its in zip(new.id, links, strict=True) for old in its]
    more = pd.DataFrame(pairs, columns=["source", "target"])
    return {"nodes": pd.concat([nodes.drop(columns="label"), new]), "edges": pd.concat([edges, more])}


def houses(nodes, seed):
    rng = np.random.default_rng(seed)
    area = rng.uniform(20, 200, nodes)
    columns = pd.DataFrame({"area": area, "noise": rng.normal(size=nodes)})
    price, ids = 1000 * area * rng.lognormal(0, 0.15, nodes), [f"{seed}-{at}" for at in range(nodes)]
    return make_graph([(0, 1)], price, columns=columns, task="regression", node_ids=ids)


@pytest.mark.parametrize("refit", [False, True])
def test_a_quantity_has_intervals_that_cover_and_follow_its_size(refit, tmp_path):
    predictor = kept(hetnb.fit(houses(4000, 0), "table", "trees@rounds=60", metric="mae", refit=refit), tmp_path)
    table, half = (predictor.predict(houses(2000, 1), coverage=level) for level in (None, 0.5))
    assert list(table) == ["id", "prediction", "low", "high", "label", "new", "neighbours", "labelled_neighbours"]
    assert predictor.about["refit"] == refit and 0.87 <= predictor.about["coverage"]["covered"] <= 0.93
    assert (table.prediction - table.label).abs().mean() == pytest.approx(predictor.about["test_score"], rel=0.1)
    held, width, dear = table.label.between(table.low, table.high), table.high - table.low, table.prediction > 110_000
    assert 0.87 <= held.mean() <= 0.93 and min(held[dear].mean(), held[~dear].mean()) > 0.85
    assert width[dear].mean() > 1.8 * width[~dear].mean()
    assert half.label.between(half.low, half.high).mean() == pytest.approx(0.5, abs=0.05)
    dearest = predictor.predict(houses(2000, 1), top=5, explain=True)
    assert dearest.prediction.tolist() == table.prediction.nlargest(5).tolist()
    assert dearest.reason_1.str.fullmatch(r"area is 1\d\d\S* \(\+\d\d,\d+\)").all()


def measured_folds(graph, outputs, stack=Stack()):  # noqa: B008
    return [Measured(split, stack, outputs, outputs[val]) for split, val in enumerate(graph.splits.val)]


def test_a_test_nodes_interval_owes_nothing_to_its_own_label():
    graph = houses(100, 0)
    graph = replace(graph, splits=draw_folds(graph.strata))
    measured, node = measured_folds(graph, 1000 * graph.columns[["area"]].to_numpy()), graph.splits.nodes(0)[2]
    node = node[np.argmin(np.abs(measured[0].logits[node, 0] - graph.labels[node]))]
    changed = replace(graph, labels=graph.labels + 1e9 * (np.arange(100) == node))
    before, after = (predictions_of(each, measured, held_out(each, measured)) for each in (graph, changed))
    assert before.high[node] == after.high[node] and (before.high != after.high).any()


def chances(nodes, shares, seed=0):
    """A graph, with the true log-probabilities of its labels."""
    rng = np.random.default_rng(seed)
    logits = np.log(shares) + rng.normal(0, 1.5, (nodes, len(shares)))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    names = [f"k{at}" for at in range(len(shares))]
    return make_graph([(0, 1)], labels, class_names=names, splits=draw_folds(labels)), logits


def test_sets_cover_each_class_however_rare():
    graph, logits = chances(8000, [0.9, 0.08, 0.02])
    coverage = held_out(graph, measured_folds(graph, logits)).coverage
    assert min(coverage["by_class"].values()) > 0.87 and 1 < coverage["size"] < 2.2 and coverage["guaranteed"]


def test_calibration_is_kept_only_where_it_helps():
    graph, logits = chances(1500, [0.7, 0.3])
    assert calibrated(graph, measured_folds(graph, logits))[0].calibration == Calibration()
    assert calibrated(graph, measured_folds(graph, 4 * logits))[0].calibration.scale == pytest.approx(0.25, rel=0.3)


def test_the_class_follows_the_handicaps_through_calibration_and_averaging():
    graph, logits = chances(1500, [0.8, 0.15, 0.05])
    measured = calibrated(graph, measured_folds(graph, 4 * logits, Stack(cut=(0.0, -4.0, -8.0))))
    guess = shifted(4 * logits, (0.0, -4.0, -8.0)).argmax(axis=1)
    table = predictions_of(graph, measured, held_out(graph, measured))
    assert measured[0].calibration.scale < 0.5 and (guess != logits.argmax(axis=1)).mean() > 0.1
    assert table["class"].tolist() == [f"k{at}" for at in guess]


def test_a_saved_or_refitted_model_keeps_a_rule_for_three_classes(tmp_path):
    graph, logits = chances(1500, [0.84, 0.11, 0.05])
    graph = replace(graph, features=logits.astype(np.float32))
    options = {"model": "trees" + QUICK_TREES, "metric": "balanced_accuracy", "threshold": True}
    plain, refit = (kept(hetnb.fit(graph, "native", refit=each, **options), tmp_path) for each in (False, True))
    tested = plain.predict(graph)[graph.splits.test[0]]
    assert (tested["class"] == tested.label).groupby(tested.label).mean().mean() == pytest.approx(
        plain.about["test_score"]
    )
    table = refit.predict(graph)
    assert (table["class"] == "k2").sum() > 2 * (table.filter(like="p_").idxmax(axis=1) == "p_k2").sum()


def test_predictions_of_a_thousand_classes_stay_small():
    graph, logits = chances(2100, np.full(1000, 0.001))
    with pytest.warns(hetnb.HetnbWarning, match="leaves out the columns of all 1,000 classes"):
        table = predictions_of(graph, one := measured_folds(graph, logits)[:1], held_out(graph, one))
    assert list(table) == ["id", "class", "probability", "label", "part", "neighbours", "labelled_neighbours"]


@drifts
@pytest.mark.parametrize("model", ["trees_graph" + QUICK_TREES, "label_propagation", "sage"])
def test_serving_the_test_period_step_by_step_gives_the_reported_score(model, tmp_path):
    rng, at, wait, delay = np.random.default_rng(0), np.arange(400), 1, 3
    nodes = pd.DataFrame({"id": at.astype(str), "week": at // 10, "noise": rng.normal(size=400)})
    is_bad = rng.random(400) < np.where(at % 20 < 8, 0.85, 0.15)
    nodes = nodes.assign(hint=is_bad + rng.normal(0, 2, 400), label=np.where(is_bad, "bad", "good"))
    pairs = np.array([(node, node - 20 * back) for node in at for back in (1, 2, 3) if node >= 20 * back])
    edges = pd.DataFrame(pairs.astype(str), columns=["source", "target"])
    edges["made"] = pairs[:, 0] // 10 + rng.integers(0, 3, len(pairs))
    timing = {"time": "week", "edge_time": "made", "wait": str(wait), "label_delay": str(delay)}
    graph = hetnb.load(nodes=nodes, edges=edges, **timing)
    predictor = kept(hetnb.fit(graph, "table", model, metric="roc_auc", **SMALL), tmp_path)
    test, served = nodes[graph.splits.test[0]], []
    for week, due in test.groupby("week"):
        then = nodes[nodes.week <= week + wait]
        then = then.assign(label=then.label.where(then.week + delay <= week + wait))
        table = predictor.predict(nodes=then, edges=among(edges[edges.made <= week + wait], then.id))
        served.append(table[table.id.isin(due.id)])
    served, at_once = pd.concat(served), predictor.predict(graph)[graph.splits.test[0]]
    assert served.label.isna().all() and served.labelled_neighbours.tolist() == at_once.labelled_neighbours.tolist()
    assert np.allclose(served.p_good, at_once.p_good, atol=1e-5)
    assert roc_auc_score(test.label, served.p_good) == pytest.approx(predictor.about["test_score"], abs=2e-3)
    assert predictor.about["test_score"] > 0.6 and not predictor.about["coverage"]["guaranteed"]


def films(count, first=0):
    """Each director keeps to one genre."""
    rng, at = np.random.default_rng(first), np.arange(first, first + count)
    table = pd.DataFrame({"id": [f"f{each}" for each in at], "director": [f"d{each % 40}" for each in at]})
    table = table.assign(length=rng.normal(100, 9, count), country=rng.choice(["fr", "us"], count))
    return table.assign(label=np.where(at % 40 < 20, "comedy", "horror"))


@drifts
@pytest.mark.parametrize("model", [None, "propagation_relations", "linear_relations", "sage_relations", "trees_graph"])
def test_a_new_film_by_a_known_director_is_scored_without_the_old_rows(model, tmp_path):
    old, new = films(320), films(40, first=320).iloc[::7]
    predictor = kept(hetnb.fit(hetnb.load(old, link="director"), "table", model, refit=True, **SMALL), tmp_path)
    unlabelled = new.drop(columns="label")
    alone = predictor.predict(unlabelled)
    assert alone.id.tolist() == new.id.tolist() and alone.new.all() and (alone.labelled_neighbours == 8).all()
    for company in (old, old.iloc[::3].drop(columns="label")):
        together = predictor.predict(pd.concat([company, unlabelled]), only_new=True)
        assert np.allclose(alone.p_horror, together.p_horror, atol=1e-5)
    if model is None:
        assert predictor.about["model"] == "trees_relations" and alone["class"].tolist() == new.label.tolist()
        said = predictor.predict(unlabelled, explain=True).reason_1.tolist()
        assert said == [f"8 of 8 labelled neighbours by director are {label}" for label in new.label]


@drifts
def test_rows_without_ids_are_not_taken_for_the_remembered_ones(tmp_path):
    old, new = films(320).drop(columns="id"), films(20, first=335).drop(columns="id")
    predictor = kept(hetnb.fit(hetnb.load(old, link="director"), "none", "propagation_relations"), tmp_path)
    assert predictor.memory.rows.columns is None and predictor.memory.rows.features is None
    table = predictor.predict(new.drop(columns="label"))
    assert table.new.all() and table["class"].tolist() == new.label.tolist()


def test_a_model_that_ignores_the_edges_columns_says_which_reads_them():
    nodes, edges, _ = circles(100)
    graph = hetnb.load(nodes=nodes, edges=edges.assign(amount=np.arange(len(edges)) % 17 + 0.5))
    with pytest.warns(hetnb.HetnbWarning, match="ignores the edges' columns, such as 'amount'. trees_relations"):
        predictor = hetnb.fit(graph, "none", "label_propagation")
    assert len(predictor.predict(nodes=nodes, edges=edges)) == 100


@pytest.mark.parametrize("model", ["trees_graph" + QUICK_TREES, "label_propagation", "correct_smooth"])
def test_a_refitted_model_reads_all_labels_but_a_nodes_own(model):
    nodes, edges, _ = circles(200)
    graph = hetnb.load(nodes=nodes, edges=edges)
    predictor = hetnb.fit(graph, "table", model, refit=True)
    table, flipped = (predictor.predict(replace(graph, labels=graph.labels ^ (np.arange(200) == at))) for at in (-1, 7))
    assert predictor.about["refit"] and (table.labelled_neighbours == table.neighbours).all()
    assert flipped.p_ok[7] == pytest.approx(table.p_ok[7], abs=1e-6)


def test_a_refit_keeps_the_measured_score_and_learns_the_held_out_labels():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 60))
    graph = make_graph([(0, 1)], (x[:, 0] + rng.normal(size=150) > 0).astype(int), features=x)
    plain, refit = (hetnb.fit(graph, "native", "mlp", refit=each, epochs=40, hidden=32) for each in (False, True))
    assert plain.about["test_score"] == refit.about["test_score"] and plain.about["coverage"] == refit.about["coverage"]
    test = graph.splits.test[0]
    before, after = (roc_auc_score(graph.labels[test], its.predict(graph).p_1[test]) for its in (plain, refit))
    assert after > before + 0.1


def test_a_refit_that_fails_or_is_late_leaves_the_measured_model(monkeypatch):
    nodes, edges, _ = circles(100)
    graph = hetnb.load(nodes=nodes, edges=edges)
    monkeypatch.setattr("hetnb.models.trees.boosting.Trees.refit", lambda *_: np.empty(2**60, np.uint8))
    with pytest.warns(hetnb.HetnbWarning, match="The measured model is kept.*Unable to allocate"):
        predictor = hetnb.fit(graph, "table", "trees" + QUICK_TREES, refit=True)
    assert not predictor.about["refit"] and "not refitted" in predictor.about["refit_note"]
    tested = predictor.predict(graph)[graph.splits.test[0]]
    assert f1_score(tested.label, tested["class"], average="macro") == pytest.approx(predictor.about["test_score"])
    members, note = refit_members([(predictor.members[0], None)], 0, end=time.monotonic() - 1)
    assert not members and "time ran out" in note


@drifts
def test_the_table_says_what_is_known_of_each_node_and_gives_the_list_to_review(fraud):
    bad = np.flatnonzero(circles()[2])[:4]
    later = with_newcomers([50, 50, 19], [[], bad, ["new0"]])
    table = fraud.predict(**later, only_new=True, coverage=0.9)
    assert list(table)[5:] == ["set", "new", "neighbours", "labelled_neighbours"]
    assert table.neighbours.tolist() == [1, 4, 1] and table.labelled_neighbours.tolist() == [0, 4, 0]
    assert all(guess in its.split("|") for guess, its in zip(table["class"], table["set"], strict=True))
    assert set(fraud.predict(**later, only_new=True, top=2, class_="fraud").id) == {"new1", "new2"}
    nodes, edges, _ = circles()
    with pytest.warns(hetnb.HetnbWarning, match="No node .* is new"):
        assert fraud.predict(nodes=nodes, edges=edges, only_new=True, explain=True, coverage=0.9).empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 5}, "needs the class.*fraud, ok"),
        ({"top": 0, "class_": "ok"}, "number of rows"),
        ({"class_": "Fraud"}, "Did you mean 'fraud'"),
        ({"coverage": 90}, "between 0 and 1"),
        ({"device": "cuda:99"}, "cuda:99"),
    ],
)
def test_a_bad_request_is_named(fraud, options, message):
    with pytest.raises(hetnb.HetnbError, match=message):
        fraud.predict(**with_newcomers([], []), **options)


def test_encoders_run_on_the_device_that_is_asked_for(fraud, monkeypatch):
    encoder, asked = type(fraud.members[0].encoder), []
    for name, method in (("transform", encoder.transform), ("raw", encoder.raw)):
        monkeypatch.setattr(encoder, name, lambda self, graph, on, run=method: asked.append(on) or run(self, graph, on))
    fraud.predict(**with_newcomers([], []), device="cpu")
    assert asked == ["cpu", "cpu"]


@drifts
def test_planted_reasons_are_found(fraud):
    nodes, _, bad = circles()
    clean = np.flatnonzero((nodes.label == "ok").groupby(np.arange(600) // 10).transform("all"))
    later = with_newcomers([50, 19], [np.flatnonzero(bad)[:6], clean[:6]])
    table = fraud.predict(**later, only_new=True, explain=True)
    assert table.reason_1.tolist() == ["6 of 6 labelled neighbours are fraud", "age is 19"]
    full = fraud.explain(ids=["new1", "new0"], **later)
    assert list(full) == ["id", "class", "reason", "effect", "kind", "column", "relation"]
    assert full.groupby("id", sort=False).reason.first().tolist() == table.reason_1.tolist()[::-1]
    against = fraud.explain(ids="new1", class_="ok", **later).iloc[-1]
    assert against.reason == "age is 19" and against.effect == pytest.approx(-full.effect[0])
    with pytest.raises(hetnb.HetnbError, match="no node 'nobody'"):
        fraud.explain(ids=["nobody"], **later)


def test_a_network_and_a_stack_give_planted_reasons():
    rng = np.random.default_rng(0)
    columns = pd.DataFrame({"debt": rng.normal(size=400), "noise": rng.normal(size=400)})
    graph = make_graph(rng.integers(0, 400, (800, 2)), np.where(columns.debt > 0.5, "late", "paid"), columns=columns)
    models = {"sage": SMALL | {"epochs": 40}, "trees" + QUICK_TREES: {}}
    fitted = [hetnb.fit(graph, "table", model, **options) for model, options in models.items()]
    stack, members = Stack([0.25, 0.75], [Calibration()] * 2), [its.members[0] for its in fitted]
    logits = np.log(fitted[1].predict(graph).filter(like="p_").to_numpy())
    both = refitted_predictor(members, stack, graph, measured_folds(graph, logits)[:1])
    for predictor in (fitted[0], both):
        assert predictor.predict(graph, top=10, class_="late", explain=True).reason_1.str.startswith("debt is").all()

    def effect(predictor):
        serving = Serving(predictor.members, predictor.state, predictor.memory, graph, "cpu")
        effects = serving.effects(np.array([3]), np.array([[1.0, -1.0]]))
        return sum(effects.values())[0] / serving.folds[0].calibration.scale

    assert effect(both) == pytest.approx(0.25 * effect(fitted[0]) + 0.75 * effect(fitted[1]), rel=1e-3)


@drifts
@pytest.mark.parametrize("size", [10, 300])
def test_another_graphs_ids_inherit_no_label(fraud, size):
    nodes = circles(size, seed=1)[0].drop(columns="label")
    edges = pd.DataFrame({"source": nodes.id[: size // 2].to_numpy(), "target": nodes.id[size // 2 :].to_numpy()})
    with pytest.warns(hetnb.HetnbWarning, match="no label is carried over"):
        table = fraud.predict(nodes=nodes, edges=edges)
    renamed = fraud.predict(nodes=nodes.assign(id="x" + nodes.id), edges="x" + edges)
    assert table.new.all() and not table.labelled_neighbours.any() and np.allclose(table.p_ok, renamed.p_ok)


@drifts
def test_a_few_nodes_are_recognised_by_their_values_and_one_needs_no_edge(fraud):
    later = with_newcomers([50], [[0, 100]])
    nodes = later["nodes"].iloc[[0, 100, -1]]
    table = fraud.predict(nodes=nodes, edges=among(later["edges"], nodes.id))
    assert table.new.tolist() == [False, False, True] and table.labelled_neighbours.tolist() == [0, 0, 2]
    (row,) = fraud.predict(nodes=nodes[-1:], edges=later["edges"][:0], explain=True).itertuples()
    assert row.neighbours == 0 and row.p_fraud < 0.6


def test_drift_is_judged_among_the_new(fraud):
    later = with_newcomers([95] * 60, [range(at, at + 6) for at in range(60)])
    with pytest.warns(hetnb.HetnbWarning, match="among new nodes, the column 'age' is spread otherwise"):
        fraud.predict(**later)


@drifts
@settings(max_examples=8)
@given(others=st.sets(st.integers(1, 59), max_size=8), seed=st.integers(0, 9))
def test_a_score_does_not_depend_on_rows_beyond_reach(fraud, others, seed):
    nodes, edges, _ = circles()
    near, far = nodes[:10].drop(columns="label"), nodes[np.isin(np.arange(600) // 10, list(others))]
    far = far.assign(noise=far.noise * 1e3**seed, label=far.label.to_numpy()[::-1])
    both = pd.concat([near, far]).sample(frac=1, random_state=seed)
    alone, together = (fraud.predict(nodes=its, edges=among(edges, its.id)).set_index("id") for its in (near, both))
    assert np.allclose(alone.p_ok, together.p_ok[alone.index], atol=1e-7)


def test_a_folder_that_went_through_windows_or_git_still_loads(fraud, tmp_path):
    fraud.save(tmp_path)
    for file in [*tmp_path.rglob("*.txt"), *tmp_path.rglob("*.json")]:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
        for name in ("desktop.ini", "Thumbs.db", "trees.txt.bak"):
            (file.parent / name).write_text("[.ShellClassInfo]")
    later = with_newcomers([], [])
    pd.testing.assert_frame_equal(hetnb.load_predictor(tmp_path).predict(**later), fraud.predict(**later))
    next(tmp_path.glob("*/design.safetensors")).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(hetnb.HetnbError, match="git lfs pull"):
        hetnb.load_predictor(tmp_path)
    shutil.rmtree(next(tmp_path.glob("*/memory.json")).parent)
    with pytest.raises(hetnb.HetnbError, match="is missing"):
        hetnb.load_predictor(tmp_path)


@pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")
def test_a_study_of_a_quantity_saves_one_refitted_stack(tmp_path, monkeypatch):
    monkeypatch.setattr("hetnb.workflows.study.write_study_page", lambda *_, **__: None)
    result = hetnb.run_study(houses(400, 0), tmp_path, "table", "linear", metric="mae", epochs=5, trials=1, workers=1)
    predictor, table = hetnb.load_predictor(tmp_path), pd.read_csv(tmp_path / "predictions.csv")
    assert predictor.about["refit"] and len(predictor.members) == len(result["members"])
    assert predictor.about["test_score"] == pytest.approx(result["score"]["mean"], rel=0.01)
    assert list(table)[:6] == ["id", "prediction", "low", "high", "label", "part"]
    tested = table[table.part == "test"]
    assert tested.label.between(tested.low, tested.high).mean() == pytest.approx(predictor.about["coverage"]["covered"])
    assert result["importance"][0]["name"] == "area" and result["importance"][0]["drop"] > 10_000
