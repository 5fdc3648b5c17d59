/* The training loop: this is where the optimizer is used. */
#ifndef DEMO_TRAIN_H
#define DEMO_TRAIN_H

#include "model.h"
#include "text.h"

/* Prints its progress. */
void train(model *net, evs_rule rule, text training, int steps);

#endif
