#!/usr/bin/env bash
# Usage: portable_wheel.sh WHEEL. With no compiler and no jansson in reach, what `make wheel` has
# built converts, verifies and serves a file. It needs no library but the C runtime.
# shellcheck source=tests/programs/common.sh
. "$(dirname "$0")/common.sh"
wheel=$1

[[ $wheel == *-cp310-abi3-manylinux_*.whl ]] || fail "$wheel is not a manylinux abi3 wheel"
python3 -m venv clean
clean/bin/pip install --quiet --disable-pip-version-check --only-binary :all: "$wheel"
package=$(echo "$PWD"/clean/lib/python*/site-packages/densetbe)

needed=$(readelf -d "$package"/{*.so,tbe} "$package".libs/* | sed -n 's/.*NEEDED.*\[\(.*\)\]/\1/p')
! grep -Ev '^(lib(c|m|dl|rt|pthread|gcc_s|tbe|jansson-[0-9a-f]+)\.so|ld-linux)' <<<"$needed" || fail "it needs the above"

# The loader comes to this broken jansson before the system's.
mkdir decoys
touch decoys/libjansson.so.4
alone() { env -i PATH="$PWD/clean/bin" LD_LIBRARY_PATH="$PWD/decoys" "$@"; }
expect_refusal 1 'too short' alone python -c 'import ctypes; ctypes.CDLL("libjansson.so.4")'
expect_refusal 127 'No such file' alone cc --version

alone python - <<'END'
import densetbe, numpy
rows = numpy.arange(1000.0)[:, None].repeat(8, axis=1)
densetbe.Tables.from_arrays([rows], "fp32", table_names=["item"]).save("trained.safetensors")
END
alone tbe convert trained.safetensors served.safetensors --dtype int8 >/dev/null
alone tbe verify served.safetensors >/dev/null
alone python - <<'END'
import densetbe
tables = densetbe.Tables.load("served.safetensors", mmap=True)
assert (tables.dtype, tables.lookup([3, 900], [0, 2]).tolist()) == ("int8", [[903] * 8])
damaged = bytearray(open("served.safetensors", "rb").read())
damaged[-100] ^= 1
open("damaged.safetensors", "wb").write(damaged)
END
expect_refusal 1 item alone tbe verify damaged.safetensors
echo "$(basename "$wheel") converts, verifies and serves by itself"
