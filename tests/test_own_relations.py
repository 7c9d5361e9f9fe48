"""Quantities, edge columns, links and times, as they are read from tables."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import hetnb
from hetnb import HetnbError, HetnbWarning, load
from hetnb.data.audit import column_table

pytestmark = pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")

SIZE = 60
DAY = 86_400
RING = pd.DataFrame({"source": range(SIZE), "target": np.roll(range(SIZE), -1)})


def cycled(cells):
    return {name: [list(values)[row % len(values)] for row in range(SIZE)] for name, values in cells.items()}


def nodes(**cells):
    """Sixty nodes with these columns, whose values repeat."""
    return pd.DataFrame(cycled({"id": range(SIZE), "label": ["moss", "fern"]} | cells))


def edges(**cells):
    return RING.assign(**cycled(cells))


def names(graph):
    return [relation.name for relation in graph.relations]


def members(keys):
    return {key: keys.pairs[keys.pairs[:, 1] == at, 0].tolist() for at, key in enumerate(keys.keys)}


def said(recwarn):
    return " ".join(str(warning.message) for warning in recwarn)


def test_a_continuous_label_is_a_quantity_with_its_blanks_and_negatives():
    values = ["", "-1", "NA", "$1,200.50", *(f"{row / 7:.2f}" for row in range(SIZE - 4))]
    with pytest.warns(HetnbWarning, match="taken as a quantity"):
        graph = load(nodes=nodes(label=values), edges=RING)
    assert graph.target.task == "regression" and graph.provenance["label"] == "label"
    np.testing.assert_equal(graph.labels[:5], [np.nan, -1, np.nan, 1200.5, 0])
    assert graph.labelled.sum() == SIZE - 2 == sum(mask[0].sum() for mask in graph.splits.masks)


@pytest.mark.parametrize(
    ("name", "values", "hinted"),
    [
        ("label", np.arange(1, 11) / 2, True),
        ("label", range(1, 11), True),
        ("stars", range(1, 6), True),
        ("label", range(18), False),
        ("country", range(1, 7), False),
    ],
)
def test_classes_that_look_like_a_quantity_stay_classes_with_a_hint(name, values, hinted, recwarn):
    table = nodes(**{name: values})
    graph = load(nodes=table, edges=RING, label=name)
    assert graph.num_classes == len(values) and ("--task regression" in said(recwarn)) == hinted
    for quantity in (load(nodes=table, edges=RING, label=name, task="regression"), load(graph, task="regression")):
        assert quantity.labels.tolist() == table[name].tolist()


@pytest.mark.parametrize(
    ("values", "task", "message"),
    [
        ([*np.arange(SIZE - 1) / 7, "high"], None, "row 59: the label 'label' is 'high'.*--unlabelled"),
        ([1, 2, "unknown"], "regression", "row 2: the label 'label' is 'unknown'"),
        ([1, 2, np.inf], "regression", "row 2.*finite"),
        ([4.5, None], "regression", "constant"),
        (np.arange(SIZE) / 7, "classification", "--task regression"),
        ([1, 2], "regresion", "Did you mean 'regression'"),
    ],
)
def test_labels_that_are_no_quantity(values, task, message):
    with pytest.raises(HetnbError, match=message):
        load(nodes=nodes(label=values), edges=RING, task=task)


def test_a_word_among_recurring_numbers_is_named_in_the_hint():
    with pytest.warns(HetnbWarning, match="the word 'V10' in row 3.*--task regression"):
        assert load(nodes=nodes(label=[250.1, 401.9, 428.2, "V10"] + [250.1] * 8), edges=RING).num_classes == 4


def test_a_code_for_no_value_can_be_named():
    graph = load(nodes=nodes(label=[-999.0, -1, 2.5]), edges=RING, task="regression", unlabelled="-999")
    np.testing.assert_equal(graph.labels[:3], [np.nan, -1, 2.5])


def test_every_payment_is_an_event_of_its_kind():
    payments = pd.DataFrame(
        [
            [0, 1, "-5", "card", "web"],
            [0, 1, "$7", "Card", "app"],
            [2, 2, "1", "card", "web"],
            [3, 4, "", "cash", "web"],
            [3, 99, "2", "cash", "app"],
            [5, 6, "4", "", "app"],
        ],
        columns=["source", "target", "amount", "type", "channel"],
    )
    graph = load(nodes=nodes(), edges=payments, weight="amount")
    card, cash, _ = graph.relations
    assert names(graph) == ["card", "cash", "no kind"] and graph.arcs.tolist() == [[0, 1], [3, 4], [5, 6]]
    assert (card.arcs.tolist(), card.weights.tolist(), cash.weights.tolist()) == ([[0, 1]] * 2, [-5, 7], [1])
    assert card.columns["channel"].tolist() == ["web", "app"]
    roles = column_table(graph).query("table == 'edges'")["role"].tolist()
    assert roles == ["source", "target", "weight", "edge type", "feature"]
    assert graph.fingerprint == load(nodes=nodes(), edges=payments[["source", "target"]]).fingerprint


def test_options_choose_the_edge_columns():
    table = edges(weight=[1, 2], kind=["nothing", "b"], a=[1, 5], b=[2, 3]).rename(
        columns={"source": "payer", "target": "payee"}
    )
    ends = {"nodes": nodes(), "edges": table, "source": "payer", "target": "payee"}
    graph = load(**ends, edge_columns="b")
    assert names(graph) == ["b", "nothing (kind)"] and list(graph.relations[0].columns) == ["weight", "b"]
    assert load(**ends, weight="none", edge_type="none", edge_columns="none").relations == ()
    assert load(nodes=nodes(), edges=table[["payer", "a", "payee"]], weight="a").arcs[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("batch", ["a"], "the same for every edge"),
        ("Type", ["Directed", "Undirected"], "whether an edge is directed"),
        ("Weight", ["1.0"], "every edge weighs 1"),
        ("memo", [f"note {row}" for row in range(SIZE)], "nearly all its values differ"),
        ("amount", ["1", "2", "4o"], "row 2.*'4o'"),
        ("weight", ["light", "heavy"], "not a finite number"),
        ("row", range(SIZE), "look like ids"),
    ],
)
def test_an_unusable_edge_column_is_named_and_leaves_the_graph_plain(name, cells, reason):
    with pytest.warns(HetnbWarning, match=f"'{name}'.*{reason}"):
        graph = load(nodes=nodes(), edges=edges(**{name: cells}))
    assert graph.relations == () and graph.fingerprint == load(nodes=nodes(), edges=RING).fingerprint


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "amount"}, "row 2: the weight 'amount' is 'lots'"),
        ({"edge_columns": "amount"}, "row 2: the feature 'amount' is 'lots'"),
        ({"edge_type": "shop"}, "40 kinds of edge"),
        ({"weight": "shop", "edge_type": "shop"}, "two of the roles"),
        ({"weight": "amont"}, "Did you mean 'amount'"),
        ({"edges": None, "link": "device", "weight": "amount"}, "--weight names a column of the edge table"),
    ],
)
def test_an_edge_column_that_is_named_must_serve(options, message):
    given = {"nodes": nodes(device="abc"), "edges": edges(amount=[1, 2, "lots"], shop=range(40))}
    with pytest.raises(HetnbError, match=message):
        load(**given | options)


def test_an_undirected_network_has_each_event_both_ways():
    network = nx.path_graph(4)
    nx.set_node_attributes(network, dict(enumerate([0.5, -1, 2, 3])), "label")
    plain = load(network, task="regression")
    nx.set_edge_attributes(network, {(0, 1): 2, (1, 2): -3, (2, 3): 4}, "weight")
    graph = load(network, task="regression")
    assert graph.fingerprint == plain.fingerprint and graph.labels.tolist() == [0.5, -1, 2, 3]
    assert sorted(graph.relations[0].weights) == [-3, -3, 2, 2, 4, 4]


FILMS = pd.DataFrame(
    {
        "id": list("abcde"),
        "label": list("xyxyx"),
        "director": ["Ada", "Ada", "unknown", "Unknown", ""],
        "actor_1": ["Bo", "Cy", "Di", None, "Bo"],
        "actor_2": ["Cy", "Cy", "n/a", "Di", "Ed"],
        "tags": ["sea| war", "war", "", "sea|sea", "|"],
        "studio": [7.0, np.nan, 7.0, -1, -1],
        "year": [1990, 1991, 1995, 1995, 2000],
    }
)


def test_links_pool_split_and_skip_placeholders(tmp_path):
    graph = load(nodes=FILMS, link=["director", "actor_1+actor_2", "tags:|", "studio"])
    assert names(graph) == ["director", "actor", "tags", "studio"] and list(graph.columns) == ["year"]
    assert list(map(members, graph.relations)) == [
        {"Ada": [0, 1]},
        {"Bo": [0, 4], "Cy": [0, 1], "Di": [2, 3], "Ed": [4]},
        {"sea": [0, 3], "war": [0, 1]},
        {"7": [0, 2]},
    ]
    FILMS.to_csv(tmp_path / "films.csv", index=False)
    from_file = load(tmp_path / "films.csv", link="director,actor_1+actor_2,tags:|,studio")
    assert from_file.relations_hash == graph.relations_hash and from_file.name == "films"
    listed = load(FILMS.assign(tags=[["sea", "war"], ["war"], [], ["sea"], None]), link="tags")
    assert members(listed.relations[0]) == {"sea": [0, 3], "war": [0, 1]}


def test_links_beside_edges_and_in_a_folder(tmp_path):
    (tmp_path / "links").mkdir()
    FILMS.to_csv(tmp_path / "nodes.csv", index=False)
    (tmp_path / "edges.csv").write_text("source,target\na,e\n")
    venues = pd.DataFrame({"venue": [0, 0, 1, 0], "id": ["a", "b", "b", "zed"]})
    venues.to_csv(tmp_path / "links/venue.csv.gz", index=False)
    (tmp_path / "links/nothing.tsv").write_text("c\tp\nd\tp\n")
    with pytest.warns(HetnbWarning, match="dropped 1 of 4 rows with unknown ids, such as 'zed'"):
        graph = load(tmp_path)
    assert names(graph) == ["edges", "nothing (link)", "venue"] and graph.edges.tolist() == [[0, 1], [0, 4], [2, 3]]
    assert members(graph.relations[2]) == members(load(FILMS, links={"venue": venues}).relations[0])
    assert members(graph.relations[2]) == {"0": [0, 1], "1": [1]} and load(tmp_path, links="none").relations == ()


def test_keys_that_a_spreadsheet_rewrote():
    assert load(nodes(card=["1007", "1.007E+03", "1007.0", "8"]), link="card").relations[0].keys.tolist() == [
        "1007",
        "8",
    ]
    with pytest.raises(HetnbError, match=r"row 1: card is 4.11111E\+15.*rounded"):
        load(nodes(card=["1007", "4.11111E+15"]), link="card")


def test_a_key_that_is_named_like_an_id_is_offered_and_linked():
    payments = nodes(user_id=[7, 8, 9], amount=range(0, 600, 10)).drop(columns="id")
    with pytest.raises(HetnbError, match="--link user_id"):
        load(payments)
    assert load(payments, link="user_id").num_nodes == SIZE


def test_a_large_key_is_no_clique():
    table = pd.DataFrame({"id": range(3000), "label": [0, 1] * 1500, "ip": ["a"] * 2000 + ["b"] * 1000})
    assert load(table, link="ip").num_edges < 2 * len(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"one table.*`--link 'tags:\|'`, `--link actor_1\+actor_2`, `--link director`"),
        ({"link": "label", "label": "label"}, "is the label"),
        ({"link": "directr"}, "Did you mean 'director'"),
        ({"link": "tags"}, "no two rows share a key of 'tags'.*--link"),
        ({"links": {"v": pd.DataFrame({"id": ["zed"], "v": [1]})}}, "no row names a known node"),
        ({"links": {"v": FILMS}}, "needs two: a node's id, and a key"),
        ({"links": ["v"]}, "a dict of names and tables"),
    ],
)
def test_links_that_cannot_be(options, message):
    with pytest.raises(HetnbError, match=message):
        load(nodes=FILMS, **options)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["x"] * 19 + ["y"], r"nearly all rows \(57 of 60\) share the key 'x'"),
        ([f"k{row}" for row in range(SIZE)], "no two rows share a key of the link 'device'"),
        (["ab", "AB", "c"], "differ only in case"),
    ],
)
def test_keys_that_tell_little(cells, message):
    with pytest.warns(HetnbWarning, match=message):
        load(nodes=nodes(device=cells), edges=RING, link="device")


DAYS = pd.date_range("2024-01-01", periods=SIZE)


@pytest.mark.parametrize(
    ("times", "wait", "seconds"),
    [
        (DAYS.astype(str), "30d", 30 * DAY),
        (DAYS, "12h", DAY / 2),
        (DAYS.strftime("%d/%m/%Y"), pd.Timedelta(weeks=2), 14 * DAY),
        (DAYS.strftime("%Y%m%d"), 3, 3 * DAY),
        (DAYS.as_unit("s").asi8, "2w", 14 * DAY),
        (DAYS.as_unit("ms").asi8, 5000, 5),
    ],
)
def test_dates_and_lengths_of_time_become_seconds(times, wait, seconds):
    graph = load(nodes=nodes(joined=times), edges=RING, time="joined", wait=wait)
    assert graph.timeline.times.tolist() == DAYS.as_unit("s").asi8.tolist() and graph.timeline.wait == seconds
    about = {"column": "joined", "edge_time": None, "wait": str(wait), "label_delay": None, "dated": True}
    assert graph.provenance["time"] == about


def test_periods_have_the_same_split_and_no_timeline():
    given = {"nodes": nodes(step=range(SIZE)), "edges": RING, "time": "step"}
    served, periods = load(**given, wait=3), load(**given, periods=True)
    assert served.splits.hash == periods.splits.hash and periods.timeline is None and served.timeline.wait == 3
    assert periods.fingerprint == load(nodes=nodes(), edges=RING).fingerprint != served.fingerprint


def test_a_label_that_has_not_arrived_neither_trains_nor_validates():
    graph = load(nodes=nodes(joined=DAYS), edges=RING, time="joined", wait="2d", label_delay="3w")
    train, val, test = graph.splits.nodes(0)
    assert test.tolist() == list(range(48, 60)) and graph.labelled.all()
    assert [*train, *val] == list(range(30)) and len(val) in (7, 8)  # node 29's arrives on day 50, when 48 is scored


@pytest.mark.parametrize(("name", "made"), [("date", DAYS.astype(str)), ("made", DAYS.as_unit("s").asi8)])
def test_an_edges_date_says_when_it_is_heard_and_is_no_feature(name, made):
    table = edges(**{name: np.roll(made, -5)}, amount=[1, 2])
    given = {"nodes": nodes(joined=DAYS), "edges": table, "time": "joined"}
    with pytest.warns(HetnbWarning, match=f"--edge-time {name}"):
        undated = load(**given)
    dated = load(**given, edge_time=name)
    assert undated.provenance["undated_edges"] == name and "undated_edges" not in dated.provenance
    assert list(undated.relations[0].columns) == list(dated.relations[0].columns) == ["amount"]
    heard = [graph.edge_index().shape[1] for graph in (undated, dated, load(**given, edge_time=name, wait="4d"))]
    assert heard == [SIZE, 5, SIZE]  # all but the last five are made four days after their later end


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wait": "3d"}, "--wait needs --time"),
        ({"periods": True}, "--periods needs --time"),
        ({"time": "joined", "periods": True, "label_delay": "3d"}, "--label-delay would do nothing"),
        ({"time": "joined", "wait": "30"}, "holds dates. Give it a unit"),
        ({"time": "joined", "wait": "3m"}, "write months and years as days"),
        ({"time": "joined", "wait": "-3d"}, "not negative"),
        ({"time": "step", "wait": "3d"}, "plain numbers"),
        ({"time": "joined", "label_delay": "90d"}, "0 labels have arrived.*--label-delay"),
        ({"time": "step", "edge_time": "date"}, "one holds dates and the other plain numbers"),
        ({"time": "joined", "edge_time": "gappy"}, "row 1: the time 'gappy' is ''"),
    ],
)
def test_times_that_cannot_be(options, message):
    with pytest.raises(HetnbError, match=message):
        load(nodes=nodes(joined=DAYS, step=range(SIZE)), edges=edges(date=DAYS, gappy=["2024-01-01", ""]), **options)


def test_a_number_that_is_only_named_like_a_date_can_be_cleared():
    given = {"nodes": nodes(step=range(SIZE)), "edges": edges(call_time=[30, 45]), "time": "step"}
    assert load(**given).provenance["undated_edges"] == "call_time"
    assert "undated_edges" not in load(**given, edge_time="none").provenance
    assert list(load(**given, edge_columns="call_time").relations[0].columns) == ["call_time"]


def test_real_relations(real_data):
    links = ["director_name", "actor_1_name+actor_2_name+actor_3_name", "plot_keywords:|"]
    films = load(real_data / "own/films", label="genre", link=links)
    assert names(films) == ["director_name", "actor", "plot_keywords"] and "director_name" not in films.columns
    assert [len(keys.keys) for keys in load(real_data / "own/dblp").relations] == [14_328, 20]
    bitcoin = load(real_data / "own/bitcoin_otc", weight="rating")
    weights = bitcoin.relations[0].weights
    assert (len(weights), weights.min(), weights.max()) == (35_592, -10, 10)
    assert len(hetnb.encode(bitcoin, "none")) == 5_881


def test_one_placeholder_is_counted_in_the_singular():
    films = pd.DataFrame({"director": ["Ozu", "Ozu", "Varda", "Varda", "unknown"], "label": list("ababa")})
    with pytest.warns(HetnbWarning, match="1 key of the link 'director' is 'unknown'"):
        hetnb.load(films, link="director")


def test_a_link_table_may_have_more_columns_if_their_names_say_which_to_read():
    nodes = pd.DataFrame({"id": list("pqrs"), "label": list("abab")})
    devices = pd.DataFrame({"Remarks": ["", "lost", "", ""], "id": list("pqrs"), "Device": list("xxyy")})
    with pytest.warns(HetnbWarning, match="read from 'id' and 'Device', without 'Remarks'"):
        assert hetnb.load(nodes, links={"device": devices}).edges.tolist() == [[0, 1], [2, 3]]
    with pytest.raises(HetnbError, match="needs two"):
        hetnb.load(nodes, links={"phone": devices})
