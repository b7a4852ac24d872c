"""libtbe_torch gives the module's bits and names every fault, in a process without densetbe."""

import ctypes
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from containers import example
from problems import assert_same_bits, counting, draw, ints
from test_saved import BATCH, POOLED, SPEC_V1
from torch.overrides import TorchFunctionMode

from densetbe.torch import DenseTBE, operator_library, pack

FORMATS = ["int4", "fp32", "int8", "bf16", "fp16"]
ARGUMENTS = [each.name for each in torch.ops.densetbe.lookup.default._schema.arguments]


@pytest.fixture
def replay(request, tmp_path):
    """Runs a job of without_densetbe.py."""
    if request.config.getoption("device") == "emulated":
        pytest.skip("the emulator's tensors are on the CPU, and the library would take them so")

    def run(job, calls):
        torch.save(calls, file := tmp_path / "calls.pt")
        script = Path(__file__).with_name("without_densetbe.py")
        subprocess.run([sys.executable, script, operator_library(), job, file], check=True)
        return torch.load(file)

    return run


class Recorder(TorchFunctionMode):
    """Notes each call of the operator, and what Python's kernel made of it."""

    def __init__(self):
        super().__init__()
        self.calls, self.outputs = [], []

    def __torch_function__(self, function, _types, arguments=(), named=None):
        result = function(*arguments, **(named or {}))
        if function is torch.ops.densetbe.lookup.default:
            plain = [x.detach() if isinstance(x, torch.Tensor) else x for x in arguments]
            self.calls.append(("lookup", *plain))
            self.outputs.append(result.detach())
        return result


def call_of(module, *batch):
    with Recorder() as recorder:
        module(*batch)
    return recorder.calls[0]


def changed(call, **values):
    return (call[0], *(dict(zip(ARGUMENTS, call[1:], strict=True)) | values).values())


def strided(tensor):
    return torch.stack([tensor, tensor.flip(0)], dim=1)[:, 0]


def assert_outputs(found, expected):
    assert [each for each in found if isinstance(each, str)] == []
    assert_same_bits(found, expected)


def test_every_format_and_kind_of_batch_gives_the_modules_bits(device, replay):
    with Recorder() as recorder:
        for seed in range(60):
            problem = draw(seed)
            module = problem.module(device).eval()
            tensors = problem.indices, problem.offsets, problem.scales, problem.wants_scales
            batch = [None if each is None else each.to(device) for each in tensors]
            mix = (FORMATS * 2)[seed % 5 :][: len(problem.shapes)]
            for each in module, module.quantized(mix), module.quantized(FORMATS[seed % 5]):
                each(*batch, problem.sizes)
        counting(device, on_bad_index="skip")(*ints(device, [1, 9], [0, 2]))
        for concat in False, True:
            container, inputs = example()
            container["tags"].mode = "max"
            packed, items = pack(container, device=device, concat=concat), inputs(3, device)
            packed(items)
            packed(items | {"tags": items["tags"][0].view(3, 2)})  # so no member has offsets
    calls, outputs = recorder.calls, recorder.outputs
    given = [{n for n, x in zip(ARGUMENTS, c[1:], strict=True) if x is not None} for c in calls]
    assert {("batch_sizes" in names, "bag_lengths" in names) for names in given} == {
        *((False, False), (False, True), (True, False), (True, True))
    }
    spread = [[strided(x) if isinstance(x, torch.Tensor) else x for x in c] for c in calls]
    assert_outputs(replay("in_turn", calls + spread), outputs * 2)


def test_a_padding_id_from_a_file_may_be_any_int64(device, replay, tmp_path):
    path, paddings = tmp_path / "tables", [-1, -(2**63), 2**63 - 1]
    saved = counting(device, [(4, 2)] * 3, pooling_mode="mean")
    tables = [t._replace(padding_id=p) for t, p in zip(saved._spec.tables, paddings, strict=True)]
    saved._set_spec(replace(saved._spec, tables=tuple(tables)))  # as C and tbe convert can
    saved.save(path)
    module = DenseTBE.load(path, device=device)
    batch = ints(device, [each for padding in paddings for each in (padding, 2)], [0, 2, 4, 6])
    assert_outputs(replay("in_turn", [call_of(module, *batch)]), [module(*batch).detach()])


def test_threads_share_more_layouts_than_are_kept(device, replay):
    batch = ints(device, list(range(5)) * 2000, list(range(0, 10_001, 10)))
    with Recorder() as recorder, torch.no_grad():
        for rows in range(5, 305):
            DenseTBE([(rows, 16)], device=device)(*batch)
    order = [index for other in range(300) for index in (other, 0, other)] * 2
    found = replay("at_once", [recorder.calls[index] for index in order])
    assert_outputs(found, [recorder.outputs[index] for index in order])


def test_it_runs_on_the_current_stream(device, replay):
    if device != "cuda":
        pytest.skip("it needs a GPU")
    module, batch = counting(device), ints(device, [3, 2], [0, 1, 2])
    assert_outputs(replay("on_a_side_stream", [call_of(module, *batch)]), [module(*batch)])


def test_the_schemas_are_pythons(replay):
    own = torch.ops.densetbe.lookup, torch.ops.densetbe.forward
    assert replay("schemas", []) == [str(each.default._schema) for each in own]


def test_what_release_0_1_exported_runs(replay):
    weights = torch.tensor([1.0, 2, 1, 1, 2, 2, 3, 3])
    inputs = weights, *ints("cpu", *BATCH), None, None, SPEC_V1, True, torch.float32
    found = replay("in_turn", [("forward", *inputs), ("lookup", *inputs, None, None, False)])
    assert [output.tolist() for output in found] == [POOLED] * 2


def faults(device):
    """A good call with most optional arguments, and bad ones with their messages."""
    names = ["user", 'é"\\€😀']
    module = counting(device, [(4, 4), (3, 2)], table_names=names)
    ids, offsets, wants = ints(device, [1, 2], [0, 1, 2], [1, 1])
    scales = torch.ones(2, device=device)
    good = call_of(module, ids, offsets, scales, wants, [[1], [1]])
    spec, quantised = module._spec_text, module.quantized("int8")
    good = changed(good, grad_carrier=scales, gradient_spec=spec)
    with pytest.raises(IndexError) as raised:
        counting("cpu", [(4, 4), (3, 2)], table_names=names)(*ints("cpu", [1, 3], [0, 1, 2]))
    bad_id = {"indices": ints(device, [1, 3])[0], "batch_sizes": None}
    huge = ids[:1].expand(2**31)
    cases = [
        (str(raised.value), bad_id),
        (
            str(raised.value),
            bad_id | {"indices": strided(bad_id["indices"]), "bag_lengths": [1, 1]},
        ),
        (str(raised.value), bad_id | {"weights": quantised.weights, "spec": quantised._spec_text}),
        ("bad offset", {"offsets": offsets.flip(0)}),
        ("indices must be int64 or int32", {"indices": ids.float()}),
        ("offsets must be int64 or int32", {"offsets": offsets.short()}),
        ("indices has 2 dimensions", {"indices": ids[None]}),
        ("indices has 2147483648 entries, past the limit", {"indices": huge}),
        ("indices must be an ordinary, dense tensor", {"indices": ids.to_sparse()}),
        ("device of indices is not supported", {"indices": ids.to("meta")}),
        ("per_sample_weights must be float32", {"per_sample_weights": scales.half()}),
        ("per_sample_weights has 1 entries", {"per_sample_weights": scales[:1]}),
        ("weights must be float32, float16 or bfloat16", {"weights": good[1].double()}),
        ("weights has 21 elements, and the tables have 22", {"weights": good[1][1:]}),
        ("packed in uint8", {"spec": quantised._spec_text}),
        ("output_dtype must be", {"output_dtype": torch.int32}),
        ("offsets has 2 entries, and needs 2", {"offsets": offsets[:2], "batch_sizes": None}),
        ("offsets has 0 entries", {"offsets": offsets[:0], "batch_sizes": None}),
        ("batch_sizes has 3 entries", {"batch_sizes": [1, 1, 0]}),
        ("batch_sizes has 0 entries", {"batch_sizes": []}),
        ("batch_sizes holds -1", {"batch_sizes": [-1, 3]}),
        ("so offsets needs 4 entries; it has 3", {"batch_sizes": [2, 1]}),
        ("bags, past the limit", {"batch_sizes": [2**31 - 1] * 2, "bag_lengths": [0, 0]}),
        ("1 bag lengths for 2 features", {"bag_lengths": [1]}),
        ("bag_lengths holds -1", {"bag_lengths": [3, -1]}),
        ("bag_lengths are all 0", {"bag_lengths": [0, 0], "batch_sizes": None}),
        ("in format 3, by a newer densetbe", {"spec": "[3" + spec[2:]}),
        ("does not know", {"spec": quantised._spec_text.replace("int8", "int2")}),
        ("too large", {"spec": spec.replace("[4,4,", f"[{2**62},4,")}),
        ("at byte 5", {"spec": spec.replace("[4,4,", f"[{2**63},4,")}),
        ("at byte 5", {"spec": spec.replace("[4,4,", "[-4,4,")}),
        ("table is 7", {"spec": spec.replace("[1,0]", "[7,0]")}),
        (f"at byte {len(spec)}", {"spec": spec + "]"}),
    ]
    if device == "cuda":
        cases.append(("indices is on another device", {"indices": ids.cpu()}))
    return good, [(message, changed(good, **values)) for message, values in cases]


def test_each_fault_is_named_and_spoils_no_later_call(device, replay):
    good, bad = faults(device)
    *messages, output = replay("in_turn", [*(call for _, call in bad), good])
    for (expected, _), message in zip(bad, messages, strict=True):
        assert expected in str(message)
    assert output.tolist() == [2, 2, 2, 2, 3, 3]


def test_a_spec_that_is_cut_short_is_refused(replay):
    module = counting("cpu", [(4, 4), (3, 2)], table_names=["\n😀", "\ud800"], padding_idx=1)
    call = call_of(module.quantized(["int8", "fp16"]), *ints("cpu", [0, 2], [0, 1, 2]))
    spec = call[1 + ARGUMENTS.index("spec")]
    cut = [changed(call, spec=spec[:length]) for length in range(len(spec))]
    *messages, output = replay("in_turn", [*cut, call])
    assert all(message.startswith("spec ") for message in messages)
    assert output.tolist() == [[1, 1, 1, 1, 3, 3]]


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="it needs glibc 2.33")
def test_no_call_leaks(replay):
    good, bad = faults("cpu")
    sizes, references = replay("growth", [good, *(call for _, call in bad)])
    assert max(sizes) < 8  # the smallest block that malloc gives is 32 bytes
    assert references == 0


# ---- Loading


def run_python(script, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done


OPEN = """
import ctypes, sys
def open_library(path):
    library = ctypes.CDLL(path)
    library.tbe_torch_register.restype = library.tbe_torch_take_error.restype = ctypes.c_char_p
    return library
"""

BESIDE_PYTHON = """
import pytest, torch
if sys.argv[1] == "after":
    import densetbe.torch
assert [open_library(path).tbe_torch_register() for path in sys.argv[2:]] == [None, None]
from densetbe.torch import DenseTBE

module, batch = DenseTBE([(4, 2)], use_cpu=True), (torch.tensor([3]), torch.tensor([0, 1]))
options = None, None, module._spec_text, False, torch.float32
for name, rest in ("forward", ()), ("lookup", (None, None, False)):
    operator = getattr(torch.ops.densetbe, name)
    output = operator(module.weights, *batch, *options, *rest)
    (gradient,) = torch.autograd.grad(output.sum(), module.weights)
    assert gradient.tolist() == [0] * 6 + [1] * 2
    with torch.inference_mode(), pytest.raises(IndexError, match="bad id 4"):
        operator(module.weights, batch[0] + 1, batch[1], *options, *rest)
    on_meta = [tensor.to("meta") for tensor in (module.weights, *batch)]
    assert operator(*on_meta, *options, *rest).shape == (1, 2)
assert torch.equal(torch.export.export(module, batch).module()(*batch), module(*batch))
"""


@pytest.mark.parametrize("order", ["before", "after"])
def test_two_copies_beside_the_package_leave_its_gradients_and_exceptions(order, tmp_path):
    copy = shutil.copy(operator_library(), tmp_path / "libcopy.so")
    done = run_python(OPEN + BESIDE_PYTHON, order, operator_library(), copy)
    assert "Warning" not in done.stderr


BEFORE_LIBTORCH = """
import _ctypes
library = open_library(sys.argv[1])
assert b"libtorch is not loaded" in library.tbe_torch_register()
import torch  # with RTLD_LOCAL
assert not hasattr(torch.ops.densetbe, "forward")
assert [library.tbe_torch_register(), library.tbe_torch_register()] == [None, None]
_ctypes.dlclose(library._handle)

def look_up(row):
    batch = torch.tensor([row]), torch.tensor([0, 1]), None, None
    spec = "[1,[[2,1,null]],[[0,0]]]"
    return torch.ops.densetbe.forward(torch.tensor([5.0, 6]), *batch, spec, False, torch.float32)

assert (look_up(1).item(), library.tbe_torch_take_error()) == (6, None)
try:
    look_up(2)
except RuntimeError as error:
    print(error, library.tbe_torch_take_error().decode(), library.tbe_torch_take_error(), sep="|")
"""


def test_libtorch_may_be_loaded_later():
    done = run_python(OPEN + BEFORE_LIBTORCH, operator_library())
    thrown, taken, taken_again = done.stdout.strip().split("|")
    assert "bad id 2" in taken
    assert (thrown, taken_again, "libtbe_torch" in done.stderr) == (taken, "None", False)


def test_a_libtorch_that_is_too_old_is_named(tmp_path):
    old = tmp_path / "libtorch_cpu.so"
    command = "cc", "-shared", "-xc", "-", f"-Wl,-soname,{old.name}", "-o", old
    subprocess.run(command, input=b"void aoti_torch_check(void) {}", check=True)
    script = "ctypes.CDLL(sys.argv[1]); print(open_library(sys.argv[2]).tbe_torch_register())"
    done = run_python(OPEN + script, old, operator_library())
    for text in done.stdout, done.stderr:
        assert "need libtorch 2.10 or later, and this one lacks aoti_torch_" in text
