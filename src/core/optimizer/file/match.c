/* Whether a file fits an optimizer, and which of its parameters is which. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/optimizer/file/file.h"

typedef struct named {
    const char *name;
    int64_t param;
} named;

static int by_name(const void *a, const void *b) {
    return strcmp(((const named *)a)->name, ((const named *)b)->name);
}

/* Returns whether the names tell all parameters apart. */
static bool sort_names(const evs_outline *outline, named *names) {
    for (int64_t i = 0; i < outline->num_params; i++) {
        names[i] = (named){outline->records[i].name, i};
        if (!names[i].name)
            return false;
    }
    qsort(names, (size_t)outline->num_params, sizeof *names, by_name);
    for (int64_t i = 1; i < outline->num_params; i++)
        if (by_name(&names[i - 1], &names[i]) == 0)
            return false;
    return true;
}

/* As "module." before all of them. They stay sorted. */
static void drop_common_prefix(named *names, int64_t count) {
    size_t length = 0;
    for (size_t i = 0; names[0].name[i] && names[0].name[i] == names[count - 1].name[i]; i++)
        length = names[0].name[i] == '.' ? i + 1 : length;
    for (int64_t i = 0; i < count; i++)
        names[i].name += length;
}

static bool are_the_same(const named *then, const named *now, int64_t count) {
    bool same = true;
    for (int64_t i = 0; same && i < count; i++)
        same = by_name(&then[i], &now[i]) == 0;
    return same;
}

static evs_status check_places(const named *then, const named *now, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const named *found = bsearch(&now[i], then, (size_t)count, sizeof *then, by_name);
        EVS_REQUIRE(!found || found->param == now[i].param,
                    "has other names than the optimizer, so they go by place; but \"%.200s\" is "
                    "parameter %" PRId64 " there, and %" PRId64 " here",
                    now[i].name, found->param, now[i].param);
    }
    return EVS_OK;
}

/* Other names go by place, unless one of them shows that to be wrong. */
static evs_status match_names(named *then, named *now, int64_t count, int64_t *sources) {
    if (!are_the_same(then, now, count)) {
        EVS_TRY(check_places(then, now, count));
        drop_common_prefix(then, count);
        drop_common_prefix(now, count);
    }
    if (!are_the_same(then, now, count))
        return check_places(then, now, count);
    for (int64_t i = 0; i < count; i++)
        sources[now[i].param] = then[i].param;
    return EVS_OK;
}

static evs_status find_sources(const evs_outline *saved, const evs_outline *own, int64_t *sources) {
    const int64_t count = own->num_params;
    for (int64_t i = 0; i < count; i++)
        sources[i] = i;
    named *names = NULL;
    EVS_HOST_ALLOC(names, 2 * count);
    const evs_status status = sort_names(saved, names) && sort_names(own, names + count)
                                  ? match_names(names, names + count, count, sources)
                                  : EVS_OK;
    free(names);
    return status;
}

static evs_status check_group(const evs_group *saved, const evs_group *own) {
    EVS_REQUIRE(saved->rule == own->rule, "rule: is %s in the file, but %s here",
                evs_schema_of(saved->rule).title, evs_schema_of(own->rule).title);
    const evs_options other = evs_other_state(saved, own);
    EVS_REQUIRE(!other, "%s: is %s in the file, but not here, and that decides the state",
                evs_option_name(other),
                evs_is_option_on(saved, other) == evs_is_option_on(own, other) ? "one way"
                : evs_is_option_on(saved, other)                               ? "on"
                                                                               : "off");
    return EVS_OK;
}

static evs_status check_param(const evs_saved *saved, int64_t source, const evs_param_record *own,
                              bool with_weights) {
    const evs_param_record *then = &saved->outline.records[source];
    const evs_file_tensor *const *slots = saved->params[source].slots;
    EVS_REQUIRE(then->group == own->group, "is in group %d in the file, but in group %d here",
                then->group, own->group);
    EVS_REQUIRE(!with_weights || slots[EVS_SLOT_WEIGHT],
                "has no weight in the file, which was not saved with_weights");
    const bool is_placeholder =
        !slots[EVS_SLOT_STEP] && !with_weights && (!then->count || !own->count);
    const evs_tensor weight = evs_record_tensor(own, EVS_SLOT_WEIGHT);
    if (!is_placeholder)
        EVS_TRY(evs_check_same_shape(&weight, then->ndim, then->shape, "the file's"));
    EVS_REQUIRE(then->offset == own->offset,
                "is another shard: its offset is %" PRId64 " in the file, but %" PRId64 " here",
                then->offset, own->offset);
    return EVS_OK;
}

evs_status evs_match_saved(const evs_saved *saved, const evs_outline *own, bool with_weights,
                           int64_t *sources) {
    const evs_outline *then = &saved->outline;
    EVS_REQUIRE(then->num_groups == own->num_groups,
                "has %" PRId64 " groups, but the optimizer has %" PRId64, then->num_groups,
                own->num_groups);
    EVS_REQUIRE(then->num_params == own->num_params,
                "has %" PRId64 " parameters, but the optimizer has %" PRId64, then->num_params,
                own->num_params);
    for (int64_t i = 0; i < own->num_groups; i++)
        EVS_TRY_AT(check_group(&then->groups[i], &own->groups[i]), "groups[%" PRId64 "].", i);
    EVS_TRY(find_sources(then, own, sources));
    for (int64_t i = 0; i < own->num_params; i++)
        EVS_TRY_AT(check_param(saved, sources[i], &own->records[i], with_weights),
                   "%s: ", evs_param_path(&own->records[i], i).text);
    return EVS_OK;
}

evs_status evs_check_for_lent(const evs_optimizer_options *lent, evs_header *header, int file,
                              bool with_weights, int64_t *sources, evs_group *groups) {
    evs_outline own = {0};
    evs_saved saved = {0};
    evs_status status = evs_outline_lent(lent, &own);
    if (status == EVS_OK)
        status = evs_parse_saved(header, file, &saved);
    if (status == EVS_OK)
        status = evs_match_saved(&saved, &own, with_weights, sources);
    if (status == EVS_OK)
        memcpy(groups, saved.outline.groups, (size_t)own.num_groups * sizeof *groups);
    evs_free_saved(&saved);
    evs_free_outline(&own);
    return status;
}
