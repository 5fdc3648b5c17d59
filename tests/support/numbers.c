#include "numbers.h"

#include "check.h"

#include <float.h>
#include <math.h>

/* The two 16-bit formats differ only in how many bits are the fraction's. */
enum { F16_FRACTION = 10, BF16_FRACTION = 7, F64_FRACTION = 52, F64_BIAS = 1023, SIGN = 0x8000 };

typedef union double_bits {
    double value;
    uint64_t bits;
} double_bits;

static double power_of_two(int exponent) {
    return (double_bits){.bits = (uint64_t)(exponent + F64_BIAS) << F64_FRACTION}.value;
}

static int half_bias(int fraction_bits) {
    return (1 << (14 - fraction_bits)) - 1;
}

static inline double widen_half(uint16_t half, int fraction_bits) {
    int bias = half_bias(fraction_bits);
    int exponent = (half & ~SIGN) >> fraction_bits;
    int fraction = half & ((1 << fraction_bits) - 1);
    double sign = 1 - 2 * (half >> 15);
    if (exponent > 2 * bias)
        return fraction ? (double)NAN : sign * (double)INFINITY;
    if (exponent == 0)
        return sign * fraction * power_of_two(1 - bias - fraction_bits);
    return sign * (fraction + (1 << fraction_bits)) * power_of_two(exponent - bias - fraction_bits);
}

static inline uint16_t narrow_to_half(double value, int fraction_bits) {
    uint64_t bits = (double_bits){.value = value}.bits;
    uint64_t sign = bits >> 48 & SIGN;
    uint64_t hidden_bit = UINT64_C(1) << F64_FRACTION;
    int bias = half_bias(fraction_bits);
    int exponent = (int)(bits >> F64_FRACTION & 0x7ff) - F64_BIAS + bias;
    if (isnan(value))
        return SIGN - 1;
    if (exponent > 2 * bias)
        return (uint16_t)(sign | (uint64_t)(2 * bias + 1) << fraction_bits);

    int subnormal_shift = exponent < 1 ? 1 - exponent : 0;
    int dropped = F64_FRACTION - fraction_bits + subnormal_shift;
    if (dropped > F64_FRACTION + 1)
        return (uint16_t)sign;
    uint64_t significand = hidden_bit | (bits & (hidden_bit - 1));
    uint64_t is_odd = significand >> dropped & 1;
    uint64_t rounded = (significand + (UINT64_C(1) << (dropped - 1)) - 1 + is_odd) >> dropped;
    /* The hidden bit, and any carry out of the fraction, add to the exponent. */
    return (uint16_t)(sign |
                      (((uint64_t)(exponent + subnormal_shift - 1) << fraction_bits) + rounded));
}

/* The types that C converts by itself. */
#define NATIVE_TYPES(X)                                                                            \
    X(EVS_F32, float)                                                                              \
    X(EVS_F64, double)                                                                             \
    X(EVS_BOOL, bool)                                                                              \
    X(EVS_I8, int8_t)                                                                              \
    X(EVS_I16, int16_t)                                                                            \
    X(EVS_I32, int32_t)                                                                            \
    X(EVS_I64, int64_t)                                                                            \
    X(EVS_U8, uint8_t)                                                                             \
    X(EVS_U16, uint16_t)                                                                           \
    X(EVS_U32, uint32_t)                                                                           \
    X(EVS_U64, uint64_t)

#define LOAD_CASE(dtype, type)                                                                     \
    case dtype:                                                                                    \
        return (double)((const type *)array)[index];

#define STORE_CASE(dtype, type)                                                                    \
    case dtype:                                                                                    \
        ((type *)array)[index] = (type)value;                                                      \
        break;

double load_number(evs_dtype dtype, const void *array, int64_t index) {
    switch (dtype) {
        NATIVE_TYPES(LOAD_CASE)
    case EVS_F16:
        return widen_half(((const uint16_t *)array)[index], F16_FRACTION);
    case EVS_BF16:
        return widen_half(((const uint16_t *)array)[index], BF16_FRACTION);
    default:
        fail_at(HERE, "cannot load a number of type %s", evs_dtype_name(dtype));
    }
}

void store_number(evs_dtype dtype, void *array, int64_t index, double value) {
    switch (dtype) {
        NATIVE_TYPES(STORE_CASE)
    case EVS_F16:
        ((uint16_t *)array)[index] = narrow_to_half(value, F16_FRACTION);
        break;
    case EVS_BF16:
        ((uint16_t *)array)[index] = narrow_to_half(value, BF16_FRACTION);
        break;
    default:
        fail_at(HERE, "cannot store a number of type %s", evs_dtype_name(dtype));
    }
}

double round_to(evs_dtype dtype, double value) {
    if (dtype == EVS_F16)
        return widen_half(narrow_to_half(value, F16_FRACTION), F16_FRACTION);
    if (dtype == EVS_BF16)
        return widen_half(narrow_to_half(value, BF16_FRACTION), BF16_FRACTION);
    return dtype == EVS_F32 ? (double)(float)value : value;
}

bool is_same_number(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

double epsilon_of(evs_dtype dtype) {
    if (dtype == EVS_F16 || dtype == EVS_BF16)
        return power_of_two(dtype == EVS_F16 ? -F16_FRACTION : -BF16_FRACTION);
    return dtype == EVS_F32 ? (double)FLT_EPSILON : DBL_EPSILON;
}

/* The constants here and in random_bits are those of SplitMix64. */
uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

uint64_t random_bits(uint64_t seed, int64_t index) {
    return scramble(scramble(seed) + (uint64_t)(index + 1) * UINT64_C(0x9e3779b97f4a7c15));
}

double random_number(uint64_t seed, int64_t index) {
    int64_t centred = (int64_t)(random_bits(seed, index) >> 11) - (INT64_C(1) << 52);
    return (double)centred * 0x1p-52;
}
