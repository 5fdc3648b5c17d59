/* Muon in plain f64, one iteration after the other. It shares no code with the library. */
#ifndef TESTS_MUON_REFERENCE_H
#define TESTS_MUON_REFERENCE_H

#include "model.h"

/* A model with no parameters yet, whose updates are large beside the rounding of its weights. */
model *new_muon_model(void);

/* The same, with AdamW as group 1. */
model *new_muon_and_adamw_model(void);

/* A random f32 parameter. The pointer lasts until the next one is added. */
evs_param *add_matrices(model *m, dims shape);

/* The error allowed in a matrix's update, relative to that update in the Frobenius norm. */
typedef struct tolerances {
    double in_f32, in_f16; /* by the type that the target iterates in */
} tolerances;

#define WELL_CONDITIONED ((tolerances){1e-4, 5e-3})

/* Takes a step, and checks each Muon parameter against the reference's step from the same state.
 * Weights and buffers are f32 or f64, and scalars are on the host. */
#define assert_muon_step_within(m, allowed) check_muon_step(HERE, m, allowed)
#define assert_muon_step(m) assert_muon_step_within(m, WELL_CONDITIONED)

/* The same for two steps, each on the next batch: the second has a momentum. */
#define assert_muon_trains(m) check_muon_trains(HERE, m)

void check_muon_step(location where, model *m, tolerances allowed);
void check_muon_trains(location where, model *m);

#endif
