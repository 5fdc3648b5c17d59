#define _POSIX_C_SOURCE 200809L
#include "train.h"

#include "check.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { MAX_DEFAULT_STEPS = 3000, MAX_PASSES = 4, PROGRESS_LINES = 10, BATCH_SEED = 1 };

static const double warm_up_share = 0.03;

/* Adam and SGD add their decay to the gradient, where 0.1 would drown it. */
static const struct {
    const char *name;
    double peak_lr, weight_decay;
} rules[] = {
    [EVS_ADAMW] = {"adamw", 6e-3, 0.1},
    [EVS_ADAM] = {"adam", 6e-3, 0},
    [EVS_TRANSFORMERS_ADAMW] = {"transformers", 6e-3, 0.1},
    [EVS_RADAM] = {"radam", 1e-2, 0.1},
    [EVS_SGD] = {"sgd", 0.6, 0},
    [EVS_LION] = {"lion", 2e-3, 0.5},
    [EVS_MUON] = {"muon", 0.05, 0.1},
};

/* Muon leaves the embedding, the output layer and the biases to AdamW. */
enum { HIDDEN_WEIGHTS, OTHER_PARAMETERS, GROUPS };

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

/* With its peak learning rate. */
static evs_group group_for(evs_rule rule) {
    evs_group group = EVS_GROUP_INIT(rule);
    group.lr.value = rules[rule].peak_lr;
    group.weight_decay = rules[rule].weight_decay;
    group.decoupled_weight_decay = rule == EVS_RADAM;
    if (rule == EVS_SGD || rule == EVS_MUON) {
        group.momentum = 0.9;
        group.nesterov = true;
    } else {
        group.beta2 = 0.99;
    }
    return group;
}

/* Describes the weights once. The optimizer allocates their state and plans the step. */
static evs_optimizer *create_optimizer(const model *net, const evs_group *groups) {
    evs_param params[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i++) {
        params[i] = (evs_param)EVS_PARAM_INIT;
        params[i].weight = net->parameters[i].value.tensor;
        params[i].group = model_is_hidden_weight(i) ? HIDDEN_WEIGHTS : OTHER_PARAMETERS;
    }
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.groups = groups;
    options.num_groups = GROUPS;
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
static void set_learning_rates(evs_optimizer *optimizer, const evs_group *groups, int step,
                               int steps) {
    double done = (step - 0.5) / steps;
    for (int i = 0; i < GROUPS; i++) {
        evs_group group = groups[i];
        group.lr.value *= fmin(done / warm_up_share, (1 - done) / (1 - warm_up_share));
        check(evs_optimizer_set_group(optimizer, i, &group));
    }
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

evs_rule train_rule_named(const char *name) {
    for (evs_rule rule = EVS_ADAMW; rule <= EVS_MUON; rule++)
        if (strcmp(name, rules[rule].name) == 0)
            return rule;
    errx(EXIT_FAILURE, "--rule takes " RULE_NAMES ", not '%s'", name);
}

int train_default_steps(text training) {
    int64_t steps = MAX_PASSES * training.size / BATCH_SIZE;
    return steps < MAX_DEFAULT_STEPS ? (int)steps : MAX_DEFAULT_STEPS;
}

void train(model *net, evs_rule rule, text training, int steps) {
    const evs_group groups[GROUPS] = {[HIDDEN_WEIGHTS] = group_for(rule),
                                      [OTHER_PARAMETERS] =
                                          group_for(rule == EVS_MUON ? EVS_ADAMW : rule)};
    evs_optimizer *optimizer = create_optimizer(net, groups);
    evs_step_options clipped = EVS_STEP_OPTIONS_INIT;
    clipped.max_grad_norm = 1;

    matrix draws = matrix_create(net->context, 1, BATCH_SIZE);
    progress sums = {0};
    for (int step = 1; step <= steps; step++) {
        double start = now();
        batch examples = draw_batch(training, &draws, step);
        sums.loss += model_loss_and_gradients(net, &examples);

        double optimizer_start = now();
        set_learning_rates(optimizer, groups, step, steps);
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
