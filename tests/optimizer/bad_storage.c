/* The formats, remainders, codes and scales that an optimizer refuses. */
#include "storage.h"

#define SHAPE DIMS(4, GROUP)

static model *model_in(storage kept) {
    return stored_model(lively_group(EVS_ADAMW), kept, SHAPE);
}

TEST(a_weight_format_for_another_type_is_refused_with_the_choices) {
    const char *names[] = {"master", "stochastic", "split8", "split16"};
    for (evs_weight_format format = EVS_WEIGHTS_MASTER; format <= EVS_WEIGHTS_SPLIT16; format++) {
        for (evs_dtype dtype = EVS_F16; dtype <= EVS_F64; dtype++) {
            if (dtype == EVS_BF16 || (dtype == EVS_F16 && format == EVS_WEIGHTS_MASTER))
                continue;
            storage kept = {dtype, format, EVS_MOMENTS_AUTO};
            name_case("%s", storage_name(kept));
            model *m = model_in(kept);
            assert_refused(try_create(m), "params[0].weight_format",
                           names[format - EVS_WEIGHTS_MASTER]);
            assert_refused(try_create(m), evs_dtype_name(dtype),
                           dtype == EVS_F16 ? "takes master, nearest" : "takes nearest");
        }
    }
}

TEST(an_f64_weight_has_no_narrow_moments) {
    assert_refused(try_create(model_in((storage){EVS_F64, EVS_WEIGHTS_AUTO, EVS_MOMENTS_BF16})),
                   "params[0].moment_format: bf16", "takes f32");
    assert_refused(try_create(model_in((storage){EVS_F64, EVS_WEIGHTS_AUTO, EVS_MOMENTS_INT8})),
                   "params[0].moment_format: int8", "takes f32");
}

TEST(a_negative_row_length) {
    model *m = model_in(SPLIT8_INT8);
    m->params[0].row_length = -32;
    assert_refused(try_create(m), "params[0].row_length", "-32");
}

TEST(state_and_outputs_that_do_not_fit) {
    const struct {
        const char *name;
        evs_tensor tensor;
        const char *word;
    } cases[] = {{"remainder", new_tensor(EVS_I16, SHAPE), "i16"},
                 {"remainder", new_tensor(EVS_I8, DIMS(GROUP, 4)), "shape"},
                 {"master", new_tensor(EVS_F32, SHAPE), "unknown"},
                 {"exp_avg", new_tensor(EVS_BF16, SHAPE), "exp_avg_codes"},
                 {"max_exp_avg_sq_codes", new_tensor(EVS_U8, SHAPE), "unknown"},
                 {"exp_avg_codes", new_tensor(EVS_U8, SHAPE), "u8"},
                 {"exp_avg_sq_codes", new_tensor(EVS_I8, SHAPE), "i8"},
                 {"exp_avg_codes", new_tensor(EVS_I8, DIMS(128)), "shape"},
                 {"exp_avg_codes", new_strided(EVS_I8, SHAPE, DIMS(1, 4)), "memory order"},
                 {"exp_avg_codes", new_strided(EVS_I8, SHAPE, DIMS(64, 1)), "dense"},
                 {"exp_avg_codes", new_strided(EVS_I8, SHAPE, DIMS(-32, -1)), "dense"},
                 {"exp_avg_scales", new_tensor(EVS_F16, DIMS(4)), "f16"},
                 {"exp_avg_scales", new_tensor(EVS_I16, DIMS(5)), "have 4 scales"},
                 {"exp_avg_sq_scales", new_strided(EVS_I16, DIMS(4), DIMS(2)), "contiguous"},
                 {"exp_avg_sq_scales", new_strided(EVS_I16, DIMS(2, 2), DIMS(1, 2)), "contiguous"}};
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        name_case("%s %d", i % 2 ? "output" : "state", i / 2);
        model *m = model_in(SPLIT8_INT8);
        (i % 2 ? add_output : lend_state)(m, 0, cases[i / 2].name, cases[i / 2].tensor);
        assert_refused(try_create(m), cases[i / 2].name, cases[i / 2].word);
    }
}

TEST(codes_and_scales_have_an_output_together) {
    model *m = model_in(SPLIT8_INT8);
    add_output(m, 0, "exp_avg_codes", new_tensor(EVS_I8, SHAPE));
    assert_refused(try_create(m), "outputs[\"exp_avg_scales\"]", "missing");
    m = model_in(SPLIT8_INT8);
    add_output(m, 0, "exp_avg_sq_scales", new_tensor(EVS_I16, DIMS(4)));
    assert_refused(try_create(m), "outputs[\"exp_avg_sq_codes\"]", "missing");
}

TEST(remainders_codes_and_scales_may_not_overlap) {
    model *m = model_in(SPLIT8_INT8);
    lend_state(m, 0, "remainder", lend_state(m, 0, "exp_avg_codes", new_tensor(EVS_I8, SHAPE)));
    assert_refused(try_create(m), "remainder", "overlap");
    m = model_in(SPLIT8_INT8);
    evs_tensor scales = new_tensor(EVS_I16, DIMS(7));
    lend_state(m, 0, "exp_avg_scales", slice(scales, 0, 4));
    lend_state(m, 0, "exp_avg_sq_scales", slice(scales, 3, 4));
    assert_refused(try_create(m), "exp_avg_sq_scales", "overlap");
}

TEST(what_get_storage_refuses) {
    evs_optimizer *optimizer = optimizer_of(model_in(SPLIT8_INT8));
    evs_storage stored = {0};
    assert_refused(evs_optimizer_get_storage(NULL, 0, "weight", &stored), "optimizer", "NULL");
    assert_refused(evs_optimizer_get_storage(optimizer, 0, NULL, &stored), "name", "NULL");
    assert_refused(evs_optimizer_get_storage(optimizer, 0, "weight", NULL), "storage", "NULL");
    assert_refused(evs_optimizer_get_storage(optimizer, 1, "weight", &stored), "param", "1");
    assert_refused(evs_optimizer_get_storage(optimizer, WHOLE, "weight", &stored), "param",
                   "whole");
    const char *names[] = {"step", "remainder", "exp_avg_codes", "max_exp_avg_sq"};
    for (int i = 0; i < COUNT_OF(names); i++)
        assert_refused(evs_optimizer_get_storage(optimizer, 0, names[i], &stored), "name",
                       names[i]);
    assert_int_equal(stored.values.dtype, 0);
}
