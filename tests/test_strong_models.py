"""The strong baselines against PyG's layers or their dense formulas, in outputs and gradients."""

import pytest
import torch
import torch.nn.functional as F
from test_models import NODES, awkward_graph, close, share_weights, twins
from torch_geometric.nn import GATConv, SAGEConv, TransformerConv
from torch_geometric.utils import add_self_loops

from hetnb.models.operators.adjacency import Adjacency
from hetnb.models.operators.primitives import arc_dots, row_softmax, weighted_sum
from hetnb.models.registry import build_model
from hetnb.models.spec import MODELS

EDGES, EYE = awkward_graph(3), torch.eye(NODES)
A = torch.zeros(NODES, NODES).index_put_((EDGES[1], EDGES[0]), torch.tensor(1.0))


def symmetric(a):
    scale = a.sum(1).rsqrt().nan_to_num(posinf=0)
    return scale[:, None] * a * scale


def lin(layer, h):
    return h @ layer.weight + (0 if layer.bias is None else layer.bias)


def attend(scores, values, mask):
    """scores (heads, target, source); values (nodes, heads, width)."""
    weights = scores.masked_fill(mask == 0, -1e30).softmax(-1) * mask
    return torch.einsum("hij,jhd->ihd", weights, values).flatten(1)


def gat(block, h):
    z = (h @ block.attention.weight).unflatten(1, (block.attention.heads, -1))
    source, target = ((z * a).sum(-1).T for a in (block.attention.source, block.attention.target))
    scores = F.leaky_relu(target[:, :, None] + source[:, None], 0.2)
    return attend(scores, z, A + EYE) + block.attention.bias + lin(block.ego, h)


def gprgnn(m, x):
    h = lin(m.head, lin(m.embed, x).relu())
    return sum(gamma * symmetric(A + EYE).matrix_power(k) @ h for k, gamma in enumerate(m.gamma))


def fagcn(m, x):
    h = start = lin(m.embed, x).relu()
    for gate in m.gates:
        scores = lin(gate, h)
        h = 0.3 * start + ((scores[:, :1] + scores[:, 1]).tanh() * symmetric(A)) @ h
    return lin(m.head, h)


def acm_gcn(m, h):
    p = (A + EYE) / (A + EYE).sum(1, keepdim=True)
    for layer in (m.first, m.last):
        parts = [(f @ h @ w).relu() for f, w in zip((p, EYE - p, EYE), layer.weight.chunk(3, 1), strict=True)]
        parts = torch.stack(parts, dim=1)
        weights = ((parts * layer.scores).sum(-1).sigmoid() @ layer.mixing / 3).softmax(1)
        h = 3 * (weights[..., None] * parts).sum(1)
    return h


def fsgnn(m, x):
    filters = [EYE, *(symmetric(a).matrix_power(k) for a in (A, A + EYE) for k in (1, 2))]
    maps = zip(filters, m.embed.weight.chunk(5, 1), m.embed.bias.chunk(5), m.choice.softmax(0), strict=True)
    return lin(m.head, torch.cat([t * F.normalize(f @ x @ w + b) for f, w, b, t in maps], dim=1).relu())


def linkx(m, x):
    a, f = lin(m.links, A.T), lin(m.embed, x)
    h = (lin(m.join, torch.cat([a, f], 1)) + a + f).relu()
    return lin(m.head, m.norms[0](lin(m.blocks[0], h).relu()))


def gt_sep(m, x):
    h = F.gelu(lin(m.embed, x))
    for b in m.blocks:
        n = b.norm(h)
        q, k, v = (lin(layer, n).unflatten(1, (2, 4)) for layer in (b.query, b.key, b.value))
        h = h + lin(b.join, torch.cat([n, attend(torch.einsum("ihd,jhd->hij", k, q) / 2, v, A)], 1))
        h = h + lin(b.outer, F.gelu(lin(b.inner, b.second_norm(h))))
    return m.head(h)


def polynormer(m, x):
    h, z = lin(m.embed, x), 0
    for b in m.near:
        u, beta = gat(b.conv, h).relu(), b.beta.sigmoid()
        z = z + (h := (1 - beta) * b.norm(lin(b.gate, h).relu() * u) + beta * u)
    h = m.norm(z)
    for b in m.far:
        k, v = lin(b.key, h).sigmoid().unflatten(1, (2, 4)), lin(b.value, h).unflatten(1, (2, 4))
        heard = attend(torch.einsum("ihd,jhd->hij", k, k).log(), v, torch.ones_like(A))
        h = lin(m.outer, b.norm(heard) * (lin(b.gate, h) + b.beta.sigmoid())).relu()
    return lin(m.head, z) + lin(m.far_head, h)


def gat_tuned(m, x):
    h = lin(m.embed, x)
    for block, norm in zip(m.convs, m.norms, strict=True):
        h = norm(gat(block, h)).relu()
    return lin(m.head, h)


@pytest.mark.parametrize("formula", [gprgnn, fagcn, acm_gcn, fsgnn, linkx, gt_sep, polynormer, gat_tuned])
def test_a_model_equals_its_dense_formula(formula):
    torch.manual_seed(0)
    name = formula.__name__ + "@warm_up=0@global_layers=2" * (formula is polynormer)
    model, x = build_model(name, 5, 3, layers=2, hidden=8, heads=2, dropout=0, nodes=NODES), torch.randn(NODES, 5)
    model.hop_rate, weights = 0, list(model.parameters())
    for weight in weights:
        weight.data += 0.1 * torch.randn_like(weight)
    outputs = model(x, EDGES), formula(model, x)
    close(*outputs)
    close(*(torch.autograd.grad(output.square().mean(), weights) for output in outputs))


def test_the_tuned_blocks_equal_pygs_layers():
    x, adjacency = torch.randn(NODES, 8), Adjacency(EDGES, NODES)
    sage, block = (build_model(name, 5, 3, hidden=8).convs[0] for name in ("sage_tuned", "gat_tuned"))
    share_weights([*twins(sage, their_sage := SAGEConv(8, 8)), *twins(block.attention, their_gat := GATConv(8, 8))])
    close(sage(x, adjacency), their_sage(x, add_self_loops(EDGES, num_nodes=NODES)[0]))
    close(block(x, adjacency), their_gat(x, EDGES) + block.ego(x))


def test_dot_attention_equals_pygs():
    x, theirs = torch.randn(NODES, 5), TransformerConv(5, 4, heads=2, root_weight=False)
    q, k, v = (layer(x).unflatten(1, (2, 4)) for layer in (theirs.lin_query, theirs.lin_key, theirs.lin_value))
    pattern = Adjacency(EDGES, NODES)["sum"].pattern
    close(weighted_sum(pattern, row_softmax(pattern, arc_dots(pattern, q, k) / 2), v).flatten(1), theirs(x, EDGES))


def test_polynormers_global_layers_wait_for_the_warm_up():
    model, x = build_model("polynormer@warm_up=2", 5, 3, hidden=8, heads=2), torch.randn(NODES, 5)
    used = [torch.autograd.grad(model(x, EDGES).sum(), model.far_head.weight)[0].any().item() for _ in range(3)]
    assert used == [False, False, True]


def test_the_spaces_reach_the_published_depths_and_gamma_has_no_decay():
    assert all(max(MODELS[f"{name}_tuned"].search_space["layers"]) == 15 for name in ("gcn", "sage", "gat"))
    model = build_model("gprgnn", 5, 3)
    assert model.parameter_groups()[1] == {"params": [model.gamma], "weight_decay": 0}
