/* The training loop: this is where the optimizer is used. */
#ifndef DEMO_TRAIN_H
#define DEMO_TRAIN_H

#include "model.h"
#include "text.h"

/* Fewer for a short text, which the model would otherwise learn by heart. */
int train_default_steps(text training);

/* Prints its progress. */
void train(model *net, text training, int steps);

#endif
