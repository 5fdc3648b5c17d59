/* evs_checksum: one launch over all tensors, with tables that are built for the call. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "core/order.h"
#include "core/tables.h"
#include "core/tensor.h"
#include "tasks/backend.h"

typedef struct request {
    const evs_tensor *tensors;
    int64_t count;
    int64_t *words; /* of each */
    int32_t num_layouts;
    evs_checksum_task task;
} request;

static evs_view row_major_view(const evs_tensor *tensor) {
    return evs_make_view(tensor, evs_row_major_order(tensor->ndim));
}

static evs_status check_request(request *r, evs_device device) {
    uint64_t bytes = 0;
    for (int64_t i = 0; i < r->count; i++) {
        const evs_tensor *tensor = &r->tensors[i];
        EVS_TRY_AT(evs_check_tensor(device, tensor, EVS_ANY_DTYPE), "tensors[%" PRId64 "]: ", i);
        bytes += evs_bytes(tensor);
        EVS_REQUIRE(bytes <= (uint64_t)INT32_MAX / 2 * EVS_CHECKSUM_TILE,
                    "tensors: are too large together");
        r->words[i] = divide_up((int64_t)evs_bytes(tensor), 8);
        r->num_layouts += row_major_view(tensor).layout.ndim > 0;
    }
    return EVS_OK;
}

static size_t lay_out(void *what, evs_tables *tables) {
    request *r = what;
    r->task.tiling = evs_add_tiling(tables, r->words, r->count, EVS_CHECKSUM_TILE);
    const evs_table sources = evs_add_table(tables, r->count, sizeof(evs_checksum_source));
    const evs_table layouts = evs_add_table(tables, r->num_layouts, sizeof(evs_layout));
    r->task.sources = sources.device;
    r->task.layouts = layouts.device;
    r->task.sums = evs_add_table(tables, r->count, sizeof(uint64_t)).device;
    int32_t num_layouts = 0;
    for (int64_t i = 0; tables->host && i < r->count; i++) {
        const evs_view view = row_major_view(&r->tensors[i]);
        if (view.layout.ndim)
            ((evs_layout *)layouts.host)[num_layouts] = view.layout;
        ((evs_checksum_source *)sources.host)[i] = (evs_checksum_source){
            view.data, (int64_t)evs_bytes(&r->tensors[i]), (int32_t)evs_dtype_size(view.dtype),
            view.layout.ndim ? num_layouts++ : EVS_DENSE};
    }
    return tables->bytes;
}

static evs_status run(evs_context *context, request *r, uint64_t *checksums) {
    EVS_TRY(check_request(r, context->device));
    EVS_TRY(evs_send_tables(context, lay_out, r));
    if (r->task.tiling.tiles)
        EVS_TRY(context->backend->checksum(context, &r->task));
    return evs_download(context, checksums, r->task.sums, (size_t)r->count * sizeof *checksums);
}

evs_status evs_checksum(evs_context *context, const evs_tensor *tensors, int64_t count,
                        uint64_t *checksums) {
    EVS_REQUIRE_POINTER(context);
    EVS_TRY_AT(evs_check_list_length(count), "count: ");
    EVS_REQUIRE(tensors || count == 0, "tensors: is NULL");
    EVS_REQUIRE(checksums || count == 0, "checksums: is NULL");
    EVS_REQUIRE(!context->backend->capturing(context),
                "context: a checksum is waited for, which a graph cannot capture");
    request r = {.tensors = tensors, .count = count};
    EVS_HOST_ALLOC(r.words, count);
    const evs_status status = run(context, &r, checksums);
    free(r.words);
    return status;
}
