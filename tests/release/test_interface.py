"""What 0.1.0 made public. A later version may add to it, but not remove, rename, reorder or change a default.

If a test here fails, fix the code and not the test. Only public names are used, so private ones can move.
"""

import inspect
import json
import os
import pickle
import pkgutil
import signal
import sys
from collections import namedtuple
from inspect import Parameter
from pathlib import Path

import h5py
import pytest
import torch
from PIL import Image

import labkit
from labkit import course
from labkit.cli.main import build_parser, main

pytestmark = pytest.mark.usefixtures("empty_state_folder")
HERE = Path(__file__).parent
FIXTURES = HERE.with_name("fixtures")


def _missing(names, present):
    return [name for name in names.split() if name not in present]


def _missing_attributes(names, owner):
    return [name for name in names.split() if not hasattr(owner, name)]


# Signatures

SIGNATURES = {
    "trial": "fn, *, args=(), label=None, max_memory=None, hang_after=30, time_limit=600, view='auto'",
    "compare": "runs, *, max_memory=None, hang_after=30, time_limit=600, view='auto'",
    "monitor": "save=None, *, label='', hang_after=60, view='auto'",
    "explore": "fn, /, *, max_memory=None, hang_after=30, view='auto', **knobs",
    "load": "path",
    "Run": "trace, value=None",
    "Run.to_frame": "self, per_process=False",
    "Run.save": "self, path",
    "Run.save_json": "self, path",
    "Run.save_html": "self, path",
    "Trace.to_frame": "self, per_process=False",  # not its constructor, since the inner fields are private
    "Report": "findings=(), label='', outcome='running', summary='', breakdown=(), forecast=None, hang=None, "
    "error=None, notes=()",
    "Report.to_frame": "self",
    "Finding": "cause, title, evidence, fix, edit=None, holder=None, file=None, line=None, function=None, "
    "source=None, bytes=0, held=None, bytes_per_step=None, unit='second', forecast=None, "
    "lesson='07_diagnose_your_own', estimated=False, doubt=None, provisional=False, ranks=()",
    "holders": "",
    "leftovers": "pids=None",
    "load_ipython_extension": "shell",
    "SharedList": "iterable=()",
    "SharedList.per_node": "items, group=None",
    "ImageFolder": "root, transform=None, target_transform=None, loader=None, is_valid_file=None, "
    "allow_empty=False, *, decoder='pillow'",
    "ImageFolder.find_classes": "self, directory",
    "opencv_worker_init": "worker_id=0",
    "TensorSpool": "path=None",
    "TensorSpool.append": "self, tensor",
    "TensorSpool.close": "self",
    "pack": "source, out, *, key=None, encoding=None, compress=False, skip_bad=False, workers=None, "
    "progress=True",
    "RecordStore": "path, transform=None",
    "RecordStore.__getitems__": "self, indices",
    "Hdf5Dataset": "path, keys=None, transform=None",
    "Hdf5Dataset.__getitems__": "self, indices",
    "Hdf5Dataset.close": "self",
    "testing.assert_no_leak": "step, *, steps=50, warmup=5, max_bytes_per_step=512",
    "course.begin": "lesson",
    "course.check": "name, yours",
    "course.diagram": "name",
    "course.draw_batches": "orders, batch_size",
    "course.draw_graph": "outputs, model=None",
    "course.fit_to_memory": "",
    "course.graph_bytes": "tensors, model=None",
    "course.growth": "run",
    "course.guess": "run, *causes",
    "course.investigate": "job, label",
    "course.limit_device": "device, size",
    "course.photo_paths": "count",
    "course.pick_device": "",
    "course.shape_chart": "",
    "course.wait_for_idle_threads": "",
    "course.write_corpus": "files, records_per_file=200, folder=None",
    "course.write_image_folder": "count",
    "course.write_photos": "count",
}
_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _assert_takes(function, released):
    """Every call that fitted the released parameters still fits, and means the same."""
    old = list(inspect.signature(eval(f"lambda {released}: None")).parameters.values())
    new = inspect.signature(function).parameters
    positional = [parameter for parameter in new.values() if parameter.kind in _BY_POSITION]
    kept = set()
    for position, was in enumerate(old):
        if was.kind in _VARIADIC:
            assert was.kind in [now.kind for now in new.values()], f"{was} is gone"
            if was.kind is Parameter.VAR_POSITIONAL:
                assert len(positional) == position, f"a new parameter takes values that went to {was}"
            continue
        if was.kind in _BY_POSITION:
            assert position < len(positional), f"{was.name} can no longer be given by position"
            now = positional[position]
        if was.kind in _BY_NAME:
            assert was.name in new and new[was.name].kind in _BY_NAME, f"{was.name} cannot be given by name"
            assert was.kind not in _BY_POSITION or now.name == was.name, f"{was.name} has moved"
            now = new[was.name]
        assert was.default is Parameter.empty or now.default == was.default, f"{was.name} has another default"
        kept.add(now.name)
    for now in new.values():
        is_optional = now.default is not Parameter.empty or now.kind in _VARIADIC
        assert now.name in kept or is_optional, f"{now.name} is new, and required"


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    owner, _, rest = name.partition(".")
    # An attribute comes before a submodule of the same name, as it does for a user.
    path = f"labkit.{owner}:{rest}" if owner in ("course", "testing") else f"labkit:{name}"
    _assert_takes(pkgutil.resolve_name(path), SIGNATURES[name])


def test_star_import_gives_the_released_names():
    released = {name.partition(".")[0] for name in SIGNATURES} - {"course", "testing"}
    assert released <= set(labkit.__all__)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "base"), [("lightning", "Callback"), ("transformers", "TrainerCallback")]
)
def test_memory_callback(framework, base):
    base = getattr(pytest.importorskip(framework), base)
    callback = pkgutil.resolve_name(f"labkit.integrations.{framework}:MemoryCallback")
    _assert_takes(callback, "save=None, *, hang_after=60")
    assert issubclass(callback, base) and callback().run is None


# Results

REPORT = "findings breakdown outcome summary error notes hang"
FINDING = (
    "cause holder file line function source bytes held bytes_per_step unit title evidence fix edit lesson "
    "forecast estimated doubt ranks provisional"
)
FORECAST = "seconds steps limit resource ceiling"
HANG = "waited waiting stuck"
STUCK = "pid worker rank activity stack native_stack"
FRAME = "file line function source"
PROCESS = "pid verdict reason memory gpu_memory gpus owner age_seconds command started"
ENDING = "ended spared survived held came_back gpu_came_back"
CAUSES = (
    "retained-graph accumulated-tensors pinned-storage accumulated-hooks reference-cycle accumulated-objects "
    "native-memory worker-copy-on-write worker-cache shared-memory-handles leaked-workers fork-deadlock "
    "stalled-worker"
)
OUTCOMES = "finished error out-of-memory over-budget hung time-limit interrupted killed running ended"


@pytest.fixture(scope="module")
def run():
    """It has a worker, a hang and a leak, so no part of its report is left out."""
    return labkit.load(FIXTURES / "run-1.json")


def test_attributes_of_a_run_and_its_report(run):
    report, trace = run.report, run.trace
    stuck, leak = report.hang.stuck[0], report.findings[-1]
    assert isinstance(run, labkit.Run) and isinstance(trace, labkit.Trace)
    assert isinstance(report, labkit.Report) and isinstance(leak, labkit.Finding)
    for names, owner in [
        ("outcome report value trace", run),
        ("steps unit seconds peak growth worker_peak device_growth hang error notes", trace),
        (REPORT, report),
        (FINDING, leak),
        (FORECAST, leak.forecast),
        (HANG, report.hang),
        (HANG, trace.hang),
        (f"{STUCK} place", stuck),
        (FRAME, stuck.stack[0]),
        (FRAME, stuck.place),
    ]:
        assert not _missing_attributes(names, owner)


def test_fields_of_the_json_report(run, tmp_path):
    run.save_json(tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    stuck, leak = report["hang"]["stuck"][0], report["findings"][-1]
    assert (report["kind"], report["format"]) == ("labkit report", 1)
    for names, fields in [
        (f"{REPORT} label forecast", report),
        (FINDING, leak),
        (FORECAST, leak["forecast"]),
        (HANG, report["hang"]),
        (STUCK, stuck),
        (FRAME, stuck["stack"][0]),
    ]:
        assert not _missing(names, fields)


def test_fields_of_a_saved_run(run, tmp_path):
    run.save(tmp_path / "run.json")
    saved = json.loads((tmp_path / "run.json").read_text())
    assert (saved["kind"], saved["format"]) == ("labkit run", 1) and "trace" in saved


@pytest.mark.parametrize("outcome", OUTCOMES.split())
def test_report_keeps_each_outcome_every_cause_and_the_breakdown(outcome, tmp_path):
    report = json.loads((FIXTURES / "report-1.json").read_text())
    findings = [report["findings"][-1] | {"cause": cause} for cause in CAUSES.split()]
    report |= {"outcome": outcome, "findings": findings, "breakdown": [{"use": "parameters", "bytes": 10**9}]}
    (tmp_path / "old.json").write_text(json.dumps(report))
    assert main(["report", str(tmp_path / "old.json"), "--json", str(tmp_path / "new.json")]) == 0
    again = json.loads((tmp_path / "new.json").read_text())
    assert again["outcome"] == outcome
    assert [finding["cause"] for finding in again["findings"]] == CAUSES.split()
    assert [(share["use"], share["bytes"]) for share in again["breakdown"]] == [("parameters", 10**9)]


def test_columns_of_a_run_and_its_report(run):
    for names, frame in [
        ("seconds step memory_mb workers worker_0_private_mb", run.to_frame()),
        ("seconds step pid process activity rss_mb pss_mb uss_mb private_mb", run.to_frame(per_process=True)),
        ("cause holder file line growth_mb held_mb mb_per_step step fix", run.report.to_frame()),
    ]:
        assert not _missing(names, frame.columns)


def test_comparison(run):
    runs = labkit.compare({"broken": run})
    assert list(runs) == ["broken"] and len(runs) == 1
    assert [each.outcome for each in runs.values()] == [runs["broken"].outcome] == ["hung"]
    _assert_takes(runs.to_frame, "")
    frame = runs.to_frame()
    assert (frame.index.name, list(frame.index)) == ("run", ["broken"])
    assert not _missing("outcome steps seconds peak_mb growth_mb worker_peak_mb device_growth_mb", frame)


def test_explorer():
    assert list(labkit.explore(lambda workers: None, workers=[0, 2]).runs) == []


@pytest.mark.slow
def test_holders():
    kept = torch.ones(5_000_000)  # noqa: F841 (there must be a row)
    holders = labkit.holders()
    assert len(holders) > 0
    assert not _missing_attributes("name tensors pinned graph on_device total", next(iter(holders)))
    _assert_takes(holders.clear_traceback, "")
    _assert_takes(holders.to_frame, "")
    frame = holders.to_frame()
    assert frame.index.name == "name"
    assert not _missing("function count tensors_mb pinned_mb graph_mb device_mb release", frame)


@pytest.mark.slow
def test_leftovers():
    found = labkit.leftovers(pids=[os.getpid()])  # the caller is in use, so nothing can be ended
    (row,) = found
    assert len(found) == 1 and (row.pid, row.verdict) == (os.getpid(), "in-use")
    assert not _missing_attributes(PROCESS, row)
    _assert_takes(found.to_frame, "")
    assert not _missing(PROCESS, found.to_frame())
    _assert_takes(found.kill, "confirm=True")
    assert not _missing_attributes(ENDING, found.kill(confirm=False))


@pytest.mark.slow
def test_fields_of_leftovers_json(capsys):
    assert main(["leftovers", str(os.getpid()), "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert listed["format"] == 1 and isinstance(listed["notes"], list)
    assert not _missing(PROCESS, listed["processes"][0])
    assert main(["leftovers", str(os.getpid()), "--json", "--kill", "--yes"]) == 0
    assert not _missing(ENDING, json.loads(capsys.readouterr().out)["ending"])


# Datasets


def test_shared_list():
    items = labkit.SharedList("aba")
    assert (len(items), items.index("b"), items.count("a"), list(reversed(items))) == (3, 1, 2, list("aba"))
    assert "b" in items and items == list("aba") and items.nbytes > 0
    assert isinstance(items[1:], labkit.SharedList)


def test_pickled_shared_lists_load(monkeypatch):
    """0.1.0 wrote this file, and it is never regenerated. A pickle names the class's module too."""
    label = namedtuple("Label", "name index")  # the script that wrote the file had this class
    monkeypatch.setattr(sys.modules["__main__"], "Label", label, raising=False)
    lists = pickle.loads((HERE / "shared-lists.pickle").read_bytes())
    assert all(isinstance(items, labkit.SharedList) for items in lists.values())
    assert {name: list(items) for name, items in lists.items()} == {
        "text": ["a.jpg", "", "猫.jpg"],
        "mixed": ["a.jpg", ("b.jpg", 1), {"boxes": [1.5]}, None, b"\x80"],
        "empty": [],
        "own class": [label("cat", 0)],
    }
    assert lists["text"][-1] == "猫.jpg" and type(lists["own class"][0]) is label


def test_image_folder(tmp_path):
    (tmp_path / "cat").mkdir()
    Image.new("RGB", (4, 3)).save(tmp_path / "cat" / "1.png")
    for decoder in ("pillow", "opencv"):
        dataset = labkit.ImageFolder(tmp_path, decoder=decoder)
        assert (len(dataset), dataset[0][0].size, dataset[0][1]) == (1, (4, 3), 0)
    names = "root transform target_transform transforms loader extensions classes class_to_idx"
    assert not _missing_attributes(f"{names} samples imgs targets", dataset)


def test_tensor_spool():
    with labkit.TensorSpool() as spool:
        spool.append(torch.tensor(7))
        assert len(spool) == 1 and spool[0] == 7 and spool[:1] == list(spool) == [7]


def test_record_store(tmp_path):
    store = labkit.pack([{"id": 0}], tmp_path / "store.arrow", workers=1, progress=False)
    assert isinstance(store, labkit.RecordStore) and store.skipped == 0
    assert len(store) == 1 and store[:1] == store.__getitems__([0]) == [store[0]] == [{"id": 0}]
    assert len(labkit.RecordStore(store.path)) == 1  # as in lesson 05


def test_hdf5_dataset(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["names"] = ["a", "b"]
    dataset = labkit.Hdf5Dataset(tmp_path / "data.h5")
    assert (len(dataset), dataset[1], dataset.__getitems__([1, 0])) == (2, "b", ["b", "a"])
    dataset.close()


# The names that the released lessons pass to labkit.course


@pytest.mark.parametrize(
    "name",
    ["shared pages", "copy-on-write", "forked pool", "chain of references", "mapped file", "orphaned worker"],
)
def test_diagram(name):
    assert course.diagram(name) is not None


def test_exercises():
    # A real check takes many seconds, and the refusal lists the names.
    with pytest.raises(ValueError) as refusal:
        course.check("?", print)
    assert not _missing("captions brightness prototype confidence shuffle supervise", str(refusal.value))


@pytest.mark.slow
def test_recordings(shell):
    # In a process of its own, since a replayed lesson replaces all later trials.
    shell.script("from labkit import course\nprint([course.begin(n) for n in ('00', '01', '02', '06')])")
    result = shell.run("train.py", program=[sys.executable], env=os.environ | {"LABKIT_REPLAY": "1"})
    assert result.stdout.endswith(f"{[False] * 4}\n"), result.stderr


# Commands

# Each command's shortest request, and its flags as (words, what they are read as, the default).
_FILES = [("--json a.json", "a.json", None), ("--html a.html", "a.html", None)]
_SAVE = ("--save a.json", "a.json", None)
FLAGS = {
    "run {} train.py": [
        _SAVE,
        *_FILES,
        ("--hang-after 1.5", 1.5, 60),
        ("--stop-on-hang", True, False),
        ("--max-memory 8GB", "8GB", None),
        ("--strict", True, False),
        ("-m", True, False),
    ],
    "watch 7 {}": [_SAVE, *_FILES, ("--duration 1.5", 1.5, None)],
    "report run.json {}": _FILES,
    "pack a.jsonl --out a.arrow {}": [
        ("--out b.arrow", "b.arrow", "a.arrow"),
        ("--key response.items", "response.items", None),
        ("--encoding gbk", "gbk", None),
        ("--compress", True, False),
        ("--skip-bad", True, False),
        ("--workers 3", 3, None),
        ("--quiet", True, False),
    ],
    "leftovers {}": [("--json", True, False), ("--kill", True, False), ("--yes", True, False)],
    "lab {}": [("--no-launch", True, False), ("mine", "mine", "labkit-lessons")],
}


def _parse(line):
    return vars(build_parser(line.split()).parse_args(line.split()))


@pytest.mark.parametrize(
    ("command", "words", "value", "default"),
    [(command, *flag) for command, flags in FLAGS.items() for flag in flags],
)
def test_flag(command, words, value, default):
    # The name under which a flag is stored is private, so look at what giving it changes.
    without, given = _parse(command.format("")), _parse(command.format(words))
    assert (value, default) in [(given[name], without.get(name)) for name in given]
    assert without != given


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("run train.py --strict 3", ["train.py", "--strict", "3"]),
        ("watch 7", 7),
        ("report a.json b.json", ["a.json", "b.json"]),
        ("pack a b --out c", ["a", "b"]),
        ("leftovers 7 8", [7, 8]),
    ],
)
def test_positional_arguments(line, values):
    assert values in _parse(line).values()


@pytest.mark.slow
def test_monitor_magic(own_kernel):
    own_kernel.run("%load_ext labkit")
    own_kernel.run("%%monitor\npass")
    own_kernel.run("%%monitor named --save run.json --label 'my run' --hang-after 1.5 --view time\npass")
    assert own_kernel.run("print(named.outcome)").strip() == "finished"
    assert labkit.load(own_kernel.folder / "run.json").report.label == "my run"
    for view in ("auto", "progress"):
        own_kernel.run(f"%%monitor {view} --view {view}\npass")
        assert own_kernel.run(f"print({view}.outcome)").strip() == "finished"


# Exit codes

LEAK = """
import time
blocks = []
for step in range(150):
    blocks.append(b"x" * (1_000_000 + step))
    time.sleep(0.02)
"""
TOO_LARGE = "import time\nblock = b'x' * 200_000_000\ntime.sleep(120)"
HANG_IN_A_WORKER = """
import time, torch
def collate(batch):
    if batch == [1]:
        time.sleep(120)
for _ in torch.utils.data.DataLoader(
    range(2), num_workers=1, collate_fn=collate, multiprocessing_context="fork"
):
    pass
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "script", "code"),
    [
        pytest.param("--strict", "pass", 0, id="healthy"),
        pytest.param("", LEAK, 0, id="finding"),
        pytest.param("--strict", LEAK, 3, id="strict"),
        pytest.param("--strict", f"{LEAK}raise SystemExit(7)", 7, id="the job's own"),
        pytest.param("", "import signal\nsignal.raise_signal(15)", 128 + signal.SIGTERM, id="killed"),
        pytest.param("--max-memory 100MB", TOO_LARGE, 137, id="over budget"),
        pytest.param("--hang-after 1 --stop-on-hang", HANG_IN_A_WORKER, 137, id="hung"),
    ],
)
def test_exit_code_of_run(shell, flags, script, code):
    shell.script(script)
    result = shell.run("run", *flags.split(), "train.py")
    assert result.returncode == code, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "check",
        "lab --no-launch",
        "pack a.jsonl --out a.arrow",
        "report {fixtures}/run-1.json",
        "watch {pid} --duration 0.5",
    ],
)
def test_command_that_succeeds_exits_with_0(shell, line):
    shell.script('{"id": 0}\n{"id": 1}\n', "a.jsonl")
    result = shell.run(*(word.format(fixtures=FIXTURES, pid=os.getpid()) for word in line.split()))
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "nonsense",
        "run missing.py",
        "report missing.json",
        "watch nonsense",
        "pack missing.jsonl --out a.arrow",
        "leftovers nonsense",
        "lab --no-launch --nonsense",
        "check --nonsense",
    ],
)
def test_wrong_request_gets_one_line_and_exits_with_2(shell, line):
    result = shell.run(*line.split())
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
