#!/usr/bin/env bash
# Usage: planted_failures.sh RUNNER. With or without the arena and a shared process, each planted
# failure is named, and hides no later case.
# shellcheck source=tests/programs/common.sh
. "$(dirname "$0")/common.sh"
runner=$1
export TBE_TEST_DEVICE=cuda
ulimit -c 0

# The cases that should pass say so in their names.
"$runner" --list | sed -E 's/^planted_failures passes/ok     &/; t; s/^/FAILED /' >expected.txt
echo '3 passed, 5 failed' >>expected.txt

# expect_results PROCESSES ARGUMENT...: the cases that pass ran in so many processes.
expect_results() {
    ! "$runner" "${@:2}" >out.txt 2>errors.txt || fail "it exits with 0"
    grep -v '^process ' out.txt | diff expected.txt - || fail "with: ${*:2}"
    [ "$(grep '^process ' out.txt | sort -u | wc -l)" = "$1" ] || fail "processes in $(cat out.txt)"
    grep -q 'an input was written to' errors.txt || fail "in $(cat errors.txt)"
}

TBE_TEST_MEMORY='' expect_results 3 planted_failures
! grep 'outside the arguments\|is NaN' errors.txt || fail "a guard page should have come first"

TBE_TEST_MEMORY=arena expect_results 2 --together planted_failures
for message in 'a write outside the arguments' 'the second row is NaN'; do
    grep -q "$message" errors.txt || fail "no '$message' in $(cat errors.txt)"
done

"$runner" --together planted_failures passes passes_again | grep -x '2 passed, 0 failed' >/dev/null ||
    fail "two named cases"
expect_refusal 1 'no such suite or case' "$runner" --together planted_failures passes misspelt
