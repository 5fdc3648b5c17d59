/* The calling thread's error message. */
#ifndef EVS_BASE_ERROR_H
#define EVS_BASE_ERROR_H

#include "evenstep.h"

#ifdef __cplusplus
extern "C" {
#endif

void evs_set_error(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

/* Puts text before the message. A check says what is wrong, and its callers add where, so that
 * no path is formatted unless something fails. */
void evs_prefix_error(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

#define EVS_FAIL(status, ...) (evs_set_error(__VA_ARGS__), (status))
#define EVS_REFUSE(...) EVS_FAIL(EVS_INVALID_ARGUMENT, __VA_ARGS__)

#define EVS_TRY(call)                                                                              \
    do {                                                                                           \
        const evs_status tried = (call);                                                           \
        if (tried != EVS_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

#define EVS_TRY_AT(call, ...)                                                                      \
    do {                                                                                           \
        const evs_status tried = (call);                                                           \
        if (tried != EVS_OK) {                                                                     \
            evs_prefix_error(__VA_ARGS__);                                                         \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

#define EVS_REQUIRE(condition, ...)                                                                \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return EVS_REFUSE(__VA_ARGS__);                                                        \
    } while (0)

#define EVS_REQUIRE_POINTER(argument) EVS_REQUIRE(argument, #argument ": is NULL")

/* Zeroed host memory, or NULL with the message set. No elements give a valid pointer too. */
void *evs_host_alloc(size_t count, size_t size);

#define EVS_HOST_ALLOC(pointer, count)                                                             \
    do {                                                                                           \
        (pointer) = evs_host_alloc((size_t)(count), sizeof *(pointer));                            \
        if (!(pointer))                                                                            \
            return EVS_OUT_OF_MEMORY;                                                              \
    } while (0)

/* Into such memory. */
evs_status evs_copy_text(char **to, const char *from);

#ifdef __cplusplus
}
#endif

#endif
