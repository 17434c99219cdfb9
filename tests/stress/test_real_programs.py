"""Real training gives bit-identical results while labkit looks as often as it can."""

import importlib.util
import os
import shutil

import pytest
from harm.harness import HERE, WAYS, ProgramRunner, assert_unharmed
from support import skip_or_fail_in_ci, torchrun_flags

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

# Short, and at full size. Forced looks slow a job several times over, so these make about 30 minutes
# under labkit in all.
STEPS = {
    "with_trainer": (3, 36),
    "with_lightning": (30, 1100),
    "with_inductor": (30, 500),
    "with_ranks": (30, 450),
    "with_threads": (30, 500),
}
NEEDS = {"with_trainer": ("transformers", "accelerate"), "with_lightning": ("lightning",)}
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# The launchers meet outside the folder that is compared.
TORCHRUN = ("-m", "torch.distributed.run", *torchrun_flags(2, meeting="../launchers"))


@pytest.fixture(autouse=True)
def _environment(tmp_path, monkeypatch, loopback_only):
    # Each run traces and generates code anew. They share only the builds of identical C++.
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    monkeypatch.setenv("TORCHINDUCTOR_FX_GRAPH_CACHE", "0")
    monkeypatch.setenv("TORCHINDUCTOR_AUTOGRAD_CACHE", "0")
    monkeypatch.setenv("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")  # they would be left in /tmp


def fetch_model():
    """Beforehand, or the first run would differ from the others. Returns its folder."""
    from huggingface_hub import hf_hub_download

    try:
        for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
            file = hf_hub_download(MODEL, name)
    except Exception as error:
        skip_or_fail_in_ci(f"needs {MODEL} ({error})")
    return os.path.dirname(file)


@pytest.mark.parametrize("name", STEPS)
def test_results_are_bit_identical(name, tmp_path, full_size, capsys):
    if missing := [library for library in NEEDS.get(name, ()) if not importlib.util.find_spec(library)]:
        skip_or_fail_in_ci(f"needs {', '.join(missing)}")
    if name == "with_inductor" and not shutil.which(os.environ.get("CXX", "g++")):
        skip_or_fail_in_ci("needs g++")
    steps = STEPS[name][full_size]
    runner = ProgramRunner(
        tmp_path,
        HERE / f"real/{name}.py",
        steps,
        *([fetch_model()] if name == "with_trainer" else []),
        launcher=TORCHRUN if name == "with_ranks" else (),
        timeout=1500 if full_size else 400,
    )
    ways = WAYS if full_size else ("run",)
    # The plain run is last, so that the C++ compiler is started under labkit.
    results = {way: runner.run(way) for way in (*ways, "plain")}
    with capsys.disabled():
        figures = [f"{way} {result.seconds:.0f} s, {result.looks} looks" for way, result in results.items()]
        print(f"\n{name}, {steps} steps: {'; '.join(figures)}")
    plain = results["plain"]
    assert plain.exit_code == 0 and "weights" in plain.stdout, plain.stderr + plain.messages
    for way in ways:
        assert_unharmed(plain, results[way], looks=20 if full_size else 2)
