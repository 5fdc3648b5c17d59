/* How each variant's update is spread over a GPU. The numbers were measured on an H100. */
#ifndef EVS_GPU_UPDATE_SHAPE_H
#define EVS_GPU_UPDATE_SHAPE_H

#include "gpu/gpu.h"

#define EVS_SHAPE constexpr __host__ __device__

/* It counts f32 weights with 8-bit moments in: they have as much to do for each group. */
EVS_SHAPE bool is_narrow(evs_variant variant) {
#define EVS_CASE(narrow, dtype, weights, moments) variant == (narrow) ||
    return EVS_NARROW_FORMATS(EVS_CASE) variant == EVS_VARIANT_F32_INT8;
#undef EVS_CASE
}

/* Without an f32 tensor, a thread needs more elements to fill its 16-byte accesses. */
EVS_SHAPE int update_lanes(evs_variant variant) {
    return is_narrow(variant) ? 8 : EVS_BLOCK_ELEMENTS / EVS_BLOCK_THREADS;
}

/* Where an element has few bytes, starting a block costs too much for one vector a thread. */
EVS_SHAPE int most_rounds(evs_variant variant) {
    return variant == EVS_VARIANT_STOCHASTIC_BF16 || variant == EVS_VARIANT_SPLIT8_BF16 ? 2
           : is_narrow(variant) || variant == EVS_VARIANT_F32_BARE                      ? 4
                                                                                        : 1;
}

#endif
