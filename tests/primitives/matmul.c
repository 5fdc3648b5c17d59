/* evs_matmul against three plain loops. The operands are small integers, so every order of
 * summation in f32 gives the exact result, and the only rounding is the last one. */
#include "inputs.h"

#include <math.h>

typedef struct storage {
    bool column_major;
    int64_t padding; /* after each row or column, and after each matrix */
    int64_t batch;   /* 0: a single matrix */
} storage;

typedef struct product {
    evs_dtype dtype, c_dtype;
    int64_t m, n, k;
    storage a, b, c;
    evs_matmul_options options;
} product;

static product new_product(evs_dtype dtype, int64_t m, int64_t n, int64_t k) {
    product p = {.dtype = dtype,
                 .c_dtype = dtype,
                 .m = m,
                 .n = n,
                 .k = k,
                 .options = EVS_MATMUL_OPTIONS_INIT};
    p.options.alpha = -1.5;
    p.options.beta = 0.25;
    return p;
}

/* A tensor that has the given rows and columns once `transposed` is applied. */
static evs_tensor new_operand(evs_dtype dtype, int64_t rows, int64_t columns, bool transposed,
                              storage how, uint64_t seed) {
    int64_t height = transposed ? columns : rows;
    int64_t width = transposed ? rows : columns;
    int64_t leading = (how.column_major ? height : width) + how.padding;
    int64_t down = how.column_major ? 1 : leading;
    int64_t across = how.column_major ? leading : 1;
    int64_t next = leading * (how.column_major ? width : height) + how.padding;
    evs_tensor tensor =
        how.batch ? new_strided(dtype, DIMS(how.batch, height, width), DIMS(next, down, across))
                  : new_strided(dtype, DIMS(height, width), DIMS(down, across));
    int64_t count = count_elements(tensor);
    double *values = scratch_array(double, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (double)(random_bits(seed, i) % 15) - 7;
    write_values(tensor, values);
    return tensor;
}

static double inner_product(const product *p, const double *a, const double *b, int64_t row,
                            int64_t column) {
    double sum = 0;
    for (int64_t i = 0; i < p->k; i++)
        sum += a[p->options.trans_a ? i * p->m + row : row * p->k + i] *
               b[p->options.trans_b ? column * p->k + i : i * p->n + column];
    return sum;
}

static void check_product(product p) {
    scope of_case = begin_scope();
    evs_tensor a = new_operand(p.dtype, p.m, p.k, p.options.trans_a, p.a, 1);
    evs_tensor b = new_operand(p.dtype, p.k, p.n, p.options.trans_b, p.b, 2);
    evs_tensor c = new_operand(p.c_dtype, p.m, p.n, false, p.c, 3);
    const double *left = read_values(a);
    const double *right = read_values(b);
    const double *before = read_values(c);
    if (p.options.beta == 0)
        write_all(c, NAN);
    assert_ok(evs_matmul(test_context(), &a, &b, &c, &p.options));

    const double *after = read_values(c);
    for (int64_t i = 0, count = count_elements(c); i < count; i++) {
        int64_t member = i / (p.m * p.n);
        double sum =
            inner_product(&p, left + (p.a.batch ? member * p.m * p.k : 0),
                          right + (p.b.batch ? member * p.k * p.n : 0), i / p.n % p.m, i % p.n);
        double expected = round_to(c.dtype, p.options.alpha * sum + p.options.beta * before[i]);
        expect(after[i] == expected, "c[%lld] is %g, not %g", (long long)i, after[i], expected);
    }
    end_scope(of_case);
}

enum { NUM_ORIENTATIONS = 32 };

/* Each bit of `orientation` turns one thing around. */
static void check_oriented(product p, int orientation) {
    name_case("%s, %lld x %lld x %lld, orientation %d, batches %d %d %d, beta %g",
              evs_dtype_name(p.dtype), (long long)p.m, (long long)p.n, (long long)p.k, orientation,
              (int)p.a.batch, (int)p.b.batch, (int)p.c.batch, p.options.beta);
    p.options.trans_a = orientation & 1;
    p.options.trans_b = orientation & 2;
    p.a.column_major = orientation & 4;
    p.b.column_major = orientation & 8;
    p.c.column_major = orientation & 16;
    check_product(p);
}

static product padded(product p) {
    p.a.padding = 3;
    p.b.padding = 1;
    p.c.padding = 2;
    return p;
}

/* None turned, and then each of the five in some. */
static void check_some_orientations(product p) {
    check_oriented(p, 0);
    check_oriented(padded(p), 1 | 8 | 16);
    if (!is_quick_run())
        check_oriented(padded(p), 2 | 4);
}

TEST(every_type_transpose_order_and_leading_dimension) {
    FOR_EACH_FLOAT(dtype) {
        for (int orientation = 0; orientation < NUM_ORIENTATIONS;
             orientation += is_quick_run() ? 7 : 1) {
            check_oriented(new_product(dtype, 16, 24, 40), orientation);
            check_oriented(padded(new_product(dtype, 5, 19, 33)), orientation);
        }
    }
}

TEST(rows_columns_and_empty_matrices) {
    const int64_t sizes[][3] = {{1, 1, 1}, {1, 7, 5}, {7, 1, 5}, {7, 5, 1},
                                {1, 1, 9}, {0, 4, 3}, {4, 0, 3}};
    FOR_EACH_FLOAT(dtype) {
        for (int i = 0; i < COUNT_OF(sizes); i++)
            check_some_orientations(new_product(dtype, sizes[i][0], sizes[i][1], sizes[i][2]));
    }
}

TEST(batches_and_single_matrices_against_them) {
    const int64_t batches[][3] = {{3, 3, 3}, {0, 3, 3}, {3, 0, 3}, {0, 0, 2}, {1, 1, 1}};
    FOR_EACH_FLOAT(dtype) {
        for (int i = 0; i < COUNT_OF(batches); i++) {
            product p = new_product(dtype, 6, 9, 11);
            p.a.batch = batches[i][0];
            p.b.batch = batches[i][1];
            p.c.batch = batches[i][2];
            check_some_orientations(p);
        }
    }
}

/* A CPU converts halves in panels of 1024 x 1024. */
TEST(sizes_across_the_panels_of_halves) {
    const int64_t sizes[][3] = {{1025, 3, 5}, {3, 2049, 5},    {3, 5, 1024},    {5, 3, 2051},
                                {1024, 2, 3}, {1026, 2, 1025}, {2, 1027, 1025}, {1025, 1026, 2}};
    for (int i = 0; i < (is_quick_run() ? 4 : COUNT_OF(sizes)); i++) {
        product p = new_product(i % 2 ? EVS_F16 : EVS_BF16, sizes[i][0], sizes[i][1], sizes[i][2]);
        check_oriented(p, 0);
        p.dtype = p.c_dtype = i % 2 ? EVS_BF16 : EVS_F16;
        check_oriented(padded(p), 1 | 2 | (i % 2 ? 16 : 0));
    }
}

TEST(nan_in_c_is_not_read_with_beta_zero) {
    const int64_t inner[] = {0, 9, 1030};
    FOR_EACH_FLOAT(dtype) {
        for (int i = 0; i < COUNT_OF(inner); i++) {
            product p = new_product(dtype, 7, 18, inner[i]);
            p.options.beta = 0;
            check_some_orientations(p);
        }
    }
}

TEST(an_empty_inner_dimension_or_alpha_zero_scales_c) {
    FOR_EACH_FLOAT(dtype) {
        product p = new_product(dtype, 7, 18, 0);
        p.options.beta = 2;
        check_some_orientations(p);
        p.a.batch = p.c.batch = 2;
        check_some_orientations(p);
        p.k = 5;
        p.options.alpha = 0;
        check_some_orientations(p);
    }
}

TEST(operands_may_share_memory_and_interleave_with_c) {
    evs_tensor rows = VECTOR(EVS_F32, 1, 2, NAN, NAN, 3, 4, NAN, NAN);
    evs_tensor a = strided_view(rows, 0, DIMS(2, 2), DIMS(4, 1));
    evs_tensor c = strided_view(rows, 2, DIMS(2, 2), DIMS(4, 1));
    assert_ok(evs_matmul(test_context(), &a, &a, &c, NULL));
    assert_holds(rows, VECTOR(EVS_F32, 1, 2, 7, 10, 3, 4, 15, 22));
}

/* The matrices are large and aligned, so that a GPU would like to use its tensor cores. */
TEST(a_product_with_the_identity_keeps_every_bit_unless_tf32_is_allowed) {
    const int64_t size = is_quick_run() ? 64 : 256;
    FOR_EACH_FLOAT(dtype) {
        name_case("%s", evs_dtype_name(dtype));
        evs_tensor a = new_random(dtype, DIMS(size, size), 1, 1);
        evs_tensor identity = new_filled(dtype, DIMS(size, size), 0);
        write_all(strided_view(identity, 0, DIMS(size), DIMS(size + 1)), 1);
        evs_tensor c = new_tensor(dtype, DIMS(size, size));
        evs_matmul_options options = EVS_MATMUL_OPTIONS_INIT;
        options.allow_tf32 = true;
        assert_ok(evs_matmul(test_context(), &a, &identity, &c, &options));
        const double *exact = read_values(a);
        const double *found = read_values(c);
        for (int64_t i = 0; i < size * size; i++)
            assert_near(found[i], exact[i], dtype == EVS_F32 ? 0x1p-10 * fabs(exact[i]) : 0);

        write_all(c, NAN);
        assert_ok(evs_matmul(test_context(), &identity, &a, &c, NULL));
        assert_holds(c, a);
    }
}

/* The partial sums overflow f16 and need more digits than bf16 has, and then they cancel. */
TEST(halves_accumulate_in_f32) {
    enum { SIDE = 8, INNER = 8192 };
    for (evs_dtype dtype = EVS_F16; dtype <= EVS_BF16; dtype++) {
        name_case("%s", evs_dtype_name(dtype));
        evs_tensor a = new_filled(dtype, DIMS(SIDE, INNER), 15);
        evs_tensor b = new_filled(dtype, DIMS(INNER, SIDE), 17);
        const int64_t half = count_elements(b) / 2;
        write_all(slice(b, half, half), -17);
        write_all(slice(b, 0, SIDE), 18);
        evs_tensor c = new_tensor(dtype, DIMS(SIDE, SIDE));
        assert_ok(evs_matmul(test_context(), &a, &b, &c, NULL));
        assert_all(c, 15);
    }
}

TEST(halves_can_give_f32) {
    for (evs_dtype dtype = EVS_F16; dtype <= EVS_BF16; dtype++) {
        product p = new_product(dtype, 5, 7, 1100);
        p.c_dtype = EVS_F32;
        p.a.batch = p.c.batch = 2;
        check_some_orientations(padded(p));
    }
}

TEST(f64_keeps_the_digits_of_alpha_and_beta) {
    evs_tensor one = new_filled(EVS_F64, DIMS(1, 1), 1);
    evs_tensor c = new_clone(one);
    evs_matmul_options options = EVS_MATMUL_OPTIONS_INIT;
    options.alpha = 0.1;
    options.beta = 0.7;
    assert_ok(evs_matmul(test_context(), &one, &one, &c, &options));
    assert_all(c, 0.1 + 0.7);
}
