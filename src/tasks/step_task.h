/* The tables through which the core tells a back end about an optimizer step. */
#ifndef EVS_TASKS_STEP_TASK_H
#define EVS_TASKS_STEP_TASK_H

#include "tasks/journal.h"
#include "tasks/layout.h"
#include "tasks/options.h"
#include "tasks/reduce_order.h"

/* The most that any rule has. Raising them widens the tables, but costs no other rule's kernels a
 * register. */
enum { EVS_MAX_MOMENTS = 3, EVS_MAX_NUMBERS = 2, EVS_MAX_COEFFICIENTS = 12 };

/* The tensors of one parameter. The output of a slot below EVS_SLOT_OUT is EVS_SLOT_OUT + slot. */
enum {
    EVS_SLOT_WEIGHT,
    EVS_SLOT_STEP,
    EVS_SLOT_MOMENT,
    EVS_SLOT_EXTRA = EVS_SLOT_MOMENT + EVS_MAX_MOMENTS, /* the master or remainder */
    EVS_SLOT_AVERAGE,                                   /* of the weight */
    EVS_SLOT_SCALES,                                    /* of each moment */
    EVS_SLOT_OUT = EVS_SLOT_SCALES + EVS_MAX_MOMENTS,
    EVS_SLOT_COPY = 2 * EVS_SLOT_OUT,
    EVS_SLOT_DIRECTION,
    EVS_SLOT_GRAD,
    /* Few rules have the others, so their addresses are kept on the side. */
    EVS_SLOT_SIDE,
    EVS_SLOT_ORIGIN = EVS_SLOT_SIDE, /* the first weight */
    EVS_SLOT_ROWS,
    EVS_SLOT_COLUMNS,
    EVS_SLOT_NUMBER,
    EVS_SLOT_SUMS = EVS_SLOT_NUMBER + EVS_MAX_NUMBERS, /* of each gap; these are no state */
    EVS_SLOTS = EVS_SLOT_SUMS + EVS_GAPS
};

/* Whether a slot has the weight's shape. */
EVS_INLINE bool is_elementwise(int slot) {
    return slot >= EVS_SLOT_COPY
               ? slot <= EVS_SLOT_ORIGIN
               : slot % EVS_SLOT_OUT != EVS_SLOT_STEP && slot % EVS_SLOT_OUT < EVS_SLOT_SCALES;
}

#define EVS_NO_MOMENTS EVS_MOMENTS_AUTO /* which is resolved by now */

/* How a parameter is stored. Kernels take it by value: where it is constant, its branches go. */
typedef struct evs_format {
    evs_dtype weight, grad;
    evs_weight_format weights;
    evs_moment_format moments;
    bool outputs; /* it may have a copy or separate outputs */
    bool strided; /* some slot may not be dense */
} evs_format;

/* The formats that have a loop of their own, in f32: the type of weight and gradient, and the
 * formats of weight and moments. All others share two loops for each precision that switch on the
 * format, so code grows as a sum. The narrow ones have no f32 tensor. */
#define EVS_WIDE_FORMATS(X)                                                                        \
    X(EVS_VARIANT_F32, EVS_F32, EVS_WEIGHTS_NEAREST, EVS_MOMENTS_F32)                              \
    X(EVS_VARIANT_F32_BARE, EVS_F32, EVS_WEIGHTS_NEAREST, EVS_NO_MOMENTS)                          \
    X(EVS_VARIANT_F32_BF16, EVS_F32, EVS_WEIGHTS_NEAREST, EVS_MOMENTS_BF16)                        \
    X(EVS_VARIANT_F32_INT8, EVS_F32, EVS_WEIGHTS_NEAREST, EVS_MOMENTS_INT8)                        \
    X(EVS_VARIANT_BF16_MASTER, EVS_BF16, EVS_WEIGHTS_MASTER, EVS_MOMENTS_F32)                      \
    X(EVS_VARIANT_F16_MASTER, EVS_F16, EVS_WEIGHTS_MASTER, EVS_MOMENTS_F32)                        \
    X(EVS_VARIANT_BF16_F32, EVS_BF16, EVS_WEIGHTS_NEAREST, EVS_MOMENTS_F32)                        \
    X(EVS_VARIANT_F32_MIXED, EVS_F32, EVS_WEIGHTS_NEAREST, EVS_MOMENTS_F32)                        \
    X(EVS_VARIANT_SPLIT16, EVS_BF16, EVS_WEIGHTS_SPLIT16, EVS_MOMENTS_F32)
#define EVS_NARROW_FORMATS(X)                                                                      \
    X(EVS_VARIANT_STOCHASTIC_BF16, EVS_BF16, EVS_WEIGHTS_STOCHASTIC, EVS_MOMENTS_BF16)             \
    X(EVS_VARIANT_SPLIT8_BF16, EVS_BF16, EVS_WEIGHTS_SPLIT8, EVS_MOMENTS_BF16)                     \
    X(EVS_VARIANT_STOCHASTIC_INT8, EVS_BF16, EVS_WEIGHTS_STOCHASTIC, EVS_MOMENTS_INT8)             \
    X(EVS_VARIANT_SPLIT8_INT8, EVS_BF16, EVS_WEIGHTS_SPLIT8, EVS_MOMENTS_INT8)
#define EVS_TUNED_FORMATS(X) EVS_WIDE_FORMATS(X) EVS_NARROW_FORMATS(X)

typedef enum evs_variant {
#define EVS_ENUMERATOR(variant, dtype, weights, moments) variant,
    EVS_TUNED_FORMATS(EVS_ENUMERATOR)
#undef EVS_ENUMERATOR
        EVS_VARIANT_F32_CROSSED, /* the gradient is a transposed matrix, and all else is dense */
    EVS_VARIANT_DENSE,
    EVS_VARIANT_STRIDED,
    EVS_VARIANT_DENSE_F64,
    EVS_VARIANT_STRIDED_F64,
    EVS_VARIANTS
} evs_variant;

/* Of a variant below EVS_VARIANT_DENSE. The mixed one has f16 gradients, and may have outputs. */
EVS_INLINE evs_format tuned_format(evs_variant variant) {
    const bool mixed = variant == EVS_VARIANT_F32_MIXED;
#define EVS_CASE(tuned, dtype, weights, moments)                                                   \
    if (variant == (tuned)) {                                                                      \
        const evs_format format = {dtype, mixed ? EVS_F16 : (dtype), weights, moments, mixed,      \
                                   false};                                                         \
        return format;                                                                             \
    }
    EVS_TUNED_FORMATS(EVS_CASE)
#undef EVS_CASE
    const evs_format crossed = {EVS_F32,         EVS_F32, EVS_WEIGHTS_NEAREST,
                                EVS_MOMENTS_F32, false,   true};
    return crossed;
}

/* Each loop costs seconds of every install. So the families of rules numbered above AdEMAMix, and
 * the reduce pass, have only those of the usual formats, and only Adam's has those in which the
 * kernels that we replace are called. Few rules can be without a moment. */
#define EVS_HAS_ALL_LOOPS(family) ((family) <= EVS_ADEMAMIX)
#define EVS_HAS_LOOP(family, variant)                                                              \
    ((variant) == EVS_VARIANT_F32_BARE                                                             \
         ? (family) == EVS_SGD || (family) == EVS_MUON || (family) == EVS_ADAFACTOR                \
     : (variant) == EVS_VARIANT_BF16_F32 || (variant) == EVS_VARIANT_F32_MIXED ||                  \
             (variant) == EVS_VARIANT_F32_CROSSED                                                  \
         ? (family) == EVS_ADAM                                                                    \
         : EVS_HAS_ALL_LOOPS(family) || (variant) == EVS_VARIANT_F32 ||                            \
               (variant) == EVS_VARIANT_STOCHASTIC_BF16 ||                                         \
               (variant) == EVS_VARIANT_STOCHASTIC_INT8 ||                                         \
               ((variant) >= EVS_VARIANT_DENSE && (variant) != EVS_VARIANT_DENSE_F64))

enum { EVS_CROSSED_SIDE = 32 }; /* of the squares in which a GPU takes a transposed gradient */

/* What stays the same for a parameter from step to step. */
typedef struct __attribute__((aligned(16))) evs_param_desc {
    int64_t count, id, offset;
    void *data[EVS_SLOT_GRAD]; /* NULL where there is no such tensor; outputs default to inputs */
    int32_t first_layout;
    int8_t layouts[EVS_SLOTS];   /* counted from the first, or EVS_DENSE */
    uint8_t sizes[EVS_SLOT_OUT]; /* of an element */
    evs_format format;
    evs_variant variant;
    evs_dtype copy_dtype, step_dtype;
    int32_t group;
    uint8_t moments;              /* a bit for each that it has */
    bool linear;                  /* its codes */
    uint32_t grad_pitch, columns; /* of a transposed gradient */
} evs_param_desc;

/* More of that, for the rules that need it. */
typedef struct __attribute__((aligned(16))) evs_side_desc {
    void *data[EVS_SLOTS - EVS_SLOT_SIDE];
    evs_lines lines;
    double *tile_sums; /* for each of the rule's sums, those of all its tiles */
    bool counted;      /* as in a norm */
} evs_side_desc;

EVS_INLINE void *side_data(const evs_side_desc *side, int slot) {
    return side->data[slot - EVS_SLOT_SIDE];
}

/* The coefficients that follow the rule's. */
enum {
    EVS_GRAD_SHIFT = EVS_MAX_COEFFICIENTS,
    EVS_GRAD_FACTOR,
    EVS_LEAST_SQUARE,
    EVS_AVERAGE_GAIN,
    EVS_COEFFICIENTS
};

/* What is worked out for a parameter in each step, once, so that no tile repeats it. */
typedef struct __attribute__((aligned(16))) evs_param_step {
    union {
        float f32[EVS_COEFFICIENTS];
        double f64[EVS_COEFFICIENTS];
    } coefficients;
    void *grad; /* NULL if absent */
    int64_t t;
    uint32_t noise_key;
    evs_rule formula;
    bool update; /* false: skipped, or no gradient */
    bool zero_grad;
    /* It is updated, and plain places may be used: dense tensors start at multiples of 16 bytes,
     * where the device needs that, and the gradient's shift is 1. */
    bool plain;
} evs_param_step;

/* The state of the optimizer as a whole. */
enum {
    EVS_TOTAL_SUM_SQUARES,
    EVS_TOTAL_GRAD_NORM,
    EVS_TOTAL_SKIPPED_STEPS,
    EVS_TOTAL_SKIP_STREAK,
    EVS_TOTAL_LOSS_SCALE, /* this and the next are NULL without a dynamic loss scale */
    EVS_TOTAL_GOOD_STEPS,
    EVS_TOTAL_RECENT_NORMS, /* these three are NULL without skip_spikes */
    EVS_TOTAL_RECENT_COUNT,
    EVS_TOTAL_SPIKED,
    EVS_TOTAL_D, /* the others are NULL without Prodigy */
    EVS_TOTAL_D_MAX,
    EVS_TOTAL_D_HAT,
    EVS_TOTAL_D_NUMERATOR,
    EVS_TOTAL_K,
    EVS_TOTAL_D_SUMS, /* its two sums, over all parameters */
    EVS_TOTALS = EVS_TOTAL_D_SUMS + 2
};

/* Prodigy's estimate of the distance to a solution. */
typedef struct evs_distance {
    double d, d_max, d_hat, numerator;
    int64_t k;
} evs_distance;

/* What holds for all parameters in one step. */
typedef struct evs_decision {
    double norm;
    double factor; /* of every gradient: the clip over the scale */
    double scale;
    evs_skip_reason skip;
    evs_distance distance; /* before the step */
} evs_decision;

/* Fills the `steps` of some parameters. After a reduce pass, the same task concludes them. */
typedef struct evs_prepare_task {
    const evs_param_desc *descs;
    const evs_side_desc *sides; /* NULL if no rule needs them */
    const evs_hyper *hypers;
    void *const *grads;
    evs_param_step *steps;
    evs_ranges params;
    int64_t t; /* 0: each parameter's own count + 1 */
    bool zero_grads, advance_counts;
    evs_journal journal;
    bool has_sums;       /* the journal's are this step's */
    bool judges_tensors; /* each parameter is also judged by its own */
    int64_t tensors;
    /* It first makes and records the decision, from the fields below. Else it finds it there.
     * A conclusion that decides records Prodigy's distance. */
    bool decides;
    evs_decision *decision;

    bool shares;            /* it only writes the sums that go beyond one parameter */
    double *distance_parts; /* for each of Prodigy's sums, those of all parameters */
    int64_t distance_group; /* the first of Prodigy's, or -1 */

    bool measured;
    bool squares;            /* some rule keeps squares of the gradient */
    double largest_grad;     /* that the parameters' type holds */
    int64_t groups_to_check; /* all if a learning rate lies on the device, else 0 */
    double max_grad_norm;
    evs_scalar grad_scale, found_inf; /* a dynamic loss scale comes as the former */
    evs_loss_scale loss_scale;
    evs_spike_rule spikes;
    void *totals[EVS_TOTALS];
} evs_prepare_task;

/* The parameters, as every kernel that updates them finds them. */
typedef struct evs_param_tables {
    const evs_param_desc *descs;
    const evs_side_desc *sides;
    const evs_param_step *steps;
    const evs_layout *layouts;
} evs_param_tables;

/* The update itself, and what comes before it in a rule that reduces: reduce_order.h. */
typedef enum evs_stage {
    EVS_STAGE_UPDATE,
    EVS_STAGE_PATCHES,
    EVS_STAGE_ROWS,
    EVS_STAGE_TOTALS,
    EVS_STAGE_COLUMNS,
    EVS_STAGE_TILES,
    EVS_STAGES
} evs_stage;

/* One stage, for parameters of one variant and one family of rules. */
typedef struct evs_update_task {
    evs_param_tables params;
    evs_tiling tiling;
    evs_ranges tiles;
    int64_t elements; /* as in a sum */
    evs_variant variant;
    evs_rule family; /* in a reduce pass, the rule whose sums it takes */
    evs_stage stage;
    bool shares;         /* rows or columns are only written to their shards' sums */
    bool follows_update; /* of other parameters, and of the same prepare task */
} evs_update_task;

#endif
