#!/usr/bin/env bash
# Usage: compiled_kernels.sh SOURCE KEPT NVCC [FLAG]... What nvcc makes of the kernels, for A100 and
# H100. KEPT is the folder of keep_kernels.sh.
# shellcheck source=tests/programs/common.sh
. "$(dirname "$0")/common.sh"
source=$1
kept=$2
nvcc=("${@:3}" -std=c++17 -O3 -I"$source/src" -I"$source/include")

# compile FILE ARCHITECTURE [FLAG]...: appends to all.ptx and usage.txt.
compile() {
    "${nvcc[@]}" "${@:3}" -arch="sm_$2" -ptx "$1" -o one.ptx
    "${nvcc[@]}" -arch="sm_$2" -Xptxas -v -cubin one.ptx -o one.cubin >>usage.txt 2>&1
    cat one.ptx >>all.ptx
}

# reuse FILE ARCHITECTURE: the same from the build, if that has compiled for this architecture.
reuse() {
    local folder=$kept/${1##*/src/cuda/} ptx
    ptx=$(grep -lsx ".target sm_$2" "$folder"/*.ptx) || return
    # The report has a part for each architecture, which begins with the use of global memory.
    awk -v name="for 'sm_$2'" '
        /bytes gmem/ { parts++ }
        { text[parts] = text[parts] $0 "\n" }
        index($0, name) { wanted = parts }
        END { printf "%s", text[wanted]; exit !wanted }' "$folder/report.txt" >>usage.txt || return
    cat "$ptx" >>all.ptx
}

spills() { grep -B1 -E '[1-9][0-9]* bytes spill' usage.txt; }

# has_wide_loads PATTERN KERNELS: so many kernels match, and each has at least four 128-bit loads.
has_wide_loads() {
    awk -v pattern="$1" -v wanted="$2" '
        /\.entry / { name = $0 ~ pattern ? $0 : ""; if (name) loads[name] = 0 }
        name && /ld\.global(\.nc)?\.v4\.[bfu]32/ { loads[name]++ }
        END { for (name in loads) good += loads[name] >= 4; exit good != wanted }' all.ptx
}

# reads_traits PATTERN: a kernel that matches names the table in tbe_format_of.
reads_traits() {
    awk -v pattern="$1" '
        /\.entry / { matches = $0 ~ pattern }
        /^}/ { matches = 0 }
        matches && /tbe_format_of/ { found = 1 }
        END { exit !found }' all.ptx
}

# fits_registers PATTERN KERNELS REGISTERS: so many kernels match, and none uses more.
fits_registers() {
    awk -v pattern="$1" -v wanted="$2" -v most="$3" '
        /Compiling entry/ { matches = $0 ~ pattern }
        matches && sub(/.*Used /, "") { good += $1 + 0 <= most }
        END { exit good != wanted }' usage.txt
}

mapfile -t files < <(grep -rl --include='*.cu' -e __global__ -e step/update.cuh -e '<cub/' "$source/src/cuda")
for architecture in 80 90; do
    rm -f all.ptx usage.txt
    for file in "${files[@]}"; do
        reuse "$file" $architecture || compile "$file" $architecture
    done
    [ "$(grep -c ' 0 bytes spill stores' usage.txt)" -gt 0 ] || fail "no report in $(cat usage.txt)"
    ! spills || fail "a kernel spills registers on sm_$architecture"
    # At 64, a multiprocessor holds 1,024 threads.
    fits_registers pool_bags 2 64 || fail "the pooled forward passes 64 registers on sm_$architecture"
    # Lb0E is HasMax = false. Only layouts with max pooling may give the backward more.
    fits_registers 'sum_tileILi.ELb0E|update_rows.*summed_gradientILb0E' 8 96 ||
        fail "a gradient without max pooling passes 96 registers on sm_$architecture"

    # In a mangled name, ILi1E and ILi2E are the template arguments TBE_FP16 and TBE_BF16.
    for kernels in 'pool_bags 2' 'pool_maxima 2' 'gather_rowsILi[12]E 4' 'sum_tileILi[12]E 4' 'dot_rows 1'; do
        has_wide_loads "${kernels% *}" "${kernels#* }" ||
            fail "${kernels% *} lacks 128-bit loads on sm_$architecture"
    done

    # The formats' traits lie in memory, and a forward must never have to load them.
    ! reads_traits 'pool_bags|pool_maxima|gather_rows' ||
        fail "a forward loads a format's traits on sm_$architecture"

    # Any of these would cost the CPU's bits. An add or a mul with no rounding named may be fused.
    ! grep -E '\.ftz|\.approx|div\.full|(atom|red)\.[a-z.]*\.b?f(16|32|64)|(add|sub|mul)\.f32' all.ptx ||
        fail "inexact or unordered arithmetic on sm_$architecture"
done

# The first four checks can fail.
reads_traits copy_piece || fail "a kernel whose format is a parameter shows no use of its traits"
fits_registers gather_rows 10 128 || fail "the unpooled forward passes 128 registers"
! fits_registers gather_rows 10 32 || fail "a kernel with 8 vectors in flight passes for one of 32 registers"
! has_wide_loads fill_table 1 || fail "a kernel that loads nothing passes for one with wide loads"
compile "$source/src/cuda/backward/chunk_sums.cu" 90 -DTBE_BACKWARD_REGISTERS=32
spills >/dev/null || fail "a kernel that is starved of registers shows no spill"
