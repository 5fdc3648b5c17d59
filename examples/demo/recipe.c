#include "recipe.h"

#include "check.h"

#include <math.h>
#include <string.h>

enum { MAX_STEPS = 100000000, MAX_DEFAULT_STEPS = 3000, MAX_PASSES = 4, BATCH_SEED = 1 };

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
    [EVS_ADEMAMIX] = {"ademamix", 6e-3, 0.1},
};

evs_rule recipe_rule_named(const char *name) {
    for (size_t rule = 0; rule < sizeof rules / sizeof *rules; rule++)
        if (strcmp(name, rules[rule].name) == 0)
            return (evs_rule)rule;
    errx(EXIT_FAILURE, "--rule takes " RULE_NAMES ", not '%s'", name);
}

int recipe_default_steps(text training) {
    int64_t steps = MAX_PASSES * training.size / BATCH_SIZE;
    return steps < MAX_DEFAULT_STEPS ? (int)steps : MAX_DEFAULT_STEPS;
}

int recipe_parse_steps(const char *flag, const char *word) {
    char *end = NULL;
    long steps = strtol(word, &end, 10);
    if (*end || steps < 1 || steps > MAX_STEPS)
        errx(EXIT_FAILURE, "%s takes a number from 1 to %d, not '%s'", flag, MAX_STEPS, word);
    return (int)steps;
}

evs_group recipe_group(evs_rule rule) {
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

/* A short ramp up, then a straight line down to zero. */
evs_group recipe_group_at(evs_group peak, int step, int steps) {
    double done = (step - 0.5) / steps;
    peak.lr.value *= fmin(done / warm_up_share, (1 - done) / (1 - warm_up_share));
    return peak;
}

/* Random numbers depend on the seed and the offset alone: every device draws the same batches. */
batch recipe_draw_batch(text training, const matrix *draws, int step) {
    check(
        evs_uniform(draws->context, &draws->tensor, 0, 1, BATCH_SEED, (uint64_t)step * BATCH_SIZE));
    const float *fractions = matrix_download(draws);
    batch examples = {.count = BATCH_SIZE};
    for (int i = 0; i < BATCH_SIZE; i++)
        examples.windows[i] =
            training.bytes + (int64_t)(fractions[i] * (double)(training.size - WINDOW));
    return examples;
}
