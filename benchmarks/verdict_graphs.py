"""Generated graphs whose right verdict is known. The simulation and the tests draw from the same kinds.

Every node has four numbers, of which two sway its label. A kind adds its edges, and perhaps something else that sways
the label: a column, which both sides of a study see, or a hidden trait, which only the edges reveal.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import expit, softmax

import hetnb

START = pd.Timestamp("2023-01-01")


@dataclass
class Drawn:
    """The two tables, with the true chance of each class for each node."""

    nodes: pd.DataFrame
    edges: pd.DataFrame
    chances: np.ndarray
    options: dict[str, Any] = field(default_factory=dict)  # for `hetnb.load`
    metric: str = "accuracy"

    def load(self, **options: Any) -> hetnb.Graph:
        return hetnb.load(nodes=self.nodes, edges=self.edges, **self.options | options)


class Draw:
    """The columns that all kinds share."""

    def __init__(self, nodes: int, seed: Any) -> None:
        self.size, self.rng = nodes, np.random.default_rng(seed)
        self.x = self.rng.normal(size=(nodes, 4))
        self.signal = self.x[:, 0] + 0.5 * self.x[:, 1]

    def near(self, key: np.ndarray, count: int) -> np.ndarray:
        """`count` edges from each node, to nodes that are near it in the order of `key`."""
        order, places = np.argsort(key + 1e-9 * self.rng.random(self.size)), np.arange(self.size).repeat(count)
        others = places + self.rng.integers(-(self.size // 20), self.size // 20 + 1, len(places))
        return order[np.column_stack([places, others])[(others >= 0) & (others < self.size)]]

    def within(self, groups: np.ndarray, count: int) -> np.ndarray:
        """`count` edges from each node, to nodes of its own group."""
        order, sizes, sources = np.argsort(groups), np.bincount(groups), np.arange(self.size).repeat(count)
        places = (sizes.cumsum() - sizes)[groups[sources]] + self.rng.integers(sizes[groups[sources]])
        return np.column_stack([sources, order[places]])

    def labelled(self, arcs: np.ndarray, sway: Any = 0, directed: bool = False, **columns: Any) -> Drawn:
        """Two classes, from the columns' signal and `sway`. Undirected edges are listed both ways."""
        chance = expit(self.signal + sway)
        return self.with_chances(arcs, np.column_stack([1 - chance, chance]), directed, **columns)

    def with_chances(self, arcs: np.ndarray, chances: np.ndarray, directed: bool = False, **columns: Any) -> Drawn:
        labels = (self.rng.random((self.size, 1)) > chances.cumsum(axis=1)).sum(axis=1)
        nodes = pd.DataFrame(self.x, columns=list("abcd")).assign(id=np.arange(self.size), label=labels, **columns)
        arcs = arcs[arcs[:, 0] != arcs[:, 1]]
        arcs = np.unique(arcs if directed else np.vstack([arcs, arcs[:, ::-1]]), axis=0)
        return Drawn(nodes, pd.DataFrame(arcs, columns=["source", "target"]), chances)

    def dates(self, together: int = 1) -> pd.DatetimeIndex:
        """Over two years, in the order of the rows."""
        minutes = np.arange(self.size) // together * together * (730 * 24 * 60 // self.size)
        return START + pd.to_timedelta(minutes, unit="min")


def random_edges(draw: Draw) -> Drawn:
    return draw.labelled(draw.near(draw.rng.random(draw.size), 4))


def deciding_category(draw: Draw) -> Drawn:
    region = draw.rng.integers(8, size=draw.size)
    return draw.labelled(draw.near(region, 4), 3 * (region % 2) - 1.5, region=[f"r{its}" for its in region])


def deciding_number(draw: Draw) -> Drawn:
    return draw.labelled(draw.near(draw.x[:, 0], 4))


def postcodes(draw: Draw) -> Drawn:
    """Ten nodes to a postcode, which sways the label. Edges only join nodes of one postcode."""
    code = draw.rng.integers(count := draw.size // 10, size=draw.size)
    sway = 1.5 * draw.rng.normal(size=count)[code]
    return draw.labelled(draw.within(code, 4), sway, postcode=[f"P{its}" for its in code])


def rare_classes(draw: Draw) -> Drawn:
    """Three classes of about 84, 11 and 5%, scored by macro-F1, on random edges."""
    logits = np.column_stack([np.zeros(draw.size), draw.x[:, 0] - 2.35, draw.x[:, 1] - 3.2])
    drawn = draw.with_chances(draw.near(draw.rng.random(draw.size), 4), softmax(logits, axis=1))
    drawn.metric = "macro_f1"
    return drawn


def links_after_the_outcome(draw: Draw) -> Drawn:
    """Each customer joins with two random links. Those who stay make four more, months later."""
    joined, later = draw.dates(), np.arange(1, draw.size).repeat(2)
    drawn = draw.labelled(np.column_stack([later, draw.rng.integers(later)]), directed=True, joined=joined)
    stayed = np.flatnonzero(drawn.nodes.label == 1).repeat(4)
    after = pd.DataFrame({"source": stayed, "target": draw.rng.permutation(stayed)}).query("source != target")
    after["date"] = joined[after.max(axis=1)] + pd.Timedelta(days=90)
    drawn.edges = pd.concat([drawn.edges.assign(date=joined[drawn.edges.source]), after], ignore_index=True)
    drawn.options = {"time": "joined", "edge_time": "date"}
    return drawn


def arriving_groups(draw: Draw) -> Drawn:
    """Linked groups of 50 arrive together, each with a hidden effect. No label of a group is known in time."""
    group = np.arange(draw.size) // 50
    drawn = draw.labelled(draw.within(group, 4), draw.rng.normal(size=group[-1] + 1)[group], joined=draw.dates(50))
    drawn.options = {"time": "joined"}
    return drawn


def hidden_trait(draw: Draw, strength: float = 0.635) -> Drawn:
    hidden = draw.rng.choice([-1, 1], draw.size)
    return draw.labelled(draw.near(hidden + draw.rng.random(draw.size), 16), strength * hidden)


def pointed_arcs(draw: Draw, strength: float = 1.63) -> Drawn:
    """Random arcs, turned to point at a hidden quarter of the nodes. Without their direction they say nothing."""
    hidden, arcs = draw.rng.random(draw.size) < 0.25, draw.rng.integers(draw.size, size=(5 * draw.size, 2))
    turned = hidden[arcs[:, 0]] & ~hidden[arcs[:, 1]]
    arcs[turned] = arcs[turned, ::-1]
    return draw.labelled(arcs, strength * (hidden - 0.25), directed=True)


def cliques(draw: Draw, strength: float = 0.77) -> Drawn:
    """Cliques of 30, each with a hidden effect."""
    clique = draw.rng.permutation(draw.size) // 30
    sway = strength * draw.rng.normal(size=clique.max() + 1)[clique]
    return draw.labelled(np.argwhere(clique[:, None] == clique), sway)


def smooth_field(draw: Draw, strength: float = 1.63) -> Drawn:
    """Nodes lie in a square, joined to their twelve nearest, and a hidden wave runs over it."""
    points = draw.rng.random((draw.size, 2))
    wave = np.sin(4 * np.pi * (points + draw.rng.random(2))).prod(axis=1)
    nearest = KDTree(points).query(points, 13)[1][:, 1:]
    return draw.labelled(np.column_stack([np.arange(draw.size).repeat(12), nearest.ravel()]), strength * wave)


def lasting_circles(draw: Draw, strength: float = 2.5) -> Drawn:
    """Each node links to the four latest members of its circle, and circles have a lasting risk."""
    circle = draw.rng.integers(60, size=draw.size)
    line = np.argsort(circle, kind="stable")
    arcs = np.vstack([np.column_stack([line[back:], line[:-back]]) for back in range(1, 5)])
    arcs, sway = arcs[circle[arcs[:, 0]] == circle[arcs[:, 1]]], strength * draw.rng.normal(size=60)[circle]
    drawn = draw.labelled(arcs, sway, directed=True, joined=draw.dates())
    drawn.options = {"time": "joined"}
    return drawn


NO_GAIN = [
    random_edges,
    deciding_category,
    deciding_number,
    postcodes,
    rare_classes,
    links_after_the_outcome,
    arriving_groups,
]
THREE_POINTS: list[Callable[..., Drawn]] = [hidden_trait, pointed_arcs, cliques, smooth_field]
KINDS = {kind.__name__: kind for kind in [*NO_GAIN, *THREE_POINTS, lasting_circles]}
