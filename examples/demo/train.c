#define _POSIX_C_SOURCE 200809L
#include "train.h"

#include "check.h"
#include "recipe.h"

#include <stdio.h>
#include <time.h>

enum { PROGRESS_LINES = 10 };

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

/* Describes the weights once. The optimizer allocates their state and plans the step. */
static evs_optimizer *create_optimizer(const model *net, const evs_group *groups) {
    /* By these, another program can match a saved file to parameters in any order. */
    static const char *const names[PARAMETERS] = {"embedding", "0.weight", "0.bias", "1.weight",
                                                  "1.bias",    "2.weight", "2.bias"};
    evs_param params[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i++) {
        params[i] = (evs_param)EVS_PARAM_INIT;
        params[i].name = names[i];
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

static void set_learning_rates(evs_optimizer *optimizer, const evs_group *groups, int step,
                               int steps) {
    for (int i = 0; i < GROUPS; i++) {
        evs_group group = recipe_group_at(groups[i], step, steps);
        check(evs_optimizer_set_group(optimizer, i, &group));
    }
}

/* Totals and counts stay on the device until somebody asks for them. */
static void fetch(evs_context *context, const evs_optimizer *optimizer, int64_t param,
                  const char *name, void *value) {
    evs_tensor tensor;
    check(evs_optimizer_get_state(optimizer, param, name, &tensor));
    check(evs_download(context, value, tensor.data, evs_dtype_size(tensor.dtype)));
}

/* With the weights in it, one file is the whole run. */
static evs_file_options whole_run(void) {
    evs_file_options options = EVS_FILE_OPTIONS_INIT;
    options.with_weights = true;
    return options;
}

/* Returns the steps that the run has behind it. */
static int resume(evs_context *context, evs_optimizer *optimizer, const char *path) {
    const evs_file_options options = whole_run();
    int64_t applied = 0, skipped = 0;
    check(evs_optimizer_load(optimizer, path, &options));
    fetch(context, optimizer, 0, "step", &applied);
    fetch(context, optimizer, EVS_WHOLE_OPTIMIZER, "skipped_steps", &skipped);
    printf("resumed after step %d\n", (int)(applied + skipped));
    return (int)(applied + skipped);
}

static void save(evs_optimizer *optimizer, const char *path) {
    const evs_file_options options = whole_run();
    check(evs_optimizer_save(optimizer, path, &options));
}

static void print_progress(int step, int steps, progress sums, double grad_norm) {
    printf("step %5d/%d  loss %.3f  gradient norm %.3f  %.2f ms a step (optimizer %.3f ms)\n", step,
           steps, sums.loss / sums.steps, grad_norm, 1e3 * sums.seconds / sums.steps,
           1e3 * sums.optimizer_seconds / sums.steps);
    fflush(stdout);
}

void train(model *net, run plan, text training) {
    const evs_rule rule = plan.rule;
    const int steps = plan.steps, last = plan.until && plan.until < steps ? plan.until : steps;
    const evs_group groups[GROUPS] = {[HIDDEN_WEIGHTS] = recipe_group(rule),
                                      [OTHER_PARAMETERS] =
                                          recipe_group(rule == EVS_MUON ? EVS_ADAMW : rule)};
    evs_optimizer *optimizer = create_optimizer(net, groups);
    evs_step_options clipped = EVS_STEP_OPTIONS_INIT;
    clipped.max_grad_norm = 1;

    matrix draws = matrix_create(net->context, 1, BATCH_SIZE);
    progress sums = {0};
    const int done = plan.resume ? resume(net->context, optimizer, plan.resume) : 0;
    for (int step = done + 1; step <= last; step++) {
        double start = now();
        batch examples = recipe_draw_batch(training, &draws, step);
        sums.loss += model_loss_and_gradients(net, &examples);

        double optimizer_start = now();
        set_learning_rates(optimizer, groups, step, steps);
        check(evs_optimizer_step(optimizer, &clipped)); /* norm, clip and update in one call */
        check(evs_synchronize(net->context));           /* only so that it can be timed */

        sums.optimizer_seconds += now() - optimizer_start;
        sums.seconds += now() - start;
        if (++sums.steps * PROGRESS_LINES >= steps || step == last) {
            double grad_norm = 0;
            fetch(net->context, optimizer, EVS_WHOLE_OPTIMIZER, "grad_norm", &grad_norm);
            print_progress(step, steps, sums, grad_norm);
            if (plan.save)
                save(optimizer, plan.save);
            sums = (progress){0};
        }
    }
    matrix_destroy(&draws);
    evs_optimizer_destroy(optimizer);
}
