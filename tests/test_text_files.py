import gzip
import unicodedata

import pytest

from hetnb.core.errors import HetnbError, HetnbWarning
from hetnb.io import text
from hetnb.io.text import read_text

CLEAN = "Cæsar’s café\nwas shut.\n"


def saved(tmp_path, content):
    path = tmp_path / "note.txt"
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_saving_reads_the_same(tmp_path, encoding, newline, pack):
    assert read_text(saved(tmp_path, pack(CLEAN.replace("\n", newline).encode(encoding)))) == CLEAN


def test_accents_are_composed(tmp_path):
    assert read_text(saved(tmp_path, unicodedata.normalize("NFD", CLEAN).encode())) == CLEAN


@pytest.mark.parametrize(
    ("content", "encoding"),
    [(CLEAN, "cp1252"), ("Римская империя пала в пятом веке, и её столица была перенесена на восток.\n" * 5, "cp1251")],
)
def test_legacy_encodings_are_read_and_reported(tmp_path, content, encoding):
    with pytest.warns(HetnbWarning, match="not valid UTF-8"):
        assert read_text(saved(tmp_path, content.encode(encoding))) == content


def test_a_stray_byte_late_in_utf8_is_named(tmp_path):
    with pytest.raises(HetnbError, match=r"line 120,001 is not valid utf_8.*--encoding"):
        read_text(saved(tmp_path, CLEAN.encode() * 60_000 + b"caf\xe9"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        (b"%PDF-1.7\n", "binary"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
    ],
)
def test_unreadable_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(HetnbError, match=message):
        read_text(saved(tmp_path, content))


def test_a_missing_file(tmp_path):
    with pytest.raises(HetnbError, match="No such file"):
        read_text(tmp_path / "absent.txt")


def test_the_line_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 2**20)
    with pytest.raises(HetnbError, match="line over the limit of 1 MiB"):
        read_text(saved(tmp_path, b"a" * 3 * 2**20))


def test_the_expansion_limit(tmp_path):
    path = saved(tmp_path, gzip.compress(b"a\n" * 2**19) * 300)
    with pytest.raises(HetnbError, match="200 times its size"), text.open_bytes(path) as stream:
        while stream.read(2**20):
            pass
