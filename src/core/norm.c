/* evs_norm: the optimizer's sum of squares, with its tables built for one call. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "core/order.h"
#include "core/overlap.h"
#include "core/tables.h"
#include "core/tensor.h"
#include "tasks/backend.h"

typedef struct request {
    const evs_tensor *tensors;
    int64_t count;
    const evs_norm_outputs *outputs;
    int64_t *sizes;
    int32_t num_layouts;
    evs_sum_task sum;
    evs_norm_task norm;
} request;

static evs_status check_apart(const request *r, const evs_tensor *written) {
    for (int64_t i = 0; i < r->count; i++)
        EVS_REQUIRE(!evs_overlap(written, &r->tensors[i]), "overlaps tensors[%" PRId64 "]", i);
    return EVS_OK;
}

static evs_status check_output(const request *r, evs_device device, double *output, int64_t count) {
    if (!output)
        return EVS_OK;
    EVS_TRY(evs_check_pointer(output, EVS_F64, EVS_ONLY(EVS_F64)));
    const evs_tensor written = evs_tensor_view(device, output, EVS_F64, 1, &count);
    return check_apart(r, &written);
}

static evs_status read_rounded(request *r, evs_device device, const evs_tensor *rounded) {
    if (!rounded)
        return EVS_OK;
    EVS_TRY(evs_check_tensor(device, rounded, EVS_FLOATS));
    EVS_TRY(evs_check_one_element(rounded));
    r->norm.rounded = make_operand(rounded->data, NULL, rounded->dtype);
    return check_apart(r, rounded);
}

static evs_status check_request(request *r, evs_device device) {
    uint64_t elements = 0;
    for (int64_t i = 0; i < r->count; i++) {
        const evs_tensor *tensor = &r->tensors[i];
        EVS_TRY_AT(evs_check_tensor(device, tensor, EVS_FLOATS), "tensors[%" PRId64 "]: ", i);
        r->sizes[i] = evs_count(tensor);
        elements += (uint64_t)r->sizes[i];
        EVS_REQUIRE(elements <= EVS_MAX_BYTES, "tensors: are too large together");
        r->num_layouts += !evs_is_dense(tensor, evs_memory_order(tensor));
        r->sum.rescale = r->sum.rescale || tensor->dtype == EVS_F64;
    }
    r->sum.elements = (int64_t)elements;
    r->sum.strided = r->num_layouts > 0;
    EVS_TRY_AT(check_output(r, device, r->outputs->norm, 1), "outputs.norm: ");
    EVS_TRY_AT(check_output(r, device, r->outputs->sum_squares, 1), "outputs.sum_squares: ");
    EVS_TRY_AT(check_output(r, device, r->outputs->per_tensor, r->count), "outputs.per_tensor: ");
    EVS_TRY_AT(read_rounded(r, device, r->outputs->rounded), "outputs.rounded: ");
    return EVS_OK;
}

static void add_sources(request *r, evs_tables *tables) {
    const evs_table data = evs_add_table(tables, r->count, sizeof(void *));
    const evs_table sources = evs_add_table(tables, r->count, sizeof(evs_source));
    const evs_table layouts = evs_add_table(tables, r->num_layouts, sizeof(evs_layout));
    const evs_table ends = evs_add_table(tables, r->count, sizeof(int64_t));
    r->sum.data = data.device;
    r->sum.sources = sources.device;
    r->sum.layouts = layouts.device;
    r->norm.tile_ends = ends.device;

    const int64_t tile_size = r->sum.tiling.tile_size;
    int32_t num_layouts = 0;
    for (int64_t i = 0, end = 0; tables->host && i < r->count; i++) {
        const evs_view view = evs_make_view(&r->tensors[i], evs_memory_order(&r->tensors[i]));
        evs_source source = {view.count, EVS_DENSE, view.dtype, true};
        if (view.layout.ndim) {
            source.layout = num_layouts++;
            ((evs_layout *)layouts.host)[source.layout] = view.layout;
        }
        end += divide_up(view.count, tile_size);
        ((void **)data.host)[i] = view.data;
        ((evs_source *)sources.host)[i] = source;
        ((int64_t *)ends.host)[i] = end;
    }
}

/* Where the kernel writes an output: in place, or in scratch for the host to fetch. */
static double *add_output(const request *r, evs_tables *tables, double *output, int64_t count) {
    return output && !r->outputs->on_device ? evs_add_scratch(tables, count, sizeof *output)
                                            : output;
}

static size_t lay_out(void *what, evs_tables *tables) {
    request *r = what;
    r->sum.tiling =
        evs_add_tiling(tables, r->sizes, r->count, evs_sum_tile_size(r->sizes, r->count));
    r->sum.tiles = evs_first_ones(r->sum.tiling.tiles);
    add_sources(r, tables);
    const size_t written = tables->bytes;
    r->norm.tiles = r->sum.tiling.tiles;
    r->norm.rescale = r->sum.rescale;
    r->norm.tile_sums = r->sum.tile_sums = evs_add_scratch(
        tables, r->norm.tiles * (r->sum.rescale ? EVS_SUM_PLANES : 1), sizeof(double));
    r->norm.norm = add_output(r, tables, r->outputs->norm, 1);
    r->norm.sum_squares = add_output(r, tables, r->outputs->sum_squares, 1);
    r->norm.per_tensor = add_output(r, tables, r->outputs->per_tensor, r->count);
    r->norm.tensors = r->outputs->per_tensor ? r->count : 0;
    return written;
}

static evs_status fetch(evs_context *context, double *to, const double *from, int64_t count) {
    return to ? evs_copy(context, to, from, (size_t)count * sizeof *to) : EVS_OK;
}

static evs_status run(evs_context *context, request *r) {
    const evs_norm_outputs *outputs = r->outputs;
    EVS_TRY(check_request(r, context->device));
    EVS_REQUIRE(outputs->on_device || !context->backend->capturing(context),
                "outputs.on_device: must be set while a graph is being captured");
    EVS_TRY(evs_send_tables(context, lay_out, r));
    if (r->sum.tiling.tiles > 0)
        EVS_TRY(context->backend->sum(context, &r->sum));
    EVS_TRY(context->backend->norm(context, &r->norm));
    if (outputs->on_device)
        return EVS_OK;
    EVS_TRY(fetch(context, outputs->norm, r->norm.norm, 1));
    EVS_TRY(fetch(context, outputs->sum_squares, r->norm.sum_squares, 1));
    EVS_TRY(fetch(context, outputs->per_tensor, r->norm.per_tensor, r->count));
    return evs_synchronize(context);
}

evs_status evs_norm(evs_context *context, const evs_tensor *tensors, int64_t count,
                    const evs_norm_outputs *outputs) {
    EVS_REQUIRE_POINTER(context);
    EVS_REQUIRE_POINTER(outputs);
    evs_norm_outputs all = EVS_NORM_OUTPUTS_INIT;
    EVS_TRY_AT(evs_read_struct(&all, outputs, EVS_FIRST_NORM_OUTPUTS_SIZE, "EVS_NORM_OUTPUTS_INIT"),
               "outputs.");
    all.on_device =
        all.on_device || (all.rounded && !all.norm && !all.sum_squares && !all.per_tensor);
    EVS_TRY_AT(evs_check_list_length(count), "count: ");
    EVS_REQUIRE(tensors || count == 0, "tensors: is NULL");
    request r = {.tensors = tensors, .count = count, .outputs = &all};
    EVS_HOST_ALLOC(r.sizes, count);
    const evs_status status = run(context, &r);
    free(r.sizes);
    return status;
}
