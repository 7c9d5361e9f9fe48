"""Labels enter the keys of stored runs, so every spelling of a model or of features keeps its label."""

import pytest

from hetnb import HetnbError
from hetnb.core.options import split_options
from hetnb.embeddings.names import feature_label, split_parts, untuned
from hetnb.models.registry import find_model


@pytest.fixture(autouse=True)
def odd_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("me@lab/x.npy", "c++/a+b.npy", "v@2.npy"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()


@pytest.mark.parametrize(
    ("features", "label"),
    [
        (" bert @ PCA = 8 @layer=6", "bert@layer=6@pca=8"),
        ("bert@noise=1e+3@seed=0", "bert@noise=1000"),
        ("minilm@prompt=this/that:@pca=4", "minilm@prompt=this/that:@pca=4"),
        ("bert@tune=4 + table", "bert@tune+table"),
        ("me@lab/x.npy@pca=8", "x.npy@pca=8"),
        ("v@2.npy", "v@2.npy"),
        ("c++/a+b.npy@noise=1e+1", "a+b.npy@noise=10"),
    ],
)
def test_features_keep_their_label(features, label):
    assert feature_label(features) == label


def test_a_plus_in_a_path_joins_nothing():
    assert split_parts("table+c++/a+b.npy@pca=2+tfidf") == ["table", "c++/a+b.npy@pca=2", "tfidf"]
    assert untuned("c++/a+b.npy+bert @ TUNE=2@pca=8") == "c++/a+b.npy+bert@pca=8"


def test_models_keep_their_label():
    assert find_model(" GCNII @theta = 1 @alpha=.2 | .5").label == "gcnii@alpha=0.2|0.5@theta=1.0"
    assert split_options("me@prompt=a/net.py:Net@hops=2") == ("me@prompt=a/net.py:Net", [("hops", "2")])


@pytest.mark.parametrize("model", ["gcnii@alpha", "gcnii@alpha=", "gcnii@alpha=0.1@alpha=0.2"])
def test_a_models_option_needs_one_value(model):
    with pytest.raises(HetnbError, match="give alpha once, with a value"):
        find_model(model)
