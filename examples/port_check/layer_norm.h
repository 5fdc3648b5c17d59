/* The kernel being ported: layer normalisation in f32, for the CPU and the GPU alike. */
#ifndef PORT_CHECK_LAYER_NORM_H
#define PORT_CHECK_LAYER_NORM_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __CUDACC__
#define ON_EITHER_DEVICE __host__ __device__
#define C_LINKAGE extern "C"
#else
#define ON_EITHER_DEVICE
#define C_LINKAGE
#endif

enum { ROWS = 1024, COLUMNS = 256 };

/* The sloppy version takes the one-pass E[x^2] - E[x]^2. That is right on paper, and cancels most
 * of the variance's digits when the mean is large. */
ON_EITHER_DEVICE static inline void layer_norm_row(float *out, const float *in, bool sloppy) {
    float mean = 0, variance = 0;
    for (int i = 0; i < COLUMNS; i++)
        mean += in[i] / COLUMNS;
    const float centre = sloppy ? 0 : mean;
    for (int i = 0; i < COLUMNS; i++)
        variance += (in[i] - centre) * (in[i] - centre) / COLUMNS;
    if (sloppy)
        variance -= mean * mean;
    for (int i = 0; i < COLUMNS; i++)
        out[i] = (in[i] - mean) / sqrtf(variance);
}

/* Queues the kernel on the default stream. Returns NULL, or CUDA's message. */
C_LINKAGE const char *layer_norm_cuda(float *out, const float *in, bool sloppy);

#endif
