"""FBGEMM's two enums, with its values."""

import enum

import torch


class PoolingMode(enum.IntEnum):
    SUM = 0
    MEAN = 1
    NONE = 2

    def do_pooling(self) -> bool:
        return self is not PoolingMode.NONE


class SparseType(enum.Enum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"

    def __str__(self) -> str:
        return self.value

    def __eq__(self, other: object) -> bool:
        """FBGEMM's members are equal too, as a caller may compare a module's with its own."""
        return isinstance(other, enum.Enum) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.name)

    def as_int(self) -> int:
        return _NUMBERS[self.as_dtype()]

    def as_dtype(self) -> torch.dtype:
        return _DTYPES[self.value]

    @staticmethod
    def from_int(number: int) -> "SparseType":
        if number not in DTYPE_OF_NUMBER:
            raise ValueError(f"sparse type {number} is not supported; use FP32, FP16 or BF16")
        return SparseType.from_dtype(DTYPE_OF_NUMBER[number])

    @staticmethod
    def from_dtype(dtype: torch.dtype) -> "SparseType":
        return read_precision(dtype, "dtype")


# FBGEMM's SparseType is an Enum of its own.
Precision = SparseType | enum.Enum | torch.dtype | str | int

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_NUMBERS = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 5}
DTYPE_OF_NUMBER = {number: dtype for dtype, number in _NUMBERS.items()}


def read_precision(precision: Precision, name: str) -> SparseType:
    value = precision.value if isinstance(precision, enum.Enum) else precision
    value = value.lower() if isinstance(value, str) else value
    for known in SparseType:
        if value in (known.value, known.as_dtype(), known.as_int()):
            return known
    raise ValueError(f"{name} {value} is not supported; use FP32, FP16 or BF16")
