"""A packed module's checkpoints, copies and files."""

import copy
import io
import pickle

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint.state_dict as dcp
from containers import example, run_plain
from torch import nn
from torch.testing import assert_close

from densetbe.torch import DenseTBE, PackedEmbeddings, pack


def model_with(embeddings):
    return nn.ModuleDict({"emb": embeddings, "head": nn.Linear(8, 1)})


def test_checkpoints_move_both_ways_inside_a_model():
    plain, packed = (
        model_with(example()[0]),
        model_with(pack(example()[0], weights_precision="fp16")),
    )
    packed.load_state_dict(plain.state_dict())
    torch.save(packed.state_dict(), file := io.BytesIO())
    other = model_with(example()[0])
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(other.emb.tags.weight, plain.emb.tags.weight.half().float())
    assert torch.equal(other.head.weight, plain.head.weight)


def test_safetensors_and_distributed_checkpoints_see_the_plain_model(tmp_path):
    plain, packed = model_with(example()[0]), model_with(pack(example()[0]))
    safetensors.torch.save_model(packed, tmp_path / "packed")
    safetensors.torch.load_model(plain, tmp_path / "packed")
    assert_close(plain.state_dict(), packed.state_dict())
    plain = model_with(example()[0])
    safetensors.torch.save_model(plain, tmp_path / "plain")
    safetensors.torch.load_model(packed, tmp_path / "plain")
    assert_close(dcp.get_model_state_dict(packed), plain.state_dict())
    dcp.set_model_state_dict(packed, (plain := model_with(example()[0])).state_dict())
    assert_close(packed.state_dict(), plain.state_dict())


def test_a_state_dict_is_the_tables_memory_and_outlives_their_move():
    table = nn.Embedding(100_000, 16)  # on pages that the system takes back
    packed = pack([table, nn.Embedding(3, 2)])
    saved = packed.state_dict()
    saved["1.weight"].fill_(7)
    assert packed.table(1).eq(7).all()
    packed.share_memory()
    assert torch.equal(saved["0.weight"], table.weight)
    packed.state_dict()["1.weight"].fill_(8)
    assert next(packed.parameters()).is_shared()
    assert packed.table(1).eq(8).all()


def test_two_tables_can_change_places():
    packed = pack([nn.Embedding(4, 2), nn.Embedding(4, 2)])
    saved, before = packed.state_dict(), copy.deepcopy(packed.state_dict())
    packed.load_state_dict({"0.weight": saved["1.weight"], "1.weight": saved["0.weight"]})
    assert_close(list(packed.state_dict().values()), list(before.values())[::-1])


def test_missing_and_unexpected_keys_are_the_containers():
    container, _ = example()
    packed, some = pack(container), {"tags.weight": torch.ones(10, 4), "more.weight": torch.ones(1)}
    assert packed.load_state_dict(some, strict=False) == container.load_state_dict(
        some, strict=False
    )
    assert_close(packed.state_dict(), container.state_dict())


@pytest.mark.parametrize(
    ("table", "message"),
    [(torch.ones(10, 5), "'tags' has shape"), (torch.full((10, 4), 1e6), "too large")],
)
def test_a_table_that_does_not_fit_changes_nothing(table, message):
    packed = pack(example()[0], weights_precision="fp16")
    before = copy.deepcopy(packed.state_dict())
    with pytest.raises(RuntimeError, match=message):
        packed.load_state_dict(example()[0].state_dict() | {"tags.weight": table})
    assert_close(packed.state_dict(), before)


def test_a_model_on_the_meta_device_is_packed_and_then_loaded():
    container, inputs = example()
    with torch.device("meta"):
        packed = pack(example()[0])
    assert next(packed.parameters()).is_meta
    packed.load_state_dict(container.state_dict(), assign=True)
    assert next(packed.parameters()).requires_grad
    assert_close(packed(items := inputs()), run_plain(container, items))


def test_copies_and_pickles_work_and_name_no_private_file():
    container, inputs = example()
    packed, items = pack(container, sparse=True), inputs()
    packed.state_dict()
    pickled = pickle.dumps(packed, protocol=2)
    assert b"_pack" not in pickled
    for other in (copy.deepcopy(packed), pickle.loads(pickled)):
        assert type(other) is PackedEmbeddings
        assert_close(other(items), packed(items))
        other.table_dict()["user"].zero_()
        assert packed.table_dict()["user"].any()


@pytest.mark.parametrize("dtype", ["int8", "int4", {"item": "int4"}])
def test_a_quantised_copy_looks_up_what_it_unpacks_to(dtype, device):
    container, inputs = example()
    packed, items = pack(container, device=device), inputs(device=device)
    served = packed.quantized(dtype)
    assert not any(p.requires_grad for p in served.parameters())
    assert_close(served(items), run_plain(served.unpack(), items))
    assert_close(served(items), packed(items), rtol=0, atol=0.5)

    for source in (served, container):  # its bytes, or floats to quantise
        other = pack(example()[0], device=device).quantized(dtype)
        other.load_state_dict(source.state_dict())
        assert_close(other(items), served(items), rtol=0, atol=0)


def test_quantised_bytes_never_load_as_numbers():
    plain = nn.Embedding(5, 8)  # whose int4 rows have 8 bytes
    saved = pack(plain).quantized("int4").state_dict()
    for module in (plain, pack(plain), pack(plain, weights_precision="int8")):
        with pytest.raises(RuntimeError, match="weight_int4"):
            module.load_state_dict(saved)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_saved_file_serves_the_same_outputs(path, frozen, device):
    container, _ = example()
    container["item"].requires_grad_(not frozen)  # which gives it a parameter of its own
    pack(container, device=device).save(path)
    loaded = DenseTBE.load(path, use_cpu=True)
    assert loaded.table_names == ["user", "item", "tags"]
    t = torch.tensor
    items = {"user": t([0]), "item": t([3]), "history": t([[4, 5]]), "tags": t([[1, 2]])}
    expected = torch.cat(list(run_plain(container, items).values()), dim=1)
    assert_close(loaded(t([0, 3, 4, 5, 1, 2]), t([0, 1, 2, 4, 6])), expected)

    other = pack(example()[0])
    other.load_table_dict(loaded.table_dict())
    assert_close(other.state_dict(), container.state_dict())


def test_a_file_cannot_hold_two_padding_ids_of_one_table(path):
    container, _ = example()
    container["history"].padding_idx = 0
    with pytest.raises(ValueError, match="'item' and 'history' share a table"):
        pack(container).save(path)


MAKERS = {
    "packed": lambda packed: packed,
    "converted": lambda packed: packed.half(),
    "copied": copy.deepcopy,
    "unpickled": lambda packed: pickle.loads(pickle.dumps(packed)),
    "quantised": lambda packed: packed.quantized("int8"),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_an_earlier_view_can_move_to_shared_memory(make, path):
    packed = make(pack([nn.Embedding(100_000, 16), nn.Embedding(3, 2)]))
    view = packed.table_dict()["0"]
    before, saved = view.clone(), packed.state_dict()
    safetensors.torch.save_model(packed, path)
    view.share_memory_()
    assert torch.equal(next(iter(saved.values())), before)
    view.zero_()
    assert not next(iter(packed.state_dict().values())).any()


def test_weights_on_the_users_memory_stay_there():
    packed = pack([nn.Embedding(100_000, 16), nn.Embedding(3, 2)])
    nn.utils.vector_to_parameters(vector := torch.ones(1_600_006), packed.parameters())
    saved = packed.cpu().state_dict()
    vector.share_memory_().fill_(2)
    assert saved["0.weight"].eq(2).all()
    assert packed.table(0).eq(2).all()


def test_autograd_sees_a_write_to_the_state_dict():
    packed = pack([nn.Embedding(4, 2), nn.Embedding(3, 2)])
    loss = packed.table(1).square().sum()
    packed.state_dict()["1.weight"].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tables_in_several_parameters_load_all_or_none():
    plain = nn.ModuleList([nn.Embedding(4, 2) for _ in range(3)])
    packed = pack(plain, weights_precision=["fp32", "fp16", "int8"])
    before = copy.deepcopy(packed.state_dict())
    for key, bad in (("1.weight", 1e6), ("2.weight", torch.nan)):
        given = dict.fromkeys(plain.state_dict(), torch.ones(4, 2)) | {key: torch.full((4, 2), bad)}
        with pytest.raises(RuntimeError, match="were not loaded"):
            packed.load_state_dict(given)
        assert_close(packed.state_dict(), before, rtol=0, atol=0)

    saved = packed.state_dict()
    packed.load_state_dict(saved | {"0.weight": saved["1.weight"], "1.weight": saved["0.weight"]})
    assert torch.equal(packed.table(0), before["1.weight"].float())
    assert torch.equal(packed.table(1), before["0.weight"].half())
