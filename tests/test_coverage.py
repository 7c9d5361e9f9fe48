"""What has been run of the first paper's tables, what agrees, and how the report numbers and marks them."""

import pandas as pd
import pytest

from hetnb.papers.maji.coverage import coverage
from hetnb.papers.maji.exhibits import amend_section, beside_published, rows_not_run
from hetnb.papers.maji.published import label_stand_ins, published
from hetnb.report.page import Section
from hetnb.stats.evidence import Evidence
from hetnb.stats.experiments import experiments, simulate_runs


def as_published(dataset, splits=3):
    """Runs that repeat the paper's macro-F1 on `dataset`."""
    rows = published("scores").query("metric == 'macro_f1' and dataset == @dataset")
    means = rows.pivot(index="model", columns="features", values="mean") / 100
    return simulate_runs(means.to_dict(), splits, noise=1e-6).assign(dataset=dataset, preset="published")


def counts(runs, number):
    table = coverage(experiments(runs))[number]
    return (table.splits > 0).sum(), table.agrees.sum()


def test_the_papers_own_scores_agree_with_it():
    tables = coverage(experiments(as_published("roman_empire")))
    found = {n: ((rows.splits > 0).sum(), rows.agrees.sum()) for n, rows in tables.items() if rows.splits.any()}
    assert found == {2: (32, 32), 5: (1, 1), 6: (6, 6), 7: (6, 6), 10: (32, 0)}
    assert tables[10].agrees.isna().all()  # taking the paper's settings does not confirm them


def test_a_changed_cell_disagrees_in_each_table_that_reads_it():
    runs = as_published("roman_empire")
    runs.loc[(runs.features == "bert") & (runs.model == "gat"), "macro_f1"] += 0.45
    assert [counts(runs, number) for number in (2, 5, 6, 7)] == [(32, 31), (1, 0), (6, 3), (6, 5)]


def test_stand_ins_and_variants_are_not_the_papers_cells():
    runs = as_published("roman_empire").replace({"features": {"fasttext": "bert_static"}})
    runs.loc[runs.model == "gat", "variant"] = "heads=8"
    assert counts(runs, 2) == (21, 21)


def test_only_a_search_can_agree_on_settings():
    chosen = published("hyperparameters").query("dataset == 'texas'").drop(columns=["dataset", "features"])
    runs = as_published("texas").drop(columns=chosen.columns[1:]).merge(chosen).assign(preset="search")
    runs.loc[runs.model == "gcn", "hidden"] = 7
    assert counts(runs, 11) == (8, 7)


@pytest.mark.parametrize(
    ("dataset", "scores", "settings"), [("roman_empire", 2, 10), ("amazon_ratings", 3, 12), ("texas", 4, 11)]
)
def test_tables_are_numbered_by_their_graph_even_with_one_encoder(dataset, scores, settings):
    (one,) = experiments(as_published(dataset).query("features in ('fasttext', 'native')"))
    amend_section(section := Section("", exhibits={"settings": pd.DataFrame()}), Evidence(one))
    assert (section.numbers["scores"], section.numbers["settings"]) == (f"Table {scores}", f"Table {settings}")


def test_rows_that_were_not_run_keep_the_papers_values():
    runs = as_published("roman_empire").query("model != 'gcnii'").replace({"features": {"fasttext": "bert_static"}})
    one = label_stand_ins(*experiments(runs))
    grid, absent = beside_published(one), rows_not_run([one])
    assert set(grid.loc["gcnii", "ours"]) == {"not run"} and grid.loc["gcnii", "paper"].str.contains("±").all()
    assert absent.table.value_counts()[["1", "2", "3", "8", "12"]].tolist() == [6, 11, 24, 64, 24]
    assert absent.set_index("row").paper["roman_empire, fasttext, gcn, macro_f1"] == "mean 65.07, std 0.8"
