/* Host bytes to the device as a kernel's arguments. Unlike a copy from pinned memory, they are
 * taken at the launch: nothing waits, and a captured graph keeps its own. */
#ifndef EVS_GPU_KERNELS_SEND_CUH
#define EVS_GPU_KERNELS_SEND_CUH

#include "gpu/gpu.h"

template <int BYTES>
struct parcel {
    uint64_t *to;
    int count;
    uint64_t words[BYTES / sizeof(uint64_t)];
};

/* A warp reads its arguments one address at a time, so many small blocks finish sooner. */
enum { SEND_THREADS = 32 };

template <int BYTES>
static __global__ void send_kernel(EVS_ARGUMENT parcel<BYTES> task) {
    let_next_start();
    const int i = blockIdx.x * SEND_THREADS + threadIdx.x;
    if (i < task.count)
        task.to[i] = task.words[i];
}

template <int BYTES>
static evs_status send_parcels(evs_context *context, char *to, const char *from, size_t bytes) {
    for (size_t sent = 0; sent < bytes; sent += BYTES) {
        const size_t size = bytes - sent < BYTES ? bytes - sent : BYTES;
        parcel<BYTES> task = {reinterpret_cast<uint64_t *>(to + sent),
                              static_cast<int>(size / sizeof(uint64_t))};
        memcpy(task.words, from + sent, size);
        EVS_TRY(launch(context, send_kernel<BYTES>,
                       {blocks_for(task.count, SEND_THREADS), SEND_THREADS}, task));
    }
    return EVS_OK;
}

/* A launch costs more the larger its arguments are, but less than several small ones. */
evs_status evs_gpu_send(evs_context *context, void *to, const void *from_host, size_t bytes) {
    constexpr int MEDIUM = EVS_GPU_ARGUMENT_BYTES < 4000 ? EVS_GPU_ARGUMENT_BYTES : 4000;
    const bool large = bytes > 8000 && gpu_of(context)->can.large_arguments;
    const auto send = bytes <= 256 ? send_parcels<256>
                      : large      ? send_parcels<EVS_GPU_ARGUMENT_BYTES>
                                   : send_parcels<MEDIUM>;
    return send(context, static_cast<char *>(to), static_cast<const char *>(from_host), bytes);
}

#endif
