#!/usr/bin/env bash
# Usage: keep_kernels.sh FOLDER NVCC ARGUMENT...   Compiles one file for a build with tests. It keeps
# the PTX and ptxas's report under FOLDER, so that compiled_kernels.sh need not compile it again.
set -euo pipefail
folder=$1
shift

for argument in "$@"; do
    [[ $argument != *.cu ]] || kept=$folder/${argument##*/src/cuda/}
done
rm -rf "$kept"
mkdir -p "$kept"

status=0
"$@" --keep --keep-dir "$kept" -Xptxas -v 2>"$kept/report.txt" || status=$?
grep -Ev '^ptxas info|bytes spill stores' "$kept/report.txt" >&2 || true
find "$kept" -type f ! -name '*.ptx' ! -name report.txt -delete
exit $status
