"""Lets Ctrl-C, or any signal whose handler raises, cancel a long call into the library."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator

# A tbe_progress_fn that ignores its arguments.
_Progress = ctypes.CFUNCTYPE(ctypes.c_int32)


def _answers(raised: list[BaseException]) -> Iterator[int]:
    """0 until a signal handler raises, and then 1.

    Python runs pending handlers as soon as it enters Python code. A function would raise before
    its `try` began, and ctypes would drop the exception. A generator resumes inside its `try`.
    """
    while True:
        try:
            while True:
                yield len(raised)
        except GeneratorExit:
            return
        except BaseException as error:
            raised.append(error)


@contextlib.contextmanager
def cancel_on_signal() -> Iterator[ctypes.c_void_p | None]:
    """Gives a tbe_progress_fn. What a handler raised replaces the cancelled call's own error."""
    if threading.current_thread() is not threading.main_thread():  # the only one to run handlers
        yield None
        return
    raised: list[BaseException] = []
    answers = _answers(raised)
    next(answers)
    if raised:
        raise raised[0]
    progress = _Progress(answers.__next__)
    try:
        yield ctypes.cast(progress, ctypes.c_void_p)
    finally:
        if raised:
            raise raised.pop(0) from None
