/* Checks of a caller's list of micro-batches, and of the workspace for them. */
#ifndef TBE_API_MICRO_BATCHES_H
#define TBE_API_MICRO_BATCHES_H

#include "core/backend.h"

enum { TBE_FEW_ID_STARTS = 513 };

/* A list of one needs no allocation, unless it has fixed-length bags for very many features. */
typedef struct tbe_source_list {
    tbe_sources sources;
    tbe_source only;
    tbe_source *several;
    int32_t few_id_starts[TBE_FEW_ID_STARTS];
    int32_t *many_id_starts;
} tbe_source_list;

/* After a failure there is nothing to free. */
tbe_status tbe_read_sources(const tbe_call *call, const tbe_micro_batch *micro_batches,
                            int64_t count, tbe_source_list *list);
void tbe_free_sources(tbe_source_list *list);

#endif
