"""sparse=True under DDP follows the formulas, on the backend that is asked for."""

import pytest
import torch
import torch.distributed as dist
from backends import RANKS, on_backend
from torch import nn

from densetbe.torch import DenseTBE, check_faults, optim

# Far more rows than a batch names, so that the ranks exchange their batches and not the table.
ROWS, WIDTH, USED_ROWS, BAG = 2000, 8, 20, 3
RATE, EPS, STEPS = 0.05, 1e-3, 4
# No weight here exceeds 1, so each step rounds an FP16 one by less than 2^-11.
TOLERANCES = {torch.float32: 1e-6, torch.float16: STEPS * 2**-11}


def first_table():
    """Values that both types hold exactly."""
    return torch.randint(-64, 64, (ROWS, WIDTH), generator=torch.Generator().manual_seed(0)) / 128


def batch_for(step, rank):
    """The bags of ids, and each output's gradient. The ranks differ in their batch size."""
    generator = torch.Generator().manual_seed(1 + 10 * step + rank)
    bags = torch.randint(USED_ROWS, (4 + rank, BAG), generator=generator)
    return bags, torch.randint(-8, 8, (len(bags), WIDTH), generator=generator) / 8


def trained(device, dtype):
    rank = dist.get_rank()
    tables = DenseTBE([(ROWS, WIDTH)], weights_precision=dtype, sparse=True, device=device)
    tables.weights.detach().copy_(first_table().flatten() + rank)  # DDP hands out rank 0's
    wrapped = nn.parallel.DistributedDataParallel(tables)
    optimizer = optim.RowWiseAdagrad(tables, RATE, eps=EPS)
    for step in range(STEPS):
        bags, upstream = (each.to(device) for each in batch_for(step, rank))
        offsets = torch.arange(0, bags.numel() + 1, BAG, device=device)
        (wrapped(bags.flatten(), offsets) * upstream).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    check_faults()
    return tables.weights.detach().cpu().float().view(ROWS, WIDTH)


def train_each_type(device):
    return [trained(device, dtype) for dtype in TOLERANCES]


def expected():
    """In FP64, with no densetbe. An untouched row has a gradient of 0, and so stays."""
    table, squares = first_table().double(), 0
    for step in range(STEPS):
        gradient = torch.zeros_like(table)
        for bags, upstream in (batch_for(step, rank) for rank in range(RANKS)):
            terms = upstream.double().repeat_interleave(BAG, 0) / RANKS
            gradient.index_add_(0, bags.flatten(), terms)
        squares = squares + gradient.square().mean(1, keepdim=True)
        table -= RATE * gradient / (squares.sqrt() + EPS)
    return table.float()


@pytest.fixture(scope="module")
def by_rank(tmp_path_factory):
    results = on_backend(train_each_type, tmp_path_factory.mktemp("ranks"))
    return dict(zip(TOLERANCES, zip(*results, strict=True), strict=True))


@pytest.mark.parametrize("dtype", TOLERANCES, ids=["fp32", "fp16"])
def test_every_rank_has_the_weights_that_the_formulas_give(by_rank, dtype):
    first, *others = by_rank[dtype]
    torch.testing.assert_close(first, expected(), rtol=0, atol=TOLERANCES[dtype])
    assert all(torch.equal(other, first) for other in others)
