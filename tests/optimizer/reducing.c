/* The rules with a reduce pass: on tensors of every kind of shape, and over shards. */
#include "reference.h"
#include "storage.h"
#include "strides.h"

#include <math.h>

/* Several bands and strips with ragged ends, rows that aren't whole vectors, stacks, kernels of a
 * convolution, single lines, and nothing. */
static const dims shapes[] = {
    {2, {70, 1056}}, {2, {33, 1027}}, {3, {3, 40, 32}}, {4, {5, 32, 3, 3}}, {4, {7, 3, 1, 1}},
    {2, {1, 64}},    {2, {300, 1}},   {1, {TILE + 5}},  {0, {0}},           {2, {0, 32}}};

static void for_each_reducing(void (*check)(evs_group group)) {
    for (int variant = NUM_ELEMENTWISE_VARIANTS; variant < NUM_NARROW_VARIANTS;
         variant += is_quick_run() ? 4 : 1) {
        name_case("%s", variant_name(variant));
        scope of_case = begin_scope();
        check(variant_group(variant));
        end_scope(of_case);
    }
}

static model *of_every_shape(evs_group group, storage kept) {
    model *m = new_model(group);
    for (int i = 0; i < COUNT_OF(shapes); i++)
        add_random_param(m, new_tensor(kept.dtype, shapes[i]), new_tensor(kept.dtype, shapes[i]));
    return with_formats(m, kept.weights, kept.moments);
}

static void follow(model *m, int steps) {
    reference ref = new_reference(m);
    for (int t = 0; t < steps; t++) {
        train(m, 1);
        follow_step(&ref);
    }
    assert_follows(&ref);
}

static void check_shapes(evs_group group) {
    model *m = of_every_shape(group, ALL_F32);
    m->step.max_grad_norm = 30;
    follow(m, 4);
    follow(of_every_shape(group, (storage){EVS_F64, 0, 0}), 4);
}

TEST(every_shape_follows_the_reference) {
    for_each_reducing(check_shapes);
}

/* Large enough for taller bands. */
TEST(recorded_hash_of_a_large_matrix) {
    if (is_quick_run())
        skip();
    model *m = new_model(lively_group(EVS_ADAFACTOR));
    add_random_param(m, new_tensor(EVS_F32, DIMS(4200, 1040)),
                     new_tensor(EVS_F32, DIMS(4200, 1040)));
    follow(m, 1);
    name_case("reduce: a large matrix");
    assert_recorded_hash(hash_params(m));
}

TEST(recorded_hashes_of_every_shape) {
    const storage kept[] = {ALL_F32,
                            STOCHASTIC_BF16,
                            SPLIT8_INT8,
                            {EVS_BF16, EVS_WEIGHTS_STOCHASTIC, EVS_MOMENTS_INT8},
                            {EVS_F16, EVS_WEIGHTS_MASTER, EVS_MOMENTS_F32},
                            {EVS_F64, EVS_WEIGHTS_NEAREST, EVS_MOMENTS_F32}};
    for (int variant = NUM_PLAIN_VARIANTS; variant < NUM_NARROW_VARIANTS;
         variant += is_quick_run() ? 9 : 1) {
        uint64_t hash = 0;
        for (int i = 0; i < COUNT_OF(kept); i++) {
            scope of_case = begin_scope();
            model *m = of_every_shape(variant_group(variant), kept[i]);
            m->context = context_with_threads(3);
            train(m, 2);
            hash = scramble(hash) ^ hash_params(m);
            end_scope(of_case);
        }
        name_case("every shape: %s", variant_name(variant));
        assert_recorded_hash(hash);
    }
}

/* Adafactor numbers its elements row by row, however they lie. */
static void check_layouts(evs_group group) {
    const dims shape = DIMS(2, 40, 48);
    const bool has_lines = group.rule == EVS_ADAFACTOR || group.rule == EVS_TRANSFORMERS_ADAFACTOR;
    model *twin = stored_model(group, ALL_F32, shape);
    train(twin, 2);
    for (layout kind = TRANSPOSED; kind < NUM_LAYOUTS; kind++) {
        model *m = new_model(group);
        add_random_param(m, new_laid_out(EVS_F32, shape, has_lines ? kind : ROW_MAJOR),
                         new_laid_out(EVS_F32, shape, kind));
        train(m, 2);
        assert_same_params(m, twin);
    }
}

TEST(the_layout_of_a_gradient_changes_no_bit_nor_does_that_of_adafactors_weight) {
    for_each_reducing(check_layouts);
}

static void check_skip(evs_group group) {
    model *m = of_every_shape(group, STOCHASTIC_BF16);
    model *twin = of_every_shape(group, STOCHASTIC_BF16);
    m->step.skip_nonfinite = true;
    train(m, 2);
    write_value(m->grads[1], 7, NAN);
    assert_step_skips(m);
    train(m, 1);
    train(twin, 3);
    assert_same_params(m, twin);
}

TEST(a_skipped_step_changes_nothing) {
    for_each_reducing(check_skip);
}

enum { ROWS = 37, COLUMNS = 50, COLUMN_CUT = 16, SHARDS = 4 };

/* Shard s has part s / 2 of the rows, and part s % 2 of the columns. */
typedef struct grid {
    model *shards[SHARDS];
    evs_tensor sums[EVS_GAPS][SHARDS];
} grid;

static evs_tensor part_of(evs_tensor whole, int s, int64_t row_cut) {
    const int64_t first = (s / 2 ? row_cut * COLUMNS : 0) + (s % 2 ? COLUMN_CUT : 0);
    return strided_view(
        whole, first,
        DIMS(s / 2 ? ROWS - row_cut : row_cut, s % 2 ? COLUMNS - COLUMN_CUT : COLUMN_CUT),
        DIMS(COLUMNS, 1));
}

static void cut_up(grid *g, const model *whole, evs_tensor weight, int64_t row_cut) {
    for (int s = 0; s < SHARDS; s++) {
        model *m = g->shards[s] = new_model(whole->group);
        evs_param *param =
            add_param(m, part_of(weight, s, row_cut), part_of(whole->grads[0], s, row_cut));
        evs_param_info info = EVS_PARAM_INFO_INIT;
        assert_ok(evs_describe_param(&m->group, param, &info));
        for (int gap = 0; gap < EVS_GAPS; gap++) {
            g->sums[gap][s] = new_filled(EVS_F64, DIMS(info.sums[gap]), 0);
            param->sums[gap] = info.sums[gap] ? &g->sums[gap][s] : NULL;
        }
        m->step.share_sums = true;
    }
}

/* Among `count` tensors that lie `stride` apart. */
static void all_reduce(const evs_tensor *tensors, int64_t count, int64_t stride) {
    double *total = read_values(tensors[0]);
    for (int64_t s = 1; s < count; s++) {
        const double *more = read_values(tensors[s * stride]);
        for (int64_t i = 0; i < count_elements(tensors[0]); i++)
            total[i] += more[i];
    }
    for (int64_t s = 0; s < count; s++)
        write_values(tensors[s * stride], total);
}

static void add_up_total(const grid *g, const char *name) {
    evs_tensor totals[SHARDS];
    for (int s = 0; s < SHARDS && has_state(g->shards[s], WHOLE, name); s++) {
        totals[s] = state_of(g->shards[s], WHOLE, name);
        if (s == SHARDS - 1)
            all_reduce(totals, SHARDS, 1);
    }
}

static void resume_all(const grid *g) {
    for (int s = 0; s < SHARDS; s++)
        assert_ok(evs_optimizer_continue(g->shards[s]->optimizer));
}

static void step_together(const grid *g) {
    for (int s = 0; s < SHARDS; s++)
        take_step(g->shards[s]);
    all_reduce(g->sums[EVS_GAP_ROWS], 2, 1);
    all_reduce(g->sums[EVS_GAP_ROWS] + 2, 2, 1);
    resume_all(g);
    all_reduce(g->sums[EVS_GAP_COLUMNS], 2, 2);
    all_reduce(g->sums[EVS_GAP_COLUMNS] + 1, 2, 2);
    resume_all(g);
    all_reduce(g->sums[EVS_GAP_TENSOR], SHARDS, 1);
    add_up_total(g, "d_progress");
    add_up_total(g, "d_denom");
    resume_all(g);
}

/* The second cut leaves two shards empty. */
static void check_shards(evs_group group) {
    for (int64_t row_cut = 5; row_cut <= ROWS; row_cut += ROWS - 5) {
        model *whole = stored_model(group, (storage){EVS_F64, 0, 0}, DIMS(ROWS, COLUMNS));
        const evs_tensor weight = new_clone(whole->params[0].weight);
        grid g;
        cut_up(&g, whole, weight, row_cut);
        for (int t = 0; t < 4; t++) {
            train(whole, 1);
            step_together(&g);
        }
        const double *expected = read_values(whole->params[0].weight);
        const double *found = read_values(weight);
        for (int i = 0; i < ROWS * COLUMNS; i++)
            assert_near(found[i], expected[i], 1e-14);
    }
}

TEST(shards_that_share_their_sums_follow_the_whole) {
    for_each_reducing(check_shards);
}

TEST(a_step_that_waits_for_sums_refuses_other_calls) {
    model *m = random_model(lively_group(EVS_LAMB), EVS_F32, EVS_F32);
    model *twin = random_model(m->group, EVS_F32, EVS_F32);
    m->step.share_sums = true;
    take_step(m);
    for (int gap = 0; gap < EVS_GAPS; gap++) {
        assert_refused(try_step(m), "optimizer", "continue");
        assert_refused(evs_optimizer_set_grad(m->optimizer, 0, NULL), "optimizer", "continue");
        assert_refused(evs_optimizer_set_group(m->optimizer, 0, &m->group), "optimizer",
                       "continue");
        assert_ok(evs_optimizer_continue(m->optimizer));
    }
    assert_ok(evs_optimizer_continue(m->optimizer));
    take_step(twin);
    assert_same_params(m, twin);
}

TEST(a_shard_must_bring_the_sums_that_its_rule_takes) {
    model *m = stored_model(lively_group(EVS_LAMB), ALL_F32, DIMS(4, 8));
    evs_tensor sums = new_tensor(EVS_F64, DIMS(4));
    m->params[0].offset = 32;
    assert_refused(try_create(m), "sums[EVS_GAP_TENSOR]", "shard");
    m->params[0].sums[EVS_GAP_TENSOR] = &sums;
    assert_refused(try_create(m), "sums[EVS_GAP_TENSOR]", "5 numbers");
    sums = new_tensor(EVS_F64, DIMS(5));
    m->params[0].sums[EVS_GAP_ROWS] = &sums;
    assert_refused(try_create(m), "sums[EVS_GAP_ROWS]", "no such sums");
    m->params[0].sums[EVS_GAP_ROWS] = NULL;
    assert_refused(try_step(m), "share_sums", "params[0]");
}

TEST(what_the_mathematics_rules_out_is_refused) {
    const storage f16 = {EVS_F32, EVS_WEIGHTS_AUTO, EVS_MOMENTS_F16};
    assert_refused(try_create(stored_model(lively_group(EVS_PRODIGY), f16, DIMS(4))),
                   "moment_format", "range");
    assert_refused(try_create(stored_model(lively_group(EVS_ADAGRAD), f16, DIMS(4))),
                   "moment_format", "range");
    assert_refused(
        try_create(stored_model(variant_group(NUM_NARROW_VARIANTS), STOCHASTIC_BF16, DIMS(4))),
        "moment_format", "centered");

    model *m = stored_model(lively_group(EVS_ADAFACTOR), ALL_F32, DIMS(4, 8));
    add_output(m, 0, "row_var", new_tensor(EVS_F32, DIMS(4, 1)));
    assert_refused(try_create(m), "row_var", "in place");

    const evs_group groups[] = {lively_group(EVS_PRODIGY), EVS_GROUP_INIT(EVS_PRODIGY)};
    m = stored_model(groups[0], ALL_F32, DIMS(4));
    m->options.groups = groups;
    m->options.num_groups = 2;
    assert_refused(evs_step_begin(optimizer_of(m), NULL), "Prodigy", "buckets");
    assert_refused(try_step(m), "groups[1].d0", "one estimate");
}

TEST(prodigy_waits_for_a_gradient_and_a_learning_rate) {
    model *m = constant_model(EVS_PRODIGY, 1, 0);
    m->group.weight_decay = 0.1;
    take_step(m);
    m->group.lr.value = 0;
    assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
    train(m, 1);
    assert_all(m->params[0].weight, 1);
    assert_all(state_of(m, 0, "s"), 0);
    assert_exactly(state_value(m, WHOLE, "k"), 0);
    assert_exactly(state_value(m, WHOLE, "d"), 1e-6);
}

TEST(zero_gradients_move_no_weight_even_without_an_eps) {
    for (evs_rule rule = EVS_RMSPROP; rule <= EVS_LAMB; rule++) {
        name_case("rule %d", (int)rule);
        model *m = new_model((evs_group)EVS_GROUP_INIT(rule));
        m->group.weight_decay = 0;
        if (rule == EVS_ADAFACTOR || rule == EVS_TRANSFORMERS_ADAFACTOR)
            m->group.eps1 = 0;
        else
            m->group.eps = 0;
        for (int i = 0; i < COUNT_OF(shapes); i++)
            add_param(m, new_filled(EVS_F32, shapes[i], 1), new_filled(EVS_F32, shapes[i], 0));
        take_step(m);
        for (int i = 0; i < COUNT_OF(shapes); i++)
            assert_all(m->params[i].weight, 1);
    }
}
