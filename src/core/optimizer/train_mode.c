/* The two points of AdamWScheduleFree: y = (1 - b1) z + b1 x for training, and x for all else. */
#include <inttypes.h>

#include "core/optimizer/optimizer.h"
#include "core/storage.h"

evs_status evs_check_train_mode(const evs_optimizer *optimizer) {
    for (int64_t i = 0; optimizer->needs_sides && i < optimizer->num_groups; i++)
        EVS_REQUIRE(optimizer->groups[i].train_mode,
                    "groups[%" PRId64 "].train_mode: is false, so the weights are their average; "
                    "go back to train mode before a step",
                    i);
    return EVS_OK;
}

evs_status evs_move_to_mode(evs_context *context, const evs_storage *weight, const evs_tensor *z,
                            double beta1, bool train_mode) {
    return evs_blend(context, weight, z, train_mode ? 1 - beta1 : 1 - 1 / beta1);
}

static bool moves(const evs_group *group, bool train_mode) {
    return group->rule == EVS_ADAMW_SCHEDULE_FREE && group->train_mode != train_mode;
}

static evs_status move_param(evs_optimizer *optimizer, int64_t param, bool train_mode) {
    const evs_group *group = &optimizer->groups[optimizer->records[param].group];
    const evs_storage weight = evs_storage_in(optimizer, param, EVS_SLOT_WEIGHT);
    evs_storage z;
    EVS_TRY(evs_optimizer_get_storage(optimizer, param, "z", &z));
    EVS_TRY(evs_move_to_mode(optimizer->context, &weight, &z.values, group->beta1, train_mode));
    const evs_storage copy = evs_storage_in(optimizer, param, EVS_SLOT_COPY);
    return copy.values.dtype ? evs_convert(optimizer->context, &copy, &weight) : EVS_OK;
}

evs_status evs_optimizer_set_train_mode(evs_optimizer *optimizer, bool train_mode) {
    EVS_TRY(evs_check_between_steps(optimizer));
    EVS_REQUIRE(!optimizer->half_loaded, EVS_HALF_LOADED);
    EVS_TRY(evs_settle_moved(optimizer));
    for (int64_t i = 0; i < optimizer->num_params; i++)
        if (moves(&optimizer->groups[optimizer->records[i].group], train_mode))
            for (int slot = EVS_SLOT_WEIGHT; slot >= 0; slot = evs_partner_of(slot))
                EVS_TRY_AT(evs_check_input_writable(optimizer, i, slot),
                           "%s: ", evs_path_of(optimizer, i, -1).text);
    if (optimizer->staging)
        EVS_TRY(evs_optimizer_synchronize(optimizer));
    for (int64_t i = 0; i < optimizer->num_params; i++)
        if (moves(&optimizer->groups[optimizer->records[i].group], train_mode))
            EVS_TRY(move_param(optimizer, i, train_mode));
    for (int64_t i = 0; i < optimizer->num_groups; i++)
        if (moves(&optimizer->groups[i], train_mode))
            optimizer->groups[i].train_mode = train_mode;
    return optimizer->staging ? evs_optimizer_synchronize(optimizer) : EVS_OK;
}
