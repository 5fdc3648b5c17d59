#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char message[1024];

const char *evs_last_error(void) {
    return message;
}

void evs_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

void evs_prefix_error(const char *format, ...) {
    char cause[sizeof message];
    memcpy(cause, message, sizeof message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    strncat(message, cause, sizeof message - 1 - strlen(message));
}

void *evs_host_alloc(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        evs_set_error("out of host memory: %zu times %zu bytes were needed", count, size);
    return memory;
}

evs_status evs_copy_text(char **to, const char *from) {
    EVS_HOST_ALLOC(*to, strlen(from) + 1);
    memcpy(*to, from, strlen(from));
    return EVS_OK;
}
