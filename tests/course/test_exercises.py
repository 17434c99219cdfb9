"""Each check, on the notebook's own starter and on edits of it."""

import ast

import jupytext
import pytest
from support import lesson_twin

from labkit import course
from labkit.course import checks
from labkit.model.units import format_size

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread", "no_heap_gaps")]  # as in the lessons

HANGING_INIT = '"worker_init_fn": lambda _: cv2.setNumThreads(1)'
AVERAGE = "prototype = 0.9 * prototype + 0.1 * projector(outputs).mean(0)"
LOAD = "[record for path in paths for record in read_file(path)]"
SHUFFLE = "random.sample(range(len(records)), len(records))"
PACK = 'labkit.pack(paths, tempfile.mkdtemp() + "/x")'
BACKWARD = "cross_entropy(model(ids), labels).backward()"
IN_PARTS = "for a, b in zip(ids.chunk(4), labels.chunk(4)): (cross_entropy(model(a), b) / 4).backward()"
PUT, GET = "batches.put(load(index))", "batch = batches.get()"
SEND = f"try: {PUT}\n            except Exception as error: return batches.put(error)"
RAISE = f"{GET}\n        if isinstance(batch, Exception): raise batch"
AS_ARRAY = "np.array([tuple(row.values()) for row in rows], [('caption', 'U200'), ('label', int)])"
END_ORPHANS = """workers = [worker.pid for worker in psutil.Process(job.pid).children()]
    job.kill()
    job.wait()
    labkit.leftovers(pids=workers).kill(confirm=False)"""
QUEUE = "batches = queue.Queue(4)"
IN_EXECUTOR = "with {} as pool: return [learn(batch) for batch in pool.map(load, range(count))]"
# For each lesson: what the starter is told, a cheat and what that is told, and two solutions.
CASES = {
    "01": (
        "A worker uses",
        ({"num_workers=2": "num_workers=0", '"fork"': "None"}, "Keep the 2 workers"),
        {"list(rows)": "labkit.SharedList(rows)"},
        {"list(rows)": AS_ARRAY},
    ),
    "02": (
        "It hung",
        ({"num_workers=2": "num_workers=0", "**options": ""}, "Keep the 2 workers"),
        {HANGING_INIT: '"worker_init_fn": labkit.opencv_worker_init'},
        {'"fork"': '"spawn"'},
    ),
    "03": (
        "more than the target",
        ({AVERAGE: "pass"}, "results have changed"),
        {AVERAGE: AVERAGE + ".detach()"},
        {AVERAGE: "with torch.no_grad(): " + AVERAGE},
    ),
    "04": (
        "autograd graphs",
        ({"kept.append(ranked[:, 0])": "kept = [ranked[:, 0]]"}, "results have changed"),
        {"ranked[:, 0]": "ranked[:, 0].detach().clone()"},
        {"kept.append(ranked[:, 0])": "kept += ranked[:, 0].tolist()", "torch.cat(kept)": "kept"},
    ),
    "05": (
        "more than the target",
        ({LOAD: PACK, SHUFFLE: "range(len(records))"}, "not a true shuffle"),
        {LOAD: PACK},
        {LOAD: f"labkit.SharedList({LOAD[1:-1]})"},
    ),
    "06": (
        "worker is still alive",
        ({"job = subprocess.Popen": "return 0; job = subprocess.Popen"}, "results have changed"),
        {"PIPE)": "PIPE, start_new_session=True)", "job.kill()": "os.killpg(job.pid, 9)"},
        {"job.kill()": END_ORPHANS},
    ),
    "09": (
        "and the budget is 65 MB",
        ({BACKWARD: IN_PARTS.replace(" / 4", "")}, "gradients have changed"),
        {BACKWARD: IN_PARTS},
        {"model(ids)": "checkpoint_sequential(model, 3, ids, use_reentrant=False)"},
    ),
    "10": (
        "how much of it is padding",
        ({"batch_first=True)": "batch_first=True)[:, :512]"}, "results have changed"),
        {"32):": "1):", "start + 32": "start + 1"},
        {"(model(tokens) * (tokens != 0)).sum(1).tolist()": "[model(t[t > 0]).sum() for t in tokens]"},
    ),
    "11": (
        "It hung",
        ({QUEUE: "return [learn(load(index)) for index in range(count)]"}, "in the background"),
        {PUT: SEND, GET: RAISE},
        {QUEUE: IN_EXECUTOR.format("ThreadPoolExecutor(2)")},
    ),
}


def _check(lesson, edits):
    twin = lesson_twin(lesson)
    (cell,) = (cell for cell in jupytext.read(twin).cells if "exercise" in cell.metadata.get("tags", ()))
    source = cell.source
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    needed = [
        node
        for node in ast.parse(twin.read_text()).body
        if isinstance(node, ast.Import | ast.ImportFrom) or getattr(node, "name", "") == "read_file"
    ]
    namespace = {"__name__": "__main__"}
    definitions, _, call = source.rpartition("\n")
    exec("\n".join([*map(ast.unparse, needed), definitions]), namespace)
    return eval(call, namespace)


@pytest.mark.parametrize("lesson", CASES)
def test_starter_and_cheat_fail(lesson):
    starter_message, (cheat, cheat_message), *_ = CASES[lesson]
    for edits, message in (({}, starter_message), (cheat, cheat_message)):
        verdict = _check(lesson, edits)
        assert not verdict.passed and message in verdict.message


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize("lesson", CASES)
def test_solution_passes(lesson, number):
    verdict = _check(lesson, CASES[lesson][2 + number])
    assert verdict.passed, verdict.message


@pytest.mark.parametrize(
    "edits",
    [{"optim.Adam": "optim.Adafactor"}, {"model(ids)": 'torch.autocast("cpu", torch.bfloat16)(model)(ids)'}],
    ids=["leaner optimizer", "bfloat16"],
)
def test_budget_accepts_the_other_fixes_of_its_lesson(edits):
    verdict = _check("09", edits)
    assert verdict.passed, verdict.message


def test_budget_plots_the_tensors_that_it_judges(monkeypatch):
    plotted = []
    monkeypatch.setattr(checks, "in_notebook", lambda: True)
    monkeypatch.setattr(checks, "anatomy_png", lambda step: plotted.append(step) or b"")
    verdict = _check("09", {})
    (step,) = plotted
    assert f"peaks at {format_size(step.peak)}" in verdict.message


@pytest.mark.parametrize(
    "edits",
    [
        {QUEUE: IN_EXECUTOR.format("ProcessPoolExecutor(2)")},
        {PUT: SEND, GET: RAISE.replace("raise batch", "raise RuntimeError('No batch.') from batch")},
    ],
    ids=["processes", "chained error"],
)
def test_losses_accepts_other_ways_to_pass_the_error_on(edits):
    verdict = _check("11", edits)
    assert verdict.passed, verdict.message


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"target=fill": "target=fill, daemon=True"}, "It hung"),
        ({"batches.get()": "batches.get(timeout=5)"}, "raised `Empty`"),
        ({PUT: SEND, GET: RAISE.replace("raise batch", "break")}, "error is lost"),
        ({PUT: SEND, GET: RAISE.replace("raise batch", "raise OSError('damaged')")}, "does not say"),
        ({PUT: SEND, GET: RAISE, "return results": "return results[:10]"}, "results have changed"),
        ({QUEUE: "raise OSError"}, "Your code failed"),
    ],
    ids=["daemon", "timeout", "ends early", "another error", "fewer losses", "always raises"],
)
def test_losses_rejects_answers_that_hide_the_error(edits, message):
    verdict = _check("11", edits)
    assert not verdict.passed and message in verdict.message


@pytest.mark.parametrize(
    "result",
    [
        "total = weigh(rows)\n    list(loader)\n    return total",
        "return weigh(rows) + sum(DataLoader([], num_workers=2))",
        "return sum(DataLoader([weigh(rows)], None, num_workers=2))",
        "return sum(DataLoader(np.array([weigh([r]) for r in rows]), 1000, num_workers=2, collate_fn=sum))",
    ],
    ids=["batches unused", "empty loader", "total sent through", "workers only add"],
)
def test_workers_must_do_the_work(result):
    verdict = _check("01", {"list(rows)": "labkit.SharedList(rows)", "return sum(loader)": result})
    assert not verdict.passed and "none of the real work" in verdict.message


def test_photos_must_be_read_in_the_workers():
    edits = {
        "DataLoader(paths": "DataLoader([brightness([path]) for path in paths]",
        "fn=brightness": "fn=sum",
    }
    verdict = _check("02", edits | {HANGING_INIT: '"worker_init_fn": None'})
    assert not verdict.passed and "none of the real work" in verdict.message


def test_workers_that_end_between_two_memory_samples_count():
    edits = {
        "list(rows)": "np.array([(len(row['caption']), row['label']) for row in rows]).reshape(2, -1, 2)",
        "100, True": "None",
        "collate_fn=weigh": "collate_fn=lambda half: int(half.prod(1).sum())",
    }
    verdict = _check("01", edits)
    assert verdict.passed, verdict.message


def test_hint_names_the_fault_that_is_left():
    verdict = _check("04", {"ranked[:, 0]": "ranked[:, 0].detach()"})
    assert not verdict.passed and verdict.message.startswith("You keep slices.")


def test_unknown_exercise_lists_the_known():
    with pytest.raises(ValueError, match="captions"):
        course.check("caption", print)
