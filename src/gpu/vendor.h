/* The GPU vendor's headers and limits. */
#ifndef EVS_GPU_VENDOR_H
#define EVS_GPU_VENDOR_H

#include <cuda_fp16.h>
#include <cuda_runtime.h>

/* Bytes of a kernel's arguments, less some room for the rest of them. */
enum { EVS_GPU_ARGUMENT_BYTES = CUDART_VERSION >= 12010 ? 32000 : 4000 };

/* Lets a kernel take an argument's address without copying it to each thread. */
#if CUDART_VERSION >= 11070
#define EVS_ARGUMENT const __grid_constant__
#else
#define EVS_ARGUMENT const
#endif

#endif
