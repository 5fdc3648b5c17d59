/* Tables that the host builds in one block, to be copied to the device whole.
 *
 * The code that builds them runs twice: first with no memory, which only adds up the size, and
 * then with both blocks in place. */
#ifndef EVS_CORE_TABLES_H
#define EVS_CORE_TABLES_H

#include "tasks/layout.h"

typedef struct evs_tables {
    char *host, *device; /* NULL while sizing */
    size_t bytes;
} evs_tables;

/* One table: where to write it, and where kernels will find it. Both NULL while sizing. */
typedef struct evs_table {
    void *host, *device;
} evs_table;

evs_table evs_add_table(evs_tables *tables, int64_t count, size_t size);

/* Room that only the device uses. It must follow all tables. */
void *evs_add_scratch(evs_tables *tables, int64_t count, size_t size);

/* Adds all tables and scratch, and returns the bytes that the host writes. */
typedef size_t evs_lay_out_fn(void *what, evs_tables *tables);

/* Builds the tables in new memory of the device. The caller frees that, after a failure too. */
evs_status evs_build_tables(evs_context *context, evs_lay_out_fn *lay_out, void *what,
                            void **memory);

/* The same for one call, in the context's scratch memory. Nothing waits. */
evs_status evs_send_tables(evs_context *context, evs_lay_out_fn *lay_out, void *what);

/* Tiles over the items that have elements. */
evs_tiling evs_add_tiling(evs_tables *tables, const int64_t *counts, int64_t items,
                          int64_t tile_size);

/* Appends the numbers from `first` to before `end`, unless there is no room for them. */
bool evs_add_range(evs_ranges *all, int64_t first, int64_t end);
evs_ranges evs_first_ones(int64_t count);

/* Those of one tensor's elements from `begin`, which starts a tile, to `end`. */
evs_ranges evs_tiles_within(int64_t first_tile, int64_t tile_size, int64_t begin, int64_t end);

/* Refuses more tiles than one update or matrix stage takes. Its launch would refuse them too, but
 * only after the step's first writes. */
evs_status evs_check_tiles(const evs_context *context, int64_t tiles, int64_t tile_size);

/* The tile of a sum of squares over these items. It grows for vast lists, which bounds the memory
 * and time that folding the tiles' sums takes. */
int64_t evs_sum_tile_size(const int64_t *counts, int64_t items);

#endif
