/* Muon's products in f16 on sm_90. Unlike a BLAS, it computes only one triangle of a symmetric
 * result, and keeps diagonals in f32.
 *
 * A block stays on its multiprocessor, and takes tile after tile. One thread copies the operands
 * into a ring of stages. Two warpgroups take turns at the tensor cores, so that one finishes and
 * stores its tile while the other multiplies. The L2 cache would then be the limit, so two blocks
 * form a cluster, take tiles of one row, and share that operand. */
#include "gpu/hopper/tile.cuh"

enum {
    STAGES = 5, /* each has two boxes of either operand, and so a tile's size */
    WORKERS = 2,
    THREADS = (1 + WORKERS) * WARPGROUP,
    WARPS = WARPGROUP / 32,
    BAND = 12, /* rows of tiles that go together, so that a wave's operands stay in the L2 cache */
    FACTORS_AT = (STAGES + WORKERS) * TILE_BYTES,
    BARRIERS_AT = FACTORS_AT + WORKERS * 2 * TILE * sizeof(float),
    SHARED_BYTES = BARRIERS_AT + 2 * (STAGES + WORKERS) * sizeof(uint64_t)
};

struct product_arguments {
    CUtensorMap a, b, c;
    const float *diagonal_a, *diagonal_b;
    float *diagonal_c;
    int side;                 /* of those */
    int rows, columns, depth; /* in tiles, pairs of tiles, and boxes */
    int pairs_each, pairs;
    float alpha, of_a, shift;
    float inverse_alpha; /* with both diagonals, and else 0 */
    bool symmetric;
};

extern __shared__ __align__(1024) char shared_bytes[]; /* as the swizzle needs */

struct shared_memory {
    uint32_t base;

    __device__ uint32_t stage(uint32_t n) const {
        return base + n % STAGES * TILE_BYTES;
    }
    __device__ uint32_t result(int worker) const {
        return base + (STAGES + worker) * TILE_BYTES;
    }
    /* Of the rows and the columns of its addends. */
    __device__ float *factors(int worker) const {
        return reinterpret_cast<float *>(shared_bytes + FACTORS_AT) + worker * 2 * TILE;
    }
    __device__ uint32_t filled(uint32_t n) const {
        return base + BARRIERS_AT + n % STAGES * 8;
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

/* A triangle's even rows have an odd number of tiles. So row 4n takes over the tile that row 4n + 2
 * has in column 4n, as its mirror image. */
static __host__ __device__ __forceinline__ int pairs_above(const product_arguments &p, int row) {
    return p.symmetric ? row * row / 4 + (row + 3) / 4 : row * p.columns;
}

EVS_INLINE int pairs_in_row(const product_arguments &p, int row) {
    return pairs_above(p, row + 1) - pairs_above(p, row);
}

EVS_INLINE int column_in_row(const product_arguments &p, int row, int n) {
    return n + (p.symmetric && (row % 4 == 0 ? n > row : row % 4 == 2 && n >= row - 2));
}

/* Band by band, and within a band column by column. The tile may lie beyond the matrix. */
EVS_INLINE tile_place place_tile(const product_arguments &p, int pair) {
    int n = pair % p.pairs_each;
    int top = p.symmetric ? 0 : n / (BAND * p.columns) * BAND;
    while (pairs_above(p, top + BAND) <= n)
        top += BAND;
    n -= pairs_above(p, top);
    /* No row is shorter than the one above, so the rows from `first` on share these columns. */
    for (int first = top, left = 0;; left = pairs_in_row(p, first++)) {
        const int height = min(top + BAND, p.rows) - first;
        const int count = (pairs_in_row(p, first) - left) * height;
        if (n < count) {
            const int row = first + n % height;
            const int column = column_in_row(p, row, 2 * (left + n / height) + blockIdx.x % 2);
            return {pair / p.pairs_each, row * TILE, column * TILE};
        }
        n -= count;
    }
}

/* The pair that this block's cluster takes as its i-th. */
EVS_INLINE int nth_pair(int i) {
    return (blockIdx.x + i * gridDim.x) / 2;
}

template <bool A_DOWN, bool B_DOWN>
EVS_INLINE void fill_stages(const product_arguments &p, shared_memory shared) {
    const int own = blockIdx.x % 2;
    uint32_t n = 0;
    for (int i = 0; nth_pair(i) < p.pairs; i++) {
        const tile_place at = place_tile(p, nth_pair(i));
        for (int inner = 0; inner < p.depth * BOX; inner += BOX, n++) {
            wait_for_rounds(shared.emptied(n), n / STAGES);
            arrive_expecting(shared.filled(n), TILE_BYTES);
            const int row = at.row + own * BOX;
            load_box_for_both(shared.stage(n) + own * BOX_BYTES, &p.a, at.matrix,
                              A_DOWN ? inner : row, A_DOWN ? row : inner, shared.filled(n));
            for (int box = 2, column = at.column; box < 4; box++, column += BOX)
                load_box(shared.stage(n) + box * BOX_BYTES, &p.b, at.matrix,
                         B_DOWN ? inner : column, B_DOWN ? column : inner, shared.filled(n));
        }
    }
    /* The block must outlive the other's last arrivals at its barriers. */
    for (int i = 0; i < STAGES; i++, n++)
        wait_for_rounds(shared.emptied(n), n / STAGES);
}

/* Both blocks write into each other's stages, so both are told. */
EVS_INLINE void give_back(shared_memory shared, uint32_t n) {
    if (threadIdx.x % 32 < 2)
        arrive_in(threadIdx.x % 32, shared.emptied(n));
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
            give_back(shared, n - 1);
    }
    if (threadIdx.x % 32 == 0)
        arrive(next_turn);
    wait_until_products_are_at_most<0>();
    give_back(shared, n - 1);
}

EVS_INLINE bool adds_a(const product_arguments &p) {
    return p.diagonal_b || p.of_a != 0;
}

/* This thread's number of a diagonal's part from `first` on, times alpha; or else `otherwise`. */
EVS_INLINE float load_factor(const product_arguments &p, const float *diagonals, int matrix,
                             int first, float otherwise) {
    const int i = first + threadIdx.x % WARPGROUP;
    return diagonals && i < p.side ? p.alpha * diagonals[int64_t{matrix} * p.side + i] : otherwise;
}

/* (A + Da) (B + Db) = A B + A Db + Da B + Da Db. The first of the two addends is on its way. */
EVS_INLINE void add_the_rest(tile_sums &sums, const product_arguments &p, tile_place at,
                             shared_memory shared, int worker, uint32_t &loads) {
    const uint32_t room = shared.result(worker), loaded = shared.addend_loaded(worker);
    const float *of_rows = shared.factors(worker), *of_columns = of_rows + TILE;
    if (adds_a(p)) {
        wait_for_rounds(loaded, ++loads);
        add_tile(sums, room,
                 [&](int, int j) { return *reinterpret_cast<const float2 *>(of_columns + j); });
    }
    if (adds_a(p) && p.diagonal_a) {
        sync_warpgroup();
        load_tile(room, &p.b, at, loaded);
    }
    if (p.diagonal_a) {
        wait_for_rounds(loaded, ++loads);
        add_tile(sums, room, [&](int i, int) { return float2{of_rows[i], of_rows[i]}; });
    }
    if (p.diagonal_c && at.row == at.column)
        change_diagonal(sums, [&](int i, float sum) {
            if (at.row + i < p.side)
                p.diagonal_c[int64_t{at.matrix} * p.side + at.row + i] =
                    fmaf(of_rows[i] * p.inverse_alpha, of_columns[i], sum) + p.shift;
            return 0.0f;
        });
}

template <bool A_DOWN, bool B_DOWN>
EVS_INLINE void work_on_tiles(const product_arguments &p, shared_memory shared, int worker) {
    const uint32_t room = shared.result(worker), loaded = shared.addend_loaded(worker);
    uint32_t loads = 0;
    for (int i = worker; nth_pair(i) < p.pairs; i += WORKERS) {
        const tile_place at = place_tile(p, nth_pair(i));
        if (adds_a(p) || p.diagonal_a)
            load_tile(room, adds_a(p) ? &p.a : &p.b, at, loaded);
        const float of_row = load_factor(p, p.diagonal_a, at.matrix, at.row, 0);
        const float of_column = load_factor(p, p.diagonal_b, at.matrix, at.column, p.of_a);
        tile_sums sums;
        wait_for_rounds(shared.turn(worker), (i + 1) / WORKERS);
        multiply_tile<A_DOWN, B_DOWN>(sums, shared, i * p.depth, p.depth, shared.turn(1 - worker));
        EVS_UNROLL
        for (int j = 0; j < 128; j++)
            sums[j / 64][j % 64] = settled(sums[j / 64][j % 64]) * p.alpha;
        float *factors = shared.factors(worker) + threadIdx.x % WARPGROUP;
        factors[0] = of_row;
        factors[TILE] = of_column;
        sync_warpgroup();
        add_the_rest(sums, p, at, shared, worker, loads);

        uint32_t pairs[4 * SQUARES];
        round_tile(pairs, sums, at, p.symmetric);
        if (p.symmetric && at.row == at.column)
            put_symmetric_tile(room, pairs);
        else
            put_tile<false>(room, pairs);
        store_tile(&p.c, at, room);
        if (p.symmetric && at.row != at.column) {
            put_tile<true>(room, pairs);
            store_tile(&p.c, {at.matrix, at.column, at.row}, room);
        }
    }
}

template <bool A_DOWN, bool B_DOWN>
static __global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(THREADS, 1)
    product_kernel(EVS_ARGUMENT product_arguments p) {
    const shared_memory shared = {static_cast<uint32_t>(__cvta_generic_to_shared(shared_bytes))};
    if (threadIdx.x == 0) {
        for (int i = 0; i < STAGES; i++) {
            init_barrier(shared.filled(i), 1);
            init_barrier(shared.emptied(i), 2 * WARPS);
        }
        for (int i = 0; i < WORKERS; i++) {
            init_barrier(shared.turn(i), WARPS);
            init_barrier(shared.addend_loaded(i), 1);
        }
        show_to_copies();
    }
    sync_cluster();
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
    p.diagonal_a = task->diagonal_a;
    p.diagonal_b = task->diagonal_b;
    p.diagonal_c = task->diagonal_c;
    p.side = min(t.m, t.n);
    p.symmetric = t.symmetric;
    p.rows = blocks_for(t.m, TILE);
    p.columns = blocks_for(t.n, 2 * TILE);
    p.depth = blocks_for(t.k, BOX);
    p.pairs_each = pairs_above(p, p.rows);
    p.pairs = p.pairs_each * t.batch;
    p.alpha = t.alpha;
    p.inverse_alpha = task->diagonal_a && task->diagonal_b ? 1 / t.alpha : 0;
    p.of_a = task->of_a;
    p.shift = task->shift;
    const int blocks = 2 * min(p.pairs, gpu_of(context)->multiprocessors / 2);
    return launch(context, kernels[t.b.transposed + 2 * t.a.transposed],
                  {blocks, THREADS, true, SHARED_BYTES}, p);
}
