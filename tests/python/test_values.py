"""What the module computes."""

import pytest
import torch
from problems import assert_matches_reference, assert_same_bits, by_row, counting, draw, ints

from densetbe import Tables
from densetbe.torch import DenseTBE, PoolingMode

HALF = {"weights_precision": torch.float16}
MEAN = {"pooling_mode": PoolingMode.MEAN}


@pytest.mark.parametrize("seed", range(120))
def test_random_problems_match_fp64(device, seed):
    problem = draw(seed)
    assert_matches_reference(problem, problem.run(problem.module(device), device))


@pytest.mark.parametrize("seed", range(40))
def test_every_device_gives_the_bits_of_numpy_tables(device, seed):
    problem = draw(seed)
    problem.output_dtype = torch.float32
    tables = Tables.from_arrays(
        [table.float().cpu() for table in problem.module(device).split_embedding_weights()],
        str(problem.weights.dtype).removeprefix("torch."),
        feature_table_map=problem.table_of,
        pooling=problem.pooling,
        padding_idx=problem.padding,
    )
    inputs = problem.indices, problem.offsets, problem.scales
    output = tables.lookup(*inputs, batch_size_per_feature_per_rank=problem.sizes)
    assert_same_bits([torch.from_numpy(output)], problem.run(problem.module(device), device)[:1])


@pytest.mark.parametrize(
    ("options", "ids", "offsets", "scales", "output", "of_rows", "of_scales"),
    [
        (HALF, [0, 1], [0, 2], [1, 3], [7], [1, 3, 0, 0], [4, 8]),
        (HALF | MEAN, [0, 1], [0, 2], [1, 3], [3.5], [0.5, 1.5, 0, 0], [2, 4]),
        ({}, [0, 1, 2, 99], [0, 1, 2], None, [1, 2], [1, 1, 0, 0], None),
        (MEAN, [0, 1], [0, 0, 2, 2, 2], None, [0, 1.5, 0, 0], [0.5, 0.5, 0, 0], None),
        ({}, [], [0, 0, 0], [], [0, 0], [0, 0, 0, 0], []),
        ({}, [0, 1], [0], [1, 1], [], [0, 0, 0, 0], [0, 0]),
        (MEAN | {"padding_idx": [0]}, [0, 1, 0, 0], [0, 2, 4], None, [2, 0], [0, 1, 0, 0], None),
        ({"padding_idx": [-1]}, [3, 1], [0, 2], [1, 1], [2], [0, 1, 0, 0], [0, 8]),
        (
            {"pooling_mode": PoolingMode.NONE},
            [0, 1, 2],
            [0, 3],
            None,
            [1, 2, 3],
            [1, 1, 1, 0],
            None,
        ),
    ],
)
def test_known_values(device, options, ids, offsets, scales, output, of_rows, of_scales):
    module = counting(device, **options)
    if scales is not None:
        scales = torch.tensor(scales, dtype=torch.float32, device=device, requires_grad=True)
    pooled = module(*ints(device, ids, offsets), scales)
    pooled.sum().backward()
    assert by_row(pooled) == output
    assert by_row(module.weights.grad) == of_rows
    assert scales is None or scales.grad.tolist() == of_scales


@pytest.mark.parametrize(("dtype", "expected"), [(torch.float16, 5000), (torch.bfloat16, 4992)])
def test_a_hot_row_sums_in_fp32(device, dtype, expected):
    module = counting(device, weights_precision=dtype)
    module(*ints(device, [0] * 5000, range(5001))).sum().backward()
    assert by_row(module.weights.grad) == [expected, 0, 0, 0]


def test_partial_sums_may_leave_the_range_of_fp16(device):
    module = counting(device, output_dtype=torch.float16, **HALF)
    upstream = torch.tensor([4e4, 4e4, -4e4, -4e4], dtype=torch.float16, device=device)
    module(*ints(device, [0] * 4, range(5))).backward(upstream[:, None].expand(4, 4))
    assert by_row(module.weights.grad) == [0, 0, 0, 0]

    module = counting(device, output_dtype=torch.float16, **HALF, **MEAN)
    module.init_embedding_weights_uniform(1000, 1000)
    assert by_row(module(*ints(device, [0] * 100, [0, 100]))) == [1000]


def test_variable_batch_output_goes_by_rank_then_feature(device):
    module = counting(device, [(9, 1), (9, 2)])
    ids, offsets = ints(device, [0, 1, 2, 3, 4], range(6))
    output = module(ids, offsets, batch_size_per_feature_per_rank=[[2, 1], [1, 1]])
    assert output.tolist() == [1, 2, 4, 4, 3, 5, 5]


def test_tables_of_no_rows(device):
    module = DenseTBE([(0, 3)], device=device)
    output = module(*ints(device, [], [0, 0]))
    output.sum().backward()
    assert output.tolist() == [[0, 0, 0]]
    assert module.weights.grad.shape == (0,)


def test_large_tables_and_their_gradient_outlive_the_module(device):
    module = counting(device, [(150_000, 8)])
    module(*ints(device, [149_999, 7, 7], [0, 3])).sum().backward()
    weights, gradient = module.weights.detach()[-8:], module.weights.grad.view(-1, 8)
    del module
    assert by_row(weights, 8) == [150_000]
    assert (gradient.sum(), gradient[7, 0], gradient[-1, -1]) == (24, 2, 1)


def spread(tensor):
    """The same values as a view that starts one element in, and takes every third."""
    wide = tensor.new_zeros(*tensor.shape[:-1], 3 * tensor.shape[-1] + 1)
    return wide[..., 1::3].copy_(tensor)


@pytest.mark.parametrize(
    "arrange",
    [
        spread,
        lambda t: torch.cat([t[..., :1], t, t], dim=-1)[..., 1 : 1 + t.shape[-1]],
        lambda t: t.t().contiguous().t(),
        lambda t: (-t)._neg_view() if t.is_floating_point() else t,
    ],
    ids=["strided", "offset", "transposed", "lazily negated"],
)
def test_views_give_the_same_bits(device, arrange):
    module = DenseTBE([(9, 5), (7, 16)], device=device, **HALF)
    ids, offsets = ints(device, [3, 8, 0, 1, 6, 6, 2], [0, 1, 3, 3, 4, 6, 7])
    scales, upstream = torch.randn(7, device=device), torch.randn(3, 21, device=device)

    def run(change):
        weights, own = (change(t.detach()).requires_grad_() for t in (module.weights, scales))
        inputs = change(ids), change(offsets), own
        output = torch.func.functional_call(module, {"weights": weights}, inputs)
        return output, *torch.autograd.grad(output, (weights, own), change(upstream))

    assert_same_bits(run(arrange), run(torch.clone))


def test_expanded_tensors(device):
    module = counting(device)
    scale = torch.tensor(2.0, dtype=torch.float64, device=device, requires_grad=True)
    ids, offsets = ints(device, 1, [0, 1, 3])
    output = module(ids.expand(3), offsets, scale.expand(3))
    output.backward(torch.ones(4, device=device).expand(2, 4))
    assert (by_row(output), by_row(module.weights.grad)) == ([4, 8], [0, 6, 0, 0])
    assert scale.grad == 24
