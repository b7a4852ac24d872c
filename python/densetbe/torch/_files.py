"""The module's load() and save()."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from .._files import File, Path, save_arguments
from .._library import library
from .._spec import read_table_names
from ._devices import DTYPES, buffer_of, runner_for
from ._enums import Precision, read_precision


def load(
    kind: Any,
    path: Path,
    tables: str | Iterable[str] | None,
    device: torch.device,
    options: dict[str, Any],
) -> Any:
    with File(path, tables) as file:
        spec = file.take_spec(options, "pooling_mode")
        module = kind(
            [table[:2] for table in spec.tables],
            [feature.table for feature in spec.features],
            options.pop("weights_precision", list(DTYPES)[file.dtype]),
            [feature.pooling for feature in spec.features],
            table_names=file.take_names(options),
            device="meta",  # draws no random numbers
            **options,
        )
        module._spec_text = spec.named(module.table_names).text  # for its padding ids
        dtype = module.weights.dtype
        if device.type == "meta" or module.weights.numel() == 0:
            module._allocate(dtype, device)
        else:
            memory = file.load(spec, DTYPES[dtype], mmap=False)[-1]
            module.weights = nn.Parameter(torch.frombuffer(memory, dtype=dtype).to(device))
    return module


def save(module: Any, path: Path, dtype: Precision | None) -> None:
    weights = module._whole_weights().contiguous()
    if weights.is_meta:
        raise ValueError("the tables are on the meta device, which holds no values")
    target = weights.dtype if dtype is None else read_precision(dtype, "dtype").as_dtype()
    runner = runner_for(weights.device)
    layout = runner.layout(module._spec_text, weights.dtype)
    names = read_table_names(module.table_names, len(module.embedding_specs))
    with save_arguments(path, layout, buffer_of(weights), DTYPES[target], names) as arguments:
        runner.run(library.tbe_file_save, arguments, False, None)
