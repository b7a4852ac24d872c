"""What only a GPU does: late errors, streams and graphs."""

import pytest
import torch
from problems import assert_same_bits, by_row, counting, draw, ints

from densetbe.torch import DenseTBE, check_faults
from densetbe.torch._passes import devices


@pytest.fixture
def waits(device, defers_errors, monkeypatch):
    """The package's own waits for the GPU, after its set-up."""
    if not defers_errors:
        pytest.skip("needs a GPU or the emulator")
    counting(device)
    cuda, seen = devices.torch.cuda, []
    synchronize = cuda.synchronize
    monkeypatch.setattr(cuda, "synchronize", lambda on: (seen.append(on), synchronize(on)))
    return seen


@pytest.fixture
def cuda(device):
    if device != "cuda":
        pytest.skip("needs a GPU")
    return device


def finish(device):
    """Lets the work run, as time would."""
    torch.zeros(1, device=device).item()


def test_a_later_call_raises_once(device, waits, route):
    module = counting(device)
    good, bad = ints(device, [1], [0, 1]), ints(device, [9], [0, 1])
    module(*bad)
    assert not waits
    finish(device)
    with pytest.raises(IndexError, match=r"an earlier call on .* had a bad id 9 at position 0"):
        module(*good)
    assert by_row(module(*good)) == [2]
    assert check_faults() == 0


def test_backward_raises_what_the_forward_found(device, waits):
    module = counting(device)
    loss = module(*ints(device, [0, 1], [0, 3])).sum()
    finish(device)
    with pytest.raises(ValueError, match=r"an earlier call .* bad offset 3"):
        loss.backward()
    assert module.weights.grad is None


def test_an_unseen_fault_gives_zero_gradients_and_one_error(device, waits, monkeypatch):
    monkeypatch.setattr(devices.Gpu, "_copy_shows_fault", lambda _: False)  # the GPU is behind
    module = counting(device)
    scales = torch.ones(2, device=device, requires_grad=True)
    module(*ints(device, [1, 9], [0, 2]), scales).sum().backward()
    assert (by_row(module.weights.grad), scales.grad.tolist()) == ([0, 0, 0, 0], [0, 0])
    with pytest.raises(IndexError, match="bad id 9"):
        check_faults()
    assert check_faults() == 0


def test_training_and_skipping_never_wait(device, waits, route):
    module = counting(device, on_bad_index="skip")
    for _ in range(4):
        module(*ints(device, [1, 9], [0, 2])).sum().backward()
        finish(device)
    assert not waits
    assert check_faults() == 4


def test_torch_sees_no_wait(cuda):
    module = counting(cuda, [(4, 4)] * 2)
    ids, offsets, wants = ints(cuda, [0, 1], [0, 1, 2], [0, 1])
    scales = torch.ones(2, device=cuda, requires_grad=True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        module(ids, offsets, scales, wants, [[1], [1]]).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert scales.grad.tolist() == [0, 8]


@pytest.mark.parametrize("seed", range(20))
def test_the_gpu_gives_the_bits_of_the_cpu(cuda, seed):
    problem = draw(seed)
    assert_same_bits(problem.run(problem.module(cuda), cuda), problem.run(problem.module("cpu")))


def test_the_default_device_is_the_gpu(cuda):
    assert DenseTBE([(4, 4)]).weights.is_cuda
    assert by_row(counting("cpu").to(cuda)(*ints(cuda, [2], [0, 1]))) == [3]


def test_work_follows_the_current_stream(cuda, route):
    module = counting(cuda)
    ids, offsets = ints(cuda, [0], [0, 1])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # on another stream, the lookup would overtake the new id
        ids.fill_(2)
        output = module(ids, offsets)
        output.sum().backward()
        assert (by_row(output), by_row(module.weights.grad)) == ([3], [0, 0, 1, 0])


def test_a_captured_step_replays_with_new_ids(cuda):
    module = counting(cuda)
    ids, offsets = ints(cuda, [0, 0], [0, 2])
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        module(ids, offsets).sum().backward()  # loads the kernels
    module.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = module(ids, offsets)
        output.sum().backward()
    ids.copy_(torch.tensor([1, 3]))
    graph.replay()
    assert (by_row(output), by_row(module.weights.grad)) == ([6], [0, 1, 0, 1])
    ids.fill_(4)
    graph.replay()
    with pytest.raises(IndexError, match="bad id 4"):
        check_faults()
