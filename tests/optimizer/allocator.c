/* A caller's allocator: what goes through it, when, and what happens when it runs dry. */
#include "model.h"
#include "support/ledger.h"

enum { POOL_BYTES = 32 << 20 };

TEST(evs_alloc_uses_the_allocator) {
    ledger *book = new_ledger(1 << 20);
    evs_context *context = new_context(options_with(book));
    ledger before = *book;
    void *memory = NULL;
    assert_ok(evs_alloc(context, 100, &memory));
    assert_ptr_equal(memory, (char *)book->pool.data + before.bytes + WEAKEST_ALIGNMENT);
    evs_free(context, memory);
    assert_int_equal(book->frees, before.frees + 1);
    assert_fails(evs_alloc(context, 1 << 21, &memory), EVS_OUT_OF_MEMORY, "", "bytes");
}

TEST(owned_state_comes_from_the_allocator_and_goes_back) {
    ledger *book = new_ledger(1 << 20);
    scope of_context = begin_scope();
    model *m = clipped_model();
    model *twin = clipped_model();
    m->context = new_context(options_with(book));
    train(m, 2);
    train(twin, 2);
    assert_same_params(m, twin);
    uintptr_t pool = (uintptr_t)book->pool.data;
    assert_in_range((uintptr_t)state_of(m, 0, "exp_avg").data, pool, pool + book->bytes);
    end_scope(of_context);
    assert_int_equal(book->frees, book->allocations);
}

TEST(a_steady_step_allocates_nothing) {
    ledger *book = new_ledger(1 << 20);
    model *m = plain_model();
    m->context = new_context(options_with(book));
    take_step(m);
    ledger before = *book;
    for (int t = 0; t < 8; t++) {
        m->step.max_grad_norm = 1 + t;
        m->step.zero_grads = t % 2;
        m->group.lr.value /= 2;
        assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
        evs_tensor moved = new_clone(m->grads[1]);
        bind_grad(m, 1, NO_GRAD);
        take_step(m);
        bind_grad(m, 1, moved);
        take_step(m);
    }
    assert_int_equal(book->allocations, before.allocations);
    assert_int_equal(book->frees, before.frees);
}

TEST(memory_beyond_the_state_is_a_thousandth_plus_a_kilobyte_a_tensor) {
    enum { NUM_PARAMS = 20, SIZE = 100000 };
    ledger *book = new_ledger(POOL_BYTES);
    evs_tensor weights = new_tensor(EVS_F32, DIMS(NUM_PARAMS, SIZE));
    evs_tensor grad = new_tensor(EVS_F32, DIMS(SIZE));
    model *m = new_model(lively_group(EVS_ADAMW));
    m->context = new_context(options_with(book));
    m->step.max_grad_norm = 1;
    for (int64_t p = 0; p < NUM_PARAMS; p++)
        add_param(m, slice(weights, p * SIZE, SIZE), grad);
    take_step(m);
    size_t weight_bytes = sizeof(float) * NUM_PARAMS * SIZE;
    assert_in_range(book->bytes - 2 * weight_bytes, 0,
                    weight_bytes / 1000 + (size_t)NUM_PARAMS * 1024);
}

/* Creates and steps with an allocator that gives out after `limit` allocations. */
static evs_status run_with_limit(ledger *book, int64_t limit) {
    model *m = clipped_model();
    m->grads[1] = new_strided(EVS_F32, shape_of(m->grads[1]), DIMS(1, 3));
    m->context = new_context(options_with(book));
    uint64_t before = hash_tensor(0, m->params[0].weight);
    book->limit = book->allocations + limit;
    evs_status status = try_create(m);
    if (status == EVS_OK)
        status = try_step(m);
    if (status != EVS_OK)
        assert_int_equal(hash_tensor(0, m->params[0].weight), before);
    return status;
}

TEST(running_out_of_memory_at_any_point_writes_and_leaks_nothing) {
    evs_status status = EVS_OUT_OF_MEMORY;
    int limit = 0;
    for (; status == EVS_OUT_OF_MEMORY && limit < 100; limit++) {
        name_case("%d allocations", limit);
        ledger *book = new_ledger(1 << 20);
        scope of_context = begin_scope();
        status = run_with_limit(book, limit);
        end_scope(of_context);
        assert_int_equal(book->frees, book->allocations);
    }
    assert_ok(status);
    assert_true(limit > 1);
}
