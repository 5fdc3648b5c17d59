/* An optimizer's beginning and end, and its groups. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "core/optimizer/muon/muon.h"
#include "core/optimizer/offload/staging.h"

evs_status evs_check_loss_scale(const evs_loss_scale *scale) {
    EVS_REQUIRE_SIZE(scale, "", EVS_LOSS_SCALE_INIT);
    EVS_REQUIRE(scale->growth_factor >= 1 && is_finite(scale->growth_factor),
                "growth_factor: is %g, but must be finite and at least 1", scale->growth_factor);
    EVS_REQUIRE(scale->backoff_factor > 0 && scale->backoff_factor <= 1,
                "backoff_factor: is %g, but must be above 0 and at most 1", scale->backoff_factor);
    EVS_REQUIRE(scale->growth_interval >= 1,
                "growth_interval: is %" PRId64 ", but must be at least 1", scale->growth_interval);
    EVS_REQUIRE(scale->min >= FLT_MIN && scale->min <= FLT_MAX,
                "min: is %g, but must be a positive normal f32 number", scale->min);
    EVS_REQUIRE(scale->max >= scale->min && scale->max <= FLT_MAX,
                "max: is %g, but must be a finite f32 number, not below min", scale->max);
    EVS_REQUIRE(scale->initial >= scale->min && scale->initial <= scale->max,
                "initial: is %g, but must lie between min (%g) and max (%g)", scale->initial,
                scale->min, scale->max);
    return EVS_OK;
}

static evs_status check_list(const void *list, int64_t count, const char *name) {
    EVS_TRY_AT(evs_check_list_length(count), "num_%s: ", name);
    EVS_REQUIRE(list || count == 0, "%s: is NULL", name);
    return EVS_OK;
}

static evs_status read_options(const evs_optimizer_options *given, evs_optimizer_options *options) {
    *options = (evs_optimizer_options)EVS_OPTIMIZER_OPTIONS_INIT;
    EVS_TRY(evs_read_struct(options, given, EVS_FIRST_OPTIMIZER_OPTIONS_SIZE,
                            "EVS_OPTIMIZER_OPTIONS_INIT"));
    EVS_TRY(check_list(options->groups, options->num_groups, "groups"));
    EVS_TRY(check_list(options->params, options->num_params, "params"));
    EVS_TRY_AT(evs_check_amount(options->skip_spikes), "skip_spikes: ");
    if (options->loss_scale)
        EVS_TRY_AT(evs_check_loss_scale(options->loss_scale), "loss_scale.");
    return EVS_OK;
}

/* The structs of an older program are shorter, and so is the step from one to the next. */
static evs_status read_groups(evs_optimizer *optimizer, const evs_group *given) {
    for (int64_t i = 0; i < optimizer->num_groups; i++) {
        EVS_TRY_AT(evs_read_group(given, false, &optimizer->groups[i]), "groups[%" PRId64 "].", i);
        optimizer->hypers[i] = evs_hyper_of(&optimizer->groups[i]);
        optimizer->reduces = optimizer->reduces || evs_count_sums(given->rule);
        optimizer->needs_sides = optimizer->needs_sides || evs_needs_side(given->rule);
        given = (const evs_group *)((const char *)given + given->struct_size);
    }
    optimizer->distance_group = evs_find_distance_group(optimizer->groups, optimizer->num_groups);
    return EVS_OK;
}

static evs_status set_up(evs_optimizer *optimizer, const evs_optimizer_options *options) {
    optimizer->num_groups = options->num_groups;
    optimizer->workspace_limit = options->workspace_limit;
    optimizer->workspace_lent = options->workspace_lent;
    optimizer->skip_spikes = options->skip_spikes;
    EVS_HOST_ALLOC(optimizer->groups, options->num_groups);
    optimizer->hypers = evs_host_alloc(1, evs_bindings_bytes(optimizer, options->num_params) + 1);
    if (!optimizer->hypers)
        return EVS_OUT_OF_MEMORY;
    optimizer->grads = (void **)(optimizer->hypers + options->num_groups);
    EVS_TRY(read_groups(optimizer, options->groups));
    if (options->loss_scale)
        optimizer->loss_scale = *options->loss_scale;
    EVS_TRY(
        evs_lend_state(optimizer, EVS_WHOLE_OPTIMIZER, options->state, options->num_state, false));

    EVS_HOST_ALLOC(optimizer->records, options->num_params);
    EVS_HOST_ALLOC(optimizer->bucket.runs, options->num_params);
    EVS_HOST_ALLOC(optimizer->unsummed.runs, options->num_params);
    EVS_HOST_ALLOC(optimizer->moved, options->num_params);
    optimizer->num_params = options->num_params;
    const evs_param *next = options->params;
    for (int64_t i = 0; i < options->num_params; i++)
        EVS_TRY(evs_read_param(optimizer, i, &next));
    /* This has a limit, and so comes before memory is taken. */
    EVS_TRY(evs_sort_matrices(optimizer, &optimizer->matrices));
    EVS_TRY(evs_allocate_state(optimizer));
    EVS_TRY(evs_map_regions(optimizer));
    EVS_TRY(evs_open_staging(optimizer, options));
    return evs_prepare_batches(optimizer, optimizer->matrices);
}

evs_status evs_optimizer_create(evs_context *context, const evs_optimizer_options *options,
                                evs_optimizer **optimizer) {
    EVS_REQUIRE_POINTER(context);
    EVS_REQUIRE_POINTER(options);
    EVS_REQUIRE_POINTER(optimizer);
    evs_optimizer_options checked;
    EVS_TRY_AT(read_options(options, &checked), "options.");
    EVS_REQUIRE(!context->backend->capturing(context),
                "context: an optimizer cannot be created while a graph is being captured");
    evs_optimizer *created = NULL;
    EVS_HOST_ALLOC(created, 1);
    created->context = context;
    const evs_status status = set_up(created, &checked);
    if (status == EVS_OK)
        *optimizer = created;
    else
        evs_optimizer_destroy(created);
    return status;
}

void evs_optimizer_destroy(evs_optimizer *optimizer) {
    if (!optimizer)
        return;
    evs_close_staging(optimizer);
    evs_free_pinned(optimizer->context, optimizer->owned_pinned.data,
                    optimizer->owned_pinned.bytes);
    evs_free_step_tables(optimizer);
    evs_free_matrices(optimizer->context, optimizer->matrices);
    evs_free(optimizer->context, optimizer->owned_state);
    for (int64_t i = 0; i < optimizer->num_params; i++)
        evs_release_record(&optimizer->records[i]);
    free(optimizer->records);
    free(optimizer->bucket.runs);
    free(optimizer->unsummed.runs);
    free(optimizer->moved);
    free(optimizer->groups);
    free(optimizer->hypers);
    free(optimizer->regions);
    free(optimizer->grad_regions);
    free(optimizer);
}

static evs_status check_group_index(const evs_optimizer *optimizer, int64_t index) {
    EVS_REQUIRE_POINTER(optimizer);
    EVS_REQUIRE(index >= 0 && index < optimizer->num_groups,
                "index: is %" PRId64 ", but there are %" PRId64 " groups", index,
                optimizer->num_groups);
    return EVS_OK;
}

evs_status evs_optimizer_get_group(const evs_optimizer *optimizer, int64_t index,
                                   evs_group *group) {
    EVS_TRY(check_group_index(optimizer, index));
    EVS_REQUIRE_POINTER(group);
    EVS_TRY_AT(evs_write_struct(group, group->struct_size, &optimizer->groups[index],
                                EVS_FIRST_GROUP_SIZE, "EVS_GROUP_INIT"),
               "group.struct_size: ");
    return EVS_OK;
}

evs_status evs_optimizer_set_group(evs_optimizer *optimizer, int64_t index,
                                   const evs_group *group) {
    EVS_TRY(check_group_index(optimizer, index));
    EVS_REQUIRE_POINTER(group);
    EVS_REQUIRE(!optimizer->gaps_left, EVS_WAITS_FOR_SUMS);
    EVS_REQUIRE(optimizer->open.phase == EVS_CLOSED,
                "optimizer: has an open step, in which no group can change");
    evs_group checked;
    EVS_TRY_AT(evs_read_group(group, true, &checked), "groups[%" PRId64 "].", index);
    EVS_TRY_AT(evs_check_same_state(&optimizer->groups[index], &checked), "groups[%" PRId64 "].",
               index);
    checked.train_mode = optimizer->groups[index].train_mode;
    evs_note_new_group(optimizer, &optimizer->groups[index], &checked);
    optimizer->groups[index] = checked;
    optimizer->hypers[index] = evs_hyper_of(&checked);
    return EVS_OK;
}
