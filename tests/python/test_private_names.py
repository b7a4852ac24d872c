"""A PyTorch that lacks one of its private names loses one feature, and says which."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from problems import by_row, counting, ints

from densetbe.torch import _compat, optim
from densetbe.torch._distributed import ddp
from densetbe.torch._passes import shortcut

FEATURES = {name: f for name, f in vars(_compat).items() if isinstance(f, _compat._Feature)}


def names_of(feature):
    return list(FEATURES[feature]._paths)


def remove(monkeypatch, feature, name):
    """By asking for another name, as PyTorch itself still needs most of them."""
    own = FEATURES[feature]
    paths = own._paths | {name: own._paths[name] + "_gone"}
    monkeypatch.setattr(_compat, feature, _compat._Feature(own._title, **paths))
    return rf"needs torch\.{paths[name]}, which PyTorch {re.escape(torch.__version__)} lacks"


def train(module):
    module(*ints("cpu", [1], [0, 1])).sum().backward()
    return by_row(module.weights.grad)


def test_only_one_file_names_them():
    # `from ..torch` is the package's own folder.
    private = re.compile(
        r"(?<!from \.\.)\btorch(\.\w+)*\._[a-zA-Z]|\bTensor\._[a-z]|from torch\S* import _"
    )
    sources = Path(_compat.__file__).parents[1].rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text())] == ["_compat.py"]


def test_none_is_looked_up_by_the_import():
    script = """
import sys
from densetbe.torch import _compat
features = [f for f in vars(_compat).values() if isinstance(f, _compat._Feature)]
assert features and all(set(vars(f)) == {"_title", "_paths"} for f in features)
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("feature", FEATURES)
def test_this_pytorch_has_them_all(feature):
    if feature == "cuda_shortcut" and not torch.backends.cuda.is_built():
        pytest.skip("this PyTorch is built without CUDA")
    assert all(getattr(FEATURES[feature], name) is not None for name in names_of(feature))


@pytest.mark.parametrize("name", names_of("shortcut"))
def test_without_the_shortcut_the_operator_serves(monkeypatch, caplog, name):
    message = remove(monkeypatch, "shortcut", name)
    monkeypatch.setattr(shortcut, "forward", shortcut._set_up)
    module = counting("cpu")
    with torch.no_grad():
        assert by_row(module(*ints("cpu", [1], [0, 1]))) == [2]
    assert train(module) == [0, 1, 0, 0]
    assert len(re.findall(f"short cut .* {message}", caplog.text)) == 1


@pytest.mark.parametrize("name", names_of("sparse"))
def test_sparse_training_is_refused_and_the_rest_works(monkeypatch, name):
    message = remove(monkeypatch, "sparse", name)
    module = counting("cpu", sparse=True)
    optimizer = optim.SGD(module)
    with pytest.raises(RuntimeError, match=f"sparse=True {message}"):
        train(module)
    optimizer.step()
    assert by_row(module.weights) == [1, 2, 3, 4]
    assert train(counting("cpu")) == [0, 1, 0, 0]


@pytest.mark.parametrize("name", names_of("in_backward"))
def test_an_update_in_the_backward_is_refused_alone(monkeypatch, name):
    message = remove(monkeypatch, "in_backward", name)
    module = counting("cpu", sparse=True)
    optimizer = optim.SGD(module, lr=1, in_backward=True)
    with pytest.raises(RuntimeError, match=f"in_backward=True {message}"):
        train(module)
    optimizer = optim.SGD(module, lr=1)
    module(*ints("cpu", [1], [0, 1])).sum().backward()
    optimizer.step()
    assert by_row(module.weights) == [1, 1, 3, 4]


@pytest.mark.parametrize("name", names_of("ddp"))
def test_ddp_refuses_an_fp32_gradient_alone(monkeypatch, name):
    message = remove(monkeypatch, "ddp", name)
    wrapper = object.__new__(torch.nn.parallel.DistributedDataParallel)
    ddp._keep_out_of_buckets(wrapper, "module", counting("cpu"))
    wide = counting("cpu", weights_precision=torch.float16, grad_dtype=torch.float32)
    with pytest.raises(RuntimeError, match=f"under DDP {message}"):
        ddp._keep_out_of_buckets(wrapper, "module", wide)
    assert train(wide) == [0, 1, 0, 0]
