"""The module that takes the place of a container of nn.Embedding and nn.EmbeddingBag."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from ..._files import Path
from .._enums import DTYPE_OF_NUMBER
from .._state import loading
from . import inputs, state
from .lookups import plan_lookups
from .member_view import PackedMember, refuse_dense_gradient
from .members import Member, build_container, read_container
from .part import Part, formats_by_table, make_parts


def pack(container: Any, *, concat: bool = False, **options: Any) -> "PackedEmbeddings":
    """Copies a plain model's embeddings into a module that does all their lookups at once.

    Args:
        container: An nn.ModuleDict or nn.ModuleList of nn.Embedding and nn.EmbeddingBag, or one
            such module. It is left as it is.
        concat: Returns one [batch, total width] tensor, with the members' outputs side by side in
            the container's order.
        options: DenseTBE's weights_precision, output_dtype, device, use_cpu, grad_dtype,
            on_bad_index and sparse. By default each table keeps what its modules have, and the
            outputs keep their type. weights_precision may also be a list with a format for each
            member, or a dict for some of them.
    """
    return PackedEmbeddings(container, concat=concat, **options)


class PackedEmbeddings(nn.Module):
    """What pack() returns. It has the container's inputs, outputs and state dict.

    Its parameters are flat, and usually there is one. Tables get another where they differ in
    type, device, `sparse` or requires_grad.
    """

    _parts: Any  # an nn.ModuleList of Part

    def __init__(self, container: Any, *, concat: bool = False, **options: Any) -> None:
        super().__init__()
        self._form, self._members, weights = read_container(container)
        self._parts = nn.ModuleList(make_parts(self._members, weights, options))
        if options.get("sparse") is not None:
            self._members = [m._replace(sparse=bool(options["sparse"])) for m in self._members]
        self._concat = bool(concat)
        self.train(getattr(container, "training", True))
        self._plan()

    def _plan(self) -> None:
        """All that follows from the members and the parts. A pickle holds none of it."""
        self._lookups = plan_lookups(self._parts, self._members, self._form == "dict")
        self._member_named = {member.name: member for member in self._members}

    def forward(
        self, input: Any, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Any:
        """Takes a dict or list like the container, or a KeyedJaggedTensor, and returns the like.

        Each item is what that member's forward takes: a tensor, or a tuple of ids, offsets and
        optional per-sample weights. A dict may lack keys, and any item may be None. A single
        packed module is called as the plain one was.
        """
        if offsets is not None or per_sample_weights is not None:
            if self._form != "single":
                raise TypeError("give each member's offsets with its ids, in a tuple")
            input = input, offsets, per_sample_weights
        return inputs.look_up(self, input)

    # ---- The members

    def _find(self, name: str | int | None) -> Member:
        count = len(self._members)
        if isinstance(name, slice):
            raise TypeError("a packed module cannot be sliced; give None for the inputs to omit")
        if name is None and count == 1:
            return self._members[0]
        if isinstance(name, int) and self._form != "dict":
            if not -count <= name < count:
                raise IndexError(f"index {name} is outside the {count} members")
            return self._members[name]
        if name not in self._member_named:
            raise KeyError(f"no member is named {name!r}; they are {list(self._member_named)}")
        return self._member_named[name]

    def _place_of(self, member: Member) -> tuple[Part, int]:
        part = next(part for part in self._parts if member.table in part.plain_positions)
        return part, part.plain_positions.index(member.table)

    def __getitem__(self, name: str | int) -> PackedMember:
        return PackedMember(self, self._find(name))

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys() if self._form == "dict" else self.values())

    def __contains__(self, name: object) -> bool:
        return name in self._member_named

    def keys(self) -> list[str]:
        return list(self._member_named)

    def values(self) -> list[PackedMember]:
        return [PackedMember(self, member) for member in self._members]

    def items(self) -> list[tuple[str, PackedMember]]:
        return list(zip(self.keys(), self.values(), strict=True))

    def __getattr__(self, name: str) -> Any:
        """The paths in the state dict lead to their tables, as distributed checkpoints expect."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if not self._stands_for_plain(name):
                raise
            return getattr(self[0], name) if self._form == "single" else self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__ or not self._stands_for_plain(name):
            super().__setattr__(name, value)
        elif self._form == "single":
            setattr(self[0], name, value)
        else:
            raise AttributeError(
                f"member {name!r} cannot be replaced; do that before pack(), or after unpack()"
            )

    def _stands_for_plain(self, name: str) -> bool:
        """Whether the plain container, or the single module, had this attribute."""
        members = self.__dict__.get("_member_named")
        if members is None:
            return False
        return name in (PackedMember.ATTRIBUTES if self._form == "single" else members)

    # ---- The tables

    def table(self, name: str | int | None = None) -> Tensor:
        """A view of a member's table that carries gradient, for a tied softmax or a penalty.

        Call it in each forward. It has the table's type, which may be narrower than the outputs'.
        """
        member = self._find(name)
        part, index = self._place_of(member)
        if part.weights.dtype == torch.uint8:
            raise RuntimeError(
                f"the table of {member.name!r} is quantised or among mixed formats, and has no "
                'view of its values; use quantized("fp32") or unpack()'
            )
        if part.sparse and part.weights.requires_grad:
            refuse_dense_gradient(member.name)
        start, end = part.weights_physical_offsets[index : index + 2]
        return part.weights[start:end].view(part.embedding_specs[index])

    def table_dict(self, key: str = "{}") -> dict[str, Tensor]:
        """A writable view of each member's table, which carries no gradient."""
        tables = state.in_plain_order(
            self._parts, (p.split_embedding_weights() for p in self._parts)
        )
        keys = loading.table_keys(self.keys(), key)
        return {key: tables[m.table] for key, m in zip(keys, self._members, strict=True)}

    def load_table_dict(self, tensors: Mapping[str, Tensor], key: str = "{}") -> None:
        """Copies in every table, converting its type. A tied table needs one of its names."""
        table_of = {
            k: m.table
            for k, m in zip(loading.table_keys(self.keys(), key), self._members, strict=True)
        }
        sources = {t: torch.as_tensor(tensors[k]) for k, t in table_of.items() if k in tensors}
        if missing := [name for name, table in table_of.items() if table not in sources]:
            raise ValueError(f"missing tables: {missing}")
        state.load_tables(self._parts, sources, assigns=False)

    def sparse_gradients(self) -> dict[str, tuple[Tensor, Tensor]]:
        """As DenseTBE's, for each member whose table has a sparse gradient."""
        if not any(part.sparse for part in self._parts):
            raise RuntimeError("sparse_gradients() needs sparse=True, and these tables are dense")
        by_name: dict[str, tuple[Tensor, Tensor]] = {}
        for part in self._parts:
            gradients = part.sparse_gradients().values() if part.sparse else ()
            for names, gradient in zip(part.member_names, gradients, strict=False):
                by_name.update(dict.fromkeys(names, gradient))
        return by_name

    # ---- Copies

    def unpack(self) -> Any:
        """Plain modules with copies of the tables, in a container like the one that was packed."""
        by_part = (state.plain_tables(p, DTYPE_OF_NUMBER[p.output_dtype]) for p in self._parts)
        tables = state.in_plain_order(self._parts, by_part)
        return build_container(self._form, self._members, tables).train(self.training)

    def _formats(self, dtype: Any) -> list[str]:
        wanted = formats_by_table({} if dtype is None else dtype, self._members, "dtype")
        return [wanted.get(table, own) for table, own in enumerate(state.formats_of(self._parts))]

    def quantized(self, dtype: Any) -> "PackedEmbeddings":
        """A frozen copy for inference. `dtype` is as pack()'s weights_precision."""
        formats = self._formats(dtype)
        copies = {
            id(part): part.quantized([formats[table] for table in part.plain_positions])
            for part in self._parts
        }
        return copy.deepcopy(self, copies).eval()

    def save(self, path: Path, dtype: Any = None, *, base: Path | None = None) -> None:
        """As one file of tables for C, Tables.load() or DenseTBE.load(), with a feature a member.

        An nn.Embedding becomes a feature that sums, to be given bags of one id. With `base`, it
        writes a delta: only the rows that differ from that file's.
        """
        state.save(self._parts, self._members, path, self._formats(dtype), base)

    def extra_repr(self) -> str:
        return f"{self._form} of {len(self._members)}" + ", concat=True" * self._concat

    # ---- Staying whole as PyTorch converts, loads and copies the module

    def requires_grad_(self, requires_grad: bool = True) -> "PackedEmbeddings":
        for part in self._parts:
            part.requires_grad_(requires_grad)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "PackedEmbeddings":
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._plan()
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        def tables_of(part: Part) -> list[Tensor]:
            if keep_vars and part.weights.requires_grad:
                return loading.split(part.embedding_specs, part.weights)
            return part.whole_tables()

        tables = state.in_plain_order(self._parts, map(tables_of, self._parts))
        formats = state.formats_of(self._parts)
        for member in self._members:
            key = state.key_of(self._form, member.name, formats[member.table])
            destination[prefix + key] = tables[member.table]

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        lists = missing_keys, unexpected_keys, error_msgs
        super()._load_from_state_dict(state_dict, prefix, local_metadata, False, *lists)  # hooks
        formats, sources, used = state.formats_of(self._parts), {}, set()
        for member in self._members:
            own = prefix + state.key_of(self._form, member.name, formats[member.table])
            key = own if own in state_dict else prefix + state.key_of(self._form, member.name)
            if key in state_dict:
                sources[member.table] = state_dict[key]
                used.add(key)
            elif strict:
                missing_keys.append(own)
        if strict:
            unexpected_keys += [k for k in state_dict if k.startswith(prefix) and k not in used]
        try:
            assigns = bool(local_metadata.get("assign_to_params_buffers"))
            state.load_tables(self._parts, sources, assigns)
        except (FloatingPointError, OverflowError, TypeError, ValueError) as error:
            error_msgs.append(f"the tables of {prefix or 'this module '}were not loaded: {error}")
        self._plan()

    def __prepare_scriptable__(self) -> NoReturn:
        raise NotImplementedError(
            "a packed module has no TorchScript; use torch.export, or unpack()"
        )

    def __getstate__(self) -> dict[str, Any]:
        own: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        del own["_lookups"], own["_member_named"]
        return own | {"_members": [tuple(member) for member in self._members]}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        members = [Member(*fields) for fields in saved["_members"]]
        super().__setstate__(saved | {"_members": members})  # type: ignore[no-untyped-call]
        self._plan()
