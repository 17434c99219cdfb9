from pathlib import Path

LESSONS = sorted(path.name for path in (Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def test_copies_the_lessons_and_never_overwrites(shell):
    folder = shell.folder / "my lessons"
    assert shell.run("lab", folder, "--no-launch").returncode == 0
    (folder / LESSONS[0]).write_text("my edits")
    (folder / LESSONS[1]).unlink()
    assert "Copied 1 lesson" in shell.run("lab", folder, "--no-launch").stdout
    assert sorted(path.name for path in folder.iterdir()) == LESSONS
    assert (folder / LESSONS[0]).read_text() == "my edits"
