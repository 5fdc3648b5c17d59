/* What the steps note on the device, for whoever asks later, and how spikes are judged. */
#ifndef EVS_TASKS_JOURNAL_H
#define EVS_TASKS_JOURNAL_H

#include "base/portable.h"

typedef struct evs_journal_head {
    int64_t steps;
    double grad_scale;  /* of the last step, and so of `sums` */
    double spike_limit; /* for the coming decision */
    /* The last skip. */
    int64_t skipped_step;
    double skipped_norm, skipped_limit;
    evs_skip_reason reason;
    bool has_applied; /* a step with sums, since the journal began */
} evs_journal_head;

/* The arrays have a number for each parameter. */
typedef struct evs_journal {
    evs_journal_head *head;
    double *sums;    /* of the squares of the last gradient, as it was stored */
    double *applied; /* the same, unscaled, of the last gradient that was applied */
    double *rises;   /* from those to the last skip's. Not finite for one that is bad by itself */
} evs_journal;

enum {
    EVS_SPIKE_WARMUP = 16, /* fewer norms say too little of their spread */
    /* So many spikes among the recent norms are outliers. More are how the norms now are. */
    EVS_MOST_OUTLIERS = 8
};

/* The optimizer's state "recent_norms" and "recent_count". */
typedef struct evs_spike_rule {
    double deviations; /* 0: there is no such rule */
    double *norms;
    int64_t *count;
} evs_spike_rule;

#endif
