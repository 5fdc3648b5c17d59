/* Saving and loading: a resume is exact, and other formats and layouts convert. */
#include "primitives/inputs.h"
#include "saving.h"
#include "storage.h"
#include "support/modes.h"

#include <locale.h>
#include <math.h>
#include <string.h>

static model *matrices_in(evs_group group, storage kept, layout laid_out) {
    const dims shapes[] = {DIMS(64, 32), DIMS(3, 5), DIMS(0, 32), DIMS(1, 1)};
    model *m = new_model(group);
    m->step.max_grad_norm = 1;
    for (int i = 0; i < COUNT_OF(shapes); i++)
        add_random_param(m, new_in_layout(kept.dtype, shapes[i], laid_out),
                         new_tensor(kept.dtype, shapes[i]));
    return with_formats(m, kept.weights, kept.moments);
}

static void copy_weights(model *to, model *from) {
    for (int64_t i = 0; i < to->num_params; i++)
        write_values(to->params[i].weight, read_values(from->params[i].weight));
}

static void assert_go_on_alike(model *resumed, model *original) {
    assert_same_params(resumed, original);
    resumed->batch = original->batch;
    train(resumed, 2);
    train(original, 2);
    assert_same_params(resumed, original);
}

/* The second optimizer has only what decides the state. The file brings the rest. */
static void check_resume(storage kept) {
    for (int32_t rule = 0; rule < evs_rule_count(); rule++) {
        if (kept.moments == EVS_MOMENTS_F16 && (rule == EVS_ADAGRAD || rule == EVS_PRODIGY))
            continue;
        name_case("rule %d, %s", rule, storage_name(kept));
        evs_group group = lively_group((evs_rule)rule);
        group.seed = UINT64_MAX - 1;
        evs_group plain = EVS_GROUP_INIT((evs_rule)rule);
        group.ema_decay = rule % 3 ? 0 : 0.9;
        plain.ema_decay = group.ema_decay / 2;
        plain.momentum = group.momentum ? 0.5 : 0;
        plain.amsgrad = group.amsgrad;
        const layout laid_out = (layout)(rule % NUM_LAYOUTS);
        model *m = matrices_in(group, kept, laid_out);
        model *resumed = matrices_in(plain, kept, laid_out);
        m->params[0].id = 77;
        train(m, 3);
        train(resumed, 1);
        const bool with_weights = rule % 2;
        if (!with_weights)
            copy_weights(resumed, m);
        assert_ok(try_load(resumed, saved(m, with_weights), with_weights));
        assert_go_on_alike(resumed, m);
    }
}

TEST(a_resume_is_exact_in_every_rule_and_format) {
    for_each_storage(check_resume);
    check_resume((storage){EVS_F16, EVS_WEIGHTS_MASTER, EVS_MOMENTS_F16});
}

TEST(f64_resumes_exactly) {
    model *m = random_model(lively_group(EVS_ADAMW), EVS_F64, EVS_F64);
    model *resumed = random_model(lively_group(EVS_ADAMW), EVS_F64, EVS_F64);
    train(m, 2);
    assert_ok(try_load(resumed, saved(m, WITH_WEIGHTS), WITH_WEIGHTS));
    assert_go_on_alike(resumed, m);
}

TEST(the_loss_scale_and_the_skips_go_on) {
    model *m = plain_model();
    model *resumed = plain_model();
    evs_loss_scale *scale = add_loss_scale(m);
    scale->growth_interval = 3;
    scale->growth_factor = 8;
    add_loss_scale(resumed);
    write_value(m->grads[1], 0, INFINITY);
    take_step(m);
    train(m, 2);
    const char *path = saved(m, WITH_WEIGHTS);
    assert_ok(try_load(resumed, path, WITH_WEIGHTS));
    assert_exactly(state_value(resumed, WHOLE, "skipped_steps"), 1);
    assert_exactly(state_value(resumed, WHOLE, "grad_norm"), state_value(m, WHOLE, "grad_norm"));
    assert_go_on_alike(resumed, m);
    assert_exactly(state_value(resumed, WHOLE, "loss_scale"), 65536 / 2.0 * 8);

    model *unscaled = plain_model();
    assert_ok(try_load(unscaled, path, STATE_ALONE));
    assert_ok(try_load(resumed, saved(unscaled, STATE_ALONE), STATE_ALONE));
    assert_exactly(state_value(resumed, WHOLE, "loss_scale"), 65536 / 2.0 * 8);
}

static void check_conversion(storage to, storage from, bool with_weights) {
    scope of_case = begin_scope();
    name_case("%s from %s, weights %d", storage_name(to), storage_name(from), with_weights);
    model *m = stored_model(lively_group(EVS_ADAMW), from, DIMS(3, 64));
    model *other = stored_model(lively_group(EVS_ADAMW), to, DIMS(3, 64));
    train(m, 2);
    train(other, 1);
    if (!with_weights)
        copy_weights(other, m);
    const double *loaded = read_values(other->params[0].weight);
    assert_ok(try_load(other, saved(m, with_weights), with_weights));
    for (int i = !with_weights; i < 3; i++)
        check_stores(HERE, stored_names[i], stored_of(other, 0, stored_names[i]),
                     full_values(m, stored_names[i]), TO_NEAREST);
    /* Without the weights they stay, and get the saved extra bits that they have room for. */
    const bool has_extra = stored_of(other, 0, "weight").extra.dtype && to.dtype == from.dtype;
    const double *expected = has_extra ? full_values(m, "weight") : loaded;
    const double *found = full_values(other, "weight");
    for (int i = 0; !with_weights && i < 3 * 64; i++) {
        assert_exactly(read_value(other->params[0].weight, i), loaded[i]);
        assert_near(found[i], expected[i], has_extra ? 0x1p-15 * fabs(expected[i]) : 0);
    }
    end_scope(of_case);
}

TEST(each_format_loads_into_each_other) {
    for (int i = 0; i < NUM_STORAGES * NUM_STORAGES; i += is_quick_run() ? 37 : 5)
        check_conversion(storage_at(i / NUM_STORAGES), storage_at(i % NUM_STORAGES), i % 2);
}

TEST(f64_converts_both_ways) {
    const storage wide = {EVS_F64, EVS_WEIGHTS_AUTO, EVS_MOMENTS_AUTO};
    model *m = stored_model(lively_group(EVS_ADAMW), SPLIT8_INT8, DIMS(3, 64));
    model *between = stored_model(lively_group(EVS_ADAMW), wide, DIMS(3, 64));
    model *back = stored_model(lively_group(EVS_ADAMW), SPLIT8_INT8, DIMS(3, 64));
    train(m, 2);
    assert_ok(try_load(between, saved(m, WITH_WEIGHTS), WITH_WEIGHTS));
    assert_ok(try_load(back, saved(between, WITH_WEIGHTS), WITH_WEIGHTS));
    for (int i = 0; i < 3; i++) {
        assert_holds(state_of(between, 0, stored_names[i]),
                     new_decoded(stored_of(m, 0, stored_names[i])));
        assert_holds(new_decoded(stored_of(back, 0, stored_names[i])),
                     state_of(between, 0, stored_names[i]));
    }
}

static evs_tensor in_f32(model *m, const char *name) {
    const evs_storage stored = stored_of(m, 0, name);
    const evs_storage full = {.values = new_tensor(EVS_F32, shape_of(stored.values))};
    assert_ok(evs_convert(test_context(), &full, &stored));
    return full.values;
}

/* Gradients of one size fit into any group of codes, so new groups lose nothing. */
static void check_other_order(storage kept) {
    model *m = matrices_in(transparent_group(), kept, COLUMN_MAJOR);
    model *other = matrices_in(transparent_group(), kept, ROW_MAJOR);
    for (int i = 0; i < 64 * 32; i++)
        write_value(m->grads[0], i, 1 + i % 37);
    take_step(m);
    assert_ok(try_load(other, saved(m, WITH_WEIGHTS), WITH_WEIGHTS));
    for (int i = 0; i < 3; i++)
        assert_holds(in_f32(other, stored_names[i]), in_f32(m, stored_names[i]));
}

TEST(another_memory_order_gets_the_same_numbers) {
    for_each_storage(check_other_order);
}

static model *with_strided_state(dims shape) {
    model *m = new_model(lively_group(EVS_LION));
    add_random_param(m, new_in_layout(EVS_BF16, shape, PADDED_ROWS), new_tensor(EVS_BF16, shape));
    write_all(lend_state(m, 0, "remainder", new_in_layout(EVS_I16, shape, BACKWARDS)), 0);
    write_all(lend_state(m, 0, "exp_avg", new_in_layout(EVS_F32, shape, COLUMN_MAJOR)), 0);
    return with_formats(m, EVS_WEIGHTS_SPLIT16, EVS_MOMENTS_F32);
}

TEST(strided_state_passes_through_staging_in_chunks) {
    const dims shape = is_quick_run() ? DIMS(70, 33) : DIMS(1501, 1499); /* 3 chunks in f32 */
    model *m = with_strided_state(shape);
    model *resumed = with_strided_state(shape);
    train(m, 1);
    assert_ok(try_load(resumed, saved(m, WITH_WEIGHTS), WITH_WEIGHTS));
    assert_same_params(resumed, m);
}

TEST(offloaded_state_moves_both_ways) {
    model *models[3];
    for (int i = 0; i < 3; i++) {
        models[i] = stored_model(lively_group(EVS_ADAMW), SPLIT8_INT8, DIMS(600, 256));
        models[i]->params[0].offload = models[i]->options.unordered_copies = i == 1;
    }
    train(models[0], 2);
    train(models[1], 1);
    for (int i = 1; i < 3; i++) {
        assert_ok(try_load(models[i], saved(models[i - 1], WITH_WEIGHTS), WITH_WEIGHTS));
        models[i]->batch = models[i - 1]->batch;
        train(models[i], 1);
    }
    train(models[0], 2);
    assert_same_params(models[2], models[0]);
}

TEST(counts_of_any_type_are_kept_or_refused) {
    model *m = plain_model();
    model *narrow = plain_model();
    lend_state(m, 0, "step", new_filled(EVS_F64, NO_DIMS, 16777217));
    lend_state(m, 1, "step", new_filled(EVS_I32, DIMS(1), -5));
    lend_state(narrow, 0, "step", new_filled(EVS_I32, NO_DIMS, 0));
    lend_state(narrow, 1, "step", new_filled(EVS_F64, NO_DIMS, 9));
    assert_ok(try_load(narrow, saved(m, STATE_ALONE), STATE_ALONE));
    assert_exactly(state_value(narrow, 0, "step"), 16777217);
    assert_exactly(state_value(narrow, 1, "step"), 0);
    write_all(state_of(m, 0, "step"), 0x1p31);
    assert_refused(try_load(narrow, saved(m, STATE_ALONE), STATE_ALONE), "params[0]", "i32");
}

static model *named_pair(const char *first, const char *second) {
    model *m = new_model(lively_group(EVS_ADAMW));
    add_random_param(m, new_tensor(EVS_F32, DIMS(5)), new_tensor(EVS_F32, DIMS(5)))->name = first;
    add_random_param(m, new_tensor(EVS_F32, DIMS(5)), new_tensor(EVS_F32, DIMS(5)))->name = second;
    return m;
}

TEST(the_same_names_match_and_others_go_by_place) {
    const char *odd = "\"caf\xc3\xa9\"\n\\";
    model *m = named_pair(odd, "b");
    train(m, 1);
    const char *path = saved(m, STATE_ALONE);
    const struct {
        const char *first, *second;
        int source_of_first;
    } cases[] = {{"b", odd, 1},
                 {"module.a", "module.b", 0},
                 {"module.b", "module.\"caf\xc3\xa9\"\n\\", 1},
                 {NULL, NULL, 0},
                 {"b", "b", 0},
                 {"c", "b", 0}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        model *other = named_pair(cases[i].first, cases[i].second);
        assert_ok(try_load(other, path, STATE_ALONE));
        assert_holds(state_of(other, 0, "exp_avg"),
                     state_of(m, cases[i].source_of_first, "exp_avg"));
    }
    assert_refused(try_load(named_pair("x.b", "x.c"), path, STATE_ALONE), "\"b\"", "by place");
    assert_refused(try_load(named_pair("b", "c"), path, STATE_ALONE), "\"b\" is parameter 1",
                   "by place");
}

TEST(a_learning_rate_on_the_device_is_saved_and_stays_there) {
    model *m = plain_model();
    model *on_host = plain_model();
    m->group.lr = new_device_scalar(EVS_F32, 0.375);
    assert_ok(try_load(on_host, saved(m, STATE_ALONE), STATE_ALONE));
    assert_ok(try_load(m, saved(on_host, STATE_ALONE), STATE_ALONE));
    evs_group group = EVS_GROUP_INIT(EVS_SGD);
    assert_ok(evs_optimizer_get_group(on_host->optimizer, 0, &group));
    assert_true(group.lr.value == 0.375 && !group.lr.pointer);
    assert_ok(evs_optimizer_get_group(m->optimizer, 0, &group));
    assert_ptr_equal(group.lr.pointer, m->group.lr.pointer);
}

TEST(loaded_weights_reach_the_half_copy) {
    model *m = plain_model();
    model *resumed = plain_model();
    const evs_tensor copy = add_copy(resumed, 1, new_tensor(EVS_F16, DIMS(3, 23)));
    train(m, 1);
    assert_ok(try_load(resumed, saved(m, WITH_WEIGHTS), WITH_WEIGHTS));
    assert_holds(copy, m->params[1].weight);
}

typedef struct passage {
    evs_optimizer *from, *to;
    const char *path;
} passage;

static evs_status pass_on(void *argument) {
    const passage *p = argument;
    const evs_status status = evs_optimizer_save(p->from, p->path, NULL);
    return status == EVS_OK ? evs_optimizer_load(p->to, p->path, NULL) : status;
}

/* The locale is the environment's, so that LC_ALL can try one with a decimal comma. */
TEST_ON(ONCE, options_keep_their_bits_in_any_rounding_mode_and_locale) {
    (void)setlocale(LC_NUMERIC, "");
    for (int mode = 0; mode < NUM_ODD_MODES; mode++) {
        model *m = plain_model();
        m->group.lr.value = 0.1 + 0.2;
        m->group.eps = 1e-310;
        passage p = {optimizer_of(m), optimizer_of(plain_model()), new_path()};
        run_in_odd_modes(mode, pass_on, &p);
        evs_group group = EVS_GROUP_INIT(EVS_SGD);
        assert_ok(evs_optimizer_get_group(p.to, 0, &group));
        assert_true(group.lr.value == m->group.lr.value && group.eps == m->group.eps);
        assert_non_null(
            strstr(read_file(p.path).bytes + 8, "\"groups.0.lr\":\"0.30000000000000004\""));
    }
    (void)setlocale(LC_NUMERIC, "C");
}
