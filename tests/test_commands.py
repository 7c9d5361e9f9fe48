"""What the command and papermill hand on, and how the command ends."""

import base64
import inspect
import json
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pyarrow
import pytest
import torch

import hetnb
from hetnb.cli.arguments import parse
from hetnb.cli.main import main
from hetnb.cli.outputs import spare_inputs
from hetnb.core.notebook import typed_parameters
from hetnb.grid.reading import READING, divide_options


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_papermills_values_arrive_as_they_were_typed():
    cells = [
        "import json\nfrom hetnb.core.notebook import check_parameters",
        "before = set(globals())",
        "results = account = time = label = seed = layers = sbatch = None\nworkers = 1\ndeclared = set(globals())",
        "given = check_parameters(globals(), before, declared, also=['added', 'unused'])",
        "with open('given.json', 'w') as file: json.dump(given, file)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.cells[2].metadata.tags = ["parameters"]
    notebook.metadata.kernelspec = {"name": "python3", "language": "python", "display_name": "Python"}
    nbformat.write(notebook, "in.ipynb")
    Path("p.yaml").write_text("label: no\nseed: null\nlayers: [1, 010]\nsbatch: {begin: 16:00:00, exclusive: true}")
    words = ["-p", "results", "2026_12_26", "-p", "account", "007", "-p", "added", "1e5", "-y", "time: 4:00:00"]
    command = [sys.executable, "-m", "papermill", "in.ipynb", "out.ipynb", *words, "-f", "p.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert json.loads(Path("given.json").read_text()) == {
        **{"results": "2026_12_26", "account": "007", "added": "1e5", "time": "4:00:00", "workers": 1},
        **{"label": "no", "seed": None, "layers": ["1", "010"], "sbatch": {"begin": "16:00:00", "exclusive": True}},
    }


def test_typed_parameters_follow_papermills_precedence():
    Path("p.yaml").write_text("{b: 2, c: 2, d: 2, e: 2}")
    encoded = base64.b64encode(b"{a: 1, b: 1}").decode()
    words = ["-r", "e", "5", "-p", "d", "4", "-p", "e", "4", "-y", "{c: 3, d: 3}", "-f", "p.yaml", "-b", encoded]
    assert typed_parameters(["in.ipynb", "out.ipynb", *words]) == dict(zip("abcde", "12345", strict=True))
    with pytest.warns(hetnb.HetnbWarning, match="quote such values"):
        assert typed_parameters(["in.ipynb", "out.ipynb", "-f", "gone.yaml"]) == {}


@pytest.mark.parametrize(
    ("words", "limit", "column"),
    [
        ("--slurm --time 4h", "4h", None),
        ("--slurm --time 90", "90", None),
        ("--slurm --time 4:00", "4:00", None),  # which Slurm's option then refuses
        ("--slurm --time joined", None, "joined"),
        ("--time 1-12:00:00 --time 2020_date --slurm", "1-12:00:00", "2020_date"),
        ("--time 2024", None, "2024"),
    ],
)
def test_time_is_a_column_or_slurms_limit(words, limit, column):
    args = parse(["run", "shop", *words.split()])
    assert (args.time, args.time_column) == (limit, column)


@pytest.mark.parametrize(
    ("words", "stay", "duration"),
    [
        ("run shop --slurm --wait", "true", None),
        ("run --slurm --wait shop", "true", None),
        ("run --wait shop --slurm --time joined", "true", None),
        ("run shop --time joined --wait 30d", None, "30d"),
        ("run shop --time year --wait 1 --slurm", None, "1"),
        ("study shop -o out --slurm --wait --time joined --wait 30d", "true", "30d"),
        ("info shop --time joined --wait=2w", None, "2w"),
    ],
)
def test_wait_is_a_duration_or_slurms_switch(words, stay, duration):
    args = parse(words.split())
    assert (args.data, args.wait, args.wait_duration) == ("shop", stay, duration)


def test_every_keyword_of_load_is_a_flag_and_a_keyword_of_a_grid():
    keywords = set(inspect.signature(hetnb.load).parameters) - {"data"}
    assert keywords == {*READING, "split", "time", "wait"}
    assert all(keywords <= vars(parse([name, "shop", "-o", "o"])).keys() for name in ("build", "study", "fit"))
    given = {"periods": "False", "link": "tags:,", "wait": True, "split": [0, 2], "hidden": 8}
    assert divide_options(given) == ({"periods": False, "link": "tags:,"}, {"wait": True, "split": "0,2", "hidden": 8})


@pytest.mark.parametrize(
    "words",
    [
        "predict model data -o data/nodes.csv",
        "predict model data -o alias/../data/edges.csv",
        "predict model alias -o data/links/tag.csv",
        "predict model --nodes runs.csv --edges data/edges.csv -o runs.csv",
        "predict model runs.csv --link a -o ./runs.csv",
        "build x.npz -o x.npz",
        "build data --features table+x.npz@pca=2 -o x.npz",
        "export --results runs.csv -o runs.csv",
        "export --results store -o store/records/a.json",
        "report tables/scores.csv -o .",
        "study --nodes runs.csv --edges data/edges.csv -o .",
    ],
)
def test_no_output_overwrites_an_input(words, capsys):
    files = "data/nodes.csv data/edges.csv data/links/tag.csv runs.csv x.npz tables/scores.csv store/records/a.json"
    for path in map(Path, files.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("precious")
    Path("alias").symlink_to("data")
    assert main(words.split()) == 2 and "which this command reads" in capsys.readouterr().err
    assert {Path(name).read_text() for name in files.split()} == {"precious"}
    for allowed in ("predict model data -o data/scores.csv", "study data -o data", "study tables -o .", "export"):
        spare_inputs(parse(allowed.split()))


@pytest.fixture
def houses():
    """One table, whose prices follow the size and the street."""
    rows = [f"h{i},{1_000_000 + 9_001 * (i * 37 % 50) + 70_003 * (i % 6)},{i * 37 % 50},s{i % 6}" for i in range(120)]
    Path("houses.csv").write_text("\n".join(["id,price,size,street", *rows]))
    return "houses.csv --label price --task regression --link street"


def test_a_quantity_with_a_link_from_info_to_predict(houses, capsys):
    def printed(words):
        assert main(words.split()) == 0
        return capsys.readouterr().out

    info = printed(f"info {houses}")
    assert "street (6 keys, 120 memberships)" in info and "h_corr" in info and "h_edge" not in info
    assert json.loads(printed(f"info {houses} --json"))["values"]["min"] == 1_000_000
    grid = printed(f"run {houses} --model trees,label_propagation --splits 1 --metric mae")
    assert "mae in the label's unit" in grid and grid.endswith("columns: label_propagation.\n")
    assert "before it was refitted" in printed(f"fit {houses} -o model --refit")
    printed("predict model houses.csv -o top.csv --top 3 --explain --coverage 0.8 --device cpu")
    top = pd.read_csv("top.csv")
    assert len(top) == 3 and (top.low < top.prediction).all() and top.prediction.min() > 1.5e6 and "reason_1" in top
    assert "Wrote 0 predictions" in printed("predict model houses.csv -o new.csv --only-new")


def test_a_grid_takes_the_keywords_of_load(houses):
    runs = hetnb.run_grid("houses.csv", model="trees", splits=1, label="price", task="regression", link="street")
    assert (runs.metric[0], runs.sees[0]) == ("r2", "no edges")


@pytest.mark.parametrize(("flags", "refit"), [([], True), (["--no-refit"], False)])
def test_a_study_refits_unless_told_not_to(flags, refit, monkeypatch):
    given = {}
    monkeypatch.setattr("hetnb.workflows.study.run_study", lambda *_, **options: given.update(options))
    assert main(["study", "sample", "-o", "out", "--dry-run", *flags]) == 0 and given["refit"] is refit


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run sample --time 4h", "--time-limit"),
        ("run sample --time a --time b", "one column"),
        ("study sample -o out --time-limit 10", "90s, 10m"),
        ("study sample -o out --splits 1000000000", "at most 1000"),
        ("predict study -o p.csv", "Name the data"),
        ("predict study -o p.txt sample", "must end in .csv"),
    ],
)
def test_a_mistake_is_one_message(words, message, capsys):
    assert main(words.split()) == 2
    out, err = capsys.readouterr()
    assert out == "" and message in err and err.count("\n") == 1


@pytest.mark.parametrize(
    "exhaust",
    [lambda: np.empty(2**60, np.uint8), lambda: pyarrow.allocate_buffer(2**60), lambda: torch.empty(2**58)],
    ids=["numpy", "pyarrow", "torch"],
)
def test_running_out_of_memory_is_one_message(exhaust, monkeypatch, capsys):
    monkeypatch.setattr("hetnb.data.load.load", lambda *_, **__: exhaust())
    assert main(["info", "sample"]) == 2
    err = capsys.readouterr().err
    assert err.startswith("error: Out of memory.") and err.count("\n") == 1


def test_any_other_runtime_error_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr("hetnb.data.load.load", lambda *_, **__: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError):
        main(["info", "sample"])


@pytest.mark.parametrize(
    ("stopped", "failed", "status"), [("interrupted", ["x"], 130), (None, ["x"], 1), (None, [], 0)]
)
def test_a_study_prints_its_verdict_however_it_ended(stopped, failed, status, monkeypatch, capsys):
    verdict = {"search": {"stopped": stopped}, "failed": failed}
    monkeypatch.setattr("hetnb.workflows.study.run_study", lambda *_, **__: verdict)
    monkeypatch.setattr("hetnb.report.findings.about_verdict", lambda _: ["The graph helps."])
    assert main(["study", "sample", "-o", "out"]) == status
    assert capsys.readouterr().out == "The graph helps.\nReport: out/index.html\n"


def test_the_reading_flags_reach_the_tables_and_info_lists_each_column(capsys):
    rows = [f"{i},{['été', 'hiver', 'autre'][i % 3]},{1000 + i % 4},{i / 7},2020-01-{1 + i // 3:02}" for i in range(90)]
    Path("nodes.csv").write_text("\n".join(["id,label,area,spend,joined", *rows]), encoding="cp850")
    Path("edges.csv").write_text("source,target,weight\n" + "".join(f"{i},{i + 1},2\n" for i in range(89)))
    words = ["info", ".", "--encoding", "cp850", "--categorical", "area", "--unlabelled", "autre", "--time", "joined"]
    assert main([*words, "--json"]) == 0
    info = json.loads(capsys.readouterr().out)
    columns = {column["column"]: column for column in info["columns"]}
    assert sorted(info["class_names"]) == ["hiver", "été"]
    assert (columns["area"]["type"], columns["joined"]["role"]) == ("category", "time")
    assert main(words) == 0
    printed = capsys.readouterr().out
    assert all(name in printed for name in columns) and "time         column joined" in printed


def test_the_example_is_written_as_tables_that_load(capsys):
    assert main(["example", "shop"]) == 0
    assert all(Path(line).is_file() for line in capsys.readouterr().out.splitlines())
    assert hetnb.load("shop/customers").num_classes > 1


def test_every_model_is_listed(capsys):
    from hetnb.models.registry import list_models

    assert main(["models"]) == 0
    printed = capsys.readouterr().out
    assert all(f"{row.model}: {row.summary}" in printed and row.source in printed for row in list_models().itertuples())
