/* Public structs start with their size, and a program brings that of its own release. */
#ifndef EVS_BASE_SIZES_H
#define EVS_BASE_SIZES_H

#include "base/error.h"

/* The sizes in release 0.1 of those that have grown since. */
enum {
    EVS_FIRST_GROUP_SIZE = offsetof(evs_group, beta3),
    EVS_FIRST_PARAM_SIZE = offsetof(evs_param, offload),
    EVS_FIRST_OPTIMIZER_OPTIONS_SIZE = offsetof(evs_optimizer_options, workspace_lent),
    EVS_FIRST_STEP_OPTIONS_SIZE = offsetof(evs_step_options, workspace),
    EVS_FIRST_NORM_OUTPUTS_SIZE = offsetof(evs_norm_outputs, rounded)
};

/* For a struct that has never had another size. */
#define EVS_REQUIRE_SIZE(pointer, prefix, macro)                                                   \
    EVS_TRY_AT(                                                                                    \
        evs_check_size((pointer)->struct_size, sizeof *(pointer), sizeof *(pointer), #macro),      \
        prefix "struct_size: ")

evs_status evs_check_size(size_t given, size_t size, size_t first_size, const char *macro);

/* The caller's struct is copied over `to`, which holds the defaults. */
evs_status evs_read_struct(void *to, const void *from, size_t first_size, const char *macro);

/* As much of ours as the caller's `size` takes is copied to `to`, which gets that size. */
evs_status evs_write_struct(void *to, size_t size, const void *from, size_t first_size,
                            const char *macro);

#endif
