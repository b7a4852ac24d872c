"""The tables of a packed module that can share one parameter. Usually that is all of them."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from ..._formats import QUANTISED
from .._enums import DTYPE_OF_NUMBER, SparseType, read_formats, read_precision
from .._module import DenseTBE
from .._passes.devices import DTYPES, choose_device
from .._state.loading import holds_values
from .._state.packed import views
from .members import Member

_OPTIONS = (
    *("weights_precision", "output_dtype", "device", "use_cpu"),
    *("grad_dtype", "on_bad_index", "sparse"),
)

_plain_parameters: "weakref.WeakKeyDictionary[Part, list[Any]]" = weakref.WeakKeyDictionary()


def _seated(tensor: Tensor, memory: Tensor) -> Tensor:
    """Puts it on that memory, in a new storage. It keeps the version that autograd checks."""
    with torch.inference_mode(tensor.is_inference()):
        tensor.data = from_dlpack(to_dlpack(memory))
    return tensor


class Part(DenseTBE):
    """It has a feature for each member, and leaves the state dict to the packed module."""

    member_names: list[list[str]]  # for each table
    plain_positions: list[int]  # of each table, among the plain container's parameters
    _output_follows_conversions: bool
    _memory: Tensor | None = None  # see _hide_memory()

    def plain_parameters(self) -> list[nn.Parameter | None]:
        """Those that were packed, while they exist. A copy or a pickle knows none."""
        references = _plain_parameters.get(self)
        return [each() for each in references] if references else [None] * len(self.table_names)

    def formats(self) -> list[str]:
        return read_formats(self.weights_precision, len(self.table_names), "weights_precision")

    def whole_tables(self) -> list[Tensor]:
        """Aliases that each fill a storage of their own, as safetensors refuses any others."""
        weights = self._whole_weights()
        memory = self._memory if self._has_own_memory() else None
        if not holds_values(weights) or (memory is None and not weights.is_shared()):
            return views(self._spec, weights)
        tables = views(self._spec, weights if memory is None else memory)
        return [_seated(weights.detach(), table) for table in tables]

    def _hide_memory(self) -> None:
        """For new weights, of which there is no view yet.

        share_memory() moves a storage, and would free the memory under its aliases. So the
        weights are an alias too, of a tensor that nothing else can reach. A storage that counts
        as shared, as a GPU's does, never moves.
        """
        if holds_values(self.weights) and not self.weights.is_shared():
            self._memory = self.weights.detach()
            _seated(self.weights, self._memory)

    def _whole_weights(self) -> Tensor:
        if hasattr(self.weights, "device_mesh"):
            raise RuntimeError(
                "the packed tables are sharded, so no rank holds a whole one, and there is no "
                "state dict; copy each parameter's full_tensor() into a model that is not sharded"
            )
        return super()._whole_weights()

    def _has_own_memory(self) -> bool:
        return (
            self._memory is not None
            and holds_values(self.weights)
            and self._memory.data_ptr() == self.weights.data_ptr()
        )

    def _allocate(self, dtype: torch.dtype, device: torch.device) -> None:
        super()._allocate(dtype, device)
        self._hide_memory()

    def quantized(self, dtype: Any) -> "Part":
        part = super().quantized(dtype)
        part._hide_memory()
        return part

    def _adopt_weights(self) -> None:
        super()._adopt_weights()
        self._buffers.clear()  # they exist for FBGEMM's state dicts alone
        if not self._has_own_memory():
            self._memory = None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Part":
        """A plain module's output has the type that .half() and the like give its table."""
        dtype = DTYPE_OF_NUMBER[self.output_dtype]
        dtype = fn(torch.empty(0, dtype=dtype, device=self.weights.device)).dtype
        if self._output_follows_conversions and dtype not in DTYPES:
            raise TypeError(f"the outputs cannot become {dtype}; use FP32, FP16 or BF16")
        before = self.weights.device, self.weights.dtype
        super()._apply(fn, recurse)
        if before != (self.weights.device, self.weights.dtype):
            self._hide_memory()
        if self._output_follows_conversions:
            self.output_dtype = SparseType.from_dtype(dtype).as_int()
        return self

    def _save_to_state_dict(self, *_: Any, **_named: Any) -> None:
        pass

    def _load_from_state_dict(self, *_: Any, **_named: Any) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_memory": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._hide_memory()


def formats_by_table(given: Any, members: Sequence[Member], argument: str) -> dict[int, str]:
    """From one format, a list with one for each member, or a dict for some of them."""
    if isinstance(given, Mapping):
        wanted = {str(name): read_precision(each, argument).value for name, each in given.items()}
        if unknown := wanted.keys() - {member.name for member in members}:
            raise ValueError(f"{argument} names {sorted(unknown)}, which the container lacks")
    else:
        formats = read_formats(given, len(members), argument)
        wanted = {member.name: each for member, each in zip(members, formats, strict=True)}
    by_table: dict[int, str] = {}
    for member in members:
        name = wanted.get(member.name)
        if name and by_table.setdefault(member.table, name) != name:
            raise ValueError(f"{argument} gives two formats to the tied table of {member.name!r}")
    return by_table


def _own_type(weight: Tensor, name: str) -> str:
    if weight.dtype not in DTYPES:
        raise TypeError(
            f"the table of {name!r} is {weight.dtype}; convert it to FP32, FP16 or BF16 first"
        )
    return SparseType.from_dtype(weight.dtype).value


def make_parts(
    members: Sequence[Member], weights: Sequence[nn.Parameter], options: dict[str, Any]
) -> list[Part]:
    """Copies the weights, into one part for each kind of table."""
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise TypeError(f"pack has no option {unknown[0]}; it has concat, {', '.join(_OPTIONS)}")
    options = {name: value for name, value in options.items() if value is not None}
    formats = formats_by_table(options.pop("weights_precision", {}), members, "weights_precision")
    device, use_cpu = options.pop("device", None), options.pop("use_cpu", False)
    readers: list[list[Member]] = [[] for _ in weights]
    for member in members:
        readers[member.table].append(member)

    groups: dict[tuple[Any, ...], list[int]] = {}
    for table, weight in enumerate(weights):
        own_type = _own_type(weight, readers[table][0].name)
        is_quantised = formats.setdefault(table, own_type) in QUANTISED
        # In a plain model, one dense reader makes a tied table's whole gradient dense.
        is_sparse = bool(options.get("sparse", all(each.sparse for each in readers[table])))
        key = (
            weight.device if device is None and not use_cpu else choose_device(device, use_cpu),
            options.get("output_dtype", own_type),
            None if is_quantised else (formats[table], is_sparse, weight.requires_grad),
        )
        groups.setdefault(key, []).append(table)

    parts = []
    for (where, output_dtype, training), tables in groups.items():
        arguments = options | {"output_dtype": output_dtype, "sparse": training and training[1]}
        if training is None:
            arguments.pop("grad_dtype", None)
        arguments["weights_precision"] = [formats[table] for table in tables]
        part = _make_part(members, readers, {t: weights[t] for t in tables}, where, arguments)
        part._output_follows_conversions = "output_dtype" not in options
        parts.append(part.requires_grad_(bool(training and training[2])))
    return parts


def _make_part(
    members: Iterable[Member],
    readers: Sequence[Sequence[Member]],
    weights: dict[int, nn.Parameter],
    device: torch.device,
    arguments: dict[str, Any],
) -> Part:
    index_of = {table: index for index, table in enumerate(weights)}
    own = [member for member in members if member.table in index_of]
    part = Part(
        [weight.shape for weight in weights.values()],
        [index_of[member.table] for member in own],
        pooling_mode=[member.mode or "sum" for member in own],  # an nn.Embedding has bags of one
        padding_idx=[readers[table][0].padding_idx for table in weights],
        table_names=[readers[table][0].name for table in weights],
        device="meta",  # draws no random numbers
        **arguments,
    )
    part.member_names = [[member.name for member in readers[table]] for table in weights]
    part.plain_positions = list(weights)
    _plain_parameters[part] = [weakref.ref(weight) for weight in weights.values()]
    if device.type != "meta":
        part._allocate(part.weights.dtype, device)
        part.load_table_dict(dict(zip(part.table_names, weights.values(), strict=True)))
    return part
