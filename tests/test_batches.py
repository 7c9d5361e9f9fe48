"""Training on sampled neighbourhoods, and prediction in chunks."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.nn import APPNP, GAT, GCN, GraphSAGE

import hetnb
from hetnb.core.errors import HetnbError
from hetnb.core.graph import make_graph
from hetnb.grid.options import read_options
from hetnb.models.problem import Problem
from hetnb.models.registry import find_model
from hetnb.models.settings import Settings
from hetnb.models.spec import MODELS
from hetnb.training import batches, chunks
from hetnb.training.batches import BatchTrainer, Reach, chunked_logits, reach_of
from hetnb.training.gradient import GradientDescent
from hetnb.training.hardware import total_memory
from hetnb.training.loop import Forward
from hetnb.training.sampling import SampledAdjacency, Sampler
from hetnb.training.train import check_memory, learner_of

OURS = [name for name, spec in MODELS.items() if spec.batches and not spec.learner]
SETTINGS = Settings(layers=3, hidden=8, heads=2, dropout=0.0, batch_size=16, fanout="-1")


class Spreading(torch.nn.Module):
    """Reaches further than its layers say."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear, self.spread = torch.nn.Linear(in_channels, out_channels), APPNP(4, 0.1)

    def forward(self, x, edge_index):
        return self.spread(self.linear(x), edge_index)


class Pooling(Spreading):
    def forward(self, x, edge_index):
        return self.linear(x - x.mean(0))


def problem_of(directed=False, sparse=False, **more):
    """Thin enough that a neighbourhood is a small part, with a hub and isolated nodes."""
    rng, nodes = np.random.default_rng(0), 900
    arcs = np.vstack([rng.integers(nodes - 20, size=(600, 2)), np.column_stack([np.arange(1, 40), np.zeros(39, int)])])
    x = rng.standard_normal((nodes, 12)) * (rng.random((nodes, 12)) < (0.08 if sparse else 1))
    graph = make_graph(arcs, rng.integers(3, size=nodes), features=sp.csr_array(x) if sparse else x)
    return Problem(graph, graph.features, directed, **more)


@pytest.mark.parametrize("model", [*OURS, GraphSAGE, GCN, GAT, Spreading])
@pytest.mark.parametrize("form", [{}, {"directed": True, "sparse": True}, {"sparse": True, "standardise": True}])
def test_chunks_give_the_full_batch_logits(model, form, monkeypatch):
    monkeypatch.setattr(chunks, "ARCS", 2000)
    spec, problem, rows = find_model(model), problem_of(**form), np.arange(0, 900, 7)
    network = spec.make(12, 3, SETTINGS).eval()
    found = chunked_logits(network, spec, problem, rows, 16)
    assert "x" not in vars(problem) and "plain" not in vars(problem)  # the whole graph never went to the device
    torch.testing.assert_close(found, Forward(network, problem, spec.uses_graph)()[rows].detach(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("model", "degrees"), [(GCN, True), (GraphSAGE, False)])
def test_a_relu_does_not_hide_that_a_model_reads_degrees(model, degrees):
    spec = find_model(model)
    torch.manual_seed(202)  # with these weights, the end of a GCN's reach is silent for some features
    assert reach_of(spec.make(12, 3, SETTINGS), spec, problem_of()) == Reach(3, degrees)


@pytest.mark.parametrize(("model", "paths"), [("mlp", 0), ("gcn", 1), (GCN, 3)])
def test_a_run_finds_its_reach_once(model, paths, monkeypatch):
    spec = find_model(model)
    monkeypatch.setattr(batches, "path_like", probe := Mock(wraps=batches.path_like))
    trainer = BatchTrainer(spec.make(12, 3, SETTINGS), problem_of().stages(0), replace(SETTINGS, batch_size=300), spec)
    for _ in range(3):
        trainer.epoch()
    assert probe.call_count == paths  # one for the hops, and two for the degrees of a user's model


def test_weights_that_start_at_zero_do_not_hide_that_a_model_reads_degrees():
    spec = find_model(Spreading)
    network = spec.make(12, 3, SETTINGS)
    for parameter in network.parameters():
        torch.nn.init.zeros_(parameter)
    trainer = BatchTrainer(network, problem_of().stages(0), replace(SETTINGS, batch_size=300), spec)
    trainer.epoch()
    assert trainer.reach == Reach(4, degrees=True)


def test_sums_kept_in_bfloat16_are_rounded_only_once():
    exact, short, rows = problem_of(), problem_of(precision="bfloat16"), np.arange(0, 900, 7)
    for hops in (1, 3):
        wanted, found = (chunks.PrecomputedRows(each, rows).powers(each.rows(rows), hops) for each in (exact, short))
        assert torch.equal(torch.stack(wanted).bfloat16(), torch.stack(found))
    assert [power.dtype for power in short.cache["powers"]] == [torch.bfloat16] * 6


GROWTH = """
import psutil, torch  # before hetnb, as in a notebook
import hetnb
from hetnb.models.problem import Problem
from hetnb.models.settings import Settings
from hetnb.training.hardware import choose_precision
from hetnb.training.train import train

torch.set_num_threads(1)
graph = hetnb.csbm3h(0.5, 1, 0, nodes=6000, width=32)
problem = Problem(graph, graph.features, precision=choose_precision("auto", torch.device("cpu")))
for seed, size in enumerate([256, 64, 96, 128]):
    train("gat_sep", problem, Settings(layers=2, hidden=16, epochs=1, batch_size=size, fanout="5x5"), 0, seed)
    print(psutil.Process().memory_info().rss)
"""


def test_a_process_does_not_grow_with_the_shapes_of_its_batches():
    fresh = {name: value for name, value in os.environ.items() if not name.endswith("CACHE_CAPACITY")}
    first, *_, last = map(int, subprocess.check_output([sys.executable, "-c", GROWTH], env=fresh).split())
    assert last - first < 50 * 2**20


@pytest.mark.parametrize("model", [*OURS, GraphSAGE, GAT])
@pytest.mark.parametrize("form", [{}, {"directed": True, "sparse": True}])
def test_a_sample_of_all_neighbours_gives_the_full_batch_gradients(model, form):
    spec, problem, batch = find_model(model), problem_of(**form), np.array([5, 0, 899, 311, 42])
    network = spec.make(12, 3, SETTINGS)
    trainer = BatchTrainer(network, problem.stages(0), SETTINGS, spec)
    network.eval()
    both = trainer.sampled_logits(batch), Forward(network, problem, spec.uses_graph)()[batch]
    torch.testing.assert_close(*both, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(logits.square().sum(), list(network.parameters())) for logits in both]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["symmetric", "symmetric_loops", "mean", "mean_loops"])
def test_a_sampled_sum_is_unbiased(name):
    problem = problem_of()
    sampler, x, sums = Sampler(problem.adjacency.matrix, [3], np.random.default_rng(0)), problem.x.abs(), []
    for _ in range(400):
        sample = sampler(np.array([0]))
        assert len(sample.nodes) == len(set(sample.nodes)) == 4
        sums.append(SampledAdjacency(sample, sampler.degrees, problem.device).aggregate(name, x[sample.nodes]))
    torch.testing.assert_close(torch.cat(sums).mean(0), problem.adjacency.aggregate(name, x)[0], atol=0, rtol=0.1)


@pytest.fixture(scope="module")
def graph():
    return hetnb.csbm3h(0.9, 1, 0, nodes=900, width=3)


def test_batches_learn_repeat_and_resume(graph, tmp_path):
    def run(folder, **options):
        models = ["mlp", "sage", "gcn_sep", "fsgnn", GraphSAGE, "trees"]
        return hetnb.run_grid(graph, "native", models, splits=1, results=tmp_path / folder, layers=2, **options)

    sampled = {"batch_size": 128, "fanout": "5,5", "epochs": 12}
    first, again, whole = run("a", **sampled), run("b", **sampled), run("c")
    assert first.macro_f1.tolist() == again.macro_f1.tolist() and first.key.tolist() == again.key.tolist()
    assert run("a", **sampled).seconds.tolist() == first.seconds.tolist()
    assert (first.macro_f1 > whole.macro_f1 - 0.06).all()
    assert first.options.str.contains("batch_size=128,fanout=5x5").tolist() == [True] * 5 + [False]


def test_a_model_trained_in_batches_is_saved_as_measured(graph, tmp_path):
    options = {"batch_size": 128, "epochs": 3, "inductive": True, "precision": "bfloat16"}
    run = hetnb.run_grid(graph, "native", "gat_sep", splits=1, results=tmp_path / "runs", **options)
    hetnb.fit(graph, "native", "gat_sep", **options).save(tmp_path / "model")
    guess = hetnb.load_predictor(tmp_path / "model").predict(graph)["class"].astype(int).to_numpy()
    test = graph.splits.nodes(0)[2]
    assert (guess[test] == graph.labels[test]).mean() == pytest.approx(run.accuracy[0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("polynormer", "needs the whole graph"),
        (Pooling, "reads nodes at any distance"),
        (partial(GCN, cached=True), "cached=False"),
    ],
)
def test_a_model_that_cannot_use_batches_says_why(graph, tmp_path, model, message):
    with pytest.raises(HetnbError, match=message):
        hetnb.run_grid(graph, "native", model, splits=1, results=tmp_path, batch_size=64)


def test_fanout_is_read_as_people_write_it():
    for given in ("10,10,all", [10, 10, -1], "[10, 10, -1]"):
        assert read_options(fanout=given).overrides == {"batch_size": 1024, "fanout": "10x10x-1"}
    for bad in ("0", "2.5", "ten", ""):
        with pytest.raises(HetnbError, match="fanout"):
            read_options(fanout=bad)


def test_a_plain_run_refuses_and_names_the_flag():
    problem, whole = problem_of(), Settings(hidden=512, layers=3)
    need = sum(learner_of(MODELS["sage"]).memory(problem, whole).values())
    with pytest.raises(HetnbError, match="--batch-size"):
        check_memory(MODELS["sage"], problem, whole, need - 1)
    with pytest.raises(HetnbError, match="Lower --batch-size or --fanout"):
        check_memory(MODELS["sage"], problem, replace(whole, batch_size=64, fanout="5"), 1000)


def test_a_study_turns_to_batches_and_says_so(graph, tmp_path, monkeypatch):
    def memory(self, problem, settings):
        return {"activations": 2**50 * (self.spec.uses_graph and not settings.batch_size)}

    monkeypatch.setattr(GradientDescent, "memory", memory)
    result = hetnb.run_study(graph, tmp_path, "native", "sage,h2gcn", splits=3, trials=1, workers=1, epochs=8)
    assert result["search"]["in_batches"] == ["sage"] and result["graph_helps"] == "yes"
    assert [row["model"] for row in result["search"]["skipped"]] == ["h2gcn"]
    assert "were trained in batches" in (tmp_path / "index.html").read_text()
    assert len(hetnb.load_predictor(tmp_path / "model").predict(graph)) == graph.num_nodes


def test_a_study_of_a_large_graph_economises_and_says_so(graph, tmp_path, monkeypatch):
    monkeypatch.setattr(type(graph), "is_large", True)
    result = hetnb.run_study(graph, tmp_path, "native", "trees_graph@rows=300,label_propagation,sage", trials=1)
    runs = hetnb.read_runs(tmp_path / "runs.csv").groupby("model").options.first()
    assert (result["splits"], result["seeds"], result["graph_helps"]) == (4, 1, "yes")
    assert set(result["search"]["in_batches"]) == {"mlp", "sage"} and "a sample of 300" in result["cautions"][0]
    assert "rows=150000" in runs["trees"] and "hops=2" in runs["label_propagation"]


def test_trees_learn_from_as_many_rows_as_asked(graph):
    model = find_model("trees")
    fitted = learner_of(model).fit(Problem(graph, graph.features), 0, Settings(options=(("rows", 100),)), 0, int)
    assert fitted.booster.dump_model()["tree_info"][0]["tree_structure"]["internal_count"] == 100


def test_the_limit_on_addresses_counts_what_the_process_holds(monkeypatch):
    limit = psutil.Process().memory_info().vms + 2**30
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (limit, limit))
    assert total_memory(torch.device("cpu")) == pytest.approx(2**30, rel=0.1)
