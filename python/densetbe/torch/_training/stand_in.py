"""A tensor that has no memory, does the operations on its list, and refuses all others."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn, TypeVar

import torch
from torch import Tensor

from .. import _compat

# It takes the operator and then its arguments, and gives NotImplemented for those it cannot serve.
Handler = Callable[..., Any]

Self = TypeVar("Self", bound="StandIn")

_REFUSAL = (
    "with sparse=True, weights.grad does not support {}. It can be cleared, copied, "
    "measured, and multiplied or divided by a number. For its values, use "
    "module.sparse_gradients() or weights.grad.to_dense(). Only an optimizer of "
    "densetbe.torch.optim can apply it, and the weights may be used through lookups only. "
    "For anything else, use sparse=False"
)
_NO_STORAGE = _REFUSAL.format("access to its storage")


def refuse(operation: str) -> NoReturn:
    raise NotImplementedError(_REFUSAL.format(operation))


def _refusing(name: str) -> Any:
    return lambda *_, **__: refuse(name)


def _norm(tensor: Tensor, p: Any = "fro", **options: Any) -> Any:
    """For a sparse layout, torch.norm would take a deprecated route, and warn."""
    return torch.linalg.vector_norm(tensor, 2 if p in ("fro", None) else p, **options)


class StandIn(Tensor):
    # By the operator's name and overload, as in "mul_.Tensor".
    handlers: ClassVar[dict[str, Handler]] = {}

    @classmethod
    def _make(cls: type[Self], size: int, dtype: torch.dtype, device: torch.device) -> Self:
        private = _compat.sparse
        tensor: Self = private.make_wrapper(cls, (size,), dtype=dtype, device=device)
        # to_dlpack(tensor) and `other.data = tensor` ask no subclass, and would read address 0.
        private.refuse_storage(tensor, _NO_STORAGE)
        return tensor

    @classmethod
    def handles(cls, *names: str) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            cls.handlers.update(dict.fromkeys(names, handler))
            return handler

        return register

    @classmethod
    @_compat.uncompiled
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        handler = cls.handlers.get(func.__name__) if func.namespace == "aten" else None
        if handler is None:  # inference mode leaves it to us to spell out a composite operator
            result = func.decompose(*args, **(kwargs or {}))
        else:
            result = handler(func, *args, **(kwargs or {}))
        return refuse(f"this use of {func}") if result is NotImplemented else result

    @classmethod
    @_compat.uncompiled
    def __torch_function__(
        cls,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        with _compat.sparse.without_subclasses():
            return (_norm if func in (torch.norm, Tensor.norm) else func)(*args, **(kwargs or {}))

    # These tell other code not to count on memory. torch.compile then asks the next three.
    is_sparse = True
    layout = torch.sparse_coo

    def sparse_dim(self) -> int:
        return 1

    def dense_dim(self) -> int:
        return 0

    def is_coalesced(self) -> bool:
        return True

    def __repr__(self) -> str:  # type: ignore[override]
        return (
            f"{type(self).__name__}(size={tuple(self.shape)}, dtype={self.dtype}, "
            f"device='{self.device}'; to_dense() gives its values)"
        )

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, other: Tensor) -> None:
        self._take_data(other)

    def _take_data(self, other: Tensor) -> None:
        refuse("this assignment to .data")

    def __copy__(self) -> Tensor:
        return self.detach()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()

    # All that reaches for the memory without asking the dispatcher.
    __reduce_ex__ = _refusing("pickling")
    __array__ = numpy = _refusing("conversion to NumPy")
    __dlpack__ = _refusing("DLPack")
    data_ptr = const_data_ptr = _refusing("data_ptr()")
    untyped_storage = storage = share_memory_ = _refusing("access to its storage")
    tolist = _refusing("tolist()")
    apply_ = map_ = map2_ = _refusing("a Python function of each element")
    indices = _indices = _nnz = _refusing("the indices of a sparse tensor")
