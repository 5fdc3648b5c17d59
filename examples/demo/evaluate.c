#include "evaluate.h"

#include "check.h"

#include <string.h>

enum { MAX_WINDOWS = 1 << 17, SAMPLE_SIZE = 400, SAMPLE_SEED = 2 };

double evaluate_loss(model *net, text held_out) {
    int64_t windows = held_out.size - WINDOW, spacing = 1 + windows / MAX_WINDOWS;
    double sum = 0, count = 0;
    for (int64_t start = 0; start < windows;) {
        batch examples = {.count = 0};
        for (; start < windows && examples.count < BATCH_SIZE; start += spacing)
            examples.windows[examples.count++] = held_out.bytes + start;
        sum += model_summed_loss(net, &examples);
        count += examples.count;
    }
    return sum / count;
}

/* The byte at which the running sum of the probabilities passes a number from [0, 1). */
static uint8_t choose_byte(const float *probabilities, float draw) {
    uint8_t byte = 0;
    for (; byte < BYTE_VALUES - 1 && draw >= probabilities[byte]; byte++)
        draw -= probabilities[byte];
    return byte;
}

void evaluate_print_sample(model *net, text prompt) {
    matrix draws = matrix_create(net->context, 1, SAMPLE_SIZE);
    check(evs_uniform(net->context, &draws.tensor, 0, 1, SAMPLE_SEED, 0));
    const float *fractions = matrix_download(&draws);

    uint8_t sample[WINDOW + SAMPLE_SIZE];
    memcpy(sample, prompt.bytes, WINDOW);
    for (int i = 0; i < SAMPLE_SIZE; i++) {
        batch latest = {.windows = {sample + i}, .count = 1};
        sample[WINDOW + i] = choose_byte(model_predict(net, &latest), fractions[i]);
    }
    text_print((text){sample, sizeof sample});
    matrix_destroy(&draws);
}
