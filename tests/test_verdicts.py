"""Graphs on which a verdict is easily wrong, each with its right answer."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hetnb
from benchmarks import verdict_graphs as graphs
from benchmarks.verdict_graphs import Draw
from benchmarks.verdict_simulation import judge
from hetnb.core.target import Classes
from hetnb.data.audit import audit
from hetnb.stats.jackknife import gain_of, jackknife, random_groups
from hetnb.stats.linked_groups import linked_groups
from hetnb.workflows.advice import next_steps, remarks
from hetnb.workflows.judging import verdict_of

pytestmark = pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")
TREES, BRIEF = ["trees_graph"], {"epochs": 10}


def test_edges_that_repeat_a_postcode_get_no_yes(tmp_path):
    drawn = graphs.postcodes(Draw(2000, 0))
    judged = judge(drawn, tmp_path, ["trees_graph", "label_propagation"], **BRIEF)
    assert judged.answer != "yes" and judged.gains["no_graph"]["gain"] < 0.01
    assert "'postcode' explains the edges" in " ".join(remarks(judged))
    assert any("postcode" in finding and "edges" in finding for finding in audit(drawn.load()))


def test_the_direction_of_the_arcs_is_tried_and_reported(tmp_path):
    judged = judge(graphs.pointed_arcs(Draw(2000, 0), strength=2.7), tmp_path, TREES, **BRIEF)
    assert judged.answer == "yes" and judged.gains["no_graph"]["gain"] > 0.05
    assert judged.direction["answer"] == "yes" and "direction of the edges matters" in remarks(judged)[0]


def test_a_no_says_what_was_tried_and_that_a_listing_is_no_direction(tmp_path):
    draw = Draw(2000, 0)
    drawn = draw.labelled(np.sort(draw.near(draw.rng.random(2000), 3), axis=1), 30 * draw.signal, directed=True)
    judged = judge(drawn, tmp_path, ["label_propagation"], **BRIEF)
    tried, direction = remarks(judged)
    assert judged.answer == "no" and "tried label_propagation" in tried and "order of the rows" in direction


def test_both_sides_get_a_decision_rule_for_rare_classes(tmp_path):
    drawn = graphs.rare_classes(Draw(2000, 0))
    judged, target = judge(drawn, tmp_path, TREES, **BRIEF), drawn.load().target
    likeliest = target.score(drawn.nodes.label.to_numpy(), drawn.chances)["macro_f1"]  # of the true chances
    for ensemble in (judged.with_graph, judged.without):
        assert judged.referee.score(ensemble)["mean"] > likeliest + 0.02


def test_cliques_gain_about_what_a_column_that_names_them_gains(tmp_path):
    drawn = graphs.cliques(Draw(1500, 0), strength=1.5)
    clique = drawn.edges.groupby("source").target.min().clip(upper=drawn.nodes.id)
    named = replace(drawn, nodes=drawn.nodes.assign(clique=[f"c{its}" for its in clique]))
    judged, told = (
        judge(drawn, tmp_path / "a", [*TREES, "linear_graph"], **BRIEF),
        judge(named, tmp_path / "b", ["linear"], **BRIEF),
    )
    assert judged.answer == "yes"
    assert judged.referee.score(judged.with_graph)["mean"] > told.referee.score(told.without)["mean"] - 0.02


def test_an_unclear_says_how_many_more_labels_would_settle_it(tmp_path):
    judged = judge(graphs.hidden_trait(Draw(300, 0)), tmp_path, TREES, **BRIEF)
    assert judged.answer == "unclear" and "more labelled nodes, beside these 300" in next_steps(judged)[0]
    verdict = verdict_of(judged)
    assert verdict["cheapest"]["model"] in {verdict["best"]["model"], *(its["model"] for its in verdict["tied"])}


def test_two_splits_give_no_interval_past_the_scores_range(tmp_path):
    judged = judge(graphs.random_edges(Draw(40, 0)), tmp_path, TREES, splits=2, **BRIEF)
    assert judged.answer == "unclear" and all(-1 <= its["low"] <= its["high"] <= 1 for its in judged.gains.values())


def test_links_made_after_the_outcome_gain_nothing_and_undated_ones_are_refused(tmp_path):
    drawn = graphs.links_after_the_outcome(Draw(1500, 0))
    dated = judge(drawn, tmp_path / "a", TREES, seed=0, **BRIEF)
    assert dated.answer != "yes" and dated.gains["no_graph"]["gain"] < 0.03
    undated = judge(replace(drawn, options={"time": "joined"}), tmp_path / "b", TREES, seed=0, **BRIEF)
    assert undated.answer == "unclear" and "Add --edge-time date" in " ".join(undated.reasons)


def test_recent_labels_count_in_time(tmp_path):
    judged = judge(
        graphs.lasting_circles(Draw(2000, 0)), tmp_path, ["trees_graph", "label_propagation"], seed=0, **BRIEF
    )
    assert judged.answer == "yes" and judged.gains["no_graph"]["gain"] > 0.1


def test_a_class_that_only_the_oldest_period_has_is_named(tmp_path):
    drawn = graphs.lasting_circles(Draw(600, 0))
    drawn.nodes["label"] = np.where((drawn.nodes.id < 200) & (drawn.nodes.label == 1), "fraud", "fine")
    with pytest.warns(hetnb.HetnbWarning, match="fraud"):
        judged = judge(drawn, tmp_path, TREES, seed=0, **BRIEF)
    assert judged.answer == "unclear" and "fraud" in " ".join(judged.reasons)


def test_ratings_known_a_month_after_joining_give_what_was_known_by_then(real_data):
    """Will a user be rated below zero 30 to 395 days after their first edge? Later edges would give that away."""
    edges = pd.read_csv(real_data / "own/bitcoin_otc/edges.csv.gz", parse_dates=["time"])
    joined = edges.melt("time", ["source", "target"], value_name="id").groupby("id").time.min()
    days = (edges.time - joined[edges.target].to_numpy()).dt.days
    distrusted = joined.index.isin(edges.target[(edges.rating < 0) & days.between(30, 395)])
    nodes = joined.rename("joined").to_frame().assign(label=distrusted).reset_index()
    nodes = nodes[nodes.joined < edges.time.max() - pd.Timedelta(days=395)]
    scores = {}
    for name, options in {"served": {"edge_time": "time", "wait": "30d"}, "periods": {"periods": True}}.items():
        graph = hetnb.load(nodes=nodes, edges=edges, time="joined", **options)
        scores[name] = hetnb.fit(graph, model="trees_relations", metric="roc_auc").about["test_score"]
    assert 0.65 < scores["served"] < 0.8 < scores["periods"]


def test_intervals_hold_where_linked_nodes_are_wrong_together():
    """Twelve groups of 50, on each of which one of two equal predictors happens to be the better."""
    rng, group, nodes = np.random.default_rng(0), np.arange(600) // 50, np.arange(600)
    edges, truth, every = np.column_stack([nodes, 50 * group]), nodes % 2, np.ones(600, bool)
    ways = {
        "nodes": [random_groups(truth, every)],
        "linked": [random_groups(truth, every), linked_groups(edges, every)],
    }
    misses = dict.fromkeys(ways, 0)
    for _ in range(40):
        luck = rng.normal(0, 0.08, 12)[group]
        guesses = [np.eye(2)[np.where(rng.random(600) < 0.7 + sign * luck, truth, 1 - truth)] for sign in (1, -1)]
        for name, groupings in ways.items():
            scored = (
                {(0, 0): jackknife(Classes(("a", "b")), "accuracy", truth, its, nodes, groupings)} for its in guesses
            )
            gain = gain_of(*scored, 600, margin=0.01)
            misses[name] += not gain["low"] <= 0 <= gain["high"]
    assert misses["linked"] <= 3 < 8 <= misses["nodes"]


def shared_keys(nodes=1200):
    """A device sways the label. An address is shared at random."""
    draw = Draw(nodes, 0)
    device, address = draw.rng.integers(nodes // 25, size=(2, nodes))
    sway, keys = 2 * draw.rng.normal(size=nodes)[device], {"device": device, "address": address}
    return draw.labelled(
        np.empty((0, 2), int), sway, **{name: [f"k{k}" for k in its] for name, its in keys.items()}
    ).nodes


def test_each_relation_gets_its_answer(tmp_path):
    graph = hetnb.load(nodes=shared_keys(), link=["device", "address"])
    result = hetnb.run_study(graph, tmp_path, model="linear_relations", trials=1, workers=1, **BRIEF)
    device, address = result["relations"]["device"], result["relations"]["address"]
    assert result["graph_helps"] == device["alone"]["answer"] == device["needed"]["answer"] == "yes"
    assert "yes" not in (address["alone"]["answer"], address["needed"]["answer"])
    assert device["lookup"] and not address["lookup"] and "For 'device', a plain lookup" in result["advice"][-1]
    assert json.loads((tmp_path / "verdict.json").read_text())["relations"] == result["relations"]


@pytest.mark.parametrize("metric", ["r2", "mae"])
def test_a_study_of_a_quantity_speaks_in_its_unit(tmp_path, metric):
    drawn = graphs.smooth_field(Draw(800, 0), strength=3)
    chance = drawn.chances[:, 1]
    drawn.nodes["label"] = 50_000 + 1000 * np.log(chance / (1 - chance)) + np.random.default_rng(0).normal(0, 300, 800)
    options = {"model": "trees_graph,correct_smooth", "trials": 1, "workers": 1} | BRIEF
    result = hetnb.run_study(drawn.load(), tmp_path, metric=metric, **options)
    gain, ours, theirs = result["against"]["no_graph"], result["score"]["mean"], result["score_without_graph"]
    assert (result["task"], result["graph_helps"]) == ("regression", "yes")
    assert gain["gain"] == pytest.approx(abs(ours - theirs)) and (ours < theirs) == (metric == "mae")
    blind = result["majority"][metric]
    assert result["margin_in_unit"] == pytest.approx(0.01 * blind if metric == "mae" else 0.01, rel=0.2)
    assert 0.86 < result["predictor"]["coverage"]["covered"] < 0.94
    assert abs(hetnb.load_predictor(tmp_path).predict(drawn.load()).prediction.mean() - 50_000) < 300
