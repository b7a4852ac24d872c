"""Runs a snippet of each kind."""

import importlib.util
import re
import shlex
import site
import sys
from pathlib import Path

import pytest
from snippets import SOURCE

PEERS = re.compile("fbgemm_gpu|torchrec")
QUICKSTART = SOURCE / "examples/quickstart.c"


def _expect_prints(code, output):
    promised = re.findall(r"(?:#|//|/\*) prints (.*?)(?: \*/)?$", code, re.M)
    if promised:
        assert output.splitlines() == promised, f"it prints {output!r}"


def run_python(place, code):
    if (peer := PEERS.search(code)) and not importlib.util.find_spec(peer[0]):
        pytest.skip(f"it needs {peer[0]}: make test-peers runs it")
    if place.build:
        place.need_build(code)
    shape = r"(?m)^(\w+) = .*#.* shape (\(.*\))$"
    checked = re.sub(shape, r"\g<0>\nassert tuple(\1.shape) == \2, \1.shape", code)
    (place.folder / "snippet.py").write_text(checked)
    _expect_prints(code, place.run(place.python, "snippet.py"))


def run_c(place, code, emulated=False):
    place.need_build(code)
    if emulated:
        place.need_emulator()
    (place.folder / "snippet.c").write_text(code)
    source = ["snippet.c"]
    if "int main(" not in code:
        device = "TBE_DEVICE_CUDA" if emulated else "TBE_DEVICE_CPU"
        source = [SOURCE / "tests/docs/fragment.c", f"-DDEVICE={device}", "-I.", "-Wno-unused"]
    folder, name = ("tests/emulator", "tbe_emulated") if emulated else ("src", "tbe")
    flags = "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{SOURCE}/include"
    link = f"-L{place.build / folder}", f"-Wl,-rpath,{place.build / folder}", f"-l{name}"
    place.run("cc", *flags, *source, *link, "-o", "snippet")
    _expect_prints(code, place.run("./snippet"))


def compile_cpp(place, code):
    """Against PyTorch's headers. What it shows runs in examples/libtorch, which is tested."""
    (place.folder / "snippet.cpp").write_text(code)
    torch = Path(importlib.util.find_spec("torch").origin).parent
    folders = f"-isystem{torch}/include", f"-I{SOURCE}/src/torch/include"
    place.run("c++", "-std=c++20", "-Wall", "-Werror", "-fsyntax-only", *folders, "snippet.cpp")


def run_cmake(place, code):
    """Against an installed copy. Each C file that it names is the quick start."""
    place.need_build()
    start = "cmake_minimum_required(VERSION 3.19)\nproject(snippet C)\n"
    (place.folder / "CMakeLists.txt").write_text(start * ("project(" not in code) + code)
    for name in re.findall(r"\w+\.c\b", code):
        (place.folder / name).write_text(QUICKSTART.read_text())
    place.run("cmake", "--install", place.build, "--prefix", "prefix")
    place.run("cmake", "-S.", "-Bout", f"-DCMAKE_PREFIX_PATH={place.folder}/prefix")
    place.run("cmake", "--build", "out")
    for program in re.findall(r"add_executable\((\w+)", code):
        assert place.run(f"out/{program}") == place.run(place.build / "examples/quickstart")


def _run_make(place, line):
    """A dry run, and then the programs that it would start, from the test build."""
    recipe = place.shell(line, cwd=SOURCE, MAKEFLAGS="-n", HOME=str(place.folder))
    assert "Nothing to be done" not in recipe
    for word in shlex.split(line.replace("$HOME", str(place.folder)), comments=True):
        name, _, value = word.partition("=")
        assert value in recipe, f"the Makefile ignores {name}"
    for command in recipe.splitlines():
        if command.startswith("build/release/"):
            if "/bench/" in command:
                place.need_time()
            place.shell(command)
        elif "scripts/gpu_check" in command:
            usage = place.run(sys.executable, "-B", SOURCE / "scripts/gpu_check", "--help")
            assert set(re.findall(r"--[\w-]+", command)) <= set(usage.split())
            pytest.skip("its flags exist, but it needs a GPU or minutes: make test-full rehearses")


def _run_pip(place, line):
    """In a new environment that borrows this one's PyTorch, which saves a 3 GB download."""
    place.need_time()
    place.run(sys.executable, "-m", "venv", "venv")
    (packages,) = place.folder.glob("venv/lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    activate = f". {shlex.quote(str(place.folder))}/venv/bin/activate"
    output = place.shell(
        f"{activate}; exec 2>&1; {line}", cwd=SOURCE, TBE_CUDA="OFF", PYTHONPATH=""
    )
    assert "does not provide the extra" not in output
    place.run("venv/bin/python", "-I", "-c", "import densetbe.torch")


def _run_with_a_download(place, line):
    place.need_time()
    try:
        place.shell(line)
    except AssertionError as error:
        if "the Hub did not give" in str(error):
            pytest.skip("its model cannot be downloaded")
        raise


def run_sh(place, line):
    place.need_build(line)
    if line.startswith("make"):
        return _run_make(place, line)
    if line.startswith("pip "):
        return _run_pip(place, line)
    if "emulated_" in line:
        place.need_emulator()
    if "examples/text/" in line:
        return _run_with_a_download(place, line)
    if line.startswith("torchrun ") or "examples/libtorch/" in line:
        place.need_time()
    if "-m pytest" in line:  # make test runs these tests anyway
        for name in ("pyproject.toml", "tests"):
            (place.folder / name).symlink_to(SOURCE / name)
        return place.shell(line, PYTEST_ADDOPTS="--collect-only")
    return _expect_prints(line, place.shell(line))


def check_listing(_place, code):
    """A block of no kind lists the source tree: paths, and under a folder its indented entries."""
    for line in code.splitlines():
        paths = re.match(r" *((?:\S+/ (?=\S+/ ))*\S+)", line)[1].split()
        if line[0] != " ":
            parent, top = SOURCE, SOURCE / paths[0]
        else:
            parent = top
        for path in paths:
            assert (parent / path).exists(), f"{path} is no path; give a block of code its kind"


def skip_text(_place, _code):
    pytest.skip("it is a message or a formula, and no code")


KINDS = {
    "python": run_python,
    "c": run_c,
    "cpp": compile_cpp,
    "cmake": run_cmake,
    "sh": run_sh,
    "text": skip_text,
    "": check_listing,
}


def run(place, snippet):
    assert snippet.kind in KINDS, f"no way to run a block of kind {snippet.kind!r}"
    KINDS[snippet.kind](place, snippet.code)
