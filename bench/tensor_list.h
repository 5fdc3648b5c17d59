/* Random tensors in a workload's shapes, each an allocation of its own as in a framework. */
#ifndef BENCH_TENSOR_LIST_H
#define BENCH_TENSOR_LIST_H

#include "workloads.h"

#include <evenstep.h>

/* Every tensor can move up by this many bytes: see tensor_list_moved(). */
enum { SPARE_BYTES = 512 };

/* Starts as zeros. */
typedef struct tensor_list {
    evs_dtype dtype; /* 0 while it is empty */
    int count;
    evs_tensor tensors[MAX_TENSORS];
} tensor_list;

/* Makes the list hold numbers of this type from [-0.01, 0.01), or nothing for type 0. If it does
 * already, they stay. False, and an empty list, if the memory ran out. */
bool tensor_list_prepare(tensor_list *list, evs_context *context, const workload *model,
                         evs_dtype dtype, uint64_t seed);

void tensor_list_release(tensor_list *list, evs_context *context);

/* The same shape, at most SPARE_BYTES further into the allocation. */
static inline evs_tensor tensor_list_moved(const tensor_list *list, int index, size_t bytes) {
    evs_tensor moved = list->tensors[index];
    moved.data = (char *)moved.data + bytes;
    return moved;
}

#endif
