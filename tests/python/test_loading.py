"""State dicts, per-table tensors, and nn.EmbeddingBag."""

import pytest
import torch
from problems import by_row, counting, ints
from torch import nn

from densetbe.torch import DenseTBE, SparseType, optim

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
        (nn.EmbeddingBag(2, 2, max_norm=1.0), "bag 1: max_norm=1.0 is not supported"),
        (nn.EmbeddingBag(2, 2, scale_grad_by_freq=True), "bag 1: scale_grad_by_freq=True"),
        (nn.EmbeddingBag(2, 2).half(), "differ in dtype.*pass weights_precision"),
        (nn.EmbeddingBag(2, 2).requires_grad_(False), "differ in requires_grad"),
        (nn.Embedding(2, 2), "bag 1 is Embedding, and must be nn.EmbeddingBag"),
    ],
)
def test_options_that_it_lacks_are_refused_by_name(second, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DenseTBE.from_embedding_bags([nn.EmbeddingBag(2, 2), second])


@pytest.mark.parametrize("options", [{}, {"sparse": True}])
def test_sparse_bags_train_as_they_did(device, options):
    bags = nn.ModuleList(nn.EmbeddingBag(5, 4, mode="sum", sparse=s) for s in (True, True, False))
    module = DenseTBE.from_embedding_bags(bags.to(device), **options)
    assert module.sparse == bool(options)
    optimizer = optim.SGD(module, lr=0.5) if options else torch.optim.SGD([module.weights], lr=0.5)
    ids, offsets = ints(device, [4, 1, 1, 1, 0, 2], [0, 2, 4, 6])
    module(ids, offsets).square().sum().backward()
    optimizer.step()
    for bag, own in zip(bags, ids.view(3, 1, 2), strict=True):
        bag(own).square().sum().backward()
    torch.optim.SGD(bags.parameters(), lr=0.5).step()
    torch.testing.assert_close(module.split_embedding_weights(), [bag.weight for bag in bags])


def model_with(**layers):
    return nn.ModuleDict({"user": nn.EmbeddingBag(4, 4), "item": nn.EmbeddingBag(3, 8)} | layers)


@pytest.mark.parametrize(
    ("model", "key"),
    [
        (model_with(top=nn.Linear(12, 1)), "{}.weight"),
        (model_with(top=nn.Linear(4, 4, bias=False)), "{}.weight"),
        (model_with(top=nn.Sequential(nn.RMSNorm(12), nn.Linear(12, 1))), "{}.weight"),
        (nn.ModuleDict({"module": model_with(top=nn.Linear(12, 1))}), "module.{}.weight"),
        (nn.ModuleDict({"module": model_with(top=nn.Linear(4, 4, False))}), "module.{}.weight"),
    ],
)
def test_a_models_other_weights_are_ignored(device, model, key):
    module = DenseTBE(SHAPES, table_names=["user", "item"], device=device)
    state = model.state_dict()
    module.load_table_dict(state, key)
    for name, table in module.table_dict(key).items():
        assert torch.equal(table.cpu(), state[name])
    misspelt = DenseTBE(SHAPES, table_names=["user", "iten"], device=device)
    with pytest.raises(ValueError, match=r"missing tables: \['\S*iten\.weight'\].*item\.weight"):
        misspelt.load_table_dict(state, key)


def test_numbered_layers_after_the_tables_are_ignored():
    model = nn.ModuleList([nn.EmbeddingBag(4, 4), nn.EmbeddingBag(3, 8), nn.Linear(12, 1)])
    module = DenseTBE(SHAPES, use_cpu=True)
    module.load_table_dict(model.state_dict(), "{}.weight")
    assert torch.equal(module.table_dict()["1"], model[1].weight)


@pytest.mark.parametrize(
    ("key", "names"), [("{}.weight", "012"), ("emb_l.{}.weight", "012"), ("bags.{}.weight", "abc")]
)
def test_one_table_too_many_is_refused(key, names):
    state = {key.format(name): torch.zeros(2, 2) for name in names}
    if not key.startswith("{}"):
        state |= nn.Linear(2, 2).state_dict(prefix="top.")
    module = DenseTBE([(2, 2)] * 2, table_names=list(names[:2]), use_cpu=True)
    with pytest.raises(ValueError, match=rf"unexpected tables: \['{key.format(names[2])}'\]"):
        module.load_table_dict(state, key)


@pytest.mark.parametrize("gradient", [None, torch.float32])
def test_the_views_carry_no_gradient_and_a_slice_of_the_weights_does(device, gradient):
    module = counting(device, SHAPES, weights_precision=SparseType.FP16, grad_dtype=gradient)
    views = [*module.split_embedding_weights(), *module.table_dict().values()]
    pooled = module(*ints(device, [], [0, 0, 0]))
    (pooled.sum() + sum(view.square().sum() for view in views)).backward()
    assert not module.weights.grad.any()

    start, end = module.weights_physical_offsets[1:3]
    module.weights[start:end].view(module.embedding_specs[1]).square().sum().backward()
    assert by_row(module.weights.grad) == [0, 0, 0, 0, 2, 2, 4, 4, 6, 6]
