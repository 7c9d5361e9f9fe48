"""The printed verdict and the study's page, from verdicts that are made up, so that nothing trains."""

import html
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import hetnb
from hetnb.core.calibration import reliability
from hetnb.core.graph import make_graph
from hetnb.core.splits import Splits
from hetnb.core.timeline import Timeline
from hetnb.data.audit import findings_of
from hetnb.data.leaks import leaks
from hetnb.models.registry import list_models
from hetnb.report import prediction_figures, study_figures
from hetnb.report.findings import about_verdict, say
from hetnb.report.names import features_meaning, model_meaning
from hetnb.stats.experiments import experiments, simulate_runs
from hetnb.workflows.advice import advice
from hetnb.workflows.study_page import _how_sure, write_study_page
from hetnb.workflows.winner_section import winner_sections

pytestmark = pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning", "error::RuntimeWarning", "error::FutureWarning")
NODES = 300


def gain(value, answer="yes", width=0.02):
    return {"gain": value, "low": value - width, "high": value + width, "answer": answer, "n": 4, "detectable": width}


def verdict(**changes):
    return {
        "task": "classification",
        "label": "<b>churn",
        "metric": "accuracy",
        "graph_helps": "yes",
        "reasons": [],
        "margin": 0.01,
        "margin_in_unit": 0.01,
        "best": {"features": "table", "model": "sage"},
        "members": [{"features": "table", "model": "sage", "weight": 1.0}],
        "score": {"mean": 0.77, "std": 0.01, "splits": 4},
        "score_without_graph": 0.7,
        "score_with_graph": 0.77,
        "majority": {"accuracy": 0.5},
        "against": {"no_graph": gain(0.07), "rewired": gain(0.123)},
        "relations": {},
        "tied": [],
        "effects": {"model": {}},
        "splits": 4,
        "seeds": 1,
        "split_scheme": "folds",
        "time": None,
        "predictor": None,
        "search": search("table"),
        "data": {"nodes": NODES, "labelled": NODES, "classes": ["left", "stayed"], "shared_keys": []},
        **{name: [] for name in ("one_class", "importance", "audit", "edge_of_range", "failed", "cautions")},
        **{name: [] for name in ("causes", "warnings", "next_steps", "remarks")},
    } | changes


def search(*features, stopped="finished"):
    tried = [{"features": name, "model": "sage", "trials": 1, "val_score": 0.8} for name in features]
    return {"stopped": stopped, "tried": tried, "skipped": []}


def words(**changes):
    return "\n".join(about_verdict(verdict(**changes)))


def advised(causes=(), leaked=(), findings=(), doubtful=None, learner="network", test_nodes=240, **changes):
    "The keys that `advice` adds to a made-up verdict."
    result, graph = verdict(**changes), random_graph(np.array(["left", "stayed"])[np.arange(NODES) % 2])
    judged = SimpleNamespace(
        **{"graph": graph, "answer": result["graph_helps"], "reasons": result["reasons"], "causes": list(causes)},
        **{"leaks": leaked, "doubtful_gain": doubtful, "margin_in_unit": 0.01, "direction": None, "relations": {}},
        **{"finished": [], "graph_models": ["sage"], "explaining": [], "has_more": False},
        referee=SimpleNamespace(metric="accuracy", nodes=test_nodes),
    )
    runs = pd.DataFrame({"uses_graph": [True, False], "learner": [learner, "network"]})
    return advice(judged, result, runs, findings)


def test_the_advice_of_a_yes_is_a_whole_answer():
    headline, subject, meaning, choice, steps = advised(predictor={"note": ""})["advice"]
    assert headline == (
        "Yes: the graph helps to predict '<b>churn'. The score (accuracy) is 70.0 without the graph and 77.0 with it."
    )
    assert "300 nodes" in subject and "whether '<b>churn' is 'left' or 'stayed'" in subject
    assert "get the right class. 100 is perfect, and a blind guess gets 50.0." in meaning
    assert meaning.endswith("With the graph, it is better by 7.0 points (95% interval 5.0 to 9.0).")
    assert choice.startswith("Use sage: a graph neural network") and choice.endswith("It scores 77.0.")
    assert "hetnb predict" in steps and "hetnb predict" not in " ".join(advised()["advice"])


def test_features_are_named_and_explained_only_where_there_was_a_choice():
    said = words(search=search("table", "bert@tune"), best={"features": "bert@tune", "model": "sage"})
    assert "Use sage with bert@tune" in said and "BERT, which was first fine-tuned" in said
    assert "with table" not in words() and not features_meaning("table+own.npy")
    assert all(map(model_meaning, list_models().model))


def test_a_gain_that_is_not_the_gap_between_the_scores_says_why():
    assert "before rounding" in words(score_without_graph=0.7004, against={"no_graph": gain(0.0694)})
    tuned = {"mean": 0.77, "without_tuning_set": 0.76, "std": 0.01, "splits": 4}
    assert "may differ from the gap" in words(score=tuned) and "76.0 in place of 77.0" in words(score=tuned)


def test_a_no_says_to_leave_the_graph_out_and_gives_its_margin_in_the_scores_unit():
    no = {"graph_helps": "no", "against": {"no_graph": gain(-0.01, "no", 0.005), "rewired": gain(0.123)}}
    no |= {"score_without_graph": 0.77, "score_with_graph": 0.76, "best": {"features": "table", "model": "trees"}}
    said = " ".join(advised(**no)["advice"])
    assert said.startswith("No: the graph does not help") and "Any gain is under 1.0 points" in said
    assert "worse by 1.0 points (95% interval 0.5 to 1.5)" in said and "with no graph. It scores" in said
    assert "Leave the graph out" in said and "the study tried sage" in said and "Check passed" not in words(**no)
    said = words(**no, metric="mae", task="regression", margin_in_unit=41.5)
    assert "under 41.5 in MAE" in said and "worse by 0.01 in MAE" in said and "point" not in said


@pytest.mark.parametrize(
    ("cause", "why"),
    [
        ("wide_interval", "could be anything from -2.0 to 6.0 points"),
        ("single_model_gains", "The best single model gains"),
        ("rewired", "drawn at random"),
        ("chain", "order of the words"),
    ],
)
def test_an_unclear_gives_its_cause_in_the_headline_and_the_labels_that_would_settle_it(cause, why):
    doubtful = gain(0.02, "unclear", 0.04)
    found = advised([cause], doubtful=doubtful, graph_helps="unclear", against={"no_graph": doubtful})
    assert found["advice"][0].startswith("It is unclear") and why in found["advice"][0]
    assert found["next_steps"] == ["About 900 more labelled nodes, beside these 300, should settle it in a new study."]
    said = " ".join(found["advice"])
    assert "from 2.0 worse to 6.0 better" in said and "Until that is settled, use sage" in said


@pytest.mark.parametrize(
    ("cause", "step"),
    [
        ("leak", "--columns"),
        ("undated_edges", "--edge-time"),
        ("thin_part", "more labels"),
        ("no_graph_model", "leave --model out"),
        ("too_little_time", "--time-limit"),
        ("failed_runs", "made those runs fail"),
        ("not_learned", "the right column"),
    ],
)
def test_a_fault_has_a_remedy_and_nothing_is_recommended(cause, step):
    faulty = {"graph_helps": "unclear", "reasons": ["A fault."], "predictor": {"note": ""}}
    found = advised([cause], **faulty)
    assert found["advice"][0].endswith("with it. A fault.") and step in " ".join(found["next_steps"])
    assert "Nothing is recommended yet" in words(**faulty) and "recommended model" not in words(**faulty)


def test_the_audits_findings_are_warnings_unless_they_are_harmless():
    labels = np.arange(NODES) % 2
    features = np.column_stack([labels, np.arange(NODES) // 4])
    graph = make_graph([(0, 1)], labels, features=features, text=["", *map(str, range(1, NODES))])
    findings = list(findings_of(graph, {}))
    leak, copies = advised(leaked=leaks(graph), findings=findings)["warnings"]
    assert len(findings) == 3 and "every score here is too good" in leak and "exactly the same features" in copies


@pytest.mark.parametrize(("pairs", "warnings"), [(10, 0), (200, 1)])
def test_copied_texts_are_a_warning_once_they_could_move_the_score(pairs, warnings):
    texts = [str(node // 2 if node < 2 * pairs else node) for node in range(5000)]
    graph = make_graph([(node, node + 1) for node in range(4999)], np.arange(5000) % 2, text=texts)
    (finding,) = findings_of(graph, {})
    assert finding.sentence.startswith("Identical texts") and len(advised(findings=[finding])["warnings"]) == warnings


def test_what_the_study_lacked_is_a_warning():
    assert advised()["warnings"] == []
    lacks = {"failed": ["gat: Oh.", "gcn: Oh."], "cautions": ["Dates."], "search": search("table", stopped="time")}
    found = advised(learner="trees", test_nodes=144, **lacks)
    few, failed, no_gnn, caution = found["warnings"]
    assert "only 144 nodes" in few and failed.startswith("2 runs failed") and failed.endswith("gat: Oh.")
    assert no_gnn.startswith("No graph neural network") and "--time-limit" in no_gnn and caution == "Dates."
    assert found["next_steps"][0].startswith("Look into the warnings")
    assert found["advice"][1:5] == [f"Warning: {warning}" for warning in found["warnings"]]


def test_a_missing_side_has_no_scores_to_compare():
    said = words(graph_helps="unclear", reasons=["It lacks a side."], against={}, score_with_graph=None)
    assert said.startswith("It is unclear whether the graph helps to predict '<b>churn'. It lacks a side.\n")


@pytest.mark.parametrize(
    ("control", "answer", "overall", "expected"),
    [
        ("rewired", "yes", "yes", "Check passed"),
        ("rewired", "unclear", "yes", "that number may be all"),
        ("rewired", "no", "unclear", "vetoes a yes"),
        ("chain", "unclear", "unclear", "vetoes a yes"),
    ],
)
def test_a_control_is_a_check_and_has_no_figure(control, answer, overall, expected):
    result = verdict(graph_helps=overall, against={"no_graph": gain(0.07), control: gain(0.123, answer)})
    said = " ".join(about_verdict(result))
    assert expected in said and "12.3" not in said
    assert "+12.3" not in [text.get_text() for axes in study_figures.gain_figure(result).axes for text in axes.texts]


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (
            {"director": ("yes", "yes"), "actors": ("yes", "no")},
            "'director' helps; 'actors' helps alone, but adds nothing beyond the others.",
        ),
        ({"a": ("no", "yes"), "b": ("yes", "yes"), "c": ("no", "no")}, "'a' and 'b' help; 'c' adds nothing."),
        ({"a": ("unclear", "unclear"), "b": ("no", "unclear")}, "for 'a' and 'b' the test nodes cannot tell."),
    ],
)
def test_each_relation_gets_its_answer(answers, expected):
    relations = {name: {"alone": gain(0, a), "needed": gain(0, b)} for name, (a, b) in answers.items()}
    assert f"one quick model: {expected}" in words(relations=relations)


def test_one_rule_says_what_is_tied():
    cheap = {"features": "table", "model": "gcn", "seconds": 0.001, "best_seconds": 12.3, "difference": -0.004}
    assert "If speed matters" not in words(cheapest=cheap) and "No other model is tied" in words(cheapest=cheap)
    tied = [cheap | {"detectable": 0.01}]
    said = words(cheapest=cheap, tied=tied)
    assert "gcn. It is behind by 0.4 points. If speed matters, gcn trains in under 0.01 s, against 12 s." in said
    assert "It is ahead by 2.0 points on the test nodes, but" in words(tied=[cheap | {"difference": 0.02}])
    (one,) = experiments(simulate_runs({"table": {"sage": 0.77, "gcn": 0.76, "mlp": 0.7}}, noise=0.001))
    bars = study_figures.models_figure(one, verdict(tied=tied)).axes[0].containers
    assert [bar[0].get_markerfacecolor() == "white" for bar in bars] == [False, False, True]


def test_a_split_in_time_gives_its_rule():
    time = {"column": "joined", "edge_time": "date", "wait": "30d", "label_delay": "60d"}
    said = words(split_scheme="time", inductive=True, time=time)
    assert all(part in said for part in ("by 'joined'", "30d after its own time", "from its 'date'", "once 60d"))
    said = words(split_scheme="time", time=time | {"edge_time": None, "wait": "0", "label_delay": None})
    assert "at its own time" in said and "once both of its nodes do" in said and "has passed" not in said
    assert "three periods" in words(split_scheme="time")


def test_three_periods_give_their_column_and_sizes():
    graph = hetnb.load("shop", time="joined", periods=True)
    said = _how_sure(graph, verdict(split_scheme="time", splits=1)).sentences[-1]
    assert said.startswith(
        f"The periods follow 'joined'. The models learn from {graph.splits.train[0].sum():,} labelled"
    )


def test_a_refitted_model_keeps_the_measured_score():
    saved = {"note": "", "refit": True}
    assert "refitted on all labels" in words(predictor=saved) and "before the refit" in words(predictor=saved)
    assert "as it was measured. No time." in words(predictor=saved | {"refit": False, "refit_note": "No time."})


def page_of(folder, graph, result, predictions, hits, means, monkeypatch):
    "The page's text, and the titles of its open tables and figures."
    monkeypatch.setattr("hetnb.report.page.write_figure", lambda _, stem: [folder / "picture.png"])
    monkeypatch.setattr("hetnb.report.page.inline_svg", lambda *_: "<svg></svg>")
    runs = simulate_runs({"table": means}, splits=4, noise=means["mlp"] / 100, metric=result["metric"])
    runs = pd.concat([runs, runs[runs.model == "sage"].assign(variant="control=rewired", graph_hash="other")])
    runs.attrs["results"] = str(folder / "runs")
    predictions = predictions.assign(part="test", labelled_neighbours=np.repeat([0, 4], [100, NODES - 100]))
    hits = pd.DataFrame(hits).assign(node=range(NODES))
    page = write_study_page(folder, graph, graph.features, runs, experiments(runs)[0], result, predictions, hits)
    page = page.read_text()
    assert "<b>" not in page
    text = html.unescape(re.sub(r"<style>.*?</style>|<.*?>", " ", page, flags=re.S))
    assert not re.search(r"\b(nan|inf|None)\b|\{", text)
    return " ".join(text.split()), re.findall("<h3>(.*?)</h3>", page)


def random_graph(labels, **options):
    rng = np.random.default_rng(0)
    return make_graph(rng.integers(NODES, size=(600, 2)), labels, features=rng.normal(size=(NODES, 2)), **options)


def test_the_page_of_a_quantity_is_in_its_unit(tmp_path, monkeypatch):
    price = np.linspace(1000, 9000, NODES)
    error = np.repeat([700.0, -200.0], [100, NODES - 100])
    saved = {"note": "", "coverage": {"level": 0.9, "covered": 0.884, "size": 1500.0, "guaranteed": False}}
    relations = {name: {"alone": gain(200, width=50), "needed": gain(90, width=50)} for name in ("street", "agent")}
    result = verdict(task="regression", metric="mae", predictor=saved, relations=relations, margin_in_unit=20)
    result |= {"score": {"mean": 366.7, "std": 9.0, "splits": 4}, "score_with_graph": 366.7, "score_without_graph": 900}
    result |= {"against": {"no_graph": gain(533.3, width=50)}, "majority": {"mae": 2006.0}, "split_scheme": "time"}
    result["time"] = {"column": "sold", "edge_time": None, "wait": None, "label_delay": None, "dated": True}
    periods = Splits(*(np.arange(NODES)[None] // 100 == part for part in range(3)))
    graph = random_graph(price, task="regression", splits=periods, timeline=Timeline(86400.0 * np.arange(NODES)))
    predictions = pd.DataFrame({"label": price, "prediction": price + error})
    hits = {"ours": np.abs(error), "theirs": 900.0}
    text, figures = page_of(tmp_path, graph, result, predictions, hits, {"sage": 366.0, "mlp": 900.0}, monkeypatch)

    assert "The error (MAE) is 900 without the graph and 366.7 with it" in text and "better by 533.3 in MAE" in text
    assert "Their MAE is 700, against 200 for the other 200" in text and "a blind guess gets 2,006" in text
    assert "Can its ranges be trusted? Yes. " in text
    assert "for 88.4% of the test nodes, and is 1,500 wide" in text and "no guarantee" in text
    assert "by 'sold'" in text and "learn from 100 labelled nodes (1970-01-01 to 1970-04-10)" in text
    assert "correlation of neighbours' values" in text and "points" not in text and "guessed" not in text
    assert figures[:2] == ["What the graph adds", "What each relation adds"]
    assert {"Predicted against true values", "The errors"} < set(figures)


def fraud_predictions():
    "Fraud is a fifth of the nodes. It is ranked first, but for the first 100 nodes, where the ranking is reversed."
    fraud = np.arange(NODES) % 5 == 0
    risk = np.where(fraud != (np.arange(NODES) < 100), 0.9, 0.1) - 0.05 * (np.arange(NODES) < 100)
    names = np.array(["card fraud", "fine"])
    columns = {"label": names[1 - fraud], "class": names[1 - (risk > 0.5)], "p_card fraud": risk, "p_fine": 1 - risk}
    return pd.DataFrame(columns), reliability(1 - fraud, np.column_stack([risk, 1 - risk]))


def test_the_page_of_classes_says_what_to_expect_in_use(tmp_path, monkeypatch):
    predictions, (error, bins) = fraud_predictions()
    calibration = {"kept": False, "error_before": error, "error_after": error, "before": bins, "after": bins}
    coverage = {"level": 0.9, "covered": 0.912, "size": 1.4, "guaranteed": True, "by_class": {"a": 0.93, "b": 0.88}}
    saved = {"note": "", "refit": True, "calibration": calibration, "coverage": coverage}
    hits = {"ours": predictions.label == predictions["class"], "theirs": False}
    result = verdict(metric="roc_auc", predictor=saved, warnings=["<b>Beware."], next_steps=["Go on."])
    graph = random_graph(predictions.label)
    text, figures = page_of(tmp_path, graph, result, predictions, hits, {"sage": 0.77, "mlp": 0.7}, monkeypatch)

    assert "100 test nodes had no labelled neighbour" in text and "Their ROC AUC is 0.0, against 100.0" in text
    first_screen = text.partition("How sure is that?")[0]
    assert all(part in first_screen for part in ("Yes: the graph", "<b>Beware.", "What to use Use sage", "Go on."))
    assert model_meaning("mlp") in text and "the percentage of the guesses of this class that are right" in text
    assert "likeliest to be 'card fraud', 10 really are" in text and "--class 'card fraud'" in text
    assert "should not be taken at face value" in text and "left uncalibrated" in text
    assert "for 91.2% of the test nodes" in text and "'b', at 88.0%" in text and "no guarantee" not in text
    assert {"True against guessed classes", "A list to review"} < set(figures)
    for other_rule in ("Variants and controls", "Cells against the best", "Models by graphs", "Other metrics"):
        assert other_rule not in text
    for name in ("against_best", "scores", "homophily", "leaderboard"):
        assert (tmp_path / f"tables/{name}.csv").exists()


def test_a_few_test_nodes_and_no_saved_model_leave_out_what_they_cannot_show():
    predictions = fraud_predictions()[0][:8].assign(labelled_neighbours=[0, 1] * 4)
    target = replace(random_graph(np.arange(NODES) % 2).target, names=("card fraud", "fine"))
    winner, trust = winner_sections(target, verdict(), predictions)
    assert "cannot be compared" in winner.sentences[-1] and "review" not in winner.exhibits and not trust.sentences


def test_probabilities_that_rest_on_a_leak_are_not_trusted():
    predictions, (_, bins) = fraud_predictions()
    saved = {"calibration": {"kept": False, "error_after": 0.001, "after": bins}}
    target, test = random_graph(predictions.label).target, predictions.assign(labelled_neighbours=1)
    for causes, answer in [([], "Yes"), (["too_little_time"], "Yes"), (["leak"], "Not until the fault")]:
        _, trust = winner_sections(target, verdict(predictor=saved, causes=causes), test)
        assert trust.sentences[0].startswith(answer)


def test_calibration_is_not_blamed_for_what_chance_explains():
    found = {"error_after": 0.09, "error_before": 0.2}
    assert "too few to tell" in say("calibration", found, 0.06, template="study_page.txt")[0]


@pytest.mark.parametrize(("covered", "answer"), [(0.89, "Yes."), (0.85, "too few to tell"), (0.7, "too narrow")])
def test_ranges_that_miss_too_often_are_not_trusted(covered, answer):
    assert answer in say("ranges", {"level": 0.9, "covered": covered, "size": 1}, 0.03, template="study_page.txt")[0]


def test_a_list_to_review_is_not_flattered_by_the_order_of_the_rows():
    found = prediction_figures.found_in_review(np.arange(1000) < 100, np.full(1000, 0.5))
    assert found[99] < 25 and found[-1] == 100
