"""A later table means what it would have meant in training, whoever wrote it and whatever else it holds."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hetnb
from hetnb import HetnbError, HetnbWarning, load
from hetnb.data.later import load_like, schema_of

pytestmark = pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")

SIZE = 30
RING = pd.DataFrame({"source": range(SIZE), "target": np.roll(range(SIZE), -1)})
NO_EDGES = RING[:0]


def table(size=SIZE, **cells):
    return pd.DataFrame(
        {"id": range(size)} | {name: [its[row % len(its)] for row in range(size)] for name, its in cells.items()}
    )


def trained(edges=RING, options=(), **cells):
    """The schema of thirty nodes with these columns, as a saved model has it."""
    graph = load(nodes=table(**{"label": ["moss", "fern"]} | cells), edges=edges, **dict(options))
    return json.loads(json.dumps(schema_of(graph), sort_keys=True))


def later(schema, edges=NO_EDGES, **cells):
    return load_like(None, schema, nodes=table(max(map(len, cells.values())), **cells), edges=edges)


def values(column):
    return [None if pd.isna(value) else value for value in column]


def day(text):
    return pd.Timestamp(text)


@pytest.mark.parametrize(
    ("then", "now", "expected"),
    [
        (["1.250.000", "900"], ["612.400"], [612_400]),
        (["1.250.000", "900"], ["612.400", "0.5"], [612_400, 0.5]),
        (["1.250.000", "900"], [612.125, "7"], [612.125, 7]),
        (["1,250,000", "900"], ["612,400", "0,5"], [612_400, 0.5]),
        (["1,5", "2"], ["1,234"], [1.234]),
        (["1.250,00 €", "3,50 €"], ["612.400 €", "7"], [612_400, 7]),
        (["31/12/2024", "01/02/2024"], ["03/04/2025", "2025-03-04"], [day("2025-04-03"), day("2025-03-04")]),
        (["12/31/2024", "01/02/2024"], ["03/04/2025"], [day("2025-03-04")]),
        (["04109", "80331"], [4109, 80331.0, 7], ["04109", "80331", "7"]),
        (["100000", "a", "b"], ["1e+05"], ["100000"]),
        (["Red wine", "beer"], ["RED  WINE"], ["Red wine"]),
        (["true", "false"], ["t", "F", "yes", "0", ""], [True, False, True, False, None]),
        (["t", "f"], [True, False], ["t", "f"]),
        (["s", "m", "t"], ["true"], ["true"]),
        (["EU", "NA"], ["NA", "Asia"], ["NA", "Asia"]),
        (["north", "south", "NA"], ["NA"], [None]),
        ([""], ["north"], [None]),
        (["north", "south"], [np.nan], [None]),
        (["2024-01-31"], [np.nan], [None]),
        (["true", "false"], [""], [None]),
        ([1, 5], ["007"], [7]),
    ],
)
def test_a_column_is_read_as_in_training(then, now, expected):
    assert values(later(trained(x=then), x=now).columns["x"]) == expected


def test_an_empty_column_may_go_and_a_blank_vector_keeps_its_width():
    columns = later(trained(x=[""], v=["[1, 2]"]), v=[""]).columns
    assert list(columns) == ["x", "v[0]", "v[1]"] and columns.isna().all(axis=None)


@pytest.mark.parametrize(
    ("then", "now", "message"),
    [
        (["31/12/2024"], ["12/31/2025"], "in training the day came first"),
        (["2024-12-31"], ["03/04/2025", "31/12/2025"], "row 0.*the training table did not show"),
        ([1, 2], ["1,234", "0.5"], "row 0.*decimals or thousands"),
        ([1, 2], ["old"], "row 0: the feature 'x' is 'old'"),
        (["true", "false"], ["maybe"], "'maybe'"),
        (["[1, 2]"], ["[1, 2, 3]"], "Put 2 numbers"),
    ],
)
def test_what_training_does_not_settle_is_refused(then, now, message):
    with pytest.raises(HetnbError, match=message):
        later(trained(x=then), x=now)


CELLS = {
    "euros": ["612.400", "0.5", "1,5", "1.234,5", "7", "", "3 €", "NA"],
    "dollars": ["612.400", "1,234", "0,5", "$7", "1e3", "12%", ""],
    "day": [
        "03/04/2025",
        "31/12/2025",
        "2025-03-04T01:00+09:00",
        "2025-03-04 01:00",
        "2025/03/04 1:00 PM",
        "9999-12-31",
        "2025-03-04T00:00:00.123456789",
        "",
    ],
    "region": ["NA", "EU", "eu", "Asia", "ASIA", "null", ""],
    "zip": ["04109", "4109", "4109.0", "7", "007", "x"],
    "member": ["t", "FALSE", "1", ""],
    "device": ["0012", "12", "12.0", "NA", "unknown", "a", "A"],
    "label": ["-1", "+1", "1.0", "", "2"],
}
ROWS = st.fixed_dictionaries({name: st.sampled_from(cells) for name, cells in CELLS.items()})


@pytest.fixture(scope="module")
def varied():
    then = {"euros": ["1.250.000", "2,5"], "dollars": ["1,250.5", "3"], "day": ["31/12/2024"], "region": ["NA", "EU"]}
    then |= {"zip": ["04109", "80331"], "member": ["true", "false"], "device": ["0012", "0345"], "label": [-1, 1]}
    return trained(options={"link": "device"}, **then)


@given(ROWS, st.lists(ROWS, min_size=1, max_size=5))
def test_how_a_row_is_read_does_not_depend_on_the_other_rows(varied, row, others):
    def last_of(rows):
        graph = later(varied, **pd.DataFrame(rows).to_dict("list"))
        device = graph.relations[-1]
        keys = device.keys[device.pairs[device.pairs[:, 0] == len(rows) - 1, 1]]
        return values(graph.columns.iloc[-1]), graph.labels[-1], keys.tolist()

    assert last_of([row]) == last_of([*others, row])


@pytest.mark.parametrize(
    ("then", "now", "labels"),
    [
        ([-1, 1], ["-1", ""], [0, -1]),
        ([-2, -1, 2], [-2.0, np.nan], [0, -1]),
        ([0, 1], [-1, 1], [-1, 1]),
        (["EU", "NA"], ["NA"], [1]),
        ([True, False], ["t", "0"], [1, 0]),
        (["moss", "fern"], ["MOSS", "oak"], [1, -1]),
        ([f"{row}.250,5" for row in range(1, 31)], ["612.400", "-1"], [612_400, -1]),
        (np.arange(30) / 7, [2, 2], [2, 2]),
    ],
)
def test_labels_keep_trainings_meaning(then, now, labels):
    assert later(trained(label=then), label=now).labels.tolist() == labels


def test_a_graph_that_was_loaded_first_is_read_again(tmp_path):
    towns = [f"town {number}" for number in range(24)]
    then = table(120, label=[-1, 1], town=towns, income=["1.250.000"], device=["a", "b", "c"])
    hetnb.save_npz(load(nodes=then, edges=RING, link="device"), tmp_path / "then.npz")
    now = table(24, label=[-1, ""], town=towns, income=["612.400"], device=["c"])
    first = load(nodes=now, edges=RING[:5])
    graph = load_like(first, schema_of(load(tmp_path / "then.npz")))
    assert "town" not in first.columns and graph.columns.iloc[7].tolist() == ["town 7", 612_400]
    assert graph.labels[:2].tolist() == [0, -1] and graph.relations[1].keys.tolist() == ["c"]


PAYMENTS = RING.assign(amount=["1.250,5", "3"] * 15, type=["card", "cash", "wire"] * 10, via=["web", "app"] * 15)


@pytest.mark.parametrize("loaded_first", [False, True])
def test_relations_keep_their_names_columns_and_levels(loaded_first):
    schema = trained(PAYMENTS, {"weight": "amount"})
    edges = pd.DataFrame(
        {"Source": [0, 1], "Target": [1, 0], "amount": [2, 5], "type": ["wire", "gift"], "via": ["post", "web"]}
    )
    if loaded_first:  # and copied, so that it is without its tables
        graph = load_like(replace(load(nodes=table(2), edges=edges)), schema)
    else:
        graph = later(schema, edges, x=[1, 2])
    assert [(its.name, its.weights.tolist()) for its in graph.relations] == [("card", []), ("cash", []), ("wire", [2])]
    assert all(its.columns["via"].cat.categories.tolist() == ["app", "web"] for its in graph.relations)
    assert values(graph.relations[2].columns["via"]) == [None]


def test_a_graph_without_its_tables_is_brought_into_line():
    dates = pd.date_range("2024-01-01", periods=SIZE)
    then = table(label=[1.5, 2, -3], zip=["04109", "80331"], joined=dates, device="ab")
    edges = PAYMENTS.assign(date=dates, v=["[1, 2]", "[3, 4]"] * 15)
    options = {"link": "device", "time": "joined", "edge_time": "date"}
    graph = load(
        nodes=then, edges=edges, task="regression", wait="2d", edge_type="none", edge_columns="amount,v", **options
    )
    copy = replace(load(nodes=then.assign(zip=[4109, 80331] * 15), edges=edges, unlabelled="2", **options))
    found = load_like(copy, schema_of(graph))
    assert found.labels[0] == 1.5 and np.isnan(found.labels[1]) and found.columns_hash == graph.columns_hash
    assert list(found.relations[0].columns) == ["amount", "v[0]", "v[1]"]
    assert found.edge_index().tolist() == graph.edge_index().tolist() and found.timeline.wait == 172_800
    with pytest.raises(HetnbError, match="lacks the link 'device'"):
        load_like(replace(load(nodes=then, edges=edges)), schema_of(graph))


def test_later_edges_need_only_the_columns_that_the_model_reads():
    graph = load(nodes=table(label=[0, 1]), edges=PAYMENTS)
    with pytest.raises(HetnbError, match="lacks the edge column 'amount'"):
        load_like(None, schema_of(graph), nodes=table(), edges=RING)
    plain = load_like(None, schema_of(graph, reads_edge_columns=False), nodes=table(), edges=RING)
    assert plain.arcs.tolist() == graph.arcs.tolist()


def test_later_nodes_keep_trainings_time():
    dates = pd.date_range("2024-01-01", periods=SIZE).strftime("%d/%m/%Y")
    options = {"time": "joined", "edge_time": "date", "wait": "2d", "label_delay": "1d"}
    schema = trained(RING.assign(date=dates), options, joined=dates)
    graph = later(schema, RING[:1].assign(date="05/04/2025"), joined=["02/04/2025", "03/04/2025"])
    assert (graph.timeline.wait, graph.timeline.label_delay) == (172_800, 86_400)
    assert graph.timeline.times[1] == day("2025-04-03").timestamp() and graph.edge_index().T.tolist() == [[0, 1]]
    with pytest.raises(HetnbError, match="lacks the column of times, 'joined'"):
        later(schema, x=[1])


@pytest.mark.parametrize("edges", ["source,target\n", "", None])
def test_one_row_and_no_edges(tmp_path, edges):
    (tmp_path / "nodes.csv").write_text("ID;Age;Device\n77;31;a\n")
    if edges is not None:
        (tmp_path / "edges.csv").write_text(edges)
    graph = load_like(tmp_path, trained(PAYMENTS, {"link": "device"}, age=[20, 50], device="abc"))
    assert (graph.node_ids, graph.num_edges, graph.columns["age"][0], graph.labels[0]) == (("77",), 0, 31, -1)
    assert [its.name for its in graph.relations] == ["card", "cash", "wire", "device"]


def test_links_to_absent_nodes_ask_for_their_rows():
    schema = trained(age=[20, 50])
    with pytest.raises(HetnbError, match="add those nodes' rows"):
        later(schema, RING[:1], age=[31])
    with pytest.warns(HetnbWarning, match="add those nodes' rows"):
        later(schema, RING[:2], age=[31, 32])


def test_a_link_that_training_had_must_be_given():
    venues = pd.DataFrame({"id": [0, 1], "venue": ["007", "007"]})
    schema = trained(options={"links": {"venue": venues}})
    graph = load_like(None, schema, nodes=table(1), edges=NO_EDGES, links={"venue": venues[:1].assign(venue=7)})
    assert graph.relations[1].keys.tolist() == ["007"]
    with pytest.raises(HetnbError, match=r"links/venue\.csv"):
        later(schema, x=[1])


def test_the_roles_of_a_released_predictor_are_read():
    roles = {"id": "id", "label": "label", "texts": [], "ends": ["source", "target"], "unlabelled": []}
    roles |= {"kinds": {"zip": "codes", "x": "numeric", "day": "date", "v": "vector"}, "classes": ["fern", "moss"]}
    graph = later(roles, zip=[75001], x=["1,5"], day=["31/12/2024"], v=["[1, 2]"], label=["moss"])
    assert graph.columns.iloc[0].tolist() == ["75001", 1.5, day("2024-12-31"), 1, 2] and graph.labels.tolist() == [1]


@pytest.mark.parametrize("name", ["brand_id", "storeId", "zipcode"])
def test_codes_that_are_numbers_are_pointed_out(name):
    with pytest.warns(HetnbWarning, match=f"--categorical {name}"):
        load(nodes=table(label=[0, 1], **{name: [11, 25, 31, 47]}), edges=RING)


@pytest.mark.parametrize(
    "cell",
    [
        "Wed Mar 20 2024 21:00:00 GMT+0900",
        "Wed Mar 20 2024 21:00:00 GMT+0900 (Japan Standard Time)",
        "20 Mar 2024 07:00 UTC-05:00",
        "Wed, 20 Mar 2024 12:00:00 GMT",
        "2024-03-20 21:00:00 +0900 JST",
        "3/20/2024 12:00 p.m.",
    ],
)
def test_zones_give_the_true_instant(cell):
    assert load(nodes=table(label=[0, 1], x=[cell]), edges=RING).columns["x"][0] == day("2024-03-20 12:00")


@pytest.mark.parametrize(
    ("cells", "doubt"),
    [(["Jul-24", "Aug-24", "Sep-24"], "a day or a year"), (["20 Mar 2024 07:00 IST"], "a zone's name")],
)
def test_doubtful_dates_get_a_message(cells, doubt):
    with pytest.warns(HetnbWarning, match=f"left out of the features: 'x'.*{doubt}"):
        load(nodes=table(label=[0, 1], x=cells), edges=RING)
    with pytest.raises(HetnbError, match=f"row 0.*{doubt}"):
        load(nodes=table(label=[0, 1], x=cells), edges=RING, time="x")


def test_seconds_mixed_with_milliseconds_keep_their_order():
    seconds = 1_700_000_000 + 1000 * np.arange(SIZE)
    with pytest.warns(HetnbWarning, match="mixes seconds with milliseconds"):
        graph = load(nodes=table(label=[0, 1], t=seconds * np.tile([1, 1000], 15)), edges=RING, time="t")
    assert graph.timeline.times.tolist() == seconds.tolist() and graph.splits.test[0, 24:].all()


LONG = [1234567890123456789 + 7_654_321_987 * row for row in range(SIZE)]


@pytest.mark.parametrize("rounded", [float, lambda id: repr(float(id)), lambda id: f"{id:.5E}", lambda id: f"{id:.1f}"])
def test_rounded_ids_are_named(rounded):
    edges = pd.DataFrame({"source": LONG[:-1], "target": list(map(rounded, LONG[1:]))})
    with pytest.raises(HetnbError, match=r"row 0: target is .* was rounded"):
        load(nodes=table(id=LONG, label=[0, 1]), edges=edges)


def test_a_long_id_that_is_only_absent_is_dropped():
    edges = pd.DataFrame({"source": LONG[:2], "target": [LONG[1], LONG[1] + 2]})
    assert load(nodes=table(id=LONG, label=[0, 1]), edges=edges).arcs.tolist() == [[0, 1]]


@pytest.mark.parametrize("turned", [False, True])
def test_ids_as_r_writes_them(turned):
    in_nodes, in_edges = (["100000", "1200000"], ["1e+05", "1.2e+06"])[:: -1 if turned else 1]
    edges = pd.DataFrame([in_edges], columns=["from", "to"])
    assert load(nodes=table(2, id=in_nodes, label=[0, 1]), edges=edges).arcs.tolist() == [[0, 1]]


@pytest.mark.parametrize("rows", ["700 0 1 1 0 moss\n35 1 0 0 0 fern\n", "700,moss\n35,fern\n"])
def test_a_node_table_with_no_header(tmp_path, rows):
    (tmp_path / "cora.content").write_text(rows)
    (tmp_path / "cora.cites").write_text("35\t700\n")
    files = {"nodes": tmp_path / "cora.content", "edges": tmp_path / "cora.cites"}
    with pytest.warns(HetnbWarning, match="has no header"):
        first = load(**files)
    for graph in (first, load_like(None, schema_of(first), **files)):
        assert (graph.node_ids, graph.labels.tolist(), graph.arcs.tolist()) == (("700", "35"), [1, 0], [[1, 0]])
        assert graph.columns_hash == first.columns_hash


def test_neo4js_headers(tmp_path):
    nodes = "age:int,cellId:ID(Cell),class:string,:LABEL,note:IGNORE\n3,a,moss,Cell,x\n4,b,fern,Cell,y\n"
    (tmp_path / "nodes.csv").write_text(nodes)
    (tmp_path / "edges.csv").write_text(":START_ID(Cell),weight:int,:END_ID(Cell),:TYPE\na,5,b,FEEDS\nb,2,a,EATS\n")
    for graph in (load(tmp_path), load(tmp_path, id="cellId", label="class", weight="weight")):
        assert (graph.node_ids, graph.class_names, list(graph.columns)) == (("a", "b"), ("fern", "moss"), ["age:int"])
        assert [(its.name, its.weights.tolist()) for its in graph.relations] == [("EATS", [2]), ("FEEDS", [5])]


def test_a_table_in_parts(tmp_path):
    (tmp_path / "nodes.parquet").mkdir()
    whole = table(label=["moss", "fern"], device="abc")
    for part, rows in enumerate([whole[:10], whole[10:]]):
        rows.to_parquet(tmp_path / f"nodes.parquet/part-{part:04}.parquet", index=False)
    for path in (tmp_path, tmp_path / "nodes.parquet"):
        assert load(path, link="device").fingerprint == load(whole, link="device").fingerprint
