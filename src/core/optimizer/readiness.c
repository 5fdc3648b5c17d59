/* Whether an optimizer is in the middle of something that a call must not disturb. */
#include "core/optimizer/muon/muon.h"

evs_status evs_check_between_steps(const evs_optimizer *optimizer) {
    EVS_REQUIRE_POINTER(optimizer);
    EVS_REQUIRE(!optimizer->gaps_left, EVS_WAITS_FOR_SUMS);
    EVS_REQUIRE(optimizer->open.phase == EVS_CLOSED,
                "optimizer: has an open step; call evs_step_end or evs_step_cancel first");
    EVS_REQUIRE(!evs_shards_wait(optimizer->matrices),
                "optimizer: its last step waits for evs_optimizer_apply_directions");
    return EVS_OK;
}

evs_status evs_check_idle(const evs_optimizer *optimizer) {
    EVS_TRY(evs_check_between_steps(optimizer));
    EVS_REQUIRE(!optimizer->context->backend->capturing(optimizer->context),
                "optimizer: cannot be saved, loaded or read while a graph is being captured");
    return EVS_OK;
}

evs_status evs_check_outputs_newest(const evs_optimizer *optimizer) {
    for (int64_t i = 0; !optimizer->outputs_newest && i < optimizer->num_params; i++)
        for (int slot = 0; slot < EVS_SLOT_OUT; slot++)
            EVS_REQUIRE(!evs_has_output(&optimizer->records[i], slot),
                        "%s: may not hold the newest values; ask after a step, and before anything "
                        "is rebound or loaded",
                        evs_path_of(optimizer, i, EVS_SLOT_OUT + slot).text);
    return EVS_OK;
}
