/* In place of container.c, in a build without Jansson. */
#include "core/optimizer/file/file.h"

evs_status evs_check_container(void) {
    return EVS_FAIL(EVS_UNAVAILABLE,
                    "checkpoint files need the JSON library Jansson, which this evenstep was built "
                    "without; install it (Debian: libjansson-dev) and build again");
}

evs_status evs_read_header(int file, uint64_t size, evs_header *header) {
    (void)file, (void)size, (void)header;
    return evs_check_container();
}

evs_status evs_write_header(int file, evs_header *header) {
    (void)file, (void)header;
    return evs_check_container();
}
