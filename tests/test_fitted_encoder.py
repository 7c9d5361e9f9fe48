"""Encoders that are fitted on some nodes, saved, and used on other graphs."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.files import NewerFormatError
from hetnb.core.graph import dense, make_graph
from hetnb.core.relation import Keys
from hetnb.embeddings import registry
from hetnb.embeddings.encode import default_features, encode, recipe
from hetnb.embeddings.fitted import fit_encoder, load_encoder
from hetnb.embeddings.sources import content_hash


def shop(seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "score": rng.normal(size=12),
            "visits": rng.integers(20, size=12).astype(float),
            "zip": pd.Categorical(rng.choice(["01067", "10115", "20095"], 12)),
            "member": pd.array(rng.choice([True, False, None], 12), "boolean"),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=12), "D"),
        }
    )
    text = [" ".join(rng.choice(["tea", "rice", "salt", "figs", f"brand{seed}"], 3)) for _ in range(12)]
    return with_columns(make_graph([[0, 1]], np.arange(12) % 2, text=text), frame)


def with_columns(graph, frame):
    names = [name for name in frame if frame[name].dtype == float and frame[name].notna().all()]
    features = frame[names].to_numpy(np.float32) if names else None
    return replace(graph, columns=frame, features=features, provenance={"native": names})


SHOP = shop()
PORTABLE = ["table", "native", "none", "tfidf", "custom", "fasttext_corpus", "table@pca=3+tfidf+native", "tfidf@pca=2"]


@pytest.mark.parametrize("features", PORTABLE)
def test_a_saved_encoder_gives_each_node_its_features_in_any_graph(features, tmp_path, monkeypatch):
    expected = encode(SHOP, features)
    fit_encoder(SHOP, features).save(tmp_path / "model")
    monkeypatch.setenv("HETNB_CACHE", str(tmp_path / "empty"))
    encoder, rows = load_encoder(tmp_path / "model"), [7, 2, 9]
    assert sorted(file.name for file in (tmp_path / "model").iterdir()) == ["encoder.json", "encoder.safetensors"]
    assert encoder.portable and encoder.label == features and len(encoder.names) == expected.shape[1]
    assert (x := encoder.transform(SHOP)).dtype == np.float32 and (dense(x) == expected).all()
    other = SHOP.subgraph(rows)
    other = with_columns(other, other.columns.iloc[:, ::-1].assign(extra=[1, np.nan, 2]))
    np.testing.assert_allclose(dense(encoder.transform(other)), expected[rows], atol=1e-5)


@pytest.mark.parametrize("features", ["table+tfidf", "native@pca=1+tfidf@pca=2", "custom"])
def test_only_the_given_nodes_are_learned_from_and_no_label(features, tmp_path):
    later = shop(1)
    frame = pd.concat([SHOP.columns[:8], later.columns[8:]])
    changed = with_columns(replace(SHOP, text=SHOP.text[:8] + later.text[8:], labels=1 - SHOP.labels), frame)
    fit_encoder(SHOP, features, range(8)).save(tmp_path / "a")
    fit_encoder(changed, features, np.arange(12) < 8).save(tmp_path / "b")
    fit_encoder(changed, features).save(tmp_path / "c")
    a, b, c = ((tmp_path / name / "encoder.json").read_bytes() for name in "abc")  # with the arrays' checksum
    assert a == b != c
    with pytest.raises(HetnbError, match="No node"):
        fit_encoder(SHOP, features, [])


def test_a_later_table_may_have_new_gaps_levels_and_guessed_types():
    encoder = fit_encoder(SHOP, "table")
    expected, names = encoder.transform(SHOP), np.array(encoder.names)
    as_numbers = SHOP.columns.assign(zip=SHOP.columns.zip.astype(float), visits=SHOP.columns.visits.astype("category"))
    assert (encoder.transform(with_columns(SHOP, as_numbers)) == expected).all()
    x = encoder.transform(with_columns(SHOP, SHOP.columns.assign(zip="99999", joined=np.nan, score=None)))
    blank = np.isin(names, ["zip", "joined", "score"])
    assert not x[:, blank].any() and (x == expected)[:, ~blank].all()
    assert encoder.kinds == {
        "score": "number",
        "visits": "number",
        "zip": "category",
        "member": "number",
        "joined": "date",
    }


@pytest.mark.parametrize(
    ("features", "graph", "cause"),
    [
        ("table", with_columns(SHOP, SHOP.columns.drop(columns=["zip", "score"])), "'score', 'zip'"),
        ("native", with_columns(SHOP, SHOP.columns.drop(columns="visits")), "lacks.*'visits'"),
        ("table", make_graph([], [0]), "lacks.*'score'"),
        ("table", with_columns(SHOP, SHOP.columns.assign(visits="many")), "'visits' held numbers.*'many' in row 0"),
        ("table", with_columns(SHOP, SHOP.columns.assign(joined=3.0)), "'joined' held dates"),
        ("native", with_columns(SHOP, SHOP.columns.assign(visits=np.nan)), "'visits' of graph has gaps"),
        ("native", make_graph([], [0], features=[[1, 2, 3]]), "3 native features.*on 2"),
        ("tfidf", replace(SHOP, text=None), "has none"),
        ("tfidf", replace(SHOP, sentence_ids=np.zeros(12, int)), "fitted on documents"),
    ],
)
def test_a_graph_that_does_not_fit_is_told_why(features, graph, cause):
    with pytest.raises(HetnbError, match=cause):
        fit_encoder(SHOP, features).transform(graph)


def test_trees_get_raw_values_gaps_and_level_codes():
    encoder = fit_encoder(SHOP, "table+tfidf")
    frame = SHOP.columns.assign(zip=pd.Categorical(["99999", None, *SHOP.columns.zip[2:]]))
    x, names, categorical = encoder.raw(with_columns(SHOP, frame))
    x, text = dense(x), encode(SHOP, "tfidf")
    assert names == [*frame, "joined", "joined", *["tfidf"] * text.shape[1]] and np.flatnonzero(categorical) == [2]
    assert x.dtype == np.float32 and (x[:, 7:] == text).all() and (x[:, 1] == frame.visits).all()
    assert np.isnan(x[:2, 2]).all() and (pd.factorize(x[2:, 2])[0] == pd.factorize(frame.zip[2:])[0]).all()
    assert (np.isnan(x[:, 3]) == frame.member.isna()).all()
    assert (x[:, 4] == (frame.joined - pd.Timestamp(0)).dt.days).all()


@pytest.mark.parametrize("features", ["table+{}", "table@noise=1"])
def test_rows_and_noise_serve_only_their_own_graph(features, tmp_path):
    np.save(tmp_path / "x.npy", np.eye(12))
    features = features.format(tmp_path / "x.npy")
    fit_encoder(SHOP, features).save(tmp_path)
    encoder = load_encoder(tmp_path)
    assert not encoder.portable and (encoder.transform(SHOP) == encode(SHOP, features)).all()
    assert len(fit_encoder(SHOP, features, range(5)).transform(SHOP)) == 12
    with pytest.raises(HetnbError, match="cannot serve"):
        encoder.transform(shop(1))


def test_a_users_function_is_passed_in_and_never_imported(tmp_path):
    code = (
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\ndef size(graph):\n    return [[len(t)] for t in graph.text]\n"
    )
    (tmp_path / "mine.py").write_text(code)
    fit_encoder(SHOP, f"{tmp_path}/mine.py:size", range(4)).save(tmp_path)
    (tmp_path / "ran").unlink()
    (tmp_path / "mine.py").write_text(code + "# edited\n")
    with pytest.raises(HetnbError, match=r"mine\.py:size\. Pass that function"):
        load_encoder(tmp_path)
    assert not (tmp_path / "ran").exists()
    with pytest.warns(HetnbWarning, match="differs"):
        encoder = load_encoder(tmp_path, f"{tmp_path}/mine.py:size")
    assert encoder.transform(shop(1)).ravel().tolist() == [len(text) for text in shop(1).text]


def test_local_weights_are_named_by_path_and_content(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "words.vec").write_text("".join(f"{word} 1 {len(word)}\n" for word in {*" ".join(SHOP.text).split()}))
    fit_encoder(SHOP, "fasttext:words.vec").save("model")
    expected = encode(SHOP, "fasttext:words.vec")
    monkeypatch.chdir("model")
    assert (load_encoder(".").transform(SHOP.subgraph([3])) == expected[3]).all()
    (tmp_path / "words.vec").write_text("tea 1 2\n")
    with pytest.raises(HetnbError, match=r"words\.vec has changed"):
        load_encoder(".").transform(SHOP)


@pytest.mark.parametrize("name", ["encoder.json", "encoder.safetensors"])
@pytest.mark.parametrize(
    "damage",
    [
        None,
        b"",
        b"[]",
        b"{}",
        b'{"format": "1"}',
        b"\x80\x04",
        lambda data: data[:-9],
        lambda data: data.replace(b"1", b"0"),
    ],
)
def test_a_cut_or_foreign_file_is_refused(tmp_path, name, damage):
    fit_encoder(SHOP, "table").save(tmp_path)
    data = (path := tmp_path / name).read_bytes()
    path.unlink()
    if damage is not None:
        path.write_bytes(damage(data) if callable(damage) else damage)
    with pytest.raises(HetnbError, match=name):
        load_encoder(tmp_path)


def test_another_revision_or_a_newer_format_is_refused(tmp_path, monkeypatch):
    fit_encoder(SHOP, "table").save(tmp_path)
    monkeypatch.setitem(registry.REVISIONS, "table", 99)
    with pytest.raises(HetnbError, match="`table` features differ"):
        load_encoder(tmp_path)
    (tmp_path / "encoder.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(NewerFormatError):
        load_encoder(tmp_path)


def test_columns_and_tfidf_need_no_torch(tmp_path):
    fit_encoder(graph := replace(SHOP, columns=SHOP.columns[["score", "visits"]]), "table+native+tfidf").save(tmp_path)
    code = (
        "import sys, pandas; from hetnb.core.graph import make_graph; from hetnb.embeddings.fitted import load_encoder;"
        "graph = make_graph([], [0], text=['tea'], columns=pandas.DataFrame({'visits': [1], 'score': [2]}));"
        "print(load_encoder(sys.argv[1]).transform(graph).shape[1], {'torch', 'transformers'} & set(sys.modules))"
    )
    said = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True)
    assert said.strip() == f"{encode(graph, 'table+native+tfidf').shape[1]} set()"


def test_an_encoder_runs_on_the_device_of_each_call(tmp_path, monkeypatch):
    devices = []

    def embed(graph, source, device, prompt):
        devices.append(device)
        return np.arange(2.0 * graph.num_nodes).reshape(-1, 2)

    monkeypatch.setenv("HETNB_CACHE", str(tmp_path))
    monkeypatch.setattr(registry, "sentence_features", embed)
    monkeypatch.setattr(registry, "pooling_warning", lambda _: "")
    encoder = fit_encoder(SHOP, "table+minilm@pca=1", device="cuda:1")
    encoder.transform(shop(1), "cpu")
    encoder.raw(shop(2), "cuda:2")
    encode(shop(3), "minilm", "cuda:3")
    assert devices == ["cuda:1", "cpu", "cuda:2", "cuda:3"]


def test_raw_features_keep_every_level_of_a_rich_category():
    postcodes = pd.DataFrame({"postcode": pd.Categorical(np.arange(3000).astype(str))})
    graph = make_graph([], np.arange(3000) / 7, columns=postcodes, task="regression")
    raw = fit_encoder(graph, "table").raw(graph)
    assert raw.categorical.tolist() == [True] and sorted(raw.x[:, 0]) == list(range(3000))


def test_without_columns_the_default_features_see_no_relation_and_a_plugin_may():
    def with_directors(*keys):
        relation = Keys("director", np.column_stack([range(4), keys]), np.array(["a", "b"], object))
        return make_graph([], [0.5, 1, 2, 3], task="regression", relations=[relation])

    def constant(graph):
        return np.ones((graph.num_nodes, 1))

    graph, renamed = with_directors(0, 0, 1, 1), with_directors(1, 1, 0, 0)
    assert default_features(graph) == ["none"] and (fit_encoder(graph, "none", [0, 1]).raw(graph).x == 1).all()
    assert recipe(graph, "none") == recipe(renamed, "none") and recipe(graph, constant) != recipe(renamed, constant)


def test_a_file_managers_files_leave_a_folders_hash_alone(tmp_path):
    (tmp_path / "weights.txt").write_text("1")
    before = content_hash(tmp_path)
    for name in ("desktop.ini", "Thumbs.db", ".DS_Store"):
        (tmp_path / name).write_text("x")
    assert content_hash(tmp_path) == before
    (tmp_path / "other.txt").write_text("2")
    assert content_hash(tmp_path) != before
