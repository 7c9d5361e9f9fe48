"""Text and CoNLL-U to word graphs."""

import gzip
import json
import shutil
import subprocess
import sys
import textwrap
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.core.files import resource
from hetnb.data import parser
from hetnb.data.conllu import conllu_graph, sample_graph
from hetnb.data.load import load
from hetnb.data.word_graph import text_graph, word_graph

ROME = resource("sample", "rome.txt").read_text()
OPENING = "\n\n".join(ROME.split("\n\n")[:3])


@pytest.fixture(scope="module", autouse=True)
def spacy_loads_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parser, "_load", cache(parser._load))
        yield


@pytest.fixture
def save(tmp_path):
    def write(content, name="text.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def identity(graph):
    return graph.fingerprint, graph.text_hash, graph.class_names


def components(graph):
    adjacency = sp.coo_array((np.ones(graph.num_edges), graph.edges.T), shape=(graph.num_nodes,) * 2)
    return sp.csgraph.connected_components(adjacency, directed=False)[0]


def test_the_papers_article_gives_the_papers_graph(real_data, save):
    article = real_data / "roman_empire" / "article.txt"
    graph = text_graph(article)
    assert (graph.num_nodes, graph.num_edges, graph.provenance["sentences"]) == (22600, 32684, 923)
    sizes = [3162, 3137, 2510, 2376, 1383, 1224, 1080, 928, 923, 872, 795, 446, 370, 362, 329, 321, 296, 2086]
    assert graph.class_sizes.tolist() == sizes
    assert graph.class_names[:2] + graph.class_names[-2:] == ("pobj", "prep", "relcl", "other")
    copy = text_graph(save((article.read_text() + "\n").replace("\n", "\r\n").encode("utf-8-sig")))
    assert identity(copy) == identity(graph)
    assert copy.splits.scheme == graph.splits.scheme == "random"


def test_the_sample_is_the_parse_of_its_text():
    parsed, sample = text_graph(resource("sample", "rome.txt")), sample_graph()
    assert identity(parsed) == identity(sample)
    assert parsed.splits.scheme == sample.splits.scheme == "stratified"


def test_the_sample_needs_no_parser():
    code = "import sys, hetnb.data.conllu as c; print(c.sample_graph().name, {'spacy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "sample set()"


def test_whitespace_is_no_node_and_breaks_nothing(save):
    graph = text_graph(save("The city  fell.\n\nThe Goths\tstayed."))
    assert graph.text == ("The", "city", "fell", "The", "Goths", "stayed")
    assert components(graph) == 1


@pytest.mark.parametrize(
    "saved",
    [
        OPENING.replace("\n", "\r\n").encode("utf-16"),
        OPENING.replace(". ", ".  ").replace("\n\n", " \n\n\n\t"),
        OPENING.replace(" BC", "\xa0BC"),
        "\n\n".join(textwrap.fill(part, 72, break_on_hyphens=False) for part in OPENING.split("\n\n")),
        gzip.compress(OPENING.encode()),
    ],
    ids=["windows", "padded", "no-break spaces", "wrapped", "gzipped"],
)
def test_a_text_as_people_save_it(save, saved):
    assert identity(text_graph(save(saved))) == identity(text_graph(save(OPENING)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(" \n", "empty"), (bytes(range(256)) * 4, "binary"), ("Rome fell.", "too short"), ("... !", "too short")],
)
def test_unusable_texts(save, content, cause):
    with pytest.raises(HetnbError, match=rf"text\.txt.*{cause}"):
        text_graph(save(content))


@given(st.text(alphabet="ab. \n", max_size=80), st.integers(2, 20))
def test_pieces_cover_the_text(text, size):
    parts = list(parser.pieces(text, size))
    assert "".join(parts) == text and max(map(len, parts)) <= size


def test_a_text_parsed_in_pieces_keeps_its_words_and_its_chain(monkeypatch):
    whole = parser._parse(OPENING, parser.find_parser())
    monkeypatch.setattr(parser, "pieces", partial(parser.pieces, size=1000))
    parse = parser._parse(OPENING, parser.find_parser())
    assert parse.words == whole.words and parse.sentence_ids == whole.sentence_ids
    assert np.mean(np.equal(parse.heads, whole.heads)) > 0.95
    assert components(word_graph(parse, "pieces")) == 1


def test_a_parse_is_cached_by_content_and_redone_if_damaged(save, tmp_path, monkeypatch):
    folder = parser.find_parser()
    monkeypatch.setenv("HETNB_CACHE", str(tmp_path / "cache"))
    first = text_graph(save(OPENING), folder)
    with monkeypatch.context() as patch:
        patch.delattr(parser, "_parse")
        assert identity(text_graph(save(OPENING, "renamed.txt"), folder)) == identity(first)
    (stored,) = (tmp_path / "cache" / "parses").iterdir()
    stored.write_bytes(stored.read_bytes()[:-20])
    with pytest.warns(HetnbWarning, match="damaged"):
        assert identity(text_graph(save(OPENING), folder)) == identity(first)


def test_another_parser_version_is_recorded_and_parses_anew(save, tmp_path, monkeypatch):
    old = text_graph(save(OPENING))
    folder = tmp_path / "newer"
    folder.mkdir()
    shutil.copy(parser.find_parser() / "config.cfg", folder)
    (folder / "meta.json").write_text(json.dumps({"lang": "en", "name": "core_web_md", "version": "9.0.0"}))
    parse = parser.parse_text(OPENING)[0]
    parse.roles[0] = "det"
    monkeypatch.setattr(parser, "_parse", lambda *_: parse)
    new = text_graph(save(OPENING), folder)
    assert new.provenance["parser_version"] == "9.0.0" != old.provenance["parser_version"]
    assert new.fingerprint != old.fingerprint


def test_a_pipeline_must_exist_and_parse(save, tmp_path):
    import spacy

    spacy.blank("en").to_disk(tmp_path / "blank")
    with pytest.raises(HetnbError, match="no dependency parser"):
        text_graph(save(OPENING), tmp_path / "blank")
    for name in ("nowhere/at/all", "json", "--help"):
        with pytest.raises(HetnbError, match="neither a folder"):
            text_graph(save(OPENING), name)


@pytest.mark.parametrize("working", ["spacy", "conda", None])
def test_a_missing_parser_is_fetched_by_the_first_tool_that_works(tmp_path, monkeypatch, working):
    tried = []

    def run(command, **_):
        tool, flag = ("spacy", "--target") if "download" in command else (command[0], "--prefix")
        tried.append(tool)
        folder = Path(command[command.index(flag) + 1], "fy_core_news_sm", "fy_core_news_sm-1.0")
        folder.mkdir(parents=True)
        (folder / "config.cfg").touch()
        (folder / "meta.json").touch()
        return subprocess.CompletedProcess(command, int(tool != working))

    monkeypatch.setenv("HETNB_CACHE", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(shutil, "which", lambda tool: tool if tool == "conda" else None)
    if working:
        for _ in range(2):
            assert parser.find_parser("fy_core_news_sm") == tmp_path / "parsers" / "fy_core_news_sm"
    else:
        with pytest.raises(HetnbError, match="python -m spacy download fy_core_news_sm"):
            parser.find_parser("fy_core_news_sm")
        assert not list((tmp_path / "parsers").iterdir())
    assert tried == (["spacy"] if working == "spacy" else ["spacy", "conda"])


TREEBANK = """\
# text = Rome didn't fall.
1 Rome _ PROPN _ _ 4 nsubj _ _
2-3 didn't _ _ _ _ _ _ _ _
2 did _ AUX _ _ 4 aux _ _
3 n't _ PART _ _ 4 advmod _ _
4 fall _ VERB _ _ 0 root _ _
5 . _ PUNCT _ _ 4 punct _ _

1 Rōma _ PROPN _ _ 0 root _ _
1.1 stayed _ VERB _ _ _ _ 0:root _
2 , _ PUNCT _ _ 1 punct _ _
3 too _ ADV _ _ 2 advmod _ _

""".replace(" ", "\t")


def test_conllu_by_hand(save):
    graph = conllu_graph(save(TREEBANK, "bank.conllu"))
    assert graph.text == ("Rome", "did", "n't", "fall", "Rōma", "too") and graph.name == "bank"
    assert graph.sentence_ids.tolist() == [0, 0, 0, 0, 1, 1]
    assert graph.arcs.tolist() == [[0, 1], [1, 2], [2, 3], [3, 0], [3, 1], [3, 2], [3, 4], [4, 5]]
    assert graph.class_names == ("advmod", "root", "aux", "nsubj")


@pytest.mark.parametrize(
    "saved",
    [
        TREEBANK.replace("\n", "\r\n").encode("utf-8-sig"),
        TREEBANK.encode("utf-16"),
        TREEBANK.replace("\t", "   "),
        TREEBANK.replace("\t", " \t "),
        TREEBANK.replace("\n\n", "\n").rstrip(),
        TREEBANK.replace("\n", "\t\t\n\n"),
        TREEBANK.replace("PUNCT", "_").replace("PROPN", "_"),
        TREEBANK.replace("ō", "o\u0304"),
        "# global.columns = ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL A B C\n" + TREEBANK.replace("_\n", "_\t*\n"),
        gzip.compress(TREEBANK.encode()),
    ],
    ids=["windows", "utf-16", "spaces", "padded", "joined", "doubled", "untagged", "decomposed", "plus", "gzipped"],
)
def test_conllu_as_people_save_it(save, saved):
    assert identity(conllu_graph(save(saved))) == identity(conllu_graph(save(TREEBANK)))


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (TREEBANK.replace("4\tnsubj", "9\tnsubj"), "line 2: the head is word 9"),
        (TREEBANK.replace("4\tnsubj", "x\tnsubj"), "line 2: ID and HEAD"),
        (TREEBANK.replace("3\tn't", "7\tn't"), "line 5: expected word 3"),
        (TREEBANK[: TREEBANK.index("VERB")], "line 6 has 3 columns"),
        ("Rome fell.\n", "plain text"),
        ("# only a comment\n", "too short"),
        ("1\tRome\t_\t_\t_\t_\t_\t_\t_\t_\n" * 9, "no roles"),
    ],
)
def test_broken_conllu_names_the_place(save, saved, cause):
    with pytest.raises(HetnbError, match=cause):
        conllu_graph(save(saved))


def test_a_word_with_no_role_is_unlabelled(save):
    assert conllu_graph(save(TREEBANK.replace("nsubj", "_"))).labels[0] == -1


def test_a_real_treebank(real_data):
    path = real_data / "conllu" / "en_ewt-ud-dev.conllu"
    rows = [line.split("\t") for line in path.read_text().split("\n") if line[:1].isdigit()]
    graph = conllu_graph(path)
    assert list(graph.text) == [row[1] for row in rows if row[0].isdigit() and row[3] != "PUNCT"]
    assert graph.num_classes == 18 and components(graph) == 1


def test_conllu_plus_with_its_own_order_of_columns(save):
    rows = [line.split("\t") for line in TREEBANK.splitlines() if line[:1].isdigit()]
    lines = ["\t".join(row[at] for at in (1, 7, 0, 6, 3)) for row in rows]
    path = save("\n".join(["# global.columns = FORM DEPREL ID HEAD UPOS", *lines]), "bank.conllup")
    assert identity(load(path)) == identity(conllu_graph(save(TREEBANK)))
    with pytest.raises(HetnbError, match=r"line 1: global\.columns lacks HEAD"):
        load(save("# global.columns = ID FORM PARSEME:MWE\n1\tRome\t*\n", "bank.conllup"))


@pytest.mark.parametrize(
    ("content", "name"), [("Łódź is a large city.", "text.txt"), (TREEBANK.replace("Rōma", "Łódź"), "bank.conllu")]
)
def test_another_code_page(save, content, name):
    assert "Łódź" in load(save(content.encode("cp1250"), name), encoding="cp1250").text


def test_japanese_is_parsed_in_pieces_that_its_tokeniser_takes(monkeypatch):
    seen = []

    def japanese(piece):
        seen.append(piece)
        return SimpleNamespace(sents=[])

    japanese.lang = "ja"
    monkeypatch.setattr(parser, "_load", lambda folder: japanese)
    parser._parse(text := "𠮷野家で食べた。" * 9000, Path())
    assert "".join(seen) == text and all(len(piece.encode()) <= 49_149 and piece.endswith("。") for piece in seen)
