"""Seeded random containers of plain embeddings, and inputs for them."""

import random

import torch
from torch import nn

MODES = (None, "sum", "mean", "max")  # None is an nn.Embedding


def draw_container(rng: random.Random, dtypes=(torch.float32,), sparse=False):
    widths = rng.choice([(8,), (1, 3, 8, 17, 70)])
    modules = []
    for _ in range(rng.randint(1, 6)):
        tied = rng.choice(modules) if modules and rng.random() < 0.25 else None
        rows, width = tied.weight.shape if tied else (rng.randint(1, 30), rng.choice(widths))
        mode = rng.choice(MODES)
        options = {
            "padding_idx": rng.choice([None, None, 0, rng.randrange(-rows, rows)]),
            "sparse": sparse and mode != "max" and rng.random() < 0.8,
        }
        if mode is None:
            module = nn.Embedding(rows, width, **options)
        else:
            last = rng.random() < 0.5
            module = nn.EmbeddingBag(rows, width, mode=mode, include_last_offset=last, **options)
        nn.init.normal_(module.weight)  # the padding row too
        module.to(rng.choice(dtypes)).requires_grad_(rng.random() < 0.85)
        if tied:
            module.weight = tied.weight
        modules.append(module)
    form = rng.choice(["dict", "dict", "list", "single"])
    if form == "dict":
        return nn.ModuleDict({f"t{len(modules) - i}": m for i, m in enumerate(modules)})
    return nn.ModuleList(modules) if form == "list" else modules[0]


def eighths(shape, generator=None):
    """Their products add up exactly, even in the gradient of a row with thousands of uses."""
    return torch.randint(-16, 17, shape, generator=generator) / 8


def _strided(rng, tensor):
    """The same values, sometimes as a column of a wider tensor, or transposed in memory."""
    choice = rng.random()
    if choice < 0.2:
        return torch.stack([tensor, tensor + 1], dim=-1)[..., 0]
    return tensor.mT.contiguous().mT if choice < 0.3 and tensor.ndim > 1 else tensor


def draw_item(rng, module, batch, flat=False):
    """What the module's forward takes. `flat` gives an nn.Embedding one id a sample."""
    kind = rng.choice([torch.int64, torch.int32])

    def ids(*shape):
        return _strided(rng, torch.randint(module.num_embeddings, shape, dtype=kind))

    if isinstance(module, nn.Embedding):
        shapes = [(batch,), (batch, 1)] if flat else [(), (batch,), (batch, 3), (2, batch, 2)]
        shape = rng.choice(shapes)
        return ids(*(shape or [1] * module.sparse))  # PyTorch's sparse backward fails on a scalar
    if rng.random() < 0.5:
        item = ids(batch, rng.choice([1, 2, 5, 5, 300])), None
    else:
        lengths = torch.tensor([0, *(rng.choice([0, 1, 2, 6]) for _ in range(batch))])
        bounds = lengths.cumsum(0).to(kind)
        offsets = bounds if module.include_last_offset else bounds[:-1]
        item = ids(int(bounds[-1])), _strided(rng, offsets)
    if module.mode == "sum" and rng.random() < 0.4:
        scales = eighths(item[0].shape).to(module.weight.dtype)
        return *item, scales.requires_grad_(rng.random() < 0.7)
    return item if item[1] is not None else rng.choice([item[0], item[0], item[:1]])


def members_of(container):
    if isinstance(container, nn.ModuleDict):
        return dict(container.items())
    return dict(enumerate(container)) if isinstance(container, nn.ModuleList) else {0: container}


def draw_items(rng, container, concat=False):
    """By key or index, in any order, and sometimes for only some of the members."""
    members, batch = members_of(container), rng.choice([1, 2, 9])
    keys = list(members)
    if rng.random() < 0.4:
        keys = rng.sample(keys, rng.choice([len(keys), rng.randint(1, len(keys))]))
    same = concat or rng.random() < 0.5
    return {
        key: draw_item(rng, members[key], batch if same else rng.choice([0, 1, 4]), concat)
        for key in keys
    }


def arguments(item):
    return item if isinstance(item, tuple) else (item,)


def moved(items, device):
    """Copies, whose per-sample weights get gradients of their own."""

    def copy(tensor):
        if tensor is None or not tensor.is_floating_point():
            return None if tensor is None else tensor.to(device)
        return tensor.detach().to(device).requires_grad_(tensor.requires_grad)

    return {
        key: tuple(map(copy, item)) if isinstance(item, tuple) else copy(item)
        for key, item in items.items()
    }


def run_plain(container, items):
    members = members_of(container)
    return {key: members[key](*arguments(item)) for key, item in items.items()}


def call_packed(packed, container, items):
    if isinstance(container, nn.ModuleDict):
        return packed(items)
    if isinstance(container, nn.ModuleList):
        return packed([items.get(index) for index in range(len(container))])
    return packed(*arguments(items[0]))


def run_packed(packed, container, items):
    """The outputs by key or index, as run_plain gives them."""
    outputs = call_packed(packed, container, items)
    if isinstance(container, nn.ModuleList):
        assert type(outputs) is list
        assert [each is None for each in outputs] == [k not in items for k in range(len(outputs))]
        return {index: outputs[index] for index in items}
    return outputs if isinstance(container, nn.ModuleDict) else {0: outputs}


def example():
    """A dict with each kind of member and a tie, and a function from a batch size to inputs."""
    container = nn.ModuleDict(
        {
            "user": nn.Embedding(20, 8, padding_idx=0),
            "item": nn.Embedding(30, 8),
            "history": nn.EmbeddingBag(30, 8, mode="mean"),
            "tags": nn.EmbeddingBag(10, 4, mode="sum"),
        }
    )
    container["history"].weight = container["item"].weight
    nn.init.normal_(container["user"].weight)

    def inputs(batch=3, device="cpu"):
        items = {
            "user": torch.arange(batch) % 20,
            "item": torch.randint(30, (batch,)),
            "history": torch.randint(30, (batch, 5)),
            "tags": (torch.randint(10, (2 * batch,)), 2 * torch.arange(batch)),
        }
        return moved(items, device)

    return container, inputs
