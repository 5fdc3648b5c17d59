#include "core/tables.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "core/scratch.h"
#include "tasks/backend.h"
#include "tasks/sum_task.h"

void *evs_add_scratch(evs_tables *tables, int64_t count, size_t size) {
    void *device = tables->device ? tables->device + tables->bytes : NULL;
    tables->bytes += ((size_t)count * size + 15) / 16 * 16;
    return device;
}

evs_table evs_add_table(evs_tables *tables, int64_t count, size_t size) {
    evs_table table = {tables->host ? tables->host + tables->bytes : NULL, NULL};
    table.device = evs_add_scratch(tables, count, size);
    return table;
}

evs_status evs_build_tables(evs_context *context, evs_lay_out_fn *lay_out, void *what,
                            void **memory) {
    evs_tables sizing = {0};
    const size_t written = lay_out(what, &sizing);
    EVS_TRY(evs_alloc(context, sizing.bytes, memory));
    evs_tables tables = {.device = *memory};
    EVS_HOST_ALLOC(tables.host, written);
    lay_out(what, &tables);
    const evs_status status = evs_upload(context, *memory, tables.host, written);
    free(tables.host);
    return status;
}

evs_status evs_send_tables(evs_context *context, evs_lay_out_fn *lay_out, void *what) {
    evs_tables sizing = {0};
    const size_t written = lay_out(what, &sizing);
    evs_tables tables = {0};
    EVS_TRY(evs_get_scratch(context, sizing.bytes, &tables.device));
    EVS_HOST_ALLOC(tables.host, written);
    lay_out(what, &tables);
    const evs_status status =
        written ? context->backend->send(context, tables.device, tables.host, written) : EVS_OK;
    free(tables.host);
    return status;
}

evs_tiling evs_add_tiling(evs_tables *tables, const int64_t *counts, int64_t items,
                          int64_t tile_size) {
    evs_tiling tiling = {.tile_size = tile_size};
    int64_t num_spans = 0;
    for (int64_t i = 0; i < items; i++) {
        num_spans += counts[i] > 0;
        tiling.tiles += divide_up(counts[i], tile_size);
    }
    /* The hints stay far below a thousandth of the data. One tensor needs only one, and a call
     * that sends its tables, as evs_norm does, then sends next to nothing. */
    tiling.hint_bits = num_spans == 1 ? 31 : 5;
    const int64_t tiles_per_hint = (int64_t)1 << tiling.hint_bits;
    const evs_table spans = evs_add_table(tables, num_spans, sizeof *tiling.spans);
    const evs_table hints =
        evs_add_table(tables, divide_up(tiling.tiles, tiles_per_hint), sizeof *tiling.hints);
    tiling.spans = spans.device;
    tiling.hints = hints.device;
    if (!spans.host || !hints.host)
        return tiling;

    int32_t span = 0;
    int64_t first = 0;
    for (int64_t i = 0, hint = 0; i < items; i++) {
        if (counts[i] == 0)
            continue;
        const int64_t end = first + divide_up(counts[i], tile_size);
        const evs_tile_span whole = {(int32_t)first, (int32_t)end, (int32_t)i, span + 1};
        ((evs_tile_span *)spans.host)[span] = whole;
        for (; hint * tiles_per_hint < end; hint++)
            ((evs_tile_span *)hints.host)[hint] = whole;
        first = end;
        span++;
    }
    return tiling;
}

bool evs_add_range(evs_ranges *all, int64_t first, int64_t end) {
    if (first == end)
        return true;
    const int32_t shift = (int32_t)(first - all->total);
    if (all->count == 0 || all->ranges[all->count - 1].shift != shift) {
        if (all->count == EVS_MAX_RANGES)
            return false;
        all->ranges[all->count++].shift = shift;
    }
    all->total += (int32_t)(end - first);
    all->ranges[all->count - 1].end = all->total;
    return true;
}

evs_ranges evs_tiles_within(int64_t first_tile, int64_t tile_size, int64_t begin, int64_t end) {
    evs_ranges ranges = {0};
    evs_add_range(&ranges, first_tile + begin / tile_size, first_tile + divide_up(end, tile_size));
    return ranges;
}

evs_ranges evs_first_ones(int64_t count) {
    evs_ranges ranges = {0};
    evs_add_range(&ranges, 0, count);
    return ranges;
}

evs_status evs_check_tiles(const evs_context *context, int64_t tiles, int64_t tile_size) {
    const int64_t most = context->backend->most_tiles;
    EVS_REQUIRE(tiles <= most,
                "too large for one launch, which takes %" PRId64 " tiles of %" PRId64
                " elements on this device, not %" PRId64,
                most, tile_size, tiles);
    return EVS_OK;
}

int64_t evs_sum_tile_size(const int64_t *counts, int64_t items) {
    enum { LEAST_ROWS = 16, MOST_FULL_TILES = 1 << 17 };
    int64_t elements = 0;
    for (int64_t i = 0; i < items; i++)
        elements += counts[i];
    int64_t size = (int64_t)LEAST_ROWS * EVS_SUM_COLUMNS;
    while (elements / size > MOST_FULL_TILES)
        size *= 2;
    return size;
}
