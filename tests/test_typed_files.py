"""Parquet's types, tables in parts, and binary files that a parser does not expect."""

import datetime
import warnings
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

import hetnb
from hetnb import HetnbError
from hetnb.io import text
from hetnb.io.cells import cell_text
from hetnb.io.tabular import read_cells

pytestmark = pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")
MONEY = pa.decimal128(38, 9)


def load(folder, ids, written=None, frames=False, **columns):
    "A path of four nodes."
    nodes = pa.table({"id": ids, "label": ["a", "b", "a", "b"]} | columns)
    edges = pa.table({"source": nodes["id"][:-1], "target": nodes["id"][1:]})
    if frames:
        return hetnb.load(nodes=nodes.to_pandas(types_mapper=pd.ArrowDtype), edges=edges.to_pandas())
    pq.write_table(nodes, folder / "nodes.parquet", **written or {})
    pq.write_table(edges, folder / "edges.parquet")
    return hetnb.load(folder)


@pytest.mark.parametrize("frames", [False, True])
def test_durations_times_and_decimals_are_numbers(tmp_path, frames):
    graph = load(
        tmp_path,
        [1, 2, 3, 4],
        frames=frames,
        waited=pa.array([1500, None, 86_400_000, -1000], pa.duration("ms")),
        opens=[datetime.time(9), datetime.time(0, 0, 30), None, datetime.time(12)],
        price=pa.array([Decimal("1.234"), Decimal(0), None, Decimal("-0.000000001")], MONEY),
    )
    expected = [[1.5, np.nan, 86_400, -1], [32_400, 30, np.nan, 43_200], [1.234, 0, np.nan, -1e-9]]
    np.testing.assert_allclose(graph.columns[["waited", "opens", "price"]].to_numpy(float).T, expected, rtol=1e-6)


@pytest.mark.parametrize("frames", [False, True])
def test_decimal_ids_and_labels_keep_every_digit(tmp_path, frames):
    ids = [0, 100, 10**25 + 1, 10**25 + 2]
    graph = load(tmp_path, pa.array(ids, MONEY), frames=frames, label=pa.array([0, 1, None, 10], MONEY))
    assert (graph.node_ids, graph.num_edges) == (tuple(map(str, ids)), 3)
    assert graph.class_names == ("0", "1", "10") and graph.labels.tolist() == [0, 1, -1, 2]


@pytest.mark.parametrize("written", ["0E-9", "1E+2", "100.500", "12345678901234567890.000000001"])
def test_a_decimal_as_text(written):
    spelt = cell_text(Decimal(written))
    assert Decimal(spelt) == Decimal(written) and "E" not in spelt and not ("." in spelt and spelt[-1] in "0.")


def test_binary_ids_stay_distinct(tmp_path):
    graph = load(tmp_path, [b"\xff\x01", b"\xfe\x01", b"\0", "é".encode()])
    assert (graph.node_ids, graph.num_edges) == (("0xff01", "0xfe01", "0x00", "é"), 3)


def test_int96_times_do_not_overflow(tmp_path):
    days = [datetime.datetime(year, 12, 31) for year in (9999, 2024, 1500, 2023)]
    graph = load(tmp_path, [1, 2, 3, 4], {"use_deprecated_int96_timestamps": True}, ends=days)
    assert graph.columns["ends"].dt.year.tolist() == [9999, 2024, 1500, 2023]


NODES = pd.DataFrame({"id": 2**60 + np.arange(24), "label": ["a", "b"] * 12, "size": np.arange(24) / 2})
WRITERS = {
    "parquet": lambda part, path: part.to_parquet(path),
    "snappy.parquet": lambda part, path: part.reset_index(drop=True).to_parquet(path),
    "csv.gz": lambda part, path: part.to_csv(path, index=False),
    "json": lambda part, path: part.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_table_in_parts_is_one_table(tmp_path, suffix):
    (folder := tmp_path / "nodes.parquet").mkdir()
    for part in range(13):  # the last is empty
        if part < 12 or suffix != "json":
            WRITERS[suffix](NODES[2 * part : 2 * part + 2], folder / f"part-{part}.{suffix}")
    (folder / "_SUCCESS").touch()
    (folder / ".part-0.crc").write_bytes(b"crc\0")
    pd.DataFrame({"source": NODES.id[:-1].array, "target": NODES.id[1:].array}).to_csv(tmp_path / "edges.csv")
    graph = hetnb.load(tmp_path)
    assert (graph.node_ids, graph.num_edges) == (tuple(map(str, NODES.id)), 23)
    assert graph.columns.to_dict("list") == {"size": NODES["size"].tolist()}


def test_partitions_are_columns_and_types_may_differ_between_parts(tmp_path):
    for place, ids in {"town=S%C3%A3o%20Paulo": [2**60 + 1], "town=__HIVE_DEFAULT_PARTITION__": [7.0]}.items():
        (tmp_path / place).mkdir()
        pd.DataFrame({"id": ids}).to_parquet(tmp_path / place / "0.parquet")
    assert read_cells(tmp_path).to_dict("list") == {"id": [2**60 + 1, 7], "town": ["São Paulo", ""]}


def test_folders_that_are_not_one_table(tmp_path):
    with pytest.raises(HetnbError, match="holds no part"):
        read_cells(tmp_path)
    NODES.to_parquet(tmp_path / "0.parquet")
    NODES.drop(columns="size").to_parquet(tmp_path / "1.parquet")
    with pytest.raises(HetnbError, match=r"only one of 0\.parquet and 1\.parquet has the column 'size'"):
        read_cells(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(HetnbError, match="Delta table"):
        read_cells(tmp_path)


def test_binary_files_have_no_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 2**20)
    variables = {"A": np.eye(4, k=1), "y": [0, 1, 0, 1], "X": np.zeros((4, 2**17))}
    scipy.io.savemat(tmp_path / "wide.mat", variables)
    assert hetnb.load(tmp_path / "wide.mat").features.shape == (4, 2**17)
    pq.write_table(pa.table({"x": np.zeros(2**19)}), tmp_path / "x.parquet", compression=None, use_dictionary=False)
    assert len(read_cells(tmp_path / "x.parquet")) == 2**19


@pytest.mark.parametrize(
    ("member", "old", "new"),
    [
        ("xl/styles.xml", b"<fill><patternFill /></fill>", b"<fill/>"),
        ("xl/worksheets/sheet1.xml", b't="n"', b't="s"'),
        ("xl/workbook.xml", b'state="visible"', b'state="show"'),
    ],
)
def test_a_workbook_that_the_library_cannot_parse(tmp_path, member, old, new):
    NODES.to_excel(tmp_path / "good.xlsx")
    with zipfile.ZipFile(tmp_path / "good.xlsx") as good, zipfile.ZipFile(tmp_path / "odd.xlsx", "w") as odd:
        for name in good.namelist():
            content = good.read(name).replace(b"<patternFill/>", b"<patternFill />")
            odd.writestr(name, content.replace(old, new) if name == member else content)
    with warnings.catch_warnings(action="ignore"), pytest.raises(HetnbError, match=r"odd\.xlsx is not a readable"):
        read_cells(tmp_path / "odd.xlsx")
