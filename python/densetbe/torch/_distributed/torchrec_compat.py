"""The guard on TorchRec's version, and on the private names that the package relies on."""

import importlib
import sys
import warnings
from operator import attrgetter
from typing import Any

from .._compat import MissingNameError

TESTED_VERSIONS = ("1.9.2",)


def _version() -> str:
    return str(getattr(sys.modules["torchrec"], "__version__", "of an unknown version"))


def _missing(name: str) -> MissingNameError:
    return MissingNameError(
        f"this TorchRec is not supported: densetbe needs {name}, which TorchRec {_version()} "
        f"lacks; upgrade densetbe, or use TorchRec {TESTED_VERSIONS[-1]}"
    )


def require(caller: str, names: dict[str, list[str]]) -> None:
    """`names` are by TorchRec's module. An override of one that is gone would never be called."""
    try:
        importlib.import_module("torchrec")
    except ModuleNotFoundError as error:
        if error.name != "torchrec":
            raise
        raise ModuleNotFoundError(f"{caller} needs TorchRec", name="torchrec") from None
    for path, members in names.items():
        for member in members:
            try:
                attrgetter(member)(importlib.import_module(f"torchrec.{path}"))
            except (AttributeError, ModuleNotFoundError):
                raise _missing(f"torchrec.{path}.{member}") from None
    if _version().partition("+")[0] not in TESTED_VERSIONS:
        warnings.warn(
            f"{caller} is tested with TorchRec {', '.join(TESTED_VERSIONS)}, and this is "
            f"{_version()}. It relies on TorchRec's internals, so compare a few steps with "
            "FBGEMM's before you trust a long run",
            stacklevel=3,
        )


def private(owner: object, name: str) -> Any:
    """An attribute that only an instance has, and that require() so cannot look for."""
    try:
        return getattr(owner, name)
    except AttributeError:
        raise _missing(f"{type(owner).__name__}.{name}") from None
