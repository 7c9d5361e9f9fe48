import gzip

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.data.copurchase import largest_core
from hetnb.data.load import load


def record(asin, similar, rating, title="A title"):
    return (
        f"Id:   1\nASIN: {asin}\n  title: {title}\n  group: DVD\n  salesrank: 1\n"
        f"  similar: {len(similar)}  {'  '.join(similar)}\n  categories: 1\n   |Books[1]|ASIN: none[2]\n"
        f"  reviews: total: 1  downloaded: 1  avg rating: {rating}\n"
        "    2000-7-28  cutomer: A2JW67OY8U6HHK  rating: 1  votes:  10  helpful:   9\n\n"
    )


ASINS = ["01", "1", "1X", "02", "03", "unrated", "gone", "absent"]
SNAP = (
    "# Products\nTotal items: 7\n\nId:   0\nASIN: gone\n  discontinued product\n\n"
    + record("01", ASINS, 5, "Café: ASIN: 9 reviews: 2")
    + record("1", ASINS, 4.5, "")
    + "".join(record(asin, ASINS, rating) for asin, rating in zip(ASINS[2:], (4, 3.5, 1.5, 0), strict=False))
)


@pytest.mark.filterwarnings("ignore::hetnb.core.errors.HetnbWarning")
@pytest.mark.parametrize(
    "content",
    [
        SNAP.encode(),
        SNAP.replace("\n", "\r\n").encode("latin-1"),
        SNAP.replace("\n", "\r").encode("utf-8-sig"),
        SNAP.replace("\n", " \n\n").replace("4.5", "4,5").encode("utf-16"),
        gzip.compress(SNAP.rstrip().encode()),
    ],
    ids=["plain", "windows", "mac", "padded", "gzip"],
)
def test_the_rule(tmp_path, content):
    (tmp_path / "meta.txt").write_bytes(content)
    graph = load(tmp_path / "meta.txt", core=4)
    assert (graph.node_ids, graph.labels.tolist(), graph.num_edges) == (tuple(ASINS[:5]), [0, 1, 2, 3, 4], 10)
    assert (graph.text[:2], graph.kind, graph.name) == (("Café: ASIN: 9 reviews: 2", ""), "copurchase", "meta")


@pytest.mark.parametrize(
    ("content", "core", "message"),
    [
        (SNAP, 5, "5 rated products.*no 5-core.*--core"),
        (SNAP, -1, "whole number"),
        (SNAP[: SNAP.rindex("reviews")], 4, "ASIN unrated lacks"),
        (SNAP.replace("4.5", "45"), 4, "ASIN 1 lacks"),
    ],
    ids=["no core", "negative", "cut short", "rating"],
)
def test_mistakes(tmp_path, content, core, message):
    (tmp_path / "meta.txt").write_text(content)
    with pytest.raises(HetnbError, match=message):
        load(tmp_path / "meta.txt", core=core)


def test_a_repeated_record_counts_once(tmp_path):
    (tmp_path / "meta.txt").write_text(SNAP + record("01", ASINS, 1))
    with pytest.warns(HetnbWarning, match="1 record repeats an ASIN"):
        assert load(tmp_path / "meta.txt", core=4).labels.tolist() == [0, 1, 2, 3, 4]


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=8, max_size=50), st.integers(1, 4))
def test_the_core_agrees_with_networkx(arcs, k):
    components = list(nx.connected_components(nx.k_core(nx.Graph([arc for arc in arcs if arc[0] != arc[1]]), k)))
    largest = [nodes for nodes in components if len(nodes) == max(map(len, components))]
    assert set(largest_core(np.array(arcs), 12, k)) in (largest or [set()])


def test_the_real_excerpt(real_data):
    graph = load(real_data / "amazon/amazon-meta-head.txt", core=1)
    assert graph.provenance["records"] == 462 and all(graph.text)


def test_the_real_dvds_and_videos(real_data, tmp_path):
    tables = [pd.read_csv(real_data / f"amazon/{name}.csv", dtype=str, na_filter=False) for name in ("dvd", "video")]
    rows = pd.concat(tables).itertuples()
    records = [record(r.ASIN, [r.s1, r.s2, r.s3, r.s4, r.s5][: int(r.totalSimilar)], r.avgRate) for r in rows]
    (tmp_path / "meta.txt").write_text("".join(records), newline="\r\n")
    graph = load(tmp_path / "meta.txt")
    assert (graph.num_nodes, graph.num_edges, graph.class_sizes.tolist()) == (2_774, 10_686, [149, 1027, 879, 470, 249])
    assert graph.provenance["records"] == len(records)
