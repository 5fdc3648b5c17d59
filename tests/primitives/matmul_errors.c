/* What evs_matmul refuses, and a BLAS that is missing or wrong. */
#include "inputs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct call {
    evs_tensor a, b, c;
    evs_matmul_options options;
} call;

enum { UNTOUCHED = 7, PRODUCT = 24 };

static call good_call(void) {
    return (call){new_filled(EVS_F32, DIMS(2, 4), 2), new_filled(EVS_F32, DIMS(4, 3), 3),
                  new_filled(EVS_F32, DIMS(2, 3), UNTOUCHED), EVS_MATMUL_OPTIONS_INIT};
}

static evs_status try_call(call made) {
    return evs_matmul(test_context(), &made.a, &made.b, &made.c, &made.options);
}

/* The call `good` is refused once one of its fields is changed, and writes nothing. */
#define assert_refused_with(field, value, argument, word)                                          \
    do {                                                                                           \
        call changed = good;                                                                       \
        changed.field = value;                                                                     \
        assert_refused(try_call(changed), argument, word);                                         \
        assert_all(good.c, UNTOUCHED);                                                             \
    } while (0)

TEST(wrong_ranks_and_sizes) {
    call good = good_call();
    assert_refused_with(a, slice(good.a, 0, 4), "a:", "rank");
    assert_refused_with(b, new_tensor(EVS_F32, DIMS(1, 1, 4, 3)), "b:", "rank");
    assert_refused_with(c.ndim, 0, "c:", "rank");
    assert_refused_with(b.shape[0], 3, "b:", "inner");
    assert_refused_with(options.trans_a, true, "op(a)", "inner");
    assert_refused_with(options.trans_b, true, "op(b)", "inner");
    assert_refused_with(c.shape[0], 1, "c:", "shape");
    assert_refused_with(c.shape[1], 2, "c:", "shape");
    assert_refused_with(a, new_tensor(EVS_F32, DIMS(5, 2, 4)), "a:", "batch");
    good.c = new_filled(EVS_F32, DIMS(5, 2, 3), UNTOUCHED);
    assert_refused_with(a, new_tensor(EVS_F32, DIMS(4, 2, 4)), "a:", "batch");
    assert_refused_with(b, new_tensor(EVS_F32, DIMS(6, 4, 3)), "b:", "batch");
}

TEST(wrong_types_and_devices) {
    call good = good_call();
    assert_refused_with(a.dtype, EVS_I32, "a:", "i32");
    assert_refused_with(a, new_tensor(EVS_COMPLEX64, DIMS(2, 4)), "a:", "complex64");
    assert_refused_with(b.dtype, EVS_BF16, "b:", "bf16");
    assert_refused_with(c.dtype, EVS_F16, "c:", "f16");
    assert_refused_with(a, on_another_device(good.a), "a:", "device");
    assert_refused_with(b, on_another_device(good.b), "b:", "device");
    assert_refused_with(c, on_another_device(good.c), "c:", "device");
}

TEST(strides_that_no_blas_takes_and_overlaps) {
    call good = good_call();
    assert_refused_with(a, new_in_layout(EVS_F32, DIMS(2, 4), EVERY_OTHER), "a:", "strides");
    assert_refused_with(b, new_in_layout(EVS_F32, DIMS(4, 3), BACKWARDS), "b:", "strides");
    assert_refused_with(c.strides[0], 2, "c:", "strides");
    assert_refused_with(a.strides[0], INT64_C(1) << 31, "a:", "limit");
    assert_refused_with(c, strided_view(good.c, 0, DIMS(2, 2, 3), DIMS(0, 3, 1)), "c:", "itself");
    assert_refused_with(c.data, good.a.data, "c:", "overlaps a");
    assert_refused_with(c.data, (float *)good.b.data + 11, "c:", "overlaps b");
    assert_all(good.a, 2);
    assert_all(good.b, 3);
}

TEST(bad_options_and_null_pointers) {
    call good = good_call();
    assert_refused_with(options.struct_size, 0, "options.struct_size", "EVS_MATMUL_OPTIONS_INIT");
    assert_refused_with(options.alpha, NAN, "alpha", "finite");
    assert_refused_with(options.beta, 1e39, "beta", "finite");
    assert_refused_with(b.data, NULL, "b:", "NULL");
    assert_refused(evs_matmul(NULL, &good.a, &good.b, &good.c, NULL), "context", "NULL");
    assert_refused(evs_matmul(test_context(), NULL, &good.b, &good.c, NULL), "a:", "NULL");
    assert_refused(evs_matmul(test_context(), &good.a, NULL, &good.c, NULL), "b:", "NULL");
    assert_refused(evs_matmul(test_context(), &good.a, &good.b, NULL, NULL), "c:", "NULL");
    assert_refused(evs_blas_name(test_context(), NULL), "name", "NULL");
}

static const char BLAS_VARIABLE[] = "EVENSTEP_BLAS";
static const char MISSING_BLAS[] = "libevenstep-test-missing.so";

static void restore_blas(void *earlier) {
    assert_int_equal(earlier ? setenv(BLAS_VARIABLE, earlier, 1) : unsetenv(BLAS_VARIABLE), 0);
    free(earlier);
}

/* Until the scope ends. */
static void choose_blas(const char *library) {
    const char *earlier = getenv(BLAS_VARIABLE);
    defer(restore_blas, earlier ? strdup(earlier) : NULL);
    assert_int_equal(setenv(BLAS_VARIABLE, library, 1), 0);
}

static void assert_multiplies(void) {
    call good = good_call();
    assert_ok(try_call(good));
    assert_all(good.c, PRODUCT);
}

static void assert_the_other_primitives_work(void) {
    evs_tensor x = new_tensor(EVS_F32, DIMS(4));
    evs_compare_report report = EVS_COMPARE_REPORT_INIT;
    assert_ok(evs_uniform(test_context(), &x, 0, 1, 0, 0));
    assert_ok(evs_normal(test_context(), &x, 0, 1, 0, 0));
    assert_ok(evs_fill(test_context(), &x, 3));
    assert_exactly(norm_of(&x, 1), 6);
    assert_ok(evs_compare(test_context(), &x, &x, NULL, &report));
    assert_true(report.ok);
}

TEST_ON(CPUS, a_missing_or_wrong_blas_says_what_to_install_and_stops_nothing_else) {
    const char *const libraries[] = {MISSING_BLAS, "libm.so.6"};
    for (int i = 0; i < COUNT_OF(libraries); i++) {
        name_case("%s", libraries[i]);
        scope of_choice = begin_scope();
        choose_blas(libraries[i]);
        call good = good_call();
        const char *name = NULL;
        assert_fails(try_call(good), EVS_UNAVAILABLE, libraries[i], "install OpenBLAS");
        assert_fails(evs_blas_name(test_context(), &name), EVS_UNAVAILABLE, BLAS_VARIABLE, "CBLAS");
        assert_all(good.c, UNTOUCHED);
        assert_the_other_primitives_work();
        end_scope(of_choice);
    }
    assert_multiplies(); /* the context does not remember a failure */
}

TEST_ON(CPUS, a_context_keeps_the_blas_that_it_has_loaded) {
    assert_multiplies();
    choose_blas(MISSING_BLAS);
    assert_multiplies();
    const char *name = NULL;
    assert_fails(evs_blas_name(new_context(target_options()), &name), EVS_UNAVAILABLE,
                 BLAS_VARIABLE, MISSING_BLAS);
}

TEST_ON(ONCE, another_cblas_can_be_named) {
    choose_blas("libblas.so.3");
    const char *name = NULL;
    if (evs_blas_name(test_context(), &name) == EVS_UNAVAILABLE)
        skip();
    assert_multiplies();
}

TEST(the_default_blas_is_described_and_a_gpu_ignores_the_variable) {
    bool on_cpu = test_device().type == EVS_CPU;
    choose_blas(on_cpu ? "" : MISSING_BLAS);
    const char *name = "";
    assert_ok(evs_blas_name(test_context(), &name));
    const char *vendors = evs_gpu_type() == EVS_HIP ? "hipBLAS" : "cuBLAS";
    expect(strstr(name, on_cpu ? "OpenBLAS" : vendors), "the BLAS is \"%s\"", name);
}
