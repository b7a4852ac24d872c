"""torch's threads, the GIL, and callers on many threads."""

import ctypes
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from problems import assert_same_bits, draw

from densetbe.torch import DenseTBE
from densetbe.torch._passes import devices


@pytest.fixture(autouse=True)
def restore_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def large():
    module = DenseTBE([(5000, 64)] * 4, weights_precision=torch.float16, use_cpu=True)
    ids = torch.randint(5000, (2**20,))
    return module, ids, torch.arange(0, len(ids) + 1, 64)


def test_any_number_of_threads_gives_the_same_bits(large):
    module, *batch = large
    results = []
    for count in (1, 2, 5):
        torch.set_num_threads(count)
        output = module(*batch)
        results.append([output, *torch.autograd.grad(output, module.weights, output.detach())])
        assert_same_bits(results[0], results[-1])


def test_work_is_shared_with_the_threads_of_torch_alone(large, route):
    module, *batch = large
    torch.set_num_threads(3)
    torch.zeros(2**22).add_(1)  # starts them
    threads = set(Path("/proc/self/task").iterdir())
    context = devices.cpu.forward_context
    own = context["parallel_for_user"]
    asked = []

    # Stands between the library and torch, and passes each call on.
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 2)
    spy = signature(lambda *call: (asked.append(call[1]), signature(own)(*call))[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(context, "parallel_for_user", ctypes.cast(spy, ctypes.c_void_p).value)
        module(*batch)
        assert set(asked) == {3}
        asked.clear()
        torch.set_num_threads(1)
        module(*batch)
        assert not asked
    assert set(Path("/proc/self/task").iterdir()) <= threads


def test_the_gil_is_released_in_the_library(large, route):
    """With switching off, this thread runs only where the other gives the GIL up."""
    module, *batch = large
    torch.set_num_threads(1)
    seen_in_call = threading.Event()

    call = "function(layout=" if route == "operator" else "shortcut.forward("

    def look_up():
        for _ in range(200):
            if not seen_in_call.is_set():
                module(*batch)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=look_up)
        worker.start()
        while worker.is_alive():
            frame = sys._current_frames().get(worker.ident)
            source = frame and Path(frame.f_code.co_filename).read_text().splitlines()
            if source and call in source[frame.f_lineno - 1]:
                seen_in_call.set()
            time.sleep(0.001)
    finally:
        sys.setswitchinterval(interval)
    assert seen_in_call.is_set()


def test_many_callers_at_once(device):
    problems = [draw(seed) for seed in range(6)]

    def run(problem):
        return problem.run(problem.module(device), device)

    expected = list(map(run, problems))
    with ThreadPoolExecutor(4) as pool:
        for result, own in zip(pool.map(run, problems * 3), expected * 3, strict=True):
            assert_same_bits(result, own)
