/* rounded_sqrt gives the CPU's root from any that is at most a step off. */
#include <err.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

static double toward; /* where the next root strays; NaN for nowhere */

static double stray_sqrt(double x) {
    const double root = sqrt(x);
    return isnormal(root) && !isnan(toward) ? nextafter(root, toward) : root;
}

#define sqrt stray_sqrt
#include "simd/gpu/rounded_sqrt.h"
#undef sqrt

static void check(double x) {
    const double strays[] = {NAN, 0, INFINITY};
    for (int i = 0; i < 3; i++) {
        toward = strays[i];
        const double root = rounded_sqrt(x);
        if (isnan(sqrt(x)) ? !isnan(root) : root != sqrt(x) || !signbit(root) != !signbit(x))
            errx(EXIT_FAILURE, "the root of %a is %a, not %a", x, sqrt(x), root);
    }
}

/* m^2 - k, for an odd m of 54 bits that makes it a double. Its root is all but m, which lies in the
 * middle of two doubles. There is such an m for every k = 1 (mod 8). */
static double hard_case(int64_t k) {
    uint64_t m = 1;
    for (int bit = 3; bit < 55; bit++)
        m += ((m * m - (uint64_t)k) >> bit & 1) << (bit - 1);
    m = m >> 53 ? m : (UINT64_C(1) << 54) - m;
    return (double)(__extension__((__int128)m * m - k));
}

int main(void) {
    const double edges[] = {0, -0.0, -1, -DBL_TRUE_MIN, DBL_MAX, INFINITY, -INFINITY, NAN};
    for (size_t i = 0; i < sizeof edges / sizeof *edges; i++)
        check(edges[i]);
    for (int exponent = -1074; exponent < 1024; exponent++) {
        check(ldexp(1, exponent));
        check(nextafter(ldexp(1, exponent), 0));
        check(nextafter(ldexp(1, exponent), INFINITY));
        for (int64_t k = -799; k < 800; k += 8)
            check(ldexp(hard_case(k), exponent - 107));
    }
    return EXIT_SUCCESS;
}
