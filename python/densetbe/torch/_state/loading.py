"""Checks and copies values and state that replace a module's own."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from ..._out_of_memory import retry_without_idle_memory
from ..._spec import Spec
from .._passes.devices import runner_for

_PIECE = 2**22  # elements searched at a time, which bounds the memory of a search
_WRAPPERS = {"", "module", "_orig_mod"}  # what DDP and torch.compile put before a model's keys

Copy = tuple[Tensor, Tensor]  # a target and its source


def holds_values(tensor: Tensor) -> bool:
    """False on the meta device, and for a subclass such as one rank's shard."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_meta


def allocate_weights(spec: Spec, dtype: torch.dtype, device: torch.device) -> Tensor:
    count = spec.table_starts[-1]
    if not holds_values(torch.empty(0, device=device)):  # meta, or fake
        return torch.empty(count, dtype=dtype, device=device)
    runner = runner_for(device)
    return runner.zeros(runner.layout(spec.text, dtype), dtype, count)


def as_parameter(weights: Tensor) -> torch.nn.Parameter:
    """Bytes are a parameter too, as DDP would broadcast a buffer in every forward."""
    return torch.nn.Parameter(weights, requires_grad=weights.is_floating_point())


def split(shapes: list[tuple[int, int]], weights: Tensor) -> list[Tensor]:
    """TorchScript compiles this too."""
    tables, start = [], 0
    for rows, width in shapes:
        tables.append(weights[start : start + rows * width].view(rows, width))
        start += rows * width
    return tables


@retry_without_idle_memory
def check_range(
    tables: Sequence[Tensor], dtype: torch.dtype, spec: Spec, first_table: int = 0
) -> None:
    """Refuses a finite value that `dtype` would make infinite, as the C library's import does."""
    largest = torch.finfo(dtype).max
    for index, table in enumerate(tables, first_table):
        if not table.is_floating_point():
            raise TypeError(
                f"{spec.label(index)} is given as {table.dtype}, which is not floating-point"
            )
        if torch.finfo(table.dtype).max <= largest or not holds_values(table):
            continue
        step = max(1, _PIECE // table.shape[1])
        for first in range(0, len(table), step):
            piece = table.detach()[first : first + step]
            if all(abs(extreme.item()) <= largest for extreme in piece.aminmax()):
                continue
            for row, column in (piece.to(dtype).isinf() & piece.isfinite()).nonzero()[:1].tolist():
                raise OverflowError(
                    f"{spec.label(index)}, row {first + row}, column {column}: "
                    f"{piece[row, column].item():.9g} is too large for {dtype}"
                )


def table_keys(names: Sequence[str], key: str) -> list[str]:
    if key.count("{}") != 1:
        raise ValueError(f"key is {key!r}, and needs one {{}} for the table's name")
    return [key.replace("{}", name) for name in names]


def _holds_tables_alone(keys: Iterable[str], key: str) -> bool:
    """Whether all that fits `key` is a table, as in a list of bags, or may be another layer."""
    if key == "{}":
        return True
    before, after = key.split("{}")
    within = [name.removeprefix(before) for name in keys if name.startswith(before)]
    if not all(name.endswith(after) for name in within):  # such as a bias
        return False
    names = [name.removesuffix(after) for name in within]
    # At a model's top, layers stand beside the tables unless the model is a list.
    is_top = set(before.split(".")) <= _WRAPPERS
    return all(name.isdecimal() if is_top else "." not in name for name in names)


def pick_tables(
    names: Sequence[str], weights: Tensor, tensors: Mapping[str, Tensor], key: str
) -> dict[str, Tensor]:
    """A tensor for each table of `weights`, in their order."""
    keys = dict.fromkeys(table_keys(names, key))
    before, after = key.split("{}")
    missing = [name for name in keys if name not in tensors]
    offered = (name for name in tensors if name.startswith(before) and name.endswith(after))
    unexpected = [name for name in offered if name not in keys]
    if missing or (unexpected and _holds_tables_alone(tensors, key)):
        raise ValueError(f"missing tables: {missing}; unexpected tables: {unexpected}")
    picked = {name: torch.as_tensor(tensors[name]).detach() for name in keys}
    for name, source in picked.items():
        if source.is_meta != weights.is_meta:
            raise ValueError(
                f"{name!r} is on {source.device} and the tables are on {weights.device}; "
                "the meta device holds no values"
            )
    return picked


def plan_copies(spec: Spec, weights: Tensor, picked: dict[str, Tensor]) -> list[Copy]:
    """Checks every table, and writes none."""
    for index, (name, source) in enumerate(picked.items()):
        spec.check_table_shape(index, source.shape, repr(name))
    sources = list(picked.values())
    check_range(sources, weights.dtype, spec)
    pairs = zip(split(spec.shapes, weights), sources, strict=True)
    return [(target, source) for target, source in pairs if not _is_same(target, source)]


def copy_into(all_weights: Sequence[Tensor], copies: Sequence[Copy]) -> None:
    """A source may be a view of another of these tables, which would be overwritten first."""

    def kept_safe(source: Tensor) -> Tensor:
        is_at_risk = any(_lies_in(weights, source) for weights in all_weights)
        return retry_without_idle_memory(torch.clone)(source) if is_at_risk else source

    for target, source in [(target, kept_safe(source)) for target, source in copies]:
        target.copy_(source)


def _is_same(table: Tensor, source: Tensor) -> bool:
    if not _lies_in(table, source) or source.is_neg():
        return False
    first, second = ((t.data_ptr(), t.dtype, t.stride()) for t in (table, source))
    return first == second


def _lies_in(weights: Tensor, source: Tensor) -> bool:
    """By address, as an alias may have a storage of its own."""
    if not holds_values(weights) or not holds_values(source) or weights.device != source.device:
        return False
    own, other = weights.untyped_storage(), source.untyped_storage()
    return -other.nbytes() < other.data_ptr() - own.data_ptr() < own.nbytes()
