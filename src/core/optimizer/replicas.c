/* The checksums of an optimizer's weights and state, and their comparison among replicas. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/optimizer/optimizer.h"
#include "math/storage/noise_key.h"

typedef struct listing {
    int64_t count;
    evs_tensor *tensors;
    struct owner {
        int64_t param;
        int slot;
    } * owners;
    uint64_t *checksums; /* with room for as many again */
} listing;

/* With no room yet, it only counts. */
static void add_tensor(listing *list, evs_tensor tensor, int64_t param, int slot) {
    if (tensor.dtype && list->tensors) {
        list->tensors[list->count] = tensor;
        list->owners[list->count] = (struct owner){param, slot};
    }
    list->count += tensor.dtype != 0;
}

/* The newest values lie in the outputs. */
static void list_tensors(const evs_optimizer *optimizer, listing *list) {
    list->count = 0;
    for (int64_t param = 0; param < optimizer->num_params; param++) {
        const evs_param_record *record = &optimizer->records[param];
        EVS_EACH_INPUT (slot, EVS_SLOT_WEIGHT) {
            const int newest = evs_has_output(record, slot) ? EVS_SLOT_OUT + slot : slot;
            add_tensor(list, evs_slot_tensor(optimizer, param, newest), param, slot);
        }
    }
    for (int slot = 0; slot < EVS_TOTALS; slot++)
        if (evs_kind_of_total(slot) != EVS_FOR_WATCHING)
            add_tensor(list, evs_slot_tensor(optimizer, EVS_WHOLE_OPTIMIZER, slot),
                       EVS_WHOLE_OPTIMIZER, slot);
}

static evs_status take_checksums(evs_optimizer *optimizer, listing *list) {
    EVS_TRY(evs_check_idle(optimizer));
    EVS_REQUIRE(!optimizer->half_loaded, EVS_HALF_LOADED);
    EVS_TRY(evs_check_outputs_newest(optimizer));
    EVS_TRY(evs_settle_moved(optimizer));
    list_tensors(optimizer, list);
    EVS_HOST_ALLOC(list->tensors, list->count);
    EVS_HOST_ALLOC(list->owners, list->count);
    EVS_HOST_ALLOC(list->checksums, 2 * list->count);
    list_tensors(optimizer, list);
    EVS_TRY(evs_optimizer_synchronize(optimizer));
    for (int64_t first = 0; first < list->count; first += EVS_MAX_PARAMS)
        EVS_TRY(evs_checksum(optimizer->context, list->tensors + first,
                             min_i64(list->count - first, EVS_MAX_PARAMS),
                             list->checksums + first));
    return EVS_OK;
}

static void free_listing(listing *list) {
    free(list->tensors);
    free(list->owners);
    free(list->checksums);
}

evs_status evs_optimizer_checksum(evs_optimizer *optimizer, uint64_t *checksum) {
    EVS_REQUIRE_POINTER(checksum);
    listing list = {0};
    const evs_status status = take_checksums(optimizer, &list);
    if (status == EVS_OK) {
        *checksum = 0;
        for (int64_t i = 0; i < list.count; i++)
            *checksum = scramble(*checksum + list.checksums[i]);
    }
    free_listing(&list);
    return status;
}

/* The largest of a number and of its complement tell whether all ranks have the same. Returns the
 * first for which they don't, or the count. */
static evs_status find_difference(evs_all_reduce_max *all_reduce, void *user, uint64_t *numbers,
                                  int64_t count, int64_t *first) {
    for (int64_t i = 0; i < count; i++)
        numbers[count + i] = ~numbers[i];
    EVS_REQUIRE(all_reduce(user, numbers, 2 * count), "all_reduce: has failed");
    for (*first = 0; *first < count && numbers[*first] == ~numbers[count + *first];)
        ++*first;
    return EVS_OK;
}

static evs_status compare(evs_optimizer *optimizer, evs_all_reduce_max *all_reduce, void *user,
                          listing *list, evs_difference *difference) {
    /* A rank that fails here still tells the others, which would wait for it. */
    const evs_status own = take_checksums(optimizer, list);
    uint64_t counts[2] = {own == EVS_OK ? (uint64_t)list->count : UINT64_MAX};
    int64_t first = 0;
    EVS_TRY(find_difference(all_reduce, user, counts, 1, &first));
    EVS_TRY(own);
    EVS_REQUIRE(counts[0] != UINT64_MAX, "another rank could not take its checksums");
    EVS_REQUIRE(first == 1,
                "optimizer: has %" PRId64 " tensors, and another rank has not, so it is no replica",
                list->count);
    EVS_TRY(find_difference(all_reduce, user, list->checksums, list->count, &first));
    *difference = (evs_difference){-1, NULL};
    if (first < list->count) {
        const struct owner owner = list->owners[first];
        *difference =
            (evs_difference){owner.param, evs_slot_name(optimizer, owner.param, owner.slot)};
    }
    return EVS_OK;
}

evs_status evs_optimizer_check_replicas(evs_optimizer *optimizer, evs_all_reduce_max *all_reduce,
                                        void *user, evs_difference *difference) {
    EVS_REQUIRE_POINTER(optimizer);
    EVS_REQUIRE_POINTER(all_reduce);
    EVS_REQUIRE_POINTER(difference);
    listing list = {0};
    const evs_status status = compare(optimizer, all_reduce, user, &list, difference);
    free_listing(&list);
    return status;
}
