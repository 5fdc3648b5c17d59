/* Accumulating gradients, with the one rounding that PyTorch's += has. */
#ifndef EVS_MATH_STEP_ADD_H
#define EVS_MATH_STEP_ADD_H

#include "math/storage/access.h"
#include "tasks/write_task.h"

EVS_INLINE void add_vector(evs_operand to, evs_operand a, evs_operand b, evs_place at) {
    if (b.data)
        store(to, at, load(a, at) + load(b, at));
    else
        store(to, at, load(a, at));
}

EVS_INLINE bool is_plain_bf16(evs_operand operand) {
    return operand.dtype == EVS_BF16 && is_plain(operand);
}

EVS_INLINE evs_operand as_plain_bf16(evs_operand operand) {
    return make_operand(operand.data, NULL, EVS_BF16);
}

/* With the type a constant, no branch lies between the loads. Narrow types need that most. */
EVS_INLINE void add_at(const evs_add_task *task, int64_t index) {
    const evs_operand to = view_operand(&task->to);
    const evs_operand a = view_operand(&task->a);
    const evs_operand b = view_operand(&task->b);
    const evs_place at = edge_place(index, task->to.count);
    if (task->copied_size)
        copy_vector(to, a, at, task->copied_size);
    else if (at.count == LANES && is_plain_bf16(to) && is_plain_bf16(a) &&
             (!b.data || is_plain_bf16(b)))
        add_vector(as_plain_bf16(to), as_plain_bf16(a), as_plain_bf16(b), plain_place(index));
    else
        add_vector(to, a, b, at);
}

#endif
