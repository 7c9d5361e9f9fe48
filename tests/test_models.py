"""Our models against PyG's layers with the same weights, and the tuned operators against the portable ones."""

import copy

import numpy as np
import pytest
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch_geometric.nn import DirGNNConv, GATConv, GCNConv, SAGEConv

from benchmarks.pyg_models import pyg_model
from hetnb.core.errors import HetnbError
from hetnb.models.networks.layers import Linear
from hetnb.models.operators import kernels, primitives
from hetnb.models.operators.adjacency import Adjacency
from hetnb.models.operators.primitives import drop_input, dropout
from hetnb.models.operators.sparse import Sparse
from hetnb.models.registry import build_model
from hetnb.models.spec import MODELS, ModelConfig
from hetnb.papers.maji.settings import PAPER_MODELS

NODES = 40
NETWORKS = [name for name, spec in MODELS.items() if not spec.learner]


def awkward_graph(seed):
    """One-way arcs, a hub that hears from many nodes, a hub that speaks to many, and three isolated nodes."""
    rng = np.random.default_rng(seed)
    adjacency = rng.random((NODES, NODES)) < 0.04
    adjacency[0] = rng.random(NODES) < 0.6
    adjacency[:, 1] = rng.random(NODES) < 0.6
    adjacency[-3:] = adjacency[:, -3:] = False
    np.fill_diagonal(adjacency, False)
    return torch.tensor(np.array(adjacency.nonzero()))


def twins(ours, theirs):
    """Pairs of (our parameter, theirs, whether theirs is transposed)."""
    if isinstance(theirs, GCNConv | GATConv):
        yield from [(ours.weight, theirs.lin.weight, True), (ours.bias, theirs.bias, False)]
        if isinstance(theirs, GATConv):
            yield from [(ours.source, theirs.att_src, False), (ours.target, theirs.att_dst, False)]
    elif isinstance(theirs, SAGEConv):
        yield from twins(ours, theirs.lin_l)
        if theirs.root_weight:
            yield from twins(ours.ego, theirs.lin_r)
    else:
        yield ours.weight, theirs.weight, theirs.weight.ndim == 2
        if theirs.bias is not None:
            yield ours.bias, theirs.bias, False


def model_twins(name, ours, theirs):
    if name in ("h2gcn", "gcnii"):
        yield from [*twins(ours.embed, theirs.embed), *twins(ours.head, theirs.head)]
        if name == "gcnii":
            yield from ((w, conv.weight1, False) for w, conv in zip(ours.weights, theirs.convs, strict=True))
        return
    for mine, layer in zip(ours.convs, [*theirs.blocks, theirs.last], strict=True):
        if layer.conv is not None:
            yield from twins(mine, layer.conv)
        if layer.own is not None:
            yield from twins(mine if isinstance(mine, Linear) else mine.ego, layer.own)
    for mine, norm in zip(ours.norms, theirs.norms, strict=True):
        yield from twins(mine, norm)


def share_weights(pairs):
    for mine, other, transposed in pairs:
        mine.data += 0.1 * torch.randn_like(mine)  # so that no bias is zero
        other.data = (mine.data.T if transposed else mine.data).reshape(other.shape).clone()


def close(a, b, tolerance=2e-4):
    torch.testing.assert_close(a, b, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", PAPER_MODELS)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 999),
    layers=st.integers(1, 4),
    heads=st.sampled_from([1, 4]),
    inputs=st.sampled_from([5, 8, 32]),
)
def test_outputs_and_gradients_equal_pyg(name, seed, layers, heads, inputs):
    torch.manual_seed(seed)
    edge_index, x, labels = awkward_graph(seed), torch.randn(NODES, inputs), torch.arange(NODES) % 3
    shape = ModelConfig(inputs, 3, 2 if name == "h2gcn" else layers, 8, heads, 0.0)
    ours, (theirs, _) = MODELS[name].build(shape), pyg_model(name, shape, edge_index, NODES)
    pairs = list(model_twins(name, ours, theirs))
    assert len(pairs) == len(list(ours.parameters())) == len(list(theirs.parameters()))
    share_weights(pairs)

    outputs = [model(x, edge_index) for model in (ours, theirs)]
    close(*outputs)
    sum(F.cross_entropy(output, labels) for output in outputs).backward()
    for mine, other, transposed in pairs:
        close(mine.grad, (other.grad.T if transposed else other.grad).reshape(mine.shape))
    close(ours.eval()(x, edge_index), theirs.eval()(x, edge_index))


@pytest.mark.parametrize("name", ["gcn_sep", "sage", "h2gcn", "gcnii"])
def test_the_sparse_peer_is_the_same_model(name):
    edge_index, x, shape = awkward_graph(0), torch.randn(NODES, 5), ModelConfig(5, 3, 2, 8, 1, 0.0)
    both_ways = torch.cat([edge_index, edge_index.flip(0)], dim=1).unique(dim=1)
    plain, graph = pyg_model(name, shape, both_ways, NODES)
    tuned, adjacency = pyg_model(name, shape, both_ways, NODES, cached=True, sparse=True)
    tuned.load_state_dict(plain.state_dict())
    close(plain(x, graph), tuned(x, adjacency))


def test_dir_sage_layer_equals_pyg():
    edge_index, x = awkward_graph(0), torch.randn(NODES, 5)
    ours, theirs = build_model("dir_sage", 5, 3, hidden=8).convs[0], DirGNNConv(SAGEConv(5, 8))
    theirs.conv_in.root_weight = theirs.conv_out.root_weight = False
    share_weights(
        [*twins(ours.incoming, theirs.conv_in), *twins(ours.outgoing, theirs.conv_out), *twins(ours.ego, theirs.lin)]
    )
    close(ours(x, Adjacency(edge_index, NODES)), theirs(x, edge_index))


@pytest.mark.parametrize("name", ["res_mlp", "res_gcn", "res_sage", "gcn_tuned"])
def test_further_models_equal_their_dense_formula(name):
    edge_index, x = awkward_graph(1), torch.randn(NODES, 5)
    model = build_model(name, 5, 3, layers=2, hidden=8).eval()
    a = torch.zeros(NODES, NODES).index_put_((edge_index[1], edge_index[0]), torch.tensor(1.0))
    scale = (a.sum(1) + 1).rsqrt()
    gcn = scale[:, None] * (a + torch.eye(NODES)) * scale
    p = {"res_mlp": torch.eye(NODES), "res_sage": a / a.sum(1, keepdim=True).clamp(min=1)}.get(name, gcn)

    def affine(layer, h):
        return h @ layer.weight + layer.bias

    h = affine(model.embed, x)
    if name == "gcn_tuned":
        for conv, norm in zip(model.convs, model.norms, strict=True):
            h = norm(affine(conv, p @ h) + affine(conv.ego, h)).relu()
    else:
        h = F.gelu(h)
        for mix, out in zip(model.mixes, model.outs, strict=True):
            z = F.layer_norm(h, [8])
            h = h + affine(out, F.gelu(affine(mix, p @ z) + (z @ mix.ego.weight if name == "res_sage" else 0)))
    close(model(x, edge_index), model.head(h))


def logits_and_gradients(model, x, edge_index):
    model = copy.deepcopy(model).to(torch.float64 if x.dtype == torch.float64 else torch.float32)
    logits = model(x, edge_index)
    logits.float().square().mean().backward()
    return torch.cat([logits.float().flatten(), *(p.grad.float().flatten() for p in model.parameters())])


@pytest.mark.parametrize("name", NETWORKS)
def test_every_path_gives_the_same_result(name, monkeypatch):
    torch.manual_seed(0)
    edge_index, x = awkward_graph(2), torch.randn(NODES, 16) * (torch.rand(NODES, 16) < 0.3)
    model = build_model(name, 16, 3, layers=3, hidden=16, heads=2, dropout=0, nodes=NODES)
    expected = logits_and_gradients(model, x, edge_index)

    close(logits_and_gradients(model, Sparse.from_scipy(x.numpy()), edge_index), expected)
    loops_and_repeats = torch.cat([edge_index, edge_index[:, :9], torch.arange(5).expand(2, 5)], dim=1)
    assert torch.equal(logits_and_gradients(model, x, loops_and_repeats), expected)
    assert F.cosine_similarity(logits_and_gradients(model, x.bfloat16(), edge_index), expected, dim=0) > 0.995

    adjacency, rows = Adjacency(edge_index, NODES), torch.tensor([39, 0, 7])
    close(model.later_layers(x, model.first_layer(x, adjacency), adjacency, rows), model(x, edge_index)[rows])

    if torch.backends.mkldnn.is_available():
        monkeypatch.setattr(primitives, "prefers_onednn", lambda: True)
        close(logits_and_gradients(model, x, edge_index), expected)
    monkeypatch.setattr(kernels, "KERNEL_TYPES", ())  # the path that CUDA takes
    close(logits_and_gradients(model, x, edge_index), expected)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_graph_without_edges_trains(name):
    model = build_model(name, 4, 2, hidden=8, heads=2, nodes=6)
    assert logits_and_gradients(model, torch.randn(6, 4), torch.empty(2, 0, dtype=torch.long)).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rate", [0.1, 0.36, 0.5])
def test_dropout_keeps_its_rate_and_scale_and_has_no_pattern(rate, dtype):
    torch.manual_seed(0)
    x = torch.ones(2000, 250, dtype=dtype, requires_grad=True)
    first, second = dropout(x, rate, True), dropout(x, rate, True)
    assert first.unique().tolist() == [0, torch.tensor(1 / (1 - rate), dtype=dtype).item()]
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    kept = (first > 0).float()
    assert abs(kept.mean() - (1 - rate)) < 0.003
    for other in ((second > 0).float(), kept.roll(1, 0), kept.roll(1, 1)):
        assert abs(np.corrcoef(kept.flatten(), other.flatten())[0, 1]) < 0.006
    for axis in (0, 1):  # rows and columns vary as binomials do
        assert 0.75 < kept.sum(axis).var() / (kept.shape[axis] * rate * (1 - rate)) < 1.25
    assert torch.equal(dropout(x, rate, False), x)


def test_dropout_lets_nan_through():
    assert dropout(torch.full((4, 50), torch.nan), 0.5, True, relu=True).isnan().any()


def test_sparse_input_dropout():
    torch.manual_seed(0)
    dropped = drop_input(Sparse.from_scipy(sp.eye_array(5000)), 0.2, True).values
    assert dropped.unique().tolist() == [0, 1.25] and abs(dropped.mean() - 1) < 0.03


def test_attention_makes_no_tensor_of_edges_by_width():
    edge_index = torch.ones(60, 60).nonzero().T
    model, sizes = build_model("gat_sep", 4, 3, layers=3, hidden=32, heads=2), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        model(torch.randn(60, 4), edge_index)
    assert max(sizes) <= 2 * edge_index.shape[1]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("gat-sepp", {}, "Did you mean 'gat_sep'"),
        ("gcn", {"layers": 0}, "layers must be"),
        ("gcn", {"dropout": 1}, "dropout must be"),
        ("res_gat", {"hidden": 10, "heads": 4}, "no multiple"),
        (nn.ReLU(), {}, "not an instance"),
        ("nowhere.py:Net", {}, "does not exist"),
    ],
)
def test_bad_models_are_refused(model, options, message):
    with pytest.raises(HetnbError, match=message):
        build_model(model, 4, 2, **options)


def test_the_estimate_of_two_hop_pairs_finds_a_rare_hub():
    leaves = torch.arange(1, 2001)
    star = torch.stack([torch.cat([leaves, 0 * leaves]), torch.cat([0 * leaves, leaves])])
    assert Adjacency(star, 500_000).estimate_pairs(2) == pytest.approx(2001 * 2000, rel=0.15)
