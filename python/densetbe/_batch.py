"""A batch's shapes, and its form in C. NumPy and PyTorch both come through here."""

from collections.abc import Sequence
from ctypes import c_int64
from itertools import accumulate
from typing import Any, Protocol

from . import _library as c
from ._limits import check_count
from ._spec import Spec


class Array(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def itemsize(self) -> int: ...


def check_batch_limits(num_ids: int, num_offsets: int) -> None:
    """Call it before converting the arrays, which could take many gigabytes."""
    check_count(num_ids, c.MAX_IDS, "indices")
    check_count(num_offsets, c.MAX_BAGS + 1, "offsets")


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
    spec: Spec, indices: Array, offsets: Array, batch_sizes: Sequence[int] | None
) -> tuple[int, ...]:
    """It compares no size, so that symbolic ones stay free of guards."""
    for name, array in (("indices", indices), ("offsets", offsets)):
        if array.ndim != 1:
            raise ValueError(f"{name} has shape {tuple(array.shape)}, and must be flat")
    if batch_sizes is not None:
        ranks = len(batch_sizes) // len(spec.features)
        return (sum(size * spec.feature_widths[k // ranks] for k, size in enumerate(batch_sizes)),)
    if spec.is_pooled:
        return ((offsets.shape[0] - 1) // len(spec.features), spec.total_width)
    return (indices.shape[0], spec.feature_widths[0])


def describe_batch(
    spec: Spec,
    arrays: tuple[Array, Array, Array | None],
    addresses: tuple[int, int, int | None],
    batch_sizes: Sequence[int] | None,
) -> Any:
    """A tbe_batch over contiguous indices, offsets and FP32 per-sample weights."""
    indices, offsets, sample_weights = arrays
    ids_at, offsets_at, weights_at = addresses
    num_ids, num_offsets = indices.shape[0], offsets.shape[0]
    if sample_weights is not None and sample_weights.shape != indices.shape:
        raise ValueError(
            f"per_sample_weights has shape {tuple(sample_weights.shape)}, "
            f"and indices has {tuple(indices.shape)}"
        )
    if batch_sizes is not None:
        blocks = _blocks(spec, batch_sizes, num_offsets)
    elif num_offsets == 0 or (num_offsets - 1) % len(spec.features):
        raise ValueError(
            f"offsets has {num_offsets} entries, and needs {len(spec.features)} features x the "
            "batch size, plus 1 for the end of the last bag"
        )
    else:
        blocks = ()
    return c.Batch(
        0,
        *((ids_at, None) if indices.itemsize == 8 else (None, ids_at)),
        num_ids,
        *((offsets_at, None) if offsets.itemsize == 8 else (None, offsets_at)),
        num_offsets,
        weights_at,
        *blocks,
    )


def _blocks(spec: Spec, sizes: Sequence[int], num_offsets: int) -> tuple[Any, ...]:
    """Bags go by feature and then rank; outputs by rank and then feature."""
    if min(sizes) < 0:
        raise ValueError(f"batch_size_per_feature_per_rank holds {min(sizes)}")
    if sum(sizes) + 1 != num_offsets:
        raise ValueError(
            f"batch_size_per_feature_per_rank adds up to {sum(sizes)} bags, "
            f"so offsets needs {sum(sizes) + 1} entries; it has {num_offsets}"
        )
    count = len(sizes)
    ranks = count // len(spec.features)
    output_starts = (c_int64 * count)()
    end = 0
    for rank in range(ranks):
        for block, width in zip(range(rank, count, ranks), spec.feature_widths, strict=True):
            output_starts[block] = end
            end += sizes[block] * width
    return count, (c_int64 * (count + 1))(0, *accumulate(sizes)), output_starts
