/* From the entries to the tables that kernels read. */
#include <stdlib.h>

#include "core/optimizer/optimizer.h"
#include "core/tables.h"

static evs_format record_format(const evs_param_record *record) {
    evs_format format = {(evs_dtype)record->dtypes[EVS_SLOT_WEIGHT],
                         (evs_dtype)record->dtypes[EVS_SLOT_GRAD],
                         record->weights,
                         record->moments,
                         false,
                         record->strided != NULL};
    for (int slot = EVS_SLOT_OUT; slot <= EVS_SLOT_COPY; slot++)
        format.outputs = format.outputs || record->dtypes[slot];
    return format;
}

static evs_variant choose_variant(evs_format format) {
    if (format.weight == EVS_F64)
        return format.strided ? EVS_VARIANT_STRIDED_F64 : EVS_VARIANT_DENSE_F64;
    if (format.strided)
        return EVS_VARIANT_STRIDED;
#define EVS_CASE(variant, dtype, weight_format, moment_format)                                     \
    if (format.weight == (dtype) && format.grad == (dtype) && format.weights == (weight_format) && \
        format.moments == (moment_format) && !format.outputs)                                      \
        return variant;
    EVS_TUNED_FORMATS(EVS_CASE)
#undef EVS_CASE
    return EVS_VARIANT_DENSE;
}

static evs_param_desc make_desc(const evs_optimizer *optimizer, int64_t param, evs_layout *layouts,
                                int32_t *num_layouts) {
    const evs_param_record *record = &optimizer->records[param];
    evs_param_desc desc = {.count = record->count,
                           .first_layout = *num_layouts,
                           .id = record->id,
                           .offset = record->offset,
                           .format = record_format(record),
                           .variant = choose_variant(record_format(record)),
                           .copy_dtype = (evs_dtype)record->dtypes[EVS_SLOT_COPY],
                           .step_dtype = (evs_dtype)record->dtypes[EVS_SLOT_STEP],
                           .group = record->group};
    memcpy(desc.data, record->data, sizeof record->data);
    if (record->outputs)
        memcpy(desc.data + EVS_SLOT_OUT, record->outputs->data, sizeof record->outputs->data);
    for (int slot = 0; slot < EVS_SLOTS; slot++) {
        desc.layouts[slot] = EVS_DENSE;
        if (!evs_strides_of(record, slot))
            continue;
        const evs_tensor tensor = evs_slot_tensor(optimizer, param, slot);
        layouts[*num_layouts] = evs_make_view(&tensor, record->order).layout;
        desc.layouts[slot] = (int8_t)((*num_layouts)++ - desc.first_layout);
    }
    for (int slot = 0; slot < EVS_SLOT_OUT; slot++) {
        desc.sizes[slot] = (uint8_t)evs_dtype_size((evs_dtype)record->dtypes[slot]);
        if (!record->dtypes[EVS_SLOT_OUT + slot]) {
            desc.data[EVS_SLOT_OUT + slot] = desc.data[slot];
            desc.layouts[EVS_SLOT_OUT + slot] = desc.layouts[slot];
        }
    }
    return desc;
}

static void add_descs(const evs_optimizer *optimizer, evs_step_tables *plan, evs_tables *tables) {
    int32_t num_layouts = 0;
    for (int64_t i = 0; i < optimizer->num_params; i++)
        for (const evs_slot_strides *link = optimizer->records[i].strided; link; link = link->next)
            num_layouts++;
    const evs_table descs = evs_add_table(tables, optimizer->num_params, sizeof(evs_param_desc));
    const evs_table sources = evs_add_table(tables, optimizer->num_params, sizeof(evs_source));
    const evs_table layouts = evs_add_table(tables, num_layouts, sizeof(evs_layout));
    plan->prepare.descs = descs.device;
    plan->sum.sources = sources.device;
    plan->sum.layouts = layouts.device;

    num_layouts = 0;
    for (int64_t i = 0; tables->host && i < optimizer->num_params; i++) {
        const evs_param_desc desc = make_desc(optimizer, i, layouts.host, &num_layouts);
        ((evs_param_desc *)descs.host)[i] = desc;
        const bool strided = desc.layouts[EVS_SLOT_GRAD] != EVS_DENSE;
        ((evs_source *)sources.host)[i] = (evs_source){
            desc.count, strided ? desc.first_layout + desc.layouts[EVS_SLOT_GRAD] : EVS_DENSE,
            desc.format.grad, optimizer->records[i].in_norm};
        plan->sum.strided = plan->sum.strided || strided;
    }
}

/* `counts` is room for a number per parameter. */
static void add_tilings(const evs_optimizer *optimizer, evs_step_tables *plan, evs_tables *tables,
                        int64_t *counts) {
    const int64_t num_params = optimizer->num_params;
    for (int64_t i = 0; i < num_params; i++)
        counts[i] = optimizer->records[i].count;
    plan->sum.tiling =
        evs_add_tiling(tables, counts, num_params, evs_sum_tile_size(counts, num_params));
    for (int variant = 0; variant < EVS_VARIANTS; variant++) {
        int64_t elements = 0;
        for (int64_t i = 0; i < num_params; i++) {
            const evs_param_record *record = &optimizer->records[i];
            const bool takes = !record->by_matrices &&
                               choose_variant(record_format(record)) == (evs_variant)variant;
            counts[i] = takes ? record->count : 0;
            elements += counts[i];
        }
        plan->updates[variant].tiling = evs_add_tiling(
            tables, counts, num_params,
            optimizer->context->backend->update_tile((evs_variant)variant, elements));
    }
}

static void add_scratch(const evs_optimizer *optimizer, evs_step_tables *plan, evs_tables *tables) {
    plan->bindings = evs_add_scratch(tables, 1, optimizer->bindings_bytes);
    plan->sum.tile_sums = evs_add_scratch(tables, plan->sum.tiling.tiles, sizeof(double));
    plan->fold.loss_scale_copy = evs_add_scratch(tables, 1, sizeof(float));
}

static double largest_grad(const evs_optimizer *optimizer) {
    bool all_f64 = optimizer->num_params > 0;
    for (int64_t i = 0; all_f64 && i < optimizer->num_params; i++)
        all_f64 = optimizer->records[i].dtypes[EVS_SLOT_WEIGHT] == EVS_F64;
    return all_f64 ? DBL_MAX : FLT_MAX;
}

/* Hands each task the tables that it shares with the others. */
static void connect_tasks(const evs_optimizer *optimizer, evs_step_tables *plan) {
    evs_prepare_task *prepare = &plan->prepare;
    plan->fold.tile_sums = plan->sum.tile_sums;
    plan->fold.tiles = plan->sum.tiling.tiles;
    plan->fold.result = optimizer->totals[EVS_TOTAL_SUM_SQUARES];
    plan->fold.loss_scale = optimizer->totals[EVS_TOTAL_LOSS_SCALE];
    prepare->groups = plan->bindings;
    prepare->grads = plan->sum.data = (void *const *)(prepare->groups + optimizer->num_groups);
    prepare->num_params = optimizer->num_params;
    prepare->largest_grad = largest_grad(optimizer);
    prepare->squares = evs_keeps_squares(optimizer);
    prepare->loss_scale = optimizer->loss_scale;
    memcpy(prepare->totals, optimizer->totals, sizeof prepare->totals);
    bool any = false;
    for (int variant = 0; variant < EVS_VARIANTS; variant++) {
        evs_update_task *update = &plan->updates[variant];
        update->descs = prepare->descs;
        update->steps = prepare->steps;
        update->layouts = plan->sum.layouts;
        update->variant = (evs_variant)variant;
        update->follows_update = any;
        any = any || update->tiling.tiles > 0;
    }
}

typedef struct draft {
    const evs_optimizer *optimizer;
    evs_step_tables *plan;
    int64_t *counts;
} draft;

static size_t lay_out(void *what, evs_tables *tables) {
    const draft *d = what;
    add_descs(d->optimizer, d->plan, tables);
    add_tilings(d->optimizer, d->plan, tables, d->counts);
    /* They start as zeros: a block copies a turn whole, with the bytes that no step writes. */
    d->plan->prepare.steps =
        evs_add_table(tables, d->optimizer->num_params, sizeof(evs_param_step)).device;
    const size_t written = tables->bytes;
    add_scratch(d->optimizer, d->plan, tables);
    return written;
}

static evs_status build_plan(const evs_optimizer *optimizer, evs_step_tables *plan,
                             int64_t *counts) {
    EVS_TRY(evs_build_tables(optimizer->context, lay_out, &(draft){optimizer, plan, counts},
                             &plan->memory));
    for (int variant = 0; variant < EVS_VARIANTS; variant++) {
        const evs_tiling *tiling = &plan->updates[variant].tiling;
        EVS_TRY_AT(evs_check_tiles(optimizer->context, tiling->tiles, tiling->tile_size),
                   "optimizer: its parameters of one format are ");
    }
    connect_tasks(optimizer, plan);
    return EVS_OK;
}

static evs_step_tables *free_plan(evs_context *context, evs_step_tables *plan) {
    evs_step_tables *earlier = plan->earlier;
    evs_free(context, plan->memory);
    free(plan);
    return earlier;
}

static evs_status replan(evs_optimizer *optimizer, int64_t *counts) {
    evs_step_tables *plan = NULL;
    EVS_HOST_ALLOC(plan, 1);
    const evs_status status = build_plan(optimizer, plan, counts);
    if (status != EVS_OK) {
        free_plan(optimizer->context, plan);
        return status;
    }
    evs_step_tables *old = optimizer->plan;
    plan->earlier = !old || old->captured ? old : free_plan(optimizer->context, old);
    optimizer->plan = plan;
    optimizer->tables_current = true;
    return EVS_OK;
}

evs_status evs_ensure_tables(evs_optimizer *optimizer) {
    const bool capturing = optimizer->context->backend->capturing(optimizer->context);
    if (optimizer->tables_current) {
        optimizer->plan->captured = optimizer->plan->captured || capturing;
        return EVS_OK;
    }
    EVS_REQUIRE(!capturing, "optimizer: this step cannot be captured in a graph; first run one "
                            "warm-up step with gradients of the same types and strides");
    int64_t *counts = NULL;
    EVS_HOST_ALLOC(counts, optimizer->num_params);
    const evs_status status = replan(optimizer, counts);
    free(counts);
    return status;
}

void evs_free_step_tables(evs_optimizer *optimizer) {
    while (optimizer->plan)
        optimizer->plan = free_plan(optimizer->context, optimizer->plan);
}
