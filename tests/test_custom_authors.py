"""The details in which `custom` can follow its authors' notebook."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from hetnb import HetnbError
from hetnb.core.graph import make_graph
from hetnb.embeddings import custom
from hetnb.embeddings.custom import MaskedLanguageModel, apply_custom, fit_custom
from hetnb.embeddings.encode import feature_matrix
from hetnb.embeddings.names import DIFFERENCES
from hetnb.papers.maji.settings import published_settings

LENGTHS = [2, 3, 4, 5, 6]
WORDS = make_graph([], [0] * 20, text=list("abcdefghijklmnopqrst"), sentence_ids=np.repeat(range(5), LENGTHS))


@pytest.fixture
def trained_with(monkeypatch):
    """Skips the training, and holds the details that it would have followed."""
    followed = set()

    def train(model, sentences, hide_once):
        twins = torch.equal(*(layer.linear1.weight for layer in model.layers))
        found = len(sentences) == 4, hide_once, model.padded_to == max(LENGTHS), twins
        followed.update(name for name, is_so in zip(DIFFERENCES, found, strict=True) if is_so)

    monkeypatch.setattr(custom, "train_language_model", train)
    return followed


@pytest.mark.parametrize("authors", ["", *DIFFERENCES])
def test_each_name_changes_its_own_detail_alone(trained_with, authors):
    fit_custom(WORDS, "cpu", authors)
    assert trained_with == {authors} - {""}


def test_all_follows_every_detail(trained_with, tmp_path, monkeypatch):
    monkeypatch.setenv("HETNB_CACHE", str(tmp_path))
    feature_matrix(WORDS, "custom@authors=all", "cpu")
    assert trained_with == set(DIFFERENCES)


def test_an_unknown_detail_is_refused():
    with pytest.raises(HetnbError, match="must be holdout, masks, padding, layers or all, not 'mask'"):
        feature_matrix(WORDS, "custom@authors=mask", "cpu")


@pytest.mark.parametrize(("hide_once", "draws"), [(True, 1), (False, 3)])
def test_hidden_words_are_chosen_once_or_at_each_step(monkeypatch, hide_once, draws):
    seen = set()
    monkeypatch.setattr(custom, "_accumulate_gradient", lambda _, rows, hidden: seen.add(hidden[0].tobytes()))
    custom.train_language_model(MaskedLanguageModel(5), [np.full(100, 3)], 3, hide_once)
    assert len(seen) == draws


def test_padding_changes_all_but_the_longest_sentence_whatever_its_batch(trained_with):
    state = fit_custom(WORDS, "cpu", "padding")
    plain, padded = apply_custom(WORDS, fit_custom(WORDS, "cpu"), "cpu"), apply_custom(WORDS, state, "cpu")
    assert np.isclose(plain, padded, atol=1e-4).all(axis=1).tolist() == [False] * 14 + [True] * 6
    for text in ("ab", "abcdefghijk"):  # alone, and beside a sentence that is longer than any it was trained on
        other = make_graph([], [0] * len(text), text=list(text), sentence_ids=[0, 0] + [1] * (len(text) - 2))
        np.testing.assert_allclose(apply_custom(other, state, "cpu")[:2], padded[:2], atol=1e-4)


def test_the_option_reaches_the_encoder_and_has_a_cache_entry_of_its_own(trained_with, tmp_path, monkeypatch):
    monkeypatch.setenv("HETNB_CACHE", str(tmp_path))
    plain, padded = (feature_matrix(WORDS, name, "cpu") for name in ("custom", "custom@authors=padding"))
    assert trained_with == {"padding"} and not np.allclose(plain, padded)
    np.testing.assert_array_equal(padded, apply_custom(WORDS, fit_custom(WORDS, "cpu", "padding"), "cpu"))


def test_a_detail_takes_the_published_settings_of_custom():
    graph = replace(WORDS, name="roman_empire")
    assert published_settings(graph, "custom@authors=masks", "mlp") == published_settings(graph, "custom", "mlp")
