#include "check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char current_case[256];

void fail_at(location where, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
    print_error("\n");
    _fail(where.file, where.line);
    abort(); /* cmocka has jumped away, but doesn't declare that */
}

void check_status(location where, evs_status actual, evs_status expected, const char *argument,
                  const char *word) {
    const char *message = actual == EVS_OK ? "" : evs_last_error();
    if (actual != expected)
        fail_at(where, "status %d, expected %d: \"%s\"", (int)actual, (int)expected, message);
    if (!strstr(message, argument) || !strstr(message, word))
        fail_at(where, "expected \"%s\" and \"%s\" in \"%s\"", argument, word, message);
}

void check_near(location where, double actual, double expected, double tolerance) {
    if (actual != expected && !(fabs(actual - expected) <= tolerance))
        fail_at(where, "%.17g, expected %.17g within %g", actual, expected, tolerance);
}

void name_case(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): so it thinks of a file built twice */
    (void)vsnprintf(current_case, sizeof current_case, format, arguments);
    va_end(arguments);
}

const char *case_name(void) {
    return current_case;
}
