/* Moves a weight part of the way to another tensor, in all the precision that it has. */
#ifndef EVS_MATH_STORAGE_BLEND_H
#define EVS_MATH_STORAGE_BLEND_H

#include "math/storage/access.h"
#include "tasks/write_task.h"

#if EVS_REAL_BITS == 32
#include "math/storage/convert.h"
#endif

EVS_INLINE vreal blended(const evs_blend_task *task, evs_place at, vreal weight) {
    return vfma(vsplat((real)task->share), load(view_operand(&task->toward), at) - weight, weight);
}

EVS_INLINE void blend_at(const evs_blend_task *task, int64_t index) {
    const evs_place at = edge_place(index, task->toward.count);
#if EVS_REAL_BITS == 32
    const evs_weight weight = view_weight(&task->weight);
    store_full_weight(weight, at, blended(task, at, load_full_weight(weight, at)), no_noise());
#else
    const evs_operand weight = view_operand(&task->weight.values);
    store(weight, at, blended(task, at, load(weight, at)));
#endif
}

#endif
