"""The features `table` and `none`, joins, and the warning of `native`."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy import stats

import hetnb
from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.graph import make_graph
from hetnb.embeddings.encode import default_features, encode, feature_label, feature_matrix, recipe
from hetnb.embeddings.fitted import fit_encoder
from hetnb.embeddings.names import split_parts

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=400)


def table(text=None, **columns):
    frame = pd.DataFrame(columns)
    return make_graph([], np.arange(len(frame)) % 2, columns=frame, text=text)


def test_a_year_column_costs_the_default_features_nothing(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    clean = pd.DataFrame(np.eye(3)[labels] + rng.normal(0, 0.3, (600, 3)), columns=list("abc")).assign(label=labels)
    scores = []
    for name, nodes in {"clean": clean, "dated": clean.assign(year=rng.integers(1995, 2024, 600))}.items():
        (folder := tmp_path / name).mkdir()
        nodes.to_csv(folder / "nodes.csv", index_label="id")
        pd.DataFrame(rng.integers(600, size=(900, 2)), columns=["source", "target"]).to_csv(
            folder / "edges.csv", index=False
        )
        runs = hetnb.run_grid(hetnb.load(folder), None, "mlp", preset="quick", splits=2, results=folder / "store")
        assert set(runs.features) == {"table"}
        scores.append(runs.macro_f1.mean())
    assert scores[0] > 0.9 and scores[1] > scores[0] - 0.03


@pytest.mark.parametrize(
    "values",
    [np.exp(8 * NORMAL), 1.7e18 + 1e9 * NORMAL, 1e-12 * NORMAL, 1e300 * NORMAL, np.round(NORMAL) + 2000],
    ids=["heavy tail", "timestamp", "tiny", "huge", "ties"],
)
def test_a_number_becomes_the_normal_score_of_its_rank(values):
    x = encode(table(value=values), "table")[:, 0]
    expected = stats.norm.ppf((stats.rankdata(values) - 0.5) / len(values))
    assert np.corrcoef(x, expected)[0, 1] > 0.999 and 0.9 < x.std() < 1.1 and np.abs(x).max() < 3.1


def test_gaps_are_filled_with_the_median_and_flagged():
    graph = table(
        age=[20, None, 40, 90], member=pd.array([True, False, None, True]), plan=pd.Categorical([None, *"aab"])
    )
    x, names = encode(graph, "table"), fit_encoder(graph, "table").names
    assert names == ["age", "member", "age", "member", "plan", "plan", "plan"]
    assert x[0, 0] < x[1, 0] == x[2, 0] == 0 < x[3, 0] and x[:, 1].tolist() == [1, 0, 0, 1]
    assert x[:, 2:].tolist() == [[0, 0, 1, 0, 0], [1, 0, 0, 1, 0], [0, 1, 0, 1, 0], [0, 0, 0, 0, 1]]


@pytest.mark.parametrize(
    "column", [[7.0] * 3, [np.nan] * 3, pd.Categorical([None] * 3), pd.to_datetime([None] * 3), [5.0]], ids=str
)
def test_a_column_that_says_nothing_is_constant(column):
    x = encode(table(empty=column), "table")
    assert np.isfinite(x).all() and (x == x[0]).all()


def test_rare_and_unseen_levels_are_pooled_as_scikit_learn_pools_them():
    from sklearn.preprocessing import OneHotEncoder

    seen, later = ["a"] * 400 + ["b"] * 200 + ["c"] * 4 + ["d"], ["d", "b", "new", "a", "c"]
    theirs = OneHotEncoder(min_frequency=5, handle_unknown="infrequent_if_exist").fit(np.c_[seen])
    x = fit_encoder(table(kind=pd.Categorical(seen)), "table").transform(table(kind=pd.Categorical(later)))
    assert (x == theirs.transform(np.c_[later]).toarray()).all()


def test_many_levels_have_a_bounded_width_and_are_sparse():
    codes = pd.Categorical((np.arange(5000) % 1000).astype(str))
    x = feature_matrix(table(home=codes, work=codes, age=np.arange(5000.0)), "table")
    assert sp.issparse(x) and x.shape[1] == 1 + 2 * 129 and (x[:, 1:].sum(axis=1) == 2).all()


def test_a_date_is_its_time_and_its_place_in_the_year_and_week():
    days = pd.date_range("2020-01-01", "2023-12-31")
    x = encode(table(joined=days), "table")
    assert x.shape[1] == 5 and (np.diff(x[:, 0]) >= 0).all() and x[-1, 0] - x[0, 0] > 5
    np.testing.assert_allclose(x[0, 1:3], x[-1, 1:3], atol=0.03)  # New Year's Day and Eve
    np.testing.assert_allclose(x[7:, 3:], x[:-7, 3:], atol=1e-5)
    hours = encode(table(seen=pd.date_range("2020-01-01", periods=48, freq="h")), "table")
    np.testing.assert_allclose(hours[:24, 1:], hours[24:, 1:], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "x", "kept"),
    [
        ("emb[{}]", RNG.normal(size=(50, 3)), True),
        ("dim_{}", RNG.normal(0, 0.05, size=(50, 32)), True),
        ("word{}", RNG.random((50, 300)) < 0.02, True),
        ("pair[{}]", RNG.normal(size=(50, 2)) + np.array([0, 2000]), False),
        ("f{}", RNG.normal(size=(50, 20)) * np.logspace(-3, 1, 20), False),
    ],
)
def test_embeddings_and_indicators_are_left_as_they_are(name, x, kept):
    x = x.astype(np.float32)
    prepared = encode(table(**{name.format(at): column for at, column in enumerate(x.T)}), "table")
    assert (prepared == x).all() if kept else np.allclose(prepared.std(axis=0), 1, atol=0.15)


def test_sparse_counts_keep_their_zeros():
    counts = RNG.poisson(0.1, 400) * 1000.0
    assert ((encode(table(count=counts), "table")[:, 0] == 0) == (counts == 0)).all()


def test_defaults_never_omit_the_table():
    graph = table(["a b", "c"], age=[1, 2])
    assert default_features(replace(graph, text=None)) == ["table"]
    assert default_features(graph) == ["table", "table+tfidf", "table+minilm"]


def test_a_graph_of_edges_alone_has_one_constant_column():
    graph = make_graph([[0, 1]], [0, 1, 0])
    assert encode(graph, *default_features(graph)).tolist() == [[1]] * 3
    with pytest.raises(HetnbError, match=r"no columns.*`none`"):
        recipe(graph, "table")


def test_native_stays_raw_and_warns_of_its_scales():
    x = np.c_[NORMAL, np.round(NORMAL) + 2000].astype(np.float32)
    graph = make_graph([], np.arange(400) % 2, features=x, provenance={"native": ["score", "year"]})
    for features in x, sp.csr_array(x):
        with pytest.warns(HetnbWarning, match="column 'year'"):
            assert (encode(replace(graph, features=features), "native") == x).all()
    with warnings.catch_warnings(action="error"):
        assert np.abs(encode(graph, "table")).max() < 3.1
        encode(replace(graph, features=x[:, :1]), "native")
    with pytest.raises(HetnbError, match="age has gaps"):
        recipe(replace(graph, features=None, provenance={"no_native": "age has gaps."}), "native")


def test_recipes_follow_the_columns():
    first, second = table(age=[1, 2]), table(age=[1, 3])
    for features in "table", "table+none", "table@pca=1", lambda graph: graph.columns:
        assert recipe(first, features) == recipe(table(age=[1, 2]), features) != recipe(second, features)


def test_neither_part_of_a_join_drowns_the_other():
    graph = table([f"volume {at % 7} of book {at}" for at in range(400)], a=NORMAL, b=NORMAL**2)
    x = feature_matrix(graph, "table+tfidf")
    assert sp.issparse(x) and x.dtype == np.float32
    assert abs(x[:, :2]).sum() == pytest.approx(abs(x[:, 2:]).sum(), rel=1e-3)
    assert encode(graph, "table+tfidf@pca=5").shape[1] == 7 and encode(graph, "table@pca=1+none").shape[1] == 2


@pytest.mark.parametrize("informative", ["columns", "vectors"])
def test_a_network_hears_the_informative_part_of_a_join(tmp_path, informative):
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    columns = rng.normal(size=(600, 2)) + 2.5 * labels[:, None] * (informative == "columns")
    vectors = rng.normal(size=(600, 384)) + 0.4 * labels[:, None] * (informative == "vectors")
    scale = 1000 if informative == "columns" else 0.001  # the noise is the louder
    graph = replace(table(a=columns[:, 0], b=columns[:, 1]), features=(scale * vectors).astype(np.float32))
    with warnings.catch_warnings(action="ignore"):
        runs = hetnb.run_grid(graph, "table+native", "mlp", preset="quick", splits=1, results=tmp_path)
    assert runs.macro_f1.item() > 0.92


def test_a_plus_in_a_number_or_a_files_name_is_no_join(tmp_path):
    graph, path = table(age=[1, 2]), tmp_path / "c++" / "a+b.npy"
    path.parent.mkdir()
    np.save(path, np.eye(2))
    assert split_parts(f"table + {path}@noise=1e+3+none") == ["table", f"{path}@noise=1e+3", "none"]
    assert split_parts(f"st:{path.parent}+table+2020.npy") == [f"st:{path.parent}", "table", "2020.npy"]
    assert (encode(graph, str(path)) == np.eye(2)).all() and encode(graph, f"{path}+table").shape == (2, 3)
    assert feature_label(f" table @noise=1.0 + {path}") == "table@noise=1+a+b.npy"
    for features, cause in {"table+": "nothing on one side", "table+tfdif": "Did you mean 'tfidf'"}.items():
        with pytest.raises(HetnbError, match=cause):
            recipe(graph, features)
