/* The ranks that train together, and their three collectives. A program links team_mpi.c, for the
 * CPU, or team_nccl.c, for GPUs. Buffers lie on the context's device, and each collective is
 * ordered with the context's other work. A failure stops the program. */
#ifndef SHARDED_TEAM_H
#define SHARDED_TEAM_H

#include <evenstep.h>

typedef struct team {
    int rank, size;
    evs_context *context;
} team;

/* Once in a process, after MPI_Init. */
team team_join(void);
void team_leave(const team *ranks);

/* `whole` holds a slice of `count` numbers for each rank, in their order. */
void team_reduce_scatter(const float *whole, float *slice, int count);
void team_all_gather(const float *slice, float *whole, int count);

/* Replaces one number by its sum over the ranks. */
void team_all_reduce(double *number);

#endif
