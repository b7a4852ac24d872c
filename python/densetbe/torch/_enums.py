"""FBGEMM's two enums, with its values."""

import enum
from collections.abc import Iterable

import torch

from .._formats import QUANTISED
from .._spec import format_of_each


class PoolingMode(enum.IntEnum):
    SUM = 0
    MEAN = 1
    NONE = 2
    MAX = 3  # which FBGEMM lacks

    def do_pooling(self) -> bool:
        return self is not PoolingMode.NONE


class SparseType(enum.Enum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT8 = "int8"
    INT4 = "int4"

    def __str__(self) -> str:
        return self.value

    def __eq__(self, other: object) -> bool:
        """FBGEMM's members are equal too, as a caller may compare a module's with its own."""
        return isinstance(other, enum.Enum) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.name)

    def as_int(self) -> int:
        return _NUMBERS[self.value]

    def as_dtype(self) -> torch.dtype:
        return _DTYPES[self.value][0]

    @staticmethod
    def from_int(number: int) -> "SparseType":
        return read_precision(number, "sparse type")

    @staticmethod
    def from_dtype(dtype: torch.dtype) -> "SparseType":
        return read_precision(dtype, "dtype")


# FBGEMM's SparseType is an Enum of its own.
Precision = SparseType | enum.Enum | torch.dtype | str | int


def _existing(*names: str) -> list[torch.dtype]:
    """PyTorch means to remove its quantised types."""
    return [getattr(torch, name) for name in names if hasattr(torch, name)]


# The first of each is FBGEMM's, as are the numbers.
_DTYPES = {
    "fp32": [torch.float32],
    "fp16": [torch.float16],
    "bf16": [torch.bfloat16],
    "int8": _existing("uint8", "int8", "quint8", "qint8"),
    "int4": _existing("quint4x2", "uint4", "int4"),
}
_NUMBERS = {"fp32": 0, "fp16": 1, "bf16": 5, "int8": 2, "int4": 3}
DTYPE_OF_NUMBER = {_NUMBERS[name]: _DTYPES[name][0] for name in _DTYPES if name not in QUANTISED}


def read_precision(precision: Precision, name: str, quantised: bool = True) -> SparseType:
    value = precision.value if isinstance(precision, enum.Enum) else precision
    value = value.lower() if isinstance(value, str) else value
    allowed = [known for known in SparseType if quantised or known.value not in QUANTISED]
    for known in allowed:
        if value in (known.value, *_DTYPES[known.value], known.as_int()):
            return known
    *others, last = (known.name for known in allowed)
    raise ValueError(f"{name} {value} is not supported; use {', '.join(others)} or {last}")


def read_float(precision: Precision, name: str) -> SparseType:
    return read_precision(precision, name, quantised=False)


def read_formats(precisions: Precision | Iterable[Precision], count: int, name: str) -> list[str]:
    return format_of_each(precisions, count, name, lambda *each: read_precision(*each).value)
