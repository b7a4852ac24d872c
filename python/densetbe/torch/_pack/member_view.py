"""What packed["name"] gives, so that code which reaches into the plain container still runs."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from . import inputs, state
from .members import Member


def refuse_dense_gradient(name: str, *_: object) -> NoReturn:
    raise RuntimeError(
        f"the table of {name!r} has a sparse gradient, which only lookups can add to; pack it with "
        "sparse=False, or read its values from table_dict()"
    )


class _Weight(nn.Parameter):
    """A view that is made for each use, so whatever is set on it alone would be lost in silence."""

    _trains: bool
    _load: Callable[[Tensor], None]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "requires_grad":
            self.requires_grad_(value)
        elif name != "data":
            super().__setattr__(name, value)
        elif value.shape != self.shape:
            raise ValueError(
                f"a packed table keeps its shape, {tuple(self.shape)}, and got "
                f"{tuple(value.shape)}; resize it before pack(), or after unpack()"
            )
        else:
            self._load(value)

    def requires_grad_(self, mode: bool = True) -> "_Weight":
        if mode != self._trains:
            raise RuntimeError(
                "a packed table shares its parameter with others; freeze it before pack(), give it "
                "a rate of 0 with per_table, or call requires_grad_() on the packed module"
            )
        return self

    def register_hook(self, hook: Any) -> NoReturn:
        raise RuntimeError(
            "a hook on this view would miss the lookups' gradient; register it on the packed "
            "module's parameters()"
        )

    register_post_accumulate_grad_hook = register_hook

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().clone().__reduce_ex__(protocol)


class PackedMember:
    """Stands in for one plain module."""

    __slots__ = ("_member", "_packed")

    ATTRIBUTES = (
        *("weight", "num_embeddings", "embedding_dim"),
        *("mode", "padding_idx", "include_last_offset", "sparse"),
    )

    def __init__(self, packed: inputs.Packed, member: Member) -> None:
        self._packed, self._member = packed, member

    def __call__(
        self, input: Any, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """A lookup of its own, with the cost of a whole call."""
        key = self._member.name if self._packed._form == "dict" else int(self._member.name)
        item = (
            input
            if offsets is None and per_sample_weights is None
            else (input, offsets, per_sample_weights)
        )
        output: Tensor = inputs.look_up_each(self._packed, {key: item})[key]
        return output

    @property
    def weight(self) -> Tensor:
        """As table(). A table with a sparse gradient has one too, which refuses a backward."""
        packed, name = self._packed, self._member.name
        part, _ = packed._place_of(self._member)
        if part.sparse and not torch.is_grad_enabled():
            table: Tensor = packed.table_dict()[name]
        elif part.sparse and part.weights.requires_grad and not torch.compiler.is_compiling():
            table = packed.table_dict()[name].requires_grad_()
            table.register_hook(partial(refuse_dense_gradient, name))
        else:
            table = packed.table(name)
        if torch.compiler.is_compiling():
            return table
        weight, position = table.as_subclass(_Weight), self._member.table
        weight._trains = part.weights.requires_grad
        weight._load = lambda values: state.load_tables(packed._parts, {position: values}, False)
        return weight

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__slots__:
            object.__setattr__(self, name, value)
        elif not (name == "weight" and self._is_own_weight(value)):  # as after `weight *= 2`
            advice = (
                "assign values to weight.data, or tie another layer to it with table()"
                if name == "weight"
                else "do that before pack(), or after unpack()"
            )
            raise AttributeError(f"the {name} of a packed member cannot be set; {advice}")

    def _is_own_weight(self, value: object) -> bool:
        return isinstance(value, _Weight) and value.is_set_to(self.weight)

    def __getattr__(self, name: str) -> Any:
        if name not in self.ATTRIBUTES:
            raise AttributeError(f"a packed member has no {name}; unpack() gives plain modules")
        if name in Member._fields:
            return getattr(self._member, name)
        part, index = self._packed._place_of(self._member)
        return part.embedding_specs[index][name == "embedding_dim"]
