#include "heap.h"

#include "support/harness.h"

enum { MAX_BLOCKS = 256 };

typedef struct block {
    void *memory;
    size_t bytes;
    heap_side side;
} block;

static _Thread_local heap_meter meter;
static _Thread_local block live[MAX_BLOCKS];
static _Thread_local bool library_is_asking;

heap_meter *start_metering(void) {
    meter = (heap_meter){0};
    return &meter;
}

static bool must_fail(void) {
    return meter.armed && ++meter.requests == meter.failing;
}

static void *record(void *memory, size_t bytes, heap_side side) {
    if (!memory)
        return NULL;
    expect(meter.blocks < MAX_BLOCKS, "the library holds more than %d blocks", MAX_BLOCKS);
    live[meter.blocks++] = (block){memory, bytes, side};
    meter.bytes[side] += bytes;
    if (meter.bytes[side] > meter.peak[side])
        meter.peak[side] = meter.bytes[side];
    return memory;
}

static bool forget(const void *memory, heap_side side) {
    for (int64_t i = 0; i < meter.blocks; i++) {
        if (live[i].memory == memory && live[i].side == side) {
            meter.bytes[side] -= live[i].bytes;
            live[i] = live[--meter.blocks];
            return true;
        }
    }
    return false;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker fixes these names */
void *__real_evs_host_alloc(size_t count, size_t size);
void *__real_calloc(size_t count, size_t size);
void __real_free(void *memory);

/* All of the library's host memory comes through here. That tells its calls of calloc from those
 * of the tests and of a GPU's runtime, which are linked into the same program. */
void *__wrap_evs_host_alloc(size_t count, size_t size) {
    library_is_asking = true;
    void *memory = __real_evs_host_alloc(count, size);
    library_is_asking = false;
    return record(memory, count * size, ON_HOST);
}

void *__wrap_calloc(size_t count, size_t size) {
    return library_is_asking && must_fail() ? NULL : __real_calloc(count, size);
}

void __wrap_free(void *memory) {
    forget(memory, ON_HOST);
    __real_free(memory);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void *allocate(void *context, size_t bytes, void *stream) {
    (void)stream;
    void *memory = NULL;
    if (must_fail() || evs_alloc(context, bytes, &memory) != EVS_OK)
        return NULL;
    return record(memory, bytes, ON_DEVICE);
}

static void release(void *context, void *memory, void *stream) {
    (void)stream;
    if (forget(memory, ON_DEVICE))
        evs_free(context, memory);
    else
        meter.stray_frees++;
}

evs_context_options metered_options(void) {
    evs_allocator *allocator = scratch(sizeof *allocator);
    *allocator = (evs_allocator){allocate, release, test_context()};
    evs_context_options options = target_options();
    options.allocator = allocator;
    return options;
}
