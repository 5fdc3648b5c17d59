#include "ledger.h"

#include "harness.h"

enum { GRANULE = 2 * WEAKEST_ALIGNMENT };

/* Memory is never reused, so a free needn't wait for the stream. */
static void *take_from_pool(void *user, size_t bytes, void *stream) {
    (void)stream;
    ledger *book = user;
    size_t first = book->bytes + WEAKEST_ALIGNMENT;
    if (book->allocations == book->limit || first + bytes > (size_t)count_elements(book->pool))
        return NULL;
    book->allocations++;
    book->bytes += (bytes + GRANULE - 1) / GRANULE * GRANULE;
    return (char *)book->pool.data + first;
}

static void count_free(void *user, void *memory, void *stream) {
    (void)memory;
    (void)stream;
    ((ledger *)user)->frees++;
}

ledger *new_ledger(int64_t pool_bytes) {
    ledger *book = scratch(sizeof *book);
    *book = (ledger){.limit = INT64_MAX, .pool = new_tensor(EVS_U8, DIMS(pool_bytes))};
    return book;
}

evs_context_options options_with(ledger *book) {
    evs_allocator *allocator = scratch(sizeof *allocator);
    *allocator = (evs_allocator){take_from_pool, count_free, book};
    evs_context_options options = target_options();
    options.allocator = allocator;
    return options;
}
