/* The training loop: this is where the optimizer meets the collectives. */
#ifndef SHARDED_TRAIN_H
#define SHARDED_TRAIN_H

#include "demo/model.h"
#include "demo/text.h"
#include "team.h"

/* Every rank calls it with the same model and text. Rank 0 prints the progress. */
void train_sharded(model *net, const team *ranks, text training, int steps);

#endif
