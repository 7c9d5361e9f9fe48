"""`hetnb study` on generated graphs whose right answer is known."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hetnb
from hetnb.cli.main import main
from hetnb.core.graph import make_graph
from hetnb.core.splits import Splits

SMALL = {"model": "sage", "epochs": 30, "hidden": 16, "workers": 1}


def test_random_edges_do_not_help(tmp_path):
    result = hetnb.run_study(hetnb.csbm3h(1 / 3, 1, 0, nodes=400), tmp_path, splits=5, **SMALL)
    assert result["graph_helps"] != "yes" and set(result["against"]) == {"mlp", "rewired"}


def test_one_fixed_split_with_unlabelled_nodes_and_the_users_ids(tmp_path):
    source = hetnb.csbm3h(0.95, 1, 0, nodes=900, width=3)
    names = np.array(["=cat", "<b>dog", "eel"])[source.labels]
    names[-50:] = ""
    ids = [f"00{i}" for i in range(900)]
    graph = make_graph(source.arcs, names, node_ids=ids, features=source.features)
    hetnb.save_npz(replace(graph, splits=Splits(*(m[:1] for m in graph.splits.masks))), tmp_path / "g.npz")

    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    assert main(["study", str(tmp_path / "g.npz"), "-o", str(tmp_path / "out"), *flags]) == 0
    result = json.loads((tmp_path / "out/verdict.json").read_text())
    assert (result["best"]["model"], result["graph_helps"], result["splits"], result["seeds"]) == ("sage", "yes", 1, 5)
    predictions = pd.read_csv(tmp_path / "out/predictions.csv", dtype={"id": str})
    assert predictions.id.tolist() == ids and predictions.probability.between(1 / 3, 1).all()
    assert set(predictions["class"]) == {"'=cat", "<b>dog", "eel"} and (predictions.part[-50:] == "unlabelled").all()
    assert "<b>dog" not in (tmp_path / "out/index.html").read_text()


@pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")
def test_imbalanced_classes_show_the_baseline_and_flag_a_lazy_model(tmp_path):
    graph = make_graph([(i, i + 1) for i in range(199)], [0] * 190 + [1] * 10, features=np.ones((200, 2)))
    result = hetnb.run_study(graph, tmp_path, splits=3, **SMALL)
    assert result["majority"]["accuracy"] == pytest.approx(0.95) and result["graph_helps"] != "yes"
    assert "mlp" in {cell["model"] for cell in result["one_class"]}
