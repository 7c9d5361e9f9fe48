"""The learners that are not networks: boosted trees, their aggregates, and label propagation."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

import hetnb
from hetnb.core.errors import HetnbError
from hetnb.core.graph import make_graph
from hetnb.core.scores import score
from hetnb.core.splits import Splits
from hetnb.models.problem import Problem, Raw, Stage
from hetnb.models.registry import find_model
from hetnb.models.settings import Settings
from hetnb.models.summaries.aggregates import alike, channels_of, extremes, mean
from hetnb.models.summaries.label_aggregates import leave_one_out_shares
from hetnb.models.summaries.structure import clustering, log_pagerank
from hetnb.models.trees.channel_specs import merged_specs
from hetnb.models.trees.design import fit_design, take
from hetnb.training.train import learner_of, train

LEARNERS = ["trees", "trees_graph", "label_propagation"]


def quick(model, **settings):
    return Settings(options=(("rounds", 30),) if "trees" in model else (), **settings)


def with_raw(graph, x, names, categorical=()):
    raw = Raw(x, names, np.isin(names, categorical))
    return Problem(graph, np.ones((graph.num_nodes, 1), np.float32), read_raw=lambda: raw)


def shop(nodes=200, seed=0, classes=3, sparse=False):
    """An age with gaps, a plan that decides the label, and a wide block of words; most edges join one class."""
    rng = np.random.default_rng(seed)
    plan = rng.integers(2 * classes, size=nodes)
    edges = rng.integers(nodes, size=(10 * nodes, 2))
    edges = edges[(plan[edges[:, 0]] % classes == plan[edges[:, 1]] % classes) | (rng.random(len(edges)) < 0.1)]
    age = np.where(rng.random(nodes) < 0.1, np.nan, rng.normal(40, 10, nodes))
    x = np.column_stack([age, plan, rng.random((nodes, 80)) < 0.1]).astype(np.float32)
    names = ["age", "plan"] + ["words"] * 80
    return with_raw(make_graph(edges, plan % classes), sp.csr_array(x) if sparse else x, names, ["plan"])


def table(problem, uses_graph=True, directed=False):
    stage = problem.stages(0)[0]
    parts = fit_design(stage, 4, merged_specs(directed) if uses_graph else []).column_groups(problem, stage.known)
    return take(parts, np.arange(problem.graph.num_nodes))


def accuracy(problem, logits):
    return (logits.argmax(axis=1) == problem.graph.labels)[problem.graph.splits.test[0]].mean()


@pytest.mark.parametrize("directed", [False, True])
def test_aggregates_equal_a_loop_over_the_neighbours(directed):
    problem = shop(40)
    graph, (age, plan) = problem.graph, problem.raw.x[:, :2].T
    known, (source, target) = problem.known(0), graph.edge_index(directed)
    for around, (heard, hearing) in zip(
        channels_of(problem, directed), [(source, target), (target, source)], strict=False
    ):
        found = np.column_stack([mean(around, age[:, None]), extremes(around, age), alike(around, plan)])
        shares, lists = leave_one_out_shares(graph, around, known), [heard[hearing == node] for node in range(40)]
        for node, near in enumerate(lists):
            ages = age[near][~np.isnan(age[near])]
            expected = [ages.mean(), ages.max(), ages.min()] if len(ages) else [np.nan] * 3
            expected.append((plan[near] == plan[node]).mean() if len(near) else np.nan)
            np.testing.assert_allclose(found[node], expected, rtol=1e-6)
            one = [(known[near] == label).sum() for label in range(3)]
            two = [
                sum(((known[lists[j]] == label) & (lists[j] != node)).mean() for j in near if len(lists[j]))
                for label in range(3)
            ]
            for counts, ours, tolerance in [(one, shares[node, :3], 1e-6), (two, shares[node, 3:6], 0.0251)]:
                np.testing.assert_allclose(ours, np.divide(counts, sum(counts) or np.nan), atol=tolerance)


@pytest.mark.parametrize("directed", [False, True])
def test_a_nodes_own_label_cannot_reach_its_row(directed):
    problem = shop(60)
    # a pair and a star, where a node's own label is all that comes back in two steps
    arcs = problem.graph.arcs[(problem.graph.arcs > 9).all(axis=1)]
    arcs = [*arcs, (0, 1), (1, 0), *((2, leaf) for leaf in range(3, 10)), (3, 2)]
    problem = replace(problem, graph=problem.graph.with_arcs(arcs))
    stage = problem.stages(0)[0]
    design, known = fit_design(stage, 4, merged_specs(directed)), np.where(np.arange(60) < 10, -1, stage.known)
    for node in range(20):
        changed = [np.where(np.arange(60) == node, label, known) for label in range(3)]
        rows = [take(design.column_groups(problem, each), np.array([node])) for each in changed]
        assert all(np.array_equal(rows[0], row, equal_nan=True) for row in rows)


def test_the_leaves_of_a_hub_cannot_read_their_label_from_each_others_rows():
    labels = np.random.default_rng(0).integers(2, size=1000)
    problem = Problem(make_graph([(0, leaf) for leaf in range(1, 1000)], labels), np.ones((1000, 1), np.float32))
    rows, trained = np.nan_to_num(table(problem)[1:]), problem.graph.splits.train[0][1:]
    first, second = (np.unique(rows[trained & (labels[1:] == label)], axis=0) for label in (0, 1))
    assert np.array_equal(first, second) and len(first) <= 5


@pytest.mark.parametrize("model", LEARNERS[1:])
def test_a_known_node_is_predicted_without_its_label(model):
    problem = shop()
    fitted, known = train(model, problem, quick(model), 0).fitted, problem.known(0)
    before = fitted.logits(problem, known)
    for node in np.flatnonzero(known >= 0)[:5]:
        after = fitted.logits(problem, np.where(np.arange(200) == node, (known + 1) % 3, known))
        assert np.array_equal(after[node], before[node])
    assert not np.array_equal(fitted.logits(problem, np.where(known < 0, -1, (known + 1) % 3)), before)


def relabelled(problem, mask):
    labels = problem.graph.labels
    return replace(problem, graph=replace(problem.graph, labels=np.where(mask, (labels + 1) % 3, labels)))


def test_validation_and_test_labels_change_no_feature():
    problem = shop()
    assert np.array_equal(table(problem), table(relabelled(problem, ~problem.graph.splits.train[0])), equal_nan=True)


def test_the_graph_only_adds_columns():
    alone, joined = table(shop(), uses_graph=False), table(shop())
    assert np.array_equal(alone, joined[:, : alone.shape[1]], equal_nan=True)
    assert np.array_equal(alone[:, :2], shop().raw.x[:, :2], equal_nan=True) and alone.shape[1] == 2 + 4 + 4
    assert find_model("trees").search_space == find_model("trees_graph").search_space


def test_columns_are_aggregated_once_for_all_splits():
    problem = shop()
    designs = [fit_design(problem.stages(k)[0], 4, merged_specs(False)) for k in (0, 1)]
    first, second = (design.column_groups(problem, problem.known(k)) for k, design in enumerate(designs))
    assert all(a.x is b.x for a, b in zip(first[2:-1], second[2:-1], strict=True))


@pytest.mark.parametrize("model", LEARNERS)
@pytest.mark.parametrize(("sparse", "classes", "directed"), [(False, 3, False), (True, 2, True)])
def test_a_saved_model_is_the_same_and_scores_another_graph(model, sparse, classes, directed, tmp_path):
    problem, settings = shop(classes=classes, sparse=sparse), quick(model, directed=directed)
    trained = train(model, problem, settings, 0)
    trained.fitted.save(tmp_path)
    loaded = learner_of(find_model(model)).load(tmp_path, settings, 1, classes)
    assert np.array_equal(loaded.logits(replace(problem), problem.known(0)), trained.logits)
    other = shop(300, seed=1, classes=classes, sparse=not sparse)
    assert accuracy(other, loaded.logits(other, other.known(0))) > 0.85
    assert np.isfinite(loaded.logits(other, np.full(300, -1))).all()


@pytest.mark.parametrize("model", LEARNERS[1:])
def test_a_cut_or_foreign_file_is_refused_quietly(model, tmp_path, capfd):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for folder, classes in [(ours, 3), (theirs, 2)]:
        folder.mkdir()
        train(model, shop(60, classes=classes), quick(model), 0).fitted.save(folder)
    for path in list(ours.iterdir()):
        whole = path.read_bytes()
        for damaged in [b"", b"{}", b"\xff\xfe", whole[: len(whole) // 2], (theirs / path.name).read_bytes(), None]:
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(HetnbError, match="Save the model again"):
                learner_of(find_model(model)).load(ours, Settings(), 1, 3)
        path.write_bytes(whole)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("model", LEARNERS)
def test_the_seed_decides_the_run_and_test_labels_do_not(model):
    problem, ticks = shop(), []
    logits = train(model, problem, quick(model), 0, tick=lambda: ticks.append(1)).logits
    assert np.array_equal(
        logits, train(model, relabelled(problem, problem.graph.splits.test[0]), quick(model), 0).logits
    )
    assert len(ticks) >= 30 and learner_of(find_model(model)).memory(problem, Settings())
    assert np.array_equal(logits, train(model, problem, quick(model), 0, seed=1).logits) == ("trees" not in model)


@pytest.mark.parametrize("model", LEARNERS)
def test_fitting_reads_the_stages_alone(model):
    class Staged:
        def stages(self, split):
            return [
                Stage(each, (rows := each.graph.splits.nodes(0)[part]), each.graph.labels[rows], each.known(0))
                for part, each in enumerate([shop(150), shop(200, seed=1)])
            ]

    fitted, later = learner_of(find_model(model)).fit(Staged(), 0, quick(model), 0, lambda: None), shop(300, seed=2)
    assert accuracy(later, fitted.logits(later, later.known(0))) > 0.85


@pytest.mark.parametrize("model", LEARNERS)
@pytest.mark.parametrize("kind", ["number", "category"])
def test_thirty_nodes_are_enough(model, kind):
    labels = np.arange(30) % 3
    graph = make_graph([(node, (node + step) % 30) for node in range(30) for step in (3, 6)], labels)
    problem = with_raw(graph, labels[:, None].astype(np.float32), [kind], ["category"])
    assert accuracy(problem, train(model, problem, quick(model), 0).logits) == 1


@pytest.mark.parametrize("model", LEARNERS)
@pytest.mark.parametrize(
    "x", [np.ones((30, 1)), np.full((30, 70), np.nan), sp.csr_array((30, 70))], ids=["constant", "gaps", "zeros"]
)
def test_without_evidence_the_answer_is_the_prior(model, x, capfd):
    labels = np.array([0] * 14 + [1] * 5 + [2] + [0, 1, 2, 3, 0] * 2)  # one node of class 2 trains, and none of class 3
    part = np.repeat([0, 1, 2], [20, 5, 5])[None]
    graph = make_graph([], labels, splits=Splits(part == 0, part == 1, part == 2))
    problem = with_raw(graph, x.astype(np.float32), ["x"] * x.shape[1])
    for class_weight, prior in [("none", [0.7, 0.25, 0.05, 0]), ("balanced", [1 / 3, 1 / 3, 1 / 3, 0])]:
        logits = train(model, problem, quick(model, class_weight=class_weight), 0).logits
        np.testing.assert_allclose(np.exp(logits), np.tile(prior, (30, 1)), atol=1e-3)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("model", LEARNERS)
@pytest.mark.parametrize("classes", [2, 3])
def test_training_may_hold_one_class(model, classes):
    part = np.repeat([0, 1, 2], 10)[None]
    graph = make_graph(
        [(0, 15)], np.arange(30) % classes * (part[0] > 0), splits=Splits(part == 0, part == 1, part == 2)
    )
    problem = Problem(graph, np.arange(30, dtype=np.float32)[:, None])
    assert not train(model, problem, quick(model), 0).logits.argmax(axis=1).any()


def test_the_metric_chooses_the_round():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 4)).astype(np.float32)
    problem, metrics = Problem(make_graph([], x[:, 0] + rng.normal(size=600) > 1), x), ["macro_f1", "roc_auc"]
    f1, auc = (train("trees", problem, Settings(metric=metric), 0).validation for metric in metrics)
    assert f1["macro_f1"] > auc["macro_f1"] and auc["roc_auc"] > f1["roc_auc"]


def test_trees_follow_directions_when_asked():
    arcs = np.random.default_rng(0).integers(400, size=(1200, 2))
    labels = np.bincount(arcs[:, 0], minlength=400) > np.bincount(arcs[:, 1], minlength=400)
    problem = Problem(make_graph(arcs, labels), np.ones((400, 1), np.float32))
    plain, directed = (train("trees_graph", problem, Settings(directed=way), 0).logits for way in (False, True))
    assert accuracy(problem, plain) < 0.7 < 0.9 < accuracy(problem, directed)


@pytest.mark.parametrize("names", [["words"] * 400, [f"column {at}" for at in range(400)]], ids=["block", "table"])
def test_one_telling_column_survives_among_many(names):
    x = (np.random.default_rng(0).random((400, 400)) < 0.3).astype(np.float32)
    problem = with_raw(make_graph([], x[:, 123]), x, names)
    assert accuracy(problem, train("trees", problem, quick("trees"), 0).logits) == 1


def test_shuffling_names_each_group_once_and_the_most_used_first():
    problem, own = shop(), {"age", "plan", "words"}
    theirs = {"degree", "neighbours' labels", *(f"neighbours' {name}" for name in own)}
    for model, groups in [("label_propagation", {"neighbours' labels"}), ("trees_graph", own | theirs), ("trees", own)]:
        shuffled = list(train(model, problem, quick(model), 0).fitted.shuffled(problem, problem.known(0), []))
        assert sorted(name for name, _ in shuffled) == sorted(groups)
    assert shuffled[0][0] == "plan" and accuracy(problem, shuffled[0][1]) < 0.6 < accuracy(problem, shuffled[-1][1])


@pytest.mark.parametrize("directed", [False, True])
def test_pagerank_solves_its_equation(directed):
    problem = shop(40)
    problem = replace(problem, graph=problem.graph.with_arcs(problem.graph.arcs[::3]))  # with dead ends
    for around in channels_of(problem, directed):
        a = around.matrix.toarray()
        walk = np.where(a.any(axis=0), a / np.maximum(a.sum(axis=0), 1), 1 / 40)
        expected = np.linalg.solve(np.eye(40) - 0.85 * walk, np.full(40, 0.15))
        np.testing.assert_allclose(np.exp(log_pagerank(around.matrix)), expected, rtol=0.01)


def test_clustering_is_exact_at_low_degrees_and_close_at_hubs():
    rng = np.random.default_rng(0)
    reach = rng.random(300) ** 3
    graph = make_graph(np.argwhere(rng.random((300, 300)) < reach * reach[:, None]), np.arange(300) % 2)
    (around,) = channels_of(Problem(graph, np.ones((300, 1), np.float32)), False)
    a, degree = around.matrix.toarray(), around.degree
    exact, found = np.diag(a @ a @ a) / np.where(degree > 1, degree * (degree - 1), np.nan), clustering(around.matrix)
    np.testing.assert_allclose(found[degree <= 16], exact[degree <= 16], rtol=1e-6)
    assert degree.max() > 80 and np.abs(found - exact)[degree > 16].mean() < 0.04


@pytest.mark.parametrize("directed", [False, True])
def test_structure_tells_triangles_from_hexagons_and_is_saved(directed, tmp_path):
    triangles = [(node, node - node % 3 + (node + 1) % 3) for node in range(60)]
    hexagons = [(node, node - node % 6 + (node + 1) % 6) for node in range(60, 120)]
    problem = Problem(make_graph(triangles + hexagons, np.arange(120) // 60), np.ones((120, 1), np.float32))
    settings = Settings(directed=directed, options=(("structure", True),))
    trained = train("trees_graph", problem, settings, 0)
    trained.fitted.save(tmp_path)
    loaded = learner_of(find_model("trees_graph")).load(tmp_path, settings, 1, 2)
    assert np.array_equal(loaded.logits(replace(problem), problem.known(0)), trained.logits)
    parts = loaded.design.column_groups(problem, problem.known(0))
    assert parts[-1].x[:, -1].tolist() == [1] * 60 + [0] * 60 and accuracy(problem, trained.logits) == 1
    assert not train("trees", problem, settings, 0).fitted.design.structure


def test_options_that_are_not_searched_stay_out_of_a_runs_values():
    assert not {"structure", "bins", "tree_share"} & set(find_model("trees_graph").values(Settings()))


def test_fewer_bins_and_columns_still_learn():
    settings = Settings(options=(("bins", 15), ("rounds", 30), ("tree_share", 0.3)))
    assert accuracy(shop(), train("trees_graph", shop(), settings, 0).logits) > 0.9


def test_propagation_learns_that_neighbours_disagree():
    nodes = np.arange(200)
    ring = make_graph(np.column_stack([nodes, np.roll(nodes, 1)]), nodes % 2)
    problem = Problem(ring, np.ones((200, 1), np.float32))
    assert accuracy(problem, train("label_propagation", problem, Settings(), 0).logits) == 1


def test_propagation_on_cora(real_data):
    graph = hetnb.load(real_data / "own" / "cora_abstracts")
    logits = train("label_propagation", Problem(graph, np.ones((graph.num_nodes, 1), np.float32)), Settings(), 0).logits
    test = graph.splits.test[0]
    assert score(graph.labels[test], logits[test])["macro_f1"] > 0.8
