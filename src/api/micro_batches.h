/* Checks of a caller's list of micro-batches, and of the workspace for them. */
#ifndef TBE_API_MICRO_BATCHES_H
#define TBE_API_MICRO_BATCHES_H

#include "core/backend.h"

/* A list of one needs no allocation. */
typedef struct tbe_source_list {
    tbe_sources sources;
    tbe_source only;
    int32_t id_starts_of_only[TBE_MAX_BAG_LENGTHS + 1];
    tbe_source *several;
} tbe_source_list;

/* After a failure there is nothing to free. */
tbe_status tbe_read_sources(const tbe_call *call, const tbe_micro_batch *micro_batches,
                            int64_t count, tbe_source_list *list);
void tbe_free_sources(tbe_source_list *list);

#endif
