"""Reads a container of nn.Embedding and nn.EmbeddingBag, and builds one again."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

from ..._limits import list_within
from ..._native import MAX_FEATURES
from .._compat import has_gradient_hooks
from .._state.embedding_bags import refuse_unsupported

Form = Literal["dict", "list", "single"]
Plain = nn.Embedding | nn.EmbeddingBag


class Member(NamedTuple):
    """One plain module, but for its weight. Pickles hold these fields, in this order."""

    name: str  # its key, its index in a list, or "0"
    table: int  # the weight's position among the container's parameters
    mode: str | None  # None for an nn.Embedding
    padding_idx: int | None
    include_last_offset: bool
    sparse: bool

    @property
    def skipped_id(self) -> int | None:
        """What its forward ignores. An nn.Embedding returns its padding row as stored."""
        return None if self.mode is None else self.padding_idx


def _refuse_own_behaviour(label: str, module: nn.Module, kind: type[nn.Module]) -> None:
    """All that would be lost in silence, as only tables and options are copied."""
    state = [*dict(module.named_parameters(recurse=False)), *dict(module.named_buffers())]
    expected = ["weight"] if kind in (nn.Embedding, nn.EmbeddingBag) else []
    if type(module).forward is not kind.forward or "forward" in vars(module):
        problem = "has a forward of its own"
    elif state != expected or (expected and any(module.children())):
        problem = "is parametrized or pruned, or has parameters or buffers of its own"
    elif any(hooks for name, hooks in vars(module).items() if name.endswith("_hooks")):
        problem = "has hooks; register them on the packed module instead"
    else:
        return
    raise ValueError(f"{label} cannot be packed: this {type(module).__name__} {problem}")


def _named_modules(container: object) -> tuple[Form, list[tuple[Any, Any]]]:
    if isinstance(container, Plain):
        return "single", [("0", container)]
    if isinstance(container, nn.ModuleDict | Mapping):
        return "dict", list_within(container.items(), MAX_FEATURES, "the container")
    if isinstance(container, nn.ModuleList | list | tuple):
        modules = list_within(container, MAX_FEATURES, "the container")
        return "list", [(str(index), module) for index, module in enumerate(modules)]
    raise TypeError(
        "pack takes an nn.ModuleDict or nn.ModuleList of nn.Embedding and nn.EmbeddingBag, or one "
        f"such module, and got {type(container).__name__}"
    )


def read_container(container: object) -> tuple[Form, list[Member], list[nn.Parameter]]:
    """Its form, its members, and their distinct weights."""
    form, named = _named_modules(container)
    if not named:
        raise ValueError("the container is empty")
    members, tables = [], dict[Any, int]()
    for name, module in named:
        label = "the module" if form == "single" else f"member {name!r}"
        if type(name) is not str or not name or "." in name:
            raise ValueError(f"{label}: a name must be a string, not empty and without a dot")
        if not isinstance(module, Plain):
            raise TypeError(
                f"{label} is {type(module).__name__}, and must be nn.Embedding or nn.EmbeddingBag"
            )
        is_bag = isinstance(module, nn.EmbeddingBag)
        _refuse_own_behaviour(label, module, nn.EmbeddingBag if is_bag else nn.Embedding)
        refuse_unsupported(label, module)
        if type(module.weight) is not nn.Parameter:
            raise TypeError(f"{label} has a {type(module.weight).__name__} for its weight")
        if has_gradient_hooks(module.weight):
            raise ValueError(
                f"{label} cannot be packed: its weight has gradient hooks; register them on the "
                "packed module's parameters() instead"
            )
        table = tables.setdefault(module.weight, len(tables))
        mode = str(module.mode) if is_bag else None
        padding = None if module.padding_idx is None else module.padding_idx % len(module.weight)
        includes_last = is_bag and bool(module.include_last_offset)
        members.append(Member(name, table, mode, padding, includes_last, bool(module.sparse)))
    for kind in (nn.ModuleDict, nn.ModuleList):
        if isinstance(container, kind):
            _refuse_own_behaviour("the container", container, kind)
    return form, members, list(tables)


def build_container(form: Form, members: Sequence[Member], tables: Sequence[Tensor]) -> nn.Module:
    """Over these very tensors, which keep their requires_grad."""
    weights = [nn.Parameter(table, table.requires_grad) for table in tables]
    modules: dict[str, nn.Module] = {}
    for member in members:
        options: dict[str, Any] = {"padding_idx": member.padding_idx, "sparse": member.sparse}
        if member.mode is not None:
            options.update(mode=member.mode, include_last_offset=member.include_last_offset)
        kind: Any = nn.Embedding if member.mode is None else nn.EmbeddingBag
        modules[member.name] = kind.from_pretrained(weights[member.table].detach(), **options)
        modules[member.name].weight = weights[member.table]
    if form == "single":
        return modules["0"]
    return nn.ModuleDict(modules) if form == "dict" else nn.ModuleList(modules.values())
