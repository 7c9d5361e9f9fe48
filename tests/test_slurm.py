"""Slurm: its options and script, which need no cluster, and real jobs, which `make test-slurm` runs."""

import importlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import nbformat
import psutil
import pytest
import torch
from grid_support import PUPPET, Puppet, assert_same_store, run, tiny_graph, until

import hetnb
from hetnb import HetnbError, HetnbWarning
from hetnb.cli.arguments import parse
from hetnb.cli.main import main
from hetnb.core.files import resource
from hetnb.grid import slurm as launcher
from hetnb.grid.options import OPTIONS, Slurm, read_launch
from hetnb.grid.queue import ask, live_tasks
from hetnb.grid.spec import RunSpec
from hetnb.grid.status import read_status
from hetnb.grid.store import Store
from hetnb.grid.task import STALLS, PlannedRun, Staged, Task, on_this_node
from hetnb.grid.workers import Pool
from hetnb.models.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:These winners")
ROOT = Path(__file__).parents[1]
SEARCH = {"preset": "fair", "trials": 3}
AWKWARD = """it's "a" $(touch hit) `touch hit`; #1 *"""


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        *[({"time": time}, {"time": 90}) for time in (90, "90", "1.5h", "1:30:00", "01:29:01", "0-1:30")],
        *[({"memory": size}, {"memory": 1536}) for size in (1.5, "1.5G", "1536M", "1.5 GiB", "1536mb")],
        *[
            ({"sbatch": sbatch}, {"sbatch": {"mail-type": "END", "exclusive": True}})
            for sbatch in (
                "mail-type=END exclusive",
                "--exclusive --mail-type END",
                ["--mail-type=END", "--exclusive"],
                {"mail_type": "END", "exclusive": True, "qos": None},
            )
        ],
        ({"account": 1234, "gpus": 2}, {"account": "1234", "gpus": "2"}),
    ],
)
def test_options_as_people_write_them(given, expected):
    assert read_launch(slurm=True, **given).slurm == Slurm(**expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"partiton": "gpu"}, "Did you mean 'partition'"),
        ({"partition": "gpu\n#SBATCH --x"}, "one line"),
        ({"time": "4:00"}, "4:00:00"),  # minutes and seconds to Slurm, hours and minutes to most people
        ({"time": 0}, "time must be"),
        ({"memory": 16000}, "needs a unit"),
        ({"gpus": "many"}, "v100:1"),
        ({"concurrency": 0}, "at least 1"),
        ({"sbatch": "time=5"}, "own option, time"),
        ({"sbatch": "--output=x"}, "Leave it out"),
        ({"sbatch": "-q long"}, "long options"),
        ({"sbatch": "comment='open"}, "Cannot read"),
        ({"sbatch": {"comment": "a\nb"}}, "one line"),
        ({"sbatch": "gres=ssd:1", "gpus": 1}, "list the GPUs there"),
        ({"device": "cuda"}, "Set gpus 1"),
        ({"device": "cpu", "gpus": 1}, "idle"),
        ({"slurm": "false", "gpus": 1}, "Set slurm too"),
    ],
)
def test_mistakes_in_the_options(given, message):
    with pytest.raises(HetnbError, match=message):
        read_launch(**({"slurm": True} | given))


def test_every_option_is_a_flag_and_the_notebook_has_the_defaults():
    cells = nbformat.read(ROOT / "nbs" / "run_grid.ipynb", 4).cells
    parameters = {}
    exec(next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])), parameters)
    assert OPTIONS.keys() <= vars(parse(["run", "sample"])).keys()
    assert read_launch(**{name: parameters.get(name) for name in OPTIONS}) == read_launch()


@pytest.mark.parametrize("gpus", [{"gpus": 1}, {"sbatch": "gres=gpu:a100:1"}, {"sbatch": "--gpus-per-node=1"}])
def test_gpus_mean_cuda_and_float32_whatever_the_launcher_has(gpus):
    options = read_launch(slurm=True, **gpus).options
    assert (options.device, options.precision) == ("cuda", "float32")


@pytest.mark.parametrize(
    ("sbatch", "gpus"),
    [
        *[(f"gres={gres}", 4) for gres in ("gpu:4,ssd:1", "ssd:9,gpu:a100:4", "gpu:a100:3,gpu:v100:1", "gres/gpu:4")],
        *[(f"{name}=4", 4) for name in ("gpus", "gpus-per-node", "gpus-per-task")],
        *[(f"tres-per-task={tres}", 4) for tres in ("gres/gpu=4", "cpu=2,gres/gpu:a100=4", "gres/gpu:4", "gres:gpu:4")],
        *[(sbatch, 1) for sbatch in ("gres=gpu", "gres=gpu:a100", "gres=gpu:1g.5gb", "gres=shard:8", "gpus=a100:1")],
        *[
            (sbatch, 0)
            for sbatch in ("gres=gpu:0", "gres=gpumem:20G", "gpus-per-node=0", "constraint=gpu", "gres=none")
        ],
    ],
)
def test_gpus_are_counted_however_they_are_asked_for(sbatch, gpus):
    launch = read_launch(slurm=True, sbatch=sbatch)
    assert (launch.options.device, launch.options.workers) == (("cuda", gpus) if gpus else ("cpu", 1))
    text = launcher.script(launch.slurm, launch.options.workers, Store("store"), 1, [])
    assert f"--cpus-per-task={max(gpus, 1)}" in text and text.count("--gres") == sbatch.startswith("gres")


@pytest.mark.parametrize(
    ("device", "environment", "expected"),
    [
        ("cuda", {"SLURM_GPUS_ON_NODE": "4"}, ("cuda", 4)),
        ("cuda", {"SLURM_GPUS_ON_NODE": "1"}, ("cuda", 2)),
        ("cuda", {"SLURM_JOB_GPUS": "1,2,5"}, ("cuda", 3)),
        ("auto", {"SLURM_GPUS_ON_NODE": "4"}, ("auto", 4)),  # a site's default
        ("auto", {"CUDA_VISIBLE_DEVICES": "0,1,2"}, ("cpu", 2)),  # the login shell's, and not the job's
        ("cuda:1", {"SLURM_GPUS_ON_NODE": "4"}, ("cuda:1", 2)),
        ("cpu", {"SLURM_GPUS_ON_NODE": "4"}, ("cpu", 2)),
    ],
)
def test_a_task_counts_the_gpus_that_its_job_has(device, environment, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", environment)
    staged = on_this_node(Staged(Path(), {}, b"", [], device, 2, 2))
    assert (staged.device, staged.workers) == expected


def test_slurms_commands_are_not_shown_what_would_hide_a_job(monkeypatch):
    for name in ("SQUEUE_PARTITION", "SQUEUE_STATES", "SCONTROL_FEDERATION", "SLURM_CLUSTERS", "SLURM_CONF"):
        monkeypatch.setenv(name, "shown")
    assert [line for line in ask("env").splitlines() if line.endswith("=shown")] == ["SLURM_CONF=shown"]


def test_a_time_that_yaml_may_have_made_is_pointed_out():
    with pytest.warns(HetnbWarning, match="14400 is taken as minutes, 10.0 days"):
        assert read_launch(slurm=True, time=14400).slurm.time == 14400


@pytest.fixture
def no_slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))


def test_a_dry_run_needs_no_slurm_and_writes_nothing(tmp_path, no_slurm, capsys):
    hetnb.save_npz(tiny_graph(), tmp_path / "graph.npz")
    grid = "--model mlp,gcn --preset fair --trials 6 --splits 2 --slurm --dry-run --runs-per-task 2 --array-size 5"
    cluster = "--partition gpu --account lab --gpus v100:1 --cpus 4 --memory 8G --time 2h --concurrency 3"
    paths = [str(tmp_path / "graph.npz"), "--results", str(tmp_path / AWKWARD)]
    assert main(["run", *paths, *grid.split(), *cluster.split(), "--sbatch", "--constraint=a|b"]) == 0
    printed = capsys.readouterr().out
    assert "precision float32, device cuda" in printed and "16 runs, 16 of them to do" in printed
    assert "add 21 files" in printed and "Job 1: 12 runs in 5 task(s)" in printed
    lines = printed.splitlines()
    directives = {shlex.split(line.removeprefix("#SBATCH"))[0] for line in lines if line.startswith("#SBATCH")}
    expected = "partition=gpu account=lab gres=gpu:v100:1 cpus-per-task=4 mem=8192M time=120 constraint=a|b requeue"
    assert {f"--{word}" for word in [*expected.split(), "array=0-4%3", "dependency=afterany:JOB_1"]} <= directives
    assert shlex.split(next(line for line in lines if line.startswith("srun")))[-1] == f"{paths[-1]}/slurm"
    assert [path.name for path in tmp_path.iterdir()] == ["graph.npz"]


def test_a_dry_run_counts_what_is_done(tmp_path, capsys):
    run(tmp_path, splits=2)
    assert run(tmp_path, dry_run=True).empty and "3 runs, 1 of them to do" in capsys.readouterr().out


@pytest.mark.parametrize(("store", "message"), [("store", "not on the PATH"), ("50%j", "cannot write logs")])
def test_what_cannot_be_submitted_leaves_no_store(tmp_path, no_slurm, store, message):
    with pytest.raises(HetnbError, match=message):
        run(tmp_path / store, slurm=True)
    assert not list(tmp_path.iterdir())


def test_a_run_that_always_outlasts_the_time_limit_is_given_up(tmp_path, monkeypatch):
    spec = RunSpec("g", "", "", "x", "", "mlp", "", Settings(), "quick", "", "float32")
    tasks = [Task(Staged(tmp_path, {}, b"", [], "cpu", 1, 1), [PlannedRun(spec), PlannedRun(replace(spec, split=1))])]
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # the task runs in pytest's own process

    def time_out(pool, specs):
        pool.running[None] = 0, specs[0]
        tasks.append(tasks[-1].checkpoint().function)
        return []

    monkeypatch.setattr(Pool, "run", time_out)
    for _ in range(STALLS):
        tasks[-1]()
    assert [len(task.runs) for task in tasks] == [2, 2, 2, 1]
    (failure,) = Store(tmp_path).failed().values()
    assert "split 0" in failure["run"] and "Raise time" in failure["cause"]


def test_the_supervisor_of_a_task_needs_no_torch():
    code = "import sys, hetnb.grid.task; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The private Slurm, with an empty queue before and after."""
    if not os.environ.get("HETNB_PRIVATE_SLURM"):
        pytest.fail("These tests cancel jobs, so they run only under tests/with_slurm.sh.")
    monkeypatch.chdir(tmp_path)
    yield
    ask("scancel", "--me")
    until(queue_is_empty)
    for log in tmp_path.rglob("*.out"):  # pytest shows these after a failure
        print(log.name, log.read_text())


def queue_is_empty():
    return not ask("squeue", "--noheader").strip()


def start_again_now(task):
    """Slurm keeps a requeued task waiting for two minutes."""
    until(lambda: ask("squeue", "--noheader", "--format=%T", f"--jobs={task}").strip() == "PENDING")
    time.sleep(2)  # a node refuses a start in the second in which it revoked the job's credential
    ask("scontrol", "update", f"JobId={task}", "StartTime=now")


@pytest.mark.slurm
def test_a_search_is_queued_once_and_its_final_runs_follow(cluster, tmp_path, monkeypatch):
    class Own(torch.nn.Linear):
        def __init__(self, in_channels, out_channels):
            super().__init__(in_channels, out_channels)

        def forward(self, x, edge_index):
            return super().forward(x)

    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "lab_models.py").write_text(PUPPET)
    monkeypatch.syspath_prepend(tmp_path / "library")  # only the launcher has this on its path
    Imported = importlib.import_module("lab_models").Puppet

    def doubled(graph):
        assert "SLURM_JOB_ID" not in os.environ, "a node computed the features"
        return 2 * graph.features

    store, grid = tmp_path / AWKWARD, SEARCH | {"model": ["sage", Own, Imported], "features": [doubled]}
    options = {"slurm": True, "runs_per_task": 1, "concurrency": 1, "sbatch": {"comment": AWKWARD, "hold": True}}
    monkeypatch.setenv("HETNB_CACHE", str(tmp_path / "cache"))
    first, second = run(store, **grid, **options).attrs["jobs"]
    assert len(live_tasks(Store(store))) == 4  # two arrays, at the cluster's limit of two tasks
    assert ask("squeue", "--noheader", "--format=%k", f"--jobs={first}").strip() == AWKWARD
    predicted = launcher.script(read_launch(**options).slurm, 1, Store(store), 2, [first])
    assert (store / "slurm" / f"{second}_submission.sh").read_text() == predicted

    with pytest.warns(HetnbWarning, match=f"18 runs are already in Slurm's queue .job {first}, {second}"):
        assert run(store, **grid, **options).attrs["jobs"] == [first, second]
    assert read_status(store).queue.startswith("4 task(s) queued")
    ask("scancel", second)
    until(lambda: len(live_tasks(Store(store))) == 2)
    with pytest.warns(HetnbWarning, match="9 runs are already"):  # only the final runs are queued anew
        assert len(run(store, **grid, slurm=True).attrs["jobs"]) == 2

    (tmp_path / "cache").rename(tmp_path / "out of the nodes' reach")
    ask("scontrol", "release", first)
    with pytest.warns(HetnbWarning, match="already"):
        runs = run(store, **grid, slurm=True, wait=True)
    assert len(runs) == 18 and not runs.attrs["failed"] and not (tmp_path / "cache").exists()
    assert run(store, **grid, slurm=True).attrs["jobs"] == [] and not list(tmp_path.rglob("hit"))
    run(tmp_path / "calm", **grid)
    assert_same_store(store, tmp_path / "calm")


@pytest.mark.slurm
def test_requeue_time_out_pre_emption_and_scancel_in_mid_run(cluster, tmp_path):
    puppet = Puppet(tmp_path / "own")
    grid = SEARCH | {"model": "own/puppet.py:Puppet"}
    run(tmp_path / "calm", **grid)
    puppet.order("hold")
    search, finals = run(puppet.store, **grid, slurm=True).attrs["jobs"]
    stops = [("scontrol", "requeue"), ("scancel", "--signal=USR2"), ("scancel", "--signal=TERM")]
    for restarts, stop in enumerate(stops, 1):
        until(puppet.held)
        ask(*stop, search)
        until(lambda: not puppet.held())
        start_again_now(search)
        assert f"Restarts={restarts}" in ask("scontrol", "show", "job", search)
        assert ask("squeue", "--noheader", "--format=%T", f"--jobs={finals}").strip() == "PENDING"
    until(puppet.held)
    ask("scancel", finals, search)
    until(queue_is_empty)
    until(lambda: not puppet.held())
    status = read_status(puppet.store)
    assert status.cells[["done", "failed", "missing"]].values.tolist() == [[1, 0, 5]] and "no task" in status.queue
    assert not any("Traceback" in log.read_text() for log in puppet.store.glob("slurm/*.out"))

    puppet.release()
    assert not run(puppet.store, **grid, slurm=True, wait=True).attrs["failed"]
    assert_same_store(puppet.store, tmp_path / "calm")


@pytest.mark.slurm
def test_a_killed_worker_costs_its_task_one_run(cluster, tmp_path, capsys):
    puppet = Puppet(tmp_path / "own")
    puppet.order("die")
    hetnb.save_npz(tiny_graph(), "graph.npz")
    options = ["--splits", "3", "--epochs", "3", "--slurm", "--wait", "--memory", "2G"]
    assert main(["run", "graph.npz", "--model", puppet.model, "--results", str(puppet.store), *options]) == 1
    assert "worker process died" in capsys.readouterr().err and len(hetnb.read_runs(puppet.store)) == 2


def test_a_studys_dry_run_shows_its_one_job(tmp_path, no_slurm, capsys):
    flags = ["--slurm", "--dry-run", "--concurrency", "3", "--time", "2h", "--time-limit", "1h"]
    assert main(["study", "shop", "-o", str(tmp_path / "out"), *flags]) == 0
    assert "--array=0-2%3" in capsys.readouterr().out and not list(tmp_path.iterdir())


@pytest.mark.slurm
def test_a_study_queues_once_and_outlives_a_killed_worker_and_a_cancelled_task(cluster, tmp_path):
    puppet = Puppet(tmp_path / "own")
    puppet.order("die")
    puppet.order("hold")
    hetnb.save_npz(hetnb.csbm3h(0.95, 1, 0, nodes=600, width=3), "graph.npz")
    models = f"label_propagation,{puppet.model},{puppet.model}@lr=0.1"
    command = ["study", "graph.npz", "-o", "out", "--results", str(puppet.store), "--model", models]
    command += ["--trials=1", "--epochs=3", "--slurm", "--concurrency=2", "--memory=2G", "--time-limit=2h"]
    program = [sys.executable, "-c", "from hetnb.cli.main import main; exit(main())"]
    with subprocess.Popen([*program, *command], stderr=subprocess.PIPE, text=True) as launcher:
        try:
            held = until(lambda: not (puppet.folder / "die").exists() and puppet.held())[0]
            task = psutil.Process(held).environ()
            ask("scancel", f"{task['SLURM_ARRAY_JOB_ID']}_{task['SLURM_ARRAY_TASK_ID']}")
            until(lambda: held not in puppet.held())
        finally:
            puppet.release()
        said = launcher.communicate()[1]
    result = json.loads(Path("out/verdict.json").read_text())
    assert launcher.returncode == 1 and said.count("Submitted job") == 1
    assert result["graph_helps"] == "yes" and result["search"]["stopped"] == "finished"
    assert len(result["failed"]) == 1 and "worker process died" in result["failed"][0]
    assert len(hetnb.read_runs(puppet.store)) > 20 and hetnb.load_predictor("out")
    until(queue_is_empty)


@pytest.mark.slurm
@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a node with no GPU")
def test_a_node_that_cannot_use_its_gpu_says_so_and_stops(cluster, monkeypatch):
    monkeypatch.setattr(Slurm, "uses_gpu", True)  # this cluster would refuse a real request for one
    with pytest.warns(HetnbWarning, match="3 of 3 runs failed(?s:.*)Its Slurm task stopped. Device cuda"):
        assert run("store", device="auto", slurm=True, wait=True).empty


@pytest.mark.slurm
def test_a_node_with_another_protocol_says_so_and_stops(cluster, monkeypatch):
    monkeypatch.setattr("hetnb.grid.plan.RunSpec", partial(RunSpec, protocol=99))
    with pytest.warns(HetnbWarning, match="3 of 3 runs failed(?s:.*)The plan has protocol revision 99"):
        assert run("store", slurm=True, wait=True).empty


@pytest.mark.slurm
def test_the_users_filters_do_not_get_a_job_submitted_twice(cluster, monkeypatch):
    jobs = run("store", slurm=True, sbatch="hold").attrs["jobs"]
    with monkeypatch.context() as users:
        for name, value in {"SQUEUE_STATES": "RUNNING", "SQUEUE_PARTITION": "other", "SQUEUE_NAMES": "x"}.items():
            users.setenv(name, value)
        assert not subprocess.check_output(["squeue", "--noheader"])
        users.setenv("SLURM_CLUSTERS", "other")
        with pytest.warns(HetnbWarning) as warned:
            assert run("store", slurm=True, sbatch="hold").attrs["jobs"] == jobs
        assert any("SLURM_CLUSTERS=other is ignored" in str(warning.message) for warning in warned)
        assert read_status("store").queue.startswith("1 task(s) queued")


@pytest.mark.slurm
def test_a_refused_job_is_one_message(cluster):
    with pytest.raises(HetnbError, match=r"Slurm refused the job(?s:.*)[Ii]nvalid partition"):
        run("store", slurm=True, partition="absent")


@pytest.mark.slurm
def test_the_example_script_runs_papermill_jobs_on_one_store(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("NOTEBOOK", str(ROOT / "nbs" / "run_grid.ipynb"))
    hetnb.save_npz(tiny_graph(), "graph.npz")
    parameters = "-p dataset graph.npz -p splits 3 -p epochs 3 -p precision float32 -p device cpu"
    resources = ["--array=0-1", "--gres=none", "--cpus-per-task=1", "--mem=2G"]
    ask("sbatch", *resources, str(resource("run_grid.sbatch")), *parameters.split())
    until(queue_is_empty)
    run("calm", hetnb.load("graph.npz"), model="mlp,gcn")
    assert_same_store("results/runs", "calm")
