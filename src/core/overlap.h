/* Whether checked tensors share memory. Interleaved views, such as two sets of columns of one
 * matrix, do not. Strides too tangled to decide quickly count as overlapping. */
#ifndef EVS_CORE_OVERLAP_H
#define EVS_CORE_OVERLAP_H

#include "evenstep.h"

/* From the first byte to just past the last; empty for an empty tensor. */
typedef struct evs_extent {
    uintptr_t begin, end;
} evs_extent;

evs_extent evs_tensor_extent(const evs_tensor *tensor);

bool evs_overlap(const evs_tensor *a, const evs_tensor *b);

/* Whether two tensors of one shape are the same view. */
bool evs_same_elements(const evs_tensor *a, const evs_tensor *b);

/* Refuses a tensor in which two indices name the same element. */
evs_status evs_check_writable(const evs_tensor *tensor);

#endif
