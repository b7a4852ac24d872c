"""The module: FBGEMM's interface over one packed parameter."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from .. import _native as c
from .._batch import flatten_batch_sizes
from .._files import Path
from .._formats import QUANTISED, one_or_list
from .._out_of_memory import retry_without_idle_memory
from .._spec import Spec, skips_bad_ids
from . import _compat
from ._distributed.ddp import watch_for_ddp
from ._enums import DTYPE_OF_NUMBER, PoolingMode, Precision, SparseType, read_float
from ._passes import kernels, operators, recycling, scripted, shortcut
from ._passes.devices import (
    DTYPES,
    WEIGHTS_DTYPES,
    Cpu,
    check_weights_dtype,
    choose_device,
    read_spec,
    runner_for,
)
from ._passes.scripted import BatchSizes
from ._state import files, loading, packed, state_dicts
from ._state.embedding_bags import Bags, read_bags
from ._training import replicated, with_fp32_gradient
from ._training.sparse import look_up_sparsely, read_sparse_gradients, try_shortcut

Self = TypeVar("Self", bound="DenseTableBatchedEmbeddingBagsCodegen")


class DenseTableBatchedEmbeddingBagsCodegen(nn.Module):
    """Many embedding tables in one flat parameter, standard normal at first, looked up at once.

    Args:
        embedding_specs: (rows, width) of each table.
        feature_table_map: The table that each feature reads. By default, a feature per table.
        weights_precision: FP32, FP16, BF16, INT8 or INT4, as a SparseType (FBGEMM's too), its
            name or a torch.dtype; for all tables or for each. See quantized() for the last two,
            and for a mix.
        pooling_mode: For all features, or for each.
        use_cpu: Otherwise the tables go to torch's default device, or a GPU if there is one.
        output_dtype: FP32, FP16 or BF16. Sums are FP32 whatever it and the tables are.
        use_mtia: Must be False.
        device: The CPU, a GPU or "meta".
        grad_dtype: FP32 gives 16-bit tables an FP32 gradient. By default it has their type.
        padding_idx: An id to ignore or None, for all tables or for each. A negative one counts
            from the end.
        on_bad_index: Whether an id outside its table raises IndexError, or is ignored and
            counted. See check_faults() for both, and for when a GPU raises.
        table_names: The keys of table_dict(), and the tables' names in files and messages. By
            default "0", "1" and so on.
        sparse: Trains on the touched rows alone, also under DDP. It needs an optimizer of
            densetbe.torch.optim. weights.grad can then be cleared, scaled, measured and copied,
            and refuses most else; sparse_gradients() gives its values.
    """

    weights: nn.Parameter
    D_offsets: Tensor
    feature_dims: Tensor
    hash_size_cumsum: Tensor
    weights_offsets: Tensor

    # The weights that it was made for, and the carrier. Only a compiled backward needs one.
    _carrier: tuple[Tensor, Tensor] | None = None

    # What torch.jit.script is to leave out.
    __jit_ignored_attributes__ = ("_carrier",)
    __jit_unused_properties__ = ("weights_precision", "grad_dtype", "pooling_mode", "_spec")

    def __init__(
        self,
        embedding_specs: Iterable[Sequence[int]],
        feature_table_map: Iterable[int] | None = None,
        weights_precision: Precision | Iterable[Precision] = SparseType.FP32,
        pooling_mode: int | str | Iterable[int | str] = PoolingMode.SUM,
        use_cpu: bool = False,
        output_dtype: Precision = SparseType.FP32,
        use_mtia: bool = False,
        *,
        device: torch.device | str | int | None = None,
        grad_dtype: Precision | None = None,
        padding_idx: int | Iterable[int | None] | None = None,
        on_bad_index: Literal["error", "skip"] = "error",
        table_names: Iterable[str] | None = None,
        sparse: bool = False,
    ) -> None:
        super().__init__()
        if use_mtia:
            raise ValueError("use_mtia is not supported; use the CPU or CUDA")
        spec = Spec.from_arguments(
            embedding_specs, feature_table_map, pooling_mode, padding_idx, table_names
        )
        spec, dtype = packed.in_precision(spec, weights_precision, "weights_precision")
        gradient = None if grad_dtype is None else read_float(grad_dtype, "grad_dtype")
        if spec.formats and (gradient or sparse):
            option = "sparse" if sparse else "grad_dtype"
            raise ValueError(f"{option} is for training, and quantised or mixed tables are frozen")
        if gradient and gradient.as_dtype() not in (torch.float32, dtype):
            raise ValueError(f"grad_dtype is {gradient}, and must be FP32 or the tables' type")
        if sparse and gradient not in (None, SparseType.FP32):
            raise ValueError(f"grad_dtype is {gradient}, and a sparse gradient is always FP32")
        Cpu.layout(spec.text, dtype)  # which refuses sizes past the library's limits

        # These attributes are what a pickle holds, so they are plain values.
        self._set_spec(spec)
        self._skips_bad_ids = skips_bad_ids(on_bad_index)
        self._has_fp32_gradient = gradient is SparseType.FP32 or bool(sparse)
        self._is_sparse = bool(sparse)
        self.output_dtype = read_float(output_dtype, "output_dtype").as_int()
        self.table_names = spec.table_names
        self.embedding_specs = spec.shapes
        self.feature_table_map = [feature.table for feature in spec.features]
        self.total_D = spec.total_width
        self.max_D = max(table.width for table in spec.tables)
        self.total_hash_size_bits = sum(table.rows for table in spec.tables).bit_length()
        self._allocate(dtype, choose_device(device, use_cpu))
        self.reset_parameters()
        recycling.release_with(self)

    @classmethod
    def from_embedding_bags(cls: type[Self], bags: Bags, **options: Any) -> Self:
        """A copy of a list or dict of nn.EmbeddingBag, with a feature for each.

        `options` go to the constructor. By default the tables keep the bags' type and device.
        The gradient is dense whatever the bags' `sparse` is, unless `options` has sparse=True.
        """
        arguments, tables, trains = read_bags(bags, options)
        device = choose_device(arguments.pop("device", None), arguments.get("use_cpu", False))
        module = cls(**arguments, device="meta")  # draws no random numbers
        module._allocate(module.weights.dtype, device)
        module.load_table_dict(dict(zip(module.table_names, tables, strict=True)))
        return module.requires_grad_(trains and not module._spec.formats)

    @classmethod
    def load(
        cls: type[Self],
        path: Path,
        *,
        tables: str | Iterable[str] | None = None,
        mmap: bool = False,
        verify: bool = False,
        **options: Any,
    ) -> Self:
        """From a safetensors file, a delta, or the .index.json of a sharded checkpoint.

        `tables` is a name or a shell pattern, or several in order. By default it takes those that
        densetbe saved, or those named as in TorchRec or DLRM. `options` go to the constructor,
        and replace what the file says: weights_precision converts the tables as they are read.
        `mmap` serves frozen tables from the file's own pages, on the CPU, and never writes to it.
        `verify` first checks their checksums, as a load that copies does in any case.
        """
        module: Self = files.load(cls, path, tables, mmap, verify, options)
        return module

    @retry_without_idle_memory
    def save(
        self,
        path: Path,
        dtype: Precision | Iterable[Precision] | None = None,
        *,
        base: Path | None = None,
    ) -> None:
        """As safetensors, by default in their own formats. After an error, `path` is as it was.

        With `base`, it writes a delta: only the rows that differ from that file's.
        """
        files.save(self, path, dtype, base)

    def quantized(self: Self, dtype: Precision | Iterable[Precision]) -> Self:
        """A copy for inference, in one format such as "int8" or "int4", or in one for each table.

        Its tables are frozen, and per-sample weights still get their gradient. Unless all tables
        have one float type, `weights` is bytes. "fp32" gives the values that a lookup reads.
        """
        spec, weights_dtype = packed.in_precision(self._spec, dtype, "dtype")
        old = self._whole_weights()
        if "weights" not in self._parameters or _compat.is_flattened_by_fsdp(self.weights):
            raise RuntimeError(
                "the weights are parametrized, pruned or sharded; load their values into a plain "
                "module, and quantise that"
            )
        tables = packed.views(self._spec, old)
        weights = packed.convert(spec, weights_dtype, old.device, tables, self._spec.formats)
        # A copy keeps what a subclass has added. It is told that the weights are already copied.
        module = copy.deepcopy(self, {id(self.weights): loading.as_parameter(old.to("meta"))})
        module._has_fp32_gradient = module._is_sparse = False
        module._set_spec(spec)
        module.weights = nn.Parameter(weights, requires_grad=False)
        return module.eval()

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        if requires_grad and self._spec.formats:
            raise RuntimeError(
                "quantised or mixed tables are frozen; to train them, use the float copy from "
                'quantized("fp32").requires_grad_()'
            )
        return super().requires_grad_(requires_grad)

    # ---- Looking up

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: BatchSizes | None = None,
    ) -> Tensor:
        """Pools a batch of B samples into [B, total_D].

        Feature f of sample b is indices[offsets[f * B + b] : offsets[f * B + b + 1]]. Without
        pooling, the result has a row per id. With batch sizes by [feature][rank], it is flat, in
        the order rank, feature, sample. A zero in feature_requires_grad zeroes the gradient of
        that feature's per-sample weights.
        """
        sizes = batch_size_per_feature_per_rank
        if _compat.is_scripting():
            return torch.ops.densetbe.lookup(  # type: ignore[no-any-return]
                self.weights,
                indices,
                offsets,
                None if per_sample_weights is None else per_sample_weights.float(),
                scripted.flatten_batch_sizes(sizes, len(self.feature_table_map)),
                self._spec_text,
                self._skips_bad_ids,
                scripted.dtype_of(self.output_dtype),
                feature_requires_grad,
                None,
                self._has_fp32_gradient,
            )
        records, output, weights = torch.is_grad_enabled(), None, None
        if feature_requires_grad is None and sizes is None and not is_dynamo_compiling():
            own = self.__dict__  # nn.Module makes attributes slow, and parameters slower still
            if not records and type(self) is DenseTBE and "weights" not in own:
                weights = own["_parameters"].get("weights")
            weights = self.weights if weights is None else weights
            options = own["_spec_text"], self.output_dtype, own["_skips_bad_ids"]
            if records and own["_is_sparse"]:
                output = try_shortcut(
                    self, *options, weights, indices, offsets, per_sample_weights, None, None
                )
            else:
                output = shortcut.forward(
                    *options, weights, indices, offsets, per_sample_weights, None, None
                )
        else:
            weights = self.weights
        if records and not torch.compiler.is_compiling() and self.training:
            self._warn_of_frozen_floats()
        if output is None or (
            records and (weights.requires_grad or per_sample_weights is not None)
        ):
            batch = indices, offsets, per_sample_weights, feature_requires_grad, sizes
            if output is None:  # the short cut takes only what needs none of this
                batch = self._checked(*batch)
            return self._look_up(output, weights, *batch, None, (self._spec_text, None))
        return output

    def _warn_of_frozen_floats(self) -> None:
        """Nobody expects a quantised table to train, but a float one looks as if it would."""
        formats = self._spec.formats
        if formats and any(name not in QUANTISED for name in formats):
            warnings.warn(
                "these tables differ in format, so none of them is trained, not even the float "
                'ones. To train them, use quantized("fp32").requires_grad_(), or give all one '
                "float type. To keep them frozen without this warning, call eval() on this module",
                stacklevel=2,
            )

    def _checked(self, ids: Any, offsets: Any, scales: Any, by_feature: Any, sizes: Any) -> Any:
        features = len(self.feature_table_map)
        kernels.check_tensors(features, ids, offsets, scales, by_feature)
        sizes = None if sizes is None else flatten_batch_sizes(sizes, features)
        scales = None if scales is None else kernels.to_fp32_scales(ids, offsets, scales)
        return ids, offsets, scales, by_feature, sizes

    def _look_up(
        self, result: Tensor | None, weights: Tensor, *batch: Any, is_split: bool = False
    ) -> Tensor:
        """With its gradient. The operator computes the result, unless the short cut has.

        `is_split` says that only a split reads the result, so that its gradient is a new tensor.
        """
        ids, offsets, scales, by_feature, sizes, lengths, (spec, gradient_spec) = batch
        # Not where a tracer or functional_call stands in for the weights: those get a dense one.
        is_own = type(weights) is nn.Parameter and not _compat.is_tracing()
        is_sparse = self._is_sparse and is_own and torch.is_grad_enabled()
        if is_sparse and (weights.requires_grad or replicated.is_frozen_in_training(self)):
            return look_up_sparsely(self, result, weights, *batch, is_split)
        carrier = None
        if self._has_fp32_gradient:
            weights, carrier = self._route_gradient(weights)
        # A plain tensor is one that functional_call was given, with a grad_dtype of its own.
        is_wide = self._has_fp32_gradient and not (type(weights) is Tensor and weights.is_leaf)
        options = sizes, spec, self._skips_bad_ids, DTYPE_OF_NUMBER[self.output_dtype]
        rest = by_feature, carrier, is_wide, lengths, gradient_spec
        look_up = operators.lookup if result is None else partial(operators.record, result)
        output: Tensor = look_up(weights, ids, offsets, scales, *options, *rest)
        return output

    def _route_gradient(self, weights: Tensor) -> tuple[Tensor, Tensor | None]:
        """The weights to look up in, and the carrier of their FP32 gradient if it needs one."""
        is_own = isinstance(weights, nn.Parameter)  # and not passed by torch.func, or traced by fx
        if not (is_own and torch.is_grad_enabled() and weights.requires_grad):
            return weights, None
        if weights.dtype == torch.float32:
            return weights, None
        if torch.compiler.is_compiling():
            from ._training.carrier import make_carrier

            if not make_carrier(id(self)):
                return weights, None
            if self._carrier is not None and self._carrier[0] is weights:
                return weights.detach(), self._carrier[1]
        elif weights.grad_dtype != weights.dtype:
            return weights, None
        raise RuntimeError(
            "grad_dtype is FP32, and the weights were swapped for a parameter that would round "
            "the gradient. With FSDP, upgrade PyTorch, or leave grad_dtype out and shard FP32 "
            "tables with a 16-bit param_dtype"
        )

    def sparse_gradients(self) -> dict[str, tuple[Tensor, Tensor]]:
        """By table name, the touched rows in ascending order and their FP32 gradients.

        It needs sparse=True. They are copies, of what a step would now apply: summed over the
        backwards so far, and scaled or clipped as weights.grad has been. A GPU is waited for.
        """
        if not self._is_sparse:
            raise RuntimeError("sparse_gradients() needs sparse=True; read weights.grad instead")
        by_table = read_sparse_gradients(self.weights, self._spec_text)
        return dict(zip(self.table_names, by_table, strict=True))

    # ---- The tables

    def reset_parameters(self) -> None:
        if self._spec.formats:
            packed.initialise(c.init_normal, self._spec, self._whole_weights(), 0, 1)
        else:
            nn.init.normal_(self.weights)

    def init_embedding_weights_uniform(self, min_val: float, max_val: float) -> None:
        if self._spec.formats:
            packed.initialise(c.init_uniform, self._spec, self._whole_weights(), min_val, max_val)
        else:
            nn.init.uniform_(self.weights, min_val, max_val)

    @_compat.export_to_script  # type: ignore[untyped-decorator]
    def split_embedding_weights(self) -> list[Tensor]:
        """A writable view of each table, which carries no gradient.

        A tied softmax or an L2 term on these views trains nothing. For those, slice `weights`
        itself at `weights_physical_offsets`. A quantised table appears as its rows' bytes.
        """
        if _compat.is_scripting():
            if hasattr(self, "_byte_shapes"):
                return loading.split(self._byte_shapes, self.weights.detach())
            if self.weights.dtype == torch.uint8:
                raise RuntimeError("TorchScript cannot view the float tables of a mix of formats")
            return loading.split(self.embedding_specs, self.weights.detach())
        return packed.views(self._spec, self._whole_weights())

    def _whole_weights(self) -> Tensor:
        if hasattr(self.weights, "device_mesh"):
            raise RuntimeError(
                "the tables are sharded, so no rank holds a whole one; use them before "
                "fully_shard(), or gather the state dict and load it into a second module"
            )
        return self.weights.detach()

    def table_dict(self, key: str = "{}") -> dict[str, Tensor]:
        """A writable view of each table. Its key is `key`, with its name in place of {}.

        The views carry no gradient, so a tied softmax or an L2 term on them trains nothing. For
        those, slice `weights` itself at `weights_physical_offsets`.
        """
        keys = loading.table_keys(self.table_names, key)
        return dict(zip(keys, self.split_embedding_weights(), strict=True))

    def load_table_dict(self, tensors: Mapping[str, Tensor], key: str = "{}") -> None:
        """Copies in every table, converting its type. After an error, nothing has changed.

        With a key such as "emb_l.{}.weight" or "{}.weight", a whole model's state dict will do:
        its other layers are ignored. One table too many in a list or dict of them is refused.
        A quantised table takes floats, or its rows' bytes as uint8.
        """
        loading.copy_into([self._whole_weights()], self._plan_copies(tensors, key))

    def _plan_copies(self, tensors: Mapping[str, Tensor], key: str) -> list[loading.Copy]:
        spec, weights = self._spec, self._whole_weights()
        picked = loading.pick_tables(self.table_names, weights, tensors, key)
        return (packed.plan_copies if spec.formats else loading.plan_copies)(spec, weights, picked)

    # ---- Members that follow from the weights and the spec

    @property
    def weights_precision(self) -> SparseType | list[SparseType]:
        """A list only where the tables differ."""
        if formats := self._spec.formats:
            return one_or_list([SparseType(name) for name in formats])
        return SparseType.from_dtype(self.weights.dtype)

    @property
    def grad_dtype(self) -> torch.dtype | None:
        """None for quantised or mixed tables, which have no gradient."""
        if self._spec.formats:
            return None
        return torch.float32 if self._has_fp32_gradient else self.weights.dtype

    @property
    def pooling_mode(self) -> PoolingMode | list[PoolingMode]:
        """A list only where the features differ."""
        return one_or_list([PoolingMode(feature.pooling) for feature in self._spec.features])

    @property
    def current_device(self) -> torch.device:
        return self.weights.device

    @property
    def use_cpu(self) -> bool:
        return self.weights.is_cpu

    @property
    def sparse(self) -> bool:
        return self._is_sparse

    @property
    def use_mtia(self) -> bool:
        return False

    @property
    def _spec(self) -> Spec:
        return read_spec(self._spec_text)

    def extra_repr(self) -> str:
        dtype = "+".join(dict.fromkeys(self._spec.formats)) or self.weights.dtype
        return (
            f"tables={len(self.embedding_specs)}, features={len(self.feature_table_map)}, "
            f"total_D={self.total_D}, dtype={dtype}"
        )

    # ---- Staying whole as PyTorch converts, loads and copies the module

    def _set_spec(self, spec: Spec) -> None:
        self._spec_text = spec.text
        self.weights_physical_offsets = list(spec.table_starts)
        self._buffers.pop(state_dicts.FORMATS_BUFFER, None)  # new weights bring their own
        vars(self).pop("_byte_shapes", None)
        if spec.formats and all(name in QUANTISED for name in spec.formats):
            # For TorchScript, which cannot read the text.
            self._byte_shapes = [spec.matrix_shape(*each) for each in enumerate(spec.formats)]

    def _allocate(self, dtype: torch.dtype, device: torch.device) -> None:
        self.weights = loading.as_parameter(loading.allocate_weights(self._spec, dtype, device))

    def _adopt_weights(self) -> None:
        """Restores what a new or converted parameter lacks, and what to_empty() has wiped."""
        weights = self.weights
        if self._carrier is not None and self._carrier[0] is not weights:
            self._carrier = None
        with torch.inference_mode(False):  # or training could not use them afterwards
            for name, buffer in state_dicts.layout_buffers(self._spec, weights.device).items():
                self.register_buffer(name, buffer)
        if self._has_fp32_gradient:
            weights.grad_dtype = torch.float32
            with_fp32_gradient[id(self)] = self
            watch_for_ddp()
        if weights.is_cuda and weights.dtype in WEIGHTS_DTYPES and loading.holds_values(weights):
            # Now, as the first lookup may be inside a graph capture.
            runner_for(weights.device).layout(self._spec_text, weights.dtype)

    def _release_carrier(self, weights_change: bool) -> None:
        """A new carrier costs a compilation, and PyTorch cannot swap weights that one refers to."""
        if weights_change or torch.__future__.get_swap_module_params_on_conversion():
            self._carrier = None

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        if name == "weights" and param is not None:
            self._adopt_weights()

    def _check_range(self, weights: Tensor, dtype: torch.dtype) -> None:
        is_whole = loading.holds_values(weights) and weights.shape == self.weights.shape
        if is_whole and not self._spec.formats:
            loading.check_range(loading.split(self._spec.shapes, weights), dtype, self._spec)

    def _apply(self: Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        weights = self.weights
        probe = torch.empty(0, dtype=weights.dtype, device=weights.device)
        converted = fn(probe)
        dtype = converted.dtype
        if self._spec.formats:  # .half() and the like leave bytes alone, and .type() does not
            check_weights_dtype(self._spec, dtype)
        elif dtype not in DTYPES:
            raise TypeError(f"the tables cannot become {dtype}; use FP32, FP16 or BF16")
        self._check_range(weights.detach(), dtype)
        self._release_carrier(weights_change=converted is not probe)
        # PyTorch would convert the gradient along with the weights.
        gradient = weights.grad if self._has_fp32_gradient else None
        if gradient is not None:
            weights.grad = None
        try:
            super()._apply(retry_without_idle_memory(fn), recurse)  # type: ignore[no-untyped-call]
        finally:
            self._adopt_weights()
            if gradient is not None and not gradient.is_meta:
                self.weights.grad = gradient.to(self.weights.device)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if torch.compiler.is_compiling():
            return
        if (metadata := getattr(destination, "_metadata", {}).get(prefix[:-1])) is not None:
            metadata.update(state_dicts.describe_tables(self._spec, self.table_names))
        if not keep_vars:
            state_dicts.attach_names(destination.get(prefix + "weights"), self.table_names)
        # A moving average of the module makes its buffers drift, so they are saved afresh.
        if not keep_vars and loading.holds_values(self.D_offsets):
            buffers = state_dicts.layout_buffers(self._spec, self.D_offsets.device)
            for name, buffer in buffers.items():
                if prefix + name in destination:
                    destination[prefix + name] = buffer

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *rest: Any, **named: Any
    ) -> None:
        error_msgs = named["error_msgs"] if named else rest[-1]
        saved = state_dict.get(prefix + "weights")
        spec, assigns = self._spec, local_metadata.get("assign_to_params_buffers")
        quantises = spec.formats and isinstance(saved, Tensor) and saved.dtype != torch.uint8
        try:
            state_dicts.check_formats(spec, state_dict, prefix)
            as_saved = spec.in_formats(()) if quantises else spec
            state_dicts.check_layout_buffers(as_saved, state_dict, prefix, local_metadata)
            if saved is not None:
                state_dicts.check_table_order(self.table_names, local_metadata, saved)
                state_dicts.check_table_shapes(spec, local_metadata)
            if quantises:
                device = (saved if assigns or self.weights.is_meta else self.weights).device
                own = state_dicts.layout_buffers(spec, device)
                own["weights"] = packed.quantise_state(spec, saved, device)
                state_dict = {**state_dict, **{prefix + name: own[name] for name in own}}
            elif isinstance(saved, Tensor) and not assigns:
                self._check_range(saved.detach(), self.weights.dtype)
        except (FloatingPointError, OverflowError, TypeError, ValueError) as error:
            error_msgs.append(f"{prefix}weights was not loaded: {error}")
            return
        self._release_carrier(weights_change=False)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest, **named)
        self._adopt_weights()

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        state.pop("_carrier", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._spec_text = self._spec.named(self.table_names).text  # release 0.1's has no names
        recycling.release_with(self)
        self._adopt_weights()


DenseTBE = DenseTableBatchedEmbeddingBagsCodegen
