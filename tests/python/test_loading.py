"""State dicts, per-table tensors, and nn.EmbeddingBag."""

import pytest
import torch
from problems import by_row, counting, ints
from torch import nn

from densetbe.torch import DenseTBE, SparseType

SHAPES = [(4, 4), (3, 8)]


def test_a_state_dict_converts_its_type(device):
    module = DenseTBE(SHAPES, weights_precision=SparseType.FP16, device=device)
    module.load_state_dict(counting("cpu", SHAPES).state_dict())
    assert module.weights.dtype == torch.float16
    assert by_row(module(*ints(device, [3, 2], [0, 1, 2]))) == [4, 3, 3]


@pytest.mark.parametrize(
    ("shapes", "value", "message"),
    [
        ([(3, 8), (4, 4)], 0, "saved from other tables or features: its D_offsets"),
        ([(6, 4), (2, 8)], 0, "saved from other tables or features: its hash_size_cumsum"),
        (SHAPES, 1e6, "table 1, row 2, column 7: 1000000 is too large for torch.float16"),
    ],
)
def test_a_state_dict_that_would_mislead_changes_nothing(device, shapes, value, message):
    module = nn.Sequential(counting(device, SHAPES, weights_precision=SparseType.FP16))
    state = nn.Sequential(DenseTBE(shapes, device=device)).state_dict()
    state["0.weights"][-1] = value
    with pytest.raises(RuntimeError, match=message):
        module.load_state_dict(state, strict=False)
    assert by_row(module[0].weights) == [1, 2, 3, 4, 1, 1, 2, 2, 3, 3]


def test_table_dicts(device):
    module = counting(device, SHAPES, table_names=["user", "item"])
    assert {name: table.shape for name, table in module.table_dict().items()} == {
        "user": (4, 4),
        "item": (3, 8),
    }
    checkpoint = {
        "bags.item.weight": torch.full((8, 3), 7.0, dtype=torch.float64).t(),
        "bags.user.weight": nn.Parameter(torch.full((4, 4), 5.0, dtype=torch.bfloat16)),
        "top.weight": torch.zeros(1),
    }
    module.load_table_dict(checkpoint, "bags.{}.weight")
    assert by_row(module(*ints(device, [0, 0], [0, 1, 2]))) == [5, 7, 7]


def test_tables_can_trade_places(device):
    module = DenseTBE([(2, 2)] * 2, device=device)
    before = module.weights.tolist()
    module.load_table_dict(dict(zip("10", module.split_embedding_weights(), strict=True)))
    assert module.weights.tolist() == before[4:] + before[:4]


@pytest.mark.parametrize(
    ("others", "error", "message"),
    [
        ({}, ValueError, r"missing tables: \['1'\]"),
        ({"1": torch.zeros(3, 8), "2": torch.zeros(1)}, ValueError, r"unexpected tables: \['2'\]"),
        ({"1": torch.zeros(1, 8)}, ValueError, r"'1' has shape \(1, 8\), and table 1 is \(3, 8\)"),
        ({"1": torch.full((3, 8), 7e4)}, OverflowError, "table 1, row 0, column 0: 70000"),
        ({"1": torch.zeros(3, 8, dtype=torch.int8)}, TypeError, "not floating-point"),
        ({"1": torch.zeros(3, 8, device="meta")}, ValueError, "holds no values"),
    ],
)
def test_a_bad_table_dict_changes_nothing(device, others, error, message):
    module = counting(device, SHAPES, weights_precision=SparseType.FP16)
    with pytest.raises(error, match=message):
        module.load_table_dict({"0": torch.zeros(4, 4)} | others)
    assert by_row(module.weights)[:4] == [1, 2, 3, 4]


def test_an_overflow_is_found_past_the_first_piece():
    table = torch.zeros(2**16 + 3, 64)
    table[-2, 9] = 1e5
    with pytest.raises(OverflowError, match="row 65537, column 9"):
        DenseTBE([table.shape], None, SparseType.FP16, use_cpu=True).load_table_dict({"0": table})


def test_from_embedding_bags(device):
    bags = nn.ModuleDict(
        {
            "user": nn.EmbeddingBag(5, 3, mode="sum"),
            "seen": nn.EmbeddingBag(9, 4, mode="mean", padding_idx=-1),
            "liked": nn.EmbeddingBag(9, 4, mode="sum", padding_idx=-1),
        }
    ).to(device)
    bags["liked"].weight = bags["seen"].weight
    state = torch.get_rng_state()
    module = DenseTBE.from_embedding_bags(bags)
    assert torch.equal(state, torch.get_rng_state())
    assert (module.table_names, module.feature_table_map) == (["user", "seen"], [0, 1, 1])

    ids = ints(device, [[4, 0], [1, 1]], [[8, 2], [3, 4]], [[2, 2], [8, 8]])
    expected = torch.cat([bag(own) for bag, own in zip(bags.values(), ids, strict=True)], dim=1)
    output = module(torch.cat(ids).flatten(), torch.arange(0, 13, 2, device=device))
    (output.square().sum() + expected.square().sum()).backward()
    torch.testing.assert_close(output, expected)
    gradients = [parameter.grad.flatten() for parameter in bags.parameters()]
    torch.testing.assert_close(module.weights.grad, torch.cat(gradients))


def test_from_frozen_bags_into_fp16(device):
    bags = [nn.EmbeddingBag.from_pretrained(torch.full((2, 4), 0.1))]
    module = DenseTBE.from_embedding_bags(bags, weights_precision=SparseType.FP16, device=device)
    assert by_row(module.weights) == [0.0999755859375] * 2
    assert not module.weights.requires_grad


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (nn.EmbeddingBag(2, 2, mode="max"), "bag 1: mode='max' is not supported"),
        (nn.EmbeddingBag(2, 2, max_norm=1.0), "bag 1: max_norm=1.0 is not supported"),
        (nn.EmbeddingBag(2, 2, scale_grad_by_freq=True), "bag 1: scale_grad_by_freq=True"),
        (nn.EmbeddingBag(2, 2, sparse=True), "bag 1: sparse=True"),
        (nn.EmbeddingBag(2, 2).half(), "differ in dtype.*pass weights_precision"),
        (nn.EmbeddingBag(2, 2).requires_grad_(False), "differ in requires_grad"),
        (nn.Embedding(2, 2), "bag 1 is Embedding, and must be nn.EmbeddingBag"),
    ],
)
def test_options_that_it_lacks_are_refused_by_name(second, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DenseTBE.from_embedding_bags([nn.EmbeddingBag(2, 2), second])
