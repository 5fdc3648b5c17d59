/* Trains the demo's model data-parallel. Each rank takes a part of every batch, and keeps AdamW's
 * state for one slice of the weights. Read step_together() in train.c first.
 *
 *     mpirun -n 2 evenstep-sharded-mpi README.md
 *     mpirun -n 1 evenstep-sharded-nccl README.md      (a rank for each GPU) */
#include "check.h"
#include "demo/evaluate.h"
#include "demo/recipe.h"
#include "train.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

/* FNV-1a, to show that the ranks agree in every bit. */
static uint64_t hash_weights(const model *net) {
    uint64_t hash = 0xcbf29ce484222325;
    for (int i = 0; i < PARAMETERS; i++) {
        const matrix *value = &net->parameters[i].value;
        const uint8_t *bytes = (const uint8_t *)matrix_download(value);
        for (size_t at = 0; at < (size_t)matrix_elements(value) * sizeof(float); at++)
            hash = (hash ^ bytes[at]) * 0x100000001b3;
    }
    return hash;
}

int main(int argc, char **argv) {
    const bool has_steps = argc > 2 && strcmp(argv[1], "--steps") == 0;
    const int first_path = has_steps ? 3 : 1;
    if (first_path >= argc || argv[first_path][0] == '-')
        errx(EXIT_FAILURE, "usage: mpirun -n RANKS %s [--steps N] TEXT...", argv[0]);
    text whole = text_read(argv + first_path, argc - first_path);
    text training = text_training_part(whole);
    const int steps =
        has_steps ? recipe_parse_steps("--steps", argv[2]) : recipe_default_steps(training);

    MPI_Init(NULL, NULL);
    team ranks = team_join();
    model net = model_create(ranks.context);
    train_sharded(&net, &ranks, training, steps);
    printf("rank %d of %d: weights %016" PRIx64 "\n", ranks.rank, ranks.size, hash_weights(&net));
    if (ranks.rank == 0)
        printf("held-out loss: %.5f\n", evaluate_loss(&net, text_held_out_part(whole)));

    model_destroy(&net);
    team_leave(&ranks);
    MPI_Finalize();
    free(whole.bytes);
    return EXIT_SUCCESS;
}
