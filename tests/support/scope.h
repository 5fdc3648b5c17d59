/* Whatever a test acquires is released, newest first, when the test ends, however it ends.
 * A loop that acquires much releases it sooner with begin_scope and end_scope. */
#ifndef TESTS_SCOPE_H
#define TESTS_SCOPE_H

#include <stddef.h>

typedef size_t scope;

#define OUTERMOST_SCOPE ((scope)0)

scope begin_scope(void);
void end_scope(scope begun);

/* Drops what a failed clean-up left behind, so that the next test doesn't stumble over it. */
void abandon_scopes(void);

void defer(void (*release)(void *resource), void *resource);

/* Zeroed host memory that lasts as long as the scope. */
void *scratch(size_t bytes) __attribute__((returns_nonnull));

#define scratch_array(type, count) ((type *)scratch((size_t)(count) * sizeof(type)))

#endif
