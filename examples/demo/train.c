#define _POSIX_C_SOURCE 200809L
#include "train.h"

#include "check.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

enum { MAX_DEFAULT_STEPS = 3000, MAX_PASSES = 4, PROGRESS_LINES = 10, BATCH_SEED = 1 };

static const double peak_lr = 6e-3, warm_up_share = 0.03;

/* Sums over the steps since the last progress line. */
typedef struct progress {
    int steps;
    double loss, seconds, optimizer_seconds;
} progress;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Describes the weights once. The optimizer allocates their state and plans the step. */
static evs_optimizer *create_optimizer(const model *net, const evs_group *group) {
    evs_param params[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i++) {
        params[i] = (evs_param)EVS_PARAM_INIT;
        params[i].weight = net->parameters[i].value.tensor;
    }
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.groups = group;
    options.num_groups = 1;
    options.params = params;
    options.num_params = PARAMETERS;

    evs_optimizer *optimizer = NULL;
    check(evs_optimizer_create(net->context, &options, &optimizer));
    /* These gradients never move, so binding them once is enough. */
    for (int i = 0; i < PARAMETERS; i++)
        check(evs_optimizer_set_grad(optimizer, i, &net->parameters[i].grad.tensor));
    return optimizer;
}

/* A short ramp up, then a straight line down to zero. */
static double learning_rate(int step, int steps) {
    double done = (step - 0.5) / steps;
    return peak_lr * fmin(done / warm_up_share, (1 - done) / (1 - warm_up_share));
}

/* Random numbers depend on the seed and the offset alone: every device draws the same batches. */
static batch draw_batch(text training, const matrix *draws, int step) {
    check(
        evs_uniform(draws->context, &draws->tensor, 0, 1, BATCH_SEED, (uint64_t)step * BATCH_SIZE));
    const float *fractions = matrix_download(draws);
    batch examples = {.count = BATCH_SIZE};
    for (int i = 0; i < BATCH_SIZE; i++)
        examples.windows[i] =
            training.bytes + (int64_t)(fractions[i] * (double)(training.size - WINDOW));
    return examples;
}

/* The norm stays on the device until somebody asks for it. */
static double last_grad_norm(evs_context *context, const evs_optimizer *optimizer) {
    evs_tensor tensor;
    double norm = 0;
    check(evs_optimizer_get_state(optimizer, EVS_WHOLE_OPTIMIZER, "grad_norm", &tensor));
    check(evs_download(context, &norm, tensor.data, sizeof norm));
    return norm;
}

static void print_progress(int step, int steps, progress sums, double grad_norm) {
    printf("step %5d/%d  loss %.3f  gradient norm %.3f  %.2f ms a step (optimizer %.3f ms)\n", step,
           steps, sums.loss / sums.steps, grad_norm, 1e3 * sums.seconds / sums.steps,
           1e3 * sums.optimizer_seconds / sums.steps);
    fflush(stdout);
}

int train_default_steps(text training) {
    int64_t steps = MAX_PASSES * training.size / BATCH_SIZE;
    return steps < MAX_DEFAULT_STEPS ? (int)steps : MAX_DEFAULT_STEPS;
}

void train(model *net, text training, int steps) {
    evs_group group = EVS_GROUP_INIT(EVS_ADAMW);
    group.beta2 = 0.99;
    group.weight_decay = 0.1;
    evs_optimizer *optimizer = create_optimizer(net, &group);
    evs_step_options clipped = EVS_STEP_OPTIONS_INIT;
    clipped.max_grad_norm = 1;

    matrix draws = matrix_create(net->context, 1, BATCH_SIZE);
    progress sums = {0};
    for (int step = 1; step <= steps; step++) {
        double start = now();
        batch examples = draw_batch(training, &draws, step);
        sums.loss += model_loss_and_gradients(net, &examples);

        double optimizer_start = now();
        group.lr.value = learning_rate(step, steps);
        check(evs_optimizer_set_group(optimizer, 0, &group));
        check(evs_optimizer_step(optimizer, &clipped)); /* norm, clip and update in one call */
        check(evs_synchronize(net->context));           /* only so that it can be timed */

        sums.optimizer_seconds += now() - optimizer_start;
        sums.seconds += now() - start;
        if (++sums.steps * PROGRESS_LINES >= steps || step == steps) {
            print_progress(step, steps, sums, last_grad_norm(net->context, optimizer));
            sums = (progress){0};
        }
    }
    matrix_destroy(&draws);
    evs_optimizer_destroy(optimizer);
}
