#include "io/other_formats.h"

#include <string.h>

#include "io/system.h"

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
        /* PyTorch's safe loader takes only the zipped format. */
        return TBE_DAMAGED(
            "it is a pickled PyTorch file, and not safetensors. %sThis line writes a "
            ".safetensors file beside it:\n" CONVERTER,
            is_zipped ? "" : "Its old format can run code, so go on only if you trust it. ",
            is_zipped ? "True" : "False", can_be_quoted ? path : "FILE");
    }
    if (memcmp(start, "version ", 8) == 0) {
        return TBE_DAMAGED("it is a Git LFS pointer; fetch the file with `git lfs pull`");
    }
    return TBE_OK;
}
