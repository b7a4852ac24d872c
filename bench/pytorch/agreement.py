"""Checks that each contender computes what densetbe does, so that a race times the same work."""

from collections.abc import Sequence

import torch
from batches import Bags
from contenders import Contender
from standings import OURS, TRAINING_STEPS
from torch import Tensor

# Of a result's norm; a wrong row or bag is off by about 1. PyTorch rounds partial sums to 16 bits.
OUTPUT_ERROR = 0.02
# Quantised rows are summed in FP32 by all, but FBGEMM rounds an int8 row's scale and bias to FP16.
QUANTISED_OUTPUT_ERROR = 0.002
GRADIENT_ERROR = 0.2
UPDATE_ERROR = 0.05


def expect_close(what: str, ours: Sequence[Tensor], theirs: Sequence[Tensor], limit: float) -> None:
    error = size = 0.0
    for our_part, their_part in zip(ours, theirs, strict=True):
        expected = our_part.detach().float()
        error += float((their_part.detach() - expected).square().sum())
        size += float(expected.square().sum())
    if not error <= limit**2 * size:
        raise RuntimeError(f"{what} differs by {error**0.5:.3g}, in a norm of {size**0.5:.3g}")


def _gradient_rows(
    contender: Contender, outputs: Sequence[Tensor], upstream: list[Tensor], rows: list[Tensor]
) -> list[Tensor]:
    gradients = torch.autograd.grad(outputs, contender.parameters, upstream)
    if len(gradients) == 1:
        gradients = gradients[0].flatten().split([table.numel() for table in contender.tables])
    return [
        gradient.view_as(table)[ids]
        for gradient, table, ids in zip(gradients, contender.tables, rows, strict=True)
    ]


def _updates(
    contender: Contender, outputs: Sequence[Tensor], upstream: list[Tensor], rows: list[Tensor]
) -> list[Tensor]:
    """What a step adds to the rows. It is then undone, as other contenders share the tables."""
    before = [table[ids] for table, ids in zip(contender.tables, rows, strict=True)]
    contender.learn(outputs, upstream)
    updates = []
    for table, ids, old in zip(contender.tables, rows, before, strict=True):
        updates.append(table[ids].float() - old)
        table[ids] = old
    return updates


def check(
    field: dict[str, Contender],
    measure: str,
    parts: list[Bags],
    upstream: list[Tensor],
    threads: int,
) -> None:
    """Compares the outputs, and the gradient or the update of each row that the batch names."""
    rows = [bags.ids.unique() for bags in parts]
    what, changes_of, limit = (
        ("update", _updates, UPDATE_ERROR)
        if measure in TRAINING_STEPS
        else ("gradient", _gradient_rows, GRADIENT_ERROR)
    )
    is_float = field[OURS].tables[0].is_floating_point()
    output_limit = OUTPUT_ERROR if is_float else QUANTISED_OUTPUT_ERROR
    for title, contender in field.items():
        contender.use_threads(threads)
        with torch.set_grad_enabled(measure != "forward"):
            outputs = contender.forward(contender.prepare(parts))
        if title == OURS:  # which comes first
            widths = [part.shape[1] for part in upstream]
            by_table = [part.detach() for part in contender.split(outputs, widths)]
        expect_close(f"{title}'s output", contender.arrange(by_table), outputs, output_limit)
        if measure != "forward":
            changes = changes_of(contender, outputs, contender.arrange(upstream), rows)
            if title == OURS:
                our_changes = changes
            expect_close(f"{title}'s {what}", our_changes, changes, limit)
