"""A packed module takes TorchRec's real KeyedJaggedTensor."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchrec import KeyedJaggedTensor

from densetbe.torch import pack

LENGTHS = {"a": [2, 0, 1], "b": [1, 3, 0], "other": [1, 1, 1]}


def jagged(keys, weighted=False, lengths=LENGTHS, **options):
    flat = torch.tensor([n for key in keys for n in lengths[key]], dtype=torch.int32)
    count = int(flat.sum())
    weights = torch.rand(count) if weighted else None
    return KeyedJaggedTensor(keys, torch.randint(9, (count,)), weights, flat, **options)


def bags(mode="sum"):
    return nn.ModuleDict(
        {
            "a": nn.EmbeddingBag(9, 4, mode=mode),
            "b": nn.EmbeddingBag(9, 6, mode=mode, include_last_offset=True),
        }
    )


def run_plain(container, batch):
    outputs = {}
    for key, item in batch.to_dict().items():
        if key in container:
            offsets = item.offsets()[: None if container[key].include_last_offset else -1]
            outputs[key] = container[key](item.values(), offsets.long(), item.weights_or_none())
    return outputs


@pytest.mark.parametrize("keys", [["a", "b"], ["b", "a"], ["b"], ["a", "other", "b"]], ids=str)
@pytest.mark.parametrize(("mode", "weighted"), [("sum", True), ("mean", False), ("max", False)])
def test_its_keys_may_be_any_in_any_order(keys, mode, weighted):
    container, batch = bags(mode), jagged(keys, weighted)
    expected = run_plain(container, batch)
    assert_close(pack(container)(batch), expected)
    side_by_side = torch.cat([expected[key] for key in sorted(expected)], dim=1)
    assert_close(pack(container, concat=True)(batch), side_by_side)


@pytest.mark.parametrize("keys", [["a", "b"], ["b", "a"]], ids=str)
def test_each_key_may_have_its_own_batch_size(keys):
    lengths = {"a": [2], "b": [1, 3, 0]}
    batch = jagged(keys, False, lengths, stride_per_key_per_rank=[[len(lengths[k])] for k in keys])
    assert_close(pack(container := bags())(batch), run_plain(container, batch))


def test_an_embedding_gives_a_row_for_each_id():
    container, batch = nn.ModuleDict({"b": nn.Embedding(9, 3)}), jagged(["b"])
    assert_close(pack(container)(batch)["b"], container["b"](batch.values()))


def test_what_would_be_dropped_is_refused():
    with pytest.raises(NotImplementedError, match="need mode='sum'"):
        pack(bags("max"))(jagged(["a", "b"], weighted=True))
    with pytest.raises(KeyError, match="no key of"):
        pack(bags())(jagged(["other"]))
    inverse = (["a", "b"], torch.zeros(2, 5, dtype=torch.int64))
    with pytest.raises(NotImplementedError, match="inverse_indices"):
        pack(bags())(jagged(["a", "b"], inverse_indices=inverse))


def test_torchscript_is_refused():
    with pytest.raises(NotImplementedError, match="unpack"):
        torch.jit.script(nn.Sequential(pack(nn.Embedding(9, 3))))
    with pytest.raises(NotImplementedError, match="unpack"):
        torch.jit.trace(pack(nn.Embedding(9, 3)), torch.tensor([1]))
