#ifndef EVS_MATH_STEP_RESCALE_H
#define EVS_MATH_STEP_RESCALE_H

#include "math/storage/access.h"
#include "tasks/matrix_task.h"

/* Two factors, since their product may lie outside f32. The thread that has a matrix's first
 * element `leads`. */
EVS_INLINE void find_factors(const evs_rescale_task *task, int64_t matrix, bool leads,
                             float *factors) {
    double factor = task->factors ? task->factors[matrix] * (float)task->factor : task->factor;
    if (task->norms) {
        const double norm = task->norms[matrix];
        const double asked = norm < task->eps ? task->eps : norm;
        const double divisor = norm < asked * task->least_norm ? norm / task->least_norm : asked;
        if (leads)
            task->undo[matrix] = norm == 0 ? 0 : (float)(divisor / asked / factor);
        factor = norm == 0 ? 0 : factor / divisor;
    }
    const double shift = range_shift(fabs(factor));
    factors[0] = (float)shift;
    factors[1] = (float)(shift == 1 ? factor : factor / shift);
}

EVS_INLINE evs_operand batch_member(evs_batch batch, int64_t matrix) {
    const evs_operand all =
        make_operand(batch.data, NULL, batch.dtype == EVS_F16 ? EVS_F16 : EVS_F32);
    return make_operand(dense_address(all, matrix * batch.stride), NULL, all.dtype);
}

/* x holds the elements from `index` on. Callers take whole vectors: the last runs into the padding
 * behind its matrix, which nothing else reads. */
EVS_INLINE vreal rescaled(const evs_rescale_task *task, vreal x, int64_t index,
                          const float *factors) {
    x = x * factors[0] * factors[1];
    if (!task->side)
        return x;
    const int64_t period = task->side + 1;
    for (int64_t lane = task->side - (index + task->side) % period; lane < LANES; lane += period)
        x = vselect(vlane_numbers() == (uint32_t)lane, x + task->diagonal, x);
    return x;
}

#endif
