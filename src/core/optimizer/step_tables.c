/* From the records to the tables that kernels read. */
#include <stdlib.h>

#include "core/optimizer/offload/staging.h"

/* With no `layouts`, the tables have the parameter's already. */
static evs_param_desc make_desc(const evs_optimizer *optimizer, int64_t param, evs_layout *layouts,
                                int32_t *num_layouts) {
    const evs_param_record *record = &optimizer->records[param];
    evs_param_desc desc = {.count = record->count,
                           .first_layout = *num_layouts,
                           .id = record->id,
                           .offset = record->offset,
                           .format = evs_format_of(record),
                           .variant = evs_variant_of(record, record->family),
                           .copy_dtype = (evs_dtype)record->dtypes[EVS_SLOT_COPY],
                           .step_dtype = (evs_dtype)record->dtypes[EVS_SLOT_STEP],
                           .group = record->group,
                           .moments = record->kept_moments,
                           .linear = record->moments == EVS_MOMENTS_LINEAR8};
    if (desc.variant == EVS_VARIANT_F32_CROSSED) {
        desc.grad_pitch = (uint32_t)record->strided->strides[record->order.dims[0]];
        desc.columns = (uint32_t)record->shape[record->order.dims[0]];
    }
    memcpy(desc.data, record->data, sizeof record->data);
    if (record->outputs)
        memcpy(desc.data + EVS_SLOT_OUT, record->outputs->data, sizeof record->outputs->data);
    memset(desc.layouts, EVS_DENSE, sizeof desc.layouts);
    for (const evs_slot_strides *link = record->strided; link; link = link->next) {
        const int slot = link->slot;
        const evs_tensor tensor = evs_slot_tensor(optimizer, param, slot);
        if (layouts)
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

typedef struct draft {
    const evs_optimizer *optimizer;
    evs_step_tables *result;
    int64_t *counts; /* room for a number per parameter */
    int64_t sum_tile;
} draft;

static void add_descs(const draft *d, evs_tables *tables) {
    const evs_optimizer *optimizer = d->optimizer;
    int32_t num_layouts = 0;
    for (int64_t i = 0; i < optimizer->num_params; i++)
        for (const evs_slot_strides *link = optimizer->records[i].strided; link; link = link->next)
            num_layouts++;
    const evs_table descs = evs_add_table(tables, optimizer->num_params, sizeof(evs_param_desc));
    const evs_table sources = evs_add_table(tables, optimizer->num_params, sizeof(evs_source));
    const evs_table layouts = evs_add_table(tables, num_layouts, sizeof(evs_layout));
    evs_sum_task *sum = &d->result->sum;
    d->result->params.descs = descs.device;
    d->result->params.layouts = sum->layouts = layouts.device;
    sum->sources = sources.device;

    num_layouts = 0;
    for (int64_t i = 0; tables->host && i < optimizer->num_params; i++) {
        const evs_param_desc desc = make_desc(optimizer, i, layouts.host, &num_layouts);
        ((evs_param_desc *)descs.host)[i] = desc;
        d->result->first_layouts[i] = desc.first_layout;
        const bool strided = desc.layouts[EVS_SLOT_GRAD] != EVS_DENSE;
        ((evs_source *)sources.host)[i] = (evs_source){
            desc.count, strided ? desc.first_layout + desc.layouts[EVS_SLOT_GRAD] : EVS_DENSE,
            desc.format.grad, optimizer->records[i].in_norm};
        sum->strided = sum->strided || strided;
    }
}

static evs_tiling add_tiling(const draft *d, evs_tables *tables, int64_t tile_size,
                             int32_t *firsts) {
    const int64_t num_params = d->optimizer->num_params;
    for (int64_t i = 0; tables->host && i < num_params; i++)
        firsts[i + 1] = (int32_t)(firsts[i] + divide_up(d->counts[i], tile_size));
    return evs_add_tiling(tables, d->counts, num_params, tile_size);
}

static void add_tilings(const draft *d, evs_tables *tables) {
    const evs_optimizer *optimizer = d->optimizer;
    for (int64_t i = 0; i < optimizer->num_params; i++)
        d->counts[i] = optimizer->records[i].count;
    d->result->sum.tiling = add_tiling(d, tables, d->sum_tile, d->result->first_sum_tiles);
    const size_t bytes = (size_t)(optimizer->num_params + 1) * sizeof(int32_t);
    const evs_table firsts = evs_add_table(tables, 1, bytes);
    d->result->fold.first_tiles = firsts.device;
    if (firsts.host)
        memcpy(firsts.host, d->result->first_sum_tiles, bytes);
    for (int32_t k = 0; k < d->result->num_kernels; k++) {
        evs_update_kernel *kernel = &d->result->kernels[k];
        for (int64_t i = 0; i < optimizer->num_params; i++)
            d->counts[i] = evs_work_for(optimizer, kernel, i, d->sum_tile);
        kernel->task.tiling =
            add_tiling(d, tables, evs_tile_size_of(optimizer, kernel), kernel->first_tiles);
    }
}

/* Their table comes before any scratch, and is filled in once that has its places. */
static void fill_sides(const draft *d, evs_tables *tables, evs_table sides) {
    const evs_optimizer *optimizer = d->optimizer;
    evs_step_tables *result = d->result;
    result->params.sides = result->prepare.sides = sides.device;
    for (int64_t i = 0; i < optimizer->num_params; i++)
        result->sides[i] = evs_make_side(&optimizer->records[i], tables);
    if (sides.host)
        memcpy(sides.host, result->sides, (size_t)optimizer->num_params * sizeof *result->sides);
    if (optimizer->distance_group >= 0)
        result->prepare.distance_parts = evs_add_scratch(
            tables, (EVS_TOTALS - EVS_TOTAL_D_SUMS) * optimizer->num_params, sizeof(double));
}

static size_t lay_out(void *what, evs_tables *tables) {
    const draft *d = what;
    const evs_optimizer *optimizer = d->optimizer;
    evs_step_tables *result = d->result;
    add_descs(d, tables);
    add_tilings(d, tables);
    const evs_table sides =
        evs_add_table(tables, result->sides ? optimizer->num_params : 0, sizeof(evs_side_desc));
    const size_t fixed = tables->bytes;
    /* All up to the tiles' sums start as zeros: blocks and new tables copy them whole, with the
     * bytes that no step writes. */
    result->params.steps = result->prepare.steps =
        evs_add_table(tables, optimizer->num_params, sizeof(evs_param_step)).device;
    result->bindings =
        evs_add_scratch(tables, 1, evs_bindings_bytes(optimizer, optimizer->num_params));
    result->fold.loss_scale_copy = evs_add_scratch(tables, 1, sizeof(float));
    result->prepare.decision = evs_add_scratch(tables, 1, sizeof(evs_decision));
    result->live_bytes = tables->bytes - fixed;
    result->sum.tile_sums = evs_add_scratch(tables, result->sum.tiling.tiles, sizeof(double));
    const size_t written = tables->bytes;
    if (result->sides)
        fill_sides(d, tables, sides);
    return written;
}

static evs_status make_room(const draft *d) {
    const evs_optimizer *optimizer = d->optimizer;
    evs_step_tables *result = d->result;
    if (optimizer->needs_sides)
        EVS_HOST_ALLOC(result->sides, optimizer->num_params);
    const int64_t each = optimizer->num_params + 1;
    EVS_HOST_ALLOC(result->first_sum_tiles, (2 + result->num_kernels) * each);
    result->first_layouts = result->first_sum_tiles + each;
    for (int32_t k = 0; k < result->num_kernels; k++)
        result->kernels[k].first_tiles = result->first_sum_tiles + (2 + k) * each;
    return EVS_OK;
}

static double largest_grad(const evs_optimizer *optimizer) {
    bool any = false;
    for (int64_t i = 0; i < optimizer->num_params; i++) {
        const evs_param_record *record = &optimizer->records[i];
        if (record->count && record->dtypes[EVS_SLOT_WEIGHT] != EVS_F64)
            return FLT_MAX;
        any = any || record->count;
    }
    return any ? DBL_MAX : FLT_MAX;
}

static bool keeps_squares(const evs_optimizer *optimizer) {
    bool any = false;
    for (int64_t i = 0; i < optimizer->num_groups; i++)
        for (int moment = 0; moment < EVS_MAX_MOMENTS; moment++)
            any = any || evs_schema_of(optimizer->groups[i].rule).moments[moment].kind ==
                             EVS_MEAN_OF_SQUARES;
    return any;
}

/* Hands each task the tables that it shares with the others. */
static void connect_tasks(const evs_optimizer *optimizer, evs_step_tables *tables) {
    evs_prepare_task *prepare = &tables->prepare;
    tables->fold.tile_sums = tables->sum.tile_sums;
    tables->fold.tiles = tables->sum.tiling.tiles;
    tables->fold.result = optimizer->totals[EVS_TOTAL_SUM_SQUARES];
    tables->fold.loss_scale = optimizer->totals[EVS_TOTAL_LOSS_SCALE];
    tables->fold.tensors = evs_first_ones(optimizer->num_params);
    prepare->journal = tables->fold.journal = optimizer->journal;
    prepare->spikes = tables->fold.spikes =
        (evs_spike_rule){optimizer->skip_spikes, optimizer->totals[EVS_TOTAL_RECENT_NORMS],
                         optimizer->totals[EVS_TOTAL_RECENT_COUNT]};
    prepare->descs = tables->params.descs;
    prepare->hypers = (const evs_hyper *)tables->bindings;
    prepare->grads = tables->sum.data = (void *const *)(prepare->hypers + optimizer->num_groups);
    prepare->largest_grad = largest_grad(optimizer);
    prepare->squares = keeps_squares(optimizer);
    prepare->loss_scale = optimizer->loss_scale;
    prepare->distance_group = optimizer->distance_group;
    prepare->tensors = optimizer->num_params;
    memcpy(prepare->totals, optimizer->totals, sizeof prepare->totals);
    for (int32_t k = 0; k < tables->num_kernels; k++)
        tables->kernels[k].task.params = tables->params;
}

/* What an open step has written, or collecting. Other tiles mean other parameters, which come only
 * while no tile's sum is needed. */
static evs_status carry_over(const evs_optimizer *optimizer, evs_step_tables *to) {
    const evs_step_tables *from = optimizer->tables;
    if (!from || (optimizer->open.phase == EVS_CLOSED && !optimizer->grads_on_host))
        return EVS_OK;
    to->has_steps = from->has_steps && !optimizer->reduces; /* whose scratch stays behind */
    EVS_TRY(evs_copy(optimizer->context, to->prepare.steps, from->prepare.steps, to->live_bytes));
    const int64_t tiles = to->sum.tiling.tiles == from->sum.tiling.tiles ? to->sum.tiling.tiles : 0;
    return evs_copy(optimizer->context, to->sum.tile_sums, from->sum.tile_sums,
                    (size_t)tiles * sizeof(double));
}

static evs_status build(draft *d) {
    const evs_optimizer *optimizer = d->optimizer;
    evs_step_tables *result = d->result;
    EVS_HOST_ALLOC(d->counts, optimizer->num_params);
    for (int64_t i = 0; i < optimizer->num_params; i++)
        d->counts[i] = optimizer->records[i].count;
    d->sum_tile = evs_sum_tile_size(d->counts, optimizer->num_params);
    EVS_TRY(evs_find_kernels(optimizer, d->sum_tile, result));
    EVS_TRY(make_room(d));
    EVS_TRY(evs_build_tables(optimizer->context, lay_out, d, &result->memory));
    for (int32_t k = 0; k < result->num_kernels; k++) {
        const evs_tiling *tiling = &result->kernels[k].task.tiling;
        EVS_TRY_AT(evs_check_tiles(optimizer->context, tiling->tiles, tiling->tile_size),
                   "optimizer: its parameters of one format are ");
    }
    connect_tasks(optimizer, result);
    return carry_over(optimizer, result);
}

static evs_step_tables *free_tables(evs_context *context, evs_step_tables *tables) {
    evs_step_tables *earlier = tables->earlier;
    evs_free(context, tables->memory);
    free(tables->kernels);
    free(tables->sides);
    free(tables->first_sum_tiles);
    free(tables);
    return earlier;
}

static evs_status rebuild(evs_optimizer *optimizer) {
    draft d = {.optimizer = optimizer};
    EVS_HOST_ALLOC(d.result, 1);
    const evs_status status = build(&d);
    free(d.counts);
    if (status != EVS_OK) {
        free_tables(optimizer->context, d.result);
        return status;
    }
    evs_step_tables *old = optimizer->tables;
    d.result->earlier = !old || old->captured ? old : free_tables(optimizer->context, old);
    optimizer->tables = d.result;
    optimizer->tables_current = true;
    return EVS_OK;
}

evs_status evs_ensure_tables(evs_optimizer *optimizer) {
    const bool capturing = optimizer->context->backend->capturing(optimizer->context);
    EVS_REQUIRE(!capturing || !optimizer->staging,
                "optimizer: a graph cannot capture a step whose state passes through staging");
    EVS_REQUIRE(!optimizer->half_loaded, EVS_HALF_LOADED);
    EVS_REQUIRE(!capturing || !optimizer->num_moved,
                "optimizer: after a rebinding, run one step before capturing one in a graph");
    EVS_TRY(evs_settle_moved(optimizer));
    if (optimizer->tables_current) {
        optimizer->tables->captured = optimizer->tables->captured || capturing;
        return EVS_OK;
    }
    EVS_REQUIRE(!capturing, "optimizer: this step cannot be captured in a graph; first run one "
                            "warm-up step with gradients of the same types and strides");
    return rebuild(optimizer);
}

evs_param_desc evs_desc_in_tables(const evs_optimizer *optimizer, int64_t param) {
    return make_desc(optimizer, param, NULL, &(int32_t){optimizer->tables->first_layouts[param]});
}

static evs_status patch_side(evs_optimizer *optimizer, int64_t param) {
    evs_side_desc *side = &optimizer->tables->sides[param];
    const evs_side *now = optimizer->records[param].side;
    if (memcmp(side->data, now->data, sizeof side->data) == 0)
        return EVS_OK;
    EVS_TRY(optimizer->context->backend->send(optimizer->context,
                                              (void *)optimizer->tables->params.sides[param].data,
                                              now->data, sizeof side->data));
    memcpy(side->data, now->data, sizeof side->data);
    return EVS_OK;
}

evs_status evs_patch_tables(evs_optimizer *optimizer, const int64_t *params, int64_t count) {
    evs_context *context = optimizer->context;
    evs_param_desc run[64]; /* neighbours share a launch */
    size_t length = 0;
    for (int64_t i = 0; i < count; i++) {
        /* Without such tables it is NorMuon's, which each step reads from the record. */
        if (optimizer->tables->sides && optimizer->records[params[i]].side)
            EVS_TRY(patch_side(optimizer, params[i]));
        run[length++] = evs_desc_in_tables(optimizer, params[i]);
        if (i + 1 < count && params[i + 1] == params[i] + 1 && length < sizeof run / sizeof *run)
            continue;
        const evs_param_desc *end = optimizer->tables->params.descs + params[i] + 1;
        EVS_TRY(context->backend->send(context, (void *)(end - length), run, length * sizeof *run));
        length = 0;
    }
    return EVS_OK;
}

void evs_free_step_tables(evs_optimizer *optimizer) {
    while (optimizer->tables)
        optimizer->tables = free_tables(optimizer->context, optimizer->tables);
}
