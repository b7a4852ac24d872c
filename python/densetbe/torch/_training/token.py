"""What weights.grad holds with sparse=True: a sparse tensor of one tiny value.

Clearing or scaling the token counts for the gradient, and the token's norm is the gradient's. So
zero_grad(), GradScaler and clip_grad_norm_() work as usual.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._out_of_memory import retry_without_idle_memory
from .. import _compat

# So small that it harms no weight if another optimizer takes it for a gradient.
_VALUE = 2.0**-64

# From here up, a step that squares the gradient refuses it.
_GRADIENT_LIMIT = 2.0**48

_NORMS = (torch.linalg.vector_norm, torch.linalg.norm, torch.norm, Tensor.norm)


class Token(Tensor):
    _gradient: Tensor  # the touched rows' values, flat

    @staticmethod
    def of(sparse: Tensor, gradient: Tensor) -> "Token":
        token: Token = _compat.sparse.make_subclass(Token, sparse)
        token._gradient = gradient
        return token

    @retry_without_idle_memory
    def _for_norm(self) -> Tensor:
        """The gradient, with one zero in place of the untouched rows."""
        return torch.nn.functional.pad(self._gradient.to(self.device), (0, 1)).mul_(
            read_factor(self)
        )

    @classmethod
    def __torch_function__(
        cls,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        private = _compat.sparse
        with private.without_subclasses():
            if func in _NORMS or func is private.foreach_norm:
                args, kwargs = private.tree_map_only(Token, Token._for_norm, (args, kwargs))
            result = func(*args, **(kwargs or {}))
            # What is detached, moved or scaled out of place is a token too.
            if type(result) is Tensor and result.is_sparse and args and type(args[0]) is Token:
                return Token.of(result, args[0]._gradient)
            return result


def make_token(gradient: Tensor, weights: Tensor) -> tuple[Token, Tensor]:
    """Also tells whether the gradient is unusable, in which case the token is NaN.

    So GradScaler backs off at the library's limit, before unscaling makes the token underflow.
    """
    is_unusable = gradient.new_zeros((), dtype=torch.bool)
    if len(gradient):
        lowest, highest = gradient.aminmax()
        is_unusable = ~(torch.maximum(-lowest, highest) < _GRADIENT_LIMIT)
    count = min(1, weights.numel())
    sparse = _compat.sparse.make_sparse(
        1,
        0,
        weights.shape,
        gradient.new_zeros((1, count), dtype=torch.int64),
        gradient.new_full((count,), _VALUE).masked_fill_(is_unusable, torch.nan),
        dtype=gradient.dtype,
        layout=torch.sparse_coo,
        device=gradient.device,
        is_coalesced=True,
    )
    return Token.of(sparse, gradient), is_unusable


def read_factor(token: Tensor) -> Tensor:
    """What the token has been multiplied by."""
    factor: Tensor = _compat.sparse.values(token).sum() / _VALUE
    return factor
