"""Max pooling in the module and in NumPy, against nn.EmbeddingBag."""

import pytest
import torch
from problems import ints
from torch import nn
from torch.testing import assert_close

from densetbe import Tables
from densetbe.torch import DenseTBE, PoolingMode, optim

BATCH = [1, 2, 2, 0, 3, 0, 1, 2], [0, 4, 4, 6, 8]


def plain_and_ours(device, **options):
    bags = [nn.EmbeddingBag(4, 5, mode=mode, padding_idx=0) for mode in ("max", "sum")]
    return bags, DenseTBE.from_embedding_bags(bags, device=device, **options)


def run_plain(bags, scales=None):
    ids, _ = ints("cpu", *BATCH)
    offsets = torch.tensor([0, 4]), torch.tensor([0, 2])
    summed = bags[1](ids[4:], offsets[1], None if scales is None else scales[4:])
    return torch.cat([bags[0](ids[:4], offsets[0]), summed], dim=1)


def flat_gradient(bags):
    return torch.cat([bag.weight.grad.flatten() for bag in bags])


def test_it_mixes_with_a_weighted_sum_and_ignores_the_weights(device, route):
    bags, module = plain_and_ours(device)
    assert module.pooling_mode == [PoolingMode.MAX, PoolingMode.SUM]
    scales = torch.rand(8, requires_grad=True)
    own_scales = scales.detach().to(device).requires_grad_()
    found, expected = module(*ints(device, *BATCH), own_scales), run_plain(bags, scales)
    for output in (found, expected):
        output.sin().sum().backward()
    assert_close(found.cpu(), expected)
    assert_close(module.weights.grad.cpu(), flat_gradient(bags))
    assert_close(own_scales.grad.cpu(), scales.grad)


@pytest.mark.parametrize("sparse", [False, True])
def test_tables_that_change_before_the_backward_are_noticed(sparse):
    _, module = plain_and_ours("cpu", sparse=sparse)
    optimizer, output = optim.SGD(module), module(*ints("cpu", *BATCH))
    module.split_embedding_weights()[0].neg_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()
    assert module.weights.grad is None
    del optimizer


def test_a_sparse_gradient_is_that_of_the_tables_as_its_backward_found_them(device):
    bags, module = plain_and_ours(device, sparse=True)
    optimizer = optim.SGD(module)
    for _ in range(2):
        module(*ints(device, *BATCH)).sin().sum().backward()
        run_plain(bags).sin().sum().backward()
        for table in (module.split_embedding_weights()[0], bags[0].weight.detach()):
            table.neg_()
    assert_close(module.weights.grad.to_dense().cpu(), flat_gradient(bags))
    assert_close(module.weights.grad.norm().cpu(), flat_gradient(bags).norm())
    del optimizer


def test_a_file_keeps_it_for_numpy_and_for_the_module(path):
    bags, module = plain_and_ours("cpu")
    module.save(path)
    expected = run_plain(bags).detach()
    assert_close(torch.from_numpy(Tables.load(path).lookup(*BATCH)), expected)
    assert_close(DenseTBE.load(path, use_cpu=True)(*ints("cpu", *BATCH)), expected)
