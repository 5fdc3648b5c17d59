/* The training loop: this is where the optimizer is used. */
#ifndef DEMO_TRAIN_H
#define DEMO_TRAIN_H

#include "model.h"
#include "text.h"

typedef struct run {
    evs_rule rule;
    int steps;          /* of the whole schedule */
    int until;          /* the step after which to stop; 0: the last */
    const char *resume; /* these two files may be NULL */
    const char *save;
} run;

/* Prints its progress, and saves at each line of that. */
void train(model *net, run plan, text training);

#endif
