"""How the parts of a sparse gradient travel: as JSON and tensors, in one block of bytes a rank."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._passes.micro_batches import MicroBatch
from .._training.row_sums import RowSums

Term = MicroBatch | RowSums

# Each tensor starts at a multiple of this, so that it can be viewed in its own type.
_ALIGNMENT = 8


class Message(NamedTuple):
    about: Any  # whatever JSON can hold
    terms: list[list[Term]]  # for each parameter


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _view(block: Tensor, start: int, dtype: str, shape: Sequence[int]) -> Tensor:
    kind = getattr(torch, dtype)
    size = torch.Size(shape).numel() * kind.itemsize
    return block[start : start + size].view(kind).view(shape)


def _numbers(values: Sequence[int] | None) -> list[int] | None:
    return None if values is None else list(map(int, values))


class _Writer:
    def __init__(self, message: Message) -> None:
        self._tensors: list[tuple[list[Any], Tensor]] = []
        self._specs: dict[str, int] = {}
        self.tensor_bytes = 0
        terms = [list(map(self._describe, each)) for each in message.terms]
        header = [message.about, list(self._specs), terms]
        self.header = bytearray(json.dumps(header, separators=(",", ":")).encode())

    def _place(self, tensor: Tensor | None) -> list[Any] | None:
        if tensor is None:
            return None
        place = [self.tensor_bytes, _name_of(tensor.dtype), list(tensor.shape)]
        self._tensors.append((place, tensor))
        self.tensor_bytes += _aligned(tensor.nbytes)
        return place

    def _describe(self, term: Term) -> dict[str, Any]:
        if isinstance(term, RowSums):
            places = [self._place(term.rows), self._place(term.values)]
            return {"tensors": places, "starts": term.starts, "untouched": term.untouched}
        return {
            "tensors": list(map(self._place, term[:4])),
            "sizes": _numbers(term.batch_sizes),
            "spec": self._specs.setdefault(term.spec, len(self._specs)),
            "skips": term.skip_bad_ids,
            "dtype": _name_of(term.weights_dtype),
            "lengths": _numbers(term.bag_lengths),
        }

    def write(self, size: int, device: torch.device) -> Tensor:
        """The tensors, and then the header."""
        block = torch.zeros(size, dtype=torch.uint8, device=device)
        for place, tensor in self._tensors:
            _view(block, *place).copy_(tensor)
        header = torch.frombuffer(self.header, dtype=torch.uint8)
        block[self.tensor_bytes : self.tensor_bytes + len(header)].copy_(header)
        return block


def _read(block: Tensor, tensor_bytes: int, header_bytes: int) -> Message:
    header = block[tensor_bytes : tensor_bytes + header_bytes].cpu().numpy().tobytes()
    about, specs, terms = json.loads(header)

    def rebuild(term: dict[str, Any]) -> Term:
        tensors = [place and _view(block, *place) for place in term["tensors"]]
        if "starts" in term:
            return RowSums._make((term["starts"], *tensors, term["untouched"]))
        options = term["sizes"], specs[term["spec"]], term["skips"], getattr(torch, term["dtype"])
        return MicroBatch._make((*tensors, *options, term["lengths"], None))

    return Message(about, [list(map(rebuild, each)) for each in terms])


def _all_gather(tensor: Tensor, group: Any) -> list[Tensor]:
    gathered = [torch.empty_like(tensor) for _ in range(group.size())]
    torch.distributed.all_gather(gathered, tensor, group=group)
    return gathered


def gather(message: Message, group: Any, device: torch.device) -> list[Message]:
    """Every rank's message, in the group's order. It waits for a GPU, to learn their sizes.

    An all-gather takes blocks of one size, so each is padded to that of the largest.
    """
    writer = _Writer(message)
    own = torch.tensor([writer.tensor_bytes, len(writer.header)], device=device)
    sizes = torch.stack(_all_gather(own, group)).tolist()
    blocks = _all_gather(writer.write(max(map(sum, sizes)), device), group)
    return [_read(block, *size) for block, size in zip(blocks, sizes, strict=True)]
