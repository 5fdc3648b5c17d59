/* How the model is trained: the hyperparameters, their schedule and the batches. */
#ifndef DEMO_RECIPE_H
#define DEMO_RECIPE_H

#include "model.h"
#include "text.h"

#define RULE_NAMES "adamw|adam|transformers|radam|sgd|lion|muon|ademamix"

/* Exits unless the name is one of RULE_NAMES. */
evs_rule recipe_rule_named(const char *name);

/* Fewer for a short text, which the model would otherwise learn by heart. */
int recipe_default_steps(text training);

/* Exits unless the word is a number of steps. */
int recipe_parse_steps(const char *flag, const char *word);

/* A rule's group with its peak learning rate, and that group at a step from 1 to `steps`. */
evs_group recipe_group(evs_rule rule);
evs_group recipe_group_at(evs_group peak, int step, int steps);

/* The step's full batch. `draws` is room for BATCH_SIZE numbers. */
batch recipe_draw_batch(text training, const matrix *draws, int step);

#endif
