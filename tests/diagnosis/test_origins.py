"""A fault inside an installed library. Its line there ends in the name of the cause."""

import pytest

pytestmark = pytest.mark.slow

LIBRARY = """\
import torch

class Norm(torch.nn.Module):
    running = 0

    def forward(self, x):
        self.running = 0.9 * self.running + x.tanh().mean()  # retained-graph
        return x

class Explainer:
    def __init__(self, layer):
        self.maps = torch.ones(500_000)
        layer.register_forward_hook(self.keep)  # accumulated-hooks

    def keep(self, *_):
        pass

class Engine:
    def __init__(self):
        self.state = torch.ones(500_000)
        self.handlers = [self]  # reference-cycle

def logged(function):
    results = []
    def wrapper(x):
        results.append(function(x))  # accumulated-tensors
    return wrapper

@logged
def double(x):
    return 2 * x
"""
CALLS = {
    "retained-graph": "net(torch.ones(250_000, 2))",
    "accumulated-hooks": "norms.Explainer(net)",
    "reference-cycle": "norms.Engine()",
    "accumulated-tensors": "norms.double(torch.ones(500_000))",
}


@pytest.mark.parametrize(("cause", "call"), CALLS.items(), ids=CALLS)
def test_finding_has_the_users_call_and_the_librarys_line_and_no_edit(shell, cause, call):
    site = shell.folder / "site-packages"
    (site / "norms-1.2.dist-info").mkdir(parents=True)
    (site / "norms-1.2.dist-info/RECORD").write_text("norms.py,,\n")
    (site / "norms.py").write_text(LIBRARY)
    shell.script(
        "import gc, sys, torch\n"
        f"sys.path.append({str(site)!r})\n"
        "import norms\n"
        "gc.set_threshold(100_000)\n"
        "net = torch.nn.Sequential(torch.nn.Linear(2, 2), norms.Norm())\n"
        "for _ in torch.utils.data.DataLoader(range(450)):\n"
        f"    {call}\n"
    )
    said = shell.run("run", "--json", "report.json", "train.py").stderr
    (finding,) = shell.read_json()["findings"]
    assert (finding["cause"], finding["source"], finding["edit"]) == (cause, call, None)
    origin = finding["origin"]
    assert (origin["package"], origin["version"], origin["file"]) == ("norms", "1.2", "norms.py")
    assert origin["source"].endswith(cause) and origin["source"] in LIBRARY.splitlines()[origin["line"] - 1]
    assert f"norms 1.2, at `norms.py:{origin['line']}`" in said
