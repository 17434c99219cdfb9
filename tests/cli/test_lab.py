import argparse
from pathlib import Path

from labkit.cli import lab
from labkit.model import lessons

LESSONS = sorted(f"{path.stem}.ipynb" for path in Path(__file__).parents[2].glob("notebooks/source/*.py"))


def test_copies_the_lessons_and_never_overwrites(shell):
    folder = shell.folder / "my lessons"
    assert shell.run("lab", folder, "--no-launch").returncode == 0
    (folder / LESSONS[0]).write_text("my edits")
    (folder / LESSONS[1]).unlink()
    assert "Copied 1 lesson" in shell.run("lab", folder, "--no-launch").stdout
    assert sorted(path.name for path in folder.iterdir()) == LESSONS
    assert (folder / LESSONS[0]).read_text() == "my edits"


def test_other_notebooks_in_a_checkout_are_not_lessons(tmp_path, monkeypatch):
    checkout, folder = tmp_path / "notebooks", tmp_path / "lessons"
    (checkout / "source").mkdir(parents=True)
    for name in ("00_start.ipynb", "source/00_start.py", "00_start-Copy1.ipynb", "Untitled.ipynb"):
        (checkout / name).touch()
    monkeypatch.setattr(lessons, "_IN_WHEEL", tmp_path / "missing")
    monkeypatch.setattr(lessons, "_IN_CHECKOUT", checkout)
    lab.execute(argparse.Namespace(folder=folder, no_launch=True))
    assert [path.name for path in folder.iterdir()] == ["00_start.ipynb"]
