/* The API's call that makes a thread pool. */
#include "api/arguments.h"
#include "system/pool.h"
#include "system/processors.h"

tbe_status tbe_pool_create(int64_t num_threads, tbe_pool **pool) {
    TBE_TRY(tbe_check_pointer(pool, "pool"));
    *pool = NULL;
    TBE_TRY(tbe_check_count(num_threads, 0, TBE_MAX_THREADS, "num_threads"));
    if (num_threads == 0) {
        num_threads = tbe_min(tbe_usable_processors(), TBE_MAX_THREADS);
    }
    return tbe_start_pool(num_threads, pool);
}
