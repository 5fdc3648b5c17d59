/* The rules and formats that the step is timed with, and the bytes that each must move. */
#ifndef BENCH_STEP_CASES_H
#define BENCH_STEP_CASES_H

#include <evenstep.h>

typedef struct step_rule {
    const char *name;
    evs_rule rule;
    bool amsgrad;
    double momentum; /* SGD's */
    double ema_decay;
    int grad_passes;        /* of its reduce pass */
    const char *reduced[3]; /* what else that reads: "weight" or a moment */
} step_rule;

typedef enum grad_layout { GRAD_PLAIN, GRAD_ODD_OFFSET, GRAD_TRANSPOSED } grad_layout;

/* Which rows a format gets. */
typedef enum step_rows { ADAMW_ALONE, ADAMW_AND_CLIP, EVERY_RULE_AND_CLIP } step_rows;

typedef struct step_format {
    const char *name;
    evs_dtype weight, grad;
    evs_weight_format weights;
    evs_moment_format moments;
    step_rows rows;
    evs_dtype copy; /* 0: none */
    grad_layout layout;
    bool loss_scale;
} step_format;

/* Each list ends with an entry that has no name. AdamW is the first rule, and f32 the first format.
 */
extern const step_rule step_rules[];
extern const step_format step_formats[];

/* Bytes per parameter of the caller's tensors and the state, at most. */
int64_t step_most_stored_bytes(const step_rule *rule, const step_format *format);

/* Bytes of all parameters' state, without the counts of steps. */
int64_t step_state_bytes(const evs_optimizer *optimizer, int tensors);

/* Bytes that one step must read and write. */
int64_t step_moved_bytes(const step_format *format, int64_t parameters, int64_t state, bool clip);

/* What a reduce pass adds to that. */
int64_t step_reduced_bytes(const step_rule *rule, const step_format *format,
                           const evs_optimizer *optimizer, int tensors);

#endif
