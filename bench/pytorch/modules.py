"""pack() beside the plain modules that it replaces. All take a dict with each table's own input.

So densetbe pays for joining the inputs and for splitting its output, and the peers for nothing.
"""

from collections.abc import Sequence
from typing import Any

import torch
from batches import Bags, Table
from contenders import DTYPES, LEARNING_RATE, Contender, own_tables
from standings import OURS
from torch import Tensor, nn

BAGS, WITH_EMBEDDINGS = "nn.EmbeddingBag", "With nn.Embedding"


def has_one_id(table: Table) -> bool:
    return table.length == 1 and not table.poisson and not table.weighted


def container(tables: Sequence[Tensor], unpooled: Sequence[bool], trains: bool) -> nn.ModuleDict:
    """Over these very tables. Frozen ones get PyTorch's faster kernel."""
    options: dict[str, Any] = {"freeze": not trains, "sparse": trains}
    kinds: list[Any] = [
        nn.Embedding if is_unpooled else nn.EmbeddingBag for is_unpooled in unpooled
    ]
    bag_options = options | {"mode": "sum", "include_last_offset": True}
    return nn.ModuleDict(
        {
            str(index): kind.from_pretrained(
                table, **(options if kind is nn.Embedding else bag_options)
            )
            for index, (kind, table) in enumerate(zip(kinds, tables, strict=True))
        }
    )


class Plain(Contender):
    def __init__(self, modules: nn.ModuleDict, trains: bool) -> None:
        parameters: list[Tensor] = list(modules.parameters())
        optimizer = torch.optim.SGD(parameters, LEARNING_RATE) if trains else None
        super().__init__(parameters, parameters, optimizer)
        self.modules = dict(modules.items())
        self.value_type = parameters[0].dtype
        # Narrow ids gain PyTorch's forward a few percent, and gain nothing in training.
        self.id_type = torch.int64 if trains else torch.int32

    def prepare(self, parts: list[Bags]) -> Any:
        """Copies, so that each contender's are equally warm in the cache."""
        batch = {}
        for (name, module), bags in zip(self.modules.items(), parts, strict=True):
            item = [bags.ids.to(self.id_type, copy=True)]
            if isinstance(module, nn.EmbeddingBag):
                item.append(bags.offsets.to(self.id_type, copy=True))
            if bags.weights is not None:
                item.append(bags.weights.to(self.value_type, copy=True))
            batch[name] = tuple(item)
        return batch

    def forward(self, batch: Any) -> Sequence[Tensor]:
        return [module(*batch[name]) for name, module in self.modules.items()]

    def arrange(self, by_table: Sequence[Tensor]) -> list[Tensor]:
        return [matrix.to(self.value_type) for matrix in by_table]

    def split(self, outputs: Sequence[Tensor], _widths: list[int]) -> Sequence[Tensor]:
        return outputs


class Packed(Plain):
    """With the defaults that a user gets, stochastic rounding among them."""

    def __init__(self, modules: nn.ModuleDict, trains: bool, dtype: str) -> None:
        from densetbe.torch import optim, pack

        super().__init__(modules, trains)
        self.packed = pack(modules, weights_precision=DTYPES[dtype])
        self.tables = list(self.packed.table_dict().values())
        self.parameters = list(self.packed.parameters())
        self.optimizer = optim.SGD(self.packed, LEARNING_RATE) if trains else None

    def forward(self, batch: Any) -> Sequence[Tensor]:
        return list(self.packed(batch).values())


def create_field(shape: list[Table], dtype: str, trains: bool) -> dict[str, Contender]:
    """The plain modules train in FP32, as torch.optim loses small updates of FP16 tables."""
    tables = own_tables(shape, "fp32" if trains else dtype)
    bags = container(tables, [False] * len(shape), trains)
    field: dict[str, Contender] = {OURS: Packed(bags, trains, dtype), BAGS: Plain(bags, trains)}
    if any(unpooled := [has_one_id(table) for table in shape]):
        field[WITH_EMBEDDINGS] = Plain(container(tables, unpooled, trains), trains)
    return field
