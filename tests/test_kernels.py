"""The kernels on lanes against plain PyTorch in float64, and our Adam against PyTorch's."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch import nn

from hetnb.core.errors import HetnbError
from hetnb.models.operators import primitives
from hetnb.models.operators.activation import activate
from hetnb.models.operators.primitives import dropout, linear
from hetnb.models.operators.sparse import Sparse
from hetnb.training.adam import Adam

WIDTHS = [1, 31, 32, 33, 64, 70]
TYPES = [torch.float32, torch.bfloat16]


def close(found, expected, dtype=torch.float32):
    tolerance = 1e-4 if dtype == torch.float32 else 2e-2
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=tolerance * expected.abs().max().item())


def with_gradients(out, inputs):
    weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return [out, *torch.autograd.grad(out, inputs, weights.to(out.dtype))]


def exact(*tensors):
    return [tensor.detach().double().requires_grad_() for tensor in tensors]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("width", WIDTHS)
def test_sparse_product(width, dtype):
    matrix = sp.random_array((50, 40), density=0.05, rng=0)  # some rows and columns are empty
    x, bias = torch.randn(40, width, dtype=dtype, requires_grad=True), torch.randn(width, requires_grad=True)
    found, twins = with_gradients(Sparse.from_scipy(matrix).affine(x, bias), [x, bias]), exact(x, bias)
    expected = with_gradients(torch.tensor(matrix.toarray()) @ twins[0] + twins[1], twins)
    for ours, theirs in zip(found, expected, strict=True):
        close(ours, theirs, dtype)


def test_a_sparse_product_refuses_too_few_rows():
    with pytest.raises(ValueError, match="5 columns"):
        Sparse.from_scipy(np.eye(5)) @ torch.ones(4, 2)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (7, 33), (32, 64), (130, 5)])
@pytest.mark.parametrize(("small", "native"), [(0, False), (0, True), (2**40, True)])
def test_linear(inputs, outputs, small, native, dtype, monkeypatch):
    monkeypatch.setattr(primitives, "SMALL_PRODUCT", small)
    monkeypatch.setattr(primitives, "prefers_onednn", lambda: True)
    monkeypatch.setattr(primitives, "has_native_bfloat16", lambda: native)
    torch.manual_seed(0)
    given = [torch.randn(2100, inputs, dtype=dtype), torch.randn(inputs, outputs), torch.randn(outputs)]
    x, weight, bias = twins = exact(*given)
    found = with_gradients(linear(*(tensor.requires_grad_() for tensor in given)), given)
    for ours, theirs in zip(found, with_gradients(x @ weight + bias, twins), strict=True):
        close(ours, theirs, dtype)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("rate", [0, 0.3])
@pytest.mark.parametrize("width", WIDTHS)
def test_activation(width, rate, dtype):
    torch.manual_seed(0)
    x, norm = (3 * torch.randn(300, width) + 5).to(dtype).requires_grad_(), nn.BatchNorm1d(width)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    twin, (wide,) = copy.deepcopy(norm).double(), exact(x)
    torch.manual_seed(1)
    found = with_gradients(activate(x, norm, rate), [x, norm.weight, norm.bias])
    torch.manual_seed(1)
    mask = dropout(torch.ones(300, width), rate, training=True)
    expected = with_gradients(twin(wide).relu() * mask, [wide, twin.weight, twin.bias])
    for ours, theirs in zip(found, expected, strict=True):
        close(ours, theirs, dtype)
    for name, theirs in twin.state_dict().items():
        close(norm.state_dict()[name], theirs.double())
    with torch.no_grad():
        close(activate(x, norm.eval(), rate), twin.eval()(wide).relu(), dtype)


def test_a_large_mean_does_not_hide_the_variance():
    x, norm = 1000 + torch.randn(5000, 3), nn.BatchNorm1d(3, momentum=1)
    activate(x, norm, 0)
    close(norm.running_var, x.double().var(0))


def test_a_seed_fixes_the_mask():
    """Stored runs were trained with this hash."""
    torch.manual_seed(0)
    seed = int(torch.randint(2**62, ()))
    key = np.uint64(seed) + np.arange(9, dtype=np.uint64)[:, None] * 0x9E3779B97F4A7C15
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9
    key = (key ^ key >> 27) * 0x94D049BB133111EB
    bits = (key >> 32).astype(np.uint32) + np.arange(70, dtype=np.uint32) * (key | 1).astype(np.uint32)
    bits = (bits ^ bits >> 16) * 0x85EBCA6B
    bits = (bits ^ bits >> 13) * 0xC2B2AE35
    torch.manual_seed(0)
    assert np.array_equal(dropout(torch.ones(9, 70), 0.3, training=True) == 0, bits < int(0.3 * 2**32))


def test_threads_change_no_result():
    x, matrix = torch.randn(1000, 40, requires_grad=True), Sparse.from_scipy(sp.random_array((900, 1000), rng=0))
    results, threads = [], torch.get_num_threads()
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            torch.manual_seed(0)
            y = dropout(activate(matrix @ x, nn.BatchNorm1d(40), 0.2), 0.2, training=True)
            results.append([*with_gradients(y, [x]), primitives._weight_gradient(x.detach(), x.detach())])
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *results))


def test_a_processor_without_wide_vectors(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "test_sparse_product or fixes_the_mask"]
    subprocess.run(command, env=environment, check=True)


@pytest.mark.parametrize("decoupled", [False, True])
def test_adam_takes_groups_as_pytorch_does(decoupled):
    def groups(model):
        return [
            {"params": model[0].parameters(), "lr": 0.3, "betas": (0.5, 0.9), "amsgrad": True},
            {"params": model[1].weight, "weight_decay": 0.0},
            {"params": model[2].parameters()},  # they get no gradient
        ]

    ours, x = nn.Sequential(*(nn.Linear(3, 3) for _ in range(3))), torch.randn(5, 3)
    theirs, kind = copy.deepcopy(ours), torch.optim.AdamW if decoupled else torch.optim.Adam
    optimisers = Adam(groups(ours), 0.1, 0.01, decoupled), kind(groups(theirs), 0.1, weight_decay=0.01, fused=True)
    for model, optimiser in zip((ours, theirs), optimisers, strict=True):
        for _ in range(4):
            optimiser.zero_grad()
            model[:2](x).square().sum().backward()
            optimiser.step()
    assert all(map(torch.equal, ours.parameters(), theirs.parameters()))
    with pytest.raises(HetnbError, match="twice"):
        Adam([ours[0].weight] * 2, 0.1, 0, decoupled)
