/* How much memory the library takes, and how much there is. */
#ifndef BENCH_MEMORY_H
#define BENCH_MEMORY_H

#include <evenstep.h>

typedef struct memory_meter {
    evs_context *source;     /* a plain context, which does the real allocating */
    int64_t allocated;       /* bytes of the device ever asked for; freeing takes nothing off */
    int64_t source_released; /* bytes of the host's heap that `source` gave back */
} memory_meter;

/* A context whose allocations the meter counts. Destroy it before closing the meter. */
evs_context *memory_meter_open(memory_meter *meter, evs_context_options options);
void memory_meter_close(memory_meter *meter);

/* Destroys the optimizer and returns how much of the host's heap it held, apart from what
 * `allocated` counted. Measured at the end, it leaves out what a driver or OpenMP sets up once. */
int64_t memory_meter_destroy_optimizer(memory_meter *meter, evs_optimizer *optimizer);

/* What a new context takes for one call of `use`: all that it allocates on the
 * device, freed or not, and the host's heap that it holds afterwards. */
int64_t memory_of_one_use(evs_context_options options,
                          void (*use)(evs_context *context, void *argument), void *argument);

/* Linux grants more than it has and kills the process later, so on the CPU ask this first. */
double memory_host_available(void);

#endif
