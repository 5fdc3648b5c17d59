#include "memory.h"

#include "require.h"

#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static int64_t heap_in_use(void) {
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
#else
    struct mallinfo heap = mallinfo();
#endif
    return (int64_t)heap.uordblks + (int64_t)heap.hblkhd;
}

static void *counted_alloc(void *user, size_t bytes, void *stream) {
    (void)stream;
    memory_meter *meter = user;
    void *memory = NULL;
    if (!fits(evs_alloc(meter->source, bytes, &memory)))
        return NULL;
    meter->allocated += (int64_t)bytes;
    return memory;
}

static void counted_free(void *user, void *memory, void *stream) {
    (void)stream;
    memory_meter *meter = user;
    int64_t before = heap_in_use();
    evs_free(meter->source, memory);
    meter->source_released += before - heap_in_use();
}

evs_context *memory_meter_open(memory_meter *meter, evs_context_options options) {
    require(evs_context_create(&options, &meter->source));
    evs_allocator counted = {counted_alloc, counted_free, meter};
    options.allocator = &counted;
    evs_context *context = NULL;
    require(evs_context_create(&options, &context));
    return context;
}

void memory_meter_close(memory_meter *meter) {
    evs_context_destroy(meter->source);
}

static int64_t heap_apart_from_source(const memory_meter *meter) {
    return heap_in_use() + meter->source_released;
}

int64_t memory_meter_destroy_optimizer(memory_meter *meter, evs_optimizer *optimizer) {
    int64_t before = heap_apart_from_source(meter);
    evs_optimizer_destroy(optimizer);
    return before - heap_apart_from_source(meter);
}

int64_t memory_of_one_use(evs_context_options options,
                          void (*use)(evs_context *context, void *argument), void *argument) {
    memory_meter meter = {0};
    evs_context *context = memory_meter_open(&meter, options);
    use(context, argument);
    require(evs_synchronize(context));
    int64_t before = heap_apart_from_source(&meter);
    evs_context_destroy(context);
    int64_t heap = before - heap_apart_from_source(&meter);
    memory_meter_close(&meter);
    return meter.allocated + heap;
}

/* The number after `label` at the start of a line, or infinity if there is none. */
static double read_number(const char *path, const char *label) {
    FILE *file = fopen(path, "r");
    if (!file)
        return INFINITY;
    double number = 0;
    for (char line[256]; number == 0 && fgets(line, sizeof line, file);)
        if (strncmp(line, label, strlen(label)) == 0)
            number = strtod(line + strlen(label), NULL);
    fclose(file);
    return number > 0 ? number : INFINITY;
}

double memory_host_available(void) {
    double container_limit = read_number("/sys/fs/cgroup/memory.max", "");
    return fmin(1024 * read_number("/proc/meminfo", "MemAvailable:"), container_limit);
}
