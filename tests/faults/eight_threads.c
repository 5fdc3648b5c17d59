/* Eight threads create, use and destroy contexts at once. Each gets what it gets alone. */
#include "optimizer/model.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { NUM_THREADS = 8 };

/* cmocka cannot assert on other threads, so a worker only keeps its first complaint. */
typedef struct worker {
    int index;
    evs_context_options options;
    model *m;
    pthread_barrier_t *start;
    double norm;
    evs_compare_report report;
    char complaint[256];
} worker;

static bool note(worker *w, bool is_fine) {
    if (!is_fine && !*w->complaint)
        (void)snprintf(w->complaint, sizeof w->complaint, "got \"%s\"", evs_last_error());
    return is_fine;
}

static bool succeeds(worker *w, evs_status status) {
    return note(w, status == EVS_OK);
}

static void step_once(worker *w, evs_context *context, evs_optimizer *optimizer, uint64_t seed) {
    model *m = w->m;
    succeeds(w, evs_optimizer_set_grad(optimizer, 0, &m->grads[0]));
    note(w, evs_optimizer_set_grad(optimizer, 100 + w->index, NULL) == EVS_INVALID_ARGUMENT);
    succeeds(w, evs_normal(context, &m->grads[0], 0, 1, seed, 0));
    succeeds(w, evs_optimizer_step(optimizer, &m->step));
    evs_norm_outputs outputs = EVS_NORM_OUTPUTS_INIT;
    outputs.norm = &w->norm;
    succeeds(w, evs_norm(context, &m->params[0].weight, 1, &outputs));
    succeeds(w, evs_compare(context, &m->params[0].weight, &m->grads[0], NULL, &w->report));
    /* The others have failed since, each with a number of its own. */
    char own[32];
    (void)snprintf(own, sizeof own, "param: is %d,", 100 + w->index);
    note(w, strstr(evs_last_error(), own) != NULL);
}

static void *work(void *argument) {
    worker *w = argument;
    if (w->start)
        pthread_barrier_wait(w->start);
    for (int round = 0; round < (is_quick_run() ? 1 : 3); round++) {
        evs_context *context = NULL;
        evs_optimizer *optimizer = NULL;
        if (succeeds(w, evs_context_create(&w->options, &context)) &&
            succeeds(w, evs_optimizer_create(context, &w->m->options, &optimizer)))
            for (int t = 0; t < 3; t++)
                step_once(w, context, optimizer, (uint64_t)(w->index << 8 | round << 4 | t));
        evs_optimizer_destroy(optimizer);
        evs_context_destroy(context);
    }
    return NULL;
}

/* Every rule, and Muon twice, so that two threads load the BLAS at once. */
static worker new_worker(int index) {
    evs_rule rule = index < EVS_MUON ? (evs_rule)index : EVS_MUON;
    evs_dtype dtype = (evs_dtype)(EVS_F16 + index % 4);
    dims shape = DIMS(4, rule == EVS_MUON ? 100 : TILE + 5);
    worker w = {.index = index,
                .options = target_options(),
                .m = new_model(lively_group(rule)),
                .report = EVS_COMPARE_REPORT_INIT};
    w.options.threads = test_device().type == EVS_CPU ? 1 + index % 2 : 0;
    add_random_param(w.m, new_tensor(dtype, shape), new_tensor(dtype, shape));
    w.m->step.max_grad_norm = 1;
    return w;
}

TEST(contexts_share_nothing) {
    worker *workers = scratch_array(worker, NUM_THREADS);
    pthread_t threads[NUM_THREADS];
    pthread_barrier_t start;
    assert_int_equal(pthread_barrier_init(&start, NULL, NUM_THREADS), 0);
    for (int i = 0; i < NUM_THREADS; i++) {
        workers[i] = new_worker(i);
        workers[i].start = &start;
    }
    for (int i = 0; i < NUM_THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    for (int i = 0; i < NUM_THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_int_equal(pthread_barrier_destroy(&start), 0);

    for (int i = 0; i < NUM_THREADS; i++) {
        name_case("thread %d", i);
        worker alone = new_worker(i);
        work(&alone);
        assert_string_equal(workers[i].complaint, "");
        assert_string_equal(alone.complaint, "");
        assert_holds(workers[i].m->params[0].weight, alone.m->params[0].weight);
        assert_exactly(workers[i].norm, alone.norm);
        assert_string_equal(workers[i].report.message, alone.report.message);
    }
}
