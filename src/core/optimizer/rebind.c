/* evs_optimizer_rebind only notes the addresses. The next step checks all of them in one pass. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/optimizer/optimizer.h"

static evs_status find_slot(const evs_param_record *record, const evs_address *address, int *slot) {
    EVS_REQUIRE(address->name, "the name is NULL");
    for (*slot = 0; *slot < EVS_SLOT_SUMS; ++*slot)
        if (record->dtypes[*slot] && *slot != EVS_SLOT_GRAD &&
            address->output == (*slot >= EVS_SLOT_OUT && *slot < EVS_SLOT_COPY) &&
            strcmp(address->name, evs_record_slot_name(record, *slot)) == 0)
            return EVS_OK;
    return EVS_REFUSE("the parameter has no %s \"%.100s\"", address->output ? "output" : "tensor",
                      address->name);
}

static evs_status check_address(const evs_param_record *record, int slot, const void *data) {
    EVS_REQUIRE(data || evs_slot_bytes(record, slot, record->count) == 0, "data is NULL");
    return evs_check_pointer(data, (evs_dtype)record->dtypes[slot], EVS_ANY_DTYPE);
}

evs_status evs_optimizer_rebind(evs_optimizer *optimizer, int64_t param,
                                const evs_address *addresses, int64_t count) {
    EVS_TRY(evs_check_param_index(optimizer, param));
    EVS_TRY(evs_check_between_steps(optimizer));
    EVS_REQUIRE(count >= 0 && count <= EVS_SLOTS, "count: is %" PRId64 ", but must be 0 to %d",
                count, EVS_SLOTS);
    EVS_REQUIRE(addresses || count == 0, "addresses: is NULL");
    evs_param_record *record = &optimizer->records[param];
    EVS_REQUIRE(!record->offload, "%s: is offloaded; move it with evs_optimizer_set_params",
                evs_path_of(optimizer, param, -1).text);
    int slots[EVS_SLOTS];
    uint32_t seen = 0;
    for (int64_t i = 0; i < count; i++) {
        EVS_TRY_AT(find_slot(record, &addresses[i], &slots[i]), "addresses[%" PRId64 "]: ", i);
        EVS_TRY_AT(seen >> slots[i] & 1 ? EVS_REFUSE("is given twice")
                                        : check_address(record, slots[i], addresses[i].data),
                   "%s: ", evs_path_of(optimizer, param, slots[i]).text);
        seen |= 1U << slots[i];
    }
    bool moves = false;
    for (int64_t i = 0; i < count; i++) {
        void **address = evs_address_in(record, slots[i]);
        moves = moves || *address != addresses[i].data;
        *address = addresses[i].data;
    }
    optimizer->outputs_newest = optimizer->outputs_newest && !moves;
    if (moves && !record->moved) {
        record->moved = true;
        optimizer->moved[optimizer->num_moved++] = param;
    }
    return EVS_OK;
}

/* A tensor may have moved to where a gradient lies, or was found safe. */
static evs_status check_grads_again(evs_optimizer *optimizer) {
    optimizer->grads_writable = false;
    for (int64_t i = 0; i < optimizer->num_params; i++) {
        optimizer->records[i].safe_starts = (evs_extent){0, 0};
        if (optimizer->grads[i])
            EVS_TRY(evs_check_slot_apart(optimizer, i, EVS_SLOT_GRAD, false));
    }
    return EVS_OK;
}

static evs_status remap(evs_optimizer *optimizer) {
    evs_region *old = optimizer->regions;
    const int64_t num_old = optimizer->num_regions;
    const evs_status status = evs_remap_regions(optimizer, optimizer->moved, optimizer->num_moved);
    if (optimizer->regions != old)
        free(status == EVS_OK ? old : optimizer->regions);
    if (status != EVS_OK) {
        optimizer->regions = old;
        optimizer->num_regions = num_old;
    }
    return status;
}

evs_status evs_settle_moved(evs_optimizer *optimizer) {
    if (optimizer->num_moved == 0)
        return EVS_OK;
    EVS_TRY(remap(optimizer));
    EVS_TRY(check_grads_again(optimizer));
    if (optimizer->tables_current)
        EVS_TRY(evs_patch_tables(optimizer, optimizer->moved, optimizer->num_moved));
    while (optimizer->num_moved)
        optimizer->records[optimizer->moved[--optimizer->num_moved]].moved = false;
    return EVS_OK;
}
