/* From one storage format to another. */
#ifndef EVS_MATH_STORAGE_CONVERT_H
#define EVS_MATH_STORAGE_CONVERT_H

#include "math/storage/codes.h"
#include "math/storage/linear_codes.h"
#include "math/storage/weights.h"
#include "tasks/write_task.h"

EVS_INLINE bool holds_codes(const evs_storage_view *storage) {
    return storage->values.dtype == EVS_I8 || storage->values.dtype == EVS_U8;
}

EVS_INLINE evs_weight view_weight(const evs_storage_view *storage) {
    const evs_weight weight = {storage->format, view_operand(&storage->values),
                               view_operand(&storage->extra)};
    return weight;
}

/* Vectors of f32 have no loads and stores of f64, so these two go lane by lane. */
EVS_RARE vreal load_f64(evs_operand from, evs_place at) {
    evs_vector_buffer buffer;
    evs_run run = {0, 0};
    EVS_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        buffer.full[lane] =
            lane < at.count
                ? (real)((const double *)from.data)[next_offset(from.layout, at.index + lane, &run)]
                : 0;
    return vload(buffer.full);
}

EVS_RARE void store_f64(evs_operand to, evs_place at, vreal x) {
    evs_vector_buffer buffer;
    vstore(buffer.full, x);
    evs_run run = {0, 0};
    EVS_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        if (lane < at.count)
            ((double *)to.data)[next_offset(to.layout, at.index + lane, &run)] = buffer.full[lane];
}

/* Any NaN comes as the quiet one. */
EVS_INLINE vreal load_stored(const evs_storage_view *from, evs_place at) {
    const evs_operand values = view_operand(&from->values);
    const vreal x = from->extra.dtype == EVS_BF16 ? load_linear_codes(values, from->extra.data, at)
                    : holds_codes(from)
                        ? load_codes(values, load_offset(from->extra.data, at.index), at)
                    : values.dtype == EVS_F64 ? load_f64(values, at)
                                              : load_full_weight(view_weight(from), at);
    return vselect(visnan(x), vfrom_bits(vsplat_bits(QUIET_NAN)), x);
}

/* A master and a split weight break ties differently. This moves such a number by the least amount
 * that makes the new format round it to the half weight that is there. */
EVS_INLINE vreal keep_half_weight(evs_weight to, evs_place at, vreal x) {
    const vbits half = vbits_of(load(to.values, at));
    if (to.format == EVS_WEIGHTS_MASTER)
        return vselect(vbits_of(round_to_half(x, to.values.dtype)) == half, x,
                       vfrom_bits(vbits_of(x) + 1U));
    const uint32_t largest_remainder = to.format == EVS_WEIGHTS_SPLIT8 ? 0x7f00U : 0x7fffU;
    return vfrom_bits(vmin_unsigned(vbits_of(x), half + largest_remainder));
}

EVS_INLINE void convert_to_codes(const evs_convert_task *task, evs_place first) {
    vreal x[GROUP_VECTORS];
    vbits noise[GROUP_VECTORS];
    for (int k = 0; k < GROUP_VECTORS; k++) {
        x[k] = load_stored(&task->from, place_in_group(first, k));
        if (task->to.values.dtype == EVS_U8)
            x[k] = vselect(x[k] < 0, vfrom_bits(vsplat_bits(QUIET_NAN)), vabs(x[k]));
        noise[k] = no_noise();
    }
    const evs_operand codes = view_operand(&task->to.values);
    if (task->to.extra.dtype == EVS_BF16)
        store_linear_codes(codes, task->to.extra.data, first, x, noise);
    else
        store_codes(codes, task->to.extra.data, first, x, noise, REAL_MIN);
}

/* Returns how many elements it took. */
EVS_INLINE int convert_at(const evs_convert_task *task, int64_t index) {
    const evs_place at = edge_place(index, task->to.values.count);
    if (holds_codes(&task->to)) {
        convert_to_codes(task, at);
        return GROUP_VECTORS * LANES;
    }
    const evs_weight to = view_weight(&task->to);
    const vreal x = load_stored(&task->from, at);
    if (task->same_values)
        store_extra(to, at, keep_half_weight(to, at, x), no_noise());
    else if (to.values.dtype == EVS_F64)
        store_f64(to.values, at, x);
    else
        store_full_weight(to, at, x, no_noise());
    return LANES;
}

#endif
