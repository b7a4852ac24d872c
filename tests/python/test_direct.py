"""A CPU forward with no gradient skips the operator, and nobody can tell but by its speed."""

import pytest
import torch
from problems import assert_same_bits
from torch.utils._python_dispatch import TorchDispatchMode

from densetbe.torch import DenseTBE, _direct, _passes

IDS = torch.tensor([3, 17, 42, 7, 0, 9])
OFFSETS = torch.tensor([0, 2, 3, 3, 6])
SCALES = torch.tensor([0.5, -2, 3, 1, 0.25, 7])
DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def make(**options):
    return DenseTBE([(100, 20), (10, 3)], use_cpu=True, **options)


def strided(tensor):
    return tensor.repeat_interleave(2)[::2]


@pytest.mark.skipif(_direct._describe is None, reason="this PyTorch lacks DLPack's exchange API")
@pytest.mark.parametrize("output_dtype", DTYPES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_it_is_taken_and_gives_the_operators_bits(dtype, output_dtype, monkeypatch):
    module = make(weights_precision=dtype, output_dtype=output_dtype)
    batches = [(IDS, OFFSETS), (IDS.int(), OFFSETS, SCALES), (IDS, OFFSETS.int(), SCALES)]
    expected = [module(*batch).detach() for batch in batches]
    monkeypatch.setattr(_passes, "output_shape", None)  # the operator would now fail
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_same_bits([module(*batch) for batch in batches], expected)


@pytest.mark.parametrize(
    "batch",
    [
        (strided(IDS), OFFSETS, SCALES),
        (IDS, strided(OFFSETS), SCALES),
        (IDS, OFFSETS, strided(SCALES)),
        (IDS, OFFSETS, SCALES[:1].expand(6)),
        (IDS, OFFSETS, SCALES.double()),
        (IDS, OFFSETS, SCALES.bfloat16()),
        (IDS, OFFSETS, torch._neg_view(SCALES)),
        (torch._neg_view(-IDS), OFFSETS),
        (IDS, torch._neg_view(-OFFSETS)),
        (IDS.repeat(2)[6:], OFFSETS.repeat(2)[5:], SCALES.repeat(2)[6:]),
        (IDS[:0], OFFSETS * 0),
        (IDS[:0], OFFSETS[:1]),
    ],
)
def test_unusual_tensors_give_the_same_bits(batch):
    module = make()
    expected = module(*batch).detach()
    with torch.no_grad():
        assert_same_bits([module(*batch)], [expected])


@pytest.mark.parametrize(
    "batch",
    [
        (IDS + 1, OFFSETS),
        (IDS.float(), OFFSETS),
        (IDS.short(), OFFSETS),
        (IDS.to(torch.uint32), OFFSETS),
        (IDS.view(2, 3), OFFSETS),
        (IDS.to("meta"), OFFSETS),
        (IDS.tolist(), OFFSETS),
        (IDS, OFFSETS[:-1]),
        (IDS, OFFSETS.flip(0)),
        (IDS, OFFSETS * 2),
        (IDS, OFFSETS, SCALES[:-1]),
    ],
)
def test_bad_input_gets_the_operators_error(batch):
    module = make()
    with pytest.raises((IndexError, TypeError, ValueError, RuntimeError)) as recorded:
        module(*batch)
    with torch.no_grad(), pytest.raises(recorded.type) as direct:
        module(*batch)
    assert str(direct.value) == str(recorded.value)


def test_negated_tables_are_read_as_such():
    module = make().requires_grad_(False)
    expected = -module(IDS, OFFSETS)
    negated = {"weights": torch._neg_view(module.weights)}
    assert torch.func.functional_call(module, negated, (IDS, OFFSETS)).equal(expected)


def test_a_pytorch_without_a_private_name_takes_the_operator(monkeypatch):
    module = make().requires_grad_(False)
    expected = module(IDS, OFFSETS)
    monkeypatch.setattr(_direct, "_C", object())
    assert_same_bits([module(IDS, OFFSETS)], [expected])


def test_frozen_tables_still_give_the_sample_weights_a_gradient():
    scales = SCALES.clone().requires_grad_()
    make().requires_grad_(False)(IDS, OFFSETS, scales).sum().backward()
    assert scales.grad.count_nonzero() == len(scales)


def test_modes_and_the_profiler_see_the_operator():
    seen = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function.name())
            return function(*args, **kwargs or {})

    module = make()
    with torch.no_grad(), Spy():
        module(IDS, OFFSETS)
    with torch.no_grad(), torch.profiler.profile() as profile:
        module(IDS, OFFSETS)
    for names in (seen, [event.name for event in profile.events()]):
        assert any(name.startswith("densetbe::") for name in names)
