/* One parameter as the host keeps it. Its tensors lie in numbered slots. */
#ifndef EVS_CORE_OPTIMIZER_RECORD_H
#define EVS_CORE_OPTIMIZER_RECORD_H

#include "base/error.h"
#include "core/order.h"
#include "core/overlap.h"
#include "core/tensor.h"
#include "math/rules/rule.h"

/* Few slots have strides of their own, so they are kept in a list. */
typedef struct evs_slot_strides {
    struct evs_slot_strides *next;
    int slot;
    int64_t strides[EVS_MAX_DIMS];
} evs_slot_strides;

/* The addresses of the slots that few parameters have. */
typedef struct evs_outputs {
    void *data[EVS_SLOT_GRAD - EVS_SLOT_OUT];
} evs_outputs;

typedef struct evs_side {
    void *data[EVS_SLOTS - EVS_SLOT_SIDE];
} evs_side;

/* Over the weight and the state, from `first` on. */
/* NOLINTBEGIN(bugprone-macro-parentheses): slot is being declared */
#define EVS_EACH_INPUT(slot, first)                                                                \
    for (int slot = first; (slot) < EVS_SLOT_SUMS;                                                 \
         (slot) = (slot) + 1 == EVS_SLOT_OUT ? EVS_SLOT_SIDE : (slot) + 1)
/* NOLINTEND(bugprone-macro-parentheses) */

/* What binding a gradient reads comes first, in few cache lines. */
typedef struct evs_param_record {
    /* A dense gradient of the known type may start at any of these addresses: it then lies in a
     * gap between the regions. Empty until one has been checked, and for a strided one. */
    evs_extent safe_starts;
    int64_t count;
    evs_outputs *outputs; /* NULL if it has none. With them it is written even without a gradient */
    evs_order order;      /* in which all slots are numbered: as a rule, the weight's in memory */
    int32_t ndim;
    uint8_t row_dim; /* of its matrices. Those before it count them, and the others are columns */
    uint8_t grad_alignment;
    bool in_norm, offload;
    bool moved;                /* it is in the optimizer's list of those */
    bool grad_on_host, summed; /* collected; and its tiles' sums are in the tables */
    uint8_t dtypes[EVS_SLOTS]; /* 0: no such tensor. An absent gradient keeps its last one */
    int64_t shape[EVS_MAX_DIMS];
    int64_t id, offset;
    uint64_t measured_in, applied_in; /* the numbers of open steps */
    uint64_t stepped_in;              /* that of the last step in which it had a gradient */
    int32_t group;
    evs_rule rule, family;
    evs_weight_format weights;
    evs_moment_format moments;
    uint8_t kept_moments; /* a bit for each */
    uint32_t owned;       /* a bit for each slot that the library allocates */
    void *data[EVS_SLOT_OUT];
    evs_side *side; /* NULL unless it has such a slot */
    evs_slot_strides *strided;
    char *name;
} evs_param_record;

/* Both kinds of codes lie alike. */
static inline evs_moment_format evs_moment_layout(const evs_param_record *record) {
    return record->moments == EVS_MOMENTS_LINEAR8 ? EVS_MOMENTS_INT8 : record->moments;
}

/* With nothing to round stochastically, all formats of absent moments are one. */
static inline evs_moment_format evs_moments_in_use(const evs_param_record *record) {
    return record->kept_moments || record->weights != EVS_WEIGHTS_NEAREST
               ? evs_moment_layout(record)
               : EVS_NO_MOMENTS;
}

static inline bool evs_is_moment(int slot) {
    return slot >= EVS_SLOT_MOMENT && slot < EVS_SLOT_EXTRA;
}

/* The slot that may hold the rest of its numbers: a weight's extra, a moment's scales. Else -1. */
static inline int evs_partner_of(int slot) {
    return slot == EVS_SLOT_WEIGHT ? EVS_SLOT_EXTRA
           : evs_is_moment(slot)   ? EVS_SLOT_SCALES + slot - EVS_SLOT_MOMENT
                                   : -1;
}

static inline bool evs_is_one_number(int slot) {
    return slot == EVS_SLOT_STEP || slot == EVS_SLOT_OUT + EVS_SLOT_STEP ||
           (slot >= EVS_SLOT_NUMBER && slot < EVS_SLOT_SUMS);
}

static inline bool evs_has_output(const evs_param_record *record, int slot) {
    return slot < EVS_SLOT_OUT && record->dtypes[EVS_SLOT_OUT + slot];
}

static inline bool evs_shares_sums(const evs_param_record *record) {
    const uint8_t *sums = record->dtypes + EVS_SLOT_SUMS;
    return sums[EVS_GAP_ROWS] || sums[EVS_GAP_COLUMNS] || sums[EVS_GAP_TENSOR];
}

/* slots.c. The numbers in a slot from EVS_SLOT_ROWS on. */
int64_t evs_side_length(const evs_param_record *record, int slot);
evs_lines evs_lines_in(const evs_param_record *record); /* only how many there are */

/* What a dense slot takes for so many of the weight's elements. A count is one number. */
static inline size_t evs_slot_bytes(const evs_param_record *record, int slot, int64_t elements) {
    const int64_t numbers = is_elementwise(slot)                   ? elements
                            : slot >= EVS_SLOT_SIDE                ? evs_side_length(record, slot)
                            : slot % EVS_SLOT_OUT == EVS_SLOT_STEP ? 1
                                                                   : elements / EVS_INT8_GROUP_SIZE;
    return (size_t)numbers * evs_dtype_size((evs_dtype)record->dtypes[slot]);
}

/* slots.c */
const int64_t *evs_strides_of(const evs_param_record *record, int slot); /* NULL: dense */
evs_tensor evs_record_tensor(const evs_param_record *record, int slot);  /* on no device yet */
void **evs_address_in(evs_param_record *record, int slot);               /* not the gradient's */
evs_status evs_bind_slot(evs_param_record *record, int slot, const evs_tensor *tensor);
const char *evs_record_slot_name(const evs_param_record *record, int slot);
void evs_release_record(evs_param_record *record);

/* param.c. It takes a caller's struct of any release. */
evs_status evs_widen_param(const evs_param *given, evs_param *param);

/* options.c. The first takes a caller's struct of any release. */
evs_status evs_read_group(const evs_group *given, bool scheduled, evs_group *group);
evs_status evs_check_same_state(const evs_group *before, const evs_group *after);
evs_options evs_other_state(const evs_group *a, const evs_group *b); /* the first cause, or 0 */
evs_options evs_first_difference(const evs_group *a, const evs_group *b, evs_options among);
double evs_option_value(const evs_group *group, evs_options one);
bool evs_is_option_on(const evs_group *group, evs_options one);
bool evs_is_omitted_if_zero(evs_options one);
const char *evs_option_name(evs_options one);
evs_hyper evs_hyper_of(const evs_group *group);

/* schema.c. It fills in all that follows from the weight's type, shape and strides. */
evs_status evs_resolve_param(evs_param_record *record, const evs_param *param,
                             const evs_group *group);
/* Whether a parameter of its shape has that moment if the options ask for it. */
bool evs_can_have_moment(const evs_param_record *record, int i);
void evs_declare_moment(evs_param_record *record, int i, evs_moment_kind kind);
void evs_declare_average(evs_param_record *record);
bool evs_starts_as_weight(const evs_param_record *record, int slot);
evs_options evs_starts_as_option(const evs_param_record *record, int slot); /* or 0 */
bool evs_may_share(const evs_param_record *record, evs_gap gap);
evs_schema evs_schema_of(evs_rule rule);
const char *evs_muon_slot_name(const evs_param_record *record, int slot); /* or NULL */
bool evs_needs_side(evs_rule rule);
evs_rule evs_reducer_of(evs_rule rule);
int evs_count_sums(evs_rule rule); /* 0: it has no reduce pass */

#endif
