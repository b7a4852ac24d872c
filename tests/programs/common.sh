# shellcheck shell=bash
# Sourced by the tests of whole programs. They work in a scratch folder, outside the checkout.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# expect_refusal STATUS TEXT COMMAND...
expect_refusal() {
    local wanted=$1 text=$2 status=0
    shift 2
    "$@" >/dev/null 2>stderr.txt || status=$?
    if [ "$status" != "$wanted" ] || ! grep -qF -- "$text" stderr.txt; then
        fail "wanted status $wanted and '$text'; got $status and '$(cat stderr.txt)'"
    fi
}

# expect_json FILE ROW KEY VALUE, through CMake's parser.
expect_json() {
    cat >read.cmake <<END
file(READ $1 text)
string(JSON value GET "\${text}" $2 $3)
if(NOT value MATCHES "^$4\$")
  message(FATAL_ERROR "$3 is \${value}")
endif()
END
    cmake -P read.cmake || fail "in $(cat "$1")"
}

# expect_exports LIBRARY HEADER_FOLDER: the library exports the headers' functions, and no others.
expect_exports() {
    diff <(sed -n 's/^TBE_API .*\(tbe_[a-z_]*\)(.*/\1/p' "$2"/*.h | sort) \
        <(nm -D --defined-only "$1" | awk '{ print $3 }' | sort) || fail "exported symbols"
}
