from labkit import RecordStore


def test_packs_counts_what_it_skips_and_stops_in_one_line(shell):
    (shell.folder / "a.jsonl").write_text('{"a": 1}\noops\n')
    stopped = shell.run("pack", "*.jsonl", "--out", "store")
    assert (stopped.returncode, stopped.stderr.count("\n")) == (2, 1)
    assert "a.jsonl, line 2" in stopped.stderr and not (shell.folder / "store").exists()
    packed = shell.run("pack", "a.jsonl", "/dev/stdin", "--out", "store", "--skip-bad", stdin="[2, 3]")
    assert "3 records" in packed.stdout and "skipped 1" in packed.stdout
    store = RecordStore(shell.folder / "store")
    assert (list(store), store.skipped) == ([{"a": 1}, 2, 3], 1)


def test_names_the_files_that_it_does_not_read(shell):
    (shell.folder / "corpus").mkdir()
    for name in ("a.jsonl", "b.jsonl.zst"):
        (shell.folder / "corpus" / name).write_text("1\n2\n")
    packed = shell.run("pack", "corpus", "--out", "store")
    assert "2 records" in packed.stdout and "corpus/b.jsonl.zst" in packed.stderr
