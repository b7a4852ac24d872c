"""The rows of a distributed checkpoint's matrices, through PyTorch's reader, shard by shard.

It drives the reader itself. torch.distributed.checkpoint.load() would read the metadata again for
each shard, leave a gap unfilled in silence, and turn Ctrl-C into a CheckpointException.
"""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorStorageMetadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, ReadItem

from .. import _compat

_METADATA = ".metadata"


class _Shard(NamedTuple):
    rows: range
    columns: range
    place: MetadataIndex


class _Band(NamedTuple):
    """Rows that lie in the same shards."""

    rows: range
    shards: list[_Shard]


class _Keeper(Tensor):
    """Keeps what the reader would copy into it, as a copy would double the peak memory.

    Its own pages stay untouched, unless a reader fills it in some other way.
    """

    kept: Tensor | None = None

    def detach(self) -> "_Keeper":
        return self

    def copy_(self, other: Tensor, non_blocking: bool = False) -> "_Keeper":
        self.kept = other.detach()
        return self


class _Planner(DefaultLoadPlanner):
    def __init__(self, target: Tensor) -> None:
        super().__init__()
        self._target = target

    def resolve_tensor(self, read_item: ReadItem) -> Tensor:
        return self._target


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    """Unpickling damaged bytes can raise nearly anything."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"{what}: {type(error).__name__}: {error}") from error


def _check_is_checkpoint(folder: Path) -> None:
    if folder.is_file():
        raise ValueError(
            f"{folder}: it is a file. Name the folder that torch.distributed.checkpoint.save "
            "wrote; for a safetensors file, use DenseTBE.load() or tbe convert"
        )
    names = os.listdir(folder)
    if _METADATA in names:
        return
    if f"__0{_METADATA}" in names:
        cause = "each rank saved its own, with use_collectives=False. Save it without that"
    elif any(name.endswith(".distcp") for name in names):
        cause = "its save has not finished, or a copy has left out that hidden file"
    else:
        cause = "it is no distributed checkpoint"
    raise ValueError(f"{folder}: it has no {_METADATA}: {cause}")


def _span(numbers: range) -> str:
    return f"{numbers.start} to {numbers.stop - 1}"


def _find_bands(shards: list[_Shard], rows: int, width: int, label: str) -> Iterator[_Band]:
    """Each value has to be in exactly one shard."""
    for shard in shards:
        starts = shard.rows.start, shard.columns.start
        if min(starts) < 0 or shard.rows.stop > rows or shard.columns.stop > width:
            raise ValueError(f"{label} is {rows} x {width}, and its shard at {starts} leaves it")
    edges = {0, rows, *(edge for shard in shards for edge in (shard.rows.start, shard.rows.stop))}
    waiting = deque(sorted(shards, key=lambda shard: shard.rows.start))
    current: list[_Shard] = []
    for start, stop in pairwise(sorted(edges)):
        current = [shard for shard in current if start in shard.rows]
        while waiting and start in waiting[0].rows:
            current.append(waiting.popleft())
        current.sort(key=lambda shard: shard.columns.start)
        band = _Band(range(start, stop), current)
        ends = [0, *(shard.columns.stop for shard in current)]
        for end, begin in zip(ends, [*(s.columns.start for s in current), width], strict=True):
            if end != begin:
                fault = "leave a gap" if end < begin else "overlap"
                raise ValueError(
                    f"{label} has shards that {fault} in rows {_span(band.rows)}, "
                    f"from column {min(end, begin)}"
                )
        yield band


class Checkpoint:
    """A folder that torch.distributed.checkpoint.save wrote. It uses no process group."""

    def __init__(self, folder: Path) -> None:
        _check_is_checkpoint(folder)
        self.folder = folder
        self._reader = FileSystemReader(folder)
        self._versions: dict[Path, tuple[int, int]] = {}
        causes = f"it is damaged, or PyTorch {torch.__version__} is too old for it"
        with _blaming(f"{folder}: its {_METADATA} cannot be read; {causes}"):
            metadata = self._reader.read_metadata()
            self._reader.set_up_storage_reader(metadata, True)
            items = dict(metadata.storage_data)
            self.tensors = {
                key: entry
                for key, entry in metadata.state_dict_metadata.items()
                if isinstance(entry, TensorStorageMetadata)
            }
        self._stored = {place: _compat.stored_at(item) for place, item in items.items()}
        self._files = {_METADATA, *(name for name, _ in self._stored.values())}

    def owns(self, path: str) -> bool:
        target = os.path.realpath(path)
        return any(os.path.realpath(self.folder / name) == target for name in self._files)

    def find_bands(self, key: str) -> list[_Band]:
        """It reads no values, so that a long conversion does not fail at its last table."""
        entry, label = self.tensors[key], f'{self.folder}: table "{key}"'
        shards = []
        for chunk in entry.chunks:
            rows, columns = (
                range(at, at + size) for at, size in zip(chunk.offsets, chunk.sizes, strict=True)
            )
            if rows and columns:
                shards.append(_Shard(rows, columns, MetadataIndex(key, chunk.offsets)))
        bands = list(_find_bands(shards, entry.size[0], entry.size[1], label))
        for shard in shards:
            if shard.place not in self._stored:
                raise ValueError(f"{label} has no file for its rows {_span(shard.rows)}")
            self._check_file(shard)
        return bands

    def _check_file(self, shard: _Shard) -> None:
        name, end = self._stored[shard.place]
        file = self.folder / name
        label = f'{file}: it holds rows {_span(shard.rows)} of table "{shard.place.fqn}", and'
        try:
            about = file.stat()
        except FileNotFoundError as error:
            raise FileNotFoundError(
                error.errno, f"{label} is missing. Gather every rank's files in one folder"
            ) from None
        # A later save into the same folder has the same offsets, so it would read without fault.
        version = about.st_size, about.st_mtime_ns
        if self._versions.setdefault(file, version) != version:
            raise ValueError(f"{label} has changed during the conversion")
        if about.st_size < end:
            raise ValueError(f"{label} is truncated: it has {about.st_size} bytes of {end} or more")

    def read_shard(self, shard: _Shard) -> Tensor:
        key, origin = shard.place.fqn, torch.Size((0, 0))
        size = torch.Size((len(shard.rows), len(shard.columns)))
        own = torch.empty(size, dtype=self.tensors[key].properties.dtype, device="cpu")
        keeper = own.as_subclass(_Keeper)
        item = ReadItem(LoadItemType.TENSOR, shard.place, origin, shard.place, origin, size)
        file = self.folder / self._stored[shard.place][0]
        with _blaming(f'{file}: rows {_span(shard.rows)} of table "{key}" cannot be read'):
            self._reader.read_data(LoadPlan([item]), _Planner(keeper)).wait()
        self._check_file(shard)
        return own if keeper.kept is None else keeper.kept


class Rows:
    """One matrix, to be read once from top to bottom. It holds only the current rows' shards."""

    def __init__(self, checkpoint: Checkpoint, key: str) -> None:
        self._checkpoint, self._entry = checkpoint, checkpoint.tensors[key]
        self._bands = deque(checkpoint.find_bands(key))
        self._held: dict[_Shard, Tensor] = {}

    def read(self, first: int, count: int) -> bytes:
        dtype = self._entry.properties.dtype
        piece = torch.empty((count, self._entry.size[1]), dtype=dtype, device="cpu")
        start = first
        while start < first + count:
            band = self._bands[0]
            stop = min(band.rows.stop, first + count)
            for shard in band.shards:
                self._copy(shard, range(start, stop), piece[start - first : stop - first])
            if stop == band.rows.stop:
                self._bands.popleft()
            start = stop
        return piece.view(torch.uint8).numpy().tobytes()

    def _copy(self, shard: _Shard, rows: range, target: Tensor) -> None:
        if shard not in self._held:
            self._held[shard] = self._checkpoint.read_shard(shard)
        source = self._held[shard].narrow(0, rows.start - shard.rows.start, len(rows))
        target[:, shard.columns.start : shard.columns.stop] = source
        if rows.stop == shard.rows.stop:
            del self._held[shard]
