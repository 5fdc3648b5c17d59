/* Muon within the whole step: other groups, the clip, skips, batches and memory. */
#include "muon_reference.h"
#include "support/ledger.h"

#include <math.h>

enum { NUM_MATRICES = 4, BIAS = NUM_MATRICES, EMBEDDING, POOL_BYTES = 16 << 20 };

/* The first two matrices share a batch. The last two parameters are in an AdamW group. */
static model *network_model(void) {
    const dims shapes[] = {DIMS(9, 21),   DIMS(9, 21), DIMS(3, 7, 5),
                           DIMS(72, 120), DIMS(21),    DIMS(9, 21)};
    model *m = new_muon_and_adamw_model();
    for (int i = 0; i < COUNT_OF(shapes); i++)
        add_matrices(m, shapes[i])->group = i >= NUM_MATRICES;
    m->step.max_grad_norm = 1;
    return m;
}

TEST(muon_and_adamw_share_one_clip_and_scale) {
    model *m = network_model();
    model *all_adamw = network_model();
    for (int p = 0; p < NUM_MATRICES; p++)
        all_adamw->params[p].group = 1;
    m->step.grad_scale.value = all_adamw->step.grad_scale.value = 3;
    assert_muon_trains(m);
    train(all_adamw, 2);
    assert_holds(state_of(m, WHOLE, "grad_norm"), state_of(all_adamw, WHOLE, "grad_norm"));
    for (int p = BIAS; p <= EMBEDDING; p++) {
        assert_holds(m->params[p].weight, all_adamw->params[p].weight);
        assert_holds(state_of(m, p, "exp_avg"), state_of(all_adamw, p, "exp_avg"));
    }
}

TEST(an_overflow_in_either_group_skips_both_and_leaves_no_trace) {
    model *m = network_model();
    model *twin = network_model();
    m->step.zero_grads = true;
    for (int64_t bad = 0; bad < m->num_params; bad++) {
        name_case("parameter %d", (int)bad);
        train(m, 1);
        train(twin, 1);
        assert_same_params(m, twin);
        for (int64_t p = 0; p < m->num_params; p++)
            write_all(m->grads[p], 1);
        write_value(m->grads[bad], 20, bad % 2 ? INFINITY : NAN);
        assert_step_skips(m);
        for (int64_t p = 0; p < m->num_params; p++)
            assert_all(m->grads[p], 0);
    }
}

TEST(a_dynamic_loss_scale_and_a_learning_rate_on_the_device) {
    model *m = new_muon_model();
    model *twin = new_muon_model();
    add_matrices(m, DIMS(2, 9, 21));
    add_matrices(twin, DIMS(2, 9, 21));
    evs_tensor lr = new_tensor(EVS_F32, NO_DIMS);
    m->group.lr = (evs_scalar)EVS_DEVICE_SCALAR(lr.data, EVS_F32);
    add_loss_scale(m)->growth_interval = 1;
    for (int t = 1; t <= 3; t++) {
        twin->step.grad_scale.value = state_value(m, WHOLE, "loss_scale");
        twin->group.lr.value = 0.25 * t;
        assert_ok(evs_optimizer_set_group(optimizer_of(twin), 0, &twin->group));
        write_all(lr, twin->group.lr.value);
        take_step(m);
        assert_muon_step(twin);
        assert_same_params(m, twin);
    }
}

TEST(a_matrix_without_a_gradient_stays_while_its_batch_moves_on) {
    model *m = network_model();
    train(m, 1);
    for (int p = 0; p < NUM_MATRICES; p++) {
        name_case("parameter %d", p);
        evs_tensor grad = m->grads[p];
        evs_tensor weight = new_clone(m->params[p].weight);
        evs_tensor buffer = new_clone(state_of(m, p, "momentum_buffer"));
        bind_grad(m, p, NO_GRAD);
        next_batch(m);
        assert_muon_step(m);
        assert_holds(m->params[p].weight, weight);
        assert_holds(state_of(m, p, "momentum_buffer"), buffer);
        bind_grad(m, p, grad);
    }
    for (int64_t p = 0; p < m->num_params; p++)
        assert_exactly(state_value(m, p, "step"), NUM_MATRICES + (p >= NUM_MATRICES));
}

TEST(a_gradient_may_change_type_and_layout_between_steps) {
    model *m = network_model();
    train(m, 1);
    bind_grad(m, 1, new_strided(EVS_BF16, DIMS(9, 21), DIMS(1, 9)));
    bind_grad(m, 3, new_tensor(EVS_F16, shape_of(m->grads[3])));
    assert_muon_trains(m);
}

TEST(the_same_bits_from_run_to_run) {
    model *m = network_model();
    model *again = network_model();
    again->context = new_context(target_options());
    train(m, 5);
    train(again, 5);
    assert_same_params(again, m);
}

/* Batches of one to all matrices, which begin and end within the stacks. */
TEST(a_small_workspace_splits_stacks_over_batches) {
    const size_t limits[] = {0, 3000, 5000, 8000, 20000, 150000, SIZE_MAX};
    for (int i = 0; i < COUNT_OF(limits); i++) {
        name_case("limit %zu", limits[i]);
        scope of_case = begin_scope();
        model *m = new_muon_model();
        m->options.workspace_limit = limits[i];
        add_matrices(m, DIMS(7, 5, 13));
        add_matrices(m, DIMS(6, 7, 7));
        add_matrices(m, DIMS(4, 5, 13));
        if (i == 0 || limits[i] == 150000)
            add_matrices(m, DIMS(3, 65, 83));
        assert_muon_trains(m);
        end_scope(of_case);
    }
}

/* Without a momentum, all that it allocates is the workspace and a few tables. */
static size_t bytes_for(int64_t matrices, size_t limit) {
    scope of_case = begin_scope();
    ledger *book = new_ledger(POOL_BYTES);
    model *m = new_muon_model();
    m->context = new_context(options_with(book));
    m->group.momentum = 0;
    m->options.workspace_limit = limit;
    add_matrices(m, DIMS(matrices, 72, 200));
    add_matrices(m, DIMS(matrices, 80, 80));
    take_step(m);
    size_t bytes = book->bytes;
    end_scope(of_case);
    return bytes;
}

TEST(the_workspace_stays_within_its_limit_or_the_need_of_one_matrix) {
    enum { MATRICES = 12, TABLES = 8 << 10, LIMIT = 700000 };
    size_t for_one = bytes_for(1, 0);
    assert_in_range(for_one, 1, sizeof(float) * (2 * 72 * 200 + 4 * 72 * 72) + TABLES);
    assert_in_range(bytes_for(1, SIZE_MAX), 1, for_one);
    assert_in_range(bytes_for(MATRICES, 0), for_one, for_one + TABLES);
    assert_in_range(bytes_for(MATRICES, LIMIT), LIMIT / 2, LIMIT + TABLES);
}

TEST(steps_after_the_first_allocate_nothing) {
    ledger *book = new_ledger(POOL_BYTES);
    model *m = network_model();
    m->context = new_context(options_with(book));
    assert_muon_step(m);
    ledger before = *book;
    for (int t = 0; t < 4; t++) {
        m->group.ns_steps = 2 * t;
        m->step.found_inf.value = t == 1;
        assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
        bind_grad(m, 0, t % 2 ? new_clone(m->grads[1]) : NO_GRAD);
        take_step(m);
    }
    assert_int_equal(book->allocations, before.allocations);
    assert_int_equal(book->frees, before.frees);
}

static evs_status run_with_limit(ledger *book, int64_t limit) {
    model *m = network_model();
    m->context = new_context(options_with(book));
    uint64_t before = hash_tensor(0, m->params[BIAS].weight);
    book->limit = book->allocations + limit;
    evs_status status = try_create(m);
    if (status == EVS_OK)
        status = try_step(m);
    if (status != EVS_OK)
        assert_int_equal(hash_tensor(0, m->params[BIAS].weight), before);
    return status;
}

TEST(running_out_of_memory_at_any_point_writes_and_leaks_nothing) {
    evs_status status = EVS_OUT_OF_MEMORY;
    for (int limit = 0; status == EVS_OUT_OF_MEMORY && limit < 100; limit++) {
        name_case("%d allocations", limit);
        scope of_case = begin_scope();
        ledger *book = new_ledger(POOL_BYTES);
        scope of_context = begin_scope();
        status = run_with_limit(book, limit);
        end_scope(of_context);
        assert_int_equal(book->frees, book->allocations);
        end_scope(of_case);
    }
    assert_ok(status);
}
