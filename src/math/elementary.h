/* Logarithm, exponential, sine and cosine as plain series on a reduced range. Every libm rounds
 * them its own way; these use IEEE operations alone. Each stops where the next term is below half
 * an ULP. */
#ifndef EVS_MATH_ELEMENTARY_H
#define EVS_MATH_ELEMENTARY_H

#include "simd/simd.h"

/* For a positive normal x = 2^e m, with m between sqrt(1/2) and sqrt(2):
 * ln x = e ln 2 + 2 (s + s^3/3 + s^5/5 + ...), where s = (m - 1) / (m + 1). */
EVS_INLINE vreal vlog(vreal x) {
    const int terms = EVS_REAL_BITS == 32 ? 5 : 11;
    const real_bits exponent_one = (real_bits)1 << (REAL_DIGITS - 1);
    const real_bits one = vbits_of(vsplat(1))[0];
    const real_bits least = vbits_of(vsplat((real)0.70710678118654752))[0];
    const vbits shifted = vbits_of(x) + (one - least);
    const vreal e = vreal_of(shifted >> (REAL_DIGITS - 1)) - (real)(one >> (REAL_DIGITS - 1));
    const vreal m = vfrom_bits((shifted & (exponent_one - 1)) + least);

    const vreal s = (m - (real)1) / (m + (real)1);
    vreal series = vsplat((real)(2.0 / (2 * terms - 1)));
    EVS_UNROLL
    for (int k = terms - 2; k >= 0; k--)
        series = vfma(series, s * s, vsplat((real)(2.0 / (2 * k + 1))));
    return vfma(e, vsplat((real)0.69314718055994531), s * series);
}

/* The same for one f64 number, in a source of either precision. */
EVS_INLINE double portable_log(double x) {
    const uint64_t least = f64_bits(0.70710678118654752);
    const uint64_t shifted = f64_bits(x) + (f64_bits(1) - least);
    const double m = f64_from_bits(shifted % ((uint64_t)1 << 52) + least);
    const double s = (m - 1) / (m + 1);
    double series = 0;
    EVS_UNROLL
    for (int k = 10; k >= 0; k--)
        series = fma(series, s * s, 2.0 / (2 * k + 1));
    return fma((double)(shifted >> 52) - 1023, 0.69314718055994531, s * series);
}

/* For x <= 700: 2^e (1 + r + r^2/2! + ...), where x = e ln 2 + r. Below 2^-1010 it gives 0. */
EVS_INLINE double portable_exp(double x) {
    if (!(x > -700))
        return 0;
    const double e = floor(x * 1.4426950408889634 + 0.5);
    const double r = fma(e, -2.3190468138462996e-17, fma(e, -0.69314718055994531, x));
    double series = 1;
    EVS_UNROLL
    for (int k = 14; k >= 1; k--)
        series = fma(series * (1.0 / k), r, 1.0);
    return series * f64_from_bits((uint64_t)(e + 1023) << 52);
}

/* For x >= 0. It stays finite. */
EVS_INLINE double portable_pow(double x, double y) {
    return y == 0 ? 1 : x >= DBL_MIN ? portable_exp(fmin(y * portable_log(x), 700.0)) : 0;
}

EVS_INLINE real inverse_factorial(int n) {
    double factorial = 1;
    EVS_UNROLL
    for (int k = 2; k <= 17; k++)
        factorial *= k <= n ? k : 1;
    return (real)(1 / factorial);
}

/* 1/first! - x^2/(first + 2)! + x^4/(first + 4)! - ..., for |x| <= pi/4. */
EVS_INLINE vreal alternating_series(vreal x, int first) {
    const int terms = EVS_REAL_BITS == 32 ? 5 : 9;
    vreal series = vsplat(inverse_factorial(first + 2 * (terms - 1)));
    EVS_UNROLL
    for (int k = terms - 2; k >= 0; k--)
        series = vfma(series, -(x * x), vsplat(inverse_factorial(first + 2 * k)));
    return series;
}

/* The point of the unit circle at the angle 2 pi turn / 2^EVS_REAL_BITS - pi/4. The top two bits
 * are the quadrant, so there is no range to reduce. */
EVS_INLINE void vcircle(vbits turn, vreal *cosine, vreal *sine) {
    const real quarter_pi = (real)0.78539816339744831;
    const real_bits quadrant = REAL_SIGN >> 1;
    const vreal x = vfma(vreal_of(turn & (quadrant - 1)), vsplat(2 * quarter_pi / (real)quadrant),
                         vsplat(-quarter_pi));
    const vreal c = alternating_series(x, 0);
    const vreal s = x * alternating_series(x, 1);
    const vmask odd = (turn & quadrant) == quadrant;
    const vbits opposite = turn & REAL_SIGN;
    *cosine = vfrom_bits(vbits_of(vselect(odd, -s, c)) ^ opposite);
    *sine = vfrom_bits(vbits_of(vselect(odd, c, s)) ^ opposite);
}

#endif
