/* Runs the library's tasks on PyTorch's threads, with no link to PyTorch. */
#include "binding.h"

typedef void (*range_fn)(int64_t begin, int64_t end, void *arg);
typedef int32_t (*torch_parallel_for_fn)(int64_t begin, int64_t end, int64_t grain, range_fn body,
                                         void *arg);

typedef struct job {
    tbe_task_fn task;
    void *arg;
} job;

static void run_range(int64_t begin, int64_t end, void *arg) {
    const job *work = arg;
    for (int64_t index = begin; index < end; index++) {
        work->task(work->arg, index);
    }
}

void run_on_torch_threads(void *user, int64_t count, tbe_task_fn task, void *arg) {
    torch_parallel_for_fn parallel_for;
    memcpy(&parallel_for, &user, sizeof parallel_for); /* ISO C has no such cast */
    job work = {task, arg};
    /* It fails only for a negative grain, or a body that throws. */
    (void)parallel_for(0, count, 1, run_range, &work);
}
