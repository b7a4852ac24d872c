#!/usr/bin/env bash
# Usage: file_programs.sh TBE SERVE FILES SAVED_FILE. The server example and the file benchmark run.
# tests/python/test_command.py tests the command itself.
# shellcheck source=tests/programs/common.sh
. "$(dirname "$0")/common.sh"
tbe=$1
serve=$2
files=$3
saved=$4

"$serve" >demo.txt
diff <(head -n 21 demo.txt) <(for n in $(seq 21); do echo "version $n answers $((8 * n))"; done) || fail "the demo"
grep -qE '^[1-9][0-9]* answers from 21 versions: 0 failed, 0 mixed$' demo.txt || fail "in $(cat demo.txt)"

# await FILE TEXT
await() {
    for _ in $(seq 600); do
        grep -qF -- "$2" "$1" && return
        sleep 0.1
    done
    fail "no '$2' in $(cat "$1")"
}

# Another process replaces the file: with a damaged one, which is passed over, and with a good one.
cp "$saved" model
"$serve" model 600 >log.txt 2>&1 &
server=$!
trap 'kill "$server"; rm -rf "$scratch"' EXIT
await log.txt 'version 1 answers'
head -c 100 model >damaged && mv damaged model
await log.txt 'model: it is truncated'
"$tbe" convert "$saved" model --dtype bf16 --tables a.10 >/dev/null
await log.txt 'version 2 answers 8'
# Then with a delta, and with one whose base has gone.
for base in base lost; do
    "$tbe" convert "$saved" $base --dtype fp16 >/dev/null
    "$tbe" convert "$saved" "on_$base" --base $base --tables user >/dev/null
done
mv on_base model
await log.txt 'version 3 answers -7.75'
rm lost && mv on_lost model
await log.txt 'model: its base is missing: lost'

expect_refusal 1 'gone: cannot open it' "$serve" gone
"$tbe" info "$saved" --json >info.json
expect_json info.json 'tables 1' rows 3
[ "$("$tbe" lookup "$saved" --table user --ids 0,1,1)" = -2.5 ] || fail "the lookup"

mkdir bench
"$files" "$tbe" bench 0.002 >files.txt
[ "$(grep -cE '^ *32(0|00)? ' files.txt)" = 4 ] || fail "in $(cat files.txt)"
[ "$(grep -cE '^ *(fp32|fp16|int8|int4) ' files.txt)" = 6 ] || fail "no deltas in $(cat files.txt)"
rmdir bench
