"""examples/libtorch serves exported models on several threads, in a process without Python."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from problems import counting, ints

from densetbe.torch import DenseTBE

EXAMPLES = Path(__file__).parents[2] / "examples"
SUMMARY = r"Answered (\d+) of (\d+) requests\. The largest difference from Python is (\S+)"


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    if request.config.getoption("device") == "emulated":
        pytest.skip("the emulator's tensors are on the CPU, and the library would take them so")
    program = tmp_path_factory.mktemp("libtorch") / "server"
    command = "sh", EXAMPLES / "libtorch/build.sh", program
    subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, check=True)
    return program


def serve(server, model, device):
    """The lines about failed requests, the number of all, and the distance from Python."""
    log = model.with_name("loaded")
    command = server, model, model.with_name("requests.pt"), "4", device.replace("cuda", "cuda:0")
    watched = os.environ | {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(log)}
    done = subprocess.run(command, env=watched, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    logs = "".join(file.read_text() for file in log.parent.glob("loaded.*"))
    loaded = {Path(path).name for path in re.findall(r"calling init: (.*)", logs)}
    assert {"libtbe_torch.so", "libtorch_cpu.so"} <= loaded
    assert not [name for name in loaded if "python" in name]
    *failures, summary = done.stdout.splitlines()
    answered, total, distance = re.fullmatch(SUMMARY, summary).groups()
    assert int(answered) == int(total) - len(failures)
    return failures, int(total), float(distance)


def test_the_recommender_as_an_aotinductor_package(device, server, tmp_path):
    export = EXAMPLES / "dlrm/export.py"
    subprocess.run(
        [sys.executable, "-B", export, tmp_path, "--epochs=1", f"--device={device}"], check=True
    )
    (failure,), total, distance = serve(server, tmp_path / "model.pt2", device)
    assert re.match(rf'Request {total // 2} failed: bad id \d+.*table "movie"', failure)
    assert total > 100
    assert distance < 1e-5  # of probabilities; the compiler reorders the dense layers' sums


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_torchscript_file(device, server, tmp_path):
    formats = ["fp32", "fp16", "bf16", "int8", "int4"]
    module = DenseTBE([(50, 9)] * 5, device=device, table_names=formats).quantized(formats)
    torch.jit.save(torch.jit.script(module), tmp_path / "model.pt")
    requests = [(tuple(ints("cpu", [0, 0, 0, 0, 50], range(6))), None)]
    for size in range(1, 100):
        batch = torch.randint(50, (15 * size,)), torch.arange(0, 15 * size + 1, 3)
        requests.append((batch, module(*(tensor.to(device) for tensor in batch)).cpu()))
    torch.save(requests, tmp_path / "requests.pt")
    (failure,), total, distance = serve(server, tmp_path / "model.pt", device)
    assert re.match('Request 0 failed: bad id 50.*table "int4"', failure)
    assert (total, distance) == (100, 0)


@pytest.mark.skipif(torch.__version__ >= (2, 14), reason="this AOTInductor keeps types right")
def test_an_older_aotinductor_gets_the_output_type_right_or_is_refused(server, tmp_path):
    from torch._inductor import aoti_compile_and_package, aoti_load_package

    def package(module):
        program = torch.export.export(module, batch)
        return aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))

    batch = tuple(ints("cpu", [1, 3], [0, 2]))
    for dtype in torch.float16, torch.bfloat16:
        with pytest.raises(Exception, match="16-bit output the wrong type"):
            package(counting("cpu", output_dtype=dtype))
    module = counting("cpu").requires_grad_(False)
    torch.testing.assert_close(aoti_load_package(package(module))(*batch), module(*batch))
    # Nothing in this package reads the lookup's result, so it does not notice a failure by itself.
    requests = [(batch, module(*batch)), ((batch[0] + 1, batch[1]), None)]
    torch.save(requests, tmp_path / "requests.pt")
    (failure,), _, distance = serve(server, tmp_path / "model.pt2", "cpu")
    assert ("bad id 4" in failure, distance) == (True, 0)
