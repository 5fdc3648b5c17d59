/* sm_90a's barriers, tensor copies and matrix instructions. Addresses in shared memory are 32-bit
 * numbers. */
#ifndef EVS_GPU_HOPPER_INSTRUCTIONS_CUH
#define EVS_GPU_HOPPER_INSTRUCTIONS_CUH

#include <cuda.h>

#include "gpu/gpu.h"

/* A copy moves a box of f16, in whose rows the 16-byte chunks are swizzled. */
enum { BOX = 64, BOX_ROW_BYTES = 2 * BOX, BOX_BYTES = BOX * BOX_ROW_BYTES, WARPGROUP = 128 };

EVS_INLINE uint32_t in_box(uint32_t row, uint32_t column) {
    return row * BOX_ROW_BYTES + (column / 8 ^ row % 8) * 16;
}

EVS_INLINE void init_barrier(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

EVS_INLINE void arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* At the barrier that lies in the same place in this block of the cluster. */
EVS_INLINE void arrive_in(uint32_t block, uint32_t barrier) {
    asm volatile("{\n.reg .b32 there;\nmapa.shared::cluster.u32 there, %0, %1;\n"
                 "mbarrier.arrive.shared::cluster.b64 _, [there];\n}" ::"r"(barrier),
                 "r"(block)
                 : "memory");
}

EVS_INLINE void arrive_expecting(uint32_t barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

/* Until the barrier has completed this many rounds. It must be at most one short of that. */
EVS_INLINE void wait_for_rounds(uint32_t barrier, uint32_t rounds) {
    asm volatile("{\n.reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;\n}" ::"r"(barrier),
                 "r"(~rounds & 1)
                 : "memory");
}

EVS_INLINE void sync_warpgroup() {
    asm volatile("bar.sync %0, %1;" ::"r"(threadIdx.x / WARPGROUP), "n"(int{WARPGROUP}) : "memory");
}

EVS_INLINE void sync_cluster() {
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

/* Lets copies see what this thread has written to shared memory. */
EVS_INLINE void show_to_copies() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Beyond the matrix's edges, loads give zeros, and stores write nothing. */
EVS_INLINE void load_box(uint32_t to, const CUtensorMap *from, int matrix, int row, int column,
                         uint32_t barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
                 "l"(from), "r"(column), "r"(row), "r"(matrix), "r"(barrier)
                 : "memory");
}

/* Into the same place in both blocks of a cluster of two, each of whose barriers counts it. */
EVS_INLINE void load_box_for_both(uint32_t to, const CUtensorMap *from, int matrix, int row,
                                  int column, uint32_t barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
                 "l"(from), "r"(column), "r"(row), "r"(matrix), "r"(barrier), "h"(uint16_t{3})
                 : "memory");
}

EVS_INLINE void store_box(const CUtensorMap *to, int matrix, int row, int column, uint32_t from) {
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(to),
        "r"(column), "r"(row), "r"(matrix), "r"(from)
        : "memory");
}

EVS_INLINE void wait_until_boxes_are_read() {
    asm volatile("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;" ::: "memory");
}

/* Four 8 x 8 matrices of a warp. Each lane names one of their rows, and has two of each. */
EVS_INLINE void load_matrices(uint32_t *x, uint32_t row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(row)
                 : "memory");
}

template <bool TRANSPOSED>
EVS_INLINE void store_matrices(uint32_t row, const uint32_t *x) {
#define EVS_STORE(how)                                                                             \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" how                                               \
                 ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),                                 \
                 "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3])                                        \
                 : "memory")
    if constexpr (TRANSPOSED)
        EVS_STORE(".trans");
    else
        EVS_STORE("");
#undef EVS_STORE
}

EVS_INLINE uint32_t transposed_matrix(uint32_t x) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(x));
    return x;
}

/* 16 steps of the inner dimension of an operand in consecutive boxes. That dimension runs along the
 * boxes' rows, or `DOWN` their columns. */
template <bool DOWN>
EVS_INLINE uint64_t describe_operand(uint32_t boxes, int step) {
    constexpr uint64_t SWIZZLE_128 = uint64_t{1} << 62;
    constexpr uint64_t TO_NEXT_BOX = DOWN ? BOX_BYTES : 16, TO_NEXT_8_ROWS = 8 * BOX_ROW_BYTES;
    const uint32_t first = boxes + step * 16 * (DOWN ? BOX_ROW_BYTES : 2);
    return SWIZZLE_128 | TO_NEXT_8_ROWS / 16 << 32 | TO_NEXT_BOX / 16 << 16 | first / 16 % 0x4000;
}

/* Queues sums (64 x 128, over a warpgroup) = a (64 x 16) b (16 x 128), plus the sums if `adds`. */
template <bool A_DOWN, bool B_DOWN>
EVS_INLINE void multiply_add(float (&sums)[64], uint64_t a, uint64_t b, bool adds) {
#define EVS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define EVS_16(i) EVS_4(i), EVS_4(i + 4), EVS_4(i + 8), EVS_4(i + 12)
    asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, %66, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
                 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
                 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
                 "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
                 "}, %64, %65, adds, 1, 1, %67, %68;\n}"
                 : EVS_16(0), EVS_16(16), EVS_16(32), EVS_16(48)
                 : "l"(a), "l"(b), "r"(int{adds}), "n"(int{A_DOWN}), "n"(int{B_DOWN}));
#undef EVS_16
#undef EVS_4
}

EVS_INLINE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

EVS_INLINE void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int RUNNING>
EVS_INLINE void wait_until_products_are_at_most() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(RUNNING) : "memory");
}

/* Keeps the compiler from reading a sum before the wait for it. */
EVS_INLINE float settled(float sum) {
    asm volatile("" : "+f"(sum)::"memory");
    return sum;
}

#endif
