"""Chooses where the tests' tensors live. See docs/testing.md."""

from pathlib import Path

import pytest
import torch
from emulation import emulate_a_gpu

import densetbe.torch
from densetbe import _native
from densetbe.torch._passes import shortcut

# Compiled graphs are cached by their nodes, and would hide a change to the operators' autograd.
torch.compiler.config.force_disable_caches = True


def pytest_addoption(parser):
    parser.addoption("--device", choices=("cpu", "cuda", "emulated"), default="cpu")
    parser.addoption(
        "--build", type=Path, help="the test build, for the tests that run its programs"
    )


def pytest_configure(config):
    if config.getoption("device") == "emulated":
        emulate_a_gpu()
    if config.getoption("device") == "cuda" and not torch.cuda.is_available():
        raise pytest.UsageError("--device cuda: PyTorch finds no GPU")


def pytest_report_header(config):
    return f"torch {torch.__version__}, {config.getoption('device')}, {densetbe.__file__}"


def pytest_collection_modifyitems(config, items):
    """Only the tests that ask for the device run on another than the CPU."""
    if config.getoption("device") != "cpu":
        items[:] = [item for item in items if "device" in item.fixturenames]


@pytest.fixture
def device(request):
    torch.manual_seed(0)
    yield "cuda" if request.config.getoption("device") == "cuda" else "cpu"
    densetbe.torch.check_faults()  # no test leaves a fault or a count for the next


@pytest.fixture
def defers_errors(request, device):
    return request.config.getoption("device") != "cpu"


@pytest.fixture(params=["operator", "short cut"])
def route(request, monkeypatch):
    """Each way to a forward. Plans are made afresh, as they hold what a test may replace."""
    if request.param == "operator":
        monkeypatch.setattr(shortcut, "forward", lambda *_: None)
    shortcut._find_plan.cache_clear()
    yield request.param
    shortcut._find_plan.cache_clear()


@pytest.fixture
def calls(monkeypatch):
    """The names of the library's training calls, in the order in which they are made."""
    names = []

    def noting(name, function):
        return lambda **arguments: (names.append(name), function(**arguments))[1]

    for name in ("backward", "step", "fused_step", "gradient_norms"):
        monkeypatch.setattr(_native, name, noting(name, getattr(_native, name)))
    return names


@pytest.fixture
def build(request):
    return (request.config.getoption("build") or pytest.skip("it needs --build")).resolve()


@pytest.fixture
def path(tmp_path):
    """For a file of tables. It skips the test in a build without files."""
    try:
        densetbe.Tables.load(Path(__file__).parents[1] / "saved/tables_v1.safetensors")
    except RuntimeError as error:
        if "without jansson" not in str(error):
            raise
        pytest.skip(str(error))
    return tmp_path / "modèle.safetensors"
