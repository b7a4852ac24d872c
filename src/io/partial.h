/* Checkpoints that hold only part of a model. */
#ifndef TBE_IO_PARTIAL_H
#define TBE_IO_PARTIAL_H

#include "io/checkpoint.h"

/* Whether it is one shard of several, by its name or by an index in its folder. If so, `index`
 * receives the name of that index, or the usual name for one. The thread's message is kept. */
bool tbe_is_lone_shard(const tbe_checkpoint *checkpoint, tbe_shown *index);

/* Refuses a lone shard, and an index that lists fewer shards than their names count. */
tbe_status tbe_check_whole(const tbe_checkpoint *checkpoint);

#endif
