/* Device memory that a context keeps for the primitives, one call at a time. */
#ifndef EVS_CORE_SCRATCH_H
#define EVS_CORE_SCRATCH_H

#include "evenstep.h"

evs_status evs_get_scratch(evs_context *context, size_t bytes, char **memory);
void evs_free_scratch(evs_context *context);

#endif
