"""Pooled lookups in many embedding tables at once.

`Tables` works on NumPy arrays. `densetbe.torch` has the PyTorch module, and `densetbe.torchrec`
shards tables among ranks.
"""

from . import _native
from ._tables import Tables

__all__ = ["Tables", "__version__"]
__version__: str = _native.VERSION
