"""The module's load() and save()."""

from typing import Any

import numpy as np
import torch

from ... import _native as c
from ..._files import File, Path, save_arguments
from ..._formats import QUANTISED, row_bytes
from ..._layout import Layout
from ..._spec import Spec, read_table_names
from .._enums import read_formats
from .._passes.devices import WEIGHTS_DTYPES, choose_device, cpu, runner_for
from .loading import as_parameter


def _choose_device(mmap: bool, options: dict[str, Any]) -> torch.device:
    given, use_cpu = options.pop("device", None), options.pop("use_cpu", False)
    if mmap and given is not None and torch.device(given).type != "cpu":
        raise ValueError(
            f"mmap=True serves on the CPU, and device is {given}; leave one of them out"
        )
    return choose_device(given, use_cpu or mmap)


def _map_weights(file: File, spec: Spec, dtype: torch.dtype) -> torch.nn.Parameter:
    """Writable, as PyTorch has no read-only tensors: any write in place would kill the process."""
    layout = Layout(spec, WEIGHTS_DTYPES[dtype], file=file.handle, mapping="writable")
    memory = np.asarray(layout.loaded)
    floats = [row_bytes(name, 1) for name in spec.formats if name not in QUANTISED]
    is_aligned = memory.ctypes.data % max(floats, default=dtype.itemsize) == 0
    if not is_aligned or not layout.is_packed(dtype.itemsize):
        raise ValueError(
            "mmap=True needs the tables aligned, back to back and in order, as the module's one "
            "flat parameter has them, and this file has them otherwise. Write just these tables "
            "with save() or tbe convert, or load without mmap, or map the file with densetbe.Tables"
        )
    return as_parameter(torch.frombuffer(memory, dtype=dtype))


def load(
    kind: Any, path: Path, tables: Any, mmap: bool, verify: bool, options: dict[str, Any]
) -> Any:
    device = _choose_device(mmap, options)
    with File(path, tables) as file:
        spec = file.take_spec(options, "pooling_mode")
        module = kind(
            spec.shapes,
            [feature.table for feature in spec.features],
            options.pop("weights_precision", file.dtype),
            [feature.pooling for feature in spec.features],
            table_names=file.take_names(options),
            device="meta",  # draws no random numbers
            **options,
        )
        spec = spec.named(module.table_names).in_formats(module._spec.formats)
        module._set_spec(spec)  # for its padding ids
        dtype = module.weights.dtype
        if verify:
            file.verify()
        if device.type == "meta" or module.weights.numel() == 0:
            module._allocate(dtype, device)
        elif mmap:
            module.weights = _map_weights(file, spec, dtype)
        else:
            context = cpu.threads() if spec.formats else None  # quantising is worth them
            layout = Layout(spec, WEIGHTS_DTYPES[dtype], file=file.handle, context=context)
            memory = np.asarray(layout.loaded)
            module.weights = as_parameter(torch.frombuffer(memory, dtype=dtype).to(device))
    return module.requires_grad_(False) if mmap else module


def save(module: Any, path: Path, dtype: Any, base: Path | None) -> None:
    weights = module._whole_weights().contiguous()
    if weights.is_meta:
        raise ValueError("the tables are on the meta device, which holds no values")
    target = module.weights_precision if dtype is None else dtype
    formats = read_formats(target, len(module.embedding_specs), "dtype")
    runner = runner_for(weights.device)
    layout = runner.layout(module._spec_text, weights.dtype)
    names = read_table_names(module.table_names, len(module.embedding_specs))
    runner.run(c.save, layout, {}, tables=weights, **save_arguments(path, formats, names, base))
