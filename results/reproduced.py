"""Count how much of each table and figure of both papers has been run, and how much agrees.

python results/reproduced.py    # rewrites the table that opens nbs/docs/reproduction.md, and prints the README's counts

It trains nothing: it reads results/maji, results/trihom and results/trihom_tuned.
"""

import re
from pathlib import Path

import pandas as pd

from hetnb.core.files import resource
from hetnb.data.catalog import TRIHOM_GRAPHS
from hetnb.homophily.measure import DEFAULT_METRICS
from hetnb.io.run_table import read_runs_csv
from hetnb.papers.maji.coverage import coverage
from hetnb.papers.maji.exhibits import reproduces
from hetnb.papers.maji.published import published
from hetnb.papers.trihom.correlation import correlations
from hetnb.papers.trihom.results import Results
from hetnb.papers.trihom.study import Study
from hetnb.papers.trihom.tables import agreement_table, paired_rows
from hetnb.stats.experiments import experiments

RESULTS = Path(__file__).resolve().parent
PAGE = RESULTS.parent / "nbs" / "docs" / "reproduction.md"
HEAD = "| Paper | Exhibit | Content | Run | Agrees |\n|---|---|---|---|---|\n"
UNKNOWN = "not compared"
MAJI = {  # each table's content, and what a row of it is
    2: ("Macro-F1 on Roman-Empire", "cells"),
    3: ("Macro-F1 on Amazon-Ratings", "cells"),
    4: ("Macro-F1 on Cora, PubMed and WebKB", "cells"),
    5: ("`gat_sep` against `gat`", "tests"),
    6: ("Rank stability", "pairs of encoders"),
    7: ("Capacity controls", "rows"),
    8: ("Accuracy and balanced accuracy on Roman-Empire", "cells"),
    9: ("Accuracy and balanced accuracy on Amazon-Ratings", "cells"),
    10: ("Selected settings on Roman-Empire", "searches"),
    11: ("Selected settings on Cora, PubMed and WebKB", "searches"),
    12: ("Selected settings on Amazon-Ratings", "searches"),
}
Row = tuple[str, str, str, str]  # the exhibit, its content, what has been run, and what agrees


def on_splits(counts: pd.Series) -> str:
    if counts.empty:
        return ""
    return f", on {counts.min()}{f' to {counts.max()}' if counts.nunique() > 1 else ''} of 10 splits"


def share(agrees: pd.Series) -> str:
    return f"{agrees.sum()} of {agrees.count()}" if agrees.count() else "–"


def graphs_row() -> Row:
    lines = (RESULTS / "maji" / "graphs.md").read_text("utf-8").splitlines()[2:]
    cells = pd.DataFrame([line.replace("|", " ").split() for line in lines]).set_index([1, 0])
    agrees = (cells.loc["ours"] == cells.loc["paper"]).all(axis="columns")
    return "Table 1", "Sizes and homophily", f"{len(agrees)} of {len(published('datasets'))} graphs", share(agrees)


def maji_rows(tables: dict[int, pd.DataFrame]) -> list[Row]:
    rows = [graphs_row()]
    for number, table in tables.items():
        content, unit = MAJI[number]
        ran = table[table.agrees.notna()]
        extent = "" if unit == "searches" else on_splits(ran.splits)
        rows.append((f"Table {number}", content, f"{len(ran)} of {len(table)} {unit}{extent}", share(ran.agrees)))
    for number, model in enumerate(("mlp", "h2gcn"), start=1):
        cells = tables[2][tables[2].model == model]
        ran = cells.splits[cells.splits > 0]
        extent = f"{len(ran)} of {len(cells)} encoders{on_splits(ran)}"
        rows.append((f"Figure {number}", f"F1 per class for `{model}`", extent, UNKNOWN))
    return rows


def of_the_paper(rows: pd.DataFrame) -> pd.DataFrame:
    "The rows, indexed by graph, whose graph is one of Zheng et al.'s."
    return rows[rows.index.isin([name for name, _ in TRIHOM_GRAPHS])]


def metric_counts(results: Results) -> tuple[int, int]:
    "How many of Table 3's deterministic cells we match, and how many we have."
    matched = agreement_table(results).matched.str.split(" of ", expand=True).astype(int).sum()
    return matched[0], matched[1]


def trihom_rows(results: Results, tuned: Results) -> list[Row]:
    metrics, scores = map(of_the_paper, paired_rows(results, "as_published"))
    pearson = pd.read_csv(resource("published", "trihom_pearson.csv"), index_col="metric").filter(like="_r")
    theirs = pearson.rename(columns=lambda name: name.removesuffix("_r")).stack()
    ours = correlations(metrics, scores).set_index(["metric", "target"]).r
    gaps = (ours.reindex(theirs.index) - theirs).dropna().abs()

    def graphs(rows: pd.DataFrame) -> str:
        return f"{len(of_the_paper(rows))} of {len(TRIHOM_GRAPHS)} graphs"

    measured, trained = of_the_paper(results.measured("as_published")), graphs(scores)
    cells = measured.reindex(columns=pearson.index).count().sum()
    splits = on_splits(of_the_paper(results.split_scores.droplevel("split")).groupby("graph").size())
    grid, points = results.study.points, results.finished_points
    surfaces = {point for point in grid if round(point.h_s, 1) in (0.2, 0.4, 0.6, 0.8)}
    drawn = f"{len(surfaces & points):,} of {len(surfaces):,} synthetic graphs"
    by_class = tuned.class_accuracies.drop_duplicates("graph").set_index("graph")
    uncompared = [
        ("Table 4", "Scores of four models", f"{trained}{splits}; {len(of_the_paper(tuned.scores))} with tuning"),
        ("Table 5", "Pearson's r with GNN minus MLP", trained),
        ("Table 6", "Kendall's tau with the scores", trained),
        ("Figure 1", "Generated graphs", "Drawn; it needs no runs"),
        ("Figure 2", "`J_aware` beside GCN accuracy", drawn),
        ("Figure 3", "`J_agnostic` beside MLP accuracy", drawn),
        ("Figure 4", "Both J over the whole cube", "Drawn; it needs no runs"),
        ("Figure 5", "Accuracy by one homophily at a time", f"{len(points):,} of {len(grid):,} synthetic graphs"),
        ("Figure 6", "Real graphs by their three homophilies", trained),
        ("Figure 7", "Class accuracy against h_S", graphs(by_class)),
        ("Figure 8", "Correlations between metrics", graphs(measured)),
    ]
    return [
        (
            "Table 1",
            "Pearson's r with the scores",
            f"{len(gaps)} of {len(theirs)} cells, from {trained}",
            share(gaps <= 0.1),
        ),
        ("Table 2", "Sizes of the graphs", graphs(measured), UNKNOWN),
        (
            "Table 3",
            "Values of the metrics",
            f"{cells} of {len(TRIHOM_GRAPHS) * len(pearson)} cells",
            "{} of the {} that are not random".format(*metric_counts(results)),
        ),
        *((*row, UNKNOWN) for row in uncompared),
    ]


def claim(tables: dict[int, pd.DataFrame], results: Results) -> str:
    "The counts that the README gives."
    main, small = pd.concat([tables[2], tables[3]]), tables[4]
    matched, compared = metric_counts(results)
    return (
        f"Of the {len(main)} cells of the first paper's two main tables, {main.agrees.count()} have been run"
        f"{on_splits(main.splits[main.splits > 0])}, and {main.agrees.sum()} of those agree: they lie within one "
        f"published standard deviation or 1.5 points. So do {share(small.agrees)} cells on Cora, PubMed and WebKB.\n"
        f"Of the second paper's {len(TRIHOM_GRAPHS) * len(DEFAULT_METRICS)} deterministic metric values, {compared} "
        f"have been measured, and {matched} of those match."
    )


def main() -> None:
    found = experiments(read_runs_csv(RESULTS / "maji" / "runs.csv"), "macro_f1")
    tables = coverage(list(filter(reproduces, found)))
    results, tuned = (Results(Study(RESULTS / name)) for name in ("trihom", "trihom_tuned"))
    papers = {"Maji": maji_rows(tables), "Zheng": trihom_rows(results, tuned)}
    table = HEAD + "".join(f"| {' | '.join([paper, *row])} |\n" for paper, rows in papers.items() for row in rows)
    text, replaced = re.subn(re.escape(HEAD) + r"(\|.*\n)*", lambda _: table, PAGE.read_text("utf-8"))
    if replaced != 1:
        raise SystemExit(f"{PAGE} must have one table that starts with these lines:\n{HEAD}")
    PAGE.write_text(text, "utf-8")
    print(claim(tables, results))


if __name__ == "__main__":
    main()
