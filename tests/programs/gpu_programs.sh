#!/usr/bin/env bash
# Usage: gpu_programs.sh RECOMMEND SPEED FOOTPRINT. All three work with --device cuda.
# shellcheck source=tests/programs/common.sh
. "$(dirname "$0")/common.sh"
recommend=$1
speed=$2
footprint=$3

awk 'BEGIN { print "userId,movieId,rating,timestamp"
             for (u = 1; u <= 12; u++) for (k = 0; k < 30; k++)
                 printf "%d,%d,%d,%d\n", u, (u * 7 + k) % 45 + 1, 1 + (u * k + k * k) % 5, k }' >ratings.csv
"$recommend" --device auto ratings.csv >gpu.txt
if grep '^Using the CPU' gpu.txt; then
    exit 77 # skipped
fi
grep -q 'on the cuda path' gpu.txt || fail "in $(cat gpu.txt)"
diff <("$recommend" ratings.csv | grep -v ' path\.$') <(grep -v ' path\.$' gpu.txt) ||
    fail "training on the GPU gives other results than on the CPU"

"$speed" --device cuda --tables 3 --rows '50,700' --dims '3,16' --lengths '1,5' --batch 40 --poisson \
    --weighted --rounds 2 --json >speed.json
expect_json speed.json 0 l2 warm
expect_json speed.json 1 l2 flushed
for key in forward_us forward_pct backward_pct accumulate_pct copy_gbs; do
    expect_json speed.json 1 $key '[0-9.e-]+'
done

"$footprint" --device cuda --tables 2 --rows 5000 --dims 100 --batch 4 --json >footprint.json
expect_json footprint.json 0 weights '4\\.0'
expect_json footprint.json 0 measured '[0-9.]+'
