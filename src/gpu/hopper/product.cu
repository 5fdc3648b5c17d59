/* Muon's products in f16 on sm_90. Unlike a BLAS, it computes only one triangle of a symmetric
 * result, and adds multiples of the operands before it rounds.
 *
 * A block stays on its multiprocessor, and takes tile after tile. One thread copies the operands
 * into a ring of stages. Two warpgroups take turns at the tensor cores, so that one finishes and
 * stores its tile while the other multiplies. */
#include <cuda_fp16.h>

#include "gpu/hopper/instructions.cuh"

enum {
    TILE = 2 * BOX,
    TILE_BYTES = 4 * BOX_BYTES, /* also of a stage: two boxes of each operand */
    STAGES = 5,
    WORKERS = 2,
    THREADS = (1 + WORKERS) * WARPGROUP,
    BAND = 12, /* rows of tiles that go together, so that a wave's operands stay in the L2 cache */
    ALIGNMENT = 1024,
    SHARED_BYTES = (STAGES + WORKERS) * TILE_BYTES + 2 * ALIGNMENT
};

struct product_arguments {
    CUtensorMap a, b, c;
    int rows, columns, depth; /* in tiles, and in boxes */
    int tiles_each, tiles;
    float alpha, of_a, of_b;
    bool symmetric;
};

struct shared_memory {
    uint32_t base;

    __device__ uint32_t stage(uint32_t n) const {
        return base + n % STAGES * TILE_BYTES;
    }
    __device__ uint32_t result(int worker) const {
        return base + (STAGES + worker) * TILE_BYTES;
    }
    /* The barriers follow. */
    __device__ uint32_t filled(uint32_t n) const {
        return result(WORKERS) + n % STAGES * 8;
    }
    __device__ uint32_t emptied(uint32_t n) const {
        return filled(n) + STAGES * 8;
    }
    __device__ uint32_t turn(int worker) const {
        return filled(0) + (2 * STAGES + worker) * 8;
    }
    __device__ uint32_t addend_loaded(int worker) const {
        return turn(WORKERS + worker);
    }
};

struct tile_place {
    int matrix, row, column;
};

/* Band by band, and within a band column by column. A symmetric band ends in a triangle. */
EVS_INLINE tile_place place_tile(const product_arguments &p, int number) {
    const int matrix = number / p.tiles_each;
    int n = number % p.tiles_each;
    for (int top = 0;; top += BAND) {
        const int height = min(BAND, p.rows - top);
        const int whole_columns = p.symmetric ? top : p.columns;
        if (n < whole_columns * height)
            return {matrix, (top + n % height) * TILE, n / height * TILE};
        n -= whole_columns * height;
        for (int j = 0; p.symmetric && j < height; n -= height - j++)
            if (n < height - j)
                return {matrix, (top + j + n) * TILE, (top + j) * TILE};
    }
}

template <bool DOWN>
EVS_INLINE void load_operand(uint32_t to, const CUtensorMap *from, int matrix, int outer, int inner,
                             uint32_t barrier) {
    for (int i = 0; i < TILE / BOX; i++, outer += BOX)
        load_box(to + i * BOX_BYTES, from, matrix, DOWN ? inner : outer, DOWN ? outer : inner,
                 barrier);
}

template <bool A_DOWN, bool B_DOWN>
EVS_INLINE void fill_stages(const product_arguments &p, shared_memory shared) {
    uint32_t n = 0;
    for (int number = blockIdx.x; number < p.tiles; number += gridDim.x) {
        const tile_place at = place_tile(p, number);
        for (int inner = 0; inner < p.depth * BOX; inner += BOX, n++) {
            wait_for_rounds(shared.emptied(n), n / STAGES);
            arrive_expecting(shared.filled(n), TILE_BYTES);
            load_operand<A_DOWN>(shared.stage(n), &p.a, at.matrix, at.row, inner, shared.filled(n));
            load_operand<B_DOWN>(shared.stage(n) + TILE_BYTES / 2, &p.b, at.matrix, at.column,
                                 inner, shared.filled(n));
        }
    }
}

/* A thread's share of the upper and the lower half of a tile. */
typedef float tile_sums[2][64];

EVS_INLINE void arrive_as_warp(uint32_t barrier) {
    if (threadIdx.x % 32 == 0)
        arrive(barrier);
}

template <bool A_DOWN, bool B_DOWN>
EVS_INLINE void multiply_tile(tile_sums &sums, shared_memory shared, uint32_t n, int depth,
                              uint32_t next_turn) {
    for (int k = 0; k < depth; k++, n++) {
        wait_for_rounds(shared.filled(n), n / STAGES + 1);
        begin_products();
        EVS_UNROLL
        for (int step = 0; step < BOX / 16; step++) {
            const uint64_t b = describe_operand<B_DOWN>(shared.stage(n) + TILE_BYTES / 2, step);
            EVS_UNROLL
            for (int half = 0; half < 2; half++)
                multiply_add<A_DOWN, B_DOWN>(
                    sums[half], describe_operand<A_DOWN>(shared.stage(n) + half * BOX_BYTES, step),
                    b, k > 0 || step > 0);
        }
        commit_products();
        wait_until_products_are_at_most<1>();
        if (k > 0)
            arrive_as_warp(shared.emptied(n - 1));
    }
    arrive_as_warp(next_turn);
    wait_until_products_are_at_most<0>();
    arrive_as_warp(shared.emptied(n - 1));
}

/* A warp's sums are 16 squares of 16 x 16, of which a thread has 8 sums each. This is the row that
 * a lane names for the i-th, within a tile of 2 x 2 boxes. */
enum { SQUARES = 16 };

template <bool TRANSPOSED>
EVS_INLINE uint32_t row_of_square(int i) {
    const uint32_t lane = threadIdx.x % 32;
    const uint32_t top = i / 8 * BOX + threadIdx.x % WARPGROUP / 32 * 16 + lane / 8 % 2 * 8;
    const uint32_t left = i % 8 * 16 + lane / 16 * 8;
    const uint32_t row = (TRANSPOSED ? left : top) + lane % 8, column = TRANSPOSED ? top : left;
    return (row / BOX * 2 + column / BOX) * BOX_BYTES + in_box(row % BOX, column % BOX);
}

EVS_INLINE void load_addend(uint32_t to, const CUtensorMap *from, tile_place at, uint32_t barrier) {
    if (threadIdx.x % WARPGROUP)
        return;
    arrive_expecting(barrier, TILE_BYTES);
    for (int i = 0; i < 4; i++)
        load_box(to + i * BOX_BYTES, from, at.matrix, at.row + i / 2 * BOX, at.column + i % 2 * BOX,
                 barrier);
}

EVS_INLINE void add_tile(tile_sums &sums, float factor, uint32_t tile) {
    EVS_UNROLL
    for (int i = 0; i < SQUARES; i++) {
        uint32_t pairs[4];
        load_matrices(pairs, tile + row_of_square<false>(i));
        EVS_UNROLL
        for (int j = 0; j < 4; j++) {
            const float2 x = __half22float2(reinterpret_cast<__half2 &>(pairs[j]));
            float *own = &sums[i / 8][i % 8 * 8 + 2 * j];
            own[0] = fmaf(factor, x.x, own[0]);
            own[1] = fmaf(factor, x.y, own[1]);
        }
    }
}

/* Equal entries would all round the same way, and their errors would add up in the next product.
 * So a symmetric result first gets noise of up to half of f16's spacing, which depends only on the
 * place. */
EVS_INLINE void round_tile(uint32_t *pairs, const tile_sums &sums, tile_place at, bool dithers) {
    constexpr uint32_t GOLDEN = 0x9E3779B9, ONE = 0x3F800000, EXPONENT = 0x7F800000;
    const float spacing = dithers ? 0x1p-10f : 0;
    uint32_t phase = ((at.row * 40503u + at.column + threadIdx.x % WARPGROUP) * GOLDEN);
    phase = (phase ^ phase >> 15) * GOLDEN;
    EVS_UNROLL
    for (int i = 0; i < 4 * SQUARES; i++, phase += GOLDEN) {
        const float noise = (__uint_as_float(phase >> 9 | ONE) - 1.5f) * spacing;
        const float *x = &sums[i / 32][i % 32 * 2];
        const __half2 pair = __floats2half2_rn(
            fmaf(noise, __uint_as_float(__float_as_uint(x[0]) & EXPONENT), x[0]),
            fmaf(-noise, __uint_as_float(__float_as_uint(x[1]) & EXPONENT), x[1]));
        pairs[i] = reinterpret_cast<const uint32_t &>(pair);
    }
}

template <bool TRANSPOSED>
EVS_INLINE void store_tile(const CUtensorMap *to, tile_place at, const uint32_t *pairs,
                           uint32_t room) {
    EVS_UNROLL
    for (int i = 0; i < SQUARES; i++)
        store_matrices<TRANSPOSED>(room + row_of_square<TRANSPOSED>(i), pairs + 4 * i);
    show_to_copies();
    sync_warpgroup();
    if (threadIdx.x % WARPGROUP == 0) {
        for (int i = 0; i < 4; i++)
            store_box(to, at.matrix, (TRANSPOSED ? at.column : at.row) + i / 2 * BOX,
                      (TRANSPOSED ? at.row : at.column) + i % 2 * BOX, room + i * BOX_BYTES);
        wait_until_boxes_are_read();
    }
    sync_warpgroup();
}

template <bool A_DOWN, bool B_DOWN>
EVS_INLINE void work_on_tiles(const product_arguments &p, shared_memory shared, int worker) {
    const uint32_t room = shared.result(worker), loaded = shared.addend_loaded(worker);
    uint32_t addends = 0;
    for (int i = worker; blockIdx.x + i * gridDim.x < p.tiles; i += WORKERS) {
        const tile_place at = place_tile(p, blockIdx.x + i * gridDim.x);
        if (p.of_a != 0 || p.of_b != 0)
            load_addend(room, p.of_a != 0 ? &p.a : &p.b, at, loaded);
        tile_sums sums;
        wait_for_rounds(shared.turn(worker), (i + 1) / WORKERS);
        multiply_tile<A_DOWN, B_DOWN>(sums, shared, i * p.depth, p.depth, shared.turn(1 - worker));
        EVS_UNROLL
        for (int j = 0; j < 128; j++)
            sums[j / 64][j % 64] = settled(sums[j / 64][j % 64]) * p.alpha;
        if (p.of_a != 0 || p.of_b != 0) {
            wait_for_rounds(loaded, ++addends);
            add_tile(sums, p.of_a != 0 ? p.of_a : p.of_b, room);
        }
        if (p.of_a != 0 && p.of_b != 0) {
            sync_warpgroup();
            load_addend(room, &p.b, at, loaded);
            wait_for_rounds(loaded, ++addends);
            add_tile(sums, p.of_b, room);
        }
        uint32_t pairs[4 * SQUARES];
        round_tile(pairs, sums, at, p.symmetric);
        store_tile<false>(&p.c, at, pairs, room);
        if (p.symmetric && at.row != at.column)
            store_tile<true>(&p.c, at, pairs, room);
    }
}

template <bool A_DOWN, bool B_DOWN>
static __global__ void __launch_bounds__(THREADS, 1)
    product_kernel(EVS_ARGUMENT product_arguments p) {
    extern __shared__ char memory[];
    const shared_memory shared = {
        (static_cast<uint32_t>(__cvta_generic_to_shared(memory)) + ALIGNMENT - 1) / ALIGNMENT *
        ALIGNMENT};
    if (threadIdx.x == 0) {
        for (int i = 0; i < STAGES; i++) {
            init_barrier(shared.filled(i), 1);
            init_barrier(shared.emptied(i), WARPGROUP / 32);
        }
        for (int i = 0; i < WORKERS; i++) {
            init_barrier(shared.turn(i), WARPGROUP / 32);
            init_barrier(shared.addend_loaded(i), 1);
        }
        show_to_copies();
    }
    __syncthreads();
    let_next_start();
    wait_for_previous();
    /* The first warpgroup leaves its registers to the others. */
    if (const int group = __shfl_sync(~0u, threadIdx.x / WARPGROUP, 0); group == 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 0)
            fill_stages<A_DOWN, B_DOWN>(p, shared);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        work_on_tiles<A_DOWN, B_DOWN>(p, shared, group - 1);
    }
}

static decltype(&cuTensorMapEncodeTiled) encode_map;

/* Of op(matrix), which has these rows and columns. */
static evs_status describe(CUtensorMap *map, evs_matrix matrix, int64_t matrices, int64_t rows,
                           int64_t columns) {
    const cuuint64_t shape[] = {cuuint64_t(matrix.transposed ? rows : columns),
                                cuuint64_t(matrix.transposed ? columns : rows),
                                cuuint64_t(matrices)};
    const cuuint64_t strides[] = {cuuint64_t(2 * matrix.row_stride),
                                  cuuint64_t(2 * matrix.batch_stride)};
    const cuuint32_t box[] = {BOX, BOX, 1}, steps[] = {1, 1, 1};
    const CUresult result =
        encode_map(map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 3, matrix.data, shape, strides, box, steps,
                   CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return result == CUDA_SUCCESS
               ? EVS_OK
               : EVS_FAIL(EVS_DEVICE_ERROR, "describing a matrix gave the driver's error %d",
                          result);
}

static void (*const kernels[])(product_arguments) = {
    product_kernel<false, true>, product_kernel<false, false>, product_kernel<true, true>};

bool evs_hopper_load() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] {
        find_function(dlopen("libcuda.so.1", RTLD_NOW), "cuTensorMapEncodeTiled", &encode_map);
    });
    for (const auto kernel : kernels)
        if (cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 SHARED_BYTES) != cudaSuccess)
            return (void)cudaGetLastError(), false;
    return encode_map;
}

evs_status evs_hopper_product(evs_context *context, const evs_product_task *task) {
    const evs_matmul_task &t = task->matmul;
    const device_scope scope(context);
    product_arguments p;
    EVS_TRY(describe(&p.a, t.a, t.batch, t.m, t.k));
    EVS_TRY(describe(&p.b, t.b, t.batch, t.k, t.n));
    EVS_TRY(describe(&p.c, t.c, t.batch, t.m, t.n));
    p.rows = blocks_for(t.m, TILE);
    p.columns = blocks_for(t.n, TILE);
    p.depth = blocks_for(t.k, BOX);
    p.tiles_each = t.symmetric ? p.rows * (p.rows + 1) / 2 : p.rows * p.columns;
    p.tiles = p.tiles_each * t.batch;
    p.alpha = t.alpha;
    p.of_a = task->of_a;
    p.of_b = task->of_b;
    p.symmetric = t.symmetric;
    const int blocks = min(p.tiles, gpu_of(context)->multiprocessors);
    return launch(context, kernels[t.b.transposed + 2 * t.a.transposed],
                  {blocks, THREADS, true, SHARED_BYTES}, p);
}
