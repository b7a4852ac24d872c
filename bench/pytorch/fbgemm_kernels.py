"""Makes FBGEMM run its vector kernels, and sees that it does. Run it to check this environment.

PyTorch's wheel holds two copies of cpuinfo. Unless PyTorch is loaded globally, FBGEMM asks the copy
that nothing fills, finds no AVX2, and falls back to scalar reference kernels without a word.
"""

import ctypes
from pathlib import Path

import torch
from batches import Table, fresh_batches
from contenders import FBGEMM, Entrant, create

# PyTorch reads this as it is imported.
ENVIRONMENT = {"TORCH_USE_RTLD_GLOBAL": "1"}

# FBGEMM keeps a kernel for each width, so this is one that no benchmark has used before.
PROBE = [Table("probe", 4, 1012, 2, 2, 0.0, poisson=False, weighted=False, forward_only=False)]


def generated_code() -> list[bytes]:
    """What the process holds in executable memory that no file backs."""
    mappings = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
    spans = (
        [int(address, 16) for address in span.split("-")]
        for span, access, _, _, _, *name in mappings
        if access[0] == "r" and access[2] == "x" and not name
    )
    return [ctypes.string_at(start, end - start) for start, end in spans]


def require_vector_kernels() -> None:
    """Once in a process. FBGEMM writes a vector kernel at its first use, and a scalar one never."""
    parts = next(fresh_batches(PROBE))
    scalar = []
    for dtype in ("fp16", "fp32"):
        fbgemm = create(Entrant(FBGEMM, dtype), PROBE, "adagrad")
        batch = fbgemm.prepare(parts)
        before = generated_code()
        outputs = fbgemm.forward(batch)
        after_forward = generated_code()
        if after_forward == before:
            scalar.append(f"{dtype.upper()} forward")
        if dtype == "fp32":  # it has no vector kernel for any other update
            torch.autograd.backward(outputs, [torch.ones_like(outputs[0])])
            if generated_code() == after_forward:
                scalar.append("FP32 row-wise Adagrad")
    if scalar:
        raise RuntimeError(
            f"FBGEMM generated no kernel for its {', '.join(scalar)}, so timing it would be unfair. "
            "It needs AVX2, TORCH_USE_RTLD_GLOBAL=1, and no FBGEMM_ variable that turns its JIT off"
        )


if __name__ == "__main__":
    require_vector_kernels()
