/* evs_optimizer_report: one pass that reads the weights and replays their last update. */
#include <stdlib.h>

#include "core/optimizer/muon/shapes.h"
#include "core/optimizer/offload/staging.h"

typedef struct request {
    evs_optimizer *optimizer;
    evs_report_task task;
    evs_report_item *items;
    double *device_sums; /* [EVS_REPORT_SUMS][parameters] */
    double *sums, *grad_norms;
} request;

static bool is_told_by_state(const evs_group *group) {
    const evs_schema schema = evs_schema_of(group->rule);
    return schema.tells_update &&
           (!schema.tells_only_with || evs_is_option_on(group, schema.tells_only_with)) &&
           !(schema.tells_only_without && evs_is_option_on(group, schema.tells_only_without));
}

/* The step's coefficients are kept, but these two are read from the group. */
void evs_note_new_group(evs_optimizer *optimizer, const evs_group *old, const evs_group *group) {
    if (optimizer->tables && (is_told_by_state(old) != is_told_by_state(group) ||
                              old->lr_adjustment != group->lr_adjustment))
        optimizer->tables->has_steps = false;
}

bool evs_reads_grads(const evs_optimizer *optimizer, bool for_report) {
    bool reads = optimizer->sums == EVS_SUMS_NOT_TAKEN;
    for (int64_t i = 0; for_report && i < optimizer->num_groups; i++)
        reads = reads || !is_told_by_state(&optimizer->groups[i]);
    return reads;
}

/* Muon's direction is not kept, unless it is a shard's. */
static bool is_estimated(const evs_param_record *record) {
    return record->rule == EVS_MUON && !record->dtypes[EVS_SLOT_DIRECTION] && record->count;
}

static float size_of_orthogonal(const evs_param_record *record, const evs_group *group) {
    double squares = 0;
    double elements = 0;
    for (int part = 0; part < evs_count_parts(group); part++) {
        const evs_matrix_shape shape = evs_logical_shape(record, group, part);
        const double factor = evs_lr_factor(shape, group->lr_adjustment);
        squares += factor * factor * (double)min_i64(shape.rows, shape.columns);
        elements += (double)(shape.rows * shape.columns);
    }
    return (float)sqrt(squares / elements);
}

static evs_report_item make_item(const evs_optimizer *optimizer, int64_t param) {
    const evs_param_record *record = &optimizer->records[param];
    const evs_group *group = &optimizer->groups[record->group];
    const bool needs_grad = !is_told_by_state(group);
    return (evs_report_item){
        .grad = needs_grad ? optimizer->grads[param] : NULL,
        .direction_size = is_estimated(record) ? size_of_orthogonal(record, group) : 0,
        .family = (uint8_t)record->family,
        .replays = evs_was_stepped(optimizer, param) && optimizer->tables->has_steps &&
                   group->train_mode && (!needs_grad || evs_has_steps_grad(optimizer, param))};
}

static size_t lay_out(void *what, evs_tables *tables) {
    request *r = what;
    const int64_t count = r->optimizer->num_params;
    const evs_table items = evs_add_table(tables, count, sizeof *r->items);
    if (items.host)
        memcpy(items.host, r->items, (size_t)count * sizeof *r->items);
    const size_t written = tables->bytes;
    r->task.items = items.device;
    r->task.tile_sums =
        evs_add_scratch(tables, r->task.tiling.tiles * EVS_REPORT_SUMS, sizeof(double));
    r->device_sums = evs_add_scratch(tables, count * EVS_REPORT_SUMS, sizeof(double));
    return written;
}

/* The kernel reads offloaded state across the bus, and the tables may still point at staging. */
static evs_status reach_host_state(evs_optimizer *optimizer) {
    if (!optimizer->staging)
        return EVS_OK;
    EVS_TRY(evs_optimizer_synchronize(optimizer));
    for (int64_t i = 0; i < optimizer->num_params; i++)
        if (evs_stages_state(optimizer, i, optimizer->tables->sum.tiling.tile_size))
            EVS_TRY(evs_patch_tables(optimizer, &i, 1));
    return EVS_OK;
}

static evs_status take_sums(request *r) {
    evs_optimizer *optimizer = r->optimizer;
    evs_context *context = optimizer->context;
    int64_t elements[2] = {0, 0};
    for (int64_t i = 0; i < optimizer->num_params; i++) {
        r->items[i] = make_item(optimizer, i);
        elements[optimizer->records[i].dtypes[EVS_SLOT_WEIGHT] == EVS_F64] +=
            optimizer->records[i].count;
    }
    EVS_TRY(reach_host_state(optimizer));
    EVS_TRY(evs_send_tables(context, lay_out, r));
    for (int wide = 0; wide < 2; wide++) {
        r->task.f64 = wide;
        r->task.elements = elements[wide];
        if (elements[wide])
            EVS_TRY(context->backend->report(context, &r->task));
    }
    for (int i = 0; i < EVS_REPORT_SUMS; i++) {
        const evs_fold_task fold = {.tile_sums = r->task.tile_sums + i * r->task.tiling.tiles,
                                    .tensors = evs_first_ones(optimizer->num_params),
                                    .first_tiles = optimizer->tables->fold.first_tiles,
                                    .journal.sums = r->device_sums + i * optimizer->num_params};
        EVS_TRY(context->backend->fold(context, &fold));
    }
    return evs_download(context, r->sums, r->device_sums,
                        (size_t)optimizer->num_params * EVS_REPORT_SUMS * sizeof(double));
}

static evs_param_report conclude(const request *r, int64_t param) {
    double sums[EVS_REPORT_SUMS];
    for (int i = 0; i < EVS_REPORT_SUMS; i++)
        sums[i] = r->sums[i * r->optimizer->num_params + param];
    const bool is_known = r->items[param].replays || !evs_was_stepped(r->optimizer, param);
    return (evs_param_report){
        .weight_norm = sqrt(sums[EVS_REPORT_WEIGHT]),
        .grad_norm = r->grad_norms[param],
        .update_norm = is_known ? sqrt(sums[EVS_REPORT_UPDATE]) : EVS_NORM_UNKNOWN,
        .moved = (int64_t)sums[EVS_REPORT_MOVED],
        .lost = (int64_t)sums[EVS_REPORT_LOST],
        .estimated = sums[EVS_REPORT_MOVED] > 0 && is_estimated(&r->optimizer->records[param])};
}

static evs_status run(request *r, evs_param_report *reports) {
    evs_optimizer *optimizer = r->optimizer;
    EVS_TRY(evs_ensure_tables(optimizer));
    r->task.params = optimizer->tables->params;
    r->task.tiling = optimizer->tables->sum.tiling;
    EVS_HOST_ALLOC(r->items, optimizer->num_params);
    EVS_HOST_ALLOC(r->grad_norms, optimizer->num_params);
    EVS_HOST_ALLOC(r->sums, optimizer->num_params * EVS_REPORT_SUMS);
    EVS_TRY(take_sums(r));
    if (evs_knows_grad_norms(optimizer))
        EVS_TRY(evs_optimizer_grad_norms(optimizer, r->grad_norms));
    else
        for (int64_t i = 0; i < optimizer->num_params; i++)
            r->grad_norms[i] = evs_was_stepped(optimizer, i) ? EVS_NORM_UNKNOWN : EVS_NORM_NO_GRAD;
    for (int64_t i = 0; i < optimizer->num_params; i++)
        reports[i] = conclude(r, i);
    return EVS_OK;
}

evs_status evs_optimizer_report(evs_optimizer *optimizer, evs_param_report *reports,
                                size_t report_size) {
    EVS_TRY(evs_check_idle(optimizer));
    EVS_REQUIRE(reports || optimizer->num_params == 0, "reports: is NULL");
    EVS_REQUIRE(report_size == sizeof *reports,
                "report_size: is %zu, but this release's evs_param_report has %zu bytes",
                report_size, sizeof *reports);
    EVS_TRY(evs_check_outputs_newest(optimizer));
    request r = {.optimizer = optimizer};
    const evs_status status = run(&r, reports);
    free(r.items);
    free(r.sums);
    free(r.grad_norms);
    return status;
}
