"""What the charts mark, how they break names, and what their files do with characters that a font lacks."""

import io
import logging
import warnings

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfReader

from hetnb.core.errors import HetnbWarning
from hetnb.report import lettering
from hetnb.report.figures import interaction_plot
from hetnb.report.lettering import find_fonts, text_width, wrap
from hetnb.report.page import Section, write_page
from hetnb.report.prediction_figures import confusion_figure
from hetnb.report.study_figures import gain_figure, importance_figure, models_figure
from hetnb.report.style import figure_bytes
from hetnb.report.svg import inline_svg
from hetnb.stats.experiments import experiments, simulate_runs

pytestmark = pytest.mark.filterwarnings("error")
RESULT = {
    "metric": "accuracy",
    "margin": 0.01,
    "majority": {"accuracy": 0.5},
    "score_without_graph": 0.7,
    "score_with_graph": 0.72,
    "against": {"no_graph": {"gain": 0.02, "low": -0.01, "high": 0.05}},
    "tied": [],
}


def row_names(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def starred(figure):
    return [name for name in row_names(figure) if "★" in name]


@pytest.mark.parametrize(
    ("answer", "score", "reasons", "expected"),
    [
        ("yes", 0.72, [], ["with the graph\n★ recommended"]),
        ("no", 0.7, [], ["without the graph\n★ recommended"]),
        ("unclear", 0.72, [], ["with the graph\n★ recommended"]),
        ("unclear", 0.7, [], ["without the graph\n★ recommended"]),
        ("unclear", 0.72, ["A leak."], []),
    ],
)
def test_the_first_chart_marks_the_recommended_side(answer, score, reasons, expected):
    result = RESULT | {"graph_helps": answer, "score": {"mean": score}, "reasons": reasons}
    assert starred(gain_figure(result)) == expected


def test_a_single_winner_is_marked_in_its_own_row():
    (one,) = experiments(simulate_runs({"table": {"gcn": 0.8, "sage": 0.79, "mlp": 0.7}}, noise=0))
    result = RESULT | {"members": [{"features": "table", "model": "sage"}], "score": {"mean": 0.79}}
    assert row_names(models_figure(one, result)) == ["gcn", "sage\n★ recommended", "mlp"]
    assert starred(models_figure(one, result | {"reasons": ["A leak."]})) == ["sage\n★ best so far"]


def test_a_reports_first_chart_marks_what_validation_chose():
    runs = simulate_runs({"a": {"gcn": 0.8, "sage": 0.7}, "b": {"gcn": 0.6, "sage": 0.5}}, noise=0)
    runs["val_score"] = 0.5 * (runs.model == "sage") + 0.1 * (runs.features == "b")
    assert starred(interaction_plot(runs[runs.features == "a"])) == ["sage\n★ best choice"]
    (star,) = [line for line in interaction_plot(runs).axes[0].lines if line.get_marker() == "*"]
    assert list(star.get_ydata()) == [50]


@given(st.text(st.characters(categories=["L", "N", "P", "Sm"]) | st.just(" ")), st.integers(30, 200))
def test_wrapping_loses_nothing_and_keeps_to_the_width(text, width):
    lines = wrap(text, width)
    assert "".join(lines.split()) == "".join(text.split()) and text_width(lines) <= width


def test_wrapping_prefers_spaces_and_keeps_an_accent_with_its_letter():
    assert wrap("neighbours' labels (plot_keywords)", 125) == "neighbours' labels\n(plot_keywords)"
    assert wrap("linear_graph@aggregate=sum", 125) == "linear_graph\n@aggregate=sum"
    assert all(line.startswith("e") for line in wrap("e\u0301" * 40, 33).split("\n"))


def test_control_characters_do_not_break_the_page():
    figure = importance_figure([{"name": "a\x00b\x1b\uffffc", "drop": 0.1}, {"name": "", "drop": 0}], "accuracy")
    assert ">a b c</text>" in inline_svg(figure, "Columns")


def test_classes_named_by_numbers_head_their_own_columns():
    labels = pd.Series([str(number) for number in range(18)])
    axes = confusion_figure(labels, labels).axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == sorted(labels)


def chinese_chart():
    return interaction_plot(simulate_runs({"table": {"猫": 0.8, "mlp": 0.7}}).assign(dataset="猫"))


def test_the_files_borrow_an_installed_font_in_silence(caplog):
    with caplog.at_level(logging.WARNING):
        if find_fonts(figure := chinese_chart()):
            pytest.skip("this machine has no font for Chinese")
        (sheet,) = PdfReader(io.BytesIO(figure_bytes(figure, "pdf"))).pages
    fonts = [font.get_object()["/BaseFont"] for font in sheet["/Resources"]["/Font"].values()]
    assert "猫" in sheet.extract_text() and not any("LastResort" in name for name in fonts)
    assert not caplog.records


def test_without_a_font_the_page_has_the_name_and_one_warning_tells_of_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(lettering, "_fonts_for", lettering._fonts_for.__wrapped__)  # without its cache
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        page = write_page("Cats", [Section("", [], {"a": chinese_chart(), "b": chinese_chart()})], tmp_path)
    assert [warning.category for warning in caught] == [HetnbWarning] and "'猫'" in str(caught[0].message)
    assert ">猫</text>" in page.read_text("utf-8") and (tmp_path / "figures/a.png").exists()
