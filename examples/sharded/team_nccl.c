/* The collectives on GPUs, one for each rank. They are queued on the context's stream, between the
 * optimizer's kernels, so the host waits for none of them. MPI only introduces the ranks. */
#include "team.h"

#include "check.h"

#include <cuda_runtime_api.h>
#include <mpi.h>
#include <nccl.h>

static ncclComm_t world;
static cudaStream_t stream;

static void check_nccl(ncclResult_t result) {
    if (result != ncclSuccess)
        errx(EXIT_FAILURE, "NCCL: %s", ncclGetErrorString(result));
}

static void check_cuda(cudaError_t result) {
    if (result != cudaSuccess)
        errx(EXIT_FAILURE, "CUDA: %s", cudaGetErrorString(result));
}

void team_reduce_scatter(const float *whole, float *slice, int count) {
    check_nccl(ncclReduceScatter(whole, slice, count, ncclFloat, ncclSum, world, stream));
}

void team_all_reduce(double *number) {
    check_nccl(ncclAllReduce(number, number, 1, ncclDouble, ncclSum, world, stream));
}

void team_all_gather(const float *slice, float *whole, int count) {
    check_nccl(ncclAllGather(slice, whole, count, ncclFloat, world, stream));
}

/* NCCL lets no two ranks share a GPU, so those of one machine take its GPUs in order. */
static evs_device own_gpu(void) {
    MPI_Comm machine = MPI_COMM_NULL;
    int index = 0, needed = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &index);
    MPI_Comm_size(machine, &needed);
    MPI_Comm_free(&machine);

    int32_t gpus = 0;
    check(evs_device_count(EVS_CUDA, &gpus));
    if (gpus < needed)
        errx(EXIT_FAILURE, "too few GPUs: this machine has %d, and its ranks need %d", gpus,
             needed);
    return (evs_device){EVS_CUDA, index};
}

team team_join(void) {
    team ranks = {0};
    MPI_Comm_rank(MPI_COMM_WORLD, &ranks.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks.size);

    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.device = own_gpu();
    check_cuda(cudaSetDevice(options.device.index));
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    options.stream = stream;
    check(evs_context_create(&options, &ranks.context));

    ncclUniqueId id = {0};
    if (ranks.rank == 0)
        check_nccl(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    check_nccl(ncclCommInitRank(&world, ranks.size, id, ranks.rank));
    return ranks;
}

void team_leave(const team *ranks) {
    check(evs_synchronize(ranks->context));
    check_nccl(ncclCommDestroy(world));
    evs_context_destroy(ranks->context);
    check_cuda(cudaStreamDestroy(stream));
}
