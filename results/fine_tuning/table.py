"""Write `summary.md` from the stored runs. Frozen BERT at the paper's settings comes from the reproduction's."""

from pathlib import Path

import pandas as pd

import hetnb
from hetnb.report.table_files import to_markdown

HERE = Path(__file__).parent
SPLITS = 3


def in_percent(shares: pd.DataFrame) -> pd.DataFrame:
    return (100 * shares).map("{:.1f}".format)


def with_interval(rows: pd.DataFrame, column: str) -> pd.Series:
    points = 100 * rows[[column, "low", "high"]]
    return points.apply(lambda row: "{:.1f} ({:.1f} to {:.1f})".format(*row), axis="columns")


def scores(runs: pd.DataFrame) -> pd.DataFrame:
    "Mean test macro-F1 in percent, with a row for each model and a column for each encoder."
    return in_percent(runs.pivot_table("macro_f1", index="model", columns="features"))


def frozen_and_tuned(runs: pd.DataFrame, frozen: str, tuned: str) -> pd.DataFrame:
    "Each model's scores, and its lead over the MLP under each encoder."
    table = scores(runs).sort_values(tuned, ascending=False, key=pd.to_numeric)
    leads = hetnb.paired_tests(runs, [(model, "mlp") for model in table.index.drop("mlp")]).set_index("model_a")
    for features in (frozen, tuned):
        table[f"lead over mlp, {features}"] = with_interval(leads[leads.features == features], "difference")
    return table.fillna("").reset_index()


def gains(runs: pd.DataFrame, baseline: str) -> pd.DataFrame:
    "What each model gains from each other encoder over `baseline`."
    columns = {}
    for features in sorted(set(runs.features) - {baseline}):
        found = hetnb.gains(runs[runs.features.isin([baseline, features])], baseline).set_index("model")
        columns[f"gain of {features}"] = with_interval(found, "gain")
    return scores(runs).join(pd.DataFrame(columns)).reset_index()


def attempts(runs: pd.DataFrame) -> pd.DataFrame:
    cells = runs.groupby(["features", "model", "preset", "variant"])
    means = in_percent(cells[["val_score", "macro_f1"]].mean()).set_axis(["validation", "test"], axis="columns")
    return means.assign(splits=cells.size()).reset_index()


def averaged() -> pd.DataFrame:
    by_split = pd.read_csv(HERE / "average.csv").rename(columns={"val_macro_f1": "validation", "macro_f1": "test"})
    return in_percent(by_split.groupby("model")[["validation", "test"]].mean()).reset_index()


ours, maji = hetnb.read_runs(HERE / "runs.csv"), hetnb.read_runs(HERE.parent / "maji" / "runs.csv")
roman, abstracts = ours[ours.dataset == "roman_empire"], ours[ours.dataset != "roman_empire"]
tuned, quick = roman[roman.preset == "published"], roman.query("preset == 'quick' and variant == ''")
frozen = maji.query("dataset == 'roman_empire' and features == 'bert' and variant == '' and split < @SPLITS")
crossed = pd.concat([frozen[frozen.model.isin(tuned.model)], tuned], ignore_index=True)
tables = {
    "Roman-Empire, at the paper's settings for BERT": frozen_and_tuned(crossed, "bert", "bert@tune"),
    "What tuning gains there": gains(crossed, "bert"),
    "A shallow gcnii, under the preset quick": gains(quick[quick.model == "gcnii"], "bert"),
    "Other settings that were tried with a tuned BERT": attempts(roman[roman.variant != ""]),
    "A tuned and a frozen model, averaged": averaged(),
    "Roman-Empire, with newer frozen encoders": gains(quick[quick.model != "gcnii"], "bert"),
    "Cora's abstracts": frozen_and_tuned(abstracts, "minilm", "minilm@tune"),
    "What tuning gains on the abstracts": gains(abstracts, "minilm"),
}
sections = [f"## {title}\n\n{to_markdown(table)}" for title, table in tables.items()]
head = f"# Fine-tuned encoders\n\nTest macro-F1 in percent on {SPLITS} splits, with 95% intervals in brackets.\n"
(HERE / "summary.md").write_text("\n".join([head, *sections]), encoding="utf-8")
