/* The journal on the device, and what is read from it: gradients' norms and the last skip. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "core/optimizer/optimizer.h"

/* So much of a spike's rise is put down to its largest causes. An optimizer with less than the
 * second share, such as another stage of a pipeline, has none of them. */
#define EXPLAINED_SHARE 0.9
#define LEAST_SHARE 0.01

size_t evs_place_journal(evs_optimizer *optimizer, char *base) {
    evs_tables room = {0};
    room.device = base;
    evs_journal *journal = &optimizer->journal;
    journal->head = evs_add_scratch(&room, 1, sizeof *journal->head);
    journal->sums = evs_add_scratch(&room, optimizer->num_params, sizeof(double));
    journal->applied = evs_add_scratch(&room, optimizer->num_params, sizeof(double));
    journal->rises = evs_add_scratch(&room, optimizer->num_params, sizeof(double));
    return room.bytes;
}

evs_status evs_restart_journal(evs_optimizer *optimizer, int64_t steps) {
    EVS_TRY(evs_clear_sums(optimizer, optimizer->journal.applied, optimizer->num_params));
    optimizer->sums = EVS_SUMS_NOT_TAKEN;
    optimizer->step_number++; /* no parameter has been in that one */
    const evs_journal_head head = {.steps = steps, .grad_scale = 1};
    return optimizer->context->backend->send(optimizer->context, optimizer->journal.head, &head,
                                             sizeof head);
}

static evs_status read_head(evs_optimizer *optimizer, evs_journal_head *head) {
    return evs_download(optimizer->context, head, optimizer->journal.head, sizeof *head);
}

static evs_status read_numbers(evs_optimizer *optimizer, double *to, const double *from) {
    return evs_download(optimizer->context, to, from, (size_t)optimizer->num_params * sizeof *to);
}

bool evs_knows_grad_norms(const evs_optimizer *optimizer) {
    if (optimizer->sums != EVS_SUMS_NOT_TAKEN)
        return optimizer->sums == EVS_SUMS_OF_LAST_STEP;
    for (int64_t i = 0; i < optimizer->num_params; i++)
        if (evs_was_stepped(optimizer, i) && !evs_has_steps_grad(optimizer, i))
            return false;
    return true;
}

static evs_status measure_late(evs_optimizer *optimizer) {
    EVS_TRY(evs_ensure_tables(optimizer));
    evs_select_none(optimizer);
    for (int64_t i = 0; i < optimizer->num_params; i++)
        if (evs_was_stepped(optimizer, i))
            evs_select_also(optimizer, i);
    EVS_TRY(evs_send_bindings(optimizer, false));
    return evs_measure_tensors(optimizer);
}

evs_status evs_optimizer_grad_norms(evs_optimizer *optimizer, double *norms) {
    EVS_TRY(evs_check_idle(optimizer));
    EVS_REQUIRE(norms || optimizer->num_params == 0, "norms: is NULL");
    EVS_REQUIRE(optimizer->sums != EVS_SUMS_UNDECIDED,
                "optimizer: has measured a step that it has not applied");
    EVS_REQUIRE(evs_knows_grad_norms(optimizer),
                "optimizer: its last step measured no gradients, and they are gone; set "
                "skip_nonfinite, or ask before they go");
    if (optimizer->sums == EVS_SUMS_NOT_TAKEN)
        EVS_TRY(measure_late(optimizer));
    evs_journal_head head;
    EVS_TRY(read_head(optimizer, &head));
    EVS_TRY(read_numbers(optimizer, norms, optimizer->journal.sums));
    for (int64_t i = 0; i < optimizer->num_params; i++)
        norms[i] =
            evs_was_stepped(optimizer, i) ? sqrt(norms[i]) / head.grad_scale : EVS_NORM_NO_GRAD;
    return EVS_OK;
}

const char *evs_skip_reason_name(evs_skip_reason reason) {
    static const char *const NAMES[] = {[EVS_SKIP_NONE] = "none",
                                        [EVS_SKIP_NONFINITE] = "nonfinite",
                                        [EVS_SKIP_OVERFLOW] = "overflow",
                                        [EVS_SKIP_SPIKE] = "spike",
                                        [EVS_SKIP_FOUND_INF] = "found_inf",
                                        [EVS_SKIP_GRAD_SCALE] = "grad_scale",
                                        [EVS_SKIP_LR] = "lr"};
    return (uint32_t)reason < sizeof NAMES / sizeof *NAMES ? NAMES[reason] : NULL;
}

typedef struct suspect {
    double rise;
    int64_t param;
} suspect;

static int by_falling_rise(const void *left, const void *right) {
    const suspect *a = left;
    const suspect *b = right;
    return a->rise != b->rise ? (a->rise < b->rise) - (a->rise > b->rise)
                              : (a->param > b->param) - (a->param < b->param);
}

evs_status evs_find_causes(const evs_skip *skip, const double *rises, int64_t count,
                           int64_t *causes, int64_t *num_causes) {
    *num_causes = 0;
    for (int64_t i = 0; i < count; i++)
        if (!is_finite(rises[i]))
            causes[(*num_causes)++] = i;
    if (*num_causes || (skip->reason != EVS_SKIP_SPIKE && skip->reason != EVS_SKIP_OVERFLOW))
        return EVS_OK;
    suspect *suspects = NULL;
    EVS_HOST_ALLOC(suspects, count);
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        suspects[i] = (suspect){rises[i], i};
        total += fmax(rises[i], 0);
    }
    qsort(suspects, (size_t)count, sizeof *suspects, by_falling_rise);
    const double usual = skip->reason == EVS_SKIP_SPIKE ? skip->limit : 0;
    if (total < LEAST_SHARE * (skip->grad_norm * skip->grad_norm - usual * usual))
        total = 0;
    double explained = 0;
    for (int64_t i = 0; i < count && explained < EXPLAINED_SHARE * total; i++) {
        causes[(*num_causes)++] = suspects[i].param;
        explained += suspects[i].rise;
    }
    free(suspects);
    return EVS_OK;
}

evs_status evs_read_skip(evs_optimizer *optimizer, evs_skip *skip, double *rises) {
    evs_journal_head head;
    EVS_TRY(read_head(optimizer, &head));
    *skip = (evs_skip){sizeof *skip,
                       head.reason,
                       head.skipped_step,
                       head.steps,
                       head.skipped_norm,
                       head.skipped_limit,
                       0};
    return head.reason ? read_numbers(optimizer, rises, optimizer->journal.rises) : EVS_OK;
}

/* `room` has two numbers for each parameter. */
static evs_status explain_skip(evs_optimizer *optimizer, evs_skip *skip, int64_t *causes,
                               int64_t capacity, void *room) {
    double *rises = room;
    int64_t *all = (int64_t *)(rises + optimizer->num_params);
    evs_skip found;
    EVS_TRY(evs_read_skip(optimizer, &found, rises));
    EVS_TRY(evs_find_causes(&found, rises, optimizer->num_params, all, &found.num_causes));
    for (int64_t i = 0; i < min_i64(found.num_causes, capacity); i++)
        causes[i] = all[i];
    *skip = found;
    return EVS_OK;
}

evs_status evs_optimizer_last_skip(evs_optimizer *optimizer, evs_skip *skip, int64_t *causes,
                                   int64_t capacity) {
    EVS_TRY(evs_check_idle(optimizer));
    EVS_REQUIRE_POINTER(skip);
    EVS_REQUIRE_SIZE(skip, "skip.", EVS_SKIP_INIT);
    EVS_REQUIRE(capacity >= 0, "capacity: %" PRId64 " is negative", capacity);
    EVS_REQUIRE(causes || capacity == 0, "causes: is NULL");
    void *room = evs_host_alloc((size_t)optimizer->num_params, sizeof(double) + sizeof(int64_t));
    const evs_status status =
        room ? explain_skip(optimizer, skip, causes, capacity, room) : EVS_OUT_OF_MEMORY;
    free(room);
    return status;
}
