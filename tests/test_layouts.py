"""Tables as people have them: each is read rightly, or refused with its cause."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hetnb
from hetnb import HetnbError, HetnbWarning, load
from hetnb.cli.main import main
from hetnb.data.audit import column_table
from hetnb.report.table_files import to_csv

SIZE = 30
RING = "source,target\n" + "".join(f"{n},{(n + 1) % SIZE}\n" for n in range(SIZE))


@pytest.fixture
def read(tmp_path):
    """Thirty nodes with these columns, whose values repeat."""

    def write_and_load(cells=(), edges=RING, without=(), **options):
        given = {"id": range(SIZE), "label": ["moss", "fern"]} | dict(cells)
        table = pd.DataFrame({name: np.resize(np.array(values, object), SIZE) for name, values in given.items()})
        table.drop(columns=list(without)).to_csv(tmp_path / "nodes.csv", index=False)
        (tmp_path / "edges.csv").write_text(edges)
        return load(tmp_path, **options)

    return write_and_load


def described(graph, name):
    return column_table(graph).set_index("column").loc[name, ["role", "type", "note"]].tolist()


@pytest.mark.parametrize(
    ("cells", "kind", "first"),
    [
        (["north", "south", "none"], "category", ["north", "south", "none"]),
        (["EU", "NA", ""], "category", ["EU", "NA", None]),
        (["north", "N/A", "null"], "category", ["north", None, None]),
        (["01234", "90210", "1234"], "category", ["01234", "90210", "1234"]),
        (["31", "", "NA"], "numeric", [31, None, None]),
        (["$1,200.50", "$3.00", "-$4.10"], "numeric", [1200.5, 3, -4.1]),
        (["1,50 €", "2,00 €", ""], "numeric", [1.5, 2, None]),
        (["TRUE", "false", ""], "boolean", [True, False, None]),
        (["2024-01-31", "", "2024-02-01T01:00:00+01:00"], "date", ["2024-01-31", None, "2024-02-01"]),
        (["31/01/2024", "01/02/2024"], "date", ["2024-01-31", "2024-02-01"]),
        (["1/31/2024", "2/1/2024 0:00"], "date", ["2024-01-31", "2024-02-01"]),
        (["01.02.2024", "03.04.2024"], "date", ["2024-02-01", "2024-04-03"]),
        (["5 Mar 2024", "March 6, 2024"], "date", ["2024-03-05", "2024-03-06"]),
    ],
)
def test_a_column_gets_its_type_and_trains(read, cells, kind, first):
    graph = read({"x": cells})
    expected = [pd.Timestamp(value) if value and kind == "date" else value for value in first]
    assert [None if pd.isna(value) else value for value in graph.columns["x"][: len(first)]] == expected
    assert described(graph, "x") == ["feature", kind, ""] and np.isfinite(hetnb.encode(graph, "table")).all()


@pytest.mark.parametrize(
    "cell", ["0.5,-1.2,0.3", "[0.5, -1.2, 0.3]", "[ 0.5 -1.2  0.3]", "0.5 -1.2 0.3", "(0.5;-1.2;.3)"]
)
def test_vectors_in_a_cell(read, cell):
    graph = read({"feat": [cell]})
    assert graph.features[0].tolist() == pytest.approx([0.5, -1.2, 0.3]) and graph.columns.shape == (SIZE, 3)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("row", range(101, 131), "look like ids"),
        ("account_id", [n**3 for n in range(SIZE)], "look like ids"),
        ("email", [f"{n}@example.org" for n in range(SIZE)], "name it in --text"),
        ("tags", ["['a', 'b']", "['c']"], "lists"),
        ("day", ["01/02/2024", "03/04/2024"], "whether the day or the month"),
    ],
)
def test_what_is_left_out_is_named_with_its_reason(read, name, cells, reason):
    with pytest.warns(HetnbWarning, match=f"left out of the features: '{name}'.*{reason}"):
        graph = read({name: cells, "age": [3.5, 4]})
    assert list(graph.columns) == ["age"] and reason in described(graph, name)[2]


def test_options_overrule_the_guesses(read):
    graph = read({"row": range(SIZE), "zip": [75001, 69002], "other": [1]}, columns="row,zip", categorical="zip")
    assert graph.columns.dtypes.astype(str).tolist() == ["float64", "category"]
    assert described(graph, "other") == ["left out", "", "it is not among --columns"]


def test_an_edge_tables_other_columns_are_listed(read, tmp_path, capsys):
    read(edges="source,target,weight,batch\n0,1,0.5,a\n1,2,2,a\n")
    assert main(["info", str(tmp_path)]) == 0
    rows = [line.split()[:4] for line in capsys.readouterr().out.splitlines()]
    assert ["edges", "weight", "weight", "numeric"] in rows and ["edges", "batch", "left", "out"] in rows


@pytest.mark.parametrize(("cell", "cause"), [("", "blank or NaN"), ("NaN", "blank or NaN"), ("1e99", "too large")])
def test_a_gap_is_an_error_for_native_alone(read, cell, cause, tmp_path):
    hetnb.save_npz(read({"age": [31, cell, 45]}), tmp_path / "graph.npz")
    with pytest.raises(HetnbError, match=f"row 3: the feature 'age' is {cause}.*`table`"):
        hetnb.encode(graph := load(tmp_path / "graph.npz"), "native")
    assert len(hetnb.run_grid(graph, model="mlp", splits=1, epochs=2, results=tmp_path / "runs")) == 1


@pytest.mark.parametrize(
    ("labels", "options", "classes", "warning"),
    [
        (["1", "2", "unknown"], {}, ("1", "2"), "'unknown' count as unlabelled"),
        (["true", "false", "TBD"], {}, ("false", "true"), "'TBD' count as unlabelled"),
        (["moss", "fern", "unknown"], {}, ("fern", "moss", "unknown"), "--unlabelled"),
        (["moss", "fern", "unknown"], {"unlabelled": "unknown"}, ("fern", "moss"), None),
        (["0", "1", "2"], {"unlabelled": 0}, ("1", "2"), None),
        (["moss", "fern", "moss|fern"], {"categorical": "label"}, ("fern", "moss", "moss|fern"), None),
        (["1.1", "1.10"], {"categorical": "label"}, ("1.1", "1.10"), None),
        (["01", "02"], {}, ("01", "02"), None),
        (
            ["Home, garden", "Arts & crafts", "Home, kitchen"],
            {},
            ("Arts & crafts", "Home, garden", "Home, kitchen"),
            None,
        ),
    ],
)
def test_classes(read, labels, options, classes, warning, recwarn):
    assert read({"label": labels}, **options).class_names == classes
    assert [warning in str(each.message) for each in recwarn] == [True] * bool(warning)


@pytest.mark.parametrize("several", ["moss|fern", "moss; oak", "fern, moss", "['moss', 'fern']"])
def test_several_labels(read, several):
    with pytest.raises(HetnbError, match=r"row 4.*a node has one class.*--categorical label"):
        read({"label": ["moss", "fern", several]})


def test_a_table_without_labels_loads_and_does_not_train(read):
    with pytest.warns(HetnbWarning, match="no label column"):
        graph = read({"genus": "a"}, without=["label"])
    with pytest.raises(HetnbError, match=r"no label column among: id, genus.*--label"):
        hetnb.run_grid(graph)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("0 4 7 9\n1 5\n2 3 8\n", "adjacency list"),
        ("1 5\n0 4 7 9\n2 3 8\n", "adjacency list"),
        ("".join(f"{n},{(n + 1) % 30},{(n + 2) % 30}\n" for n in range(30)), "adjacency list"),
        ('node,neighbours\n0,"[4, 7]"\n1,5\n', "adjacency list"),
        ("0,1,2,3,4\n1,2,3,4,5\n", "an edge to a column"),
        (pd.DataFrame(np.eye(30, k=1, dtype=int)).to_csv(index=False, header=False), "adjacency matrix"),
        ("from,to\n" + "".join(f"{n},{n + 1}\n" for n in range(1, 30)), "the edges count from 1"),
    ],
)
@pytest.mark.parametrize("without", [[], ["id"]])
@pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")
def test_layouts_that_are_no_edge_list(read, edges, message, without):
    with pytest.raises(HetnbError, match=message):
        read(edges=edges, without=without)


def test_edges_that_count_from_0_beside_nodes_that_count_from_1(read):
    with pytest.raises(HetnbError, match="the edges count from 0"):
        read({"id": range(1, 31)})


@pytest.mark.parametrize(
    "edges", ["0 4 {'weight': 2, 'year': 2011}\n0 5 {}\n", "0 4 1\n0 5 2\n", "0,4,0.5,2011\n0,5,1.5,2012\n"]
)
def test_attributes_after_an_edge(read, edges):
    assert read(edges=edges).arcs.tolist() == [[0, 4], [0, 5]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("edges.txt", "0 4\n1 5\n"),
        ("friends.txt", "ann bo\nbo cy\ncy di\n"),
        ("table.txt", "name;age\nann;old\nbo;young\n"),
        ("herb.net", '*Vertices 2\n1 "a"\n2 "b"\n*Edges\n1 2\n'),
        ("herb", "digraph G {\n  moss -> fern\n}\n"),
        ("herb.txt", '<?xml version="1.0"?><plants>moss and fern</plants>'),
    ],
)
def test_no_structured_file_is_parsed_as_prose(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(HetnbError, match="structured data, not prose"):
        load(tmp_path / name)


def test_a_backslash_before_a_quote_and_another_code_page(tmp_path):
    (tmp_path / "edges.csv").write_text("7,8\n")
    (tmp_path / "nodes.csv").write_bytes('id,text,label\n7,"the \\"dry\\" plot",moss\n8,Łódź,fern\n'.encode("cp1250"))
    assert load(tmp_path, encoding="cp1250").text == ('the "dry" plot', "Łódź")
    with pytest.warns(HetnbWarning, match="cp1252 was assumed.*--encoding"):
        load(tmp_path)


def test_ids_come_out_as_they_went_in():
    ids = ["a  b", "a b", "a\u00a0\u00a0\u00a0b", "e\u0301", "x\ry", "007"]
    graph = load(nodes=pd.DataFrame({"id": ids, "label": "a"}), edges=pd.DataFrame({"u": ids[:-1], "v": ids[1:]}))
    assert to_csv(pd.DataFrame({"id": graph.node_ids})) == "".join(f'"{id}"\n' for id in ["id", *ids])


def test_excels_escapes_and_formulas_without_a_value(tmp_path):
    table = pd.DataFrame({"id": [0, 1], "text": ["one_x000D_\ntwo", "x"], "label": ["a", "b"], "x": ["=1+1", 3]})
    table.to_excel(tmp_path / "nodes.xlsx", index=False)
    with pytest.warns(HetnbWarning, match="1 formula has no stored value, as in D2"):
        graph = load(nodes=tmp_path / "nodes.xlsx", edges=pd.DataFrame({"u": [0], "v": [1]}))
    assert graph.text[0] == "one\ntwo"


def test_a_folder_whose_name_is_not_utf8(read, tmp_path):
    read({"age": range(SIZE, 0, -1)}, columns="age")
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    for name in ("nodes.csv", "edges.csv"):
        (tmp_path / name).rename(folder / name)
    runs = hetnb.run_grid(load(folder, columns="age"), model="mlp", splits=2, epochs=2, results=folder / "runs")
    assert "caf?" in hetnb.write_report(runs, folder / "report").read_text()


def test_a_split_in_time_divides_no_tie_and_time_is_no_feature(read):
    days = [f"2024-01-{day:02}" for day in [9] * 4 + [7] * 6 + [2] * 20]
    graph = read({"day": days, "age": [3.5]}, time="day")
    assert [len(part) for part in graph.splits.nodes(0)] == [20, 6, 4] and graph.splits.test[0, :4].all()
    assert graph.splits.inductive and list(graph.columns) == ["age"] and described(graph, "day")[0] == "time"
    assert list(read({"day": days}, time="day", columns="day").columns) == ["day"]
    for cells, message in [(["1", "2"], "three or more times"), (["1", "2", "3", ""], "row 5: the time 'day'")]:
        with pytest.raises(HetnbError, match=message):
            read({"day": cells}, time="day")


def test_a_parquet_dictionary_is_refused_before_it_expands(tmp_path):
    column = pa.DictionaryArray.from_arrays(np.zeros(40_000, np.int32), ["x" * 100_000])
    pq.write_table(pa.table({"text": column}), tmp_path / "nodes.parquet", store_schema=False)
    (tmp_path / "edges.csv").write_text(RING)
    capped = "import resource as r; r.setrlimit(r.RLIMIT_DATA, (2**31, 2**31)); from hetnb.cli.main import main; main()"
    said = subprocess.run([sys.executable, "-c", capped, "info", tmp_path], capture_output=True, text=True).stderr
    assert said.startswith("error: ") and "unpacks to over" in said


@pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")
def test_raw_public_tables_train_with_no_preparation(real_data, tmp_path):
    twitch = {"nodes": "twitch/ES/musae_ES_target.csv", "edges": "twitch/ES/musae_ES_edges.csv"}
    graphs = [
        (load(real_data / "own/tolokers", label="banned"), 0.84),
        (load(**{key: real_data / path for key, path in twitch.items()}, id="new_id", label="mature"), 0.6),
    ]
    for graph, least in graphs:
        assert hetnb.run_grid(graph, model="trees_graph", splits=1, results=tmp_path).roc_auc.item() > least
