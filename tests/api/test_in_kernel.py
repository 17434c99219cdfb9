import pytest
from support import is_alive, wait_until

pytestmark = pytest.mark.slow

STUCK_TRIAL = """
import labkit, pathlib, tempfile, time
from torch.utils.data import DataLoader

class Stuck:
    def __len__(self): return 4
    def __getitem__(self, index):
        tempfile.mkstemp()
        pathlib.Path(f"stuck-{index}").touch()
        time.sleep(600)

labkit.trial(lambda: list(DataLoader(Stuck(), num_workers=2)), hang_after=600)
"""


def _start_stuck_trial(kernel):
    kernel.start(STUCK_TRIAL)
    wait_until(lambda: len(list(kernel.folder.glob("stuck-*"))) == 2)
    assert list(kernel.temporary.glob("labkit-*/*"))
    (server,) = kernel.process.children()
    return server, server.children(recursive=True)


def test_interrupt_leaves_nothing_and_the_next_trial_works(own_kernel):
    _, processes = _start_stuck_trial(own_kernel)
    own_kernel.manager.interrupt_kernel()
    outputs = own_kernel.outputs()
    assert "image/png" in outputs[0][1]["data"]
    assert outputs[-1][1]["ename"] == "KeyboardInterrupt"
    assert len(processes) >= 3
    assert not any(map(is_alive, processes))
    assert not list(own_kernel.temporary.glob("labkit-*"))
    assert own_kernel.run("labkit.trial(lambda: 6 * 7).value").endswith("42")


def test_killed_kernel_leaves_nothing(own_kernel):
    server, processes = _start_stuck_trial(own_kernel)
    own_kernel.process.kill()
    wait_until(lambda: not any(map(is_alive, [server, *processes])))
    assert not list(own_kernel.temporary.glob("labkit-*"))


def test_killed_server_ends_the_trial(own_kernel):
    server, processes = _start_stuck_trial(own_kernel)
    server.kill()
    assert "SIGKILL" in own_kernel.outputs()[-1][1]["data"]["text/plain"]
    wait_until(lambda: not any(map(is_alive, processes)))
    assert not list(own_kernel.temporary.glob("labkit-*"))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_use_a_cells_classes_and_globals(kernel, method):
    text = kernel.run(f"""
import collections
Pair = collections.namedtuple("Pair", "index scaled")
factor = 0

def set_factor(_):
    global factor
    factor = 10

class Items:
    def __len__(self): return 3
    def __getitem__(self, index): return Pair(index, index * factor)

def train():
    loader = DataLoader(Items(), num_workers=1, worker_init_fn=set_factor, persistent_workers=True,
                        multiprocessing_context="{method}")
    print([(type(batch) is Pair, int(batch.scaled)) for batch in loader], factor)

print([worker.worker for worker in labkit.trial(train).trace.samples[-1].workers])
""")
    assert "[(True, 0), (True, 10), (True, 20)] 0" in text
    assert text.endswith("[0]\n")


def test_traceback_shows_the_cells_lines(kernel):
    kernel.run("def divide(by):\n    return 1 / by  # here")
    text = kernel.run("labkit.trial(lambda: divide(0))")
    assert "return 1 / by  # here" in text
    assert "<cell " in text
    assert "ipykernel" not in text


def test_unsendable_variable_is_named(kernel):
    kernel.start("""
import threading
class Logger:
    def __init__(self): self.guard = threading.Lock()
logger = Logger()
def log(): return logger
labkit.trial(lambda: log())
""")
    assert "`logger.guard`" in kernel.outputs()[-1][1]["evalue"]


def test_cell_ends_with_one_static_figure_and_shows_it_again_on_request(kernel):
    for code in ("run = labkit.trial(lambda: None); run", "run"):
        kernel.start(code)
        kinds = [sorted(content["data"]) for _, content in kernel.outputs()]
        assert kinds == [["image/png", "text/plain"], ["text/html", "text/plain"]]


def test_monitor_leaves_the_trial_server_out(kernel):
    kernel.run("labkit.trial(lambda: None)\nwith labkit.monitor() as run: pass")
    assert kernel.run("{len(sample.processes) for sample in run.trace.samples}") == "{1}"


def test_cells_with_one_number_keep_their_own_lines(kernel):
    """A cell that is run without history, as by nbval or `%run`, has the same number as the next."""
    cells = ["def outer():\n    inner()  # first", "def inner():\n    1 / 0  # second", "labkit.trial(outer)"]
    text = kernel.run(f"for cell in {cells}: get_ipython().run_cell(cell)")
    assert "inner()  # first" in text and "1 / 0  # second" in text
