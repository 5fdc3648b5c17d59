/* The training loop: this is where the optimizer is used. */
#ifndef DEMO_TRAIN_H
#define DEMO_TRAIN_H

#include "model.h"
#include "text.h"

#define RULE_NAMES "adamw|adam|transformers|radam|sgd|lion|muon"

/* Exits unless the name is one of RULE_NAMES. */
evs_rule train_rule_named(const char *name);

/* Fewer for a short text, which the model would otherwise learn by heart. */
int train_default_steps(text training);

/* Prints its progress. */
void train(model *net, evs_rule rule, text training, int steps);

#endif
