/* The caller's threads, floating-point modes and forks make no difference. */
#include "model.h"
#include "support/modes.h"

#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STEPS = 3 };

/* Work for another thread, where cmocka cannot assert. */
static evs_status try_steps(void *argument) {
    model *m = argument;
    evs_status status = m->optimizer ? EVS_OK : try_create(m);
    for (int t = 0; t < STEPS && status == EVS_OK; t++)
        status = evs_optimizer_step(m->optimizer, &m->step);
    return status;
}

typedef struct job {
    model *m;
    evs_status status;
} job;

static void *run_job(void *argument) {
    job *work = argument;
    work->status = try_steps(work->m);
    return NULL;
}

/* Large enough for threads, with subnormal weights and gradients in every tile. */
static model *threaded_model(void) {
    model *m = random_model(lively_group(EVS_ADAMW), EVS_F16, EVS_F16);
    m->context = context_with_threads(3);
    m->step.max_grad_norm = 1;
    add_loss_scale(m)->initial = 3.3;
    for (evs_dtype dtype = EVS_BF16; dtype <= EVS_F64; dtype++) {
        dims shape = DIMS(3, TILE);
        add_param(m, new_tensor(dtype, shape), new_tensor(dtype, shape));
        double tiny = dtype == EVS_F64 ? 1e-307 : 1e-37;
        write_random(m->params[m->num_params - 1].weight, 1, tiny);
        write_random(m->grads[m->num_params - 1], 2, tiny);
    }
    return m;
}

static model *undisturbed_twin(void) {
    model *twin = threaded_model();
    for (int t = 0; t < STEPS; t++)
        take_step(twin);
    return twin;
}

TEST(floating_point_modes_neither_matter_nor_change) {
    model *twin = undisturbed_twin();
    for (int modes = 0; modes < NUM_ODD_MODES; modes++) {
        name_case("modes %d", modes);
        model *m = threaded_model();
        run_in_odd_modes(modes, try_steps, m);
        assert_same_params(m, twin);
        assert_holds(state_of(m, WHOLE, "grad_norm"), state_of(twin, WHOLE, "grad_norm"));
    }
}

TEST(threads_with_their_own_contexts_run_at_once) {
    enum { NUM_THREADS = 3 };
    job jobs[NUM_THREADS];
    pthread_t threads[NUM_THREADS];
    for (int i = 0; i < NUM_THREADS; i++) {
        jobs[i] = (job){.m = threaded_model()};
        optimizer_of(jobs[i].m);
    }
    for (int i = 0; i < NUM_THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_job, &jobs[i]), 0);
    for (int i = 0; i < NUM_THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    model *twin = undisturbed_twin();
    for (int i = 0; i < NUM_THREADS; i++) {
        assert_int_equal(jobs[i].status, EVS_OK);
        assert_same_params(jobs[i].m, twin);
    }
}

static bool has_the_weights_of(const model *m, const model *twin) {
    for (int64_t p = 0; p < m->num_params; p++) {
        evs_tensor weight = m->params[p].weight;
        size_t bytes = (size_t)count_elements(weight) * evs_dtype_size(weight.dtype);
        if (memcmp(weight.data, twin->params[p].weight.data, bytes) != 0)
            return false;
    }
    return true;
}

TEST_ON(CPUS, a_child_steps_on_after_a_threaded_step_and_a_fork) {
    const model *twin = undisturbed_twin();
    model *m = threaded_model();
    for (int t = 1; t < STEPS; t++)
        take_step(m);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        alarm(10); /* ends a child that waits for threads it doesn't have */
        _exit(try_step(m) == EVS_OK && has_the_weights_of(m, twin) ? 0 : 1);
    }
    int outcome = 0;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    expect(WIFEXITED(outcome), "the child hung or crashed");
    expect(WEXITSTATUS(outcome) == 0, "the child got other bits");
}
