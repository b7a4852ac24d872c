"""The usual eager forward skips the operator, and nobody can tell but by its speed."""

import contextlib
import sys
from functools import partial

import pytest
import torch
from problems import assert_same_bits, draw
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from densetbe.torch import DenseTBE, check_faults
from densetbe.torch._passes import operators, shortcut

IDS = torch.tensor([3, 17, 42, 7, 0, 9])
OFFSETS = torch.tensor([0, 2, 3, 3, 6])
SCALES = torch.tensor([0.5, -2, 3, 1, 0.25, 7])
DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def make(**options):
    return DenseTBE([(100, 20), (10, 3)], use_cpu=True, **options)


def strided(tensor):
    return tensor.repeat_interleave(2)[::2]


def by_operator(module, *batch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shortcut, "forward", lambda *_: None)
        return module(*batch)


def with_gradients(call, module, batch):
    scales = [tensor.clone().requires_grad_() for tensor in batch[2:]]
    output = call(*batch[:2], *scales)
    return output, *torch.autograd.grad(output, (module.weights, *scales), output.detach())


def assert_taken_with_the_operators_bits(module, batches):
    for batch in batches:
        expected = with_gradients(partial(by_operator, module), module, batch)
        skipped_ids = check_faults()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(operators, "lookup", lambda *_: pytest.fail("the operator was called"))
            assert_same_bits(with_gradients(module, module, batch), expected)
            for mode in (torch.no_grad, torch.inference_mode):
                with mode():
                    assert_same_bits([module(*batch)], expected[:1])
        assert check_faults() == 3 * skipped_ids
    return skipped_ids


@pytest.mark.parametrize("output_dtype", DTYPES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_it_takes_every_type(device, dtype, output_dtype):
    module = make(weights_precision=dtype, output_dtype=output_dtype).to(device)
    ids, offsets, scales = (tensor.to(device) for tensor in (IDS, OFFSETS, SCALES))
    batches = [(ids, offsets), (ids.int(), offsets, scales), (ids, offsets.int(), scales)]
    assert_taken_with_the_operators_bits(module, batches)


@pytest.mark.parametrize(
    "problem",
    [p for p in map(draw, range(60)) if not p.sizes and len(p.offsets) > 1 < len(p.indices)],
)
def test_it_takes_random_problems(device, problem):
    tensors = problem.indices, problem.offsets, problem.scales
    batch = [tensor.to(device) for tensor in tensors if tensor is not None]
    assert_taken_with_the_operators_bits(problem.module(device), [batch])


def test_it_takes_an_output_of_many_megabytes(device):
    module = DenseTBE([(9, 1024)], device=device)
    offsets = torch.arange(601, device=device)
    assert_taken_with_the_operators_bits(module, [(offsets[1:] % 9, offsets)])


def test_it_counts_skipped_ids(device):
    module = make(on_bad_index="skip").to(device)
    batch = (IDS + 3).to(device), OFFSETS.to(device)
    assert assert_taken_with_the_operators_bits(module, [batch]) == 2


def test_it_follows_changes_to_the_module():
    module = make()
    for change in (module.half, module.bfloat16, lambda: setattr(module, "output_dtype", 1)):
        change()
        assert_taken_with_the_operators_bits(module, [(IDS, OFFSETS)])
    module.weights.data = module.weights.data[:-1]
    with torch.no_grad(), pytest.raises(ValueError, match="weights has 2029 elements"):
        module(IDS, OFFSETS)


def test_it_leaks_no_reference():
    module = make().requires_grad_(False)
    watched = module.weights, IDS, OFFSETS, SCALES, torch.float32, torch.int64, module._spec_text
    watched += (shortcut._find_plan(module._spec_text, 0, False, 0, -1),)
    counts = []
    for _ in range(3):
        output = module(IDS, OFFSETS, SCALES)
        module(strided(IDS), OFFSETS, SCALES)
        with contextlib.suppress(IndexError):
            module(IDS + 1, OFFSETS, SCALES)
        counts.append([sys.getrefcount(each) for each in (output, *watched)])
    assert counts[1] == counts[2]
    plain = torch.empty(0)
    assert sys.getrefcount(output) == sys.getrefcount(plain)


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
    expected = by_operator(module, *batch)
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
        (IDS.to_sparse(), OFFSETS),
        (IDS, OFFSETS[:0]),
        (IDS, OFFSETS[-1]),
        (IDS, OFFSETS, SCALES.to("meta")),
        (IDS, OFFSETS[:-1]),
        (IDS, OFFSETS.flip(0)),
        (IDS, OFFSETS * 2),
        (IDS, OFFSETS, SCALES[:-1]),
    ],
)
def test_bad_input_gets_the_operators_error(batch):
    module = make()
    with pytest.raises((IndexError, TypeError, ValueError, RuntimeError)) as recorded:
        by_operator(module, *batch)
    with torch.no_grad(), pytest.raises(recorded.type) as direct:
        module(*batch)
    assert str(direct.value) == str(recorded.value)


def test_negated_tables_are_read_as_such():
    module = make().requires_grad_(False)
    expected = -module(IDS, OFFSETS)
    negated = {"weights": torch._neg_view(module.weights)}
    assert torch.func.functional_call(module, negated, (IDS, OFFSETS)).equal(expected)


@pytest.mark.parametrize("records", [False, True])
def test_it_reads_what_stands_in_for_the_weights(records):
    ones = torch.ones(2030, requires_grad=True)
    shadowed, masked = make(), make()
    vars(shadowed)["weights"] = ones
    masked.__class__ = type("Masked", (DenseTBE,), {"weights": property(lambda _: ones)})
    with torch.set_grad_enabled(records):
        for module in (shadowed, masked):
            assert module(IDS, OFFSETS).sum() == 3 * 20 + 3 * 3


def test_a_wrong_feature_requires_grad_is_refused_without_values_too():
    meta = [tensor.to("meta") for tensor in (IDS, OFFSETS, SCALES, torch.ones(7))]
    with pytest.raises(ValueError, match=r"must have the shape \(2,\)"):
        make().to("meta")(*meta)


def test_its_output_can_be_edited_in_place():
    module = make()
    gradients = [
        torch.autograd.grad(call(IDS, OFFSETS).relu_().sum(), module.weights)
        for call in (module, partial(by_operator, module))
    ]
    assert_same_bits(*gradients)


def test_frozen_tables_still_give_the_sample_weights_a_gradient():
    scales = SCALES.clone().requires_grad_()
    make().requires_grad_(False)(IDS, OFFSETS, scales).sum().backward()
    assert scales.grad.count_nonzero() == len(scales)


def test_modes_and_the_profiler_see_the_operator():
    seen = {TorchDispatchMode: [], TorchFunctionMode: []}

    class DispatchSpy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen[TorchDispatchMode].append(function)
            return function(*args, **kwargs or {})

    class FunctionSpy(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen[TorchFunctionMode].append(function)
            return function(*args, **kwargs or {})

    module = make().requires_grad_(False)
    for spy in (DispatchSpy(), FunctionSpy()):
        with spy:
            module(IDS, OFFSETS)
    assert all(operators.lookup in functions for functions in seen.values())
    with torch.profiler.profile() as profile:
        module(IDS, OFFSETS)
    assert "densetbe::lookup" in [event.name for event in profile.events()]
