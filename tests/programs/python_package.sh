#!/usr/bin/env bash
# Usage: python_package.sh SOURCE WHEEL PYTHON...   Each Python has pytest and its own version of PyTorch.
# The package installs in four ways and runs the README's examples, and one wheel passes the tests
# under every Python.
# shellcheck source=tests/programs/common.sh
. "$(dirname "$0")/common.sh"
source=$1
wheel=$2
shift 2
unset PYTHONPATH
tester=$1

# run_examples FOLDER SELECTION: some of the README's Python. pytest fails if it selects none.
run_examples() {
    "$tester" -m pytest -q "$source/tests/docs" --python="$PWD/$1/bin/python" -k "README and $2"
}

torch_folder=$("$1" -c 'import site; print(site.getsitepackages()[0])')

# try_install FOLDER REQUIREMENT. PyTorch is only lent afterwards, which saves a 3 GB download.
try_install() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir "$2"
    ! "$1/bin/python" -c 'import torch' 2>/dev/null || fail "$2 brought PyTorch along"
    "$1/bin/tbe" info | grep '^portable *yes' >/dev/null || fail "$2 has no working command"
    run_examples "$1" '-python and not -torch'
    echo "$torch_folder" >"$(echo "$1"/lib/python*/site-packages)/torch.pth"
    run_examples "$1" -python-torch
    "$1/bin/python" -c 'import densetbe.torch as t, torch; torch.ops.load_library(t.operator_library())'
    echo "the README's examples run from $2"
}

"$1" -m build --quiet --sdist --outdir dist "$source"
try_install from_wheel "$wheel"
CUDAARCHS=90 try_install from_sdist "$(echo "$PWD"/dist/*.tar.gz)"
TBE_CUDA=OFF try_install from_git "git+file://$source"
TBE_CUDA=OFF try_install editable "--editable=$source"

has_kernels() { readelf -S "$1"/lib/python*/site-packages/densetbe/libtbe.so | grep nv_fatbin >/dev/null; }
if [ "${TBE_CUDA-}" != OFF ] && nvcc --version >/dev/null 2>&1; then
    { has_kernels from_wheel && has_kernels from_sdist; } || fail "nvcc is here, and was not used"
fi
! has_kernels from_git || fail "TBE_CUDA=OFF was ignored"

from_wheel/bin/pip install --quiet --disable-pip-version-check --no-deps --target unpacked "$wheel"
[ -e unpacked/densetbe/py.typed ] || fail "the wheel is not marked as typed"
! readelf -d unpacked/densetbe/*.so | grep -E 'NEEDED.*(torch|c10|python|cuda)' || fail "it links the above"
for python in "$@"; do
    PYTHONPATH=$PWD/unpacked "$python" -m pytest "$source/tests/python"
done
