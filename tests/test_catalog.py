import gzip
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.files import cache_dir
from hetnb.data.audit import audit, published_comparison
from hetnb.data.catalog import CATALOG, TRIHOM_GRAPHS, CatalogEntry, list_datasets, raw_files
from hetnb.data.load import load
from hetnb.data.parser import find_parser
from hetnb.io import download
from hetnb.io.cache import cached_arrays
from hetnb.io.download import fetch

HELLO = "ce013625030ba8dba906f756967f9e9ca394464a"  # git hash-object of "hello\n"
LABELS, ARCS, X = np.array([0, 1, 1]), np.array([[0, 1], [1, 0], [1, 2], [2, 1]]), np.eye(3, dtype=np.float32)


@pytest.fixture(autouse=True)
def loopback_only(tmp_path, monkeypatch):
    """An empty cache, no waiting between retries, and no download from a real host."""
    real = download._download

    def guarded(url, *arguments):
        assert url.startswith("http://127.0.0.1:"), url
        real(url, *arguments)

    monkeypatch.setenv("HETNB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    monkeypatch.setattr(download, "_download", guarded)
    monkeypatch.setitem(sys.modules, "outdated", None)  # or importing ogb looks for a newer version


@pytest.fixture
def server():
    """Gives each request the next of `server.replies`: a status, a body and the number of bytes to hold back."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, held = self.server.replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", len(body) + held)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/file"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def written(save, *arguments, **keywords):
    file = io.BytesIO()
    save(file, *arguments, **keywords)
    return file.getvalue()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def served_from(monkeypatch, name, url):
    source = CATALOG[name].source
    monkeypatch.setitem(CATALOG, name, CatalogEntry(replace(source, files=dict.fromkeys(source.files, url)), 3, 2, 2))


def test_a_download_retries_shows_progress_and_happens_once(server, tmp_path, capsys):
    server.replies = [(503, b"", 0), (200, b"hel", 3), (200, b"hello\n", 0)]
    for _ in range(2):
        assert fetch(server.url, tmp_path / "new" / "file", HELLO).read_bytes() == b"hello\n"
    printed = capsys.readouterr()
    assert printed.out == "" and "100%" in printed.err
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["file"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((404, b"", 0), "404"),
        ((200, b"hel", 3), "IncompleteRead"),
        ((200, b"other", 0), "checksum"),
        ((200, b"<!DOCTYPE html><p>Sign in", 0), "web page"),
    ],
)
def test_a_failed_download_leaves_nothing(server, tmp_path, reply, message):
    server.replies = [reply] * 3
    with pytest.raises(HetnbError, match=message):
        fetch(server.url, tmp_path / "file", HELLO)
    assert not list(tmp_path.iterdir())


def test_offline_the_error_names_every_address_and_place(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/file"
        served_from(monkeypatch, "twitch_ru", url)
        with pytest.raises(HetnbError) as caught:
            load("twitch_ru")
    first, *others = raw_files("twitch_ru")
    assert f"Cannot download {url}: the connection failed" in str(caught.value) and str(first) in str(caught.value)
    assert all(f"{path.name} from {url}" in str(caught.value) for path in others)


def test_a_graph_is_fetched_once_and_a_damaged_cache_is_rebuilt(server, monkeypatch):
    served_from(monkeypatch, "questions", server.url)
    server.replies = [(200, written(np.savez, node_labels=LABELS, edges=ARCS), 0)]
    graph = load("Questions")
    assert graph.name == "questions"
    assert list_datasets().query("cached")["name"].tolist() == ["sample", "shop", "questions"]
    cache_dir("graphs", "questions.npz").write_bytes(b"damaged")
    with pytest.warns(HetnbWarning, match="built again"):
        assert load("questions").fingerprint == graph.fingerprint
    shutil.rmtree(cache_dir("raw"))
    script = "import sys, hetnb.data.load as m; m.load('questions'); assert 'torch' not in sys.modules"
    warned = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stderr
    assert "not the listed [48921, 153540, 2]" in warned


@pytest.mark.parametrize("umask", [0o002, 0o077])
def test_the_cache_follows_the_umask(server, monkeypatch, umask):
    def install(command, **_):
        folder = Path(command[-1], "fy_core_news_sm-1.0")
        (folder / "vocab").mkdir(0o750, parents=True)
        for name in ("config.cfg", "meta.json", "vocab/strings.json"):
            (folder / name).touch()
            (folder / name).chmod(0o640)
        return subprocess.CompletedProcess(command, 0)

    served_from(monkeypatch, "questions", server.url)
    server.replies = [(200, written(np.savez, node_labels=LABELS, edges=ARCS), 0)]
    before = os.umask(umask)
    try:
        load("questions")
        cached_arrays(cache_dir("features", "x.npz"), lambda: {"x": X})
        monkeypatch.setattr(subprocess, "run", install)
        find_parser("fy_core_news_sm")
    finally:
        os.umask(before)
    paths = [cache_dir(), *cache_dir().rglob("*")]
    assert sum(path.is_file() for path in paths) == 6
    for path in paths:
        assert path.stat().st_mode & 0o777 == (0o777 if path.is_dir() else 0o666) & ~umask, path


def test_amazon_ratings_from_its_address_with_any_core(server, monkeypatch):
    record = "Id: 1\nASIN: {}\n title: T\n similar: 1 b\n reviews: total: 1 avg rating: 5\n"
    served_from(monkeypatch, "amazon_ratings", server.url)
    server.replies = [(200, gzip.compress("".join(map(record.format, "abc")).encode()), 0)]
    graph = load("amazon_ratings", core=1)
    assert (graph.num_edges, graph.splits.scheme, graph.provenance["core"]) == (2, "random", 1)
    with pytest.raises(HetnbError, match="no 5-core"):
        load("amazon_ratings")


def test_the_authors_dataset_class(server, monkeypatch, tmp_path):
    from hetnb.data.ga_dataset import GAResearchDataset

    masks = {f"{part}_masks": np.tile(row, (10, 1)) > 0 for part, row in zip(("train", "val", "test"), X, strict=True)}
    served_from(monkeypatch, "roman_empire_bert", server.url)
    server.replies = [(200, written(np.savez, node_features=X, node_labels=LABELS, edges=ARCS[::2], **masks), 0)]
    dataset = GAResearchDataset(tmp_path, "roman-transformer")
    assert (dataset.num_classes, dataset[0].num_edges, dataset[0].test_mask.shape) == (2, 4, (3, 10))
    assert load(dataset).num_edges == 2
    with pytest.raises(HetnbError, match="roman-roberta"):
        GAResearchDataset(tmp_path, "roman-robertta")


def stand_ins():
    """Three nodes in the raw layout of each source whose real files the tests lack."""
    adjacency = sp.csr_matrix((np.ones(4), tuple(ARCS.T)))
    matrices = {"adj": adjacency, "attr": sp.csr_matrix(X)}
    csr = {f"{m}_{p}": getattr(matrices[m], p) for m in matrices for p in ("data", "indices", "indptr", "shape")}
    masks = {f"{part}_masks": [[0, 0, 0]] for part in ("train", "val", "stopping")} | {"test_mask": [0, 0, 0]}
    wiki = {"features": X.tolist(), "labels": LABELS.tolist(), "links": [[1], [2], []]} | masks
    blogs = {"attrs.npz": written(sp.save_npz, matrices["attr"]), "edgelist.txt": "0 1\n1 2\n"}
    blogs["labels.txt"] = "0 1\n1 2\n2 2\n"
    arxiv = {"edge": "0,1\n1,2", "node-feat": "1,0,0\n0,1,0\n0,0,1", "node-label": "0\n1\n1", "node_year": "1\n1\n1"}
    arxiv |= {"num-node-list": "3", "num-edge-list": "2"}
    arxiv = {f"arxiv/raw/{name}.csv.gz": gzip.compress(text.encode()) for name, text in arxiv.items()}
    roles = b'{"tr": [0], "va": [1], "te": [2]}'
    return {
        "corafull": [written(np.savez, labels=LABELS, **csr)],
        "flickr": [written(sp.save_npz, adjacency), written(np.save, X), b'{"0": 0, "1": 1, "2": 1}', roles],
        "wikics": [json.dumps(wiki).encode()],
        "blog_catalog": [zipped({f"blogcatalog.attr/{name}": content for name, content in blogs.items()})],
        "genius": [written(scipy.io.savemat, {"edge_index": ARCS.T, "node_feat": X, "label": LABELS})],
        "ogbn_arxiv": [zipped(arxiv | {"arxiv/RELEASE_v1.txt": ""})],
    }


@pytest.mark.parametrize("name", stand_ins())
def test_the_libraries_loaders_accept_our_downloads(server, monkeypatch, capsys, name):
    if name == "ogbn_arxiv":
        pytest.importorskip("ogb")
    served_from(monkeypatch, name, server.url)
    server.replies = [(200, content, 0) for content in stand_ins()[name]]
    graph = load(name)
    assert (graph.edges.tolist(), graph.labels.tolist()) == ([[0, 1], [1, 2]], [0, 1, 1])
    assert graph.features.tolist() == X.tolist() and (printed := capsys.readouterr()).out == ""
    assert "Processing" not in printed.err and "Done!" not in printed.err


def test_our_addresses_are_the_ones_pyg_uses():
    from torch_geometric import datasets as pyg

    starts = {
        "cornell": pyg.WebKB.url,
        "pubmed": pyg.Planetoid.url,
        "amazon_photo": pyg.Amazon.url,
        "coauthor_cs": pyg.Coauthor.url,
        "wikics": pyg.WikiCS.url,
        "corafull": pyg.CitationFull.url.format("cora"),
        "genius": pyg.LINKXDataset.datasets["genius"]["data.mat"],
        "blog_catalog": pyg.AttributedGraphDataset.datasets["blogcatalog"],
    }
    for name, start in starts.items():
        assert all(start in url for url in raw_files(name).values()), name
    keys = [getattr(pyg.Flickr, f"{part}_id") for part in ("adj_full", "feats", "class_map", "role")]
    assert all(key in url for key, url in zip(keys, raw_files("flickr").values(), strict=True))


def test_the_second_paper_uses_the_official_files():
    names = dict(TRIHOM_GRAPHS)
    assert len(names) == 31 and names["cornell_official"] == "cornell" and "roman_empire" not in names


def place(real_data, name):
    for path in raw_files(name):
        patterns = (f"pyg/{name}/raw/", "platonov/", "pyg/*/raw/", "twitch/*/")
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(next(found for pattern in patterns for found in real_data.glob(pattern + path.name)), path)


REAL = "cornell texas wisconsin cora cornell_official wisconsin_official texas_4_classes actor minesweeper tolokers "
REAL += "squirrel_filtered chameleon_filtered amazon_photo twitch_ru twitch_fr"


@pytest.mark.parametrize("name", REAL.split())
def test_real_graphs_have_the_published_size_and_homophily(real_data, name):
    place(real_data, name)
    graph = load(name)
    assert (graph.num_nodes, graph.num_edges, graph.num_classes) == CATALOG[name][1:]
    ours, published = published_comparison(graph).loc["h_edge"]
    assert ours == pytest.approx(published, abs=6e-4)
    assert len(graph.splits) == 10 and load(name).features_hash == graph.features_hash


def test_webkb_keeps_its_arcs_and_refuses_the_old_cornell(real_data):
    place(real_data, "texas")
    texas = load("texas")
    assert (len(texas.arcs), texas.splits.scheme, texas.fingerprint) == (309, "given", "d69bc1393bf82fd4")
    assert "'1' (1)" in audit(texas)[0]
    place(real_data, "cornell")
    shutil.copyfile(*(cache_dir("raw", name, "out1_node_feature_label.txt") for name in ("texas", "cornell")))
    with pytest.raises(HetnbError, match="Texas's labels"):
        load("cornell")


@pytest.mark.parametrize(("stem", "size"), [("blogcatalog", (5_196, 171_743)), ("pubmed", (19_717, 44_324))])
def test_real_npz_files(real_data, stem, size):
    graph = load(real_data / "attributed" / f"{stem}.npz")
    assert (graph.num_nodes, graph.num_edges) == size
    assert published_comparison(graph) is None  # a file's name is no proof of its content


def test_a_rebuild_is_known_by_its_content(real_data):
    assert published_comparison(load(real_data / "amazon_ratings")).loc["edges"].tolist() == [93_050, 93_050]
