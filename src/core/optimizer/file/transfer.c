/* Tensors to and from a file. Dense ones on the host go directly. The others pass through two
 * halves of staging memory, so that the device works on one while the disk works on the other. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/optimizer/file/file.h"

enum { HALF = 4 << 20 };

evs_status evs_file_error(const char *doing) {
    return EVS_FAIL(EVS_FILE_ERROR, "cannot be %s: %s", doing, strerror(errno));
}

evs_status evs_read_bytes(int file, void *to, size_t bytes, uint64_t offset) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t got = pread(file, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (got == 0)
            return EVS_FAIL(EVS_FILE_ERROR, "was cut short while it was being read");
        if (got < 0 && errno != EINTR)
            return evs_file_error("read");
        done += got < 0 ? 0 : (size_t)got;
    }
    return EVS_OK;
}

/* The disk starts on each large piece at once, and not only when the file is flushed. */
evs_status evs_write_bytes(int file, const void *from, size_t bytes, uint64_t offset) {
    for (size_t done = 0; done < bytes;) {
        const off_t at = (off_t)(offset + done);
        const ssize_t put = pwrite(file, (const char *)from + done,
                                   (size_t)min_i64((int64_t)(bytes - done), HALF), at);
        if (put < 0 && errno != EINTR)
            return evs_file_error("written");
        const off_t piece = at / HALF * HALF;
        if (at + put >= piece + HALF)
            sync_file_range(file, piece, HALF, SYNC_FILE_RANGE_WRITE);
        done += put < 0 ? 0 : (size_t)put;
    }
    return EVS_OK;
}

static bool is_direct(const evs_tensor *tensor) {
    return tensor->device.type == EVS_CPU &&
           evs_is_dense(tensor, evs_row_major_order(tensor->ndim));
}

evs_status evs_prepare_transfer(evs_file_transfer *transfer, const evs_tensor *tensor) {
    if (transfer->staging || is_direct(tensor))
        return EVS_OK;
    return evs_alloc_pinned(transfer->context, 2 * (size_t)HALF, (void **)&transfer->staging);
}

void evs_end_transfer(evs_file_transfer *transfer) {
    evs_free_pinned(transfer->context, transfer->staging, 2 * (size_t)HALF);
}

static char *next_half(evs_file_transfer *transfer) {
    transfer->last = !transfer->last;
    return transfer->staging + (size_t)transfer->last * HALF;
}

static size_t chunk_bytes(const evs_tensor *tensor, size_t begin) {
    return (size_t)min_i64((int64_t)(evs_bytes(tensor) - begin), HALF);
}

/* Queues a copy between a half and the tensor's bytes from `begin` on. */
static evs_status move_chunk(evs_context *context, const evs_tensor *tensor, size_t begin,
                             char *half, bool outward) {
    const size_t bytes = chunk_bytes(tensor, begin);
    const evs_view own = evs_make_view(tensor, evs_row_major_order(tensor->ndim));
    if (!own.layout.ndim) {
        char *at = (char *)own.data + begin;
        return evs_copy(context, outward ? half : at, outward ? at : half, bytes);
    }
    /* Its address is shifted, so that each element keeps its index. */
    const evs_view staged = {
        .data = (void *)((uintptr_t)half - begin)}; /* NOLINT(performance-no-int-to-ptr) */
    const size_t size = evs_dtype_size(tensor->dtype);
    evs_add_task task = {.to = outward ? staged : own,
                         .a = outward ? own : staged,
                         .begin = (int64_t)(begin / size),
                         .f64 = size == 8,
                         .copied_size = (int32_t)size};
    task.to.count = (int64_t)((begin + bytes) / size);
    return context->backend->add(context, &task);
}

evs_status evs_read_tensor(evs_file_transfer *transfer, const evs_tensor *to, uint64_t offset) {
    if (is_direct(to)) {
        EVS_TRY(evs_synchronize(transfer->context));
        return evs_read_bytes(transfer->file, to->data, evs_bytes(to), offset);
    }
    for (size_t begin = 0; begin < evs_bytes(to); begin += HALF) {
        char *half = next_half(transfer);
        EVS_TRY(evs_read_bytes(transfer->file, half, chunk_bytes(to, begin), offset + begin));
        EVS_TRY(evs_synchronize(transfer->context));
        EVS_TRY(move_chunk(transfer->context, to, begin, half, false));
    }
    return EVS_OK;
}

static evs_status write_staged(evs_file_transfer *transfer, const evs_tensor *from,
                               uint64_t offset) {
    EVS_TRY(evs_prepare_transfer(transfer, from));
    char *half = next_half(transfer);
    EVS_TRY(move_chunk(transfer->context, from, 0, half, true));
    for (size_t begin = 0; begin < evs_bytes(from); begin += HALF) {
        EVS_TRY(evs_synchronize(transfer->context));
        const char *full = half;
        half = next_half(transfer);
        if (begin + HALF < evs_bytes(from))
            EVS_TRY(move_chunk(transfer->context, from, begin + HALF, half, true));
        EVS_TRY(evs_write_bytes(transfer->file, full, chunk_bytes(from, begin), offset + begin));
    }
    return EVS_OK;
}

typedef union any_count {
    int32_t i32;
    int64_t i64;
    double f64;
} any_count;

/* As the step takes it: a negative one or NaN is 0. */
static evs_status save_count(const evs_file_transfer *transfer, const evs_file_tensor *tensor) {
    const evs_dtype dtype = tensor->view.dtype;
    any_count own = {0};
    EVS_TRY(evs_download(transfer->context, &own, tensor->view.data, evs_dtype_size(dtype)));
    int64_t count = dtype == EVS_I32   ? own.i32
                    : dtype == EVS_I64 ? own.i64
                                       : (int64_t)fmin(fmax(own.f64, 0), 0x1p53);
    count = count < 0 ? 0 : count;
    return evs_write_bytes(transfer->file, &count, sizeof count, tensor->offset);
}

evs_status evs_write_count(evs_context *context, const evs_tensor *to, int64_t count) {
    const any_count own = to->dtype == EVS_I32   ? (any_count){.i32 = (int32_t)count}
                          : to->dtype == EVS_I64 ? (any_count){.i64 = count}
                                                 : (any_count){.f64 = (double)count};
    return evs_upload(context, to->data, &own, evs_dtype_size(to->dtype));
}

bool evs_is_ready_to_write(const evs_file_tensor *tensor) {
    return tensor->dtype != EVS_I64 && is_direct(&tensor->view);
}

static evs_status write_tensor(evs_file_transfer *transfer, const evs_file_tensor *tensor) {
    const evs_tensor *from = &tensor->view;
    if (evs_is_ready_to_write(tensor) || evs_count(from) == 0)
        return evs_write_bytes(transfer->file, from->data, evs_bytes(from), tensor->offset);
    return tensor->dtype == EVS_I64 ? save_count(transfer, tensor)
                                    : write_staged(transfer, from, tensor->offset);
}

evs_status evs_write_tensors(evs_context *context, int file, const evs_file_tensor *tensors,
                             int64_t count) {
    evs_file_transfer transfer = {.context = context, .file = file};
    evs_status status = EVS_OK;
    for (int64_t i = 0; status == EVS_OK && i < count; i++)
        status = write_tensor(&transfer, &tensors[i]);
    evs_end_transfer(&transfer);
    return status;
}
