"""The PyTorch module with quantised and mixed tables."""

import copy
import io
import pickle
import warnings

import pytest
import safetensors.torch
import torch
from formats import GOLDEN, decode, formats_for
from problems import assert_same_bits, draw, ints, spare_address_space
from torch import nn

from densetbe import Tables, _native
from densetbe.torch import DenseTBE, SparseType, optim
from densetbe.torch._passes import shortcut

SHAPES, NAMES = [(5, 7), (4, 8), (6, 3)], ["user", "item", "hour"]
MIX = ["int4", "int8", "fp16"]

pytestmark = pytest.mark.filterwarnings("ignore:these tables differ in format")


def build(device, precision="fp32", shapes=SHAPES, **options):
    return DenseTBE(shapes, None, precision, device=device, table_names=NAMES, **options)


def batch(device, size=2):
    ids = torch.arange(6 * size, device=device) % 4
    scales = torch.linspace(-1, 2, len(ids), device=device).requires_grad_()
    return ids, torch.arange(0, len(ids) + 1, 2, device=device), scales


def step(model, device, size=2):
    """The output, and the per-sample weights' gradient."""
    inputs = batch(device, size)
    output = model(*inputs)
    return output, *torch.autograd.grad(output, inputs[2], output.detach())


def assert_same_tables(module, other):
    assert module.weights_precision == other.weights_precision
    assert torch.equal(module.weights, other.weights)


class Model(nn.Module):
    def __init__(self, tables):
        super().__init__()
        self.tables = tables

    def forward(self, indices, offsets, scales):
        return 2 * self.tables(indices, offsets, scales)


# ---- Lookups


@pytest.mark.parametrize("seed", range(30))
def test_results_have_the_bits_of_the_tables_in_fp32(device, route, seed):
    p = draw(seed)
    formats = formats_for(seed, len(p.shapes))
    module = p.module(device).quantized(formats)
    wide = p.module(device).float()
    for target, table, name in zip(
        wide.split_embedding_weights(), module.split_embedding_weights(), formats, strict=True
    ):
        is_packed = table.dtype == torch.uint8
        target.copy_(
            torch.tensor(decode(table.cpu(), name, target.shape[1])) if is_packed else table
        )
    assert torch.equal(module.quantized("fp32").weights, wide.weights)

    def run(tables):
        inputs = p.indices, p.offsets, p.scales, p.wants_scales
        ids, offsets, scales, wants = (None if x is None else x.clone().to(device) for x in inputs)
        output = tables(
            ids, offsets, scales if scales is None else scales.requires_grad_(), wants, p.sizes
        )
        if scales is None:
            return [output]
        return [output, *torch.autograd.grad(output, scales, p.upstream(output.shape).to(device))]

    assert_same_bits(run(module), run(wide))
    assert module.weights.grad is None


def test_the_short_cut_takes_bytes_only_where_the_spec_has_formats(device):
    module, plain = build(device, MIX), build(device)
    ids, offsets, _ = batch(device)
    assert (
        shortcut.forward(
            module._spec_text, 0, False, module.weights, ids, offsets, None, None, None
        )
        is not None
    )
    for tables, dtype in ((module, torch.float32), (plain, torch.uint8)):
        weights = torch.zeros_like(tables.weights, dtype=dtype)
        with pytest.raises(TypeError, match=str(dtype)):
            torch.func.functional_call(tables, {"weights": weights}, (ids, offsets))


@pytest.mark.parametrize("name", GOLDEN)
def test_golden_bytes_go_in_and_out(device, name):
    module = DenseTBE([(1, 4)], weights_precision=name, device=device)
    module.load_table_dict({"0": torch.tensor([[0.0, 1, 2, 15]], dtype=torch.float64)})
    assert bytes(module.table_dict()["0"][0].tolist()) == GOLDEN[name]
    other = DenseTBE([(1, 4)], weights_precision=name, device=device)
    other.load_table_dict({"0": torch.tensor([list(GOLDEN[name])], dtype=torch.uint8)})
    assert other(*ints(device, [0], [0, 1]))[0].tolist() == pytest.approx([0, 1, 2, 15], 2**-23)


# ---- Making one


def test_the_original_is_left_alone(device):
    class Subclass(DenseTBE):
        def __init__(self):
            super().__init__(SHAPES, None, "fp16", device=device, sparse=True)
            self.factor = 3

    original = Subclass()
    before = copy.deepcopy(original.state_dict())
    module = original.quantized(MIX)
    assert (type(module), module.factor, module.training) == (Subclass, 3, False)
    assert module.weights_precision == [SparseType.INT4, SparseType.INT8, SparseType.FP16]
    assert (module.sparse, module.grad_dtype, module.weights.requires_grad) == (False, None, False)
    assert module.weights_physical_offsets == [0, 40, 128, 164]
    assert "dtype=int4+int8+fp16" in repr(module)
    same = original.quantized(torch.float16)
    assert (same.weights.dtype, same.weights.requires_grad) == (torch.float16, False)
    for each in (module, same):
        each.weights.zero_()
    assert (original.training, original.sparse, original.weights.requires_grad) == (True,) * 3
    torch.testing.assert_close(original.state_dict(), before, rtol=0, atol=0)
    assert module.quantized("fp32").state_dict().keys() == before.keys()


@pytest.mark.parametrize(
    ("precision", "expected"),
    [("INT8", "int8"), (torch.int8, "int8"), (2, "int8"), (torch.uint4, "int4"), (3, "int4")],
)
def test_the_spellings_of_a_format(precision, expected):
    kind = build("meta").quantized(precision).weights_precision
    assert kind is SparseType(expected) is SparseType.from_int(kind.as_int())
    assert SparseType.from_dtype(kind.as_dtype()) is kind


def test_every_way_to_quantise_agrees(device):
    bags = {name: nn.EmbeddingBag(*shape) for name, shape in zip(NAMES, SHAPES, strict=True)}
    original = DenseTBE.from_embedding_bags(bags, device=device)
    module = original.quantized(MIX)
    arrays = [bag.weight.detach() for bag in bags.values()]
    assert module.weights.tolist() == Tables.from_arrays(arrays, MIX).weights.tolist()
    assert_same_tables(
        module, DenseTBE.from_embedding_bags(bags, weights_precision=MIX, device=device)
    )
    transposed = {name: table.T.contiguous().T for name, table in original.table_dict().items()}
    for tables in (transposed, module.table_dict()):
        other = build(device, MIX)
        other.load_table_dict(tables)
        assert_same_tables(module, other)
    for other in (module.quantized(MIX), copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert_same_tables(module, other)
        assert_same_bits(step(module, device), step(other, device))


def test_initial_values_follow_torchs_seed(device):
    def drawn(seed):
        torch.manual_seed(seed)
        return DenseTBE([(200, 50)], weights_precision=SparseType.INT8, device=device)

    module = drawn(1)
    assert torch.equal(module.weights, drawn(1).weights)
    assert not torch.equal(module.weights, drawn(2).weights)
    assert module.quantized("fp32").weights.std().item() == pytest.approx(1, abs=0.05)
    module.init_embedding_weights_uniform(2, 3)
    low, high = module.quantized("fp32").weights.aminmax()
    assert (low.item(), high.item()) == pytest.approx((2, 3), abs=0.01)


def test_quantising_makes_no_float_copy_and_uses_torchs_threads(monkeypatch):
    original = DenseTBE([(2**18, 64)], None, "fp16", device="meta").to_empty(device="cpu")
    original.weights.detach().zero_()
    contexts, real = [], _native.import_table
    monkeypatch.setattr(
        _native, "import_table", lambda **x: contexts.append(x["context"]) or real(**x)
    )
    DenseTBE([(2**12, 64)], None, "int4", device="cpu")  # starts the threads
    with spare_address_space(original.weights.nbytes * 3 // 4):
        original.quantized("int4")
    assert [context["num_threads"] for context in contexts] == [torch.get_num_threads()]


def with_value(value):
    tables = {name: torch.ones(shape) for name, shape in zip(NAMES, SHAPES, strict=True)}
    tables["item"][2, 5] = value
    return tables


def holding(value, device):
    module = build(device)
    module.load_table_dict(with_value(value))
    return module


@pytest.mark.parametrize(
    ("value", "error"), [(torch.nan, FloatingPointError), (-1e6, OverflowError)]
)
def test_a_row_that_cannot_be_quantised_is_named(device, value, error):
    module = build(device, "int4")
    before, message = module.weights.clone(), 'table "item", row 2'
    with pytest.raises(error, match=message):
        holding(value, device).quantized("int4")
    with pytest.raises(error, match=message):
        module.load_table_dict(with_value(value))
    with pytest.raises(RuntimeError, match=f"was not loaded: {message}"):
        module.load_state_dict(holding(value, device).state_dict())
    assert torch.equal(module.weights, before)


def loading(**tables):
    return lambda module: module.load_table_dict(with_value(0) | tables)


def parametrized(_):
    return nn.utils.parametrize.register_parametrization(build("cpu"), "weights", nn.Tanh())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m.quantized(["int8"]), ValueError, "1 entries for 3 tables"),
        (lambda m: m.quantized("int2"), ValueError, "dtype int2 is not supported"),
        (lambda m: parametrized(m).quantized("int8"), RuntimeError, "parametrized"),
        (lambda _: build("cpu", MIX, sparse=True), ValueError, "sparse is for training"),
        (lambda _: build("cpu", "int8", grad_dtype="fp32"), ValueError, "grad_dtype is for"),
        (lambda _: build("cpu", output_dtype="int8"), ValueError, "output_dtype int8 is not"),
        (optim.SGD, ValueError, "frozen"),
        (lambda m: optim.RowWiseAdam(Model(m)), ValueError, "frozen"),
        (lambda m: m.requires_grad_(), RuntimeError, r'quantized\("fp32"\)'),
        (lambda m: m.quantized(dict(zip(NAMES, MIX, strict=True))), TypeError, "dict; give a list"),
        (lambda m: m.quantized(set(MIX)), TypeError, "set; give a list"),
        (lambda m: Model(m).type(torch.float16), TypeError, "cannot be torch.float16"),
        (loading(item=torch.ones(4, 8).byte()), ValueError, r"\(4, 16\) as int8 bytes"),
        (loading(item=torch.ones(4, 16)), ValueError, r'"item" is \(4, 8\)'),
        (loading(item=torch.ones(4, 8).char()), TypeError, "not floating-point"),
        (loading(hour=torch.ones(6, 3).byte()), TypeError, '"hour" is given as torch.uint8'),
        (loading(hour=torch.ones(6, 3).double() * 1e99), OverflowError, '"hour", row 0'),
    ],
)
def test_what_cannot_be_done_is_refused(call, error, message):
    module = build("cpu", MIX)
    before = module.weights.clone()
    with pytest.raises(error, match=message):
        call(module)
    assert torch.equal(module.weights, before)


@pytest.mark.parametrize("mix", [MIX, ["fp32", "fp16", "fp32"]])
def test_float_tables_that_will_not_train_give_a_warning(device, mix):
    module = build(device, mix)
    with pytest.warns(UserWarning, match=r'none of them is trained.*quantized\("fp32"\)'):
        module(*batch(device)[:2])
    compiled = torch.compile(module, fullgraph=True, backend="eager")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*none of them is trained")
        step(compiled, device)
        with torch.no_grad():
            module(*batch(device))
        step(module.eval(), device)
        step(build(device, ["int8", "int4", "int8"]), device)
        trainable = module.quantized("fp32").requires_grad_().train()
        assert trainable(*batch(device)[:2]).requires_grad


def test_a_saved_mix_of_floats_loads_as_it_was(device, path):
    module = build(device).quantized(["fp32", "fp16", "bf16"])
    module.save(path)
    assert_same_tables(DenseTBE.load(path, device=device), module)


# ---- Inside a model


def test_converting_a_parent_leaves_the_tables_alone(device):
    model = Model(build("cpu", MIX)).to(device)
    expected = step(model, device)
    for convert in (Model.half, Model.double, Model.float, lambda m: m.to(device, torch.bfloat16)):
        assert_same_bits(step(convert(model), device), expected)


def test_the_rest_of_a_model_trains(device):
    tables, top = build(device, MIX), nn.Linear(18, 1, device=device)
    before = tables.weights.clone(), top.weight.clone()
    optimizer = torch.optim.AdamW(nn.ModuleList([tables, top]).parameters())
    top(tables(*batch(device))).sum().backward()
    optimizer.step()
    assert torch.equal(tables.weights, before[0])
    assert not torch.equal(top.weight, before[1])


def test_it_compiles_to_one_graph(device):
    torch.compiler.reset()
    model = Model(build(device, MIX))
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for size in (5, 2):
        with torch.compiler.set_stance("default" if size == 5 else "fail_on_recompile"):
            assert_same_bits(step(compiled, device, size), step(model, device, size))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_and_loaded(device, strict):
    model, ids = Model(build(device, MIX)), torch.export.Dim("ids")
    shapes = {0: ids}, {0: 3 * torch.export.Dim("batch") + 1}, {0: ids}
    file = io.BytesIO()
    torch.export.save(
        torch.export.export(model, batch(device), dynamic_shapes=shapes, strict=strict), file
    )
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_same_bits(step(loaded, device, 7), step(model, device, 7))


# ---- State dicts and files


def through_safetensors(state):
    return safetensors.torch.load(safetensors.torch.save(state))


@pytest.mark.parametrize("precision", ["int8", "int4", MIX])
@pytest.mark.parametrize("is_float", [False, True])
def test_a_state_dict_loads_or_is_quantised(device, precision, is_float):
    original = build(device, "bf16")
    expected = original.quantized(precision)
    state = Model(original if is_float else expected).state_dict()
    keys = list(state)
    for given in (state, through_safetensors(state)):
        empty = Model(build("meta", precision)).to_empty(device=device)
        empty.load_state_dict(given)
        assigned = Model(build("meta", precision))
        assigned.load_state_dict(given, assign=True)
        for model in (empty, assigned.to(device)):
            assert_same_tables(model.tables, expected)
            assert_same_bits(step(model.tables, device), step(expected, device))
    assert list(state) == keys


def test_loading_into_the_meta_device_still_warns():
    with pytest.warns(UserWarning, match="copying from a non-meta"):
        build("meta", "int8").load_state_dict({"weights": build("cpu").weights})


def as_half(state):
    return state | {"weights": state["weights"].half()}


# Each pair has the same number of elements, so PyTorch itself would load it.
@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("saved", "own", "change", "message"),
    [
        (
            ([(1, 8)] * 3, ["int8", "int4", "int4"]),
            ([(1, 8)] * 3, ["int4", "int4", "int8"]),
            through_safetensors,
            r'table "user" is \(1, 8\) in int8 there, and \(1, 8\) in int4 here',
        ),
        (
            ([(1, 8), (1, 8), (1, 7)], "int4"),
            ([(1, 8)] * 3, "int4"),
            through_safetensors,
            r'table "hour" is \(1, 7\) in int4 there',
        ),
        (([(1, 8)] * 3, "int4"), ([(1, 8)] * 3, "fp32"), dict, "holds quantised or mixed"),
        (([(1, 8)] * 3, "int4"), ([(1, 8)] * 3, "int4"), as_half, "has since become torch.float16"),
        (
            ([(1, 8)] * 3, "int4"),
            ([(1, 8)] * 3, "int4"),
            lambda state: {"weights": state["weights"]},
            "no table_formats",
        ),
        (([(2, 4)] * 3, "fp32"), ([(1, 8)] * 3, "int4"), dict, "saved from other tables"),
    ],
)
def test_other_tables_are_never_reinterpreted(saved, own, change, message, assign):
    state = change(build("cpu", saved[1], saved[0]).state_dict())
    module = build("cpu", own[1], own[0])
    before = module.weights.clone()
    assert state["weights"].shape == before.shape
    with pytest.raises(RuntimeError, match=message):
        module.load_state_dict(state, strict=False, assign=assign)
    assert torch.equal(module.weights, before)


@pytest.mark.parametrize("precision", ["int8", "int4", MIX])
def test_files_keep_and_convert_formats(device, path, precision):
    original = build(device, padding_idx=1, pooling_mode="mean")
    expected = original.quantized(precision)
    original.save(path)
    assert_same_tables(DenseTBE.load(path, weights_precision=precision, device=device), expected)
    original.save(path, precision)
    converted = path.read_bytes()
    expected.save(path)
    assert path.read_bytes() == converted

    loaded = DenseTBE.load(path, device=device)
    assert_same_tables(loaded, expected)
    assert_same_bits(step(loaded, device), step(expected, device))
    assert Tables.load(path).weights.tolist() == expected.weights.tolist()
    assert DenseTBE.load(path, device="meta").weights_precision == expected.weights_precision
    wide = DenseTBE.load(path, weights_precision="fp32", device=device)
    assert_same_tables(wide, expected.quantized("fp32"))
    assert wide.weights.requires_grad
