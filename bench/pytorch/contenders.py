"""The module and its peers on the CPU, behind one interface.

Ids come ready split or shifted, and outputs are not joined, so that peers pay for neither.
"""

import itertools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from batches import Bags, Table, join
from standings import OURS, OURS_STOCHASTIC, TRAINING_STEPS
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch.overrides import TorchFunctionMode

# FBGEMM's CPU backward warns of its own operators.
warnings.filterwarnings("ignore", ".*an autograd kernel was not registered")

FBGEMM, PER_TABLE, STACKED = "FBGEMM", "Per table", "Stacked"
DTYPES = {"fp16": torch.float16, "fp32": torch.float32}
LEARNING_RATE = 0.01
EPSILON = 1e-8

# The weights repeat after this many. It is a prime, so that rows do not repeat with them.
WEIGHT_PERIOD = 1_000_003


@dataclass(frozen=True)
class Entrant:
    kind: str
    dtype: str


class Contender:
    """`tables` views the weights. With no optimizer, an update only drops the gradients."""

    def __init__(
        self,
        tables: Sequence[Tensor],
        parameters: list[Tensor],
        optimizer: torch.optim.Optimizer | None,
    ) -> None:
        self.tables = [table.detach() for table in tables]
        self.parameters = parameters
        self.optimizer = optimizer

    def use_threads(self, threads: int) -> None:
        """Before each turn, and before its batches are prepared."""
        torch.set_num_threads(threads)

    def prepare(self, parts: list[Bags]) -> Any:
        raise NotImplementedError

    def forward(self, batch: Any) -> Sequence[Tensor]:
        raise NotImplementedError

    def arrange(self, by_table: Sequence[Tensor]) -> list[Tensor]:
        """A matrix for each table, in the form of the outputs."""
        raise NotImplementedError

    def split(self, outputs: Sequence[Tensor], widths: list[int]) -> Sequence[Tensor]:
        """The reverse, for densetbe's own contenders."""
        return torch.split(outputs[0], widths, dim=1)

    def learn(self, outputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> None:
        """With the release of the gradient, which every training step pays for."""
        torch.autograd.backward(outputs, upstream)
        if self.optimizer is not None:
            self.optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None


class Batched(Contender):
    """densetbe's module, or one of FBGEMM's. The output is FP32."""

    def __init__(self, module: Any, optimizer: torch.optim.Optimizer | None = None) -> None:
        super().__init__(module.split_embedding_weights(), list(module.parameters()), optimizer)
        self.module = module

    def prepare(self, parts: list[Bags]) -> Any:
        bags = join(parts, [0] * len(parts))
        return bags.ids, bags.offsets, None if bags.weights is None else bags.weights.float()

    def forward(self, batch: Any) -> Sequence[Tensor]:
        return (self.module(*batch),)

    def arrange(self, by_table: Sequence[Tensor]) -> list[Tensor]:
        return [torch.cat(list(by_table), dim=1).float()]


class PerTable(Contender):
    """One call for each table of the function behind nn.EmbeddingBag, in the tables' type."""

    def __init__(self, tables: Sequence[Tensor], measure: str) -> None:
        self.frozen = self._matrices(tables)
        is_float = tables[0].is_floating_point()
        self.value_type = tables[0].dtype if is_float else torch.float32
        parameters = [matrix.detach().requires_grad_(is_float) for matrix in self.frozen]
        optimizer = torch.optim.SGD(parameters, LEARNING_RATE) if measure == "sgd" else None
        super().__init__(tables, parameters, optimizer)
        # Narrow ids gain PyTorch's forward a few percent, and gain nothing in training.
        self.id_type = torch.int32 if measure == "forward" else torch.int64

    def _matrices(self, tables: Sequence[Tensor]) -> list[Tensor]:
        return list(tables)

    def prepare(self, parts: list[Bags]) -> Any:
        """Copies, so that they are as warm in the cache as the others' joined batches."""
        return [
            (
                bags.ids.to(self.id_type, copy=True),
                bags.offsets.to(self.id_type, copy=True),
                None if bags.weights is None else bags.weights.to(self.value_type, copy=True),
            )
            for bags in parts
        ]

    def forward(self, batch: Any) -> Sequence[Tensor]:
        # PyTorch has a faster kernel for weights that need no gradient.
        matrices = self.parameters if torch.is_grad_enabled() else self.frozen
        sparse = self.optimizer is not None
        return [
            embedding_bag(
                ids,
                matrix,
                offsets,
                mode="sum",
                sparse=sparse,
                per_sample_weights=scales,
                include_last_offset=True,
            )
            for matrix, (ids, offsets, scales) in zip(matrices, batch, strict=True)
        ]

    def arrange(self, by_table: Sequence[Tensor]) -> list[Tensor]:
        return [matrix.to(self.value_type) for matrix in by_table]


class Stacked(PerTable):
    """One call on all tables, which must have one width and lie back to back."""

    def _matrices(self, tables: Sequence[Tensor]) -> list[Tensor]:
        *self.first_rows, rows = 0, *itertools.accumulate(map(len, tables))
        return [tables[0].as_strided((rows, tables[0].shape[1]), tables[0].stride())]

    def prepare(self, parts: list[Bags]) -> Any:
        return super().prepare([join(parts, self.first_rows)])

    def arrange(self, by_table: Sequence[Tensor]) -> list[Tensor]:
        return super().arrange([torch.cat(list(by_table))])


class WithoutRandomWeights(TorchFunctionMode):
    """Drawing them takes a constructor longer than a race takes, and `fill` replaces them."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in (Tensor.uniform_, torch.nn.init.uniform_, torch.nn.init.normal_):
            return args[0] if args else kwargs["tensor"]
        return (torch.empty if function is torch.randn else function)(*args, **kwargs)


def fill(tables: Sequence[Tensor]) -> None:
    """The same weights in either type, and small enough for FP16 to resolve an update."""
    values = torch.rand(WEIGHT_PERIOD, generator=torch.Generator().manual_seed(0))
    values = ((values - 0.5) / 8).half().to(tables[0].dtype)
    for index, table in enumerate(tables):
        for piece in table.view(-1).split(WEIGHT_PERIOD - index):
            piece.copy_(values[index : index + len(piece)])


def _densetbe(entrant: Entrant, shape: list[Table], measure: str) -> Contender:
    from densetbe.torch import DenseTBE, optim

    module = DenseTBE(
        [(table.rows, table.width) for table in shape],
        weights_precision=DTYPES[entrant.dtype],
        use_cpu=True,
        sparse=measure in TRAINING_STEPS,
    )
    is_stochastic = entrant.kind == OURS_STOCHASTIC
    if measure == "sgd":
        return Batched(module, optim.SGD(module, LEARNING_RATE, stochastic_rounding=is_stochastic))
    if measure == "adagrad":
        return Batched(
            module,
            optim.RowWiseAdagrad(
                module, LEARNING_RATE, eps=EPSILON, stochastic_rounding=is_stochastic
            ),
        )
    return Batched(module)


def _fbgemm(entrant: Entrant, shape: list[Table], measure: str) -> Contender:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

    specs = [(table.rows, table.width) for table in shape]
    precision = fbgemm.SparseType.from_dtype(DTYPES[entrant.dtype])
    if measure not in TRAINING_STEPS:
        kind = fbgemm.DenseTableBatchedEmbeddingBagsCodegen
        return Batched(kind(specs, weights_precision=precision, use_cpu=True))
    rules = {"sgd": fbgemm.OptimType.EXACT_SGD, "adagrad": fbgemm.OptimType.EXACT_ROWWISE_ADAGRAD}
    return Batched(
        fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
            [(*spec, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU) for spec in specs],
            weights_precision=precision,
            optimizer=rules[measure],
            learning_rate=LEARNING_RATE,
            eps=EPSILON,
            stochastic_rounding=False,
            # Its kernels still check each id. Any other mode adds a pass over them.
            bounds_check_mode=fbgemm.BoundsCheckMode.NONE,
        )
    )


def own_tables(shape: list[Table], dtype: str) -> list[Tensor]:
    sizes = [table.rows * table.width for table in shape]
    parts = torch.empty(sum(sizes), dtype=DTYPES[dtype]).split(sizes)
    tables = [part.view(-1, table.width) for part, table in zip(parts, shape, strict=True)]
    fill(tables)
    return tables


def create(
    entrant: Entrant, shape: list[Table], measure: str, shared: Sequence[Tensor] = ()
) -> Contender:
    """PyTorch's contenders view the `shared` tables, if given, so that all fit in memory."""
    if entrant.kind in (PER_TABLE, STACKED):
        kind = Stacked if entrant.kind == STACKED else PerTable
        return kind(shared or own_tables(shape, entrant.dtype), measure)
    with WithoutRandomWeights():
        contender = (_fbgemm if entrant.kind == FBGEMM else _densetbe)(entrant, shape, measure)
    fill(contender.tables)
    return contender


def entrants(shape: list[Table], dtype: str, measure: str) -> dict[str, Entrant]:
    """By title. Peers train in FP32 beside FP16 tables too, as that is often their faster type."""
    kinds = [FBGEMM]
    if measure != "adagrad":  # PyTorch has no row-wise Adagrad
        has_one_width = len({table.width for table in shape}) == 1
        kinds += [PER_TABLE, STACKED] if has_one_width else [PER_TABLE]
    if measure not in TRAINING_STEPS or dtype == "fp32":
        return {kind: Entrant(kind, dtype) for kind in (OURS, *kinds)}
    ours = {kind: Entrant(kind, dtype) for kind in (OURS, OURS_STOCHASTIC)}
    return ours | {
        f"{kind} {each.upper()}": Entrant(kind, each) for kind in kinds for each in DTYPES
    }


def create_field(shape: list[Table], dtype: str, measure: str) -> dict[str, Contender]:
    field = {}
    shared: dict[str, Sequence[Tensor]] = {}
    for title, entrant in entrants(shape, dtype, measure).items():
        field[title] = create(entrant, shape, measure, shared.get(entrant.dtype, ()))
        if entrant.kind == FBGEMM:
            shared[entrant.dtype] = field[title].tables
    return field
