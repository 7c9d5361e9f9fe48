"""The generated shop."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from hetnb.core.adjacency import adjacency_matrix
from hetnb.core.errors import HetnbError
from hetnb.data.audit import audit
from hetnb.data.example import write_example
from hetnb.data.load import load


@pytest.fixture(scope="module")
def shop():
    with warnings.catch_warnings(action="error"):
        return load("shop")


def test_the_name_and_the_files_give_one_clean_graph(shop, tmp_path):
    assert write_example(tmp_path) == write_example(tmp_path)
    graph = load(tmp_path / "customers")
    assert (graph.fingerprint, graph.columns_hash, graph.node_ids) == (
        shop.fingerprint,
        shop.columns_hash,
        shop.node_ids,
    )
    assert "".join(dtype.kind for dtype in shop.columns.dtypes) == "ffffOOOM" and audit(shop) == []
    now, later = (pd.read_csv(tmp_path / folder / "nodes.csv") for folder in ("customers", "next_month"))
    pd.testing.assert_frame_equal(later[:2000], now.drop(columns="label"))
    assert len(later) == 2200 and later["joined"][2000:].min() > now["joined"].max()


def test_a_users_own_tables_are_not_overwritten(tmp_path):
    (own := tmp_path / "next_month" / "edges.csv").parent.mkdir()
    own.write_text("mine")
    with pytest.raises(HetnbError, match="is not the example's"):
        write_example(tmp_path)
    assert own.read_text() == "mine" and not (tmp_path / "customers").exists()


def test_the_table_predicts_and_the_graph_adds_to_it(shop):
    x = pd.get_dummies(shop.columns[["age", "tickets", "rating", "plan"]], dtype=float)
    x = ((x - x.mean()) / x.std()).fillna(0).to_numpy()
    around = adjacency_matrix(shop.edges, shop.num_nodes) @ x / shop.degrees[:, None]
    alone, both = (
        cross_val_score(LogisticRegression(), features, shop.labels, scoring="f1_macro").mean()
        for features in (x, np.hstack([x, around]))
    )
    assert alone > 0.6 and both > alone + 0.04
