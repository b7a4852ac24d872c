"""Reads the options of nn.EmbeddingBag modules."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from torch import Tensor, nn

from ..._limits import list_within
from ..._native import MAX_FEATURES

T = TypeVar("T")

Bags = Iterable[nn.Module] | Mapping[str, nn.Module] | nn.ModuleDict

# Each with the value that leaves it off. `sparse` changes only the form of a bag's gradient.
_UNSUPPORTED = {"max_norm": None, "scale_grad_by_freq": False}


def refuse_unsupported(label: str, module: nn.Embedding | nn.EmbeddingBag) -> None:
    for option, off in _UNSUPPORTED.items():
        if getattr(module, option) != off:
            raise ValueError(f"{label}: {option}={getattr(module, option)} is not supported")


def _checked(name: str, bag: object) -> nn.EmbeddingBag:
    if not isinstance(bag, nn.EmbeddingBag):
        raise TypeError(f"bag {name} is {type(bag).__name__}, and must be nn.EmbeddingBag")
    refuse_unsupported(f"bag {name}", bag)
    return bag


def _common(values: Iterable[T], what: str, remedy: str) -> T:
    first, *others = dict.fromkeys(values)
    if others:
        raise ValueError(f"the bags differ in {what}: {first} and {others[0]}; {remedy}")
    return first


def read_bags(bags: Bags, options: dict[str, Any]) -> tuple[dict[str, Any], list[Tensor], bool]:
    """The module's arguments, its tables, and whether they train. Tied bags share a table."""
    named: Iterable[tuple[object, object]]
    if isinstance(bags, Mapping | nn.ModuleDict):
        named = list_within(bags.items(), MAX_FEATURES, "bags")
    else:
        named = enumerate(list_within(bags, MAX_FEATURES, "bags"))
    features = {str(name): _checked(str(name), bag) for name, bag in named}
    if not features:
        raise ValueError("there must be at least one bag")
    weights = {name: bag.weight for name, bag in features.items()}
    owners: dict[Tensor, str] = {}
    for name, weight in weights.items():
        owner = owners.setdefault(weight, name)
        if features[owner].padding_idx != features[name].padding_idx:
            raise ValueError(f"bags {owner} and {name} share a weight, and differ in padding_idx")
    tables = list(owners)
    table_of = {table: index for index, table in enumerate(tables)}

    arguments: dict[str, Any] = {
        "embedding_specs": [table.shape for table in tables],
        "feature_table_map": [table_of[weight] for weight in weights.values()],
        "pooling_mode": [bag.mode for bag in features.values()],
        "padding_idx": [features[name].padding_idx for name in owners.values()],
        "table_names": list(owners.values()),
    }
    if "weights_precision" not in options:
        dtypes = (table.dtype for table in tables)
        arguments["weights_precision"] = _common(dtypes, "dtype", "pass weights_precision")
    if "device" not in options and not options.get("use_cpu"):
        arguments["device"] = _common((table.device for table in tables), "device", "pass device")
    trains = _common(
        (table.requires_grad for table in tables),
        "requires_grad",
        "put the frozen ones in a module of their own",
    )
    return arguments | options, tables, trains
