/* Random numbers as a whole: their statistics, their bounds, and the parameters that are refused.
 * Seeds are fixed, so a test that passes once always does. */
#include "inputs.h"

#include <math.h>

static const double STANDARD_ERRORS = 4.5;

static int64_t sample_size(void) {
    return is_quick_run() ? 1 << 14 : 1 << 20;
}

static double *uniform_sample(evs_dtype dtype, int64_t count, double low, double high) {
    evs_tensor out = new_tensor(dtype, DIMS(count));
    assert_ok(evs_uniform(test_context(), &out, low, high, 2024, 0));
    return read_values(out);
}

static double *normal_sample(evs_dtype dtype, int64_t count, double mean, double std) {
    evs_tensor out = new_tensor(dtype, DIMS(count));
    assert_ok(evs_normal(test_context(), &out, mean, std, 2024, 0));
    return read_values(out);
}

/* `moments` are the distribution's, from the 0th to the 8th; the upper ones give the errors.
 * `slack` is relative, for the rounding of narrow types. */
static void check_moments(const double *x, int64_t count, const double *moments, double slack) {
    double sums[5] = {0};
    double neighbours = 0;
    for (int64_t i = 0; i < count; i++) {
        double power = 1;
        for (int k = 1; k <= 4; k++) {
            power *= x[i];
            sums[k] += power;
        }
        neighbours += (x[i] - moments[1]) * (x[(i + 1) % count] - moments[1]);
    }
    double n = (double)count;
    for (size_t k = 1; k <= 4; k++) {
        double error = sqrt((moments[2 * k] - moments[k] * moments[k]) / n);
        assert_near(sums[k] / n, moments[k], STANDARD_ERRORS * error + slack * moments[k]);
    }
    double variance = moments[2] - moments[1] * moments[1];
    assert_near(neighbours / n / variance, 0, STANDARD_ERRORS / sqrt(n));
}

/* Kolmogorov-Smirnov at the 0.1% level, for numbers that should be uniform in [0, 1]. Counting in
 * bins spares a sort and misses at most one bin's width, which is added. */
static void check_kolmogorov_smirnov(const double *x, int64_t count, double slack) {
    enum { BINS = 1 << 16 };
    int64_t *in_bin = scratch_array(int64_t, BINS + 1);
    for (int64_t i = 0; i < count; i++) {
        expect(x[i] >= 0 && x[i] <= 1, "element %lld is out of range", (long long)i);
        in_bin[(int)(x[i] * BINS)]++;
    }
    int64_t below = 0;
    double distance = 0;
    for (int bin = 0; bin < BINS; bin++) {
        below += in_bin[bin];
        distance = fmax(distance, fabs((double)below / (double)count - (bin + 1.0) / BINS));
    }
    assert_near(distance + 1.0 / BINS, 0, 1.95 / sqrt((double)count) + slack);
}

static void check_tails(const double *x, int64_t count) {
    for (int sigmas = 2; sigmas <= 4; sigmas++) {
        double above = 0;
        double below = 0;
        for (int64_t i = 0; i < count; i++) {
            above += x[i] > sigmas;
            below += x[i] < -sigmas;
        }
        double expected = (double)count * erfc(sigmas / sqrt(2)) / 2;
        assert_near(above, expected, STANDARD_ERRORS * sqrt(expected));
        assert_near(below, expected, STANDARD_ERRORS * sqrt(expected));
    }
}

TEST(uniform_moments_and_shape) {
    const double moments[] = {1, 1. / 2, 1. / 3, 1. / 4, 1. / 5, 1. / 6, 1. / 7, 1. / 8, 1. / 9};
    const int64_t count = sample_size();
    FOR_EACH_FLOAT(dtype) {
        name_case("%s", evs_dtype_name(dtype));
        double *x = uniform_sample(dtype, count, -3, 5);
        for (int64_t i = 0; i < count; i++)
            x[i] = (x[i] + 3) / 8;
        check_moments(x, count, moments, epsilon_of(dtype) / 16);
        check_kolmogorov_smirnov(x, count, epsilon_of(dtype) / 2);
    }
}

TEST(normal_moments_shape_and_tails) {
    const double moments[] = {1, 0, 1, 0, 3, 0, 15, 0, 105};
    const int64_t count = sample_size();
    FOR_EACH_FLOAT(dtype) {
        name_case("%s", evs_dtype_name(dtype));
        double *x = normal_sample(dtype, count, 0.5, 3);
        for (int64_t i = 0; i < count; i++)
            x[i] = (x[i] - 0.5) / 3;
        check_moments(x, count, moments, epsilon_of(dtype) / 16);
        check_tails(x, count);
        for (int64_t i = 0; i < count; i++)
            x[i] = erfc(-x[i] / sqrt(2)) / 2;
        check_kolmogorov_smirnov(x, count, epsilon_of(dtype) / 4);
    }
}

enum { SMALL_SAMPLE = 10000 };

/* The numbers lie in [low, high), each near where its unit draw belongs. */
static void check_interval(evs_dtype dtype, const double *units, double low, double high) {
    name_case("%s in [%a, %a)", evs_dtype_name(dtype), low, high);
    const double *x = uniform_sample(dtype, SMALL_SAMPLE, low, high);
    double size = fmax(fmax(fabs(low), fabs(high)), smallest_normal_of(dtype));
    for (int i = 0; i < SMALL_SAMPLE; i++) {
        expect(x[i] >= low && x[i] < high, "element %d is %a", i, x[i]);
        assert_near(x[i], low * (1 - units[i]) + high * units[i], 3 * epsilon_of(dtype) * size);
    }
}

TEST(uniform_numbers_stay_in_bounds_after_rounding) {
    FOR_EACH_FLOAT(dtype) {
        const double ulp = epsilon_of(dtype);
        const double most = largest_of(dtype);
        const double tiniest = smallest_normal_of(dtype) * ulp;
        const double intervals[][2] = {{0, 1},
                                       {-1, 0},
                                       {0.1, 0.3},
                                       {-100.3, -99.1},
                                       {1, 1 + ulp},
                                       {1, 1 + 3 * ulp},
                                       {0, 3 * tiniest},
                                       {-tiniest, 0},
                                       {-most, most},
                                       {most / 2, most},
                                       {1 - ulp / 2, 1 + 2 * ulp}};
        const double *units =
            uniform_sample(dtype == EVS_F64 ? dtype : EVS_F32, SMALL_SAMPLE, 0, 1);
        for (int i = 0; i < COUNT_OF(intervals); i++)
            check_interval(dtype, units, intervals[i][0], intervals[i][1]);
        if (dtype != EVS_F64) /* bounds that round outwards */
            check_interval(dtype, units, 1 + ulp / 4, 1 + 2.75 * ulp);
    }
}

TEST(normal_numbers_at_the_extremes_of_std) {
    FOR_EACH_FLOAT(dtype) {
        name_case("%s", evs_dtype_name(dtype));
        const double *constant = normal_sample(dtype, SMALL_SAMPLE, -2.5, 0);
        const double *wide = normal_sample(dtype, SMALL_SAMPLE, 0, largest_of(dtype) / 10);
        for (int i = 0; i < SMALL_SAMPLE; i++) {
            assert_exactly(constant[i], -2.5);
            assert_true(isfinite(wide[i]));
        }
    }
}

TEST(bad_parameters_are_refused) {
    evs_context *context = test_context();
    evs_tensor out = new_filled(EVS_F16, DIMS(6), 7);
    assert_refused(evs_uniform(context, &out, 1, 1, 0, 0), "high", "low");
    assert_refused(evs_uniform(context, &out, 2, 1, 0, 0), "high", "low");
    assert_refused(evs_uniform(context, &out, 1.0001, 1.0002, 0, 0), "high", "no f16 number");
    assert_refused(evs_uniform(context, &out, NAN, 1, 0, 0), "low", "finite");
    assert_refused(evs_uniform(context, &out, 0, INFINITY, 0, 0), "high", "finite");
    assert_refused(evs_uniform(context, &out, 0, 1e5, 0, 0), "high", "f16");
    assert_refused(evs_normal(context, &out, NAN, 1, 0, 0), "mean", "finite");
    assert_refused(evs_normal(context, &out, 0, -1, 0, 0), "std", "0 or more");
    assert_refused(evs_normal(context, &out, 0, NAN, 0, 0), "std", "nan");
    assert_refused(evs_normal(context, &out, 0, 1e4, 0, 0), "std", "overflow");
    assert_refused(evs_normal(context, &out, -65000, 100, 0, 0), "std", "overflow");
    assert_all(out, 7);
}

TEST(bad_tensors_and_offsets_are_refused) {
    evs_tensor out = new_filled(EVS_F32, DIMS(6), 7);
    evs_tensor integers = new_tensor(EVS_I32, DIMS(6));
    evs_tensor broadcast = strided_view(out, 0, DIMS(6), DIMS(0));
    evs_tensor elsewhere = on_another_device(out);
    evs_status (*const generators[])(evs_context *, const evs_tensor *, double, double, uint64_t,
                                     uint64_t) = {evs_uniform, evs_normal};
    for (int i = 0; i < COUNT_OF(generators); i++) {
        name_case("generator %d", i);
        evs_context *context = test_context();
        assert_refused(generators[i](context, &out, 0, 1, 0, UINT64_MAX - 4), "offset", "2^64");
        assert_refused(generators[i](context, &integers, 0, 1, 0, 0), "out", "i32");
        assert_refused(generators[i](context, &broadcast, 0, 1, 0, 0), "out", "overlaps");
        assert_refused(generators[i](context, &elsewhere, 0, 1, 0, 0), "out", "device");
        assert_refused(generators[i](context, NULL, 0, 1, 0, 0), "out", "NULL");
        assert_refused(generators[i](NULL, &out, 0, 1, 0, 0), "context", "NULL");
    }
    assert_all(out, 7);
}
