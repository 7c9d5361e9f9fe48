"""Feature names, recipes, the cache, controls and plug-ins."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.files import NewerFormatError, digest
from hetnb.core.graph import make_graph
from hetnb.embeddings import registry
from hetnb.embeddings.encode import default_features, encode, feature_label, feature_matrix, recipe

X = np.random.default_rng(0).normal(size=(40, 12)).astype(np.float32) * np.arange(1, 13, dtype=np.float32)
TITLES = [f"volume {at % 7} of book {at}" for at in range(40)]
DOCUMENTS = make_graph([[0, 1]], np.arange(40) % 2, text=TITLES, features=X)
WORDS = make_graph([[0, 1]], [0, 1], text=["Rome", "fell"], sentence_ids=[0, 0])
BARE = make_graph([[0, 1]], [0, 1])


@pytest.fixture(autouse=True)
def features_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HETNB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "features"


def test_recipes_never_change_by_accident():
    """They are in the keys of stored runs. To change one, raise its number in REVISIONS."""
    names = ["bert", "roberta", "bert_static", "custom", "fasttext_corpus", "minilm", "mpnet", "tfidf@pca=2@noise=1"]
    assert digest([recipe(WORDS, name) for name in names]) == "1477c0847695b893"


def test_recipes_follow_content_and_not_spelling():
    same = partial(recipe, DOCUMENTS)
    assert same("tfidf@pca=4@noise=1") == same(" tfidf @noise=1.0 @PCA=4@seed=0")
    assert same("tfidf") == same("tfidf@noise=0@seed=3") == recipe(DOCUMENTS.with_arcs([[2, 3]]), "tfidf")
    names = ["tfidf", "tfidf@pca=4", "tfidf@pca=5", "tfidf@noise=1", "tfidf@noise=1@seed=1", "native"]
    assert len({json.dumps(same(name)) for name in names}) == len(names)
    assert recipe(WORDS, "bert") != recipe(replace(WORDS, sentence_ids=np.array([0, 1])), "bert")


def test_a_recipe_imports_no_heavy_library():
    code = (
        "import sys; from hetnb.data.conllu import sample_graph; from hetnb.embeddings.encode import recipe;"
        "[recipe(sample_graph(), name) for name in ('bert', 'minilm', 'custom', 'tfidf@pca=2')];"
        "print({'torch', 'transformers', 'sklearn', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("graph", "features", "cause"),
    [
        (WORDS, "bert-static", "Did you mean 'bert_static'"),
        (WORDS, "hf:", "Unknown features"),
        (WORDS, "hf:./no/such/folder", "neither a folder"),
        (WORDS, "bert@layr=6", "Did you mean 'layer'"),
        (WORDS, "bert@layer=six", "whole number"),
        (WORDS, "bert@layer", "whole number"),
        (WORDS, "bert@layer=1@layer=2", "twice"),
        (WORDS, "bert@noise=nan", "a number from 0"),
        (WORDS, "bert@seed=1", "Add @noise"),
        (WORDS, "bert@pca=3", "2 nodes"),
        (WORDS, "tfidf@layer=1", "takes no @layer"),
        (WORDS, "native", "no features"),
        (WORDS, "fasttext:missing.bin", "Cannot read missing.bin"),
        (WORDS, "missing.npy", "Cannot read missing.npy"),
        (WORDS, "missing.py:encode", "missing.py"),
        (WORDS, X, "a name, a path or a function"),
        (BARE, "bert", "no text"),
        (replace(BARE, text=("", "?")), "tfidf", "has a word"),
        (DOCUMENTS, "bert@context=none", "for word graphs"),
    ],
)
def test_mistakes_are_caught_by_the_recipe(graph, features, cause):
    with pytest.raises(HetnbError, match=cause):
        recipe(graph, features)


def test_defaults_and_labels():
    assert default_features(WORDS) == ["bert_static", "bert"] and default_features(BARE) == ["none"]
    assert default_features(DOCUMENTS) == ["tfidf", "minilm", "native"]
    assert feature_label("/a/b/x.npy@noise=0.50@pca=4") == "x.npy@pca=4@noise=0.5"
    assert feature_label("hf:org/model") == "hf:org/model" and feature_label("pkg.module:f") == "pkg.module:f"


def test_a_hub_model_is_pinned_on_first_use_and_missing_ones_are_named(monkeypatch):
    import huggingface_hub as hub

    def offline(_):
        raise ConnectionError("no route")

    monkeypatch.setattr(registry, "load_tokenizer", offline)
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(hub, "get_hf_file_metadata", lambda _: SimpleNamespace(commit_hash="a" * 40))
    assert recipe(WORDS, "hf:lab/model")["model_revision"] == "a" * 40
    monkeypatch.setattr(hub, "get_hf_file_metadata", offline)
    assert recipe(WORDS, "hf:lab/model")["model_revision"] == "a" * 40
    with pytest.raises(HetnbError, match=r"'lab/other'.*no route"):
        recipe(WORDS, "st:lab/other")
    with pytest.raises(HetnbError, match="fasttext:PATH"):
        encode(WORDS, "fasttext")


def test_features_are_computed_once_and_stay_sparse(monkeypatch):
    first = feature_matrix(DOCUMENTS, "tfidf")
    monkeypatch.delattr(registry, "tfidf_features")
    again = feature_matrix(replace(DOCUMENTS, name="renamed"), "tfidf")
    assert sp.issparse(again) and again.dtype == np.float32 and (again != first).nnz == 0
    assert encode(DOCUMENTS, "tfidf@pca=3").shape == (40, 3)


def test_a_new_revision_retires_the_cache(features_folder, monkeypatch):
    encode(DOCUMENTS, "tfidf")
    monkeypatch.setitem(registry.REVISIONS, "tfidf", 99)
    encode(DOCUMENTS, "tfidf")
    assert len(list(features_folder.iterdir())) == 2


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:1500] + bytes(50) + data[1550:]],
    ids=["emptied", "truncated", "overwritten"],
)
def test_a_damaged_file_is_set_aside_and_redone(features_folder, damage):
    x = encode(DOCUMENTS, "native@noise=1")
    (path,) = features_folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(HetnbWarning, match="damaged"):
        assert (encode(DOCUMENTS, "native@noise=1") == x).all()
    assert sorted(file.suffix for file in features_folder.iterdir()) == [".damaged", ".npz"]


def test_a_newer_format_is_refused_and_kept(features_folder):
    encode(DOCUMENTS, "tfidf")
    (path,) = features_folder.iterdir()
    np.savez(path, format=99)
    with pytest.raises(NewerFormatError):
        encode(DOCUMENTS, "tfidf")
    assert path.exists()


def test_an_unwritable_cache_costs_only_a_warning(features_folder):
    features_folder.parent.touch()
    with pytest.warns(HetnbWarning, match="not cached"):
        assert len(encode(DOCUMENTS, "tfidf")) == 40


def test_two_processes_at_once(features_folder, tmp_path):
    (tmp_path / "meet.py").write_text(
        "import os, pathlib, time, numpy\n"
        "def encode(graph):\n"
        "    pathlib.Path(f'{os.getpid()}.here').touch()\n"
        "    for _ in range(3000):\n"
        "        if len(list(pathlib.Path().glob('*.here'))) == 2:\n"
        "            return numpy.ones((graph.num_nodes, 500))\n"
        "        time.sleep(0.02)\n"
    )
    code = (
        "from hetnb.data.conllu import sample_graph; from hetnb.embeddings.encode import encode;"
        "assert all(encode(sample_graph(), 'meet.py:encode').all() for _ in range(3))"
    )
    both = [subprocess.Popen([sys.executable, "-W", "error::UserWarning", "-c", code], cwd=tmp_path) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert [file.suffix for file in features_folder.iterdir()] == [".npz"]


def test_native_features_are_handed_out_as_a_copy():
    encode(DOCUMENTS, "native")[:] = 0
    assert encode(DOCUMENTS, "native").all()


def test_a_npy_file_is_known_by_its_values(tmp_path):
    path = tmp_path / "me@lab" / "x.npy"
    path.parent.mkdir()
    np.save(path, np.asfortranarray(X.astype(np.float64)))
    assert (encode(DOCUMENTS, path) == X).all() and recipe(DOCUMENTS, path) == recipe(DOCUMENTS, "native")
    np.save(path, X + 1)
    assert recipe(DOCUMENTS, path) != recipe(DOCUMENTS, "native")
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(HetnbError, match="not a whole"):
        encode(DOCUMENTS, path)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (X[:-1], "one row per node"),
        (np.where(np.arange(40)[:, None] == 7, np.nan, X), "row 7"),
        (X.astype(object), "numbers"),
        (np.full((40, 2), "Rome"), "numbers"),
    ],
)
def test_a_bad_npy_file(tmp_path, array, cause):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(HetnbError, match=cause):
        recipe(DOCUMENTS, tmp_path / "x.npy")


@pytest.mark.parametrize("features", [X, sp.csr_array(X), np.tile(X, 4)], ids=["dense", "sparse", "wide"])
def test_pca_equals_the_singular_value_decomposition(features):
    graph = replace(DOCUMENTS, features=features)
    x = encode(graph, "native")
    left, values, _ = np.linalg.svd(x - x.mean(0))
    np.testing.assert_allclose(abs(encode(graph, "native@pca=3")), abs(left[:, :3] * values[:3]), atol=1e-3)


def test_pca_cannot_widen():
    with pytest.raises(HetnbError, match="12 or less"):
        encode(DOCUMENTS, "native@pca=13")


def test_noise_is_graded_and_seeded():
    half, full, other = (encode(DOCUMENTS, f"native@noise={level}") - X for level in ("0.5", "1", "1@seed=1"))
    np.testing.assert_allclose(2 * half, full, atol=1e-4)
    assert (full / X.std(0)).std() == pytest.approx(1, abs=0.1) and not np.allclose(full, other)


def test_a_plugin_file_and_a_change_to_it(tmp_path):
    recipes = []
    for value in 1, 2:
        (tmp_path / "mine.py").write_text(f"def encode(graph):\n    return [[{value}, 0]] * graph.num_nodes\n")
        assert encode(WORDS, f"{tmp_path}/mine.py:encode").tolist() == [[value, 0]] * 2
        recipes.append(json.dumps(recipe(WORDS, f"{tmp_path}/mine.py:encode")))
    assert recipes[0] != recipes[1] and str(tmp_path) not in recipes[0]


def test_a_plugin_module(tmp_path, monkeypatch):
    (tmp_path / "lab_encoders.py").write_text("def degree(graph):\n    return graph.degrees[:, None]\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert encode(BARE, "lab_encoders:degree").tolist() == [[1], [1]]
    assert encode(BARE.with_arcs([]), "lab_encoders:degree").tolist() == [[0], [0]]


class Holder:
    def __init__(self, x):
        self.x = x

    def __call__(self, graph):
        return self.x


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: lambda graph: x,
        lambda x: lambda graph, x=x: x,
        lambda x: lambda graph, *, x=x: x,
        lambda x: (lambda xs: lambda graph: xs[0])([x]),
        lambda x: (lambda inner: lambda graph: inner())(lambda: x),
        lambda x: partial(lambda x, graph: x, x),
        Holder,
        lambda x: Holder(x).__call__,
    ],
)
def test_a_function_is_never_served_the_features_of_other_data(wrap):
    assert (encode(DOCUMENTS, wrap(X)) == X).all() and (encode(DOCUMENTS, wrap(X + 1)) == X + 1).all()
    assert recipe(DOCUMENTS, wrap(X)) == recipe(DOCUMENTS, wrap(X.copy())) != recipe(DOCUMENTS, wrap(X + 1))


@pytest.mark.parametrize(("function", "cause"), [(lambda graph: X, "one row per node"), (lambda graph: 1 / 0, "Zero")])
def test_a_failing_plugin_is_named(function, cause):
    with pytest.raises(HetnbError, match=f"<lambda>.*{cause}"):
        encode(WORDS, function)
