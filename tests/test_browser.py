"""The pages in Chromium: on a wide screen, on a phone, on paper, and mailed without their folder."""

import io
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

from hetnb.core.errors import HetnbWarning
from hetnb.report import prediction_figures, study_figures
from hetnb.report.page import Section, words, write_page
from hetnb.stats.experiments import experiments, simulate_runs
from hetnb.workflows.report import render_report, write_report

FAULTS = Path(__file__).with_name("page_faults.js").read_text("utf-8")
PAPER_RUNS = Path(__file__).parents[1] / "results" / "maji" / "runs.csv"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WIDTHS = {"desk": 1280, "phone": 390, "paper": 703}  # the last is A4 less the page's margins, in CSS pixels

CLASSES = [
    "returned because the parcel came after the promised day",
    "returned because the parcel came before the promised day",
    "配達後に返金を求められたため取り消された注文",
    "배송 지연",
    "Ελλάδα и Россия",
    "$5 to $9 & $x^2$",
    "<b>bold</b></svg><script>",
    "W" * 40,
]
MODELS = ["mlp", "sage", "a_model_of_my_own_with_a_very_long_name", "图神经网络", *(f"net_{its}" for its in range(14))]


def gain(value, width):
    return {"gain": value, "low": value - width, "high": value + width}


def verdict_section(metric, unit):
    "A first screen and its charts, with scores of about `unit`."
    means = dict(zip(MODELS, unit * np.linspace(0.7, 0.78, len(MODELS)), strict=True))
    (one,) = experiments(simulate_runs({"table": means}, splits=3, noise=unit / 100, metric=metric))
    result = {
        "metric": metric,
        "graph_helps": "yes",
        "margin": unit / 100,
        "majority": {metric: unit / 3},
        "score_without_graph": 0.7 * unit,
        "score_with_graph": 0.79 * unit,
        "score": {"mean": 0.79 * unit},
        "members": [{"features": "table", "model": model} for model in MODELS[1:4]],
        "tied": [],
        "against": {"no_graph": gain(0.09 * unit, unit / 50)},
        "relations": {name: {"alone": gain(unit / 9, unit / 50), "needed": gain(0, unit / 5)} for name in CLASSES[:4]},
    }
    drops = [{"name": name, "drop": unit / 10**row} for row, name in enumerate(CLASSES)]
    hits = pd.DataFrame({"node": range(9000), "ours": 0.8 * unit, "theirs": unit * np.linspace(0.7, 0.9, 9000)})
    groups = pd.Series(np.repeat(["0", "1,000–25,000", "25,001–1,000,000"], 3000))
    exhibits = {
        "gain": study_figures.gain_figure(result),
        "relations": study_figures.relations_figure(result),
        "models": study_figures.models_figure(one, result),
        "importance": study_figures.importance_figure(drops, metric),
        "by_degree": study_figures.groups_figure(hits, groups, "neighbours", metric),
    }
    said = {"headline": CLASSES[0], "warnings": CLASSES[2:4], "answers": {"What to use": ["W" * 200]}}
    return Section("", CLASSES, exhibits, metric, keys={"models": dict.fromkeys(MODELS, CLASSES[0])}, **said)


def confusion(names, nodes):
    rng = np.random.default_rng(0)
    truth = rng.choice(names, nodes)
    guess = np.where(rng.random(nodes) < 0.97, truth, rng.choice(names, nodes))
    return prediction_figures.confusion_figure(pd.Series(truth), pd.Series(guess))


def page_of_classes(folder):
    bins = [[0.6, 0.5, 20], [0.8, 0.7, 30], [0.97, 0.9, 50]]
    calibration = {"before": bins, "after": bins, "error_before": 0.1, "error_after": 0.1}
    winner = {
        "confusion": confusion(CLASSES, 2000),
        "review": prediction_figures.review_figure(np.arange(1, 10**6) // 3 + 1, CLASSES[2]),
        "reliability": prediction_figures.reliability_figure(calibration),
        "many classes": confusion([f"category {number}" for number in range(60)], 90_000),
    }
    wide = pd.DataFrame({"class": CLASSES} | {f"column{number}x": "1,234.56 ± 78.90" for number in range(30)})
    prose = pd.DataFrame({f"note{number}x": [" ".join(CLASSES), "1 " + CLASSES[0]] for number in range(9)})
    sections = [
        verdict_section("balanced_accuracy", 1),
        Section("The winner", [], winner),
        Section("Folded", ["Inside a fold."], {"wide": wide, "prose": prose}, folded=True),
    ]
    return write_page(CLASSES[-1], sections, folder, "study.html")


def page_of_a_quantity(folder):
    rng = np.random.default_rng(0)
    price = rng.lognormal(14, 2.5, 500)
    guess = price * rng.lognormal(0, 0.3, 500) - 10**5
    errors = {
        "predicted": prediction_figures.predicted_figure(price, guess, CLASSES[0]),
        "errors": prediction_figures.errors_figure(price, guess),
    }
    sections = [verdict_section("mae", 3e7), Section("The winner", [], errors, "mae")]
    return write_page("Prices", sections, folder, "study.html")


def page_of_a_grid(folder):
    encoders = [*CLASSES[1:3], *(f"sentence-transformers/model-{number}" for number in range(5))]
    means = {
        name: dict(zip(MODELS[:5], np.roll(np.linspace(0.4, 0.8, 5), len(name)), strict=True)) for name in encoders
    }
    f1 = {f"f1_{name}": 0.1 for name in CLASSES} | {f"f1_category {number}": 0.9 for number in range(40)}
    return render_report(simulate_runs(means, splits=2).assign(dataset=CLASSES[0], **f1), folder)


PAGES = {
    "classes": page_of_classes,
    "quantity": page_of_a_quantity,
    "grid": page_of_a_grid,
    "paper": lambda folder: write_report(PAPER_RUNS, folder, metric="macro_f1"),
}


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=QUIET) as opened:
        yield opened.new_context(offline=True)


class Tab:
    "One file, open in a browser that has no network."

    def __init__(self, browser, path):
        self.page, self.fetched = browser.new_page(), []
        self.page.on("request", lambda request: self.fetched.append(request.url))
        self.page.goto(path.as_uri())
        self.fetched.remove(path.as_uri())

    def on(self, medium):
        "Show the page on a desk, a phone or paper. On a screen the reader opens each fold, but paper must do it alone."
        self.page.set_viewport_size({"width": WIDTHS[medium], "height": 800})
        self.page.emulate_media(media="print" if medium == "paper" else "screen")
        self.page.eval_on_selector_all(
            "details", "(all, open) => all.forEach(its => its.open = open)", medium != "paper"
        )
        return self

    def faults(self, *checks):
        found = {check: self.page.evaluate(FAULTS, check) for check in checks}
        return {check: faults for check, faults in found.items() if faults}

    def absent_from(self, title, names):
        "The `names` that the chart with this `title` does not show in full, as text."
        text = "".join(self.page.locator(f'[aria-label="{title}"] text').all_text_contents())
        return [name for name in names if name.replace(" ", "") not in text.replace(" ", "")]


@pytest.fixture(scope="module")
def tabs(browser, tmp_path_factory):
    "Each page, alone in a folder as if it had been mailed. Any warning of a library fails the tests."
    opened = {}
    for name, write in PAGES.items():
        with warnings.catch_warnings(), pytest.MonkeyPatch.context() as patch:
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", HetnbWarning)
            patch.setattr("hetnb.report.page.write_figure", lambda _, stem: [stem])  # no browser sees those files
            page = write(tmp_path_factory.mktemp(name))
        opened[name] = Tab(browser, Path(shutil.copy(page, tmp_path_factory.mktemp("mailed"))))
    return opened


@pytest.mark.parametrize("medium", WIDTHS)
@pytest.mark.parametrize("name", PAGES)
def test_every_label_can_be_read_and_the_page_does_not_scroll_sideways(tabs, name, medium):
    assert tabs[name].page.locator("svg text").count() > 100
    assert not tabs[name].on(medium).faults("overprinted", "cut_label", "tiny_label", "scrolls_sideways")


@pytest.mark.parametrize("name", PAGES)
def test_paper_opens_the_folds_and_cuts_no_column(tabs, name):
    assert not tabs[name].on("paper").faults("closed_fold", "cut_column")


def test_the_printed_page_is_a4_and_has_every_column_of_a_folded_table(tabs):
    sheets = PdfReader(io.BytesIO(tabs["classes"].on("paper").page.pdf(prefer_css_page_size=True))).pages
    assert {(round(sheet.mediabox.width), round(sheet.mediabox.height)) for sheet in sheets} == {(595, 842)}
    text = " ".join(sheet.extract_text() for sheet in sheets)
    assert "Inside a fold." in text
    assert set(re.findall(r"column(\d+)x", text)) == set(map(str, range(30)))


@pytest.mark.parametrize("name", PAGES)
def test_a_mailed_page_has_no_dead_link_and_fetches_nothing(tabs, name):
    assert not tabs[name].faults("dead_link") and not tabs[name].fetched


def test_the_papers_report_is_small_enough_to_mail(tabs):
    assert len(tabs["paper"].page.content().encode()) < 700_000


def test_charts_without_columns_fit_a_phone_whole(tabs):
    assert not tabs["quantity"].on("phone").faults("cut_column")


def test_names_are_whole_and_stay_text(tabs):
    for name, exhibit in [("classes", "confusion"), ("grid", "class_f1")]:
        assert not tabs[name].absent_from(words()["exhibits"][exhibit]["title"], CLASSES)
        assert tabs[name].page.locator("b, script").count() == 0


def test_the_browser_draws_every_script(tabs, browser, tmp_path):
    if tab_with(browser, tmp_path, chart('<text y="20">猫 배</text>')).faults("box_for_a_character"):
        pytest.skip("this machine has no font for Chinese and Korean")
    assert not tabs["classes"].faults("box_for_a_character")


def tab_with(browser, folder, body):
    (folder / "page.html").write_text(f'<!DOCTYPE html><meta charset="utf-8">{body}', "utf-8")
    return Tab(browser, folder / "page.html")


def chart(texts, width=300):
    return f'<svg aria-label="Chart" viewBox="0 0 {width} 100" font-size="9" style="width:100%">{texts}</svg>'


@pytest.mark.parametrize(
    ("check", "medium", "body"),
    [
        ("overprinted", "desk", chart('<text x="0" y="20">1,000,000</text><text x="30" y="24">2,000,000</text>')),
        ("cut_label", "desk", chart('<text x="280" y="20">a long name</text>')),
        ("tiny_label", "phone", chart('<text y="20">a name</text>', width=460)),
        ("box_for_a_character", "desk", chart('<text y="20">a name \u0379</text>')),
        ("scrolls_sideways", "phone", f"<p>{'W' * 60}</p>"),
        ("cut_column", "paper", f'<div style="overflow-x:auto"><table><tr>{"<td>1,234.56" * 30}</table></div>'),
        ("closed_fold", "paper", "<details><summary>Terms</summary><p>A split</p></details>"),
        ("dead_link", "desk", '<a href="tables/scores.csv">csv</a>'),
        ("dead_link", "desk", '<a href="#absent">a section</a>'),
    ],
    ids=lambda value: value if value.isidentifier() else "",
)
def test_each_check_finds_its_fault(browser, tmp_path, check, medium, body):
    assert tab_with(browser, tmp_path, body).on(medium).faults(check)


def test_a_shortened_name_and_a_fetched_file_are_found(browser, tmp_path):
    tab = tab_with(browser, tmp_path, chart("<text>returned because...ised day</text>") + '<img src="gain.png">')
    assert tab.absent_from("Chart", CLASSES[:1]) and tab.fetched == [(tmp_path / "gain.png").as_uri()]
