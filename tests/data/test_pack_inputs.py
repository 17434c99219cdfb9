"""JSON as people really save it."""

import gzip
import json
import os

import pytest

from labkit import pack
from labkit.data.records import documents, files, lines

RECORDS = [{"id": 0, "text": "naïve 中文 \u2028 😀"}, {"id": 1, "tags": [[], {"a": None}]}, {"n": -1.5e300}]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
ARRAY = json.dumps(RECORDS, indent=2, ensure_ascii=False)


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(pack(path, tmp_path / "store", **options))

    return read


@pytest.fixture(params=["whole", "in small pieces"])
def _pieces(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr("labkit.data.records.text._BLOCK", 3)
        monkeypatch.setattr(files, "_LARGEST_WHOLE_FILE", 1)
        for module in (documents, lines):
            monkeypatch.setattr(module, "CHUNK_BYTES", 5)
        monkeypatch.setattr(files, "CHUNK_BYTES", 120)


@pytest.mark.usefixtures("_pieces")
@pytest.mark.parametrize(
    ("name", "content"),
    {
        "plain.jsonl": LINES,
        "lines.json": LINES,
        "bom.jsonl": "\ufeff" + LINES,
        "powershell.jsonl": LINES.replace("\n", "\r\n").encode("utf-16"),
        "unmarked.json": ARRAY.encode("utf-16-be"),
        "old-mac.jsonl": LINES.replace("\n", "\r"),
        "blank.jsonl": "\n \n" + LINES.replace("\n", "\n\t\n"),
        "unended.ndjson": LINES.rstrip(),
        "pretty.jsonl": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        "array.json": ARRAY,
        "array.jsonl": ARRAY,
        "one-line.json": json.dumps(RECORDS),
        "row-a-line.json": "[" + ",\n".join(map(json.dumps, RECORDS)) + "]",
        "DATEN-ü.JSON.GZ": gzip.compress(ARRAY.encode()),
        "members.jsonl.gz": b"".join(gzip.compress(json.dumps(r).encode("utf-8-sig")) for r in RECORDS),
        "secretly-gzipped.json": gzip.compress(LINES.encode()),
    }.items(),
    ids=lambda value: value if isinstance(value, str) and "\n" not in value and len(value) < 30 else "",
)
def test_every_form_gives_the_same_records(read, name, content):
    assert read(name, content) == RECORDS


@pytest.mark.parametrize(
    ("name", "content", "records"),
    [
        ("a.json", '{"one": [1, 2]}', [{"one": [1, 2]}]),
        ("a.json", "[1, 2]\n[3]\n", [[1, 2], [3]]),
        ("a.jsonl", "[1, 2]\n", [[1, 2]]),
        ("a.json", "[1, 2]\n", [1, 2]),
        ("a.json", "null", [None]),
        ("a.json", "[]", []),
        ("a.jsonl", "", []),
    ],
)
def test_what_counts_as_a_record(read, name, content, records):
    assert read(name, content) == records


@pytest.mark.usefixtures("_pieces")
def test_key_finds_the_records_inside_a_document(read):
    document = json.dumps({"info": {"items": [1]}, "response": {"items": RECORDS, "next": None}, "z": [2]})
    assert read("a.json", document, key="response.items") == RECORDS
    with pytest.raises(ValueError, match=r"no key 'data'.*'info', 'response', 'z'"):
        read("a.json", document, key="data")
    with pytest.raises(ValueError, match="does not hold an array"):
        read("a.json", document, key="response")


@pytest.mark.parametrize("form", ['{"a": 1}\n{"a": "中文"}\n', '[{"a": 1},\n{"a": "中文"}]'])
def test_uncertain_encoding_names_the_option_and_is_never_skipped(read, form):
    with pytest.raises(ValueError, match=r"line 2.*--encoding"):
        read("a.json", form.encode("gbk"), skip_bad=True)
    assert read("a.json", form.encode("gbk"), encoding="gbk") == [{"a": 1}, {"a": "中文"}]


@pytest.mark.usefixtures("_pieces")
@pytest.mark.parametrize(
    ("content", "line", "kept"),
    [
        ('{"a": 1}\n\n{"a": }\n{"a": 3}\n', 3, [{"a": 1}, {"a": 3}]),
        ('{"a": \n{"a": 2}\n{"a": 3}\n', 1, [{"a": 2}, {"a": 3}]),
        ("1\n2 3\n4\n", 2, [1, 4]),
        ("[\n1,\n2\n3]", 4, [1, 2]),
        ("[\n1,\n2,\n", 4, [1, 2]),
        ("1\n" + "[" * 201 + "]" * 201 + "\n3", 2, [1, 3]),
        ("1\n" + "[" * 100_000 + "\n3", 2, [1, 3]),
        (gzip.compress(b"1\n2\n3", compresslevel=0)[:-8], 3, [1, 2]),
    ],
    ids=["value", "first", "two", "comma", "cut", "deep", "abyss", "gzip"],
)
def test_bad_record_stops_the_pack_unless_skipped(read, content, line, kept):
    with pytest.raises(ValueError, match=rf"bad\.json, line {line}: .*--skip-bad"):
        read("bad.json", content)
    with pytest.warns(UserWarning, match="Skipped 1 bad record"):
        assert read("bad.json", content, skip_bad=True) == kept


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("```json\n[1]\n```", "Markdown"),
        ("// x\n1\n", "comment"),
        ("[1,\n]", "comma"),
        ("{'a': 1}", "json.dumps"),
    ],
)
def test_near_json_is_named(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read("a.json", content)


@pytest.mark.slow
@pytest.mark.parametrize("start", [b'1\n"', b'[\n"'])
def test_endless_record_is_refused_at_the_limit(read, start):
    bomb = gzip.compress(start) + gzip.compress(b"x" * 10**7) * 1000  # 10 GB
    with pytest.raises(ValueError, match=r"line 2: .*limit of 64 MB"):
        read("bomb.json.gz", bomb)


def test_folders_and_globs_are_sorted_and_pass_over_clutter(tmp_path):
    names = ["a/1.json", "a/b/2.JSONL", os.fsdecode(b"c\xff.json"), "d[1].ndjson"]
    clutter = [".DS_Store", "a/._1.json", ".ipynb_checkpoints/x.json", "__MACOSX/x.json", "README.md"]
    for number, name in reversed(list(enumerate(names + clutter))):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(number))
    root, out = tmp_path / "in", tmp_path / "store"
    assert list(pack(root, out)) == [0, 1, 2, 3]
    assert list(pack([root / "d[1].ndjson", f"{root}/a/**"], out)) == [3, 0, 1]
    assert list(pack((root / "a").glob("*.json"), out)) == [0]


@pytest.mark.slow
@pytest.mark.parametrize("compress", [False, True])
def test_store_is_the_same_on_any_number_of_cores(tmp_path, compress):
    numbers = iter(range(10**6))
    for index, count in enumerate([3000, 15_000, 10, 5000]):
        text = "".join(json.dumps([next(numbers), "x" * 900]) + "\n" for _ in range(count))
        (tmp_path / f"{index}.jsonl.gz").write_bytes(gzip.compress(text.encode(), 1))
    stores = [pack(tmp_path, tmp_path / f"{n}.arrow", workers=n, compress=compress) for n in (1, 3)]
    assert [record[0] for record in stores[1]] == list(range(23_010))
    assert (tmp_path / "1.arrow").read_bytes() == (tmp_path / "3.arrow").read_bytes()


@pytest.mark.parametrize(
    ("source", "options", "advice"),
    [
        ("nowhere.json", {}, "Check the path"),
        (["nowhere.json"], {}, r"iter\(strings\)"),
        ({"a": 1}, {}, "list of records"),
        ([{"a": b"bytes"}], {}, "Record 0: bytes is not a JSON type"),
        ([1], {"key": "data"}, "for files"),
        ([1], {"encoding": "klingon"}, "no encoding"),
        ([1], {"workers": 0}, "1 or more"),
    ],
)
def test_bad_request_says_what_to_do(tmp_path, source, options, advice):
    with pytest.raises((ValueError, TypeError, OSError), match=advice):
        pack(source, tmp_path / "store", **options)
    assert not list(tmp_path.iterdir())
