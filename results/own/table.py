"""Summarise the studies: quantities beside the published scores in `quantities.md`, and the rest in `relations.md`."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from hetnb.core.scores import SCORES
from hetnb.report.table_files import to_markdown

HERE = Path(__file__).parent


def with_interval(gain: dict[str, Any]) -> str:
    return f"{100 * gain['gain']:.1f} ({100 * gain['low']:.1f} to {100 * gain['high']:.1f})"


published, quantities, graphs, relations = pd.read_csv(HERE / "published.csv", index_col="label").r2, [], [], []
for path in sorted(HERE.glob("*/verdict.json")):
    result, name = json.loads(path.read_text()), path.parent.name
    row = {
        "Study": name,
        "Score": SCORES[result["metric"]].title,
        "Without the graph": f"{100 * result['score_without_graph']:.1f}",
        "Recommended": f"{100 * result['score']['mean']:.1f}",
        "Graph helps": result["graph_helps"],
        "Seconds": round(result["search"]["seconds"]),
    }
    if name in published:
        covered = result["predictor"]["coverage"]["covered"]
        quantities.append(row | {"Published": published[name], "90% intervals cover": f"{covered:.1%}"})
    else:
        graphs.append(row)
    for relation, its in result["relations"].items():
        gains = {"Alone": with_interval(its["alone"]), "Lost without it": with_interval(its["needed"])}
        relations.append({"Study": name, "Relation": relation} | gains | {"A lookup suffices": "yes" * its["lookup"]})
(HERE / "quantities.md").write_text(to_markdown(pd.DataFrame(quantities)), encoding="utf-8")
(HERE / "relations.md").write_text("\n".join(to_markdown(pd.DataFrame(its)) for its in (graphs, relations)), "utf-8")
