"""GEXF as Gephi writes it."""

import io

import pytest

import hetnb
from hetnb.data.gexf import read_gexf

pytestmark = pytest.mark.filterwarnings("ignore::hetnb.HetnbWarning")

NODE = """<node id="{at}" label="{name}">
<attvalues><attvalue for="c" value="{herb}"/><attvalue for="n" value="{count}"/>
<attvalue for="s" value="{at}.5" start="2020-01-01"/><attvalue for="m" value="1" timestamp="1"/>
<attvalue for="m" value="2" timestamp="2"/></attvalues><viz:size value="10.0"/><viz:position x="1" y="2"/></node>"""
FILE = """<?xml version='1.0' encoding='UTF-8'?>
<gexf {namespace} version="1.3" xmlns:viz="http://www.gexf.net/1.3/viz"><meta><creator>Gephi 0.9</creator></meta>
<graph defaultedgetype="directed" mode="dynamic" timeformat="datetime">
<attributes class="node" mode="static"><attribute id="c" title="{title}" type="string"/>
<attribute id="n" title="start" type="short"/></attributes>
<attributes class="node" mode="dynamic"><attribute id="s" title="size" type="double"/>
<attribute id="m" title="moves" type="integer"/></attributes>
<attributes class="edge" mode="static"><attribute id="k" title="key" type="bigdecimal"/></attributes>
<nodes>{nodes}</nodes>
<edges><edge id="7" source="0" target="1" kind="shades" weight="2.5" timestamp="2021-03-04"/>
<edge id="7" source="0" target="1" kind="feeds"><attvalues><attvalue for="k" value="0.25"/></attvalues></edge>
<edge id="9" source="2" target="3" kind="feeds" type="undirected"/></edges></graph></gexf>"""


def written(namespace="", title="label"):
    rows = zip(["Ash", "Ash", "Elm", "Oak"], ["fern", "moss"] * 2, ["3", "", "5", "8"], strict=True)
    nodes = "".join(
        NODE.format(at=at, name=name, herb=herb, count=count) for at, (name, herb, count) in enumerate(rows)
    )
    return FILE.format(namespace=namespace and f'xmlns="{namespace}"', title=title, nodes=nodes)


@pytest.mark.parametrize("title", ["label", "Label"])
@pytest.mark.parametrize(
    "namespace", ["http://www.gexf.net/1.3", "http://gexf.net/1.3", "http://www.gexf.net/1.2draft", ""]
)
def test_the_graph_and_its_class(tmp_path, namespace, title):
    (tmp_path / "herbs.gexf").write_text(written(namespace, title))
    graph = hetnb.load(tmp_path / "herbs.gexf")
    assert (graph.class_names, graph.labels.tolist()) == (("fern", "moss"), [0, 1, 0, 1])
    assert graph.arcs.tolist() == [[0, 1], [2, 3], [3, 2]]
    assert graph.columns["start"].fillna(-1).tolist() == [3, -1, 5, 8]
    assert graph.columns["size"].tolist() == [0.5, 1.5, 2.5, 3.5] and "moves" not in graph.columns


def test_edges_keep_their_kind_weight_time_and_columns():
    rows = [row for *_, row in read_gexf(io.StringIO(written())).edges(data=True)]
    assert rows[:2] == [{"kind": "shades", "weight": 2.5, "start": "2021-03-04"}, {"kind": "feeds", "key": "0.25"}]
