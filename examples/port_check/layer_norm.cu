#include "layer_norm.h"

enum { THREADS = 128 };
static_assert(ROWS % THREADS == 0, "every thread has a row");

static __global__ void layer_norm_kernel(float *out, const float *in, bool sloppy) {
    const size_t start = size_t{blockIdx.x * THREADS + threadIdx.x} * COLUMNS;
    layer_norm_row(out + start, in + start, sloppy);
}

const char *layer_norm_cuda(float *out, const float *in, bool sloppy) {
    layer_norm_kernel<<<ROWS / THREADS, THREADS>>>(out, in, sloppy);
    const cudaError_t status = cudaGetLastError();
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
