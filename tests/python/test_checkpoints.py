"""Checkpoints with tied, sharded or missing tables, as the official package writes them."""

import json

import pytest
import torch
from problems import assert_same_bits
from torch import nn

from densetbe import Tables
from densetbe.torch import DenseTBE

official = pytest.importorskip("safetensors.torch")

NAMES = [f"emb_l.{k}.weight" for k in range(3)]
LOADS = [Tables.load, DenseTBE.load]


def tied_model(kept=0, dropped=1):
    bags = nn.ModuleList(nn.EmbeddingBag(5, 4, mode="sum") for _ in NAMES)
    bags[dropped].weight = bags[kept].weight
    return nn.ModuleDict({"emb_l": bags, "top_l": nn.Linear(2, 2)})


def save_shards(folder, tensors, metadata=None, index_metadata=None):
    """The first tensor has a shard of its own. Returns the index."""
    homes = {
        name: f"model-0000{1 + (k > 0)}-of-00002.safetensors" for k, name in enumerate(tensors)
    }
    for shard in set(homes.values()):
        part = {name: tensor for name, tensor in tensors.items() if homes[name] == shard}
        official.save_file(part, folder / shard, metadata)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": index_metadata or {}, "weight_map": homes}))
    return index


def assert_looks_up_as(model, file):
    ids, offsets = torch.tensor([1, 2, 3]), torch.arange(4)
    expected = torch.cat([bag.weight[k + 1] for k, bag in enumerate(model.emb_l)]).detach()[None]
    module = DenseTBE.load(file, device="cpu")
    assert len(module.table_names) == 2
    assert_same_bits([module(ids, offsets)], [expected])
    for mmap in (False, True):
        tables = Tables.load(file, mmap=mmap)
        assert tables.lookup(ids.numpy(), offsets.numpy()).tolist() == expected.tolist()


@pytest.mark.parametrize(("kept", "dropped"), [(0, 1), (0, 2), (2, 1)])
def test_tied_bags_stay_three_features(path, kept, dropped):
    model = tied_model(kept, dropped)
    official.save_model(model, str(path))
    assert_looks_up_as(model, path)
    for name in NAMES[kept], NAMES[dropped]:
        chosen = DenseTBE.load(path, tables=name, device="cpu").table_dict()
        assert_same_bits([chosen[name]], [model.emb_l[kept].weight])


@pytest.mark.parametrize("place", ["metadata", "index_metadata"])
def test_tied_bags_in_shards_stay_three_features(path, place):
    model = tied_model()
    tensors = model.state_dict()
    del tensors[NAMES[1]]
    assert_looks_up_as(model, save_shards(path.parent, tensors, **{place: {NAMES[1]: NAMES[0]}}))


@pytest.mark.parametrize("load", LOADS)
def test_tied_names_take_one_new_name(path, load):
    official.save_model(tied_model(), str(path))
    assert load(path, tables=NAMES, table_names=["shared", "own"]).table_names == ["shared", "own"]
    with pytest.raises(ValueError, match="renames by position"):
        load(path, tables="emb_l.*", table_names=["shared", "own"])


@pytest.mark.parametrize("load", LOADS)
def test_a_feature_map_cannot_count_tied_names(path, load):
    official.save_model(tied_model(), str(path))
    with pytest.raises(ValueError, match="lists tied names"):
        load(path, tables=NAMES, feature_table_map=[0, 1, 1])
    assert load(path, tables=NAMES[1:], feature_table_map=[0, 1, 1]).table_names == NAMES[1:]


@pytest.mark.parametrize("load", LOADS)
def test_a_lone_shard_and_a_gap_need_exact_names(path, load):
    index = save_shards(path.parent, {name: torch.ones(2, 2) for name in NAMES})
    assert load(index).table_names == NAMES
    shard = path.with_name("model-00002-of-00002.safetensors")
    with pytest.raises(ValueError, match=index.name):
        load(shard)
    assert load(shard, tables=NAMES[1:]).table_names == NAMES[1:]
    shard.rename(path)
    with pytest.raises(ValueError, match=f'"{NAMES[0]}" is missing'):
        load(path)
    assert load(path, tables=NAMES[1:]).table_names == NAMES[1:]


def test_a_shard_of_a_saved_file_names_its_index(path):
    Tables([(1, 1), (2, 1)]).save(path)
    with pytest.importorskip("safetensors").safe_open(path, "pt") as file:
        index = save_shards(path.parent, official.load_file(path), file.metadata())
    with pytest.raises(ValueError, match=index.name):
        Tables.load(path.with_name("model-00002-of-00002.safetensors"))
