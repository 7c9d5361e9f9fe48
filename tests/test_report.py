import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import hetnb
from hetnb.core.errors import HetnbError
from hetnb.papers.maji.published import published
from hetnb.report.findings import say
from hetnb.report.leaderboard import leaderboard
from hetnb.report.report import experiment_section
from hetnb.report.summary import both_sides, summary_section
from hetnb.report.tables import score_table
from hetnb.stats.comparisons import best_cells_of
from hetnb.stats.evidence import Evidence
from hetnb.stats.experiments import experiments, simulate_runs
from hetnb.workflows.report import render_report, write_report

pytestmark = pytest.mark.filterwarnings("ignore::hetnb.core.errors.HetnbWarning")
NAMES = ["=1+1", "<i>a_b</i>", r"[5% & $x^$ #{\}", "_é中|--"]


@pytest.fixture(scope="module")
def odd_report(tmp_path_factory):
    means = {name: dict(zip(["mlp", *NAMES], np.linspace(0.4, 0.8, 5), strict=True)) for name in NAMES[1:3]}
    runs = simulate_runs(means, splits=3).iloc[:-3].assign(dataset="../" + NAMES[2], **{f"f1_{NAMES[2]}": 0.5})
    sections = {NAMES[1]: [NAMES[1]], "Audit": pd.DataFrame({NAMES[0]: NAMES})}
    return render_report(runs, tmp_path_factory.mktemp("report"), sections=sections).parent


def test_the_page_is_self_contained_and_names_stay_text(odd_report):
    page = (odd_report / "index.html").read_text()
    assert "<i>" not in page and "&lt;i&gt;a_b" in page and ">missing<" in page
    assert re.findall("<h2[^>]*>(.*?)<", page)[0] == "&lt;i&gt;a_b&lt;/i&gt;"
    assert "src=" not in page and all(link.startswith(("#", "data:")) for link in re.findall('href="(.*?)"', page))
    for path in odd_report.rglob("*.csv"):
        assert not re.search(r'(^|,)"?=', path.read_text(), re.MULTILINE), path


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(odd_report):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
    result = subprocess.run(command, cwd=odd_report, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0 and "Overfull" not in result.stdout, result.stdout[-2000:]


def test_every_table_and_figure_of_the_paper_has_a_counterpart(tmp_path, monkeypatch):
    monkeypatch.setattr("hetnb.report.style.figure_bytes", lambda *_, **__: b"")  # the other tests draw them
    monkeypatch.setattr("hetnb.report.page.inline_svg", lambda *_: "<svg></svg>")
    parts = []
    scores = published("scores").query("metric == 'macro_f1' and model in ('gat', 'gat_sep', 'mlp', 'h2gcn')")
    for dataset, nodes in {"roman_empire": 22600, "amazon_ratings": 24492, "texas": 183}.items():
        means = scores[scores.dataset == dataset].pivot(index="model", columns="features", values="mean") / 100
        parts.append(simulate_runs(means.to_dict(), splits=3, noise=0.001).assign(dataset=dataset, nodes=nodes))
    parts[0] = parts[0].replace({"features": {"fasttext": "bert_static"}}).assign(f1_det=0.9)
    parts.append(parts[0].query("model == 'gat' and features == 'bert'").assign(variant="control=depth_width_matched"))
    page = write_report(pd.concat(parts).assign(accuracy=0.5, layers=2), tmp_path).read_text()
    assert set(re.findall(r"<summary>Table (\d+)", page)) == set(map(str, range(1, 13)))
    assert re.findall(r"<summary>Figure (\d+)", page) == ["1", "2"]
    assert "16 of 16 cells" in page and "bert_static [for fastText]" in page and "5 / 128 / 36.29" in page
    assert "cannot reject at all" in page


@pytest.mark.parametrize(
    "rows",
    [
        [("a", "gcn", 0)],
        [("a", "gcn", 0), ("a", "sage", 0), ("b", "gcn", 0), ("b", "sage", 0)],
        [("a", "gcn", 0), ("a", "sage", 1), ("b", "gcn", 2), ("b", "mlp", 0)],
        [("a", "mlp", 0), ("a", "mlp", 1), ("b", "mlp", 0), ("b", "mlp", 1)],
    ],
    ids=["one run", "one split", "nothing in common", "only the mlp"],
)
def test_the_barest_grids_render_without_nonsense(tmp_path, rows):
    runs = pd.DataFrame(rows, columns=["features", "model", "split"]).assign(score=0.5, val_score=0.5)
    text = re.sub("<.*?>", " ", render_report(runs, tmp_path).read_text())
    assert "50.00" in text
    assert not re.search(r"\b(nan|inf|None)\b", text)


def test_a_table_without_final_runs_is_refused(tmp_path):
    tuning = simulate_runs({"a": {"gcn": 0.5}}).assign(stage="tune", macro_f1=np.nan)
    with pytest.raises(HetnbError, match="no finished final runs"):
        write_report(tuning, tmp_path)


def test_the_gap_that_could_be_missed_covers_every_tied_cell():
    cell = {"features": "a", "model": "gcn", "difference": -0.01, "n": 5}
    tied = [cell | {"detectable": gap} for gap in (0.02, 0.02, 0.2)]
    assert "about 2.0 points could be missed" in say("ties", tied[:2])[0]
    assert "about 2.0 to 20.0 points, depending on the cell" in say("ties", tied)[0]


def test_a_cell_with_too_few_splits_is_not_called_tied():
    runs = simulate_runs({"a": {"sage": 0.8, "gcn": 0.75}}, noise=0.02).query("model == 'sage' or split < 2")
    said = " ".join(experiment_section(Evidence(*experiments(runs)), alone=True).sentences)
    assert "1 other cell had too few splits" in said and "Not shown to be worse" not in said


def test_a_report_opens_with_its_answer_and_explains_the_names():
    means = {"cora": {"gcn": 0.8, "mlp": 0.6}, "actor": {"gcn": 0.3, "mlp": 0.4}, "texas": {"gcn": 0.5, "mlp": 0.5}}
    runs = pd.concat(simulate_runs({"bert@tune": its}).assign(dataset=name) for name, its in means.items())
    main = [Evidence(one) for one in experiments(runs)]
    section = summary_section(main)
    assert section.headline == (
        "The graph helps on 'cora'. The models that use the graph do worse on 'actor'. "
        "These runs cannot tell whether the graph helps on 'texas'."
    )
    assert section.exhibits["summary"]["best choice"][:2].tolist() == ["gcn with bert@tune", "mlp with bert@tune"]
    assert set(section.keys["summary"]) == {"gcn", "mlp", "bert@tune"}
    assert summary_section(main[:1]).headline.startswith("The best choice is gcn with bert@tune")


def test_features_that_one_side_lacks_are_not_credited_to_the_graph():
    runs = simulate_runs({"bert": {"gcn": 0.6, "mlp": 0.6}, "bert@tune": {"gcn": 0.9}})
    row = both_sides(Evidence(*experiments(runs)))
    assert (row["features"], row["answer"]) == ("bert@tune", "unclear") and row["with_graph"] < 0.7


def test_the_leaderboard_and_the_sentences_have_the_same_ties():
    means = {name: {"sage": 0.8 - gap, "gcn": 0.77 - gap, "mlp": 0.6} for name, gap in {"a": 0, "b": 0.1}.items()}
    for seed in range(8):
        evidence = Evidence(*experiments(simulate_runs(means, splits=6, seed=seed)))
        marks = leaderboard([evidence])[0].simulated
        assert set(marks.index[marks.str.endswith("*")]) == set(best_cells_of(evidence).query("tied").model)


def test_score_table_lists_experiments_apart():
    runs = simulate_runs({"a": {"gcn": 0.5}}, noise=0)
    table = score_table(pd.concat([runs, runs.assign(variant="epochs=50", macro_f1=0.25)]))
    assert table.a.to_dict() == {("simulated", "gcn"): "50.00 ± 0.00", ("simulated, epochs=50", "gcn"): "25.00 ± 0.00"}


def test_only_a_reproduction_has_the_papers_numbers_and_names_are_short(tmp_path, monkeypatch):
    monkeypatch.setattr("hetnb.report.style.figure_bytes", lambda *_, **__: b"")
    monkeypatch.setattr("hetnb.report.page.inline_svg", lambda *_: "<svg></svg>")
    runs = simulate_runs({"native": {"gat": 0.5, "gat_sep": 0.6}}, splits=2).assign(variant="epochs=5,hidden=8")
    page = write_report(runs, tmp_path).read_text()
    assert "Table " not in page and "Maji" not in page and (tmp_path / "tables/scores.tex").exists()
    page = write_report(runs.assign(dataset="texas", preset="quick"), tmp_path).read_text()
    assert "Table " not in page and "only a guide" in page


def test_public_pairs_keep_their_order():
    pairs = hetnb.paired_tests(simulate_runs({"a": dict.fromkeys(["a_net", "mlp", "gat", "gcn"], 0.5)}))
    assert pairs.model_b[pairs.model_a == "gcn"].tolist() == ["gat", "mlp", "a_net"]


def test_a_model_is_not_ranked_first_for_being_alone_on_a_graph():
    runs = simulate_runs({"a": {"gat": 0.3, "sage": 0.6, "mlp": 0.5}})
    runs = pd.concat([runs, runs[runs.model == "gat"].assign(dataset="extra")])
    table, latex = leaderboard([Evidence(one) for one in experiments(runs)])
    assert table["Mean rank"].to_dict() == {"sage": "1.0", "mlp": "2.0", "gat": "3.0"} and "but extra." in latex
    assert "*" not in table.extra["gat"]
