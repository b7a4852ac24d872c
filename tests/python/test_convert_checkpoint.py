"""convert_checkpoint() on checkpoints of plain tensors and DTensors, without TorchRec."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from problems import assert_same_bits
from ranks import WORLD, on_two_ranks
from torch import nn
from torch.distributed.checkpoint.metadata import MetadataIndex
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from densetbe import Tables
from densetbe.torch import DenseTBE, convert_checkpoint, pack

pytestmark = pytest.mark.filterwarnings(
    "ignore:torch.distributed is disabled", "ignore:Detected an existing checkpoint"
)

STEM = "model.sparse.embedding_bags."
# Rows, width, type and placement. The first two take several of the writer's pieces, one of which
# spans two shards. The third leaves a rank with no rows.
SHARDED = [
    (9001, 70, torch.float32, Shard(0)),
    (9001, 33, torch.float16, Shard(1)),
    (1, 6, torch.bfloat16, Shard(0)),
    (7, 4, torch.float32, Replicate()),
    (0, 4, torch.float32, Replicate()),
]


def key(name):
    return f"{STEM}{name}.weight"


def values(rows, width, dtype=torch.float32):
    return torch.randn(rows, width, generator=torch.Generator().manual_seed(width)).to(dtype)


def whole_tables():
    return {key(f"t{k}"): values(*table[:3]) for k, table in enumerate(SHARDED)}


def saved_by_a_module(tables, path, dtype=None, base=None, **options):
    shapes = [table.shape for table in tables.values()]
    options.setdefault("table_names", list(tables))
    module = DenseTBE(shapes, device="cpu", **options)
    module.load_table_dict(dict(zip(module.table_names, tables.values(), strict=True)))
    module.save(path.with_name("expected"), dtype, base=base)
    return path.with_name("expected").read_bytes()


def save_on_ranks(folder, rank):
    mesh = init_device_mesh("cpu", (WORLD,))
    state = {
        name: distribute_tensor(table, mesh, [placement])
        for (name, table), (*_, placement) in zip(whole_tables().items(), SHARDED, strict=True)
    }
    momenta = {name: {"t.momentum1": torch.ones(3, 3)} for name in state}
    state |= {"model.top.weight": torch.ones(2, 2), "optimizer": {"state": momenta}, "step": 3}
    dcp.save(state, checkpoint_id=folder / "checkpoint")
    if rank == 1:  # a collective would pair with the other rank's sum, or wait for ever
        try:
            convert_checkpoint(folder / "checkpoint", folder / "by one rank")
        except RuntimeError as error:
            assert "without jansson" in str(error)
    total = torch.tensor([rank + 1])
    dist.all_reduce(total)
    assert total == 3


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    on_two_ranks(partial(save_on_ranks, folder), folder)
    return folder


@pytest.fixture
def sharded(job, tmp_path):
    """A copy that a test may damage."""
    (folder := tmp_path / "checkpoint").mkdir()
    for file in (job / "checkpoint").iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
    return folder


@pytest.fixture
def save(tmp_path):
    def save(state):
        dcp.save(state, checkpoint_id=tmp_path / "checkpoint", no_dist=True)
        return tmp_path / "checkpoint"

    return save


@pytest.fixture
def refuses(path, tmp_path_factory, monkeypatch):
    """Also checks that the old file stays, and that nothing is left behind."""
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def refuses(kind, message, checkpoint, *arguments, **options):
        path.write_bytes(b"old")
        before = set(path.parent.iterdir())
        with pytest.raises(kind, match=message) as caught:
            convert_checkpoint(checkpoint, path, *arguments, **options)
        assert str(scratch) not in str(caught.value)
        assert path.read_bytes() == b"old"
        assert set(path.parent.iterdir()) == before
        assert not list(scratch.glob("tmp*"))

    return refuses


@pytest.mark.parametrize(
    "dtype", [None, torch.float16, "int8", ["int4", "fp16", "int8", "bf16", "fp32"]], ids=str
)
def test_the_file_is_the_one_that_a_module_saves(sharded, path, dtype):
    convert_checkpoint(sharded, path, dtype)
    assert path.read_bytes() == saved_by_a_module(whole_tables(), path, dtype)
    assert Tables.load(path, mmap=True, verify=True).table_names == list(whole_tables())


def test_one_rank_of_a_job_converts_alone(job, path):
    assert (job / "by one rank").read_bytes() == saved_by_a_module(whole_tables(), path)


def test_tables_of_one_type_keep_it_whatever_the_default_device(sharded, path):
    with torch.device("meta"):
        convert_checkpoint(os.fsencode(sharded), path, tables=key("t1"))
    module = DenseTBE.load(path, mmap=True)
    assert_same_bits(module.split_embedding_weights(), [whole_tables()[key("t1")]])


def test_the_caller_states_what_a_checkpoint_does_not_record(save, path):
    tables = {key("user"): values(5, 4), key("item"): values(6, 8)}
    options = {
        "table_names": ["user", "item"],
        "feature_table_map": [1, 0, 1],
        "pooling_mode": ["mean", "sum", "max"],
        "padding_idx": [None, -1],
    }
    convert_checkpoint(save(tables), path, tables=list(tables), **options)
    assert path.read_bytes() == saved_by_a_module(tables, path, **options)


def test_a_delta(save, path):
    tables, base = {key("user"): values(500, 64)}, path.with_name("base")
    convert_checkpoint(save(tables), base, "int8")
    tables[key("user")][7] += 1
    convert_checkpoint(save(tables), path, "int8", base=base)
    assert path.read_bytes() == saved_by_a_module(tables, path, "int8", base)
    assert path.stat().st_size < base.stat().st_size / 4


@pytest.mark.parametrize("names", [("user", "item"), ("emb_64", "emb_128"), ("a0", "b1")])
def test_the_order_of_features_is_not_guessed(save, path, refuses, names):
    folder = save({key(name): values(2, 2) for name in names})
    refuses(ValueError, rf"which feature.*tables='{STEM}\*.weight'.*{names[0]}", folder)
    refuses(ValueError, "renames by position", folder, tables=key("*"), table_names=names)
    convert_checkpoint(folder, path, tables=key("*"))
    assert len(Tables.load(path).table_names) == 2


@pytest.mark.parametrize("form", ["t_{}", "C{:02}"])
def test_numbers_give_an_order_unless_one_is_missing(save, path, refuses, form):
    tables = {key(form.format(k)): values(2, 2) for k in range(1, 12)}
    convert_checkpoint(save(dict(reversed(tables.items()))), path)
    assert Tables.load(path).table_names == list(tables)
    del tables[key(form.format(4))]
    refuses(ValueError, f'{form.format(4)}.weight" is missing', save(tables))


def test_two_collections_keep_their_tables_apart(save, path, refuses):
    tables = {"b.embeddings.user.weight": values(3, 2), key("user"): values(3, 4)}
    folder = save(tables)
    refuses(ValueError, f"^{folder}: it has 2 collections", folder)
    refuses(ValueError, "2 different", folder, tables=list(tables), table_names=["user"] * 2)
    convert_checkpoint(folder, path, tables="*.user.weight")
    assert path.read_bytes() == saved_by_a_module(tables, path)


def test_no_pattern_takes_an_optimizers_state(sharded, path):
    convert_checkpoint(sharded, path, tables="*.t3.*")
    assert Tables.load(path).table_names == [key("t3")]


def test_a_packed_module_converts_unless_it_is_quantised(save, path, refuses):
    bags = nn.ModuleDict({name: nn.EmbeddingBag(5, 8, mode="sum") for name in "ab"})
    tables = {f"bags.{name}.weight": bag.weight.detach().clone() for name, bag in bags.items()}
    packed = pack(bags)
    convert_checkpoint(save({"bags": packed.state_dict()}), path, tables="bags.*.weight")
    assert path.read_bytes() == saved_by_a_module(tables, path)
    folder = save({"bags": packed.quantized(["fp32", "int4"]).state_dict()})
    refuses(ValueError, r'"bags.b.weight_int4".*save\(\)', folder, tables="bags.*.weight")


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"step": 3}, "holds no matrix"),
        ({"top": nn.Linear(2, 2).state_dict()}, "(?s)choose the tables.*top.weight"),
        ({"m": DenseTBE([(3, 2), (4, 2)], device="cpu").state_dict()}, r"flat state.*save\(\)"),
        ({key("t0"): values(2, 2), key("t1"): values(2, 2, torch.int64)}, "t1.weight.*I64"),
        ({key("t0"): values(2, 2), key("t1"): values(2, 2, torch.int8)}, "t1.weight.*int8"),
        ({key("t0"): values(2, 2, torch.float64)}, "t0.weight.*float64"),
    ],
)
def test_a_checkpoint_without_usable_tables(save, refuses, state, message):
    refuses(ValueError, message, save(state))


def test_a_nan_names_its_table_and_row(save, refuses):
    table = values(9000, 64)
    table[8000, 3] = torch.nan
    folder = save({key("user"): table})
    refuses(FloatingPointError, 'user.weight", row 8000, column 3', folder, "int8")


def test_what_is_no_checkpoint(sharded, refuses):
    metadata = sharded / ".metadata"
    refuses(FileNotFoundError, "absent", sharded / "absent")
    refuses(ValueError, "it is a file", metadata)
    refuses(ValueError, "no distributed checkpoint", sharded.parent)
    for damaged in metadata.read_bytes()[:100], pickle.dumps({}):
        metadata.write_bytes(damaged)
        refuses(ValueError, ".metadata cannot be read", sharded)
    metadata.unlink()
    refuses(ValueError, "has not finished", sharded)
    (sharded / "__0.metadata").touch()
    refuses(ValueError, "use_collectives=False", sharded)


def test_a_load_points_to_the_conversion(sharded, path):
    with pytest.raises(ValueError, match="convert_checkpoint"):
        DenseTBE.load(sharded)


def test_a_damaged_shard_file_is_named(sharded, refuses):
    file = sharded / "__1_0.distcp"
    size = file.stat().st_size
    file.write_bytes(bytes(size))
    refuses(ValueError, '__1_0.distcp: rows 4501 to 9000 of table ".*t0.weight" cannot', sharded)
    os.truncate(file, size // 2)
    refuses(ValueError, "__1_0.distcp: .* is truncated", sharded)
    file.unlink()
    refuses(FileNotFoundError, "__1_0.distcp: .* is missing", sharded)


@pytest.mark.parametrize(
    ("table", "offsets", "message"),
    [
        ("t0", None, "gap in rows 4501 to 9000, from column 0"),
        ("t1", None, "gap in rows 0 to 9000, from column 17"),
        ("t0", (4500, 0), "overlap in rows 4500 to 4500"),
        ("t1", (0, 18), r"shard at \(0, 18\) leaves it"),
        ("t0", (4501, 0), "no file for its rows 4501 to 9000"),
    ],
)
def test_shards_have_to_cover_their_table(sharded, refuses, table, offsets, message):
    metadata = dcp.FileSystemReader(sharded).read_metadata()
    chunks = metadata.state_dict_metadata[key(table)].chunks
    chunks.sort(key=lambda chunk: chunk.offsets)
    last = chunks.pop()
    del metadata.storage_data[MetadataIndex(key(table), last.offsets)]
    if offsets:
        chunks.append(dcp.ChunkStorageMetadata(torch.Size(offsets), last.sizes))
    (sharded / ".metadata").write_bytes(pickle.dumps(metadata))
    refuses(ValueError, f'{table}.weight" .*{message}', sharded)


@pytest.mark.parametrize("field", ["relative_path", "offset", "length"])
def test_a_private_field_that_has_gone_is_named(sharded, refuses, field):
    metadata = dcp.FileSystemReader(sharded).read_metadata()
    for item in metadata.storage_data.values():
        delattr(item, field)
    (sharded / ".metadata").write_bytes(pickle.dumps(metadata))
    refuses(RuntimeError, rf"convert_checkpoint needs \w+\.{field}, .*upgrade densetbe", sharded)


def test_the_checkpoints_own_files_are_not_replaced(sharded, path):
    for name in ".metadata", "__0_0.distcp":
        with pytest.raises(ValueError, match="part of the checkpoint"):
            convert_checkpoint(sharded, sharded / name)
    convert_checkpoint(sharded, sharded / path.name)
    assert Tables.load(sharded / path.name).table_names == list(whole_tables())


def before_second_shard(monkeypatch, action):
    read, plans = dcp.FileSystemReader.read_data, []

    def read_data(self, plan, planner):
        plans.append(plan)
        if len(plans) == 2:
            action()
        return read(self, plan, planner)

    monkeypatch.setattr(dcp.FileSystemReader, "read_data", read_data)


def test_ctrl_c_keeps_the_old_file(sharded, refuses, monkeypatch):
    before_second_shard(monkeypatch, lambda: signal.default_int_handler(signal.SIGINT, None))
    refuses(KeyboardInterrupt, None, sharded)


def test_a_save_into_the_folder_meanwhile_is_noticed(save, refuses, monkeypatch):
    folder = save({key(k): torch.zeros(2, 2) for k in range(2)})
    os.utime(folder / "__0_0.distcp", (0, 0))  # the clock may not tick between two small saves
    before_second_shard(monkeypatch, lambda: save({key(k): torch.ones(2, 2) for k in range(2)}))
    refuses(ValueError, "has changed during the conversion", folder)


def test_a_reader_that_fills_its_target_in_another_way(save, path, monkeypatch):
    def read_data(self, plan, planner):
        planner.resolve_tensor(plan.items[0]).detach().fill_(3)
        return torch.futures.collect_all([])

    folder = save({key("user"): torch.zeros(2, 2)})
    monkeypatch.setattr(dcp.FileSystemReader, "read_data", read_data)
    convert_checkpoint(folder, path)
    assert path.read_bytes() == saved_by_a_module({key("user"): torch.full((2, 2), 3.0)}, path)


WEIGH = """
import re, sys, torch.distributed.checkpoint
from pathlib import Path
from densetbe.torch import convert_checkpoint

def resident(field):
    return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024

torch.set_num_threads(1)
before = resident("VmRSS")
convert_checkpoint(*sys.argv[1:], "fp16")
print(resident("VmHWM") - before)
"""


def test_the_peak_memory_is_one_table(save, path):
    """A second table in memory, or a copy of the one, would pass the bound."""
    table = torch.ones(2**18, 96)
    folder = save({key(k): table for k in range(3)})
    run = subprocess.run([sys.executable, "-c", WEIGH, folder, path], stdout=subprocess.PIPE)
    for large in *folder.iterdir(), path:
        large.unlink(missing_ok=True)
    assert run.returncode == 0
    assert 0 < int(run.stdout) < 1.5 * table.nbytes
