"""The gradients that autograd cannot carry by itself: a sparse one, and FP32 for 16-bit tables."""

import weakref
from typing import Any

# By id, which is all of a module that torch.compile can hand to a function while it traces.
with_fp32_gradient: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
