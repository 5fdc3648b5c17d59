#include "bandwidth.h"

#include "clock.h"
#include "loops.h"
#include "require.h"

#include <omp.h>

/* The arrays are far larger than any cache. */
enum { CPU_ELEMENTS = 1 << 27, GPU_ELEMENTS = 1 << 28, GPU_SAMPLES = 9, GPU_COPIES = 10 };

typedef struct cpu_loop {
    loop *body;
    int accesses; /* reads and writes for each element */
} cpu_loop;

static const cpu_loop cpu_loops[][BANDWIDTH_LOOPS] = {
    [READS_AND_WRITES] = {{loop_copy, 2}, {loop_add, 3}},
    [ONLY_READS] = {{loop_read, 1}, {loop_read_both, 2}},
    [ONLY_WRITES] = {{loop_write, 1}, {loop_stream, 1}}};

/* Each thread takes one contiguous share, in whole blocks. */
static double cpu_rate(const bandwidth_probe *probe, cpu_loop timed) {
    enum { BLOCKS = CPU_ELEMENTS / LOOP_BLOCK };
    double start = clock_seconds();
#pragma omp parallel num_threads(probe->threads)
    {
        size_t thread = (size_t)omp_get_thread_num(), threads = (size_t)omp_get_num_threads();
        size_t first = BLOCKS * thread / threads * LOOP_BLOCK;
        size_t end = BLOCKS * (thread + 1) / threads * LOOP_BLOCK;
        timed.body((float *)probe->to.data + first, (const float *)probe->from.data + first,
                   end - first);
    }
    return (double)timed.accesses * CPU_ELEMENTS * sizeof(float) / (clock_seconds() - start);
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

void bandwidth_prepare(bandwidth_probe *probe, evs_context *context) {
    if (probe->prepared)
        return;
    evs_context_info info = EVS_CONTEXT_INFO_INIT;
    require(evs_context_get_info(context, &info));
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

double bandwidth_measure(const bandwidth_probe *probe, traffic kind, int which) {
    if (kind == COMPUTE_BOUND)
        return 0;
    return probe->on_gpu ? probe->gpu_copy : cpu_rate(probe, cpu_loops[kind][which]);
}

void bandwidth_release(bandwidth_probe *probe, evs_context *context) {
    evs_free(context, probe->to.data);
    evs_free(context, probe->from.data);
    probe->to.data = probe->from.data = NULL;
}
