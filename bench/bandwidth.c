#include "bandwidth.h"

#include "clock.h"
#include "require.h"

#include <omp.h>
#include <string.h>

/* The arrays are far larger than any cache. */
enum { CPU_ELEMENTS = 1 << 27, GPU_ELEMENTS = 1 << 28, GPU_SAMPLES = 9, GPU_COPIES = 10 };

#ifdef __x86_64__
#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

typedef void loop(float *restrict to, const float *restrict from, size_t count);

static void copy_loop(float *restrict to, const float *restrict from, size_t count) {
    memcpy(to, from, count * sizeof *to);
}

WIDEST_VECTORS static void add_loop(float *restrict to, const float *restrict from, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] += from[i];
}

/* Each thread takes one contiguous share, in whole cache lines. */
static double cpu_rate(const bandwidth_probe *probe, loop *body, int accesses) {
    enum { LINE = 16, LINES = CPU_ELEMENTS / LINE };
    double start = clock_seconds();
#pragma omp parallel num_threads(probe->threads)
    {
        size_t thread = (size_t)omp_get_thread_num(), threads = (size_t)omp_get_num_threads();
        size_t first = LINES * thread / threads * LINE, end = LINES * (thread + 1) / threads * LINE;
        body((float *)probe->to.data + first, (const float *)probe->from.data + first, end - first);
    }
    return (double)accesses * CPU_ELEMENTS * sizeof(float) / (clock_seconds() - start);
}

/* Several copies to a sample, so that the launch and the wait don't lower the limit. */
static double gpu_copy_rate(const bandwidth_probe *probe, evs_context *context) {
    const size_t bytes = GPU_ELEMENTS * sizeof(float);
    double rates[GPU_SAMPLES];
    require(evs_synchronize(context));
    for (int sample = 0; sample < GPU_SAMPLES; sample++) {
        double start = clock_seconds();
        for (int copy = 0; copy < GPU_COPIES; copy++)
            require(evs_copy(context, probe->to.data, probe->from.data, bytes));
        require(evs_synchronize(context));
        rates[sample] = 2.0 * GPU_COPIES * (double)bytes / (clock_seconds() - start);
    }
    return median(rates, GPU_SAMPLES);
}

static evs_tensor random_array(evs_context *context, int64_t elements) {
    evs_tensor array;
    require(evs_tensor_alloc(context, EVS_F32, 1, &elements, &array));
    require(evs_uniform(context, &array, 1, 2, 0, 0));
    return array;
}

static void prepare(bandwidth_probe *probe, evs_context *context) {
    evs_context_info info = EVS_CONTEXT_INFO_INIT;
    require(evs_context_describe(context, &info));
    probe->prepared = true;
    probe->on_gpu = info.device.type != EVS_CPU;
    probe->threads = info.threads;
    probe->to = random_array(context, probe->on_gpu ? GPU_ELEMENTS : CPU_ELEMENTS);
    probe->from = random_array(context, probe->on_gpu ? GPU_ELEMENTS : CPU_ELEMENTS);
    if (probe->on_gpu) {
        probe->gpu_copy = gpu_copy_rate(probe, context);
        bandwidth_release(probe, context);
    }
}

bandwidth_sample bandwidth_measure(bandwidth_probe *probe, evs_context *context) {
    if (!probe->prepared)
        prepare(probe, context);
    if (probe->on_gpu)
        return (bandwidth_sample){.copy = probe->gpu_copy};
    return (bandwidth_sample){cpu_rate(probe, copy_loop, 2), cpu_rate(probe, add_loop, 3)};
}

void bandwidth_release(bandwidth_probe *probe, evs_context *context) {
    evs_free(context, probe->to.data);
    evs_free(context, probe->from.data);
    probe->to.data = probe->from.data = NULL;
}
