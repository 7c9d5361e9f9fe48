"""The command, papermill, the wheel, and what is imported when."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest

import hetnb
from hetnb.cli.main import main

ROOT, BIN = Path(__file__).parents[1], Path(sys.executable).parent


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hetnb.save_npz(hetnb.csbm3h(0.8, 0.9, 0, nodes=90), "g.npz")


def call(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)


@pytest.mark.parametrize("module", ["grid.options", "grid.task"])
def test_whatever_is_imported_first_the_papers_have_registered(module):
    code = f"import hetnb.{module}; from hetnb.grid import presets; print(*presets.PRESETS, *presets.MODEL_GROUPS)"
    assert call(sys.executable, "-c", code).stdout.split() == ["quick", "fair", "published", "search", "trihom", "all"]


def test_help_imports_nothing_heavy():
    code = "import sys; from hetnb.cli.arguments import parse; parse(['run']); print(*sys.modules)"
    loaded = set(call(sys.executable, "-c", code).stdout.split())
    assert "argparse" in loaded and not loaded & {"numpy", "pandas", "pydantic", "torch"}


def test_light_commands_import_no_torch():
    code = "import sys; from hetnb.cli.main import main; main(['info', 'g.npz']); sys.exit('torch' in sys.modules)"
    result = call(sys.executable, "-c", code)
    assert result.returncode == 0 and "fingerprint" in result.stdout


def test_from_build_to_report(capsys):
    assert main(["build", "sample", "-o", "s.npz", "--features", "tfidf@pca=8"]) == 0
    assert np.load("s.npz")["node_features"].shape[1] == 8
    capsys.readouterr()
    assert main(["info", "s.npz", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["fingerprint"] == hetnb.load("sample").fingerprint
    assert main(["homophily", "g.npz", "--json", "--split", "0"]) == 0
    assert 0.6 < json.loads(capsys.readouterr().out)["h_edge"] < 1

    assert main(["run", "g.npz", "--model", "mlp,gcn", "--splits", "2", "--epochs", "3"]) == 0
    assert re.search(r"gcn +\d+\.\d\d ± \d+\.\d\d", capsys.readouterr().out)
    assert main(["export", "-o", "runs.csv"]) == main(["report", "runs.csv", "-o", "page"]) == 0
    assert "gcn" in Path("page/index.html").read_text()
    assert main(["run", "g.npz", "--model", "mlp", "--splits", "1", "--lr", "1e30"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rn sample", "Did you mean 'run'"),
        ("run sampel", "Did you mean 'sample'"),
        ("run g.npz --epohcs 5", "Did you mean '--epochs'"),
        ("run g.npz --model gat-sepp", "Did you mean 'gat_sep'"),
        ("run g.npz --model mlp gcn", "commas"),
        ("run g.npz --results g.npz", "is a file"),
        ("run", "Name the data"),
        ("info empty.txt", "empty.txt"),
        ("info binary.txt", "binary.txt"),
        ("build g.npz -o g.csv", ".npz"),
        ("report nowhere -o page", "does not exist"),
    ],
)
def test_a_mistake_is_one_message(arguments, message, capsys):
    Path("empty.txt").touch()
    Path("binary.txt").write_bytes(bytes(range(256)) * 9)
    assert main(arguments.split()) == 2
    out, err = capsys.readouterr()
    assert out == "" and message in err and err.count("\n") == 1


def test_papermill_overrides_take_effect_and_typos_stop_it():
    notebook = ROOT / "nbs/run_grid.ipynb"
    overrides = ["-p", "dataset", "g.npz", "-p", "model", "gat_sep", "-p", "epochs", "3"]
    result = call(BIN / "papermill", notebook, "out.ipynb", *overrides)
    assert result.returncode == 0, result.stderr
    assert hetnb.read_runs("results/runs").model.tolist() == ["gat_sep"] * 5
    outputs = [
        output.get("data", {}) for cell in nbformat.read("out.ipynb", 4).cells for output in cell.get("outputs", [])
    ]
    assert sum("image/png" in output for output in outputs) == 2

    result = call(BIN / "papermill", notebook, "out.ipynb", "-p", "epohcs", "5")
    assert result.returncode != 0 and "Did you mean 'epochs'" in result.stderr


def assert_notebooks_are_copied(folder):
    sources = {name: name for name in ("build_dataset", "homophily_study", "paper_figures", "run_grid", "tutorial")}
    sources["tour"] = "index"
    assert {path.stem for path in folder.iterdir()} == set(sources)
    for name, source in sources.items():
        copies, originals = (
            nbformat.read(path, 4).cells for path in (folder / f"{name}.ipynb", ROOT / f"nbs/{source}.ipynb")
        )
        for copy, original in zip(copies, originals, strict=True):
            assert copy == original or "](docs/" in original.source
            assert all((folder / link).exists() for link in re.findall(r"\]\(([\w/]+\.\w+)", copy.source))


@pytest.mark.parametrize("name", ["index", "tutorial"])
def test_the_tour_and_the_tutorial_use_only_public_names(name):
    code = "\n".join(
        cell.source for cell in nbformat.read(ROOT / f"nbs/{name}.ipynb", 4).cells if cell.cell_type == "code"
    )
    assert set(re.findall(r"\bhetnb\.(\w+)", code)) <= set(hetnb.__all__) and "from hetnb" not in code


def test_notebooks_are_copied_out_and_an_edited_one_is_spared(capsys):
    assert main(["notebooks", "mine"]) == 0
    assert_notebooks_are_copied(Path("mine"))
    Path("mine/tour.ipynb").write_text("edited")
    assert main(["notebooks", "mine"]) == 0
    assert Path("mine/tour.ipynb").read_text() == "edited" and "left as it is" in capsys.readouterr().err


def test_a_wheel_works_from_another_folder(tmp_path):
    source = shutil.copytree(
        ROOT, "source", symlinks=True, ignore=shutil.ignore_patterns(".*", "_docs", "_proc", "results")
    )
    built = call(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", "site", f"./{source}"
    )
    assert built.returncode == 0, built.stderr
    shutil.rmtree(source)
    code = (
        "import sys; sys.path.insert(0, 'site'); import hetnb; from hetnb.cli.main import main; "
        f"assert hetnb.__file__.startswith({str(tmp_path / 'site')!r}), hetnb.__file__; "
        "sys.exit(main(['info', 'sample']) or main(['notebooks', 'mine']) or main(['example', 'shop']) "
        "or main('study shop/customers -o study --model trees_graph --splits 2 --preset quick --workers 1'.split()) "
        "or main('predict study shop/next_month -o scores.csv'.split()))"
    )
    result = call(sys.executable, "-c", code)
    assert result.returncode == 0, result.stderr
    assert "Does the graph help" in Path("study/index.html").read_text()
    assert len(Path("scores.csv").read_text().splitlines()) == 2201
    assert_notebooks_are_copied(Path("mine"))


def test_the_tutorial_runs_on_its_real_tables(real_data, tmp_path):
    tables = real_data / "own" / "tolokers"
    files = ["-r", "nodes_file", tables / "nodes.tsv", "-r", "edges_file", tables / "edges.tsv.gz"]
    notebook = nbformat.read(ROOT / "nbs/tutorial.ipynb", 4)
    for cell in notebook.cells:  # the quick models alone
        cell.source = cell.source.replace("time_limit=time_limit", "model='trees_graph', preset='quick', splits=2")
    nbformat.write(notebook, "tutorial.ipynb")
    result = call(BIN / "papermill", "tutorial.ipynb", "out.ipynb", *files)
    assert result.returncode == 0, result.stderr
    shown = [str(cell.get("outputs")) for cell in nbformat.read("out.ipynb", 4).cells]
    assert "Identical features" in "".join(shown) and "on the newcomers" in "".join(shown) and "reason_3" in shown[-1]
