/* The sources use CUDA's names. This chooses the headers that give them a meaning. */
#ifndef EVS_GPU_VENDOR_H
#define EVS_GPU_VENDOR_H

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
