/* No tensor that a step writes may overlap another. A sorted list makes that a search. */
#include <stdlib.h>

#include "core/optimizer/optimizer.h"

static int by_begin(const void *left, const void *right) {
    const evs_region *a = left;
    const evs_region *b = right;
    if (a->extent.begin != b->extent.begin)
        return a->extent.begin < b->extent.begin ? -1 : 1;
    return a->param != b->param ? a->param - b->param : a->slot - b->slot;
}

/* The number of regions that begin before `end`. */
static int64_t count_before(const evs_region *regions, int64_t count, uintptr_t end) {
    int64_t low = 0;
    while (count > 1) {
        const int64_t half = count / 2;
        low += regions[low + half].extent.begin < end ? half : 0;
        count -= half;
    }
    return low + (count == 1 && regions[low].extent.begin < end);
}

/* Checks a tensor against the first `count` regions. It is `region`'s own if NULL. */
static evs_status check_apart(const evs_optimizer *optimizer, const evs_region *regions,
                              int64_t count, const evs_region *region, const evs_tensor *tensor) {
    for (int64_t i = count - 1; i >= 0 && regions[i].reach > region->extent.begin; i--) {
        const evs_region *other = &regions[i];
        if ((other->param == region->param && other->slot == region->slot) ||
            other->extent.end <= region->extent.begin || !(other->written || region->written))
            continue;
        const evs_tensor a =
            tensor ? *tensor : evs_slot_tensor(optimizer, region->param, region->slot);
        const evs_tensor b = evs_slot_tensor(optimizer, other->param, other->slot);
        const bool tied = region->slot == EVS_SLOT_WEIGHT && other->slot == EVS_SLOT_WEIGHT &&
                          region->param >= 0 && other->param >= 0;
        EVS_REQUIRE(!evs_overlap(&a, &b), "%s: overlaps %s, and the step writes %s%s",
                    evs_path_of(optimizer, region->param, region->slot).text,
                    evs_path_of(optimizer, other->param, other->slot).text,
                    other->written && region->written ? "both" : "one of them",
                    tied ? "; if they are tied, make them one parameter again and list it once, "
                           "or else give each a copy of its own"
                         : "");
    }
    return EVS_OK;
}

static evs_status sort_and_check(const evs_optimizer *optimizer, evs_region *regions,
                                 int64_t count) {
    qsort(regions, (size_t)count, sizeof *regions, by_begin);
    uintptr_t reach = 0;
    for (int64_t i = 0; i < count; i++) {
        EVS_TRY(check_apart(optimizer, regions, i, &regions[i], NULL));
        reach = regions[i].extent.end > reach ? regions[i].extent.end : reach;
        regions[i].reach = reach;
    }
    return EVS_OK;
}

/* Of a slot that is there. Most are dense, and need no tensor to be built. */
static evs_extent extent_of(const evs_optimizer *optimizer, int64_t param, int slot) {
    evs_param_record *record = param < 0 ? NULL : &optimizer->records[param];
    if (!record || record->strided) {
        const evs_tensor tensor = evs_slot_tensor(optimizer, param, slot);
        return evs_tensor_extent(&tensor);
    }
    const uintptr_t begin = (uintptr_t)(slot == EVS_SLOT_GRAD ? optimizer->grads[param]
                                                              : *evs_address_in(record, slot));
    return (evs_extent){begin, begin + evs_slot_bytes(record, slot, record->count)};
}

/* Appends the slot's region unless it is empty. With no list it only counts. */
static evs_status add_region(const evs_optimizer *optimizer, int64_t param, int slot, bool written,
                             evs_region *regions, int64_t *count) {
    const evs_extent extent = extent_of(optimizer, param, slot);
    if (extent.begin == extent.end)
        return EVS_OK;
    if (regions && written && param >= 0 && optimizer->records[param].strided) {
        const evs_tensor tensor = evs_slot_tensor(optimizer, param, slot);
        EVS_TRY_AT(evs_check_writable(&tensor), "%s: ", evs_path_of(optimizer, param, slot).text);
    }
    if (regions)
        regions[*count] = (evs_region){extent, 0, (int32_t)param, (int16_t)slot, written};
    ++*count;
    return EVS_OK;
}

static evs_status add_regions_of(const evs_optimizer *optimizer, int64_t param, evs_region *regions,
                                 int64_t *count) {
    const evs_param_record *record = &optimizer->records[param];
    for (int slot = 0; slot < EVS_SLOTS; slot++)
        if (record->dtypes[slot] && slot != EVS_SLOT_GRAD)
            EVS_TRY(
                add_region(optimizer, param, slot, !evs_has_output(record, slot), regions, count));
    return EVS_OK;
}

static evs_status list_regions(evs_optimizer *optimizer) {
    evs_region *regions = optimizer->regions;
    int64_t *count = &optimizer->num_regions;
    *count = 0;
    for (int slot = 0; slot < EVS_TOTALS; slot++)
        if (optimizer->totals[slot])
            EVS_TRY(add_region(optimizer, EVS_WHOLE_OPTIMIZER, slot, true, regions, count));
    for (int64_t i = 0; i < optimizer->num_params; i++)
        EVS_TRY(add_regions_of(optimizer, i, regions, count));
    return EVS_OK;
}

evs_status evs_map_regions(evs_optimizer *optimizer) {
    EVS_TRY(list_regions(optimizer));
    EVS_HOST_ALLOC(optimizer->regions, optimizer->num_regions);
    EVS_HOST_ALLOC(optimizer->grad_regions, optimizer->num_params);
    EVS_TRY(list_regions(optimizer));
    return sort_and_check(optimizer, optimizer->regions, optimizer->num_regions);
}

static evs_status check_against_map(const evs_optimizer *optimizer, const evs_region *region,
                                    const evs_tensor *tensor) {
    const int64_t candidates =
        count_before(optimizer->regions, optimizer->num_regions, region->extent.end);
    return check_apart(optimizer, optimizer->regions, candidates, region, tensor);
}

static bool touches_another(const evs_region *regions, int64_t count, int64_t i) {
    return (i > 0 && regions[i - 1].reach > regions[i].extent.begin) ||
           (i + 1 < count && regions[i + 1].extent.begin < regions[i].extent.end);
}

/* By one byte of the addresses at a time, where they differ. With qsort, this was half the cost of
 * rebinding. Returns which of the two lists has the result. */
static evs_region *sort_by_bytes(evs_region *from, evs_region *to, int64_t count) {
    uintptr_t differing = 0;
    for (int64_t i = 0; i < count; i++)
        differing |= from[i].extent.begin ^ from[0].extent.begin;
    while (differing) {
        const int shift = __builtin_ctzll(differing);
        int32_t places[UINT8_MAX + 2] = {0};
        for (int64_t i = 0; i < count; i++)
            places[(uint8_t)(from[i].extent.begin >> shift) + 1]++;
        for (int byte = 0; byte < UINT8_MAX; byte++)
            places[byte + 1] += places[byte];
        for (int64_t i = 0; i < count; i++)
            to[places[(uint8_t)(from[i].extent.begin >> shift)]++] = from[i];
        evs_region *sorted = to;
        to = from;
        from = sorted;
        differing &= ~((uintptr_t)UINT8_MAX << shift);
    }
    return from;
}

static evs_status merge(evs_optimizer *optimizer, const evs_region *old, int64_t num_old,
                        const evs_region *fresh, int64_t num_fresh, const bool *replaced) {
    evs_region *all = optimizer->regions;
    int64_t count = 0;
    for (int64_t i = 0, k = 0; i < num_old || k < num_fresh;) {
        if (i < num_old && old[i].param >= 0 && replaced[old[i].param]) {
            i++;
            continue;
        }
        const uintptr_t reach = count ? all[count - 1].reach : 0;
        const bool older = k == num_fresh || (i < num_old && by_begin(&old[i], &fresh[k]) < 0);
        all[count] = older ? old[i++] : fresh[k++];
        all[count].reach = all[count].extent.end > reach ? all[count].extent.end : reach;
        count++;
    }
    optimizer->num_regions = count;
    for (int64_t i = 0; i < count; i++)
        if (all[i].param >= 0 && replaced[all[i].param] && touches_another(all, count, i))
            EVS_TRY(check_against_map(optimizer, &all[i], NULL));
    return EVS_OK;
}

/* `fresh` has twice the room that these parameters could need. */
static evs_status remap(evs_optimizer *optimizer, const int64_t *params, int64_t count,
                        evs_region *fresh, bool *replaced) {
    const evs_region *old = optimizer->regions;
    const int64_t num_old = optimizer->num_regions;
    int64_t num_fresh = 0;
    for (int64_t i = 0; i < count; i++) {
        replaced[params[i]] = true;
        EVS_TRY(add_regions_of(optimizer, params[i], fresh, &num_fresh));
    }
    EVS_HOST_ALLOC(optimizer->regions, num_old + num_fresh);
    return merge(optimizer, old, num_old, sort_by_bytes(fresh, fresh + num_fresh, num_fresh),
                 num_fresh, replaced);
}

evs_status evs_remap_regions(evs_optimizer *optimizer, const int64_t *params, int64_t count) {
    size_t room = 0;
    for (int64_t i = 0; i < count; i++)
        for (int slot = 0; slot < EVS_SLOTS; slot++)
            room += optimizer->records[params[i]].dtypes[slot] ? 2 : 0;
    evs_region *fresh = evs_host_alloc(1, room * sizeof *fresh + (size_t)optimizer->num_params + 1);
    const evs_status status =
        fresh ? remap(optimizer, params, count, fresh, (bool *)(fresh + room)) : EVS_OUT_OF_MEMORY;
    free(fresh);
    return status;
}

evs_status evs_check_grad_apart(const evs_optimizer *optimizer, int64_t param,
                                const evs_tensor *grad) {
    const evs_region region = {evs_tensor_extent(grad), 0, (int32_t)param, EVS_SLOT_GRAD, false};
    return check_against_map(optimizer, &region, grad);
}

evs_status evs_check_slot_apart(const evs_optimizer *optimizer, int64_t param, int slot,
                                bool written) {
    const evs_region region = {extent_of(optimizer, param, slot), 0, (int32_t)param, (int16_t)slot,
                               written};
    return region.extent.begin == region.extent.end ? EVS_OK
                                                    : check_against_map(optimizer, &region, NULL);
}

evs_status evs_check_input_writable(const evs_optimizer *optimizer, int64_t param, int slot) {
    if (!evs_has_output(&optimizer->records[param], slot))
        return EVS_OK;
    const evs_tensor tensor = evs_slot_tensor(optimizer, param, slot);
    EVS_TRY_AT(evs_check_writable(&tensor), "%s: ", evs_slot_name(optimizer, param, slot));
    return evs_check_slot_apart(optimizer, param, slot, true);
}

evs_extent evs_gap_around(const evs_optimizer *optimizer, evs_extent extent) {
    const evs_region *regions = optimizer->regions;
    const int64_t next = count_before(regions, optimizer->num_regions, extent.end);
    const evs_extent gap = {next > 0 ? regions[next - 1].reach : 1, next < optimizer->num_regions
                                                                        ? regions[next].extent.begin
                                                                        : UINTPTR_MAX};
    return gap.begin <= extent.begin ? gap : (evs_extent){0, 0};
}

evs_status evs_check_grads_writable(evs_optimizer *optimizer) {
    if (optimizer->grads_writable)
        return EVS_OK;
    evs_region *regions = optimizer->grad_regions;
    int64_t count = 0;
    for (int64_t i = 0; i < optimizer->num_params; i++)
        if (optimizer->grads[i])
            EVS_TRY(add_region(optimizer, i, EVS_SLOT_GRAD, true, regions, &count));
    EVS_TRY(sort_and_check(optimizer, regions, count));
    for (int64_t i = 0; i < count; i++)
        EVS_TRY(check_against_map(optimizer, &regions[i], NULL));
    optimizer->grads_writable = true;
    return EVS_OK;
}
