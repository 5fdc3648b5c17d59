/* Random training with less on the device, beside a twin that takes ordinary steps. */
#ifndef TESTS_OFFLOADING_H
#define TESTS_OFFLOADING_H

#include "model.h"

enum { LARGE = 1 << 17 }; /* elements from which the library stages a parameter */

/* Row-major, and of zeros. */
evs_tensor new_pinned(evs_dtype dtype, dims shape);

/* The seed chooses the model, the staging memory, the mode, and the order of the gradients. */
void check_random_offloading(uint64_t seed);

#endif
