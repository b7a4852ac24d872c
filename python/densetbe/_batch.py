"""A batch's shapes, and its form in C. NumPy and PyTorch both come through here."""

import math
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from . import _native as c
from ._limits import check_count
from ._spec import Spec

Array = Any  # of NumPy or of PyTorch


def check_batch_limits(indices: Array, offsets: Array, sample_weights: Array) -> None:
    """Before they are converted: a range, or an expanded array, takes no memory until then."""
    for name, values, limit in (
        ("indices", indices, c.MAX_IDS),
        ("offsets", offsets, c.MAX_BAGS + 1),
        ("per_sample_weights", sample_weights, c.MAX_IDS),
    ):
        if hasattr(values, "shape"):
            check_count(math.prod(values.shape), limit, name)
        elif isinstance(values, Sized):
            check_count(len(values), limit, name)


def flatten_batch_sizes(sizes: Sequence[Sequence[int]], num_features: int) -> list[int]:
    """FBGEMM's [feature][rank] as one list, which is the order of the blocks in C."""
    if len(sizes) != num_features or not all(
        hasattr(ranks, "__len__") and len(ranks) == len(sizes[0]) > 0 for ranks in sizes
    ):
        raise ValueError(
            f"batch_size_per_feature_per_rank needs a list for each of the {num_features} "
            "features, all with a size for each rank"
        )
    check_count(num_features * len(sizes[0]), c.MAX_BLOCKS, "batch_size_per_feature_per_rank")
    return [size for ranks in sizes for size in ranks]


def output_shape(
    spec: Spec,
    indices: Array,
    offsets: Array,
    batch_sizes: Sequence[int] | None,
    bag_lengths: Sequence[int] | None = None,
) -> tuple[int, ...]:
    """It compares no size, so that symbolic ones stay free of guards."""
    for name, array in (("indices", indices), ("offsets", offsets)):
        if array.ndim != 1:
            raise ValueError(f"{name} has shape {tuple(array.shape)}, and must be flat")
    if batch_sizes is not None:
        ranks = len(batch_sizes) // len(spec.features)
        return (sum(size * spec.feature_widths[k // ranks] for k, size in enumerate(batch_sizes)),)
    if spec.is_pooled and bag_lengths is not None:
        return (indices.shape[0] // sum(bag_lengths), spec.total_width)
    if spec.is_pooled:
        return ((offsets.shape[0] - 1) // len(spec.features), spec.total_width)
    return (indices.shape[0], spec.feature_widths[0])


def count_bags(
    indices: Array, offsets: Array, sizes: Sequence[int] | None, lengths: Sequence[int] | None
) -> int:
    if lengths is None:
        return int(offsets.shape[0] - 1)
    return int(indices.shape[0] // sum(lengths) * len(lengths)) if sizes is None else sum(sizes)


def describe_batch(
    spec: Spec,
    indices: Array,
    offsets: Array,
    sample_weights: Array,
    sizes: Sequence[int] | None,
    lengths: Sequence[int] | None = None,
) -> dict[str, Any]:
    """A tbe_batch over contiguous indices, offsets, and FP32 per-sample weights or None.

    `lengths` gives each feature's bags one length, and the offsets are then not read.
    """
    if sample_weights is not None and sample_weights.shape != indices.shape:
        raise ValueError(
            f"per_sample_weights has shape {tuple(sample_weights.shape)}, "
            f"and indices has {tuple(indices.shape)}"
        )
    return {
        f"ids{8 * indices.itemsize}": indices,
        "num_ids": indices.shape[0],
        "sample_weights": sample_weights,
        **(_offsets(spec, offsets, sizes) if lengths is None else _lengths(spec, lengths)),
        **({} if sizes is None else _blocks(spec, sizes)),
    }


def _offsets(spec: Spec, offsets: Array, sizes: Sequence[int] | None) -> dict[str, Any]:
    num_offsets = offsets.shape[0]
    if sizes is None and (num_offsets == 0 or (num_offsets - 1) % len(spec.features)):
        raise ValueError(
            f"offsets has {num_offsets} entries, and needs {len(spec.features)} features x the "
            "batch size, plus 1 for the end of the last bag"
        )
    if sizes is not None and min(sizes) >= 0 and sum(sizes) + 1 != num_offsets:
        raise ValueError(
            f"batch_size_per_feature_per_rank adds up to {sum(sizes)} bags, "
            f"so offsets needs {sum(sizes) + 1} entries; it has {num_offsets}"
        )
    return {f"offsets{8 * offsets.itemsize}": offsets, "num_offsets": num_offsets}


def _lengths(spec: Spec, lengths: Sequence[int]) -> dict[str, Any]:
    if len(lengths) != len(spec.features):
        raise ValueError(f"there are {len(lengths)} bag lengths for {len(spec.features)} features")
    return {"bag_lengths": np.array(lengths, np.int64)}


def _blocks(spec: Spec, sizes: Sequence[int]) -> dict[str, Any]:
    """Bags go by feature and then rank; outputs by rank and then feature."""
    if min(sizes) < 0:
        raise ValueError(f"batch_size_per_feature_per_rank holds {min(sizes)}")
    bags = np.array(sizes, np.int64).reshape(len(spec.features), -1)
    elements = (bags * np.array(spec.feature_widths)[:, None]).T
    return {
        "num_blocks": len(sizes),
        "block_bag_starts": np.append(0, bags.cumsum()),
        "block_output_starts": (elements.cumsum().reshape(elements.shape) - elements).T.flatten(),
    }
