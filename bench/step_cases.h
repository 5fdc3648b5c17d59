/* The rules and formats that the step is timed with, and the bytes that each must move. */
#ifndef BENCH_STEP_CASES_H
#define BENCH_STEP_CASES_H

#include <evenstep.h>

typedef struct step_rule {
    const char *name;
    evs_rule rule;
    bool amsgrad;
} step_rule;

typedef enum grad_layout { GRAD_PLAIN, GRAD_ODD_OFFSET, GRAD_TRANSPOSED } grad_layout;

typedef struct step_format {
    const char *name;
    evs_dtype weight, grad;
    evs_dtype copy; /* 0: none */
    grad_layout layout;
    bool master;
    bool loss_scale;
    bool every_rule; /* with and without clip; otherwise only AdamW, without */
} step_format;

/* Each list ends with an entry that has no name. AdamW is the first rule. */
extern const step_rule step_rules[];
extern const step_format step_formats[];

/* Bytes per parameter: of the optimizer's state; of that and the caller's tensors; and those that
 * one step must read and write. */
int64_t step_state_bytes(const step_rule *rule, const step_format *format);
int64_t step_stored_bytes(const step_rule *rule, const step_format *format);
int64_t step_moved_bytes(const step_rule *rule, const step_format *format, bool clip);

#endif
