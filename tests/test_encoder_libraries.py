"""Where the libraries' defaults would mislead: spaces, combining marks, prompts, precision, code and CUDA."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from tokenizers import normalizers, pre_tokenizers

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.graph import make_graph
from hetnb.embeddings import registry
from hetnb.embeddings.custom import apply_custom, fit_custom
from hetnb.embeddings.encode import encode, feature_label, recipe
from hetnb.embeddings.fitted import fit_encoder, load_encoder
from hetnb.embeddings.sources import model_source
from hetnb.embeddings.texts import node_words
from hetnb.embeddings.transformer import load_transformer

WORDS = make_graph([], [0] * 3, text=["the", "cat", "sat"], sentence_ids=[0] * 3)
TITLES = make_graph([], [0] * 2, text=["the cat sat", "a cat"])
BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False)
FAMILIES = {  # a normaliser and a pre-tokeniser, as in each family's tokenizer.json
    "modernbert": (normalizers.NFC(), BYTES),
    "llama3": (None, pre_tokenizers.Sequence([pre_tokenizers.Split(tokenizers.Regex(r" ?\w+"), "isolated"), BYTES])),
    "gemma": (normalizers.Replace(" ", "▁"), None),
    "t5": (None, pre_tokenizers.Metaspace()),
    "bert": (None, pre_tokenizers.BertPreTokenizer()),
}


def save_model(folder, family="bert", dtype=torch.float32):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = FAMILIES[family]
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=["<pad>", "<unk>"], show_progress=False)
    tokenizer.train_from_iterator(
        [f"{space}{word}" for word in [*WORDS.text, "query:"] for space in ("", " ")], trainer
    )
    named = {"pad_token": "<pad>", "unk_token": "<unk>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **named).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    transformers.BertModel(transformers.BertConfig(vocab_size=64, **sizes)).to(dtype).save_pretrained(folder)
    return folder


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize("family", FAMILIES)
def test_words_keep_their_spaces_and_only_changed_recipes_change(tmp_path, family):
    features, loses = f"hf:{save_model(tmp_path, family)}", family not in ("t5", "bert")
    tokenizer, model = load_transformer(model_source(str(tmp_path)))
    ids = tokenizer(" " * loses + "the cat sat", return_tensors="pt")["input_ids"]
    np.testing.assert_allclose(encode(WORDS, features), model(ids).last_hidden_state[0].detach(), atol=1e-5)
    assert ("spaces" in recipe(WORDS, features)) == loses and "spaces" not in recipe(TITLES, features)


def test_a_models_traits_are_found_once(tmp_path, monkeypatch):
    first = recipe(WORDS, features := f"hf:{save_model(tmp_path, 'gemma')}")
    monkeypatch.delattr(registry, "load_tokenizer")
    assert recipe(WORDS, features) == first and first["spaces"]


@pytest.mark.parametrize("words", [["हिन्दी", "भाषा"], ["தமிழ்", "மொழி"], ["cafe\u0301", "می\u200cروم"]])
def test_combining_marks_do_not_split_words(tmp_path, words):
    graph = make_graph([], [0, 0], text=[", ".join(words), words[0]])
    assert node_words(graph) == [words, words[:1]] and encode(graph, "tfidf").shape == (2, 2)
    (tmp_path / "w.vec").write_text(f"{words[0]} 1 0\n{words[1]} 0 1\n", encoding="utf-8")
    assert encode(graph, f"fasttext:{tmp_path}/w.vec").tolist() == [[0.5, 0.5], [1, 0]]
    unmarked = make_graph([], [0, 0], text=["Łódź, 東京 ❤\ufe0f", "x²"])
    for features in "tfidf", "custom", "fasttext_corpus", f"fasttext:{tmp_path}/w.vec":
        assert "marks" in recipe(graph, features) and "marks" not in recipe(unmarked, features)


@pytest.mark.parametrize("header", ["", "4 2\n"])
def test_a_word_in_a_table_of_vectors_may_hold_spaces(tmp_path, header):
    (tmp_path / "w.vec").write_text(f"{header}. . . 1 2\n. 3 4\nat name@domain.com 5 6\nat 7 8\n")
    graph = make_graph([], [0] * 3, text=[".", "at", ". . ."], sentence_ids=[0] * 3)
    assert encode(graph, features := f"fasttext:{tmp_path}/w.vec").tolist() == [[3, 4], [7, 8], [1, 2]]
    assert "spaces" in recipe(graph, features) and "spaces" not in recipe(WORDS, features)


@pytest.fixture(scope="module")
def sentence_model(tmp_path_factory):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(save_model(tmp_path_factory.mktemp("plain"))), prompts={"pet": "the cat "})
    model.save(str(folder := tmp_path_factory.mktemp("sentence")), create_model_card=False)
    return model, folder


def test_a_prompt_is_text_or_one_of_the_models_own(sentence_model, tmp_path):
    model, folder = sentence_model
    for option, prompt in {
        "": None,
        "@prompt=query: ": "query: ",
        "@prompt=pet": "the cat ",
        "@prompt=a/b": "a/b ",
    }.items():
        expected = model.encode(list(TITLES.text), prompt=prompt)
        np.testing.assert_allclose(encode(TITLES, f"st:{folder}{option}"), expected, atol=1e-6)
    fit_encoder(TITLES, f"st:{folder}@prompt=a/b").save(tmp_path)
    np.testing.assert_allclose(load_encoder(tmp_path).transform(TITLES.subgraph([1])), expected[1:], atol=1e-6)
    assert feature_label("minilm@pca=2@prompt=query: ") == "minilm@prompt=query:@pca=2"
    with pytest.raises(HetnbError, match=r"takes no @prompt.*st:MODEL"):
        recipe(TITLES, "bert@prompt=query:")


@pytest.mark.parametrize("stated", [True, False])
def test_half_precision_weights_run_in_float32_and_plain_folders_are_named(tmp_path, sentence_model, stated):
    save_model(tmp_path, dtype=torch.bfloat16)
    edit(tmp_path / "config.json", lambda config: config if stated else config | {"dtype": None})
    for _ in ("computed", "cached"):
        with pytest.warns(HetnbWarning, match="no pooling of its own"):
            np.testing.assert_allclose(encode(TITLES, f"st:{tmp_path}"), encode(TITLES, f"hf:{tmp_path}"), atol=1e-5)
    assert "dtype" in recipe(TITLES, f"st:{tmp_path}") and "dtype" not in recipe(TITLES, f"st:{sentence_model[1]}")


def test_no_code_or_pickle_is_read_from_a_folder(sentence_model, tmp_path):
    folder = shutil.copytree(sentence_model[1], tmp_path / "model")
    (folder / "1_Pooling" / "pytorch_model.bin").touch()
    with pytest.raises(HetnbError, match="is a pickle"):
        encode(TITLES, f"st:{folder}")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\nclass Pooling: ...\n")
    edit(folder / "modules.json", lambda modules: [modules[0], modules[1] | {"type": "own.Pooling"}])
    with pytest.raises(HetnbError, match=r"code of its own, own\.Pooling"):
        encode(TITLES, f"st:{folder}")
    assert not (tmp_path / "ran").exists()


def test_custom_leaves_cuda_alone_on_a_cpu(monkeypatch):
    touched = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for name in "get_rng_state", "set_rng_state", "manual_seed_all", "_lazy_init":
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name, **__: touched.append(name))
    assert apply_custom(WORDS, fit_custom(WORDS, "cpu"), "cpu").shape == (3, 256) and touched == []
