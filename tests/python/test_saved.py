"""What a release has saved keeps opening. Never rewrite the files in saved/: add new ones."""

import pickle
from pathlib import Path

import pytest
import torch
from problems import counting, ints

import densetbe.torch

SAVED = Path(__file__).parent / "saved"

# A mean over the second table with a padding id and a bad one, then a sum over the first.
BATCH = [0, 1, 2, 9, 0, 1], [0, 4, 6]
POOLED = [[2.5, 2.5, 3]]
SPEC_V1 = "[1,[[2,1,null],[3,2,0]],[[1,1],[0,0]]]"
SPEC_V2 = '[2,[[2,1,null],[3,2,0]],[[1,1],[0,0]],["user","item"],["int4","fp16"]]'


def look_up_as_exported(spec, weights=None):
    weights = torch.tensor([1.0, 2, 1, 1, 2, 2, 3, 3]) if weights is None else weights
    inputs = weights, *ints("cpu", *BATCH), None, None, spec, True, torch.float32, None, None
    inputs += (False,)
    return torch.ops.densetbe.lookup.default(*inputs)


def test_a_pickled_module():
    module = torch.load(SAVED / "module_v1.pt", weights_only=False)
    output = module(*ints("cpu", *BATCH))
    output.sum().backward()
    assert (output.dtype, output.tolist()) == (torch.bfloat16, POOLED)
    assert (module.weights.dtype, module.weights.grad.dtype) == (torch.float16, torch.float32)
    assert list(module.table_dict()) == ["user", "item"]
    assert densetbe.torch.check_faults() == 1


def step(module, optimizer, row):
    optimizer.zero_grad()
    module(*ints("cpu", [0, row], [0, 2])).square().sum().backward()
    optimizer.step()


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "RowWiseAdagrad", "AdamW"])
def test_an_optimizer_resumes_from_its_pickle_and_from_its_state_dict(name):
    """The file has each after the first of these two steps."""
    kind = getattr(densetbe.torch.optim, name)
    unbroken = counting("cpu")
    optimizer = kind(unbroken, lr=0.125)
    for row in (1, 2):
        step(unbroken, optimizer, row)

    pickled, weights, state = torch.load(SAVED / "optimizers_v1.pt", weights_only=False)[name]
    module = counting("cpu")
    module.load_state_dict(weights)
    loaded = kind(module)
    loaded.load_state_dict(state)
    for resumed in (pickled, (module, loaded)):
        step(*resumed, 2)
        torch.testing.assert_close(resumed[0].weights, unbroken.weights)


@pytest.mark.parametrize(
    "path", ["_devices\ncheck_faults", "_recycling\nrelease_memory", "_torchrec\nuse_in_torchrec"]
)
def test_a_pickled_function(path):
    function = pickle.loads(f"cdensetbe.torch.{path}\n.".encode())
    assert function is getattr(densetbe.torch, path.split()[1])


def test_pickled_tables():
    tables = pickle.loads((SAVED / "tables_v1.pickle").read_bytes())
    assert (tables.dtype, tables.lookup(*BATCH).tolist()) == ("fp16", POOLED)


def test_quantised_tables_in_each_form():
    """The file has a pickled module, its state dict, and pickled Tables."""
    pickled, state, tables = torch.load(SAVED / "quantised_v2.pt", weights_only=False)
    loaded = densetbe.torch.DenseTBE(
        [(2, 1), (3, 2)],
        [1, 0],
        ["int4", "fp16"],
        ["mean", "sum"],
        use_cpu=True,
        padding_idx=[None, 0],
        on_bad_index="skip",
    )
    loaded.load_state_dict(state)
    for module in (pickled, loaded):
        assert module(*ints("cpu", *BATCH)).tolist() == POOLED
    assert look_up_as_exported(SPEC_V2, state["weights"]).tolist() == POOLED
    assert densetbe.torch.check_faults() == 3
    assert (tables.dtype, tables.lookup(*BATCH).tolist()) == (["int8", "bf16"], POOLED)


def test_the_operator_of_an_exported_program():
    assert look_up_as_exported(SPEC_V1).tolist() == POOLED
    assert densetbe.torch.check_faults() == 1
    with pytest.raises(ValueError, match="format 3, by a newer densetbe"):
        look_up_as_exported("[3,{}]")


def test_a_packed_module_and_its_state_dict():
    pickled, state = torch.load(SAVED / "packed_v2.pt", weights_only=False)
    word, films = torch.nn.Embedding(2, 1, padding_idx=0), torch.nn.EmbeddingBag(2, 2, mode="max")
    loaded = densetbe.torch.pack({"word": word, "films": films}, weights_precision={"word": "int8"})
    loaded.load_state_dict(state)
    for module in (pickled, loaded):
        outputs = module({"word": torch.tensor([0, 1]), "films": torch.tensor([[0, 1]])})
        assert [output.tolist() for output in outputs.values()] == [[[1], [2]], [[3, 4]]]
