#!/usr/bin/env bash
# Usage: run.sh BUILD FLAG...   Fuzzes the loader with libFuzzer's flags. A failing input is left in BUILD.
tests=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tests/programs/common.sh
. "$tests/programs/common.sh"
build=$1
shift

# tensor NAME DTYPE SHAPE OFFSETS
tensor() { printf '"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%s]}' "$@"; }

mkdir corpus
echo -n "#{$(tensor emb_l.10.weight F16 1,2 0,4),$(tensor emb_l.2.weight F16 2,1 5,9),$(tensor b U8 '' 4,5)}#123456789" >corpus/dlrm
echo -n '#{"__metadata__":{"DCP_SHARDING_INFO":"{\"b\":{\"saved_offsets\":[0,0]}}"},' "$(tensor b F16 1,1 0,2)}#12" >corpus/rank
echo -n "#{$(tensor a.embeddings.x.weight F32 1,1 0,4),$(tensor b BF16 0,3 4,4),$(tensor embedding_bags.y.weight F16 1,1 4,6)}#123456" >corpus/torchrec
echo -n '#{"__metadata__":{"densetbe.version":"1","densetbe.tables":"[{\"name\":\"b\",\"padding_id\":0},{\"name\":\"a\",\"padding_id\":null}]",' \
    '"densetbe.features":"[{\"table\":1,\"pooling\":\"mean\"},{\"table\":0,\"pooling\":\"sum\"}]"},' \
    "$(tensor a F16 1,1 0,2),$(tensor b F16 1,1 2,4)}#1234" >corpus/own
# A sample without its padding, so that it fits the fuzzer's longest input.
unpadded() {
    echo -n "#$(head -c 4096 "$tests/saved/$1.safetensors" | tail -c +9 | tr -s ' ')#"
    tail -c +4097 "$tests/saved/$1.safetensors"
}
unpadded tables_v2 >corpus/version_2
unpadded filler_v2 >corpus/filler
unpadded delta_base_v2 >corpus/checksums
# Deltas: on a base with checksums, on one without, on a sharded one, and on another delta.
cp "$tests"/saved/delta{,_base}_v2.safetensors .
LC_ALL=C sed 's/checksum/old_note/g' delta_base_v2.safetensors >bare
echo '{"weight_map":{"user":"bare","item":"bare","same":"bare"}}' >index
for base in delta_base_v2.safetensors bare index delta_v2.safetensors; do
    unpadded delta_v2 | LC_ALL=C sed "s/delta_base_v2.safetensors/$base/" >"corpus/delta_on_$base"
done
sed 's/version":"1/version":"2/; s/mean/max/' corpus/own >corpus/max
# An input's size picks its packing and its width.
for spaces in $(seq 12); do
    printf '#{%s}%*s#0123456789abcdef' "$(tensor b U8 1,16 0,16)" "$spaces" '' >"corpus/fused$spaces"
    printf '#{%s,%s,%s}%*s#123456' "$(tensor emb_l.0.weight U8 1,2 0,2)" "$(tensor emb_l.0.weight_qscale F16 1,1 2,4)" \
        "$(tensor emb_l.0.weight_qbias F16 1,1 4,6)" "$spaces" '' >"corpus/split$spaces"
done
cp "$tests/saved/tables_v1.safetensors" 1
cp 1 2
echo '{"weight_map":{"user":"1","item \"é\"":"2","empty":"1","a.10":"2"}}' >corpus/index

# jansson is not instrumented, so these words are the fuzzer's only guide to the syntax.
printf '"%s"\n' F32 F16 BF16 F4 I8 U8 int8 int4 _qscale _qbias I64 BOOL null none max '[]' '{}' ',0' -1 4294967296 9223372036854775807 \
    '\\u0000' '\\u001b' '\xc2\x9b' '../' './' 'PK\x03\x04' 'version ' __metadata__ emb_l. .weight \
    densetbe.base checksum base_checksum rows .changed_values .changed_gaps .filler '\xff\xff\xff\x7f' >words
"$build/tests/fuzz_loader" -dict=words -max_len=2048 -timeout=20 -verbosity=0 -print_final_stats=1 \
    -artifact_prefix="$build/" "$@" corpus 2>log || { tail -n 60 log >&2; fail "the loader"; }
sed -n 's/^stat::number_of_executed_units: */fuzz: no failure in this many inputs: /p' log | grep .
