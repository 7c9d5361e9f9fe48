"""Average the probabilities of a tuned and a frozen model on Roman-Empire. Each split adds to `average.csv`.

Each member had the best mean validation score on the three splits, among the undirected models of its encoder: the
first in `runs.csv`, and the second in `../roman_best/runs.csv`. They count equally.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import hetnb

TABLE = Path(__file__).with_name("average.csv")
SPLITS = 3
DEEP_GAT = {"layers": 5, "hidden": 32, "heads": 4, "dropout": 0.2, "epochs": 600, "lr": 0.005, "patience": 60}
MEMBERS: dict[tuple[str, str], dict[str, Any]] = {
    ("bert@tune", "gcn_sep"): {"preset": "published"},
    ("bert@layer=6", "gat_sep"): DEEP_GAT,
}


def macro_f1(graph: hetnb.Graph, probabilities: np.ndarray, nodes: np.ndarray) -> float:
    return graph.target.score(graph.labels[nodes], graph.target.outputs_for(probabilities[nodes]))["macro_f1"]


def scores_on(graph: hetnb.Graph, split: int) -> pd.DataFrame:
    "Macro-F1 on validation and on test, for each member and for their average."
    columns, probabilities = [f"p_{name}" for name in graph.class_names], {}
    for (features, model), options in MEMBERS.items():
        predictor = hetnb.fit(graph, features, model, split=split, precision="bfloat16", **options)
        probabilities[f"{model} with {features}"] = predictor.predict(graph)[columns].to_numpy()
    probabilities["their average"] = np.mean(list(probabilities.values()), axis=0)
    _, validation, test = graph.splits.nodes(split)
    rows = [
        [split, name, macro_f1(graph, its, validation), macro_f1(graph, its, test)]
        for name, its in probabilities.items()
    ]
    return pd.DataFrame(rows, columns=["split", "model", "val_macro_f1", "macro_f1"]).round(6)


roman = hetnb.load("roman_empire")
done = set(pd.read_csv(TABLE).split) if TABLE.exists() else set()
for missing in sorted(set(range(SPLITS)) - done):
    scores_on(roman, missing).to_csv(TABLE, mode="a", header=not TABLE.exists(), index=False)
