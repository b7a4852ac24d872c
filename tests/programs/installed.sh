#!/usr/bin/env bash
# Usage: installed.sh SOURCE BUILD LIBDIR. C and C++ programs build against the installed package,
# after it has been moved, through CMake and through pkg-config. The C program is the README's.
# shellcheck source=tests/programs/common.sh
. "$(dirname "$0")/common.sh"
source=$1
build=$2
libdir=$scratch/prefix/$3

cmake --install "$build" --prefix "$scratch/elsewhere" >/dev/null
mv elsewhere prefix
cp -r "$source/tests/programs/consumer" .
cp "$source/examples/quickstart.c" consumer
"$build/examples/quickstart" >expected.txt
[ "$(grep -cE '^-?[0-9]\.[0-9]{4}$' expected.txt)" = 6 ] || fail "quickstart printed $(cat expected.txt)"

cmake -S consumer -B out -DCMAKE_PREFIX_PATH="$scratch/prefix" >/dev/null
cmake --build out >/dev/null

export PKG_CONFIG_PATH=$libdir/pkgconfig
read -ra shared <<<"$(pkg-config --cflags --libs tbe)"
read -ra static <<<"$(pkg-config --static --cflags --libs tbe)"
cc consumer/quickstart.c "${shared[@]}" -o out/c_pkg_config
cc -static consumer/quickstart.c "${static[@]}" -o out/c_pkg_config_static
c++ -std=c++11 -Wall -Wextra -Wpedantic -Werror consumer/server.cpp "${shared[@]}" -o out/cpp_pkg_config

for program in c_tbe c_tbe_static c_pkg_config c_pkg_config_static; do
    LD_LIBRARY_PATH=$libdir "out/$program" | cmp - expected.txt || fail "$program"
done
for program in cpp_tbe cpp_tbe_static cpp_pkg_config; do
    [ "$(LD_LIBRARY_PATH=$libdir "out/$program")" = "$(pkg-config --modversion tbe) 6 8" ] || fail "$program"
done

out/without_libtorch | grep -F 'libtorch is not loaded' >/dev/null || fail "the operator library"
[ "$(nm -D --defined-only "$libdir/libtbe_torch.so" | awk '{ print $3 }' | xargs)" = \
    "tbe_torch_register tbe_torch_take_error" ] || fail "the operator library's exported symbols"

[ "$(prefix/bin/tbe --version)" = "tbe $(pkg-config --modversion tbe)" ] || fail "the command"
cc -static "$source/examples/serve.c" "${static[@]}" -o out/serve

# The structs have no implicit padding.
cc -std=c11 -Wpadded -Werror -fsyntax-only -x c prefix/include/tbe/*.h
c++ -std=c++11 -Wall -Wpedantic -Werror -fsyntax-only -x c++ prefix/include/tbe/*.h
expect_exports "$libdir/libtbe.so" prefix/include/tbe
