/* Names that a checkpoint mentions, and stores no tensor under. */
#ifndef TBE_IO_TIES_H
#define TBE_IO_TIES_H

#include "io/checkpoint.h"

/* Adds them to the checkpoint's tensors. Of tensors that share memory, safetensors' save_model
 * keeps one, and writes "dropped name": "kept name" in the metadata. huggingface_hub writes that in
 * the index. Such a name becomes a copy of the kept tensor, and any other becomes an absent one. */
tbe_status tbe_add_mentioned_tensors(tbe_checkpoint *checkpoint);

#endif
