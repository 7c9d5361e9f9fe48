"""Set each study beside the published scores in `summary.md`, and rank the finalists in `models.md` and `.tex`."""

import json
from pathlib import Path

import pandas as pd

import hetnb
from hetnb.report.leaderboard import leaderboard
from hetnb.report.table_files import to_markdown
from hetnb.stats.controls import control_of
from hetnb.stats.evidence import Evidence
from hetnb.stats.experiments import METRIC_NAMES, experiments

HERE = Path(__file__).parent
published, rows, studies = pd.read_csv(HERE / "published.csv"), [], []
for path in sorted(HERE.glob("*/verdict.json")):
    result, name = json.loads(path.read_text()), path.parent.name
    score, gain, theirs = result["score"], result["against"]["no_graph"], published[published.dataset == name]
    rows.append(
        {
            "Graph": name,
            "Score": METRIC_NAMES[result["metric"]],
            "hetnb": f"{100 * score['mean']:.1f} ± {100 * score['std']:.1f}",
            "Splits": score["splits"],
            "Without the tuning set": f"{100 * score['without_tuning_set']:.1f}",
            "Recommended": ", ".join(f"{member['model']} {member['weight']:.0%}" for member in result["members"]),
            "Graph helps": f"{result['graph_helps']} ({100 * gain['gain']:+.1f})",
            "Seconds": round(result["search"]["seconds"]),
            "Busy": f"{result['search']['busy']:.0%}",
            "Published": "; ".join(f"{row.score:.1f}, {row.model} ({row.protocol})" for row in theirs.itertuples()),
        }
    )
    studies += [
        Evidence(one) for one in experiments(hetnb.read_runs(path.with_name("runs.csv"))) if not control_of(one)
    ]
table, latex = leaderboard(studies)
(HERE / "summary.md").write_text(to_markdown(pd.DataFrame(rows)), encoding="utf-8")
(HERE / "models.md").write_text(to_markdown(table), encoding="utf-8")
(HERE / "models.tex").write_text(latex, encoding="utf-8")
