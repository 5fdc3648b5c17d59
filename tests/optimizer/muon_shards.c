/* Muon's shards: apply writes a direction, the caller orthogonalises it, and apply_directions
 * updates. */
#include "muon_reference.h"
#include "storage.h"

#include <math.h>

enum { ROWS = 12, NUM_SHARDS = 4 };
static const int64_t first_rows[NUM_SHARDS + 1] = {0, 5, 5, 6, ROWS}; /* one shard is empty */

typedef struct sharded {
    model *whole, *shards;
    evs_tensor weight, direction; /* of all shards together */
} sharded;

static evs_tensor rows_of(evs_tensor matrix, int shard) {
    int64_t columns = matrix.shape[1];
    return strided_view(matrix, first_rows[shard] * columns,
                        DIMS(first_rows[shard + 1] - first_rows[shard], columns), DIMS(columns, 1));
}

static evs_tensor add_direction(model *m, int64_t param, evs_tensor tensor) {
    evs_tensor *kept = scratch(sizeof *kept);
    *kept = tensor;
    m->params[param].direction = kept;
    return tensor;
}

/* The shards read the gradient of the whole. */
static sharded new_sharded(storage kept, int64_t columns) {
    model *whole = stored_model(new_muon_model()->group, kept, DIMS(ROWS, columns));
    sharded s = {whole, new_model(whole->group), new_clone(whole->params[0].weight),
                 new_tensor(EVS_F32, DIMS(ROWS, columns))};
    for (int i = 0; i < NUM_SHARDS; i++) {
        evs_param *param = add_param(s.shards, rows_of(s.weight, i), rows_of(whole->grads[0], i));
        param->id = 0;
        param->offset = first_rows[i] * columns;
        param->row_length = columns;
        add_direction(s.shards, i, rows_of(s.direction, i));
    }
    with_formats(s.shards, kept.weights, kept.moments);
    return s;
}

static void orthogonalise(evs_tensor direction) {
    assert_ok(evs_orthogonalize(test_context(), &direction, &direction, NULL, (evs_workspace){0}));
}

static void finish(model *m) {
    assert_ok(evs_optimizer_apply_directions(m->optimizer));
}

static void assert_shards_equal_the_whole(sharded s) {
    assert_holds(s.weight, s.whole->params[0].weight);
    const char *names[] = {"weight", "momentum_buffer"};
    for (int n = 0; n < (s.whole->group.momentum > 0 ? 2 : 1); n++) {
        evs_tensor expected = new_decoded(stored_of(s.whole, 0, names[n]));
        for (int i = 0; i < NUM_SHARDS; i++)
            assert_holds(new_decoded(stored_of(s.shards, i, names[n])), rows_of(expected, i));
    }
}

/* The sum is the whole's, since the last bits of a norm depend on the sharding. */
static void check_against_the_whole(storage kept) {
    const int64_t columns[] = {96, 7, 32};
    for (int i = 0; i < (is_quick_run() ? 2 : COUNT_OF(columns)); i++) {
        name_case("%s, %d columns", storage_name(kept), (int)columns[i]);
        sharded s = new_sharded(kept, columns[i]);
        s.whole->group.nesterov = s.shards->group.nesterov = i != 1;
        s.whole->group.momentum = s.shards->group.momentum = i == 2 ? 0 : 0.9;
        s.whole->step.max_grad_norm = s.shards->step.max_grad_norm = 1;
        s.shards->step.sum_squares_given = true;
        for (int t = 0; t < 2; t++) {
            evs_tensor before = new_clone(s.weight);
            train(s.whole, 1);
            write_all(state_of(s.shards, WHOLE, "sum_squares"),
                      state_value(s.whole, WHOLE, "sum_squares"));
            assert_ok(evs_optimizer_apply(s.shards->optimizer, &s.shards->step));
            assert_holds(s.weight, before);
            orthogonalise(s.direction);
            finish(s.shards);
            assert_shards_equal_the_whole(s);
        }
    }
}

TEST(row_shards_get_the_bits_of_the_whole_matrix) {
    for_each_storage(check_against_the_whole);
}

/* A flat shard, with numbers that make every result exact. */
TEST(the_direction_and_the_update_by_hand) {
    for (evs_dtype dtype = EVS_F32; dtype <= EVS_F64; dtype++) {
        dims shape = DIMS(TILE + 3);
        model *m = new_muon_model();
        m->group.momentum = 0.5;
        m->group.weight_decay = 0.25;
        add_param(m, new_filled(dtype, shape, 8), new_filled(dtype, shape, 4));
        evs_tensor direction = add_direction(m, 0, new_tensor(EVS_F32, shape));
        evs_tensor copy = add_copy(m, 0, new_tensor(EVS_F16, shape));
        m->step.zero_grads = true;
        take_step(m);
        assert_all(direction, 3);
        assert_all(state_of(m, 0, "momentum_buffer"), 2);
        assert_all(m->grads[0], 0);
        assert_all(m->params[0].weight, 8);
        write_all(direction, 6);
        /* Both are for the next step. */
        m->group.lr.value = 100;
        assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
        bind_grad(m, 0, NO_GRAD);
        for (int times = 0; times < 2; times++) {
            finish(m);
            assert_all(m->params[0].weight, 8 * (1 - 0.5 * 0.25) - 0.5 * 6);
            assert_all(copy, 4);
        }
        assert_exactly(state_value(m, 0, "step"), 1);
    }
}

static void check_idle_steps(storage kept) {
    enum { OVERFLOWED, FLAGGED, NO_GRADIENTS, NUM_CAUSES };
    for (int cause = 0; cause < NUM_CAUSES; cause++) {
        name_case("%s, cause %d", storage_name(kept), cause);
        sharded s = new_sharded(kept, GROUP);
        evs_tensor copy = add_copy(s.shards, 0, new_tensor(EVS_BF16, DIMS(first_rows[1], GROUP)));
        take_step(s.shards);
        finish(s.shards);
        write_all(copy, 77);
        uint64_t before = hash_params(s.shards);
        s.shards->step.skip_nonfinite = cause == OVERFLOWED;
        s.shards->step.found_inf.value = cause == FLAGGED;
        write_value(s.whole->grads[0], 0, INFINITY);
        for (int i = 0; i < NUM_SHARDS && cause == NO_GRADIENTS; i++)
            bind_grad(s.shards, i, NO_GRAD);
        take_step(s.shards);
        assert_all(s.direction, 0); /* the caller's products run in any case */
        write_all(s.direction, NAN);
        finish(s.shards);
        assert_int_equal(hash_params(s.shards), before);
        assert_holds(copy, new_decoded(stored_of(s.shards, 0, "weight")));
        assert_exactly(state_value(s.shards, WHOLE, "skipped_steps"), cause != NO_GRADIENTS);
    }
}

TEST(a_skip_or_a_missing_gradient_changes_nothing) {
    for_each_storage(check_idle_steps);
}

static model *matrix_and_vector(void) {
    model *m = new_muon_and_adamw_model();
    add_matrices(m, DIMS(4, 9));
    add_matrices(m, DIMS(50))->group = 1;
    return m;
}

TEST(other_parameters_are_done_before_the_finish) {
    model *m = matrix_and_vector();
    model *twin = matrix_and_vector();
    add_matrices(m, DIMS(4, 9));
    add_direction(m, 2, new_tensor(EVS_F32, DIMS(4, 9)));
    take_step(m);
    take_step(twin);
    assert_same_params(m, twin);
    finish(m);
    assert_same_params(m, twin);
}

TEST(no_step_begins_before_the_last_is_finished) {
    model *m = new_sharded(ALL_F32, 8).shards;
    uint64_t before = hash_params(m);
    finish(m); /* with none begun */
    assert_int_equal(hash_params(m), before);
    take_step(m);
    before = hash_params(m);
    assert_refused(evs_optimizer_step(m->optimizer, NULL), "optimizer", "directions");
    assert_refused(evs_optimizer_measure(m->optimizer, NULL), "optimizer", "directions");
    assert_refused(evs_optimizer_apply(m->optimizer, NULL), "optimizer", "directions");
    assert_int_equal(hash_params(m), before);
    finish(m);
    take_step(m);
    assert_refused(evs_optimizer_apply_directions(NULL), "optimizer", "NULL");
}

TEST(a_direction_that_does_not_fit) {
    model *m = new_muon_model();
    evs_tensor weight = add_matrices(m, DIMS(4, 6))->weight;
    const struct {
        evs_tensor direction;
        const char *word;
    } cases[] = {{new_tensor(EVS_BF16, DIMS(4, 6)), "f32"},
                 {new_tensor(EVS_F32, DIMS(6, 4)), "shape"},
                 {new_strided(EVS_F32, DIMS(4, 6), DIMS(1, 4)), "memory order"},
                 {new_strided(EVS_F32, DIMS(4, 6), DIMS(7, 1)), "dense"},
                 {weight, "overlaps"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        add_direction(m, 0, cases[i].direction);
        assert_refused(try_create(m), "params[0].direction", cases[i].word);
    }
    add_direction(m, 0, m->grads[0]);
    assert_refused(try_create(m), "params[0].direction", "overlaps");
    m->group = lively_group(EVS_SGD);
    assert_refused(try_create(m), "params[0].direction", "Muon");
}
