#include "scope.h"

#include "check.h"

#include <stdlib.h>

typedef struct deferred {
    void (*release)(void *resource);
    void *resource;
    struct deferred *older;
} deferred;

static deferred *newest;
static size_t depth;

scope begin_scope(void) {
    return depth;
}

void end_scope(scope begun) {
    while (depth > begun) {
        /* Unlinked first, because a release may fail the test and not return. */
        deferred entry = *newest;
        free(newest);
        newest = entry.older;
        depth--;
        entry.release(entry.resource);
    }
}

void abandon_scopes(void) {
    newest = NULL;
    depth = 0;
}

void defer(void (*release)(void *resource), void *resource) {
    deferred *entry = malloc(sizeof *entry);
    expect(entry, "out of host memory");
    *entry = (deferred){release, resource, newest};
    newest = entry;
    depth++;
}

void *scratch(size_t bytes) {
    void *memory = calloc(bytes ? bytes : 1, 1);
    expect(memory, "out of host memory");
    defer(free, memory);
    return memory;
}
