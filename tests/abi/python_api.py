"""Describes the Python package's public names, and finds what a newer description breaks.

A description maps each name to a text, or to a list of parameters as they are written in a `def`.
"""

import enum
import inspect
import re

import torch

import densetbe
import densetbe.torch
import densetbe.torchrec

PROTOCOLS = ("__call__", "__getitem__", "__iter__", "__len__")


def parameters(function):
    written = []
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.KEYWORD_ONLY and not any(text[0] == "*" for text in written):
            written.append("*")
        if each.kind == each.POSITIONAL_ONLY:
            written.append("/")
        else:
            written.append(str(each.replace(annotation=each.empty)))
    return written


def _describe(path, value):
    if inspect.ismodule(value):
        for name in value.__all__:
            yield from _describe(f"{path}.{name}", getattr(value, name))
    elif inspect.isclass(value):
        yield from _describe_class(path, value)
    elif isinstance(value, enum.Enum):
        yield path, repr(value.value)
    else:
        yield path, parameters(value) if callable(value) else "attribute"


def _describe_class(path, kind):
    """Without the members of PyTorch's and Python's classes, which differ between versions."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("densetbe")]
    base = next(base for base in kind.__mro__ if base not in own)
    yield path, f"subclass of {base.__name__}"
    if issubclass(kind, enum.Enum):
        names = set(kind.__members__)
    else:
        names = set()
        yield f"{path}.__init__", parameters(kind)
    names |= {name for base in own for name in vars(base) if name[0] != "_" or name in PROTOCOLS}
    for name in names:
        yield from _describe(f"{path}.{name}", getattr(kind, name))


def _instance_attributes():
    module = densetbe.torch.DenseTBE([(2, 4)], use_cpu=True)
    for path, names in (
        ("densetbe.Tables", vars(densetbe.Tables.from_arrays([[[1.0]]], "fp32"))),
        ("densetbe.torch.DenseTBE", {*vars(module), *module.state_dict()} - {"training"}),
    ):
        yield from ((f"{path}.{name}", "attribute") for name in names if name[0] != "_")


def _operators():
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("densetbe::"):
            operator, _, overload = name.removeprefix("densetbe::").partition(".")
            schema = getattr(getattr(torch.ops.densetbe, operator), overload or "default")._schema
            arguments, results = re.fullmatch(r".*?\((.*)\) -> (.*)", str(schema)).groups()
            yield name, re.split(r", (?![^\[]*\])", arguments)
            yield f"{name} returns", results


def describe():
    packages = densetbe, densetbe.torch, densetbe.torchrec
    entries = [entry for package in packages for entry in _describe(package.__name__, package)]
    return dict(sorted([*entries, *_instance_attributes(), *_operators()]))


def _positional(written):
    return written[: next((i for i, text in enumerate(written) if text[0] == "*"), len(written))]


def _takes_every_call(old, new):
    def stays(before, after):  # a parameter may gain a default
        return before in (after, after.partition("=")[0])

    before, after = _positional(old), _positional(new)
    return (
        len(before) <= len(after)
        and all(map(stays, before, after))
        and all(any(stays(text, other) for other in new) for text in old if text != "*")
        and all("=" in text or text[0] == "*" or text in old for text in new)
    )


def breaks(old, new):
    return [
        f"{name} was {before}, and is {after or 'gone'}"
        for name, before in old.items()
        if (after := new.get(name)) != before
        and not (type(before) is type(after) is list and _takes_every_call(before, after))
    ]
