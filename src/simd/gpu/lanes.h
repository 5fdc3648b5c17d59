/* The operators that a CPU's vectors get from the compiler, for a GPU thread's neighbouring
 * elements. There are four, for one 16-byte access in f32, unless the source has defined LANES. */
#ifndef EVS_SIMD_GPU_LANES_H
#define EVS_SIMD_GPU_LANES_H

#include "base/portable.h"

#ifndef LANES
#define LANES 4
#endif

#define EVS_EACH_LANE(type, expression)                                                            \
    type result;                                                                                   \
    EVS_UNROLL                                                                                     \
    for (int i = 0; i < LANES; i++)                                                                \
        result[i] = (expression);                                                                  \
    return result

#define EVS_LANE_OPERATOR(type, op)                                                                \
    friend __device__ __forceinline__ type operator op(lanes a, lanes b) {                         \
        EVS_EACH_LANE(type, a[i] op b[i]);                                                         \
    }

/* N keeps apart the types of sources whose LANES differ. */
template <typename T, int N = LANES>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) lanes {
    T lane[N];

    lanes() = default;
    __device__ lanes(T x) {
        EVS_UNROLL
        for (int i = 0; i < N; i++)
            lane[i] = x;
    }
    __device__ T &operator[](int i) {
        return lane[i];
    }
    __device__ T operator[](int i) const {
        return lane[i];
    }
    __device__ lanes operator-() const {
        EVS_EACH_LANE(lanes, -lane[i]);
    }

    EVS_LANE_OPERATOR(lanes, +)
    EVS_LANE_OPERATOR(lanes, -)
    EVS_LANE_OPERATOR(lanes, *)
    EVS_LANE_OPERATOR(lanes, /)
    EVS_LANE_OPERATOR(lanes, &)
    EVS_LANE_OPERATOR(lanes, |)
    EVS_LANE_OPERATOR(lanes, ^)
    EVS_LANE_OPERATOR(lanes, <<)
    EVS_LANE_OPERATOR(lanes, >>)
    EVS_LANE_OPERATOR(lanes<bool>, <)
    EVS_LANE_OPERATOR(lanes<bool>, >)
    EVS_LANE_OPERATOR(lanes<bool>, <=)
    EVS_LANE_OPERATOR(lanes<bool>, >=)
    EVS_LANE_OPERATOR(lanes<bool>, ==)
    EVS_LANE_OPERATOR(lanes<bool>, !=)
};

template <typename T>
EVS_INLINE lanes<T> load_lanes(const T *from) {
    return *reinterpret_cast<const lanes<T> *>(from);
}

template <typename T>
EVS_INLINE void store_lanes(T *to, lanes<T> x) {
    *reinterpret_cast<lanes<T> *>(to) = x;
}

/* Narrow elements travel as whole words, which takes the fewest instructions to pick apart. */
template <typename T>
using words = lanes<uint32_t, LANES * sizeof(T) / 4>;

template <typename T>
EVS_INLINE words<T> load_words(const T *from) {
    return *reinterpret_cast<const words<T> *>(from);
}

#endif
