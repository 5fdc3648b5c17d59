/* A seeded sequence of choices. Roll once in an expression: C leaves the order of two open. */
#ifndef TESTS_DICE_H
#define TESTS_DICE_H

#include "numbers.h"

#include <stdlib.h>

typedef struct dice {
    uint64_t seed;
    int64_t rolls;
} dice;

static inline uint64_t roll_bits(dice *d) {
    return random_bits(d->seed, d->rolls++);
}

/* From 0 to sides - 1. */
static inline int roll(dice *d, int sides) {
    return sides > 1 ? (int)(roll_bits(d) % (uint64_t)sides) : 0;
}

static inline bool one_in(dice *d, int sides) {
    return roll(d, sides) == 0;
}

/* How many random cases to run: what the environment variable says, if it is set. */
static inline int64_t cases_wanted(const char *variable, int64_t usual) {
    const char *text = getenv(variable);
    int64_t asked = text ? strtoll(text, NULL, 10) : 0;
    return asked > 0 ? asked : usual;
}

#endif
