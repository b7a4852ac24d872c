"""Frees the memory that is kept for reuse, before an allocation is allowed to fail."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Whatever keeps idle memory adds the function that frees it.
idle_memory_releasers: list[Callable[[], object]] = []

# PyTorch raises a plain RuntimeError when the CPU's memory runs out.
_SIGNS_IN_PYTORCH = ("DefaultCPUAllocator", "bad_alloc")


def retry_without_idle_memory(function: Callable[P, T]) -> Callable[P, T]:
    """For a function that has changed nothing when it runs out of memory."""

    @functools.wraps(function)
    def retrying(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return function(*arguments, **named)
        except MemoryError:
            pass
        except RuntimeError as error:
            if not any(sign in str(error) for sign in _SIGNS_IN_PYTORCH):
                raise
        # Outside the handler, whose traceback holds all that the first try had allocated.
        for release in idle_memory_releasers:
            release()
        return function(*arguments, **named)

    return retrying
