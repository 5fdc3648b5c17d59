/* What kernels are told of a parameter's side slots, and the memory of its reduce pass. */
#include "core/optimizer/optimizer.h"

enum {
    LARGEST_SMALL_SIDE = 16,
    /* A taller band takes less memory, but leaves a GPU fewer blocks. */
    LEAST_BAND = 32,
    LARGEST_BAND = 256,
    ENOUGH_PATCHES = 128
};

evs_lines evs_cut_lines(const evs_param_record *record) {
    if (!record->dtypes[EVS_SLOT_COLUMNS])
        return (evs_lines){0};
    evs_lines lines = evs_lines_in(record);
    lines.per_row = lines.rows ? 1 / (double)lines.rows : 0;
    lines.per_column = lines.columns ? 1 / (double)lines.columns : 0;
    const bool is_cut = record->dtypes[EVS_SLOT_SUMS + EVS_GAP_ROWS] ||
                        record->dtypes[EVS_SLOT_SUMS + EVS_GAP_COLUMNS];
    if (!is_cut && lines.rows <= LARGEST_SMALL_SIDE && lines.columns <= LARGEST_SMALL_SIDE)
        return lines;
    lines.band = LEAST_BAND;
    while (lines.band < LARGEST_BAND &&
           record->count > (int64_t)ENOUGH_PATCHES * lines.band * EVS_SUM_COLUMNS)
        lines.band *= 2;
    lines.bands = (int32_t)divide_up(lines.rows, lines.band);
    lines.strips = (int32_t)divide_up(lines.columns, EVS_SUM_COLUMNS);
    return lines;
}

evs_side_desc evs_make_side(const evs_param_record *record, evs_tables *scratch) {
    evs_side_desc side = {.lines = evs_cut_lines(record), .counted = record->in_norm};
    if (record->side)
        memcpy(side.data, record->side->data, sizeof side.data);
    side.tile_sums = evs_add_scratch(
        scratch, evs_count_sums(record->rule) * divide_up(record->count, EVS_REDUCE_TILE),
        sizeof(double));
    evs_lines *lines = &side.lines;
    if (!lines->band)
        return side;
    const size_t size = evs_dtype_size((evs_dtype)record->dtypes[EVS_SLOT_ROWS]);
    const int64_t rows = lines->matrices * lines->rows;
    const int64_t columns = lines->matrices * lines->columns;
    lines->row_parts = evs_add_scratch(scratch, rows * lines->strips, size);
    lines->column_parts = evs_add_scratch(scratch, columns * lines->bands, size);
    lines->row_scales = evs_add_scratch(scratch, rows, size);
    lines->column_scales = evs_add_scratch(scratch, columns, size);
    lines->totals = evs_add_scratch(scratch, lines->matrices, sizeof(double));
    return side;
}
