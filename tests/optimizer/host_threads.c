/* The caller's threads, floating-point modes and forks make no difference. */
#include "model.h"

#include <fenv.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

enum { FLUSH_TO_ZERO = 0x8040, EXCEPTION_FLAGS = 0x3f };

static uint64_t float_controls(void) {
    return _mm_getcsr() & ~(unsigned)EXCEPTION_FLAGS;
}

static void flush_subnormals(void) {
    _mm_setcsr(_mm_getcsr() | FLUSH_TO_ZERO);
}
#elif defined(__aarch64__)
enum { FLUSH_TO_ZERO = 1 << 24 };

static uint64_t float_controls(void) {
    uint64_t controls = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(controls));
    return controls;
}

static void flush_subnormals(void) {
    __asm__ volatile("msr fpcr, %0" : : "r"(float_controls() | FLUSH_TO_ZERO));
}
#else
static uint64_t float_controls(void) {
    return (uint64_t)fegetround();
}

static void flush_subnormals(void) {}
#endif

enum { STEPS = 3 };

/* Work for another thread, where cmocka cannot assert. */
typedef struct job {
    model *m;
    int rounding;
    bool flush;
    evs_status status;
    bool kept_modes;
} job;

static void *run_job(void *argument) {
    job *work = argument;
    (void)fesetround(work->rounding);
    if (work->flush)
        flush_subnormals();
    uint64_t controls = float_controls();
    work->status = work->m->optimizer ? EVS_OK : try_create(work->m);
    for (int t = 0; t < STEPS && work->status == EVS_OK; t++)
        work->status = evs_optimizer_step(work->m->optimizer, &work->m->step);
    work->kept_modes = float_controls() == controls && fegetround() == work->rounding;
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

/* Each job has a new thread, so that the workers it starts inherit its modes. */
TEST(floating_point_modes_neither_matter_nor_change) {
    job jobs[] = {{.rounding = FE_TONEAREST, .flush = true},
                  {.rounding = FE_UPWARD},
                  {.rounding = FE_DOWNWARD},
                  {.rounding = FE_TOWARDZERO, .flush = true}};
    model *twin = undisturbed_twin();
    for (int i = 0; i < COUNT_OF(jobs); i++) {
        name_case("modes %d", i);
        jobs[i].m = threaded_model();
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, run_job, &jobs[i]), 0);
        assert_int_equal(pthread_join(thread, NULL), 0);
        assert_int_equal(jobs[i].status, EVS_OK);
        assert_true(jobs[i].kept_modes);
        assert_same_params(jobs[i].m, twin);
        assert_holds(state_of(jobs[i].m, WHOLE, "grad_norm"), state_of(twin, WHOLE, "grad_norm"));
    }
}

TEST(threads_with_their_own_contexts_run_at_once) {
    enum { NUM_THREADS = 3 };
    job jobs[NUM_THREADS];
    pthread_t threads[NUM_THREADS];
    for (int i = 0; i < NUM_THREADS; i++) {
        jobs[i] = (job){.m = threaded_model(), .rounding = FE_TONEAREST};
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
