/* The sources use CUDA's names. This chooses the headers that give them a meaning. */
#ifndef EVS_GPU_VENDOR_H
#define EVS_GPU_VENDOR_H

/* What a GPU and its driver allow. */
struct evs_gpu_abilities {
    bool large_arguments, chained_launches;
};

#ifdef __HIPCC__
#include "gpu/vendor/hip.h"
#else
#include "gpu/vendor/cuda.h"
#endif

#if defined(__HIPCC__) || defined(EVS_HIP_LIMITS)
#include "gpu/vendor/plain.h"
#else
#include "gpu/vendor/tuned.h"
#endif

#endif
