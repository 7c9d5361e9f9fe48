"""A GPU against the CPU. `make test-gpu` runs these, and fails where there is no GPU."""

import copy
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

import hetnb
from hetnb.data.example import write_example
from hetnb.models.problem import Problem
from hetnb.models.registry import MODELS
from hetnb.models.settings import Settings
from hetnb.training.loop import Forward

pytestmark = pytest.mark.gpu
DEVICE = os.environ.get("HETNB_TEST_DEVICE", "cuda")  # `cpu` checks the tests themselves
NETWORKS = [name for name, spec in MODELS.items() if not spec.learner]


@pytest.fixture(scope="module", autouse=True)
def graph():
    if DEVICE != "cpu" and not torch.cuda.is_available():
        pytest.exit(f"No GPU: PyTorch {torch.__version__} sees none, so nothing was tested.", returncode=1)
    return hetnb.csbm3h(0.8, 0.9, 0.0, nodes=300, width=16)


def outputs_and_gradients(model, problem):
    model = copy.deepcopy(model).to(problem.device)
    logits = Forward(model, problem)()
    logits.square().mean().backward()
    return logits.detach().flatten().cpu(), torch.cat([weight.grad.flatten() for weight in model.parameters()]).cpu()


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("sparse", [False, True])
def test_outputs_and_gradients_equal_the_cpus(graph, name, precision, sparse):
    torch.manual_seed(0)
    x = graph.features * (graph.features > 1.5) if sparse else graph.features
    model = MODELS[name].make(16, graph.num_classes, Settings(hidden=16, heads=2, dropout=0), graph.num_nodes)
    found = outputs_and_gradients(model, Problem(graph, x, precision=precision, device=DEVICE))
    for ours, expected in zip(found, outputs_and_gradients(model, Problem(graph, x)), strict=True):
        if precision == "float32":
            torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-3)
        assert F.cosine_similarity(ours, expected, dim=0) > 0.98


def test_runs_repeat_alone_and_in_workers(graph, tmp_path):
    options = {"splits": 1, "epochs": 20, "device": DEVICE, "precision": "float32"}
    first, again, shared = (
        hetnb.run_grid(graph, "native", NETWORKS, results=tmp_path / str(at), workers=workers, **options)
        for at, workers in enumerate([1, 1, 2])
    )
    assert len(first) == len(NETWORKS)
    for other in (again, shared):
        pd.testing.assert_frame_equal(first.drop(columns="seconds"), other.drop(columns="seconds"))


def test_an_encoder_agrees_with_the_cpu(tmp_path, monkeypatch):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "of", "rome"]
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)}).save_pretrained(tmp_path / "bert")
    transformers.BertModel(transformers.BertConfig(vocab_size=8, **sizes)).save_pretrained(tmp_path / "bert")
    found = []
    for at, device in enumerate([DEVICE, "cpu"]):
        monkeypatch.setenv("HETNB_CACHE", str(tmp_path / str(at)))
        found.append(hetnb.encode(hetnb.load("sample"), f"hf:{tmp_path}/bert", device))
    np.testing.assert_allclose(*found, atol=1e-3)


def test_a_study_and_a_predictor_that_moves_to_the_cpu(tmp_path):
    write_example(tmp_path)
    options = {"device": DEVICE, "splits": 5, "trials": 1, "workers": 1, "precision": "float32"}
    assert (
        hetnb.run_study(tmp_path / "customers", tmp_path / "study", model="sage", **options)["best"]["model"] == "sage"
    )
    command = ["predict", tmp_path / "study", tmp_path / "customers", "-o", tmp_path / "scores.csv"]
    program = [sys.executable, "-c", "from hetnb.cli.main import main; exit(main())"]
    subprocess.run([*program, *command], check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    here, there = (pd.read_csv(tmp_path / name) for name in ("scores.csv", "study/predictions.csv"))
    np.testing.assert_allclose(here.p_churned, there.p_churned, atol=1e-3)
