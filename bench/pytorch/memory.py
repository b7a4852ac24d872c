"""The peak memory of one contender that trains with a dense gradient."""

import dataclasses
import re
from pathlib import Path

import torch
from batches import Table, fresh_batches
from contenders import Entrant, create

STEPS = 2


def kernel_field(path: str, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*)$", Path(path).read_text(), re.MULTILINE)
    return found[1] if found else ""


def megabytes(path: str, name: str) -> float:
    return int(kernel_field(path, name).removesuffix("kB")) * 1024 / 1e6


def torch_gets_huge_pages() -> bool:
    before = megabytes("/proc/self/smaps_rollup", "AnonHugePages")
    probe = torch.ones(2**24)
    return megabytes("/proc/self/smaps_rollup", "AnonHugePages") - before > probe.nbytes / 2e6


def weigh(entrant: Entrant, shape: list[Table], threads: int) -> float:
    """Peak resident MB of forward and backward, above the process with its imports and batches."""
    torch.set_num_threads(threads)
    create(entrant, [dataclasses.replace(shape[0], rows=1)], "backward")  # imports
    torch.ones(1, requires_grad=True).backward(torch.ones(1))  # and those of a first backward
    batches = fresh_batches(shape)
    steps = [next(batches) for _ in range(STEPS)]
    baseline = megabytes("/proc/self/status", "VmRSS")
    contender = create(entrant, shape, "backward")
    upstream = contender.arrange([torch.randn(table.batch, table.width) for table in shape])
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again, without the set-up
    for parts in steps:
        with torch.set_grad_enabled(not shape[0].forward_only):
            outputs = contender.forward(contender.prepare(parts))
        if not shape[0].forward_only:
            contender.learn(outputs, upstream)
        del outputs
    return round(megabytes("/proc/self/status", "VmHWM") - baseline, 1)
