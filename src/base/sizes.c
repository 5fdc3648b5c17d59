#include "base/sizes.h"

#include <string.h>

evs_status evs_check_size(size_t given, size_t size, size_t first_size, const char *macro) {
    EVS_REQUIRE(given == size || given == first_size,
                "is %zu, not %zu; initialise the struct with %s of evenstep " EVS_VERSION
                " or earlier",
                given, size, macro);
    return EVS_OK;
}

evs_status evs_read_struct(void *to, const void *from, size_t first_size, const char *macro) {
    const size_t size = *(size_t *)to;
    const size_t given = *(const size_t *)from;
    EVS_TRY_AT(evs_check_size(given, size, first_size, macro), "struct_size: ");
    memcpy(to, from, given);
    *(size_t *)to = size;
    return EVS_OK;
}

evs_status evs_write_struct(void *to, size_t size, const void *from, size_t first_size,
                            const char *macro) {
    EVS_TRY(evs_check_size(size, *(const size_t *)from, first_size, macro));
    memcpy(to, from, size);
    *(size_t *)to = size;
    return EVS_OK;
}
