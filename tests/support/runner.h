/* TEST(name) { ... } defines a test and registers it as "file/name/target" for every target. */
#ifndef TESTS_RUNNER_H
#define TESTS_RUNNER_H

#include "target.h"

enum {
    ONCE = 1 << SCALAR, /* for what doesn't depend on the target */
    GPUS = 1 << CUDA,
    ALL_TARGETS = (1 << NUM_TARGETS) - 1,
    CPUS = ALL_TARGETS & ~GPUS
};

#define TEST(name) TEST_ON(ALL_TARGETS, name)

#define TEST_ON(targets, name)                                                                     \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void) {                               \
        register_test(__FILE__, #name, name, targets);                                             \
    }                                                                                              \
    static void name(void)

void register_test(const char *path, const char *name, void (*body)(void), int targets);

/* Whether the environment variable is set to anything but "" or "0". */
bool is_switched_on(const char *variable);

/* With $EVENSTEP_TEST_QUICK, heavy tests shrink to what a sanitizer runs in a moment. */
bool is_quick_run(void);

#endif
