#!/usr/bin/env bash
# Usage: planted_bugs.sh PROGRAM [SANITIZERS]. The emulator catches each bug, for the right reason.
# shellcheck source=tests/programs/common.sh
. "$(dirname "$0")/common.sh"
program=$1
sanitizers=${2:-}
ulimit -c 0

# caught BUG PATTERN. The subshell's own notice of a signal goes to the log too.
caught() {
    local status=0
    ("$program" "$1" || exit) >log.txt 2>&1 || status=$?
    echo "exit status $status" >>log.txt
    if [ "$status" = 0 ] || ! grep -qE "$2" log.txt; then
        fail "$1 was not caught as '$2': $(cat log.txt)"
    fi
    echo "caught: $1"
}

segfault='exit status 139|SEGV'
race='wrong result'
[[ $sanitizers != *thread* ]] || race='data race'

"$program" none || fail "the program fails without a bug"
caught missing_barrier "$race"
caught divergent_barrier 'never reach a barrier'
caught mask_names_exited_lane 'names lane 5, which has exited'
caught mask_omits_source 'leaves out lane'
caught masks_disagree 'never all reach it'
caught read_past_the_guard "$segfault|use-after-poison"
caught host_pointer 'points to host memory'
caught host_reads_device_memory "$segfault"
caught missing_wait 'wrong result'
caught empty_grid 'the launch failed'
caught sync_in_capture 'the capture failed'
caught allocation_in_capture 'the capture failed'

if [[ $sanitizers == *address*undefined* ]]; then
    caught misaligned_load 'misaligned address'
    caught read_past_the_end 'use-after-poison'
    caught write_past_shared_memory 'out of bounds|global-buffer-overflow'
else
    echo "skipped, as they need AddressSanitizer and UBSan: misaligned_load, read_past_the_end," \
        "write_past_shared_memory"
fi
