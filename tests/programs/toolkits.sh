#!/usr/bin/env bash
# Usage: toolkits.sh SOURCE NVCC. The build fits itself to an older nvcc, and to a toolkit
# without cuRAND's and NVTX's headers.
# shellcheck source=tests/programs/common.sh
. "$(dirname "$0")/common.sh"
source=$1
nvcc=$(realpath "$2")
toolkit=$(dirname "$(dirname "$nvcc")")

# expect_architectures EXPECTED KNOWN...: the default, with an nvcc that lists these.
expect_architectures() {
    printf '#!/bin/sh\nprintf "sm_%%s\\n" %s\n' "${*:2}" >listing_nvcc
    chmod +x listing_nvcc
    cat >architectures.cmake <<END
include("$source/cmake/cuda_architectures.cmake")
tbe_default_architectures("$scratch/listing_nvcc" chosen)
message("\${chosen}")
END
    [ "$(cmake -P architectures.cmake 2>&1)" = "$1" ] || fail "$(cmake -P architectures.cmake 2>&1)"
}
expect_architectures '75-real;80-real;90' 75 80 90
expect_architectures '75-real;80-real;90;100-real;120' 75 80 90 100 103 120

if [ ! -e "$toolkit/include/curand_philox4x32_x.h" ] || [ ! -e "$toolkit/bin/nvcc.profile" ] ||
    [ -e /usr/include/curand_philox4x32_x.h ]; then
    echo "skipped: this toolkit has no folder of its own to copy, or no cuRAND to hide"
    exit 77
fi

# wrap_compiler NAME LANGUAGE: it no longer searches a folder that has cuRAND's headers, as
# /usr/local/include may.
wrap_compiler() {
    local folder flags=-nostdinc
    for folder in $("$1" -x "$2" -E -v /dev/null 2>&1 | sed -n '/^#include </,/^End/s/^ //p'); do
        [ -e "$folder/curand_philox4x32_x.h" ] || flags+=" -idirafter $folder"
    done
    printf '#!/bin/sh\nexec %s "$@" %s\n' "$(command -v "$1")" "$flags" >"$1"
    chmod +x "$1"
}
wrap_compiler gcc c
wrap_compiler g++ c++
export CC=$scratch/gcc CXX=$scratch/g++ CUDAHOSTCXX=$scratch/g++
unset CUDACXX CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH

# A copy made of links. nvcc finds its headers from its own place, so that one file is real.
mkdir small
for entry in "$toolkit"/*; do
    cp -rsL "$entry" small
done
cp --remove-destination "$nvcc" small/bin
find small \( -name 'curand*.h' -o -name nvtx3 \) -prune -exec rm -r {} +

# A Python whose packages lie in ./site, and nowhere else. It gives that answer to any question, so
# the package, whose build would ask for its version, is left out.
printf '#!/bin/sh\nprintf %%s "%s"\n' "$scratch/site" >python
chmod +x python
configure=(cmake -S "$source" -B out -DCUDAToolkit_ROOT="$scratch/small" -DCMAKE_CUDA_ARCHITECTURES=90
    -DPython_EXECUTABLE="$scratch/python" -DTBE_BUILD_PYTHON=OFF -DTBE_BUILD_TESTS=ON
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON)

# expect_message STATUS TEXT OPTION...: CMake wraps its lines.
expect_message() {
    local status=0
    "${configure[@]}" "${@:3}" >said.txt 2>&1 || status=$?
    if [ $status != "$1" ] || ! tr -s ' \n' ' ' <said.txt | grep -F "$2" >/dev/null; then
        fail "wanted status $1 and '$2'; got $status and $(cat said.txt)"
    fi
}
lack='the CUDA Toolkit lacks curand_philox4x32_x.h and nvtx3/nvToolsExt.h'
expect_message 1 "TBE_CUDA is ON, and $lack" -DTBE_CUDA=ON
expect_message 1 "TBE_EMULATOR is ON, and $lack" -DTBE_CUDA=OFF -DTBE_EMULATOR=ON
expect_message 0 "Building for the CPU alone: $lack" -DTBE_CUDA=AUTO -DTBE_EMULATOR=AUTO

# install_wheel NAME ENTRY: with a runtime header that must not hide the toolkit's.
install_wheel() {
    mkdir -p "site/nvidia/$1/include"
    cp -rL "$toolkit/include/$2" "site/nvidia/$1/include"
    echo '#error the wheel hides the toolkit' | tee "site/nvidia/$1/include"/cuda_{runtime_api,fp16}.h >/dev/null
}
install_wheel curand curand_philox4x32_x.h
expect_message 1 'lacks nvtx3/nvToolsExt.h, and' -DTBE_CUDA=ON
install_wheel nvtx nvtx3
expect_message 0 "using the one in $scratch/site/nvidia/nvtx/include" -DTBE_CUDA=ON

rm -r site
install_wheel cu13 curand_philox4x32_x.h
install_wheel cu13 nvtx3
expect_message 0 "using the one in $scratch/site/nvidia/cu13/include" -DTBE_CUDA=ON

# The files that need those headers compile, for the GPU and for the emulator.
sed -nE 's/\\(["\\])/\1/g; s/^ *"directory": (".*"),$/cd \1/p; s/^ *"command": "(.*)",$/\1/p' \
    out/compile_commands.json | paste -d ';' - - | grep -E '/(initialise\.cu|runtime\.cu|gpu_runtime\.c)\.o' |
    sed -E 's| -o [^ ]+| -o one.o|' >commands.sh
grep -q 'small/bin/nvcc' commands.sh || fail "the small toolkit is not in use: $(cat commands.sh)"
bash -e commands.sh || fail "compiling with the wheels' headers"
rm -r out/borrowed_headers
expect_refusal 1 'No such file' bash -e commands.sh
