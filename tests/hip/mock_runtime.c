/* Stands before the HIP runtime, as one GPU with the host's memory whose kernels do nothing. */
#include "mock_runtime.h"

/* The signatures are HIP's. */
/* NOLINTBEGIN(misc-unused-parameters,readability-inconsistent-declaration-parameter-name) */
#include <hip/hip_runtime_api.h>
#include <stdlib.h>
#include <string.h>

int64_t mock_launches;
void *mock_stream;
int64_t mock_task[2];

hipError_t hipGetDeviceCount(int *count) {
    *count = 1;
    return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *prop, int device) {
    *prop = (hipDeviceProp_t){.name = "Mock", .gcnArchName = "gfx90a:sramecc+:xnack-"};
    return device == 0 ? hipSuccess : hipErrorInvalidDevice;
}

/* Tests ask for vast blocks that only kernels would touch, so those get a small one. */
hipError_t hipMalloc(void **ptr, size_t size) {
    *ptr = malloc(size >> 30 ? 1 : size);
    return *ptr ? hipSuccess : hipErrorOutOfMemory;
}

hipError_t hipFree(void *ptr) {
    free(ptr);
    return hipSuccess;
}

hipError_t hipMemcpyAsync(void *dst, const void *src, size_t bytes, hipMemcpyKind kind,
                          hipStream_t stream) {
    memcpy(dst, src, bytes);
    return hipSuccess;
}

hipError_t hipLaunchKernel(const void *kernel, dim3 blocks, dim3 threads, void **args,
                           size_t shared_bytes, hipStream_t stream) {
    if ((uint64_t)blocks.x * threads.x > UINT32_MAX)
        return hipErrorInvalidConfiguration;
    mock_launches++;
    mock_stream = stream;
    memcpy(mock_task, args[0], sizeof mock_task);
    return hipSuccess;
}

hipError_t hipGetDevice(int *device) {
    *device = 0;
    return hipSuccess;
}

hipError_t hipFuncGetAttributes(hipFuncAttributes *attributes, const void *kernel) {
    return hipSuccess;
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
    return hipSuccess;
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status) {
    *status = hipStreamCaptureStatusNone;
    return hipSuccess;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) {
    return hipSuccess;
}
/* NOLINTEND(misc-unused-parameters,readability-inconsistent-declaration-parameter-name) */
