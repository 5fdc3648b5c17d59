/* Zeros for the library's own memory. */
#ifndef EVS_CORE_FILL_H
#define EVS_CORE_FILL_H

#include "evenstep.h"

evs_status evs_clear(evs_context *context, void *memory, size_t bytes);

#endif
