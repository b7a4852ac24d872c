"""A small module and its training loop, for the optimizers' tests."""

import pytest
import torch

from densetbe.torch import DenseTBE, optim

SHAPES = [(30, 5), (8, 17)]
ALL = [optim.SGD, optim.Adagrad, optim.RowWiseAdagrad, optim.AdamW, optim.RowWiseAdam]

every_optimizer = pytest.mark.parametrize("kind", ALL)
both_gradients = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])


def tables(device, dtype=torch.float16, **options):
    module = DenseTBE(SHAPES, [1, 0, 1], dtype, device=device, **options)
    start = torch.randn(module.weights.shape, generator=torch.Generator().manual_seed(1))
    module.weights.data.copy_(start)
    return module


def dense_and_sparse(device, dtype=torch.float32):
    """Two modules alike, of which the first has a dense FP32 gradient."""
    return [tables(device, dtype, grad_dtype=torch.float32, sparse=each) for each in (False, True)]


def loss_of(module, seed):
    ids = torch.randint(8, (3 * 4 * 2,), generator=torch.Generator().manual_seed(seed))
    device = next(module.parameters()).device
    return (module(ids.to(device), torch.arange(0, 25, 2, device=device)) - 1).square().mean()


def train(module, optimizer, seeds, scheduler=None):
    for seed in seeds:
        optimizer.zero_grad()
        loss_of(module, seed).backward()
        optimizer.step()
        if scheduler:
            scheduler.step()


def everything(module, optimizer):
    return [
        module.weights.detach().clone(),
        *map(torch.clone, optimizer.state[module.weights].values()),
    ]
