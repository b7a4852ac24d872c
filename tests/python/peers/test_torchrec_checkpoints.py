"""convert_checkpoint() on what TorchRec saves with its own sharders, on two ranks."""

import subprocess
import sys
from functools import partial

import pytest
import torch
import torch.distributed.checkpoint as dcp
import torchrec
from ranks import WORLD, on_two_ranks
from torch import nn
from torchrec.distributed import DistributedModelParallel, ShardingEnv, sharding_plan
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

from densetbe.torch import DenseTBE, convert_checkpoint

# In the order of the features. "one" leaves a rank with no rows.
ROWS = {"whole": 20, "rows": 21, "one": 1, "columns": 9, "copies": 5}
STEMS = "model.bags.embedding_bags", "model.sequences.embeddings"
VARIANTS = {
    "fp32": (torchrec.DataType.FP32, False),
    "fp16": (torchrec.DataType.FP16, False),
    "dtensor": (torchrec.DataType.FP32, True),
}


def keys(stem):
    return [f"{stem}.{name}.weight" for name in ROWS]


def configs(kind, data_type):
    return [kind(rows, 16, name, data_type, feature_names=[name]) for name, rows in ROWS.items()]


def build(data_type, device):
    bags = configs(torchrec.EmbeddingBagConfig, data_type)
    sequences = configs(torchrec.EmbeddingConfig, data_type)
    return nn.ModuleDict(
        {
            "bags": torchrec.EmbeddingBagCollection(bags, device=torch.device(device)),
            "sequences": torchrec.EmbeddingCollection(sequences, device=torch.device(device)),
            "top": nn.Linear(16, 16),
        }
    )


def known_values():
    """Exact in FP16, and different in every table."""
    generator = torch.Generator().manual_seed(0)
    return {
        key: torch.randn(rows, 16, generator=generator).half().float()
        for stem in STEMS
        for key, rows in zip(keys(stem), ROWS.values(), strict=True)
    }


def shard(data_type, output_dtensor):
    model = build(data_type, "meta")
    tables = [*model["bags"].parameters(), *model["sequences"].parameters()]
    apply_optimizer_in_backward(torch.optim.Adagrad, tables, {"lr": 0.1})
    sharders = {"bags": EmbeddingBagCollectionSharder(), "sequences": EmbeddingCollectionSharder()}
    shardings = {
        "whole": sharding_plan.table_wise(rank=1),
        "rows": sharding_plan.row_wise(),
        "one": sharding_plan.row_wise(),
        "columns": sharding_plan.column_wise(ranks=[1, 0]),
        "copies": sharding_plan.data_parallel(),
    }
    plans = {
        name: sharding_plan.construct_module_sharding_plan(
            model[name], shardings, sharder, WORLD, WORLD, "cpu"
        )
        for name, sharder in sharders.items()
    }
    env = ShardingEnv.from_process_group(torch.distributed.group.WORLD)
    env.output_dtensor = output_dtensor
    env.device_mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (WORLD,))
    return DistributedModelParallel(
        model, env, torch.device("cpu"), ShardingPlan(plans), list(sharders.values())
    )


def save_each(folder, rank):
    dcp.save(known_values(), checkpoint_id=folder / "known")
    kinds = {}
    for variant, arguments in VARIANTS.items():
        model = shard(*arguments)
        tables = {k: v for k, v in model.state_dict().items() if not k.startswith("top")}
        dcp.load({"model": tables}, checkpoint_id=folder / "known")
        state = {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()}
        dcp.save(state, checkpoint_id=folder / variant)
        kinds[variant] = {type(table).__name__ for table in tables.values()}
    return kinds


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    kinds, _ = on_two_ranks(partial(save_each, folder), folder)
    assert "ShardedTensor" in kinds["fp32"] and "DTensor" in kinds["dtensor"]
    return folder


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_sharding_gives_its_table(folder, path, variant, stem):
    convert_checkpoint(folder / variant, path, tables=keys(stem), table_names=list(ROWS))
    found = DenseTBE.load(path, mmap=True, verify=True).table_dict()
    assert list(found) == list(ROWS)
    for key, table in zip(keys(stem), found.values(), strict=True):
        assert torch.equal(table.float(), known_values()[key]), key


def test_the_optimizers_matrices_are_no_tables(folder, path):
    entries = dcp.FileSystemReader(folder / "fp32").read_metadata().state_dict_metadata
    assert any("momentum1" in key and len(entry.size) == 2 for key, entry in entries.items())
    with pytest.raises(ValueError, match="it has 2 collections"):
        convert_checkpoint(folder / "fp32", path)
    convert_checkpoint(folder / "fp32", path, tables="*.embedding_bags.*")
    assert DenseTBE.load(path).table_names == sorted(keys(STEMS[0]))


def test_it_needs_neither_torchrec_nor_fbgemm(folder, path):
    script = f"""
import sys
sys.modules["torchrec"] = sys.modules["fbgemm_gpu"] = None
from densetbe.torch import convert_checkpoint
for variant in {list(VARIANTS)}:
    convert_checkpoint(f"{{sys.argv[1]}}/{{variant}}", sys.argv[2], "int8", tables="*.embed*")
"""
    subprocess.run([sys.executable, "-c", script, folder, path], check=True)
    assert len(DenseTBE.load(path).table_names) == 2 * len(ROWS)
