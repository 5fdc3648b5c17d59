/* The collectives on the CPU, where a call's work is done when it returns.
 * MPI's results need no check: by default an error ends every rank. */
#include "team.h"

#include "check.h"

#include <mpi.h>

void team_reduce_scatter(const float *whole, float *slice, int count) {
    MPI_Reduce_scatter_block(whole, slice, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void team_all_reduce(double *number) {
    MPI_Allreduce(MPI_IN_PLACE, number, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

void team_all_gather(const float *slice, float *whole, int count) {
    MPI_Allgather(slice, count, MPI_FLOAT, whole, count, MPI_FLOAT, MPI_COMM_WORLD);
}

team team_join(void) {
    team ranks = {0};
    MPI_Comm_rank(MPI_COMM_WORLD, &ranks.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks.size);

    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.threads = 1; /* the other cores have ranks of their own */
    check(evs_context_create(&options, &ranks.context));
    return ranks;
}

void team_leave(const team *ranks) {
    evs_context_destroy(ranks->context);
}
