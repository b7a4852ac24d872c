#!/bin/sh
# Usage: build.sh PROGRAM   Builds server.cpp against the libraries in the packages torch and
# densetbe. PYTHON is asked only where those are: the program does not use it.
set -eu
program=${1:?"Usage: $0 PROGRAM"}

folder_of() {
    "${PYTHON:-python3}" -c "import importlib.util as u; print(u.find_spec('$1').origin.rpartition('/')[0])"
}
torch=$(folder_of torch)
densetbe=$(folder_of densetbe._native) # an editable install keeps the Python files elsewhere

# libtorch.so brings in the CUDA half, if there is one. Nothing names it, so a linker may drop it.
${CXX:-c++} -std=c++20 -pthread "$(dirname "$0")/server.cpp" -o "$program" \
    -isystem "$torch/include" -I "$densetbe/include" \
    -L "$densetbe" -Wl,-rpath,"$densetbe" -ltbe_torch \
    -L "$torch/lib" -Wl,-rpath,"$torch/lib" -Wl,--no-as-needed -ltorch -ltorch_cpu -lc10 \
    -Wl,--allow-shlib-undefined
