"""What the tests of sparse=True under DDP share: a model, its batches, and their checks."""

import torch
import torch.distributed as dist
from problems import assert_same_bits
from torch import nn

from densetbe.torch import DenseTBE

WORLD = 3

# Large enough that a batch is less to send than the tables. The ids stay below USED_ROWS.
SHAPES, FEATURES, USED_ROWS = [(700, 5), (900, 4)], [1, 0, 1], 12


class Model(nn.Module):
    """Its forward gives the loss of any number of lookups."""

    def __init__(self, seed=0, shapes=SHAPES, **options):
        super().__init__()
        torch.manual_seed(seed)
        options = {"sparse": True, "table_names": ["user", "item"]} | options
        self.tables = DenseTBE(shapes, FEATURES, device="cpu", **options)
        self.top = nn.Linear(13, 1)

    def forward(self, *batches, uses_top=True):
        outputs = [self.tables(*each).float() for each in batches] or [torch.ones(1, 13)]
        if uses_top:
            outputs = [self.top(each) if each.ndim == 2 else each for each in outputs]
        return sum(each.sin().sum() for each in outputs)


def batch(step, rank, samples=None):
    """The ranks differ in their batch size, their id type, and whether they have weights."""
    generator = torch.Generator().manual_seed(10 * step + rank)
    samples = 2 + rank if samples is None else samples
    ids = torch.randint(USED_ROWS, (len(FEATURES) * samples * 2,), generator=generator)
    scales = torch.rand(len(ids), generator=generator) if rank != 1 else None
    kind = torch.int32 if rank == 2 else torch.int64
    return ids.to(kind), torch.arange(0, len(ids) + 1, 2, dtype=kind), scales


def state_of(model, *optimizers):
    states = [each for optimizer in optimizers for each in optimizer.state.values()]
    tensors = [*model.parameters(), *(each for state in states for each in state.values())]
    return [each.detach().clone() for each in tensors]


def assert_ranks_agree(tensors, group=None):
    gathered = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, [each.detach() for each in tensors], group)
    for others in gathered:
        assert_same_bits(tensors, others)
