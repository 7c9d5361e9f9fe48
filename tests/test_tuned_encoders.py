"""Fine-tuned encoders, on a tiny transformer with random weights."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from sklearn.linear_model import Ridge

import hetnb
from hetnb.core.errors import HetnbError
from hetnb.core.graph import make_graph
from hetnb.embeddings import tuning
from hetnb.embeddings.encode import encode, feature_matrix, recipe
from hetnb.embeddings.fitted import fit_encoder, load_encoder
from hetnb.embeddings.names import feature_label, is_tuned, split_parts, untuned
from hetnb.embeddings.sources import model_source

WORDS = [f"w{number}" for number in range(60)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The names of one tiny BERT, as a plain transformer and as a sentence model."""
    from sentence_transformers import SentenceTransformer

    plain, sentence = tmp_path_factory.mktemp("plain"), tmp_path_factory.mktemp("sentence")
    vocabulary = {word: at for at, word in enumerate(["<pad>", "<unk>", *WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    named = {"pad_token": "<pad>", "unk_token": "<unk>", "model_max_length": 16}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **named).save_pretrained(plain)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    transformers.BertModel(transformers.BertConfig(vocab_size=62, **sizes)).save_pretrained(plain)
    SentenceTransformer(str(plain)).save(str(sentence), create_model_card=False)
    return {"hf": f"hf:{plain}", "st": f"st:{sentence}"}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HETNB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def tunings(monkeypatch):
    """What each tuning reported."""
    reports, train = [], tuning.train

    def spy(*arguments):
        changes, about = train(*arguments)
        reports.append(about)
        return changes, about

    monkeypatch.setattr(tuning, "train", spy)
    return reports


def planted(nodes=60, words=False, task="classification"):
    """Each node has a word, and its label is whether that word's number is odd."""
    rng = np.random.default_rng(0)
    numbers = rng.integers(len(WORDS), size=nodes)
    labels = numbers % 2 if task == "classification" else 1000.0 + 50 * (numbers % 2)
    text = [WORDS[number] if words else f"{WORDS[number]} " * 3 for number in numbers]
    sentences = np.arange(nodes) // 3 if words else None
    return make_graph(rng.integers(nodes, size=(2 * nodes, 2)), labels, text=text, sentence_ids=sentences, task=task)


def explained(graph, x):
    train, _, test = graph.splits.nodes(0)
    return Ridge().fit(x[train], graph.labels[train]).score(x[test], graph.labels[test])


@pytest.mark.parametrize(
    ("family", "words", "task"), [("hf", True, "classification"), ("st", False, "regression")], ids=str
)
def test_tuning_learns_what_the_frozen_encoder_lacks(models, monkeypatch, family, words, task):
    monkeypatch.setattr(tuning, "RATE", 1e-2)  # random weights have further to go than pretrained ones
    monkeypatch.setattr(tuning, "PATIENCE", 12)
    graph = planted(900 if words else 500, words, task)
    assert explained(graph, encode(graph, models[family])) < 0.5
    assert explained(graph, encode(graph, f"{models[family]}@tune=12", split=0)) > 0.8


@pytest.mark.parametrize(
    ("family", "words", "task", "options"),
    [
        ("hf", True, "regression", "@layer=1"),
        ("hf", True, "classification", "@context=none"),
        ("hf", False, "classification", "@pca=4+tfidf"),
        ("st", True, "classification", "@prompt=w1"),
        ("st", False, "regression", ""),
    ],
)
def test_test_labels_change_no_feature(models, empty_cache, tunings, family, words, task, options):
    graph, features = planted(words=words, task=task), f"{models[family]}@tune=2{options}"

    def swapped_in(mask):
        shutil.rmtree(empty_cache, ignore_errors=True)
        labels = np.where(mask, graph.labels.max() + graph.labels.min() - graph.labels, graph.labels)
        return encode(replace(graph, labels=labels), features, split=1)

    x = swapped_in(False)
    assert (swapped_in(graph.splits.test[1]) == x).all() and len(tunings) == 2
    assert (swapped_in(graph.splits.train[1]) != x).any()
    assert x.shape == encode(graph, untuned(features)).shape


def test_validation_chooses_the_epoch_and_stops_the_training(models, monkeypatch, tunings, capsys, empty_cache):
    graph, encoders = planted(), []
    for merits in [1, 3, 2, 2], [1, 3, 2, 4, 0, 0], [1, 3, 0, 0]:
        shutil.rmtree(empty_cache, ignore_errors=True)
        scripted = iter(merits)
        monkeypatch.setattr(tuning, "_merit", lambda *_, scripted=scripted: (0.5, (next(scripted), 0)))
        encoders.append(fit_encoder(graph, f"{models['hf']}@tune=9", split=0))
    assert [(len(about["scores"]), about["best_epoch"]) for about in tunings] == [(4, 2), (6, 4), (4, 2)]
    first, second, third = (encoder.parts[0].steps[0].state["changes"] for encoder in encoders)
    assert first == third != second
    assert "on split 0, epoch 4 of 9: validation" in capsys.readouterr().err


@pytest.mark.parametrize("family", ["hf", "st"])
def test_the_head_is_trained_on_the_rows_that_become_features(models, family):
    lengths = [3, 40, 1, 17] if family == "hf" else [3, 9, 1, 5]  # the model reads 16 pieces at once
    graph = make_graph([], [0, 1, 0, 1], text=[" ".join(WORDS[:length]) for length in lengths])
    method, source = {"hf": "transformer", "st": "sentence"}[family], model_source(models[family][3:])
    student = tuning.STUDENTS[method](graph, np.ones(4, bool), source, "cpu")
    student.model.eval()
    rows, x = student.read(range(len(student.nodes))).detach().numpy(), np.zeros((4, 32))
    np.add.at(x, np.concatenate(student.nodes), np.concatenate(student.shares)[:, None] * rows)
    np.testing.assert_allclose(x, encode(graph, models[family]), atol=1e-5)


def test_each_split_is_tuned_once_for_all_models_seeds_and_controls(models, tunings, tmp_path):
    graph, features = planted(), f"{models['hf']}@tune=1"
    options = {"splits": 2, "epochs": 2, "hidden": 8, "results": tmp_path / "runs"}
    runs = hetnb.run_grid(graph, features, "mlp,trees", seed=[0, 1], **options)
    rewired = hetnb.run_grid(graph, f"{features}@pca=4", "mlp", control="rewired", **options)
    unseen = hetnb.run_grid(graph, features, "mlp", inductive=True, **options)
    assert (len(runs), len(rewired), len(unseen), len(tunings)) == (8, 2, 2, 2)
    assert (encode(graph, features, split=0) != encode(graph, features, split=1)).any() and len(tunings) == 2


def test_two_callers_at_once_tune_once_and_keep_the_random_state(models, tunings):
    graph, features, state = planted(), f"{models['hf']}@tune=2", torch.get_rng_state()
    recipe(graph, features)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: fit_encoder(graph, features, split=0), range(2))
    assert len(tunings) == 1 and first.parts[0].steps[0].state["changes"] == second.parts[0].steps[0].state["changes"]
    assert (torch.get_rng_state() == state).all()


@pytest.mark.parametrize("family", ["hf", "st"])
def test_a_saved_encoder_needs_no_cache_and_no_labels(models, empty_cache, tunings, tmp_path, family):
    graph = planted()
    encoder = fit_encoder(graph, f"{models[family]}@tune=1", split=0)
    x = encoder.transform(graph)
    encoder.save(tmp_path / "encoder")
    shutil.rmtree(empty_cache)
    later = make_graph([], [0, 0], text=graph.text[:2])
    np.testing.assert_allclose(load_encoder(tmp_path / "encoder").transform(later), x[:2], atol=1e-5)
    assert len(tunings) == 1 and not np.allclose(encode(later, models[family]), x[:2], atol=1e-4)


@pytest.mark.parametrize("refit", [False, True])
def test_a_saved_predictor_carries_its_tuning(models, empty_cache, tunings, tmp_path, refit):
    graph = planted()
    predictor = hetnb.fit(graph, f"{models['hf']}@tune=1", "mlp", epochs=3, hidden=8, refit=refit)
    expected = predictor.predict(later := replace(graph, node_ids=tuple(f"new{node}" for node in graph.node_ids)))
    predictor.save(tmp_path / "model")
    shutil.rmtree(empty_cache)
    assert hetnb.load_predictor(tmp_path / "model").predict(later).equals(expected) and len(tunings) == 1
    assert predictor.about["refit"] == refit


def test_a_studys_folds_each_keep_their_own(models, tunings, tmp_path):
    options = {"trials": 1, "epochs": 2, "workers": 1, "refit": False}
    hetnb.run_study(planted(100), tmp_path / "study", f"{models['hf']}@tune=1", "linear", **options)
    members = hetnb.load_predictor(tmp_path / "study").members
    assert len({member.encoder.parts[0].steps[0].state["changes"] for member in members}) == len(tunings) == 4


def test_what_has_no_split_is_refused(models):
    graph, features = planted(), f"{models['hf']}@tune"
    for call in encode, feature_matrix, fit_encoder:
        with pytest.raises(HetnbError, match="no split is in use here"):
            call(graph, f"tfidf+{features}")
    for split in -1, 10, "0":
        with pytest.raises(HetnbError, match="has no split"):
            encode(graph, features, split=split)
    unchecked = replace(graph, splits=replace(graph.splits, val=np.zeros_like(graph.splits.val)))
    with pytest.raises(HetnbError, match="no validation label"):
        encode(unchecked, features, split=0)


def test_names(tmp_path):
    graph = planted()
    for features, cause in {
        "tfidf@tune": "takes no @tune",
        "bert_static@tune": "takes no",
        "bert@tune=x": "epochs",
    }.items():
        with pytest.raises(HetnbError, match=cause):
            recipe(graph, features)
    assert recipe(graph, "bert@tune") == recipe(graph, "bert@tune=4") != recipe(graph, "bert@tune=3")
    assert recipe(graph, "bert@tune=0") == recipe(graph, "bert") and not is_tuned(feature_label("bert@tune=0"))
    assert feature_label("bert @ pca=8 @ TUNE + minilm@tune=3") == "bert@tune@pca=8+minilm@tune=3"
    (folder := tmp_path / "a+b").mkdir()
    assert split_parts(f"hf:{folder}@tune+table") == [f"hf:{folder}@tune", "table"]
