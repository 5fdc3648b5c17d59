/* The parameters, laid end to end and cut into one equal slice for each rank:
 *
 *     | embedding |    weight    | bias |   weight   | bias | ... | padding |
 *     |       rank 0        |        rank 1        |         rank 2         |
 *
 * So one collective moves them all. A rank's shard of a parameter is whatever falls into its
 * slice: all of it, a part, or nothing. */
#ifndef SHARDED_SHARDS_H
#define SHARDED_SHARDS_H

#include "demo/model.h"
#include "team.h"

typedef struct shard {
    evs_tensor weight, grad; /* views into the slice */
    int64_t offset;          /* within the whole parameter */
} shard;

typedef struct shards {
    int slice_size;
    float *whole;           /* every rank's slice: gradients going out, then weights coming back */
    float *weights, *grads; /* this rank's slice */
    shard of[PARAMETERS];
} shards;

/* They start with the model's weights. */
shards shards_create(const model *net, const team *ranks);
void shards_destroy(const shards *own, evs_context *context);

/* Copy the model's gradients into `whole`, and its weights out of it. */
void shards_pack_grads(const shards *own, const model *net);
void shards_unpack_weights(const shards *own, const model *net);

#endif
