/* Which matrices Muon sees in a weight of any shape and layout. */
#include "muon_reference.h"
#include "strides.h"

static void check_each_alone(const dims *shapes, int count, bool flatten) {
    for (int i = 0; i < count; i++) {
        for (evs_dtype dtype = EVS_F32; dtype <= EVS_F64; dtype++) {
            name_case("shape %d, %s", i, evs_dtype_name(dtype));
            scope of_case = begin_scope();
            model *m = new_muon_model();
            m->group.flatten = flatten;
            add_random_param(m, new_tensor(dtype, shapes[i]), new_tensor(dtype, shapes[i]));
            assert_muon_trains(m);
            end_scope(of_case);
        }
    }
}

/* Beyond a ratio of 1.5, the library iterates on the Gram matrix. */
TEST(square_tall_and_wide_matrices) {
    const dims shapes[] = {DIMS(16, 16), DIMS(20, 30), DIMS(20, 31), DIMS(30, 20), DIMS(31, 20),
                           DIMS(7, 129), DIMS(129, 7), DIMS(33, 35), DIMS(2, 3),   DIMS(64, 300)};
    check_each_alone(shapes, COUNT_OF(shapes), false);
}

TEST(matrices_that_a_gpu_iterates_in_f16) {
    const dims shapes[] = {DIMS(72, 200), DIMS(200, 72), DIMS(80, 80),
                           DIMS(65, 97),  DIMS(131, 67), DIMS(72, 264)};
    check_each_alone(shapes, is_quick_run() ? 1 : COUNT_OF(shapes), false);
}

TEST(single_rows_columns_and_elements) {
    const dims shapes[] = {DIMS(1, 37), DIMS(37, 1), DIMS(1, 1), DIMS(1, TILE + 3),
                           DIMS(TILE + 3, 1)};
    check_each_alone(shapes, COUNT_OF(shapes), false);
}

TEST(stacks_are_taken_matrix_by_matrix) {
    const dims shapes[] = {DIMS(4, 8, 16), DIMS(9, 5, 7),   DIMS(3, 13, 3),
                           DIMS(1, 6, 5),  DIMS(5, 1, 9),   DIMS(5, 9, 1),
                           DIMS(7, 1, 1),  DIMS(3, 65, 67), DIMS(2, 5, 3301)};
    check_each_alone(shapes, COUNT_OF(shapes), false);
}

TEST(flatten_makes_one_matrix_of_a_stack) {
    const dims shapes[] = {DIMS(9, 5, 7), DIMS(40, 2, 3), DIMS(1, 6, 5), DIMS(6, 5)};
    check_each_alone(shapes, COUNT_OF(shapes), true);
}

TEST(convolution_kernels_are_flattened) {
    const dims shapes[] = {DIMS(8, 3, 3, 3), DIMS(50, 2, 3, 3), DIMS(6, 9, 1, 1), DIMS(1, 2, 3, 3),
                           DIMS(5, 2, 1, 2, 3, 1, 2, 2)};
    check_each_alone(shapes, COUNT_OF(shapes), false);
}

/* The transposed weight lies in memory like the tall ones, but is wide and has another lr. */
TEST(one_optimizer_mixes_shapes_types_and_empty_weights) {
    const dims shapes[] = {DIMS(11, 5),   DIMS(0, 5),       DIMS(5, 11),    DIMS(3, 11, 5),
                           DIMS(5, 0),    DIMS(6, 6),       DIMS(0, 11, 5), DIMS(11, 5),
                           DIMS(2, 0, 5), DIMS(11, 5, 1, 1)};
    model *m = new_muon_model();
    for (int i = 0; i < COUNT_OF(shapes); i++)
        add_matrices(m, shapes[i]);
    add_random_param(m, new_strided(EVS_F32, DIMS(5, 11), DIMS(1, 5)),
                     new_tensor(EVS_F16, DIMS(5, 11)));
    add_random_param(m, new_tensor(EVS_F64, DIMS(11, 5)), new_tensor(EVS_BF16, DIMS(11, 5)));
    assert_muon_trains(m);
    for (int64_t p = 0; p < m->num_params; p++)
        assert_exactly(state_value(m, p, "step"), 2);
}

/* `order` holds the dimensions as digits, from the innermost on. */
static evs_tensor new_permuted(dims shape, int order) {
    dims strides = {shape.ndim, {0}};
    for (int64_t stride = 1, i = 0; i < shape.ndim; i++, order /= shape.ndim) {
        if (strides.of[order % shape.ndim])
            return (evs_tensor){0}; /* a repeated digit */
        strides.of[order % shape.ndim] = stride;
        stride *= shape.of[order % shape.ndim];
    }
    return new_strided(EVS_F32, shape, strides);
}

static void check_every_order(dims shape, bool flatten) {
    int orders = 1;
    for (int d = 0; d < shape.ndim; d++)
        orders *= shape.ndim;
    scope of_case = begin_scope();
    model *m = new_muon_model();
    m->group.flatten = flatten;
    for (int order = 0; order < orders; order++) {
        evs_tensor weight = new_permuted(shape, order);
        if (!weight.dtype)
            continue;
        add_random_param(m, weight, new_permuted(shape, order));
        add_random_param(m, new_permuted(shape, order), new_tensor(EVS_F32, shape));
    }
    assert_muon_trains(m);
    end_scope(of_case);
}

/* Among them are transposed and channels-last weights. */
TEST(dimensions_in_every_memory_order) {
    const dims shapes[] = {DIMS(12, 5),      DIMS(5, 12),       DIMS(1, 9),      DIMS(72, 112),
                           DIMS(3, 9, 4),    DIMS(1, 9, 4),     DIMS(3, 1, 4),   DIMS(3, 9, 1),
                           DIMS(7, 2, 3, 5), DIMS(40, 2, 1, 3), DIMS(1, 2, 3, 5)};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        for (int flatten = 0; flatten <= (shapes[i].ndim == 3); flatten++) {
            name_case("shape %d, flatten %d", i, flatten);
            check_every_order(shapes[i], flatten);
        }
    }
}

TEST(weight_gradient_buffer_and_copy_in_any_layouts) {
    dims shape = DIMS(3, 5, 19);
    for (int pair = 0; pair < NUM_LAYOUTS * NUM_LAYOUTS; pair += is_quick_run() ? 6 : 1) {
        layout of_weight = (layout)(pair / NUM_LAYOUTS);
        layout of_others = (layout)(pair % NUM_LAYOUTS);
        name_case("layouts %d and %d", of_weight, of_others);
        scope of_case = begin_scope();
        evs_dtype dtype = pair % 3 ? EVS_F32 : EVS_F64;
        model *m = new_muon_model();
        m->group.flatten = pair % 2;
        m->step.zero_grads = true;
        add_random_param(m, new_laid_out(dtype, shape, of_weight),
                         new_laid_out(dtype, shape, of_others));
        write_all(lend_state(m, 0, "momentum_buffer", new_laid_out(dtype, shape, of_others)), 0);
        evs_tensor copy = add_copy(m, 0, new_laid_out(EVS_BF16, shape, of_others));
        assert_muon_trains(m);
        assert_holds(copy, m->params[0].weight);
        assert_all(m->grads[0], 0);
        end_scope(of_case);
    }
}

static evs_tensor new_shifted(dims shape, int64_t offset) {
    evs_tensor tensor = new_tensor(EVS_F32, shape);
    tensor.data = new_misaligned(EVS_F32, count_elements(tensor), offset).data;
    return tensor;
}

/* A weight's own offset may cancel that of one of its matrices. */
TEST(misaligned_stacks) {
    dims shape = DIMS(9, 5, 13);
    model *m = new_muon_model();
    for (int offset = 1; offset <= 7; offset++) {
        add_random_param(m, new_shifted(shape, offset),
                         new_shifted(shape, offset % 2 ? offset : 0));
        write_all(lend_state(m, offset - 1, "momentum_buffer", new_shifted(shape, offset)), 0);
    }
    assert_muon_trains(m);
}
