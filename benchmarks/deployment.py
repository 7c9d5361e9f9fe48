"""What a study's saved model does on nodes whose labels the study never had: its sets, and its gain from the refit.

    python -m benchmarks.deployment DATA [--repeats 3]

DATA holds own/films, own/cora_abstracts and platonov/minesweeper.npz. Each repeat hides a fifth of a graph's labels,
runs a study of the quick models at their first trials, and scores the hidden nodes with and without the refit.
"""

import argparse
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import hetnb
from hetnb.core.splits import draw_splits
from hetnb.report.table_files import to_markdown

FILM_LINKS = ["director_name", "actor_1_name+actor_2_name+actor_3_name", "plot_keywords:|"]


def held_out(graph: hetnb.Graph, features: str, models: str, seed: int) -> dict[str, float]:
    hidden = graph.labelled & (np.random.default_rng(seed).random(graph.num_nodes) < 0.2)
    labels, truth = graph.target.only(graph.labels, ~hidden), np.array(graph.class_names)[graph.labels[hidden]]
    graph, found = replace(graph, labels=labels, splits=draw_splits(labels)), {}
    with tempfile.TemporaryDirectory() as folder:
        for name, refit in {"macro-F1, measured": False, "macro-F1, refitted": True}.items():
            hetnb.run_study(graph, folder, features, models, refit=refit, trials=1, epochs=100, workers=1)
            table = hetnb.load_predictor(folder).predict(graph, coverage=0.9)[hidden]
            found[name] = 100 * f1_score(truth, table["class"], average="macro")
    sets = table["set"].str.split("|")
    covered = pd.Series([label in its for label, its in zip(truth, sets, strict=True)])
    worst = covered.groupby(truth).mean().min()
    return found | {"90% sets cover": 100 * covered.mean(), "worst class": 100 * worst, "size": sets.map(len).mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    args, rows, plain = parser.parse_args(), {}, "linear_graph,label_propagation"
    warnings.simplefilter("ignore", hetnb.HetnbWarning)
    studies = {
        "films": (hetnb.load(args.data / "own/films", label="genre", link=FILM_LINKS), "table", "linear_relations"),
        "cora_abstracts": (hetnb.load(args.data / "own/cora_abstracts"), "tfidf@pca=32", plain),
        "minesweeper": (hetnb.load(args.data / "platonov/minesweeper.npz"), "native", "trees_graph"),
    }
    for name, study in studies.items():
        repeats = pd.DataFrame([held_out(*study, seed) for seed in range(args.repeats)])
        gains = repeats["macro-F1, refitted"] - repeats["macro-F1, measured"]
        described = {"gain of each repeat": ", ".join(f"{gain:+.1f}" for gain in gains)}
        rows[name] = {"classes": study[0].num_classes} | repeats.mean().round(2).to_dict() | described
    print(to_markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("graph")))


if __name__ == "__main__":
    main()
