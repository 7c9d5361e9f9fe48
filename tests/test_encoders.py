"""Each encoder against its own library, with real weights on a few sentences."""

import copy
import json
import shutil
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.graph import make_graph
from hetnb.embeddings import transformer
from hetnb.embeddings.batches import batches, windows
from hetnb.embeddings.custom import apply_custom, fit_custom
from hetnb.embeddings.encode import encode, recipe
from hetnb.embeddings.sources import BERT, MINILM, ROBERTA, model_source
from hetnb.embeddings.static import apply_corpus, fit_corpus

loaded = cache(transformer.load_transformer)


def load_shared(source):
    """A model of the caller's own, on weights that are read once."""
    tokenizer, model = loaded(source)
    return tokenizer, copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


@pytest.fixture(scope="module", autouse=True)
def models_load_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transformer, "load_transformer", load_shared)
        yield
    loaded.cache_clear()


def word_graph(*sentences):
    words = [word for sentence in sentences for word in sentence]
    ids = [at for at, sentence in enumerate(sentences) for _ in sentence]
    return make_graph([], [0] * len(words), text=words, sentence_ids=ids)


def documents(*texts):
    return make_graph([], [0] * len(texts), text=texts)


def by_the_book(name, words, layer=-1):
    tokenizer, model = load_shared(model_source(name))
    batch = tokenizer(words, is_split_into_words=True, return_tensors="pt")
    with torch.no_grad():
        states = model(**batch, output_hidden_states=True).hidden_states[layer][0]
    owners = np.array(batch.word_ids())
    return np.stack([states.numpy()[owners == word].mean(0) for word in range(len(words))])


SENTENCES = [["the", "18th", "century"], ["Odoacer", "'s", "well-armed", "men", "took", "Ravenna"], ["Rome", "fell"]]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The folder of a small BERT with the real tokeniser and random weights."""
    from transformers import BertConfig, BertModel

    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    config = BertConfig(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=16)
    BertModel(config).save_pretrained(folder)
    loaded(model_source(BERT))[0].save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("features", "model", "layer"),
    [("bert", BERT, -1), ("roberta", ROBERTA, -1), ("bert@layer=6", BERT, 6), ("bert@layer=0", BERT, 0)],
)
def test_batched_words_equal_a_loop_over_sentences(features, model, layer):
    expected = np.concatenate([by_the_book(model, words, layer) for words in SENTENCES])
    x = encode(word_graph(*SENTENCES), features)
    assert x.dtype == np.float32
    np.testing.assert_allclose(x, expected, atol=1e-4)


def test_robertas_pieces_carry_the_leading_space():
    tokenizer, _ = loaded(model_source(ROBERTA))
    pieces = transformer.tokenize(tokenizer, ["the", "city", "fell"])
    assert [tokenizer.convert_ids_to_tokens(ids) for ids in pieces] == [["Ġthe"], ["Ġcity"], ["Ġfell"]]


def test_a_word_alone_is_a_sentence_of_one_word():
    x = encode(word_graph(["Odoacer", "fell"], ["fell"]), "bert@context=none")
    np.testing.assert_allclose(x[0], by_the_book(BERT, ["Odoacer"])[0], atol=1e-4)
    assert (x[1] == x[2]).all()


def test_bert_static_is_the_mean_input_embedding():
    tokenizer, model = loaded(model_source(BERT))
    ids = tokenizer("Odoacer", add_special_tokens=False)["input_ids"]
    expected = model.get_input_embeddings().weight[ids].mean(0).detach()
    for graph in word_graph(["Odoacer", "fell"]), documents("Odoacer", "Rome fell"):
        np.testing.assert_allclose(encode(graph, "bert_static")[0], expected, atol=1e-6)


@pytest.mark.parametrize("features", ["bert", "roberta", "bert_static"])
def test_words_with_no_pieces_keep_their_rows(features):
    x = encode(word_graph(["Rome", "\u200b", "fell", "\u00ad", "in", "476"]), features)
    plain = encode(word_graph(["Rome", "fell", "in", "476"]), features)
    assert x.shape == (6, 768) and np.isfinite(x).all()
    assert np.linalg.norm(x - plain[1], axis=1).argmin() == 2


def test_a_word_that_spells_a_special_piece_is_text():
    for model, word in (BERT, "[SEP]"), (ROBERTA, "</s>"):
        tokenizer, _ = loaded(model_source(model))
        assert tokenizer.sep_token_id not in transformer.tokenize(tokenizer, [word])[0]


def test_nothing_is_cut_from_a_long_sentence_or_document(tiny):
    first, second = (encode(word_graph(["city"] * 599 + [last]), f"hf:{tiny}") for last in ("fell", "rose"))
    assert len(first) == 600 and not np.allclose(first[-1], second[-1])
    x = encode(documents("city " * 600 + "fell", "city " * 600 + "rose"), f"hf:{tiny}")
    assert not np.allclose(x[0], x[1])


def test_robertas_window_fits_its_positions():
    assert encode(word_graph(["city"] * 600), "roberta@layer=0").shape == (600, 768)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=20), st.integers(1, 40))
def test_windows_count_every_piece_once(sizes, limit):
    pieces = [[node] * size for node, size in enumerate(sizes)]
    parts = list(windows(pieces, [range(len(sizes))], limit))
    assert [owner for part in parts for owner in part.owners if owner >= 0] == [at for ids in pieces for at in ids]
    assert all(len(part.pieces) <= limit and (part.pieces == part.owners)[part.owners >= 0].all() for part in parts)
    assert sorted(at for group in batches(sizes, limit) for at in group) == list(range(len(sizes)))


@pytest.mark.parametrize("family", ["GPT2", "T5"])
def test_other_families_do_not_feel_their_padding(tmp_path, family):
    import transformers

    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2} if family == "GPT2" else {"d_model": 16, "d_ff": 16}
    config = getattr(transformers, f"{family}Config")(**sizes)
    getattr(transformers, f"{family}Model")(config).save_pretrained(tmp_path)
    loaded(model_source(BERT))[0].save_pretrained(tmp_path)
    together, alone = (encode(word_graph(*part), f"hf:{tmp_path}@layer=1") for part in (SENTENCES, SENTENCES[-1:]))
    np.testing.assert_allclose(together[-2:], alone, atol=1e-4)


def test_a_model_folder_is_known_by_content_and_must_be_whole(tiny, tmp_path):
    graph, moved = word_graph(*SENTENCES), shutil.copytree(tiny, tmp_path / "moved")
    assert recipe(graph, f"hf:{moved}") == recipe(graph, f"hf:{tiny}")
    with pytest.raises(HetnbError, match="no layer 3"):
        recipe(graph, f"hf:{moved}@layer=3")
    config = json.loads((moved / "config.json").read_text())
    (moved / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(HetnbError, match=r"lacks \d+ weights"):
        encode(graph, f"hf:{moved}")
    (moved / "model.safetensors").rename(moved / "pytorch_model.bin")
    with pytest.raises(HetnbError, match="safetensors"):
        encode(graph, f"hf:{moved}")


def test_minilm_equals_its_library_and_reports_cut_and_empty_texts():
    from sentence_transformers import SentenceTransformer

    texts = ["city " * 400 + "fell", "Decline and Fall", "", "Decline and Fall"]
    expected = SentenceTransformer(MINILM, **model_source(MINILM).load_options()).encode(texts)
    for _ in ("computed", "cached"):
        with pytest.warns(HetnbWarning) as caught:
            np.testing.assert_allclose(encode(documents(*texts), "minilm"), expected, atol=1e-5)
        said = " ".join(str(warning.message) for warning in caught)
        assert "cuts 1 of 4 texts" in said and "1 of the 4 nodes" in said


@pytest.mark.parametrize("features", ["tfidf", "bert", "bert_static", "custom", "fasttext_corpus"])
def test_an_empty_document_gets_a_finite_row_and_a_warning(features):
    with pytest.warns(HetnbWarning, match="1 of the 3 nodes"):
        x = encode(documents("Decline and\nFall", " ", "I, Claudius"), features)
    assert len(x) == 3 and np.isfinite(x).all() and not np.allclose(x[0], x[2])


@pytest.mark.parametrize(("fit", "apply"), [(fit_custom, apply_custom), (fit_corpus, apply_corpus)])
def test_trained_encoders_repeat_and_leave_the_random_state_alone(fit, apply):
    graph, state = word_graph(*SENTENCES), torch.get_rng_state()
    first = apply(graph, fit(graph))
    assert (torch.get_rng_state() == state).all()
    torch.rand(1)
    assert (apply(graph, fit(graph)) == first).all() and len(np.unique(first, axis=0)) == graph.num_nodes


def test_tfidf_of_words_shares_their_letters():
    x = encode(word_graph(["legion", "legions", "tax"]), "tfidf")
    assert x[0] @ x[1] > 0.5 and x[0] @ x[2] == 0


@pytest.fixture(scope="module")
def fasttext_bin(tmp_path_factory):
    import fasttext

    folder = tmp_path_factory.mktemp("fasttext")  # eleven threads, or part of the matrix is left uninitialised
    (folder / "corpus.txt").write_text("Rome fell to the Goths\n" * 5)
    settings = {"dim": 10, "bucket": 100, "minCount": 1, "epoch": 1, "thread": 11, "verbose": 0}
    fasttext.train_unsupervised(str(folder / "corpus.txt"), **settings).save_model(str(folder / "model.bin"))
    return folder / "model.bin"


def test_a_fasttext_model_equals_its_library(fasttext_bin, monkeypatch):
    import fasttext
    import huggingface_hub as hub

    model, words = fasttext.load_model(str(fasttext_bin)), word_graph(["Rome", "unseen"])
    x = encode(words, f"fasttext:{fasttext_bin}")
    np.testing.assert_array_equal(x[1], model.get_word_vector("unseen"))
    title = encode(documents("Rome\nfell"), f"fasttext:{fasttext_bin}")[0]
    np.testing.assert_array_equal(title, model.get_sentence_vector("Rome fell"))

    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_: f"snapshots/{'a' * 40}/model.bin")
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_, **__: fasttext_bin)
    monkeypatch.setenv("HETNB_CACHE", str(fasttext_bin.parent))
    np.testing.assert_array_equal(encode(words, "fasttext"), x)


@pytest.mark.parametrize("kept", [0, 50, 100, 1000, -1])
def test_a_fasttext_model_cut_short_is_refused(fasttext_bin, tmp_path, kept):
    (tmp_path / "cut.bin").write_bytes(fasttext_bin.read_bytes()[:kept])
    with pytest.raises(HetnbError, match="not a whole"):
        encode(documents("Rome"), f"fasttext:{tmp_path}/cut.bin")


@pytest.mark.parametrize(
    "saved",
    [b"2 2\nrome 1 2 \nfell 3 4 \n", b"rome 1 2\nfell 3 4", "\r\nrome\t1\t2\r\nfell\t3\t4\r\n".encode("utf-16")],
)
def test_a_table_of_vectors(tmp_path, saved):
    (tmp_path / "words.vec").write_bytes(saved)
    with pytest.warns(HetnbWarning, match="1 of 3 words have no vector"):
        x = encode(word_graph(["Rome", "never", "fell"]), f"fasttext:{tmp_path}/words.vec")
    assert x.tolist() == [[1, 2], [0, 0], [3, 4]]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("2 2\nrome 1 2\nfell 3\n", "line 3"),
        ("2 2\nrome 1 2\nfell 3 nan\n", "line 3"),
        ("Not vectors at all\n", "line 1"),
        ("rome\nfell\n", "line 1"),
        ("1 2\nurbs 1 2\n", "none of the"),
    ],
)
def test_a_broken_table_names_the_cause(tmp_path, saved, cause):
    (tmp_path / "words.vec").write_text(saved)
    with pytest.raises(HetnbError, match=cause):
        encode(word_graph(["Rome", "fell"]), f"fasttext:{tmp_path}/words.vec")


def test_a_real_table_shorter_than_its_header(real_data):
    with pytest.warns(HetnbWarning, match="holds 99 of the"):
        x = encode(word_graph(["The", "of"]), f"fasttext:{real_data}/fasttext/wiki.en.head.vec")
    assert x.shape == (2, 300) and x.any(axis=1).all()
