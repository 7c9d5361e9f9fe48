"""The first paper's eight models in ordinary PyG layers: the baseline for speed and the reference for the tests."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCN2Conv, GCNConv, MessagePassing, SAGEConv, SimpleConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_scipy_sparse_matrix, to_torch_csr_tensor

from hetnb.models.spec import ModelConfig


class Layer(nn.Module):
    """A convolution, a linear map of the node's own state, or their sum."""

    def __init__(self, conv: nn.Module | None, own: nn.Module | None) -> None:
        super().__init__()
        self.conv, self.own = conv, own

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        if self.conv is None:
            assert self.own is not None
            return self.own(x)
        return self.conv(x, graph) if self.own is None else self.conv(x, graph) + self.own(x)


def _layer(name: str, inputs: int, outputs: int, heads: int, last: bool, rate: float, cached: bool) -> Layer:
    sep = name.endswith("_sep")
    if name == "mlp" or (name == "gcn" and last):
        return Layer(None, nn.Linear(inputs, outputs))
    if name == "sage":
        conv = SAGEConv(inputs, outputs)
    elif name.startswith("gcn"):
        conv = GCNConv(inputs, outputs, add_self_loops=not sep, cached=cached)
    else:
        width = outputs if last else outputs // heads
        conv = GATConv(inputs, width, heads, concat=not last, dropout=rate, add_self_loops=not sep)
    return Layer(conv, nn.Linear(inputs, outputs) if sep else None)


class Stack(nn.Module):
    def __init__(self, name: str, config: ModelConfig, cached: bool) -> None:
        super().__init__()
        self.name, self.rate = name, config.dropout
        width = config.hidden * (config.heads if name.startswith("gat") else 1)
        widths = [config.in_channels] + [width] * (config.layers - (name != "gcn"))
        self.blocks = nn.ModuleList(
            _layer(name, a, b, config.heads, False, self.rate, cached) for a, b in pairwise(widths)
        )
        self.norms = nn.ModuleList((nn.BatchNorm1d if "gcn" in name else nn.LayerNorm)(width) for _ in self.blocks)
        heads = config.heads if config.layers == 1 else 1
        self.last = _layer(name, widths[-1], config.out_channels, heads, True, self.rate, cached)

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        if self.name.startswith("gat"):
            x = F.dropout(x, self.rate, self.training)
        for block, norm in zip(self.blocks, self.norms, strict=True):
            h = F.dropout(norm(block(x, graph)).relu(), self.rate, self.training)
            x = x + h if self.name in ("gcn", "gat") and x.shape == h.shape else h
        return self.last(x, graph)


class H2GCN(nn.Module):
    """Two hops. Both neighbourhoods are found and normalised once, outside the timed epochs."""

    def __init__(self, config: ModelConfig, edge_index: Tensor, nodes: int, sparse: bool) -> None:
        super().__init__()
        self.rate, self.conv = config.dropout, SimpleConv()
        self.embed, self.head = (
            nn.Linear(config.in_channels, config.hidden),
            nn.Linear(3 * config.hidden, config.out_channels),
        )
        one = to_scipy_sparse_matrix(edge_index, num_nodes=nodes).tocsr().astype(bool)
        source, target = map(torch.from_numpy, ((one @ one) > one).nonzero())
        two = torch.stack([source, target])[:, source != target].long()
        self.rings = [gcn_norm(ring, num_nodes=nodes, add_self_loops=False) for ring in (edge_index, two)]
        if sparse:
            self.rings = [(to_torch_csr_tensor(ring.flip(0), weights, nodes),) for ring, weights in self.rings]

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        h = F.dropout(self.embed(x).relu(), self.rate, self.training)
        joined = torch.cat([h, *(self.conv(h, *ring) for ring in self.rings)], dim=1)
        return self.head(F.dropout(joined, self.rate, self.training))


class GCNII(nn.Module):
    def __init__(self, config: ModelConfig, cached: bool) -> None:
        super().__init__()
        self.rate = config.dropout
        self.embed, self.head = (
            nn.Linear(config.in_channels, config.hidden),
            nn.Linear(config.hidden, config.out_channels),
        )
        self.convs = nn.ModuleList(
            GCN2Conv(config.hidden, 0.1, 0.5, n + 1, cached=cached) for n in range(config.layers)
        )

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        h = initial = self.embed(x).relu()
        for conv in self.convs:
            h = conv(F.dropout(h, self.rate, self.training), initial, graph).relu()
            h = F.dropout(h, self.rate, self.training)
        return self.head(h)


def aggregate_in_float32(model: nn.Module) -> None:
    """Take the sparse products out of autocast, since PyTorch has none for bfloat16 on a CPU."""

    @torch.autocast("cpu", enabled=False)
    def exact(aggregate: Callable[..., Tensor], adj_t: Tensor, x: Tensor | tuple[Tensor, Tensor]) -> Tensor:
        return aggregate(adj_t, x.float() if isinstance(x, Tensor) else (x[0].float(), None))

    for layer in model.modules():
        if isinstance(layer, MessagePassing):
            layer.__dict__["message_and_aggregate"] = partial(exact, layer.message_and_aggregate)


def pyg_model(
    name: str, config: ModelConfig, edge_index: Tensor, nodes: int, cached: bool = False, sparse: bool = False
) -> tuple[nn.Module, Tensor]:
    """The model, and the graph to call it with: `edge_index`, or a sparse adjacency where the layers gain by one."""
    graph = edge_index
    if sparse and not name.startswith("gat"):
        graph = to_torch_csr_tensor(edge_index.flip(0), size=nodes)
    if name == "h2gcn":
        return H2GCN(config, edge_index, nodes, sparse), graph
    return GCNII(config, cached) if name == "gcnii" else Stack(name, config, cached), graph
