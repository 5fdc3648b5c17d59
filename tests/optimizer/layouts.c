/* Strides and alignment change no bit. The harness checks that gaps and guards stay untouched. */
#include "model.h"
#include "strides.h"

/* Noise follows the weight's memory order, so a row-major twin needs formats without any. */
static model *without_noise(model *m) {
    bool is_bf16 = m->params[0].weight.dtype == EVS_BF16;
    return with_formats(m, is_bf16 ? EVS_WEIGHTS_MASTER : EVS_WEIGHTS_AUTO, EVS_MOMENTS_F32);
}

static model *model_of(evs_tensor weight, evs_tensor grad) {
    model *m = new_model(lively_group(EVS_ADAMW));
    add_random_param(m, weight, grad);
    return without_noise(m);
}

static model *row_major_twin(const model *m) {
    model *twin = new_model(m->group);
    twin->step = m->step;
    for (int64_t p = 0; p < m->num_params; p++)
        add_param(twin, new_clone(m->params[p].weight), new_clone(m->grads[p]));
    return without_noise(twin);
}

static void assert_steps_like_row_major(model *m) {
    model *twin = row_major_twin(m);
    for (int t = 0; t < 2; t++) {
        take_step(m);
        take_step(twin);
    }
    assert_same_params(m, twin);
    for (int64_t p = 0; p < m->num_params; p++) {
        assert_holds(m->grads[p], twin->grads[p]);
        if (m->params[p].half_copy)
            assert_holds(*m->params[p].half_copy, twin->params[p].weight);
    }
}

static void lend_zeros(model *m, const char *name, evs_tensor tensor) {
    write_all(lend_state(m, m->num_params - 1, name, tensor), 0);
}

/* A quick run keeps each layout, but not each pair of them. */
static void for_each_pair_of_layouts(void (*check)(layout first, layout second, evs_dtype dtype)) {
    for (int pair = 0; pair < NUM_LAYOUTS * NUM_LAYOUTS; pair += is_quick_run() ? 6 : 1) {
        evs_dtype dtype = (evs_dtype)(EVS_F16 + (pair + pair / 4) % 4);
        name_case("layouts %d and %d, %s", pair / NUM_LAYOUTS, pair % NUM_LAYOUTS,
                  evs_dtype_name(dtype));
        scope of_case = begin_scope();
        check((layout)(pair / NUM_LAYOUTS), (layout)(pair % NUM_LAYOUTS), dtype);
        end_scope(of_case);
    }
}

#define SEVERAL_TILES DIMS(5, 37, 181)

static void check_weight_and_gradient(layout of_weight, layout of_grad, evs_dtype dtype) {
    const dims shapes[] = {DIMS(1, 2, 3), SEVERAL_TILES};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        model *m = model_of(new_laid_out(dtype, shapes[i], of_weight),
                            new_laid_out(dtype, shapes[i], of_grad));
        m->step.zero_grads = i == 1;
        assert_steps_like_row_major(m);
    }
}

TEST(a_weight_and_its_gradient_in_any_layouts) {
    for_each_pair_of_layouts(check_weight_and_gradient);
}

static void check_state_and_outputs(layout of_weight, layout of_others, evs_dtype dtype) {
    dims shape = DIMS(3, 5, 19);
    evs_dtype moment_type = dtype == EVS_F64 ? EVS_F64 : EVS_F32;
    model *m =
        model_of(new_laid_out(dtype, shape, of_weight), new_laid_out(dtype, shape, of_weight));
    lend_zeros(m, "exp_avg", new_laid_out(moment_type, shape, of_others));
    evs_tensor output = add_output(m, 0, "weight", new_laid_out(dtype, shape, of_others));
    evs_tensor copy =
        add_copy(m, 0, new_laid_out(dtype == EVS_BF16 ? EVS_BF16 : EVS_F16, shape, of_others));
    model *twin = row_major_twin(m);
    take_step(m);
    take_step(twin);
    assert_holds(state_of(m, 0, "exp_avg"), state_of(twin, 0, "exp_avg"));
    assert_holds(output, twin->params[0].weight);
    assert_holds(copy, twin->params[0].weight);
}

TEST(state_outputs_and_copy_in_any_layout) {
    for_each_pair_of_layouts(check_state_and_outputs);
}

static void check_norm(layout of_weight, layout of_grad, evs_dtype dtype) {
    const layout grad_layouts[] = {of_grad, of_weight};
    model *models[2];
    for (int i = 0; i < 2; i++) {
        models[i] = model_of(new_laid_out(dtype, SEVERAL_TILES, of_weight),
                             new_laid_out(dtype, SEVERAL_TILES, grad_layouts[i]));
        models[i]->step.max_grad_norm = 1;
        take_step(models[i]);
    }
    assert_holds(state_of(models[0], WHOLE, "sum_squares"),
                 state_of(models[1], WHOLE, "sum_squares"));
    assert_same_params(models[0], models[1]);
}

TEST(the_norm_does_not_depend_on_the_layout_of_the_gradient) {
    for_each_pair_of_layouts(check_norm);
}

TEST(owned_state_has_the_memory_order_of_the_weight) {
    evs_tensor weight = new_laid_out(EVS_F32, DIMS(3, 5, 7), CHANNELS_LAST);
    evs_tensor moment = state_of(model_of(weight, new_clone(weight)), 0, "exp_avg");
    assert_int_equal(moment.ndim, 3);
    assert_memory_equal(moment.shape, weight.shape, 3 * sizeof(int64_t));
    assert_memory_equal(moment.strides, weight.strides, 3 * sizeof(int64_t));
}

TEST(no_dimensions_eight_dimensions_and_dimensions_of_one) {
    dims eight = DIMS(2, 3, 2, 2, 3, 2, 2, 3);
    model *m = model_of(new_tensor(EVS_F32, NO_DIMS), new_tensor(EVS_F32, NO_DIMS));
    add_random_param(m, new_tensor(EVS_F32, eight),
                     new_strided(EVS_F32, eight, DIMS(1, 2, 6, 12, 24, 72, 144, 288)));
    add_random_param(m, new_strided(EVS_F32, DIMS(1, 40, 1), DIMS(0, 1, -999)),
                     new_strided(EVS_F32, DIMS(1, 40, 1), DIMS(7, 1, 0)));
    assert_steps_like_row_major(m);
}

TEST(a_broadcast_gradient) {
    const dims strides[] = {DIMS(0, 0), DIMS(0, 1), DIMS(1, 0), DIMS(1, 1)};
    dims shape = DIMS(131, 133);
    for (int i = 0; i < COUNT_OF(strides); i++) {
        name_case("strides %d", i);
        model *m = model_of(new_tensor(EVS_F32, shape), new_strided(EVS_F32, shape, strides[i]));
        m->step.max_grad_norm = 1;
        assert_steps_like_row_major(m);
    }
}

TEST(two_parameters_may_read_one_gradient) {
    model *m = model_of(new_tensor(EVS_F32, DIMS(50)), new_tensor(EVS_F32, DIMS(50)));
    add_random_param(m, new_tensor(EVS_F32, DIMS(50)), m->grads[0]);
    assert_steps_like_row_major(m);
}

TEST(tensors_may_interleave_element_by_element) {
    enum { COUNT = 1000, WAYS = 4 };
    evs_tensor buffer = new_tensor(EVS_F32, DIMS(COUNT, WAYS));
    evs_tensor lanes[WAYS];
    for (int i = 0; i < WAYS; i++)
        lanes[i] = strided_view(buffer, i, DIMS(COUNT), DIMS(WAYS));
    model *m = model_of(lanes[0], lanes[1]);
    lend_zeros(m, "exp_avg", lanes[2]);
    lend_zeros(m, "exp_avg_sq", lanes[3]);
    m->step.zero_grads = true;
    assert_steps_like_row_major(m);
}

TEST(parameters_may_be_column_blocks_of_one_matrix) {
    enum { ROWS = 20, BLOCK = 11, COLUMNS = 3 * BLOCK };
    evs_tensor weights = new_tensor(EVS_F32, DIMS(ROWS, COLUMNS));
    evs_tensor grads = new_clone(weights);
    model *m = new_model(lively_group(EVS_ADAMW));
    for (int first = 0; first < COLUMNS; first += BLOCK)
        add_random_param(m, strided_view(weights, first, DIMS(ROWS, BLOCK), DIMS(COLUMNS, 1)),
                         strided_view(grads, first, DIMS(ROWS, BLOCK), DIMS(COLUMNS, 1)));
    m->step.zero_grads = true;
    assert_steps_like_row_major(m);
}

/* Offsets run from 1 to 7. With no spread, all tensors of a parameter have the same one. */
static void check_misaligned(evs_dtype dtype, int offset, int spread) {
    evs_dtype moment_type = dtype == EVS_F64 ? EVS_F64 : EVS_F32;
    int offsets[5];
    for (int i = 0; i < COUNT_OF(offsets); i++)
        offsets[i] = 1 + (offset - 1 + i * spread) % 7;
    model *m = new_model(lively_group(EVS_ADAMW));
    m->step.max_grad_norm = 1;
    m->step.zero_grads = offset % 2;
    for (int64_t length = 1; length <= 66; length += is_quick_run() ? 13 : 1) {
        int64_t count = length <= 65 ? length : TILE + 9;
        add_random_param(m, new_misaligned(dtype, count, offsets[0]),
                         new_misaligned(dtype, count, offsets[1]));
        lend_zeros(m, "exp_avg", new_misaligned(moment_type, count, offsets[2]));
        lend_zeros(m, "exp_avg_sq", new_misaligned(moment_type, count, offsets[3]));
        if (dtype == EVS_F32 && spread)
            add_copy(m, m->num_params - 1, new_misaligned(EVS_F16, count, offsets[4]));
    }
    assert_steps_like_row_major(without_noise(m));
}

TEST(any_alignment_and_length_gives_the_bits_of_aligned_data) {
    for (evs_dtype dtype = EVS_BF16; dtype <= EVS_F64; dtype++) {
        for (int offset = 1; offset <= (is_quick_run() ? 1 : 7); offset++) {
            for (int spread = 0; spread <= 1; spread++) {
                name_case("%s, offset %d, spread %d", evs_dtype_name(dtype), offset, spread);
                scope of_case = begin_scope();
                check_misaligned(dtype, offset, spread);
                end_scope(of_case);
            }
        }
    }
}

TEST(a_gradient_may_change_type_layout_and_alignment_between_steps) {
    model *m = model_of(new_tensor(EVS_F32, SEVERAL_TILES), new_tensor(EVS_F32, SEVERAL_TILES));
    m->step.max_grad_norm = 1;
    model *twin = row_major_twin(m);
    evs_tensor shifted = new_tensor(EVS_F32, SEVERAL_TILES);
    shifted.data = new_misaligned(EVS_F32, count_elements(shifted), 1).data;
    const evs_tensor grads[] = {m->grads[0],
                                shifted,
                                new_tensor(EVS_F16, SEVERAL_TILES),
                                new_tensor(EVS_BF16, SEVERAL_TILES),
                                new_laid_out(EVS_BF16, SEVERAL_TILES, TRANSPOSED),
                                new_laid_out(EVS_BF16, SEVERAL_TILES, REVERSED),
                                new_laid_out(EVS_F32, SEVERAL_TILES, COLUMN_SLICE),
                                m->grads[0]};
    for (int i = 0; i < COUNT_OF(grads); i++) {
        name_case("gradient %d", i);
        bind_grad(m, 0, grads[i]);
        train(m, 1);
        write_values(twin->grads[0], read_values(grads[i]));
        take_step(twin);
        assert_same_params(m, twin);
    }
}

/* A GPU takes whole bands of 32 rows as squares, and the rows after them as usual. */
TEST(a_transposed_matrix_of_gradients_gives_the_bits_of_a_dense_one) {
    const dims shapes[] = {DIMS(64, 96), DIMS(77, 64), DIMS(32, 32), DIMS(40, 1056)};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        name_case("shape %d", i);
        model *dense = new_model(lively_group(EVS_ADAMW));
        model *crossed = new_model(dense->group);
        add_random_param(dense, new_tensor(EVS_F32, shapes[i]), new_tensor(EVS_F32, shapes[i]));
        const int64_t pitch = dense->grads[0].shape[0] + i;
        add_param(crossed, new_clone(dense->params[0].weight),
                  new_strided(EVS_F32, shapes[i], DIMS(1, pitch)));
        for (int t = 0; t < 3; t++) {
            next_batch(dense);
            write_bytes(crossed->grads[0], read_bytes(dense->grads[0]));
            dense->step.zero_grads = crossed->step.zero_grads = t == 2;
            take_step(dense);
            take_step(crossed);
            assert_same_params(crossed, dense);
        }
        assert_all(crossed->grads[0], 0);
    }
}
