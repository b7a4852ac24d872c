"""torch.compile, compiled autograd, torch.export and torch.fx."""

import contextlib
import subprocess
import sys

import pytest
import torch
from functorch.compile import make_boxed_func
from problems import assert_same_bits, by_row, counting, draw, ints
from torch import nn
from torch._dynamo.backends.common import aot_autograd

from densetbe.torch import DenseTBE, SparseType, check_faults

FP32_GRADIENT = {"weights_precision": SparseType.FP16, "grad_dtype": torch.float32}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class Doubled(nn.Module):
    """Gives the compiler some work of its own, which it cannot round differently."""

    def __init__(self, tables):
        super().__init__()
        self.tables = tables

    def forward(self, indices, offsets, scales=None):
        return 2 * self.tables(indices, offsets, scales)


def batch(device, features, size):
    lengths = torch.randint(1, 4, (features * size,))
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).to(device)
    count = int(offsets[-1])
    scales = torch.randn(count, device=device, requires_grad=True)
    return torch.randint(4, (count,), device=device), offsets, scales


def step(model, inputs):
    output = model(*inputs)
    wanted = next(model.parameters()), inputs[2]
    return output, *torch.autograd.grad(output, wanted, output.detach())


@pytest.mark.parametrize("options", [{}, FP32_GRADIENT])
def test_one_graph_serves_every_batch_size(device, options):
    model = Doubled(DenseTBE([(4, 5), (9, 8), (4, 3)], device=device, **options))
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for size in (5, 2, 33):
        inputs = batch(device, 3, size)
        with torch.compiler.set_stance("default" if size == 5 else "fail_on_recompile"):
            assert_same_bits(step(compiled, inputs), step(model, inputs))


@pytest.mark.parametrize("seed", range(12))
def test_random_problems_compile_to_the_same_bits(device, seed):
    problem = draw(seed)
    compiled = torch.compile(problem.module(device), fullgraph=True, backend="aot_eager")
    assert_same_bits(problem.run(compiled, device), problem.run(problem.module(device), device))


def test_variable_batch_sizes_are_dynamic(device):
    module = counting(device, [(9, 1), (9, 2)])
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    for first, second in ((2, 3), (4, 5)):
        ids, offsets = ints(device, range(first + second), range(first + second + 1))
        inputs = ids, offsets, None, None, [[first], [second]]
        with torch.compiler.set_stance("default" if first == 2 else "fail_on_recompile"):
            assert_same_bits([compiled(*inputs)], [module(*inputs)])


@pytest.mark.parametrize("tables", [1, 300])
def test_the_lookup_is_one_node_each_way(device, tables):
    graphs = []

    def record(graph, _inputs):
        graphs.append(
            [str(node.target) for node in graph.graph.nodes if node.op == "call_function"]
        )
        return make_boxed_func(graph)

    module = DenseTBE([(4, 2)] * tables, device=device)
    compiled = torch.compile(module, fullgraph=True, backend=aot_autograd(fw_compiler=record))
    step(compiled, batch(device, tables, 2))
    assert [[name for name in graph if "getitem" not in name] for graph in graphs] == [
        ["densetbe.lookup.default"],
        ["densetbe.backward.default"],
    ]


@pytest.mark.parametrize("options", [{}, FP32_GRADIENT])
@pytest.mark.filterwarnings("ignore:Dynamo")
def test_the_compiler_may_take_over_inside_the_forward(device, options):
    module = counting(device, **options)
    forward = torch.compiler.disable(module.forward, recursive=False)
    compiled = torch.compile(lambda *inputs: forward(*inputs), backend="aot_eager")
    compiled(*ints(device, [2], [0, 1])).sum().backward()
    assert by_row(module.weights.grad) == [0, 0, 1, 0]


def test_a_compiled_lookup_raises_index_error(device):
    compiled = torch.compile(counting(device), fullgraph=True, backend="aot_eager")
    with pytest.raises(IndexError, match="bad id 4"):
        compiled(*ints(device, [4], [0, 1]))
        check_faults()


def test_the_fp32_gradient_stays_whole_as_the_module_changes(device):
    model = Doubled(counting(device, **FP32_GRADIENT))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")

    def replace_parameter():
        model.tables.weights = nn.Parameter(model.tables.weights.detach().clone())

    for change in (model.train, model.half, model.bfloat16, replace_parameter):
        model.zero_grad()
        change()
        for _ in range(2):
            (100_001 * compiled(*ints(device, [0], [0, 1])).sum()).backward()
        assert by_row(model.tables.weights.grad) == [400_004, 0, 0, 0]


def test_loading_and_staying_in_place_compile_nothing(device):
    module = counting(device, **FP32_GRADIENT)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for stance in ("default", "fail_on_recompile"):
        module.zero_grad()
        module.load_state_dict(module.to(device).half().state_dict())
        with torch.compiler.set_stance(stance):
            (100_001 * compiled(*ints(device, [0], [0, 1])).sum()).backward()
        assert by_row(module.weights.grad) == [100_001, 0, 0, 0]


@pytest.mark.filterwarnings("ignore:Error detected in")
@pytest.mark.parametrize("route", ["exported", "traced", "parametrized", "loaded"])
def test_a_route_that_would_round_the_fp32_gradient_is_refused(route, tmp_path):
    model = Doubled(counting("cpu", [(4, 1), (4, 2)], **FP32_GRADIENT))
    inputs = batch("cpu", 2, 4)
    if route == "exported":
        model = torch.compile(export(model, inputs).module(), backend="aot_eager")
    elif route == "traced":
        model = torch.compile(torch.fx.symbolic_trace(model), backend="aot_eager")
    elif route == "parametrized":
        nn.utils.parametrize.register_parametrization(model.tables, "weights", nn.Tanh())
    else:
        torch.export.save(export(model, inputs), tmp_path / "model.pt2")
        model = torch.export.load(tmp_path / "model.pt2").module()
    with torch.no_grad():
        assert model(*inputs).shape == (4, 3)
    with pytest.raises(RuntimeError, match="would round the gradient"):
        model(*inputs).sum().backward()


@contextlib.contextmanager
def compiled_autograd():
    graphs = []
    compiler = torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    with torch._dynamo.compiled_autograd._enable(compiler):
        yield
    assert graphs


@pytest.mark.parametrize("compiles_forward", [False, True])
def test_compiled_autograd(device, compiles_forward):
    module = counting(device, weights_precision=SparseType.FP16)
    model = (
        torch.compile(module, fullgraph=True, backend="aot_eager") if compiles_forward else module
    )
    scales = torch.tensor([1.0, 3.0], device=device, requires_grad=True)
    loss = model(*ints(device, [0, 1], [0, 2]), scales).sum()
    with compiled_autograd():
        loss.backward()
    assert (by_row(module.weights.grad), scales.grad.tolist()) == ([1, 3, 0, 0], [4, 8])


def export(model, inputs, **options):
    ids, bags = torch.export.Dim("ids"), torch.export.Dim("bags", min=2)
    shapes = {0: ids}, {0: 2 * bags + 1}, {0: ids}
    return torch.export.export(model, inputs, dynamic_shapes=shapes, **options)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("options", [{}, FP32_GRADIENT])
def test_an_exported_program_trains_at_any_batch_size(device, strict, options):
    model = Doubled(DenseTBE([(4, 5), (9, 8)], device=device, **options))
    program = export(model, batch(device, 2, 4), strict=strict)
    for size in (2, 9):
        inputs = batch(device, 2, size)
        assert_same_bits(step(program.module(), inputs), step(model, inputs))
    decomposed = program.run_decompositions().module()
    assert_same_bits([decomposed(*inputs)], [model(*inputs)])


def test_an_exported_program_runs_in_another_process(tmp_path):
    model = Doubled(counting("cpu", [(4, 1), (9, 2)], pooling_mode="mean", padding_idx=[None, 8]))
    torch.export.save(export(model, batch("cpu", 2, 4)), tmp_path / "model.pt2")
    script = """
import torch, densetbe.torch
ids, offsets = torch.tensor([1, 2, 8, 6, 0]), torch.tensor([0, 2, 2, 4, 5])
print(torch.export.load("model.pt2").module()(ids, offsets, torch.ones(5)).tolist())
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.strip() == "[[5.0, 14.0, 14.0], [0.0, 2.0, 2.0]]"


def test_fx_traces_through_it(device):
    model = Doubled(DenseTBE([(4, 5), (9, 8)], device=device, **FP32_GRADIENT))
    inputs = batch(device, 2, 3)
    assert_same_bits(step(torch.fx.symbolic_trace(model), inputs), step(model, inputs))


def test_the_operators_pass_opcheck(device):
    module = DenseTBE([(4, 5), (9, 8)], device=device)
    inputs = module.weights, *batch(device, 2, 3), None, module._spec_text, False, torch.float16
    torch.library.opcheck(torch.ops.densetbe.lookup.default, (*inputs, None, None, False))
