"""Random containers and inputs: a packed module against the plain modules themselves."""

import copy
import random

import pytest
import torch
from containers import (
    arguments,
    call_packed,
    draw_container,
    draw_items,
    eighths,
    members_of,
    moved,
    run_packed,
    run_plain,
)
from problems import DTYPES
from torch.testing import assert_close

from densetbe.torch import optim, pack
from densetbe.torch._passes import shortcut

# FP32 sums of up to 300 terms of about 1. The plain modules run in FP64, and add no error.
ROUNDING = {"check_dtype": False, "rtol": 1e-5, "atol": 1e-4}


def start(seed, **options):
    torch.manual_seed(seed)
    rng = random.Random(seed)
    return rng, draw_container(rng, **options)


def widened(items, dtype=torch.float64):
    def widen(ids, offsets, scales):
        return ids, offsets, scales.detach().to(dtype).requires_grad_(scales.requires_grad)

    return {key: widen(*x) if len(arguments(x)) == 3 else x for key, x in items.items()}


def gradients_by_table(packed):
    """In the order of the container's parameters. None is for a frozen table."""
    found = {}
    for part in packed._parts:
        flat = part.weights.grad
        flat = torch.zeros_like(part.weights) if flat is None else flat.to_dense()
        tables = flat.cpu().split([rows * width for rows, width in part.embedding_specs])
        for position, table in zip(part.plain_positions, tables, strict=True):
            found[position] = table if part.weights.requires_grad else None
    return [found[position] for position in range(len(found))]


def backward(outputs):
    generator = torch.Generator().manual_seed(1)
    terms = [(each.cpu() * eighths(each.shape, generator)).sum() for each in outputs]
    if (loss := sum(terms)).requires_grad:
        loss.backward()


def assert_same_gradients(packed, container, own_items, items):
    for found, weight in zip(gradients_by_table(packed), container.parameters(), strict=True):
        assert (found is not None) == weight.requires_grad
        if found is not None:
            expected = torch.zeros_like(weight) if weight.grad is None else weight.grad.to_dense()
            assert_close(found.view(weight.shape), expected, **ROUNDING)
    for key, item in items.items():
        for found, expected in zip(arguments(own_items[key])[2:], arguments(item)[2:], strict=True):
            if expected.numel():
                assert_close(found.grad, expected.grad, check_device=False, **ROUNDING)


@pytest.mark.parametrize("sparse", [False, True])
def test_outputs_and_gradients_are_the_plain_modules(device, sparse):
    for seed in range(150):
        rng, container = start(seed, sparse=sparse)
        packed = pack(container, device=device)
        is_sparse = any(part.sparse and part.weights.requires_grad for part in packed._parts)
        optimizer = optim.SGD(packed) if is_sparse else None
        for _ in range(2):  # which accumulate
            items = draw_items(rng, container)
            own_items, items = moved(items, device), widened(items)
            expected, found = (
                run_plain(container.double(), items),
                run_packed(packed, container, own_items),
            )
            assert list(found) == list(expected), seed
            assert_close(found, expected, check_device=False, **ROUNDING)
            assert all(output.is_contiguous() for output in found.values())
            backward(expected.values())
            backward(found.values())
            assert_same_gradients(packed, container, own_items, items)
        del optimizer


def test_concat_is_the_outputs_side_by_side(device):
    for seed in range(100):
        rng, container = start(seed)
        packed = pack(container, concat=True, device=device)
        items = draw_items(rng, container, concat=True)
        own_items, items = moved(items, device), widened(items)
        each = run_plain(container.double(), items)
        expected = torch.cat([each[k].flatten(1) for k in members_of(container) if k in each], 1)
        found = call_packed(packed, container, own_items)
        assert_close(found.cpu(), expected, **ROUNDING)
        backward([expected])
        backward([found])
        assert_same_gradients(packed, container, own_items, items)


def test_16_bit_outputs_are_the_fp32_ones_rounded_to_each_members_type(device):
    for seed in range(60):
        rng, container = start(seed, dtypes=DTYPES)
        items = draw_items(rng, container)
        wide = run_plain(copy.deepcopy(container).float(), widened(items, torch.float32))
        found = run_packed(pack(container, device=device), container, moved(items, device))
        for key, output in found.items():
            dtype = members_of(container)[key].weight.dtype
            assert output.dtype == dtype
            assert_close(output.cpu().float(), wide[key], rtol=torch.finfo(dtype).eps, atol=1e-4)


def test_state_dicts_and_unpacked_modules_are_the_containers(device):
    for seed in range(60):
        _, container = start(seed, dtypes=DTYPES, sparse=True)
        packed, other = pack(container, device=device), copy.deepcopy(container)
        assert list(packed.state_dict()) == list(container.state_dict())
        assert_close(
            packed.state_dict(), container.state_dict(), rtol=0, atol=0, check_device=False
        )

        for weight in other.parameters():
            torch.nn.init.normal_(weight)
        packed.load_state_dict(other.state_dict())
        container.load_state_dict(packed.state_dict())
        assert_close(container.state_dict(), other.state_dict(), rtol=0, atol=0)

        unpacked = packed.unpack().cpu()
        assert repr(unpacked) == repr(container)
        assert_close(list(unpacked.parameters()), list(container.parameters()), rtol=0, atol=0)
        for found, plain in zip(
            *(members_of(c).values() for c in (unpacked, container)), strict=True
        ):
            for name in ("sparse", "include_last_offset", "padding_idx"):
                assert getattr(found, name, None) == getattr(plain, name, None)
            assert found.weight.requires_grad == plain.weight.requires_grad


def test_the_short_cuts_give_the_bits_of_the_operator(monkeypatch):
    taken = {"join": 0, "forward": 0}
    pack(torch.nn.Embedding(1, 1))(torch.tensor([0]))  # which sets them up

    def counting(name, function):
        def counted(*arguments):
            result = function(*arguments)
            taken[name] += result is not None
            return result

        return counted

    for seed in range(150):
        rng, container = start(seed, dtypes=DTYPES[: 1 + seed % 3])
        packed, items, results = pack(container), draw_items(rng, container), []
        for is_on in (True, False):
            with monkeypatch.context() as patch:
                for name in taken:
                    function = counting(name, getattr(shortcut, name))
                    patch.setattr(shortcut, name, function if is_on else lambda *_: None)
                results.append(run_packed(packed, container, items))
        assert_close(*results, rtol=0, atol=0)
    assert min(taken.values()) > 120
