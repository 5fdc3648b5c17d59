/* A block generates into shared memory and stores from there, so that its stores are aligned and
 * coalesced whatever the offset is. */
#ifndef EVS_GPU_KERNELS_RANDOM_CUH
#define EVS_GPU_KERNELS_RANDOM_CUH

#include "gpu/gpu.h"
#include "math/primitives/random.h"

/* An offset inside a Philox block skips up to three numbers; giving up 32 keeps tiles aligned. */
enum { RANDOM_NUMBERS = EVS_BLOCK_ELEMENTS * DRAWS_PER_BLOCK, RANDOM_TILE = RANDOM_NUMBERS - 32 };

static __global__ void EVS_BLOCKS_IN_FLIGHT(4) random_kernel(EVS_ARGUMENT evs_random_task task) {
    __shared__ __align__(16) real numbers[RANDOM_NUMBERS];
    const int64_t begin = int64_t{blockIdx.x} * RANDOM_TILE;
    generate_blocks(&task, first_block(&task, begin) + threadIdx.x, EVS_BLOCK_THREADS,
                    numbers + threadIdx.x * DRAWS_PER_BLOCK);
    __syncthreads();
    const int count = (int)min_i64(task.out.count - begin, RANDOM_TILE);
    store_numbers(&task, numbers, begin, count, threadIdx.x * LANES, EVS_BLOCK_ELEMENTS);
}

static evs_status launch_random(evs_context *context, const evs_random_task *task) {
    return launch(context, random_kernel, {blocks_for(task->out.count, RANDOM_TILE)}, *task);
}

#endif
