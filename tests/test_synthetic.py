import numpy as np
import pytest

from hetnb.core.adjacency import adjacency_matrix
from hetnb.core.errors import HetnbError
from hetnb.data.synthetic import csbm3h, draw_edges


def test_each_pair_is_joined_with_the_papers_probability():
    rng, nodes, rounds = np.random.RandomState(0), 14, 2000
    labels, degrees = rng.randint(3, size=nodes), rng.randint(1, 11, size=nodes)
    preferences = rng.normal(0.4, 0.5, (nodes, 3))
    expected = np.triu(np.clip(3 / nodes * np.sqrt(np.outer(degrees, degrees)) * preferences[:, labels], 0, 1), 1)
    assert (expected == 1).any() and (expected[np.triu_indices(nodes, 1)] == 0).any()
    seen = np.zeros((nodes, nodes))
    for _ in range(rounds):
        np.add.at(seen, tuple(draw_edges(labels, degrees, preferences, rng).T), 1)
    assert (np.abs(seen / rounds - expected) <= 4 * np.sqrt(expected * (1 - expected) / rounds)).all()


def test_the_output_is_frozen_because_stored_runs_are_keyed_on_it():
    graph = csbm3h(0.9, 0.5, 0.8)
    assert graph.name == "csbm3h_l0.9_s0.5_f0.8_n1000_c3_m10_k10_seed0"
    assert (graph.fingerprint, graph.features_hash) == ("8143639a7d36ed3f", "06eda2d9c6269734")


def test_equal_inputs_give_one_graph_however_they_are_written():
    first, second = csbm3h(0.1 * 3, 1, -0.0, nodes=50), csbm3h(np.float64(0.3), 1.0, 0, nodes=np.int64(50))
    assert (first.name, first.fingerprint, first.features_hash) == (
        second.name,
        second.fingerprint,
        second.features_hash,
    )


@pytest.mark.parametrize("h_f", [-0.99, 0.4])
def test_features_solve_the_diffusion_equation(h_f):
    graph, plain = csbm3h(0.7, 0.6, h_f, nodes=150), csbm3h(0.7, 0.6, 0, nodes=150)
    adjacency = adjacency_matrix(graph.edges, 150).toarray()
    undone = graph.features - h_f / np.linalg.eigvalsh(adjacency)[-1] * adjacency @ graph.features
    assert np.allclose(undone, plain.features, atol=3e-4)


def test_the_smallest_graphs_are_finite():
    assert all(np.isfinite(csbm3h(1, 1, 0.5, nodes=2, classes=2, seed=seed).features).all() for seed in range(6))


@pytest.mark.parametrize(
    "bad", [{"h_l": 1.1}, {"h_s": np.nan}, {"h_f": 1}, {"h_l": "high"}, {"classes": 1}, {"nodes": 2}, {"seed": -1}]
)
def test_bad_inputs_are_named(bad):
    with pytest.raises(HetnbError, match=next(iter(bad))):
        csbm3h(**{"h_l": 0.5, "h_s": 0.5, "h_f": 0} | bad)
