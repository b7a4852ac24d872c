#!/usr/bin/env bash
# Usage: without_files.sh SOURCE. Where jansson is missing, the library, the command and the Python
# package's libraries still build, export the same functions, and say what they lack. So does the
# recommender, where libcsv is missing.
# shellcheck source=tests/programs/common.sh
. "$(dirname "$0")/common.sh"
source=$1

no_jansson=(-S "$source" -DTBE_CUDA=OFF -DCMAKE_BUILD_TYPE=Debug -DTBE_JANSSON_INCLUDE_DIR=/nowhere)
expect_refusal 1 'TBE_FILES is ON, and jansson' cmake "${no_jansson[@]}" -B refused -DTBE_FILES=ON
expect_refusal 1 'Files need xxHash' cmake -S "$source" -DTBE_CUDA=OFF -B no_xxhash \
    -DTBE_XXHASH_INCLUDE_DIR=/nowhere
# As for the sanitizers, one copy of each vector loop. The copies for each tile shape take over a
# minute to compile, and nothing here is about them.
cmake "${no_jansson[@]}" -DTBE_CSV_INCLUDE_DIR=/nowhere -DCMAKE_C_FLAGS_DEBUG=-DTBE_SANITIZED -B out >/dev/null
cmake --build out --target tbe_command tbe_package recommend >/dev/null

! readelf -d out/package/densetbe/libtbe.so | grep jansson || fail "it links the above"
expect_exports out/package/densetbe/libtbe.so "$source/include/tbe"
out/tbe info | grep '^portable *yes' >/dev/null || fail "tbe info"
expect_refusal 1 'built without jansson' out/tbe info "$source/tests/saved/tables_v1.safetensors"

out/examples/recommend --epochs 1 | grep '^AUC fp16' >/dev/null || fail "no AUC without libcsv"
expect_refusal 1 'libcsv-dev' out/examples/recommend ratings.csv
