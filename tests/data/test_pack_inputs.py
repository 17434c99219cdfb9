"""JSON as people really save it."""

import bz2
import csv
import gzip
import json
import lzma
import os
import random

import pandas
import pytest
import zstandard

from labkit import RecordStore, pack
from labkit.data.records import documents, files, lines

RECORDS = [{"id": 0, "text": "naïve 中文 \u2028 😀"}, {"id": 1, "tags": [[], {"a": None}]}, {"n": -1.5e300}]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
ARRAY = json.dumps(RECORDS, indent=2, ensure_ascii=False)
NOISE = random.Random(0).randbytes(200_000)
NOT_JSON = {
    "numbers.tsv": "1\t2\t3\n4\t5\t6\n",
    "one-row.tsv": "1\t2\t3",
    "quoted.tsv": '"a"\t"b"\n"c"\t"d"\n',
    "json-cells.tsv": '{"a": 1}\t5\n{"a": 2}\t6\n',
    "ids.txt": "007\n010\n123\n",
    "ids.jsonl": "007\n010\n2024-01-02\n",
    "table.csv": "id,text\n1,hello\n",
    "column.csv": "id\n1\n2\n",
    "gbk.csv": "名字,年龄\n张三,3\n".encode("gbk"),
    "table.csv.gz": gzip.compress(b"id,text\n1,hello\n"),
    "a.jsonl.zst": zstandard.compress(NOISE),
    "a.jsonl.xz": lzma.compress(NOISE, preset=0),
    "a.jsonl.bz2": bz2.compress(NOISE),
}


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
        monkeypatch.setattr(files, "_MAX_SMALL_FILE", 1)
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
        "partly-pretty.json": LINES.partition("\n")[0]
        + "\n"
        + "".join(json.dumps(r, indent=1) for r in RECORDS[1:]),
        "one-line-of-values.json": LINES.replace("\n", " "),
        "utf-32.jsonl": LINES.encode("utf-32"),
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
        ("a.json", "[\n 1,\n 2\n]\n[\n 3\n]\n", [[1, 2], [3]]),
        ("a.json", '{}\n{\n 	"a": [\n  1\n ]\n}\n5', [{}, {"a": [1]}, 5]),
        ("a.txt", '7\n"007"\n', [7, "007"]),
        ("a.json", "[\n 1\n]\nnull", [[1], None]),
        ("a.json", "null", [None]),
    ],
)
def test_what_counts_as_a_record(read, name, content, records):
    assert read(name, content) == records


@pytest.mark.parametrize("content", ["", "\n", "[]"])
def test_new_store_may_be_empty_with_a_warning(read, content):
    with pytest.warns(UserWarning, match="has no records"):
        assert read("a.json", content) == []


@pytest.mark.parametrize("form", ["{}\n{}\n", "[{}, {}]"])
def test_values_are_kept_as_typed(read, form):
    typed = '{"id": "007", "n": 12.0, "price": "1.234,5", "day": "01/02/2024", "name": " Zoe\u0308 "}'
    record = {"id": "007", "n": 12.0, "price": "1.234,5", "day": "01/02/2024", "name": " Zoe\u0308 "}
    assert repr(read("a.json", form.format(typed, '{"n": null}'))) == repr([record, {"n": None}])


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
        ('{"a": \n{"b\n{"a": 3}\n', 1, [{"a": 3}]),
        ('": 1}\n{"a": 2}', 1, [{"a": 2}]),
        ("1\n2 3\n4\n", 2, [1, 4]),
        ("1\n007\n4\n", 2, [1, 4]),
        ("[1]\n[2]\t[3]\n[4]\n", 2, [[1], [4]]),
        ("{\n}\n007\n", 3, [{}]),
        ("{\n}\t5\n", 2, [{}]),
        ("[1, 2024-01-02]", 1, [1]),
        ("[1, 23", 1, [1]),
        ("[\n1\n]\nend", 4, [1]),
        ("[\n1,\n2\n3]", 4, [1, 2]),
        ("[\n1,\n2,\n", 4, [1, 2]),
        ("1\n" + "[" * 201 + "]" * 201 + "\n3", 2, [1, 3]),
        ("1\n" + "[" * 100_000 + "\n3", 2, [1, 3]),
        (gzip.compress(b"1\n2\n3", compresslevel=0)[:-8], 3, [1, 2]),
    ],
    ids=[
        "value",
        "first",
        "first two",
        "fragment",
        "two",
        "zeros",
        "tab",
        "zeros after a document",
        "tab after a document",
        "date",
        "cut number",
        "after the array",
        "comma",
        "cut",
        "deep",
        "very deep",
        "gzip",
    ],
)
def test_bad_record_stops_the_pack_unless_skipped(read, content, line, kept):
    with pytest.raises(ValueError, match=rf"bad\.json, line {line}: .*--skip-bad"):
        read("bad.json", content)
    with pytest.warns(UserWarning, match=r"Skipped [12] bad record"):
        assert read("bad.json", content, skip_bad=True) == kept


@pytest.mark.parametrize("skip_bad", [False, True])
@pytest.mark.parametrize(("name", "content"), NOT_JSON.items(), ids=NOT_JSON)
def test_file_that_is_not_json_is_refused_in_one_line(read, tmp_path, name, content, skip_bad):
    read("good.jsonl", LINES)
    with pytest.raises(ValueError, match=rf"{name} is not JSON.*in Python.*csv\.DictReader") as refusal:
        read(name, content, skip_bad=skip_bad)
    assert "\n" not in str(refusal.value) and "skip" not in str(refusal.value).partition(name)[2]
    assert list(RecordStore(tmp_path / "store")) == RECORDS


def test_the_advice_for_a_table_works(tmp_path):
    (tmp_path / "table.csv").write_text("id,text\n007,hello\n")
    with open(tmp_path / "table.csv", newline="") as file:
        assert list(pack(csv.DictReader(file), tmp_path / "store")) == [{"id": "007", "text": "hello"}]


@pytest.mark.parametrize(
    ("content", "options", "reason"),
    [
        ("", {}, "has no records"),
        ("[]", {}, "has no records"),
        ("{'a': 1}\n{'a': 2}\n", {"skip_bad": True}, "Every record is bad.*json.dumps"),
        (LINES, {"key": "data", "skip_bad": True}, "Every record is bad.*no key 'data'"),
    ],
)
def test_pack_without_records_keeps_the_old_store(read, tmp_path, content, options, reason):
    read("good.jsonl", LINES)
    with pytest.raises(ValueError, match=reason):
        read("a.json", content, **options)
    assert list(RecordStore(tmp_path / "store")) == RECORDS


def test_large_array_that_may_be_one_record_is_never_split(read, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_BYTES", 5)
    with pytest.raises(ValueError, match=r"line 2: .*name the file \.jsonl"):
        read("a.json", "[1, 2, 3]\n[4]\n", skip_bad=True)
    assert read("a.jsonl", "[1, 2, 3]\n[4]\n") == [[1, 2, 3], [4]]


def test_byte_order_mark_wins_over_the_named_encoding(read):
    for actual in ("utf-8-sig", "utf-16"):
        assert read("a.jsonl", LINES.encode(actual), encoding="latin-1") == RECORDS


def test_reading_continues_after_a_line_over_the_limit(read, monkeypatch):
    monkeypatch.setattr(lines, "MAX_CHARACTERS", 10)
    for module in (files, lines):
        monkeypatch.setattr(module, "CHUNK_BYTES", 6)
    with pytest.warns(UserWarning, match=r"line 2: .*limit.*\n.*line 4: "):
        assert read("a.jsonl", f'1\n"{"x" * 50}"\n3\noops\n5', skip_bad=True) == [1, 3, 5]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("```json\n[1]\n```", "Markdown"),
        (f"```json\n{ARRAY}\n```", "Markdown"),
        ("// x\n{}\n", "comment"),
        (f"// x\n{ARRAY}", "comment"),
        ("[1,\n]", "comma"),
        ("{'a': 1}", "json.dumps"),
    ],
)
def test_near_json_is_named(read, content, cause):
    with pytest.raises(ValueError, match=rf"a\.json.*{cause}"):
        read("a.json", content)


@pytest.mark.slow
@pytest.mark.parametrize("start", [b'1\n"', b'[\n"'])
def test_endless_record_is_refused_at_the_limit(read, start):
    bomb = gzip.compress(start) + gzip.compress(b"x" * 10**7) * 1000  # 10 GB
    with pytest.raises(ValueError, match=r"line 2: .*limit of 64 MB"):
        read("bomb.json.gz", bomb)


def test_folders_and_globs_are_sorted_and_ignore_hidden_files(tmp_path):
    names = ["a/1.json", "a/b/2.JSONL", os.fsdecode(b"c\xff.json"), "d[1].ndjson"]
    clutter = [".DS_Store", "a/._1.json", ".ipynb_checkpoints/x.json", "__MACOSX/x.json", "README.md"]
    for number, name in reversed(list(enumerate(names + clutter))):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(number))
    root, out = tmp_path / "in", tmp_path / "store"
    with pytest.warns(UserWarning, match=r"not read.*\n  .*README\.md$"):
        assert list(pack(root, out)) == [0, 1, 2, 3]
    assert list(pack([root / "d[1].ndjson", f"{root}/a/**"], out)) == [3, 0, 1]
    assert list(pack((root / "a").glob("*.json"), out)) == [0]


def test_many_unread_images_do_not_hide_an_unread_file_of_records(tmp_path):
    for name in ("a.jsonl", *(f"{number}.jpg" for number in range(12)), "z.jsonl.zst"):
        (tmp_path / name).write_text("1")
    for _ in range(2):  # the second time, the store is in the folder too
        with pytest.warns(UserWarning, match=r"and 2 more with \.jpg\n  .*z\.jsonl\.zst$") as caught:
            assert list(pack(tmp_path, tmp_path / "store")) == [1]
        assert "/store" not in str(caught[0].message)


def test_strings_from_an_iterator_are_records_even_if_they_name_files(tmp_path):
    paths = [str(tmp_path / name) for name in ("a.txt", "b.json")]
    for path in paths:
        with open(path, "w") as file:
            file.write("5")
    assert list(pack(paths, tmp_path / "store")) == list(pack(set(paths), tmp_path / "store")) == [5, 5]
    assert list(pack(iter(paths), tmp_path / "store")) == paths
    with pytest.warns(UserWarning, match=r"list\(paths\)"):
        assert list(pack(iter(paths[1:]), tmp_path / "store")) == paths[1:]


def test_store_may_be_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert pack([1], "~/store").path == str(tmp_path / "store")


@pytest.mark.slow
@pytest.mark.parametrize("compress", [False, True])
def test_store_is_the_same_on_any_number_of_cores(tmp_path, compress):
    numbers = iter(range(10**6))
    for index, count in enumerate([3000, 15_000, 10, 5000]):
        text = "".join(json.dumps([next(numbers), "x" * 900]) + "\n" for _ in range(count))
        (tmp_path / f"{index}.jsonl.gz").write_bytes(gzip.compress(text.encode(), 1))
    stores = [pack(tmp_path / "*.gz", tmp_path / f"{n}.arrow", workers=n, compress=compress) for n in (1, 3)]
    assert [record[0] for record in stores[1]] == list(range(23_010))
    assert (tmp_path / "1.arrow").read_bytes() == (tmp_path / "3.arrow").read_bytes()


@pytest.mark.parametrize(
    ("source", "options", "advice"),
    [
        ("nowhere.json", {}, "Check the path"),
        (["nowhere.json"], {}, r"iter\(strings\)"),
        ({"a": 1}, {}, "list of records"),
        (pandas.DataFrame({"a": [1]}), {}, "to_dict"),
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
