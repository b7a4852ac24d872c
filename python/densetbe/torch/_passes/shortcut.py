"""The usual eager forward, in C, as Python would be most of a small batch's time.

It gives None for all that is unusual, bad arguments included, and the operator then runs the
batch or names the fault. It knows nothing of gradients: operators.record() adds those.
"""

import logging
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from ... import _native as c
from .. import _compat
from .._enums import DTYPE_OF_NUMBER
from .devices import DTYPES, WEIGHTS_DTYPES, runner_for
from .recycling import MIN_BYTES

_DTYPE_OF_CODE = {code: dtype for dtype, code in WEIGHTS_DTYPES.items()}
_warn_once = cache(logging.getLogger("densetbe").warning)


@lru_cache(maxsize=256)
def _find_plan(spec_text: str, output_number: int, skips: bool, code: int, gpu: int) -> Any:
    """What stays the same from call to call, in the order of shortcut.c's second list."""
    runner = runner_for(torch.device("cpu") if gpu < 0 else torch.device("cuda", gpu))
    try:
        quick_empty, before, after = runner.shortcut_steps()
    except _compat.MissingNameError as error:
        _warn_once(str(error))
        return None
    layout = runner.layout(spec_text, _DTYPE_OF_CODE[code])
    output_dtype = DTYPE_OF_NUMBER[output_number]
    spec, context = layout.spec, runner.forward_context | {"on_bad_id": skips}
    width = spec.total_width if spec.is_pooled else spec.feature_widths[0]
    return (
        c.pack_call(layout=layout.handle, context=context, output={"dtype": DTYPES[output_dtype]}),
        *(spec.table_starts[-1], tuple(spec.feature_widths), spec.is_pooled, width),
        *(MIN_BYTES // output_dtype.itemsize, output_dtype, (width, 1), quick_empty),
        *(partial(runner.empty, layout, output_dtype), before, after),  # which keeps the layout
    )


def _set_up(name: str, *arguments: Any) -> Any:
    """Runs in place of either function below, until it has replaced them both."""
    global forward, join
    try:
        private = _compat.shortcut
        tools = (  # in the order of tensors.h's list
            *(Tensor, torch.nn.Parameter, private.dlpack, Tensor.is_neg, _find_plan),
            *(private.empty_on_cpu, torch.int32),
            # The watchers: a function, and its answer while nothing has to see the operator.
            *(private.has_function_mode, False, private.count_dispatch_modes, 0),
            *(private.is_tracing, False, private.has_transforms, False),
            *(_compat.dual_level, -1, _compat.is_profiling, False),
        )
    except _compat.MissingNameError as error:
        _warn_once(str(error))
        return None
    forward, join = partial(c.shortcut, tools), partial(c.join, tools)
    return getattr(c, name)(tools, *arguments)


# (spec, output type, skips bad ids, weights, indices, offsets, per-sample weights, a list of each
# feature's batch size, a list of each feature's bag length). The last three may be None.
forward: Callable[..., Tensor | None] = partial(_set_up, "shortcut")

# See native/join.c.
join: Callable[..., Any] = partial(_set_up, "join")
