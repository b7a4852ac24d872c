#include "io/other_formats.h"

#include <string.h>

/* A training checkpoint holds the model under one of these keys. Tensors are cloned, as
 * safetensors refuses those that share memory. */
#define CONVERTER                                                                                  \
    "python3 -c \"import sys, torch, safetensors.torch as st; "                                    \
    "d = torch.load(sys.argv[1], map_location='cpu', weights_only=%s); "                           \
    "d = d.get('state_dict') or d.get('model_state_dict') or d.get('model') or d; "                \
    "st.save_file({k: v.contiguous().clone() for k, v in d.items() if torch.is_tensor(v)}, "       \
    "sys.argv[1] + '.safetensors')\" '%s'"

tbe_status tbe_refuse_other_format(const unsigned char *start, const char *path) {
    const bool is_zipped = memcmp(start, "PK\3\4", 4) == 0;
    if (is_zipped || (start[0] == 0x80 && start[1] >= 2 && start[1] <= 5)) {
        const bool can_be_quoted = !strchr(path, '\'') && strcmp(tbe_show(path).text, path) == 0;
        /* PyTorch's safe loader takes only the zipped format, and no NumPy scalars. */
        return TBE_DAMAGED(
            "it looks like a pickled PyTorch file, and is not safetensors. The line "
            "below writes a .safetensors file beside it. %s only if you trust the file, "
            "which can then run code:\n" CONVERTER,
            is_zipped ? "If that refuses an object, set weights_only=False, but" : "Use it",
            is_zipped ? "True" : "False", can_be_quoted ? path : "FILE");
    }
    if (memcmp(start, "version ", 8) == 0) {
        return TBE_DAMAGED("it is a Git LFS pointer; fetch the file with `git lfs pull`");
    }
    for (int i = 0; i < 8; i++) {
        if (start[i] > '~' || (start[i] < ' ' && (start[i] < '\t' || start[i] > '\r'))) {
            return TBE_OK;
        }
    }
    return TBE_DAMAGED("it is not a safetensors file: it starts with text, and not with an index's "
                       "{ or a header's length");
}

static tbe_status refuse_slice(void) {
    return TBE_DAMAGED("it is one rank's part of a distributed checkpoint; consolidate that first");
}

static tbe_status check_place(void *user, json_t *name, json_t *place) {
    (void)user, (void)name;
    const json_t *offsets = json_object_get(place, "saved_offsets");
    for (size_t axis = 0; axis < json_array_size(offsets); axis++) {
        if (json_integer_value(json_array_get(offsets, axis)) != 0) {
            return refuse_slice();
        }
    }
    return TBE_OK;
}

tbe_status tbe_refuse_slices(const json_t *metadata, const char *path) {
    static const char key[] = "DCP_SHARDING_INFO";
    if (!json_object_get(metadata, key)) {
        return TBE_OK;
    }
    tbe_json_source places;
    TBE_TRY(tbe_json_in_string(json_object_get(metadata, key), key, &places));
    TBE_TRY(tbe_visit_json(&places, JSON_OBJECT, check_place, NULL));
    /* The first rank's offsets are zeros, like a whole tensor's, so only its name tells. */
    return strncmp(tbe_base_name(path), "shard-", 6) == 0 ? refuse_slice() : TBE_OK;
}
