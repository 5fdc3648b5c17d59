/* Tiles over OpenMP's threads. No result depends on which thread takes which tile. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/float_env.h"
#include "cpu/cpu.h"

/* Below this, handing out the tiles costs more than the threads save. */
enum { LEAST_THREADED_ELEMENTS = 1 << 13, LEAST_SHARE = 1 << 16 };

/* After a fork, GNU OpenMP waits forever for threads that only the parent has. It may have started
 * them for another library, so every child stays on one thread. */
static bool forked;

static void note_fork(void) {
    forked = true;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

/* OpenMP's idle threads run its code. If we are part of a plugin that is closed, it has to stay. */
__attribute__((constructor)) static void keep_openmp_loaded(void) {
    int (*function)(void) = omp_get_max_threads;
    void *address = NULL;
    memcpy(&address, &function, sizeof address); /* ISO C has no cast for this */
    Dl_info runtime;
    if (dladdr(address, &runtime))
        dlopen(runtime.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

int32_t evs_cpu_threads(const evs_context *context) {
    const evs_cpu *cpu = context->state;
    if (forked)
        return 1;
    return cpu->threads ? cpu->threads : omp_get_max_threads();
}

static void run_range(evs_tile_fn *run, const void *task, int64_t begin, int64_t end) {
    const fenv_t callers = evs_enter_default_floats();
    for (int64_t tile = begin; tile < end; tile++)
        run(task, tile);
    evs_leave_default_floats(&callers);
}

void evs_cpu_run(const evs_context *context, evs_tile_fn *run, const void *task, int64_t tiles,
                 int64_t elements) {
    const int32_t threads = evs_cpu_threads(context);
    if (threads == 1 || tiles == 1 || elements < LEAST_THREADED_ELEMENTS) {
        run_range(run, task, 0, tiles);
        return;
    }
    /* Shares long enough to stream, and many enough that a slow core holds nobody up. Each thread
     * has its first without asking, which is all that a small task costs. */
    const int64_t most = min_i64(64 * (int64_t)threads, threads + elements / LEAST_SHARE);
    const int64_t shares = min_i64(tiles, most);
    atomic_int_fast64_t handed_out = 0;
#pragma omp parallel num_threads(threads)
    {
        const int64_t team = omp_get_num_threads();
        for (int64_t share = omp_get_thread_num(); share < shares;
             share = (shares > team) ? team + handed_out++ : shares)
            run_range(run, task, tiles * share / shares, tiles * (share + 1) / shares);
    }
}
