#!/usr/bin/env bash
# Usage: includes.sh SOURCE. In src/, includes point down the layers below, and no files include
# each other in a circle. A file and the header of the same name count as one.
# shellcheck source=tests/programs/common.sh
. "$(dirname "$0")/common.sh"

# From the top down. A part is a folder, or a file beside a back end's folders. It may include its
# own files, and those on later lines. The two back ends may not include each other.
layers='
cli torch
io
api
cpu/backend                                     cuda/absent
                                                cuda/backend
                                                cuda/fused
cpu/forward cpu/step cpu/tables                 cuda/forward cuda/step cuda/tables
cpu/backward                                    cuda/backward
cpu/operations cpu/shared cpu/isa               cuda/operations cuda/host
cpu/kernels                                     cuda/device
                                                cuda/core cuda/tuning
system
core generated'

# Prints a line "FILE INCLUDED" for each include, without extensions. Public headers are left out.
list_includes() {
    (cd "$1" && grep -r '^ *# *include "' .) | grep -v '"tbe/' |
        sed -E 's|^\./([^.]*)\.[a-z]*:[^"]*"([^"]*)\.[a-z]*".*|\1 \2|'
}

check_layers() {
    layers=$layers awk '
        function top(file) { sub("/.*", "", file); return file }
        function is_back_end(file) { return top(file) == "cpu" || top(file) == "cuda" }
        function part(file, names) {
            split(file, names, "/")
            return is_back_end(file) ? names[1] "/" names[2] : names[1]
        }
        function refuse(reason) { print $1 " includes " $2 ": " reason; status = 1 }
        BEGIN {
            for (line = split(ENVIRON["layers"], lines, "\n"); line > 0; line--)
                for (i = split(lines[line], parts, " "); i > 0; i--) depth[parts[i]] = line
        }
        !(part($1) in depth && part($2) in depth) { refuse("one of them is in no layer"); next }
        is_back_end($1) && is_back_end($2) && top($1) != top($2) { refuse("another back end"); next }
        part($1) != part($2) && depth[part($1)] >= depth[part($2)] { refuse("not a lower layer") }
        END { exit status }' "$1" >&2
}

check() {
    list_includes "$1" >includes.txt
    check_layers includes.txt && LC_ALL=C tsort includes.txt >/dev/null
}

check "$1/src" || fail "the includes above"

# expect_caught FILE HEADER TEXT: the check can fail.
cp -r "$1/src" planted
expect_caught() {
    cp "planted/$1" original
    echo "#include \"$2\"" >>"planted/$1"
    expect_refusal 1 "$3" check planted
    cp original "planted/$1"
}
expect_caught core/error.c api/arguments.h "not a lower layer"
expect_caught cpu/step/step.c cpu/forward/routes.h "not a lower layer"
expect_caught cpu/backend.c cuda/tuning.cuh "another back end"
expect_caught api/layout.c elsewhere/new.h "in no layer"
expect_caught api/arguments.c api/buffers.h "contains a loop"
