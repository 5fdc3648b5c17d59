/* Which launches a step needs, and what each takes of a parameter. */
#include <stdlib.h>

#include "core/optimizer/offload/staging.h"

evs_format evs_format_of(const evs_param_record *record) {
    evs_format format = {(evs_dtype)record->dtypes[EVS_SLOT_WEIGHT],
                         (evs_dtype)record->dtypes[EVS_SLOT_GRAD],
                         record->weights,
                         evs_moments_in_use(record),
                         false,
                         record->strided != NULL};
    for (int slot = EVS_SLOT_OUT; record->outputs && slot <= EVS_SLOT_COPY; slot++)
        format.outputs = format.outputs || record->dtypes[slot];
    return format;
}

/* Offloaded state is cut into chunks, which the squares would reach across. */
static bool has_crossed_grad(const evs_param_record *record) {
    const evs_slot_strides *link = record->strided;
    if (!link || link->slot != EVS_SLOT_GRAD || link->next || record->ndim != 2 || record->offload)
        return false;
    const uint8_t *dims = record->order.dims;
    return link->strides[dims[1]] == 1 && (uint64_t)link->strides[dims[0]] <= UINT32_MAX &&
           record->shape[dims[0]] % EVS_CROSSED_SIDE == 0 && record->count <= UINT32_MAX &&
           record->shape[dims[1]] >= EVS_CROSSED_SIDE;
}

evs_variant evs_variant_of(const evs_param_record *record, evs_rule family) {
    const evs_format own = evs_format_of(record);
    if (own.weight == EVS_F64)
        return own.strided || !EVS_HAS_LOOP(family, EVS_VARIANT_DENSE_F64) ? EVS_VARIANT_STRIDED_F64
                                                                           : EVS_VARIANT_DENSE_F64;
    for (evs_variant variant = 0; variant < EVS_VARIANT_DENSE; variant++) {
        const evs_format tuned = tuned_format(variant);
        if (own.weight == tuned.weight && own.grad == tuned.grad && own.weights == tuned.weights &&
            own.moments == tuned.moments && own.outputs <= tuned.outputs &&
            (tuned.strided ? has_crossed_grad(record) : !own.strided) &&
            EVS_HAS_LOOP(family, variant))
            return variant;
    }
    return own.strided ? EVS_VARIANT_STRIDED : EVS_VARIANT_DENSE;
}

static int64_t work_in(const evs_param_record *record, evs_stage stage) {
    if (stage == EVS_STAGE_UPDATE)
        return record->rule == EVS_MUON ? 0 : record->count;
    if (stage == EVS_STAGE_TILES)
        return evs_count_sums(record->rule) ? record->count : 0;
    const evs_lines lines = evs_cut_lines(record);
    return lines.matrices * (stage == EVS_STAGE_PATCHES  ? (int64_t)lines.bands * lines.strips
                             : stage == EVS_STAGE_ROWS   ? lines.rows
                             : stage == EVS_STAGE_TOTALS ? lines.band != 0
                                                         : lines.columns);
}

/* Of a parameter that has work in that stage. The stages over lines take any format. */
static evs_update_kernel kernel_for(const evs_optimizer *optimizer, int64_t param, evs_stage stage,
                                    int64_t sum_tile) {
    const evs_param_record *record = &optimizer->records[param];
    const bool updates = stage == EVS_STAGE_UPDATE;
    const evs_rule family = updates ? record->family : evs_reducer_of(record->rule);
    const evs_variant general =
        record->dtypes[EVS_SLOT_WEIGHT] == EVS_F64 ? EVS_VARIANT_STRIDED_F64 : EVS_VARIANT_STRIDED;
    return (evs_update_kernel){
        .task = {.stage = stage,
                 .family = family,
                 .variant = updates || stage == EVS_STAGE_TILES ? evs_variant_of(record, family)
                                                                : general},
        .staged = updates && record->offload && evs_stages_state(optimizer, param, sum_tile)};
}

static bool is_same(const evs_update_kernel *a, const evs_update_kernel *b) {
    return a->task.stage == b->task.stage && a->task.variant == b->task.variant &&
           a->task.family == b->task.family && a->staged == b->staged;
}

static evs_status note_kernel(evs_step_tables *tables, evs_update_kernel wanted, int64_t elements) {
    int32_t k = 0;
    while (k < tables->num_kernels && !is_same(&tables->kernels[k], &wanted))
        k++;
    if (k == tables->num_kernels) {
        evs_update_kernel *longer = NULL;
        EVS_HOST_ALLOC(longer, k + 1);
        for (int32_t i = 0; i <= k; i++)
            longer[i] = i < k ? tables->kernels[i] : wanted;
        free(tables->kernels);
        tables->kernels = longer;
        tables->num_kernels++;
    }
    tables->kernels[k].elements += elements;
    return EVS_OK;
}

evs_status evs_find_kernels(const evs_optimizer *optimizer, int64_t sum_tile,
                            evs_step_tables *tables) {
    for (evs_stage stage = 0; stage < (optimizer->reduces ? EVS_STAGES : 1); stage++)
        for (int64_t i = 0; i < optimizer->num_params; i++)
            if (work_in(&optimizer->records[i], stage))
                EVS_TRY(note_kernel(tables, kernel_for(optimizer, i, stage, sum_tile),
                                    optimizer->records[i].count));
    return EVS_OK;
}

int64_t evs_work_for(const evs_optimizer *optimizer, const evs_update_kernel *kernel, int64_t param,
                     int64_t sum_tile) {
    const int64_t work = work_in(&optimizer->records[param], kernel->task.stage);
    if (work == 0)
        return 0;
    const evs_update_kernel own = kernel_for(optimizer, param, kernel->task.stage, sum_tile);
    return is_same(&own, kernel) ? work : 0;
}

int64_t evs_tile_size_of(const evs_optimizer *optimizer, const evs_update_kernel *kernel) {
    switch (kernel->task.stage) {
    case EVS_STAGE_UPDATE:
        return optimizer->context->backend->update_tile(kernel->task.variant, kernel->elements);
    case EVS_STAGE_TILES:
        return EVS_REDUCE_TILE;
    case EVS_STAGE_ROWS:
    case EVS_STAGE_COLUMNS:
        return EVS_LINES_IN_TILE;
    default:
        return 1;
    }
}
