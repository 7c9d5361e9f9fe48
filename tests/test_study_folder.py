"""A study's results change as a whole, or not at all."""

from pathlib import Path

import pytest

from hetnb.core.files import write_text
from hetnb.workflows.folder import new_results, settle

OLD = {"verdict.json": "old", "index.html": "old", "figures/stale.svg": "old", "tables/scores.csv": "old"}
NEW = {"verdict.json": "new", "index.html": "new", "tables/scores.csv": "new"}
OWN = {"notes.txt": "mine", "figures/mine.png": "mine", "runs/records/a.json": "mine"}


def write(folder, files):
    for name, text in files.items():
        write_text(folder / name, text)


def visible(folder):
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in paths.items() if not name.startswith(".")}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("steps", range(16))
def test_a_kill_at_any_step_never_mixes_old_and_new(tmp_path, monkeypatch, steps):
    with new_results(tmp_path) as folder:
        write(folder, OLD)
    write(tmp_path, OWN)
    left = iter(range(steps))

    def mortal(method):
        def call(*arguments, **options):
            if next(left, None) is None:
                raise Killed
            return method(*arguments, **options)

        return call

    with monkeypatch.context() as patch, pytest.raises(Killed), new_results(tmp_path) as folder:
        write(folder, NEW)
        for name in ("rename", "replace", "unlink"):
            patch.setattr(Path, name, mortal(getattr(Path, name)))
    found = visible(tmp_path)
    assert not {"old", "new"} <= set(found.values())
    assert "verdict.json" not in found or found in (OLD | OWN, NEW | OWN)
    settle(tmp_path)
    assert visible(tmp_path) in (OLD | OWN, NEW | OWN)
    assert [path.name for path in tmp_path.glob(".*")] == [".written.json"]


def test_the_stale_figures_of_a_folder_without_a_list_go_too(tmp_path):
    write(tmp_path, OLD | OWN | {"index.html": '<a href="figures/stale.svg">'})
    with new_results(tmp_path) as folder:
        write(folder, NEW)
    assert visible(tmp_path) == NEW | OWN
