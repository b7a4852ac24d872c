"""The steps on NCCL, with a fake PyTorch, and with stand-ins for the tests that they run."""

import os
import shutil

import pytest
from conftest import SOURCE

STEPS = "--only=sharded,sparse_ddp"
FILES = "peers/test_sharded_backend.py", "test_sparse_backend.py"

# GPUS has a digit for each GPU's architecture.
FAKES = {
    "torch/__init__.py": "from . import cuda",
    "torch/cuda.py": """
import os
def device_count(): return len(os.environ["GPUS"])
def get_device_capability(gpu): return os.environ["GPUS"][gpu], 0
""",
    "torch/distributed.py": """
import os
def is_available(): return True
def is_nccl_available(): return "NO_NCCL" not in os.environ
""",
    "numpy.py": "",
    "ranks.py": "on_ranks = None",
    "torchrec.py": "",
    "fbgemm_gpu.py": "",
}
STAND_IN = """
import os, pytest
from backends import BACKEND, RANKS

@pytest.mark.parametrize("case", "ab")
def test_it(case):
    with open(os.environ["FAKE_HOST"] + "/done", "a") as done:
        print("trained", __name__, case, BACKEND, RANKS, file=done)
    assert f"{__name__} {case}" != os.environ.get("FAILS")
"""


@pytest.fixture
def check(host):
    packages, tests = host.root / "packages", host.root / "tree/tests/python"
    files = {packages / name: text for name, text in FAKES.items()}
    for name in FILES:
        assert (SOURCE / "tests/python" / name).is_file()
        files[tests / name] = STAND_IN
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    shutil.copy(SOURCE / "tests/python/backends.py", packages)  # which reads what the check sets

    def run(*arguments, **variables):
        return host.check(*arguments, **{"GPUS": "99", "PYTHONPATH": str(packages)} | variables)

    return run


def trained(call):
    return [line.removeprefix("trained ") for line in call.done if line.startswith("trained")]


def results(call):
    return call.result("sharded"), call.result("sparse_ddp")


@pytest.mark.parametrize(
    ("gpus", "ranks", "words"),
    [
        ("9", 1, "On 1 rank of NCCL, so nothing passes between GPUs"),
        ("9999", 3, "On 3 ranks of NCCL"),
        ("9989", 2, "On 2 ranks of NCCL"),
    ],
)
def test_each_gpu_that_the_build_fits_gets_a_rank(check, gpus, ranks, words):
    call = check("--only=sharded", GPUS=gpus)
    assert call.result("sharded") == "passed"
    assert trained(call) == [f"test_sharded_backend {case} nccl {ranks}" for case in "ab"]
    assert words in call.report


@pytest.mark.parametrize(
    ("variables", "reason"), [({"NO_NCCL": "1"}, "has no NCCL"), ({"GPUS": ""}, "finds no GPU")]
)
def test_without_nccl_or_a_gpu_both_are_skipped(check, variables, reason):
    call = check(STEPS, **variables)
    assert (call.status, results(call), trained(call)) == (0, ("skipped", "skipped"), [])
    assert reason in call.report


def test_without_torchrec_only_sparse_ddp_runs(check, host):
    hider = host.root / "packages/sitecustomize.py"
    hider.write_text("import sys\nsys.modules['torchrec'] = None\n")
    call = check(STEPS)
    assert results(call) == ("skipped", "passed")
    assert "has no torchrec" in call.report
    os.remove(hider)
    assert trained(check(STEPS)) == [f"test_sharded_backend {case} nccl 2" for case in "ab"]


def test_a_result_lasts_until_it_is_retried_or_the_gpus_change(check):
    step = "--only=sparse_ddp"
    assert check(step, FAILS="test_sparse_backend b").result("sparse_ddp") == "FAILED"
    again = check(step)
    assert (again.status, again.done) == (1, [])
    assert "On 2 ranks of NCCL" in again.report
    assert trained(check(step, "--retry")) == ["test_sparse_backend b nccl 2"]
    fewer = check(step, CUDA_VISIBLE_DEVICES="0", GPUS="9")
    assert trained(fewer) == [f"test_sparse_backend {case} nccl 1" for case in "ab"]


def test_a_rehearsal_runs_on_gloo_and_can_fail_but_never_pass(check):
    call = check(STEPS, "--emulated", FAILS="test_sparse_backend b")
    assert results(call) == ("skipped", "FAILED")
    assert [line.split()[2:] for line in trained(call)] == [["gloo", "2"]] * 4
    assert "on 2 ranks of gloo" in call.report
    assert "NCCL needs a GPU" in call.report
