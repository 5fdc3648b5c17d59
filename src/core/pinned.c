/* Host memory for a device. One mapping of huge pages, touched by all threads and then registered,
 * is ready ten times sooner than what the vendors' allocators give. */
#define _DEFAULT_SOURCE
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/error.h"
#include "core/fill.h"
#include "tasks/backend.h"

/* The number after the label at the start of a line, or SIZE_MAX. */
static size_t number_in(const char *path, const char *label) {
    FILE *file = fopen(path, "r");
    size_t number = SIZE_MAX;
    for (char line[128]; file && number == SIZE_MAX && fgets(line, sizeof line, file);) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        char *end = NULL;
        const size_t found = strtoull(line + strlen(label), &end, 10);
        number = end == line + strlen(label) ? SIZE_MAX : found;
    }
    if (file)
        (void)fclose(file);
    return number;
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Where each version of control groups keeps a limit, and the memory that can't be dropped. */
static const struct {
    const char *listed_as, *root, *limit_file, *used_label;
} GROUPS[] = {{"0::", "/sys/fs/cgroup", "memory.max", "anon "},
              {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "}};

/* A limit may be on any group above the process's own, as under Slurm. It shortens the path. */
static size_t left_in_groups(size_t version, char *path) {
    size_t left = SIZE_MAX;
    for (char *end = path + strcspn(path, "\n"); end; end = strrchr(path, '/')) {
        *end = '\0';
        char file[PATH_MAX + 64];
        (void)snprintf(file, sizeof file, "%s%s/%s", GROUPS[version].root, path,
                       GROUPS[version].limit_file);
        const size_t limit = number_in(file, "");
        (void)snprintf(file, sizeof file, "%s%s/memory.stat", GROUPS[version].root, path);
        const size_t used = number_in(file, GROUPS[version].used_label);
        if (limit != SIZE_MAX && used != SIZE_MAX)
            left = least(left, limit - least(used, limit));
    }
    return left;
}

size_t evs_host_bytes_available(void) {
    const size_t kib = number_in("/proc/meminfo", "MemAvailable:");
    size_t left = kib == SIZE_MAX ? kib : 1024 * kib;
    FILE *groups = fopen("/proc/self/cgroup", "r");
    for (char line[PATH_MAX]; groups && fgets(line, sizeof line, groups);)
        for (size_t version = 0; version < sizeof GROUPS / sizeof *GROUPS; version++) {
            char *found = strstr(line, GROUPS[version].listed_as);
            if (found)
                left =
                    least(left, left_in_groups(version, found + strlen(GROUPS[version].listed_as)));
        }
    if (groups)
        (void)fclose(groups);
    return left;
}

static evs_status touch(void *memory, size_t bytes) {
    evs_context *host = NULL;
    EVS_TRY(evs_context_create(NULL, &host));
    const evs_status status = evs_clear(host, memory, bytes);
    evs_context_destroy(host);
    return status;
}

static evs_status make_ready(evs_context *context, void *memory, size_t bytes) {
    madvise(memory, bytes, MADV_HUGEPAGE);
    /* A fork would copy pinned pages at once, and a data loader forks in every epoch. */
    madvise(memory, bytes, MADV_DONTFORK);
    EVS_TRY(touch(memory, bytes));
    return context->backend->bus->pin(context, memory, bytes);
}

evs_status evs_alloc_pinned(evs_context *context, size_t bytes, void **memory) {
    EVS_REQUIRE_POINTER(context);
    EVS_REQUIRE_POINTER(memory);
    if (bytes == 0) {
        *memory = NULL;
        return EVS_OK;
    }
    /* Linux would grant the mapping, and kill the process when it is touched. */
    const size_t available = evs_host_bytes_available();
    void *mapped = bytes > available ? MAP_FAILED
                                     : mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return EVS_FAIL(EVS_OUT_OF_MEMORY,
                        "out of memory on the host: %zu bytes were needed, and %zu are available",
                        bytes, available);
    const evs_status status = make_ready(context, mapped, bytes);
    if (status == EVS_OK)
        *memory = mapped;
    else
        munmap(mapped, bytes);
    return status;
}

void evs_free_pinned(evs_context *context, void *memory, size_t bytes) {
    if (!context || !memory)
        return;
    context->backend->bus->unpin(context, memory);
    munmap(memory, bytes);
}
