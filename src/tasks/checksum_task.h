/* A tensor's checksum is a sum, modulo 2^64, of a term for each 8 bytes of its elements in
 * row-major order. So threads may take the words in any order. */
#ifndef EVS_TASKS_CHECKSUM_TASK_H
#define EVS_TASKS_CHECKSUM_TASK_H

#include "tasks/layout.h"

enum { EVS_CHECKSUM_TILE = 8192 }; /* words */

typedef struct evs_checksum_source {
    const uint8_t *data;
    int64_t bytes;
    int32_t element_size;
    int32_t layout; /* an index into the layouts, or EVS_DENSE */
} evs_checksum_source;

typedef struct evs_checksum_task {
    const evs_checksum_source *sources;
    const evs_layout *layouts;
    evs_tiling tiling;
    uint64_t *sums; /* of each source; they are added to */
} evs_checksum_task;

#endif
