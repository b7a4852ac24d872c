"""Seeded random lookups, and their results in FP64. The reference shares no code with densetbe."""

import contextlib
import resource
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from densetbe.torch import DenseTBE

DTYPES = (torch.float32, torch.float16, torch.bfloat16)


@dataclass
class Problem:
    shapes: list
    table_of: list  # by feature
    pooling: list  # by feature
    padding: list  # by table
    sizes: list | None  # by feature and rank, for a variable batch
    output_dtype: torch.dtype
    grad_dtype: torch.dtype
    weights: torch.Tensor
    indices: torch.Tensor
    offsets: torch.Tensor
    scales: torch.Tensor | None
    wants_scales: torch.Tensor | None  # by feature

    def module(self, device, **options):
        module = DenseTBE(
            self.shapes,
            self.table_of,
            self.weights.dtype,
            self.pooling,
            output_dtype=self.output_dtype,
            device=device,
            grad_dtype=self.grad_dtype,
            padding_idx=self.padding,
            **options,
        )
        module.load_state_dict({"weights": self.weights}, strict=False)
        return module

    def upstream(self, shape):
        return torch.randn(shape, generator=torch.Generator().manual_seed(1)).to(self.output_dtype)

    def run(self, module, device="cpu"):
        """The output and both gradients, on the CPU."""
        scales = None if self.scales is None else self.scales.clone().to(device).requires_grad_()
        wants = None if self.wants_scales is None else self.wants_scales.to(device)
        output = module(self.indices.to(device), self.offsets.to(device), scales, wants, self.sizes)
        output.backward(self.upstream(output.shape).to(device, output.dtype))
        results = output, module.weights.grad, None if scales is None else scales.grad
        return [None if result is None else result.detach().cpu() for result in results]


def draw(seed, *, for_fbgemm=False):
    """`for_fbgemm` keeps to what FBGEMM's CPU operator supports and gets right."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    dtype = pick(*DTYPES[:2]) if for_fbgemm else pick(*DTYPES)
    kind = pick("sum", "mean") if for_fbgemm else pick("sum", "mean", "mixed", "none")
    widths = [pick(1, 3, 4, 8, 17, 64, 130) for _ in range(rng.integers(1, 6))]
    shapes = [(int(rng.integers(1, 40)), widths[0] if kind == "none" else w) for w in widths]
    table_of = rng.integers(len(shapes), size=rng.integers(1, 7)).tolist()
    padding = [pick(None, int(rng.integers(-rows, rows))) for rows, _ in shapes]
    if for_fbgemm:
        table_of, padding = sorted([*range(len(shapes)), *table_of]), [None] * len(shapes)
    pooling = [pick("sum", "mean") if kind == "mixed" else kind for _ in table_of]

    sizes = None
    bags = [pick(1, 2, 7, 33) if for_fbgemm else pick(0, 1, 2, 7, 33)] * len(table_of)
    if not for_fbgemm and kind != "none" and rng.random() < 0.3:
        sizes = rng.integers(5, size=(len(table_of), rng.integers(1, 4))).tolist()
        bags = [sum(ranks) for ranks in sizes]
    longest = pick(1, 4, 4, 300 if sum(bags) < 20 else 12)
    lengths = [rng.integers(longest + 1, size=count) for count in bags]
    before, after = (0, 0) if for_fbgemm else (pick(0, 0, 2), pick(0, 0, 3))  # ignored ids
    used = [
        rng.integers(shapes[t][0], size=n.sum()) for t, n in zip(table_of, lengths, strict=True)
    ]
    indices = torch.from_numpy(np.concatenate([np.full(before, -7), *used, np.full(after, 999)]))
    offsets = torch.from_numpy(np.cumsum([before, *np.concatenate(lengths)]))

    is_weighted = rng.random() < 0.5 and not (for_fbgemm and kind == "mean")
    wants = torch.from_numpy(rng.integers(2, size=len(table_of))).int()
    return Problem(
        shapes,
        table_of,
        pooling,
        padding,
        sizes,
        output_dtype=torch.float32 if for_fbgemm else pick(*DTYPES),
        grad_dtype=dtype if for_fbgemm else pick(dtype, torch.float32),
        weights=torch.from_numpy(rng.normal(size=sum(r * w for r, w in shapes))).to(dtype),
        indices=indices.to(pick(torch.int32, torch.int64)),
        offsets=offsets.to(pick(torch.int32, torch.int64)),
        scales=torch.from_numpy(rng.normal(size=len(indices))).float() if is_weighted else None,
        wants_scales=pick(None, wants),
    )


def _forward(problem, weights, scales):
    tables = weights.split([rows * width for rows, width in problem.shapes])
    features = len(problem.table_of)
    sizes = problem.sizes or [[(len(problem.offsets) - 1) // features]] * features
    ranges = zip(problem.offsets.tolist(), problem.offsets.tolist()[1:], strict=False)
    unpooled = weights.new_zeros(len(scales), problem.shapes[0][1])
    pooled = {}
    for f, t in enumerate(problem.table_of):
        rows, width = problem.shapes[t]
        padding = -1 if problem.padding[t] is None else problem.padding[t] % rows
        own = scales if problem.wants_scales is None or problem.wants_scales[f] else scales.detach()
        for rank, size in enumerate(sizes[f]):
            bags = [weights.new_zeros(0, width)]
            for _ in range(size):
                positions = torch.arange(*next(ranges))
                positions = positions[problem.indices[positions] != padding]
                terms = (
                    own[positions, None] * tables[t].view(rows, width)[problem.indices[positions]]
                )
                if problem.pooling[f] == "none":
                    unpooled = unpooled.index_add(0, positions, terms)
                count = max(1, len(positions)) if problem.pooling[f] == "mean" else 1
                bags.append(terms.sum(0, keepdim=True) / count)
            pooled[rank, f] = torch.cat(bags)
    if problem.pooling[0] == "none":
        return unpooled
    if problem.sizes:
        return torch.cat([pooled[key].flatten() for key in sorted(pooled)])
    return torch.cat(list(pooled.values()), dim=1)


def _evaluate(problem, change):
    scales = torch.ones(len(problem.indices)) if problem.scales is None else problem.scales
    inputs = [change(tensor.double()).requires_grad_() for tensor in (problem.weights, scales)]
    output = _forward(problem, *inputs)
    loss = (output * change(problem.upstream(output.shape).double())).sum()
    gradients = torch.autograd.grad(loss + 0 * sum(map(torch.sum, inputs)), inputs)
    return [output.detach(), *gradients]


def bounds(problem):
    """For each result: its value in FP64, and how far FP32 sums may be from that.

    A sum of n terms is off by at most n roundings of the sum of their magnitudes.
    """
    uses = int(problem.indices.clamp(0, 99).bincount(minlength=1).max())
    longest = max([0, *problem.offsets.diff().tolist()])
    terms = longest, uses, max(width for _, width in problem.shapes)
    values, magnitudes = _evaluate(problem, torch.clone), _evaluate(problem, torch.abs)
    return [
        (value, (n + 2) * 2.0**-24 * magnitude)
        for value, magnitude, n in zip(values, magnitudes, terms, strict=True)
    ]


def rounding(values, dtype):
    """The most that one rounding to `dtype` moves each value."""
    info = torch.finfo(dtype)
    return values.abs().clamp(min=info.smallest_normal) * info.eps / 2


def assert_matches_reference(problem, results):
    dtypes = problem.output_dtype, problem.grad_dtype, torch.float32
    assert (results[2] is None) == (problem.scales is None)
    for result, dtype, (value, slack) in zip(results, dtypes, bounds(problem), strict=True):
        if result is not None:
            assert (result.shape, result.dtype) == (value.shape, dtype)
            allowed = slack + rounding(value.abs() + slack, dtype)
            assert ((result.double() - value).abs() <= allowed).all()


def assert_same_bits(first, second):
    for one, other in zip(first, second, strict=True):
        assert (one is None) == (other is None)
        if one is not None:
            assert (one.shape, one.dtype) == (other.shape, other.dtype)
            bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[one.itemsize]
            assert torch.equal(one.detach().cpu().view(bits), other.detach().cpu().view(bits))


def counting(device, shapes=((4, 4),), **options):
    """A module whose row r, in every table, is filled with r + 1."""
    module = DenseTBE(shapes, device=device, **options)
    for table in module.split_embedding_weights():
        table.copy_(torch.arange(1, len(table) + 1)[:, None])
    return module


def ints(device, *lists):
    return [torch.tensor(values, dtype=torch.int64, device=device) for values in lists]


def by_row(tensor, width=4):
    """The one value that fills each row."""
    rows = tensor.detach().reshape(-1, width)
    assert torch.equal(rows, rows[:, :1].expand_as(rows))
    return rows[:, 0].tolist()


@contextlib.contextmanager
def spare_address_space(size):
    """Allocations fail once the process has grown by `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
