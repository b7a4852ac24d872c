"""What an optimizer's state dict says of its tables, and the checks that it passes on loading."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from .._module import DenseTBE
from .._state.state_dicts import check_table_order, check_table_shapes, describe_tables
from .per_table import check_factors
from .settings import check_and_size, refuse_coupled_adam

Metadata = Mapping[str, Any]


def _key_of(group: int) -> str:
    return str(group or "")


def describe(
    modules: Sequence[DenseTBE], paths: Sequence[str], optional_keys: Sequence[str]
) -> dict[str, Any]:
    """A state dict's `_metadata`, which has an entry for each parameter group."""
    metadata = {}
    for group, module in enumerate(modules):
        own = describe_tables(module._spec, module.table_names)
        metadata[_key_of(group)] = own | {"optional_keys": list(optional_keys)}
    if len(modules) > 1:
        metadata[""]["module_paths"] = list(paths)
    return metadata


def metadata_of(metadata: Mapping[str, Metadata], group: int) -> Metadata:
    return metadata.get(_key_of(group), {})


def check_modules(groups: Sequence[Mapping[str, Any]], paths: list[str], first: Metadata) -> None:
    """Modules may be renamed, but a path that both sides have must be in the same place."""
    if [len(group["params"]) for group in groups] != [1] * len(paths):
        raise ValueError(
            f"the state dict has {sum(len(group['params']) for group in groups)} parameters in "
            f"{len(groups)} groups, and this optimizer has {len(paths)}, each in its own group"
        )
    saved_paths = first.get("module_paths", paths)
    if any(path != own and path in paths for path, own in zip(saved_paths, paths, strict=False)):
        raise ValueError(
            "the optimizer's state was not loaded: it was saved with the modules in the order "
            f"{saved_paths}, and here they are {paths}"
        )


def read_group(
    algorithm: int,
    module: DenseTBE,
    saved: dict[str, Any],
    constructed: dict[str, Any],
    metadata: Metadata,
) -> dict[str, Any]:
    """A setting that its writer did not know keeps the constructor's value."""
    known = {*metadata.get("optional_keys", ())}
    if saved.get("weight_decay"):  # that of torch.optim's SGD and Adagrad is not decoupled
        known.add("decoupled_weight_decay")
    group = {key: value for key, value in constructed.items() if key not in known} | saved
    refuse_coupled_adam(algorithm, group)
    check_and_size(algorithm, group, module)
    check_factors(group, module._spec)
    return group


def check_state(
    module: DenseTBE,
    saved: Mapping[str, Tensor],
    wanted: Mapping[str, tuple[int, ...]],
    metadata: Metadata,
) -> None:
    if (found := {key: tuple(tensor.shape) for key, tensor in saved.items()}) != wanted:
        raise ValueError(f"the saved state is {found}, and this optimizer's is {wanted}")
    try:
        check_table_order(module.table_names, metadata)
        if len(wanted) > 1:  # a step count alone fits tables of any shape
            check_table_shapes(module._spec, metadata)
    except ValueError as error:
        raise ValueError(f"the optimizer's state was not loaded: {error}") from None


def keep_rate_tensors(groups: Sequence[dict[str, Any]], earlier_rates: Sequence[Any]) -> None:
    """Moves loaded rates into the tensors that the groups had, which a captured graph may read."""
    filled: dict[int, float] = {}
    for group, tensor in zip(groups, earlier_rates, strict=True):
        if isinstance(tensor, Tensor):
            rate = float(group["lr"])
            is_taken = filled.setdefault(id(tensor), rate) != rate  # by a group that shared it
            group["lr"] = tensor.detach().clone() if is_taken else tensor
            group["lr"].detach().fill_(rate)
