import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.graph import make_graph
from hetnb.core.summary import summarise
from hetnb.data.audit import audit
from hetnb.data.load import load
from hetnb.io import cells
from hetnb.io.tabular import as_numbers, read_cells

NODES = """id,title,label,score,split
007,"Cæsar, the general",history,0.5,train
7,Café society,food,1.25,train
NA,On bread,food,-3.5,val
12,The Gallic wars,history,1234.5,test
13,Untitled,,4,
"""
EDGES = "source,target\n007,7\n7,NA\nNA,12\n12,13\n"
TABLE, LINKS = (pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False) for text in (NODES, EDGES))
TYPED = TABLE.astype({"score": float}).replace("", None)


@pytest.fixture
def read(tmp_path):
    def write_and_load(nodes=NODES, edges=EDGES, **options):
        for name, content in (("nodes.csv", nodes), ("edges.csv", edges)):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path, **options)

    return write_and_load


def assert_clean(graph):
    assert graph.node_ids == ("007", "7", "NA", "12", "13")
    assert graph.arcs.tolist() == [[0, 1], [1, 2], [2, 3], [3, 4]]
    assert (graph.labels.tolist(), graph.class_names) == ([1, 0, 0, 1, -1], ("food", "history"))
    assert graph.text == tuple(TABLE["title"])
    assert graph.features.tolist() == [[0.5], [1.25], [-3.5], [1234.5], [4]]
    assert [part.tolist() for part in graph.splits.nodes(0)] == [[0, 1], [2], [3]]


SAVINGS = {
    "clean": NODES,
    "tabs": TABLE.to_csv(sep="\t", index=False),
    "bars": TABLE.to_csv(sep="|", index=False),
    "decimal commas": TYPED.to_csv(sep=";", decimal=",", index=False).replace("1234,5", "1.234,5"),
    "quoted decimal commas": TYPED.to_csv(decimal=",", index=False),
    "excel hint": "sep=;\n" + TABLE.to_csv(sep=";", index=False),
    "utf-16": NODES.replace("\n", "\r\n").encode("utf-16"),
    "cp1252": NODES.encode("cp1252"),
    "mark": NODES.encode("utf-8-sig"),
    "gzip": gzip.compress(NODES.encode()),
    "case": NODES.replace("id,title,label,score,split", "Node ID,TITLE,Class,Score,Split").replace("train", "Train"),
    "padding": NODES.replace(", the", "|").replace(",", " , ").replace("|", ", the"),
    "blank rows": "\n\n" + NODES.replace("\n", "\n,,,,\n\n"),
    "title": "My papers, 2024\nExported:,today,,,\n\n" + NODES,
    "pandas index": TABLE.to_csv(),
    "trailing commas": NODES.replace("\n", ",,\n"),
    "header twice": NODES.replace("NA,On", "id,title,label,score,split\nNA,On"),
    "totals": NODES + "Total,,,1236.75,\n",
    "note": NODES + "\nExported by the library\n",
    "label case": NODES.replace("bread,food", "bread,FOOD"),
    "label NA": NODES.replace("Untitled,", "Untitled,NA"),
}


@pytest.mark.filterwarnings("ignore::hetnb.core.errors.HetnbWarning")
@pytest.mark.parametrize("saving", SAVINGS)
def test_node_tables_as_people_save_them(read, saving):
    assert_clean(read(SAVINGS[saving]))


@pytest.mark.parametrize(
    "edges",
    [
        EDGES.partition("\n")[2],
        "Links of mine\n\n" + EDGES.partition("\n")[2],
        "# Directed graph, 5 nodes\n# FromNodeId\tToNodeId\n007\t7\n7\tNA\nNA\t12\n12\t13\n",
        "# Nodes: 5 Edges: 4\n007 7\n7  NA\n NA 12\n12 13 \n",
        "% directed\n% 4 5 5\n007 7\n7 NA\nNA 12\n12 13\n",
        "# target source\n7 007\nNA 7\n12 NA\n13 12\n",
        "007,7,0.5\n7,NA,1\nNA,12,2\n12,13,1\n",
        "Weight;To;From\n0,5;7;007\n1;NA;7\n1;12;NA\n1;13;12\n",
        EDGES.replace("source,target", "paper,reference"),
        LINKS.to_csv(),
    ],
)
def test_edge_lists_as_people_save_them(read, edges):
    assert_clean(read(edges=edges))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("jsonl", lambda table, path: table.to_json(path, orient="records", lines=True)),
        ("jsonl.gz", lambda table, path: table.to_json(path, orient="records", lines=True)),
        ("json", lambda table, path: table.to_json(path, orient="records", indent=2)),
        ("parquet", lambda table, path: table.to_parquet(path)),
        ("xlsx", lambda table, path: table.to_excel(path, index=False, startrow=2, startcol=1)),
        ("TSV.gz", lambda table, path: table.to_csv(path, sep="\t", index=False)),
    ],
)
def test_formats(tmp_path, name, write):
    write(TYPED, tmp_path / f"Nodes.{name}")
    write(LINKS, tmp_path / f"edges.{name}")
    assert_clean(load(tmp_path))
    assert load(tmp_path).name == tmp_path.name


def test_dataframes_stay_untouched_and_an_index_can_hold_the_ids():
    nodes = TYPED.set_index("id")
    assert_clean(load(nodes=nodes, edges=LINKS))
    assert_clean(load(nodes=nodes.rename_axis(None), edges=pd.DataFrame(LINKS.to_numpy())))
    pd.testing.assert_frame_equal(nodes, TYPED.set_index("id"))


def test_quotation_marks_in_a_tab_separated_text_stay(read):
    texts = ['"Rome" fell', '"never closed', "plain"]
    nodes = "id\ttext\tlabel\n" + "".join(f"{n}\t{text}\ta\n" for n, text in enumerate(texts))
    assert read(nodes, "0,1\n").text == tuple(texts)


@pytest.mark.filterwarnings("ignore::hetnb.core.errors.HetnbWarning")
@pytest.mark.parametrize(
    ("values", "labels", "names"),
    [
        ("-1 +1 1 -1", [0, 1, 1, 0], ("-1", "1")),
        ("1 1.0 2 2", [0, 0, 1, 1], ("1", "2")),
        ("0 1 -1 nan", [0, 1, -1, -1], ("0", "1")),
        ("10 9 -2 -1", [3, 2, 0, 1], ("-2", "-1", "9", "10")),
        ("4,5 5 4.5 3", [1, 2, 1, 0], ("3", "4.5", "5")),
        ("True False TRUE True", [1, 0, 1, 1], ("False", "True")),
        ("EU NA NA AS", [1, 2, 2, 0], ("AS", "EU", "NA")),
        ("None mild null mild", [1, 0, -1, 0], ("mild", "None")),
    ],
)
def test_labels(read, values, labels, names):
    graph = read("id;label\n" + "".join(f"{n};{value}\n" for n, value in enumerate(values.split())), "0,1\n")
    assert (graph.labels.tolist(), graph.class_names) == (labels, names)


def test_what_is_dropped_is_counted(read):
    with pytest.warns(HetnbWarning) as caught:
        graph = read(NODES + "13,Untitled,,4,\n", EDGES.replace("12,13", "12.0,13") + "7,7\n007,7\n7,zed\n7,\n")
    assert_clean(graph)
    messages = " ".join(str(warning.message) for warning in caught)
    for part in (
        "1 loop and 1 repeat",
        "2 of 8 links to unknown ids, such as 'zed' in row 8",
        "1 row that repeats a node",
        ".0",
    ):
        assert part in messages


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"nodes": NODES + "\n7,Café society,history,1.25,train\n"}, "rows 3 and 8 both have the id '7'.*'label'"),
        ({"nodes": NODES + "7,Café society,food,2,train\n"}, "rows 3 and 7.*'score'.*--columns"),
        ({"nodes": NODES + "7,Café society,food,1.25,test\n"}, "rows 3 and 7.*'split'"),
        ({"nodes": NODES.replace("1.25", "1.2S")}, "row 3: the feature 'score' is '1.2S'"),
        ({"nodes": NODES.replace("NA,On", ",On")}, "row 4: the id is blank"),
        ({"nodes": NODES.replace(",val", ",vla")}, "row 4: split is 'vla'"),
        ({"nodes": NODES.replace(",val", ",test")}, "no val nodes"),
        ({"nodes": NODES.replace("Café society", "Café, society")}, "row 3 has more fields"),
        ({"nodes": NODES.replace("Untitled", '"Untitled')}, "opens in row 6 never closes"),
        ({"nodes": NODES.replace("score", "title")}, "two columns named 'title'"),
        ({"nodes": "id,label,train,val,test\n7,a,1,0,0\n12,a,0,1,1\n13,b,0,0,1\n"}, "row 3.*two of train, val"),
        ({"nodes": 'id,label,views\n12,a,"1,234"\n13,b,7\n'}, "row 2: views is '1,234'.*decimals or thousands"),
        ({"nodes": "id,label\n" + "".join(f"{n},name {n}\n" for n in range(30))}, "names or measurements"),
        ({"nodes": "id,label\n"}, "has no nodes"),
        ({"nodes": b"\xd0\xcf\x11\xe0 an old workbook"}, "Save it as .xlsx"),
        ({"nodes": b"PK\x03\x04 cut short"}, "not a readable"),
        ({"nodes": b"PAR1 cut short"}, "not a readable"),
        ({"edges": "source,target\na,b\n"}, "no edge joins two known nodes"),
        ({"edges": "source,target\n"}, "has no edges"),
        ({"edges": "when,who,whom\n1,7,12\n"}, "--source"),
        ({"label": "lable"}, "Did you mean 'label'"),
        ({"columns": "label"}, "cannot be a feature"),
        ({"core": 3}, "does not apply"),
    ],
)
@pytest.mark.filterwarnings("ignore::hetnb.core.errors.HetnbWarning")
def test_mistakes_name_the_place_and_cause(read, arguments, message):
    with pytest.raises(HetnbError, match=message):
        read(**arguments)


@pytest.mark.parametrize("extra", [",x", ",x,y,z"])
def test_a_long_row_far_down_is_found(read, extra):
    with pytest.raises(HetnbError, match="row 60006 has more fields"):
        read(edges=EDGES + "12,13\n" * 60_000 + f"12,13{extra}\n")


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        ("paper,label\n1,a\n2,b\n", "1,2\n", "'paper', is taken as the id"),
        ("x,label\n0.5,a\n2,b\n", "0,1\n", "numbered from 0"),
        ("id,label\n1,a\n20,b\n", f"{1:.18e} {20:.18e}\n", "2 ids match a node only"),
    ],
)
def test_assumptions_about_ids_are_reported(read, nodes, edges, message):
    with pytest.warns(HetnbWarning, match=message):
        assert read(nodes, edges).arcs.tolist() == [[0, 1]]


def test_options_choose_and_switch_off(read):
    nodes = "key,a,b,kind,x1,x2,year,split\n" + "".join(f"{n},p,q,{n % 2},1,2,3,?!\n" for n in range(3))
    graph = read(nodes, "p,q,r\n9,0,1\n", text="a, b", label="KIND", columns="x*", split="none", source="r", target="q")
    assert (graph.text[0], graph.features[0].tolist(), graph.arcs.tolist()) == ("p q", [1, 2], [[1, 0]])
    assert graph.splits.scheme == "stratified"
    assert read(columns="none").features is None


def test_several_splits_vectors_and_a_second_label_column():
    parts = ["train", "val", "test"]
    nodes = pd.DataFrame({"id": [1, 2, 3], "label": list("aab"), "label_id": [0, 0, 1], "embedding": list(np.eye(3))})
    nodes = nodes.assign(split_0=parts, split_1=parts[::-1])
    with pytest.warns(HetnbWarning, match="'label' is taken as the label, not 'label_id'"):
        graph = load(nodes=nodes, edges=pd.DataFrame({"src": [1.0], "dst": [3.0]}))
    assert graph.features.tolist() == np.eye(3).tolist() and graph.arcs.tolist() == [[0, 2]]
    assert graph.splits.test.tolist() == [[False, False, True], [True, False, False]]


def test_folders_and_paths_that_are_no_graph(tmp_path):
    for name in ("nodes.csv", "nodes.xlsx", "graph.pt"):
        (tmp_path / name).write_text(NODES)
    cases = {"": "nodes.csv and nodes.xlsx", "nodes.csv": "needs two", "graph.pt": "pickle", "no.txt": "no file or"}
    for name, message in cases.items():
        with pytest.raises(HetnbError, match=message):
            load(tmp_path / name)
    with pytest.raises(HetnbError, match="edges is missing"):
        load(nodes=TYPED)


def test_size_limits(read, monkeypatch):
    with pytest.raises(HetnbError, match="100,000 columns"):
        read("a," * 100_001)
    monkeypatch.setattr(cells, "MAX_CELLS", 20)
    with pytest.raises(HetnbError, match="20 cells"):
        read()


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=4), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_survive_any_grouping(values, marks):
    written = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    assert as_numbers(pd.Series(written), "").tolist() == [float(f"{value:.2f}") for value in values]


def test_cells_under_a_title_keep_their_text_and_their_row_numbers(tmp_path):
    (tmp_path / "scores.csv").write_text("Scores\nModel;Macro F1;hash;note\ngcn;0,5;0012;\nmlp;;1e10;x\n")
    table = read_cells(tmp_path / "scores.csv", known=["model", "macro_f1"])
    assert table["hash"].to_dict() == {3: "0012", 4: "1e10"}
    assert as_numbers(table["Macro F1"], "").fillna(-1).tolist() == [0.5, -1]


def test_the_audit_is_silent_on_a_clean_graph_and_finds_each_leak():
    labels, ring = ["poet", "cook"] * 20, [[n, (n + 1) % 40] for n in range(40)]
    noise = np.random.default_rng(0).normal(size=(40, 2))

    def findings(**parts):
        return " ".join(audit(make_graph(ring, labels, **parts)))

    assert findings(text=[f"Neither poet nor cook, {n}" for n in range(40)], features=noise) == ""
    assert "text of 40 of 40" in findings(text=[f"{label.title()}s? A {label}, {n}" for n, label in enumerate(labels)])
    assert "Identical texts across splits: 8 of 8" in findings(text=["Same", "same "] * 20)
    assert "Identical features" in findings(features=np.tile(noise[:10], (4, 1)))
    assert "Feature 2 is the label" in findings(features=np.column_stack([noise, [3, 7] * 20]))


@pytest.mark.filterwarnings("ignore::hetnb.core.errors.HetnbWarning")
@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("own/citeseer_m10", {"nodes": 10_310, "edges": 5_688, "loops": 173, "h_edge": 0.947}),
        ("own/cora_abstracts", {"nodes": 2_277, "edges": 4_771, "unlabelled": 66, "h_edge": 0.8015}),
        ("amazon_ratings", {"nodes": 24_492, "edges": 93_050, "h_edge": 0.3804, "h_adj": 0.1402}),
    ],
)
def test_real_tables(real_data, folder, expected):
    summary = summarise(load(real_data / folder))
    assert {key: summary[key] for key in expected} == pytest.approx(expected, abs=5e-4)


@pytest.mark.filterwarnings("ignore::hetnb.core.errors.HetnbWarning")
def test_twitch_as_own_data(real_data):
    def twitch(language, **options):
        nodes, edges = (real_data / f"twitch/{language}/musae_{language}_{part}.csv" for part in ("target", "edges"))
        return load(nodes=nodes, edges=edges, label="mature", **options)

    graph = twitch("RU", id="new_id")
    assert (graph.num_nodes, graph.num_edges) == (4_385, 37_304)
    assert list(graph.columns) == ["days", "views", "partner"]
    with pytest.raises(HetnbError, match="--id new_id"):
        twitch("RU")
    with pytest.warns(HetnbWarning, match=r"first of each is kept.*rows 1388 and 1511.*'views'"):
        assert twitch("FR", id="new_id").num_nodes == 6_549
    assert twitch("FR", id="new_id", columns="days,partner").num_nodes == 6_549
