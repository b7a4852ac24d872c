"""Each kind of bad input gets its own exception, with the cause, and loses nothing."""

import itertools

import pytest
import torch
from problems import by_row, counting, ints, spare_address_space

from densetbe.torch import DenseTBE, PoolingMode, check_faults, use_in_torchrec


def look_up_and_check(module, *inputs, **named):
    module(*inputs, **named)
    check_faults()


@pytest.mark.parametrize("bad", [4, -1, 2**32])
def test_a_bad_id_is_named(device, bad):
    module = counting(device, [(4, 4), (9, 4)])
    message = rf"bad id {bad} at position 1 \(feature 0, sample 1\): table 0 has rows \[0, 4\)"
    with pytest.raises(IndexError, match=message):
        look_up_and_check(module, *ints(device, [0, bad, 8, 9], range(5)))
    assert by_row(module(*ints(device, [3, 8], range(3)))) == [4, 9]


@pytest.mark.parametrize("policy", ["error", "skip"])
@pytest.mark.parametrize(("offsets", "position"), [([0, 2, 1, 3], 2), ([-1, 2], 0), ([0, 4], 1)])
def test_a_bad_offset_is_named(device, policy, offsets, position):
    module = counting(device, on_bad_index=policy)
    with pytest.raises(ValueError, match=f"bad offset {offsets[position]} at position {position}"):
        look_up_and_check(module, *ints(device, [0, 1, 2], offsets))


def test_backward_checks_again_and_keeps_the_gradient(device):
    module = counting(device)
    ids, offsets = ints(device, [0, 1], [0, 2])
    module(ids, offsets).sum().backward()
    loss = module(ids, offsets).sum()
    ids.data[1] = 77  # behind autograd's back
    with pytest.raises(IndexError, match="bad id 77"):
        loss.backward()
        check_faults()
    assert by_row(module.weights.grad) == [1, 1, 0, 0]


def test_skipped_ids_are_padding_and_count_once(device):
    module = counting(device, pooling_mode=PoolingMode.MEAN, on_bad_index="skip")
    for _ in range(3):
        output = module(*ints(device, [1, 4, -1, 3], [0, 2, 4]))
        output.sum().backward()
    assert (by_row(output), by_row(module.weights.grad)) == ([2, 4], [0, 3, 0, 3])
    assert (check_faults(), check_faults()) == (6, 0)


@pytest.mark.parametrize(
    ("ids", "offsets", "named", "message"),
    [
        ([0, 1], [0, 1, 1, 2], {}, "offsets has 4 entries, and needs 2 features x the batch size"),
        ([0, 1], [], {}, "offsets has 0 entries"),
        ([[0, 1]], [0, 1, 2], {}, r"indices has shape \(1, 2\)"),
        (0, [0, 1, 1], {}, r"indices has shape \(\)"),
        ([0, 1], [[0, 1, 2]], {}, r"offsets has shape \(1, 3\)"),
        ([0, 1], [0, 1, 2], {"per_sample_weights": [1]}, r"per_sample_weights has shape \(1,\)"),
        ([0, 1], [0, 1, 2], {"per_sample_weights": [[1], [1]]}, r"has shape \(2, 1\)"),
        ([0, 1], [0, 1, 2], {"feature_requires_grad": [1]}, r"must have the shape \(2,\)"),
    ],
)
def test_bad_shapes(device, ids, offsets, named, message):
    named = {name: ints(device, values)[0] for name, values in named.items()}
    with pytest.raises(ValueError, match=message):
        counting(device, [(4, 4)] * 2)(*ints(device, ids, offsets), **named)


@pytest.mark.parametrize(
    ("sizes", "pooling", "message"),
    [
        ([[2]], "sum", "a list for each of the 2 features"),
        ([1, 1], "sum", "a list for each of the 2 features"),
        ([[1], [1, 0]], "sum", "a size for each rank"),
        ([[], []], "sum", "a size for each rank"),
        ([[3], [-1]], "sum", "holds -1"),
        ([[2], [1]], "sum", "adds up to 3 bags, so offsets needs 4 entries; it has 3"),
        ([[1], [1]], "none", "a variable batch needs sum, mean or max pooling"),
    ],
)
def test_bad_batch_sizes(device, sizes, pooling, message):
    module = counting(device, [(4, 4)] * 2, pooling_mode=pooling)
    with pytest.raises(ValueError, match=message):
        module(*ints(device, [0, 1], [0, 1, 2]), batch_size_per_feature_per_rank=sizes)


def test_bad_types_and_devices(device):
    module = counting(device)
    ids, offsets = ints(device, [0, 1], [0, 2])
    with pytest.raises(TypeError, match=r"indices is torch\.float32"):
        module(ids.float(), offsets)
    with pytest.raises(TypeError, match="offsets is list, and must be a tensor"):
        module(ids, [0, 2])
    with pytest.raises(TypeError, match="per_sample_weights is list"):
        module(ids, offsets, [1.0, 1.0])
    with pytest.raises(TypeError, match=r"offsets is torch\.int16"):
        module(ids, offsets.short())
    with pytest.raises(ValueError, match=f"indices is on meta, and the tables are on {device}"):
        module(ids.to("meta"), offsets)
    with pytest.raises(ValueError, match="weights has 15 elements, and the tables have 16"):
        torch.func.functional_call(module, {"weights": module.weights[1:]}, (ids, offsets))


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("lengths", "id_type", "scale_type", "error", "message"),
    [
        ((2**31, 2, 0), torch.int32, None, ValueError, "indices has 2147483648 entries, past"),
        ((2**31, 2**30, 0), torch.int64, None, ValueError, "indices has 2147483648 entries, past"),
        ((2**31, 2, 0), torch.int8, None, TypeError, "indices is torch.int8"),
        ((2**31, 2, 2**31), torch.int64, torch.float16, ValueError, "indices has 2147483648"),
        ((1, 2**31 + 1, 0), torch.int32, None, ValueError, "offsets has 2147483649 entries, past"),
        ((1, 2, 2**31), torch.int64, torch.float16, ValueError, "per_sample_weights has 2147"),
        ((1, 2, 2**31), torch.int64, torch.float32, ValueError, "per_sample_weights has 2147"),
    ],
)
def test_a_batch_past_a_limit_is_refused_before_any_copy(
    trains, lengths, id_type, scale_type, error, message
):
    module = counting("cpu").requires_grad_(trains)
    ids, offsets = (torch.zeros(1, dtype=id_type).expand(length) for length in lengths[:2])
    scales = scale_type and torch.ones(1, dtype=scale_type).expand(lengths[2])
    with spare_address_space(2**30), pytest.raises(error, match=message):
        module(ids, offsets, scales)


def test_too_many_tables_features_or_bags_are_refused_before_any_is_read():
    too_many = [None] * (2**20 + 1)
    for build in (
        lambda: DenseTBE(too_many),
        lambda: DenseTBE([(1, 1)], too_many),
        lambda: DenseTBE.from_embedding_bags(too_many),
        lambda: DenseTBE.from_embedding_bags(dict(enumerate(too_many))),
        lambda: DenseTBE.from_embedding_bags(itertools.repeat(None)),
    ):
        with pytest.raises(ValueError, match="past the limit of 1048576"):
            build()


def test_a_second_derivative_is_refused(device):
    module = counting(device)
    scales = torch.ones(2, device=device, requires_grad=True)
    output = module(*ints(device, [0, 1], [0, 2]), scales)
    (first,) = torch.autograd.grad(output.sum(), scales, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        first.sum().backward()


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_derivatives_that_would_be_zero_are_refused(device):
    module = counting(device).requires_grad_(False)
    scales = torch.ones(2, device=device)

    def pool(scales):
        return module(*ints(device, [0, 1], [0, 2]), scales).sum()

    for transform in (torch.func.jacfwd, torch.func.grad, torch.func.vmap):
        with pytest.raises(NotImplementedError, match=r"torch\.func's transforms"):
            transform(pool)(scales)
    with torch.autograd.forward_ad.dual_level():
        assert pool(scales) == 12
        with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
            pool(torch.autograd.forward_ad.make_dual(scales, scales))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"embedding_specs": []}, ValueError, "at least one table"),
        ({"embedding_specs": [(4, 4, 0)]}, ValueError, r"must be \(rows, width\)"),
        ({"embedding_specs": [(4, 0)]}, ValueError, "table 0's width is 0"),
        ({"embedding_specs": [(2**64 + 4, 4)]}, ValueError, "table 0's number of rows"),
        ({"embedding_specs": [(4.5, 4)]}, TypeError, "must be an integer"),
        ({"embedding_specs": [(2**50, 2**20)]}, ValueError, "would pass the limit"),
        ({"embedding_specs": [(2**50, 2**8)]}, MemoryError, "out of memory"),
        ({"feature_table_map": [0, 2]}, ValueError, r"feature_table_map\[1\] is 2"),
        ({"weights_precision": "int2"}, ValueError, "weights_precision int2 is not supported"),
        ({"output_dtype": torch.float64}, ValueError, "output_dtype torch.float64"),
        ({"grad_dtype": torch.float16}, ValueError, "FP32 or the tables' type"),
        ({"pooling_mode": "min"}, ValueError, "pooling 'min' is not supported"),
        ({"pooling_mode": PoolingMode.NONE}, ValueError, r"one width.*\[4, 8\]"),
        ({"pooling_mode": ["sum", "none"]}, ValueError, "cannot be mixed"),
        ({"padding_idx": [0]}, ValueError, "padding_idx has 1 entries for 2 tables"),
        ({"padding_idx": [None, -6]}, ValueError, r"table 1's padding_idx is -6, outside \[-5"),
        ({"on_bad_index": "warn"}, ValueError, "use 'error' or 'skip'"),
        ({"table_names": ["a", "a"]}, ValueError, "2 different strings"),
        ({"use_mtia": True}, ValueError, "use_mtia"),
        ({"device": "cuda"}, ValueError, "use_cpu is True"),
    ],
)
def test_bad_constructor_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        DenseTBE(**{"embedding_specs": [(4, 4), (5, 8)], "use_cpu": True} | arguments)


@pytest.mark.parametrize("option", ["on_bad_id", "pooling_mode"])
def test_torchrec_gets_keyword_only_options_alone(option):
    with pytest.raises(TypeError, match=rf"keyword-only options, not \['{option}'\]"):
        use_in_torchrec(on_bad_index="skip", **{option: 0})
