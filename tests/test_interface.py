"""What release 0.1 offered by name. Programs rely on all of it, so these lists only ever grow."""

import inspect
from pathlib import Path

import nbformat
import pytest

import hetnb
from hetnb.cli.arguments import parse

DATA = "--nodes n --edges e --id i --text t --label l --columns c --source s --target t --parser p --core 5 --split s"
GRID = """--features f --model m --results r --preset fair --splits 2 --seed 1 --trials 3 --control chain
    --precision float32 --device cpu --workers 2 --layers 1 --hidden 8 --heads 2 --lr 0.1 --dropout 0 --epochs 3
    --weight-decay 0 --weight_decay 0 --patience 2 --metric accuracy --directed --directed false
    --class-weight --class-weight none --class_weight --class_weight none"""
SLURM = """--slurm --dry-run --dry_run --partition p --account a --gpus 1 --cpus 2 --memory 4G --time 4h --wait
    --concurrency 2 --runs-per-task 2 --runs_per_task 2 --array-size 9 --array_size 9 --sbatch qos=long"""
COMMANDS = {
    "datasets": "",
    "info": f"DATA {DATA} --json",
    "build": f"DATA {DATA} -o o --output o --features f",
    "homophily": f"DATA {DATA} --features f --metrics m --as-published --seed 1 --json",
    "run": f"DATA {DATA} {GRID} {SLURM}",
    "status": "--results r",
    "export": "-o o --output o --results r",
    "report": "RESULTS --metric m -o o --output o",
    "study": f"DATA {DATA} {GRID} --margin 0.02 -o o --output o",
    "notebooks": "DIR",
}
NOTEBOOKS = {
    "run_grid": """dataset features model preset splits split results workers control trials layers hidden heads lr
        dropout weight_decay epochs patience seed directed metric class_weight precision device slurm partition
        account gpus cpus memory time concurrency runs_per_task array_size sbatch wait dry_run""",
    "build_dataset": "dataset output features device parser core",
    "paper_figures": "results output metric",
    "homophily_study": """results render_only parts workers h_l h_s h_f nodes seeds graphs splits metrics
        encoder_runs epochs hidden device precision""",
}
# Those after * can be given only by keyword, and ? marks the first that has a default.
FUNCTIONS = {
    "GAResearchDataset": "root name ? transform pre_transform",
    "Graph": "arcs labels class_names node_ids splits ? name kind text sentence_ids features provenance",
    "best_cells": "runs ? * metric predictions",
    "build_model": "model in_channels classes ? layers hidden heads dropout",
    "csbm3h": "h_l h_s h_f ? nodes classes seed width max_degree",
    "encode": "graph features ? device",
    "gains": "runs ? baseline * metric predictions",
    "interactions": "runs ? * metric predictions",
    "load": "? data * nodes edges id text label source target split columns parser core",
    "measure": "graph ? x metrics split as_published seed",
    "paired_tests": "runs ? pairs * metric predictions",
    "rank_stability": "runs ? family * metric",
    "read_runs": "? results",
    "run_grid": "graph ? features model preset splits results * epochs",
    "run_study": "graph folder ? features model margin results * epochs",
    "save_npz": "graph path ? features",
    "structural_by_class": "graph ? split as_published",
    "summarise": "graph",
    "write_report": "runs folder ? * metric title",
}


@pytest.mark.parametrize("command", COMMANDS)
def test_flags(command):
    words = COMMANDS[command].split()
    given = {name for name, value in vars(parse([command, *words])).items() if value is not None}
    flags = {word[2:].replace("-", "_") for word in words if word.startswith("--")}
    assert flags - {"split"} <= given and ("split" not in flags or "split_column" in given)


@pytest.mark.parametrize("notebook", NOTEBOOKS)
def test_notebook_parameters(notebook):
    cells = nbformat.read(Path(__file__).parents[1] / "nbs" / f"{notebook}.ipynb", 4).cells
    parameters = {}
    exec(next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])), parameters)
    assert set(NOTEBOOKS[notebook].split()) <= parameters.keys()


@pytest.mark.parametrize("function", FUNCTIONS)
def test_arguments(function):
    signature, words = inspect.signature(getattr(hetnb, function)), FUNCTIONS[function]
    required = words.partition("?")[0].split()
    positional, _, keywords = (part.split() for part in words.replace("?", "").partition("*"))
    assert list(signature.parameters)[: len(positional)] == positional
    signature.bind(*required)
    signature.bind(*positional, **dict.fromkeys(keywords))
    signature.bind(**dict.fromkeys(positional + keywords))


def test_errors_and_a_graphs_attributes():
    assert issubclass(hetnb.HetnbError, ValueError) and issubclass(hetnb.HetnbWarning, UserWarning)
    names = ["arcs", "edges", "labels", "class_names", "node_ids", "splits", "text", "features", "fingerprint"]
    graph = hetnb.csbm3h(0.8, 0.9, 0, nodes=90)
    assert [name for name in [*names, "to_pyg"] if not hasattr(graph, name)] == []
