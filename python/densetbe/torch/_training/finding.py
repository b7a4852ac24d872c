"""Finds the tables in a model, and the names that they go by."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

from torch import nn

from .._distributed import torchrec_models
from .._module import DenseTBE
from .._pack.part import Part
from . import under_torchrec

_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)
_WRAPPED = ("_orig_mod", torchrec_models.WRAPPED_MODEL)  # by torch.compile, and by TorchRec


class Found(NamedTuple):
    module: DenseTBE
    # As in named_modules(), and without the wrappers. For a part, they are its packed module's.
    full_path: str
    path: str


def names_by_table(module: DenseTBE) -> list[list[str]]:
    """A tied table of a packed module has several, and a table's shards all have its name."""
    if isinstance(module, Part):
        return module.member_names
    return [[name] for name in torchrec_models.whole_table_names(module)]


def join(*names: str) -> str:
    return ".".join(filter(None, names))


def _walk(model: nn.Module) -> Iterator[Found]:
    """In the order of modules()."""
    modules, paths = dict(model.named_modules()), {"": ""}
    for full_path, module in modules.items():
        if full_path:
            above, _, name = full_path.rpartition(".")
            is_wrapped = isinstance(modules[above], _PARALLEL) or name in _WRAPPED
            paths[full_path] = paths[above] if is_wrapped else join(paths[above], name)
        if isinstance(module, DenseTBE):
            # A part lies two levels below its packed module.
            named = ".".join(full_path.split(".")[:-2]) if isinstance(module, Part) else full_path
            yield Found(module, named, paths[named])
        elif torchrec_models.is_collection(module):
            for each in under_torchrec.unfused_modules(module):
                yield Found(each, full_path, paths[full_path])


def _check_model(model: object, taker: str) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"{taker} takes a DenseTBE, a packed module or a model that holds them, and got "
            f"{type(model).__name__}; pass the module itself, and not its parameters"
        )
    return model


def _warn_of_cut_ties(model: nn.Module, modules: list[DenseTBE]) -> None:
    """pack() cannot see the rest of the model, so this is the first chance to tell."""
    packed = {id(p) for part in modules if isinstance(part, Part) for p in part.plain_parameters()}
    for name, parameter in model.named_parameters() if packed else ():
        if id(parameter) in packed and parameter.requires_grad:
            warnings.warn(
                f"{name} is a table that pack() has copied, so the two would train apart, and a "
                "plain model would load only one of them; use the packed module's table() in its "
                "place",
                stacklevel=5,
            )


def find_trainable(model: object) -> list[list[Found]]:
    """For each distinct `weights` that has a gradient when unfrozen, the modules that hold it."""
    model = _check_model(model, "this optimizer")
    everything = list(_walk(model))
    if collections := torchrec_models.collections_in(model):
        if not everything:
            return [[Found(under_torchrec.in_place_of_none(collections), "", "")]]
        under_torchrec.warn_of_default_updates(collections)
    if not everything:
        raise TypeError(
            f"this {type(model).__name__} holds no DenseTBE and no packed module; use "
            "densetbe.torch.pack() on its embeddings first, or train it with torch.optim"
        )
    floats = [(each.module.weights, each) for each in everything if not each.module._spec.formats]
    if not floats:
        raise ValueError(
            "these tables are quantised or mixed, and so frozen; train a float module, such "
            "as their quantized('fp32').requires_grad_(), and quantise it afterwards"
        )
    _warn_of_cut_ties(model, [each.module for _, each in floats])
    by_weights: dict[int, list[Found]] = {}
    for weights, found in floats:
        by_weights.setdefault(id(weights), []).append(found)
    return list(by_weights.values())


def other_parameters(model: nn.Module) -> list[nn.Parameter]:
    """The model's parameters, in their order, but for the weights of densetbe's modules.

    These are the ones to give to torch.optim, beside an optimizer of densetbe's on the model.
    Under TorchRec, the tables that have a fused update are left out too.
    """
    found = list(_walk(_check_model(model, "other_parameters")))  # which keeps their ids in use
    tables = {id(each.module._parameters.get("weights")) for each in found}
    for collection in torchrec_models.collections_in(model):
        tables.update(map(id, torchrec_models.fused_parameters(collection)))
    return [
        parameter
        for parameter in model.parameters()
        if tables.isdisjoint([id(parameter), id(torchrec_models.whole_parameter(parameter))])
    ]
