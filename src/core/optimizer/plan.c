/* From the entries to the tables that kernels read. */
#include <stdlib.h>

#include "core/optimizer/optimizer.h"
#include "core/tables.h"

static evs_format entry_format(const evs_entry *entry) {
    evs_format format = {(evs_dtype)entry->dtypes[EVS_SLOT_WEIGHT],
                         (evs_dtype)entry->dtypes[EVS_SLOT_GRAD],
                         entry->weights,
                         entry->moments,
                         false,
                         entry->strided != NULL};
    for (int slot = EVS_SLOT_OUT; slot <= EVS_SLOT_COPY; slot++)
        format.outputs = format.outputs || entry->dtypes[slot];
    return format;
}

static evs_path choose_path(evs_format format) {
    if (format.weight == EVS_F64)
        return format.strided ? EVS_PATH_STRIDED_F64 : EVS_PATH_DENSE_F64;
    if (format.strided)
        return EVS_PATH_STRIDED;
#define EVS_CASE(path, dtype, weight_format, moment_format)                                        \
    if (format.weight == (dtype) && format.grad == (dtype) && format.weights == (weight_format) && \
        format.moments == (moment_format) && !format.outputs)                                      \
        return path;
    EVS_TUNED_FORMATS(EVS_CASE)
#undef EVS_CASE
    return EVS_PATH_DENSE;
}

static evs_job make_job(const evs_optimizer *optimizer, int64_t param, evs_layout *layouts,
                        int32_t *num_layouts) {
    const evs_entry *entry = &optimizer->entries[param];
    evs_job job = {.count = entry->count,
                   .first_layout = *num_layouts,
                   .id = entry->id,
                   .offset = entry->offset,
                   .format = entry_format(entry),
                   .path = choose_path(entry_format(entry)),
                   .copy_dtype = (evs_dtype)entry->dtypes[EVS_SLOT_COPY],
                   .step_dtype = (evs_dtype)entry->dtypes[EVS_SLOT_STEP],
                   .group = entry->group};
    memcpy(job.data, entry->data, sizeof entry->data);
    if (entry->outputs)
        memcpy(job.data + EVS_SLOT_OUT, entry->outputs->data, sizeof entry->outputs->data);
    for (int slot = 0; slot < EVS_SLOTS; slot++) {
        job.layouts[slot] = EVS_DENSE;
        if (!evs_strides_of(entry, slot))
            continue;
        const evs_tensor tensor = evs_slot_tensor(optimizer, param, slot);
        layouts[*num_layouts] = evs_make_view(&tensor, entry->order).layout;
        job.layouts[slot] = (int8_t)((*num_layouts)++ - job.first_layout);
    }
    for (int slot = 0; slot < EVS_SLOT_OUT; slot++) {
        job.sizes[slot] = (uint8_t)evs_dtype_size((evs_dtype)entry->dtypes[slot]);
        if (!entry->dtypes[EVS_SLOT_OUT + slot]) {
            job.data[EVS_SLOT_OUT + slot] = job.data[slot];
            job.layouts[EVS_SLOT_OUT + slot] = job.layouts[slot];
        }
    }
    return job;
}

static void add_jobs(const evs_optimizer *optimizer, evs_plan *plan, evs_tables *tables) {
    int32_t num_layouts = 0;
    for (int64_t i = 0; i < optimizer->num_params; i++)
        for (const evs_slot_strides *link = optimizer->entries[i].strided; link; link = link->next)
            num_layouts++;
    const evs_table jobs = evs_add_table(tables, optimizer->num_params, sizeof(evs_job));
    const evs_table sources = evs_add_table(tables, optimizer->num_params, sizeof(evs_source));
    const evs_table layouts = evs_add_table(tables, num_layouts, sizeof(evs_layout));
    plan->prepare.jobs = jobs.device;
    plan->sum.sources = sources.device;
    plan->sum.layouts = layouts.device;

    num_layouts = 0;
    for (int64_t i = 0; tables->host && i < optimizer->num_params; i++) {
        const evs_job job = make_job(optimizer, i, layouts.host, &num_layouts);
        ((evs_job *)jobs.host)[i] = job;
        const bool strided = job.layouts[EVS_SLOT_GRAD] != EVS_DENSE;
        ((evs_source *)sources.host)[i] = (evs_source){
            job.count, strided ? job.first_layout + job.layouts[EVS_SLOT_GRAD] : EVS_DENSE,
            job.format.grad, optimizer->entries[i].in_norm};
        plan->sum.strided = plan->sum.strided || strided;
    }
}

/* `counts` is room for a number per parameter. */
static void add_tilings(const evs_optimizer *optimizer, evs_plan *plan, evs_tables *tables,
                        int64_t *counts) {
    const int64_t num_params = optimizer->num_params;
    for (int64_t i = 0; i < num_params; i++)
        counts[i] = optimizer->entries[i].count;
    plan->sum.tiling =
        evs_add_tiling(tables, counts, num_params, evs_sum_tile_size(counts, num_params));
    for (int path = 0; path < EVS_PATHS; path++) {
        int64_t elements = 0;
        for (int64_t i = 0; i < num_params; i++) {
            const evs_entry *entry = &optimizer->entries[i];
            const bool takes =
                !entry->by_matrices && choose_path(entry_format(entry)) == (evs_path)path;
            counts[i] = takes ? entry->count : 0;
            elements += counts[i];
        }
        plan->updates[path].tiling =
            evs_add_tiling(tables, counts, num_params,
                           optimizer->context->backend->update_tile((evs_path)path, elements));
    }
}

static void add_scratch(const evs_optimizer *optimizer, evs_plan *plan, evs_tables *tables) {
    plan->bindings = evs_add_scratch(tables, 1, optimizer->bindings_bytes);
    plan->sum.tile_sums = evs_add_scratch(tables, plan->sum.tiling.tiles, sizeof(double));
    plan->fold.loss_scale_copy = evs_add_scratch(tables, 1, sizeof(float));
}

static double largest_grad(const evs_optimizer *optimizer) {
    bool all_f64 = optimizer->num_params > 0;
    for (int64_t i = 0; all_f64 && i < optimizer->num_params; i++)
        all_f64 = optimizer->entries[i].dtypes[EVS_SLOT_WEIGHT] == EVS_F64;
    return all_f64 ? DBL_MAX : FLT_MAX;
}

/* Hands each task the tables that it shares with the others. */
static void connect_tasks(const evs_optimizer *optimizer, evs_plan *plan) {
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
    for (int path = 0; path < EVS_PATHS; path++) {
        evs_update_task *update = &plan->updates[path];
        update->jobs = prepare->jobs;
        update->turns = prepare->turns;
        update->layouts = plan->sum.layouts;
        update->path = (evs_path)path;
        update->follows_update = any;
        any = any || update->tiling.tiles > 0;
    }
}

typedef struct draft {
    const evs_optimizer *optimizer;
    evs_plan *plan;
    int64_t *counts;
} draft;

static size_t lay_out(void *what, evs_tables *tables) {
    const draft *d = what;
    add_jobs(d->optimizer, d->plan, tables);
    add_tilings(d->optimizer, d->plan, tables, d->counts);
    /* They start as zeros: a block copies a turn whole, with the bytes that no step writes. */
    d->plan->prepare.turns =
        evs_add_table(tables, d->optimizer->num_params, sizeof(evs_turn)).device;
    const size_t written = tables->bytes;
    add_scratch(d->optimizer, d->plan, tables);
    return written;
}

static evs_status build_plan(const evs_optimizer *optimizer, evs_plan *plan, int64_t *counts) {
    EVS_TRY(evs_build_tables(optimizer->context, lay_out, &(draft){optimizer, plan, counts},
                             &plan->memory));
    for (int path = 0; path < EVS_PATHS; path++) {
        const evs_tiling *tiling = &plan->updates[path].tiling;
        EVS_TRY_AT(evs_check_tiles(optimizer->context, tiling->tiles, tiling->tile_size),
                   "optimizer: its parameters of one format are ");
    }
    connect_tasks(optimizer, plan);
    return EVS_OK;
}

static evs_plan *free_plan(evs_context *context, evs_plan *plan) {
    evs_plan *earlier = plan->earlier;
    evs_free(context, plan->memory);
    free(plan);
    return earlier;
}

static evs_status replan(evs_optimizer *optimizer, int64_t *counts) {
    evs_plan *plan = NULL;
    EVS_HOST_ALLOC(plan, 1);
    const evs_status status = build_plan(optimizer, plan, counts);
    if (status != EVS_OK) {
        free_plan(optimizer->context, plan);
        return status;
    }
    evs_plan *old = optimizer->plan;
    plan->earlier = !old || old->captured ? old : free_plan(optimizer->context, old);
    optimizer->plan = plan;
    optimizer->plan_current = true;
    return EVS_OK;
}

evs_status evs_ensure_plan(evs_optimizer *optimizer) {
    const bool capturing = optimizer->context->backend->capturing(optimizer->context);
    if (optimizer->plan_current) {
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

void evs_free_plans(evs_optimizer *optimizer) {
    while (optimizer->plan)
        optimizer->plan = free_plan(optimizer->context, optimizer->plan);
}
