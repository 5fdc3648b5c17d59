/* The back ends that tests run on, and the one that the running test has. */
#ifndef TESTS_TARGET_H
#define TESTS_TARGET_H

#include <evenstep.h>

/* CUDA stands for the build's GPU, AMD's too, as "cuda" does in PyTorch. */
typedef enum target { SCALAR, AVX2, AVX512, NEON, CUDA, NUM_TARGETS } target;

const char *target_name(target which);

/* Makes the target current until the scope ends. False if this machine lacks it. */
bool enter_target(target which);

/* A context of the current target, new for each test. */
evs_context *test_context(void);
evs_device test_device(void);

/* The options of test_context(), to be changed and given to new_context. */
evs_context_options target_options(void);
evs_context *new_context(evs_context_options options);
evs_context *context_with_threads(int32_t threads);

#endif
