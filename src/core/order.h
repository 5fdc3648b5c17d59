/* The order in which a tensor's elements are numbered, and the layout that follows from it. */
#ifndef EVS_CORE_ORDER_H
#define EVS_CORE_ORDER_H

#include "tasks/layout.h"

/* Dimensions from the innermost outward. */
typedef struct evs_order {
    uint8_t dims[EVS_MAX_DIMS];
} evs_order;

evs_order evs_row_major_order(int32_t ndim);

/* By growing stride. Ties stay in row-major order. */
evs_order evs_memory_order(const evs_tensor *tensor);

/* Whether, in this order, element i lies at offset i. */
bool evs_is_dense(const evs_tensor *tensor, evs_order order);

void evs_set_dense_strides(evs_tensor *tensor, evs_order order);

evs_view evs_make_view(const evs_tensor *tensor, evs_order order);

#endif
