/* Safetensors: the header's length in 8 bytes, the header as JSON, and the tensors without a gap.
 * All numbers are little-endian, as those of every processor that we build for. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "core/optimizer/file/file.h"

#define METADATA "__metadata__"
#define FOREIGN "is not safetensors: "
enum { LENGTH_BYTES = 8 };

evs_status evs_check_container(void) {
    return EVS_OK;
}

static evs_status read_metadata(json_t *object, evs_header *header) {
    EVS_REQUIRE(json_is_object(object), FOREIGN METADATA " is no object");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(object, key, value) {
        EVS_REQUIRE(json_is_string(value), FOREIGN "the metadata's %.100s is no text", key);
        EVS_TRY(evs_add_metadata(header, key, json_string_value(value)));
    }
    return EVS_OK;
}

static evs_status read_entry(const char *key, json_t *entry, uint64_t start, evs_header *header) {
    const char *type = NULL;
    json_t *shape = NULL;
    json_int_t begin = 0;
    json_int_t end = 0;
    EVS_REQUIRE(json_unpack(entry, "{s:s,s:o,s:[II!]}", "dtype", &type, "shape", &shape,
                            "data_offsets", &begin, &end) == 0 &&
                    json_is_array(shape) && 0 <= begin && begin <= end,
                FOREIGN "%.100s lacks a dtype, a shape or its offsets", key);
    /* One of another type is only bytes here, and is refused by what it is a part of. */
    const evs_dtype dtype =
        json_array_size(shape) > EVS_MAX_DIMS ? (evs_dtype)0 : evs_file_dtype(type);
    evs_tensor view = {.dtype = dtype ? dtype : EVS_U8, .shape = {end - begin}};
    view.ndim = dtype ? (int32_t)json_array_size(shape) : 1;
    for (int32_t d = 0; dtype && d < view.ndim; d++) {
        const json_t *size = json_array_get(shape, (size_t)d);
        view.shape[d] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    EVS_TRY_AT(evs_check_shape(&view), FOREIGN "%.100s: ", key);
    EVS_REQUIRE((uint64_t)(end - begin) == evs_bytes(&view),
                FOREIGN "the offsets of %.100s don't fit its shape", key);
    return evs_add_file_tensor(header, key, dtype, &view, start + (uint64_t)begin);
}

static int compare(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static int by_place(const void *left, const void *right) {
    const evs_file_tensor *a = left;
    const evs_file_tensor *b = right;
    return a->offset != b->offset ? compare(a->offset, b->offset)
                                  : compare(evs_bytes(&a->view), evs_bytes(&b->view));
}

static evs_status check_coverage(evs_header *header, uint64_t start, uint64_t size) {
    if (header->num_tensors)
        qsort(header->tensors, (size_t)header->num_tensors, sizeof *header->tensors, by_place);
    uint64_t end = start;
    for (int64_t i = 0; i < header->num_tensors; i++) {
        const evs_file_tensor *tensor = &header->tensors[i];
        EVS_REQUIRE(tensor->offset == end, FOREIGN "%.100s doesn't start where another tensor ends",
                    tensor->key);
        end += evs_bytes(&tensor->view);
    }
    EVS_REQUIRE(size == end, "%s: it has %" PRIu64 " bytes, but its header describes %" PRIu64,
                size < end ? "is truncated" : "is too long", size, end);
    return EVS_OK;
}

static evs_status read_entries(json_t *root, uint64_t start, evs_header *header) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(root, key, value)
        EVS_TRY(strcmp(key, METADATA) == 0 ? read_metadata(value, header)
                                           : read_entry(key, value, start, header));
    return EVS_OK;
}

static evs_status parse_json(int file, char *text, size_t length, evs_header *header) {
    EVS_TRY(evs_read_bytes(file, text, length, LENGTH_BYTES));
    json_error_t error;
    json_t *root = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    EVS_REQUIRE(root, FOREIGN "its header is no JSON: %s", error.text);
    const evs_status status = read_entries(root, LENGTH_BYTES + length, header);
    json_decref(root);
    return status;
}

evs_status evs_read_header(int file, uint64_t size, evs_header *header) {
    char first[LENGTH_BYTES + 1];
    EVS_REQUIRE(size >= sizeof first,
                "is truncated, or not safetensors: it has only %" PRIu64 " bytes", size);
    EVS_TRY(evs_read_bytes(file, first, sizeof first, 0));
    EVS_REQUIRE(first[LENGTH_BYTES] == '{', FOREIGN "no JSON follows its first 8 bytes");
    uint64_t length = 0;
    memcpy(&length, first, sizeof length);
    EVS_REQUIRE(length <= EVS_MAX_HEADER_BYTES,
                "has a header of %" PRIu64 " bytes, but the limit is %d", length,
                EVS_MAX_HEADER_BYTES);
    EVS_REQUIRE(LENGTH_BYTES + length <= size,
                "is truncated: it has %" PRIu64 " bytes, but its header alone takes %" PRIu64, size,
                length);
    char *text = NULL;
    EVS_HOST_ALLOC(text, length);
    const evs_status status = parse_json(file, text, length, header);
    free(text);
    return status == EVS_OK ? check_coverage(header, LENGTH_BYTES + length, size) : status;
}

static evs_status out_of_memory(void) {
    return EVS_FAIL(EVS_OUT_OF_MEMORY, "out of host memory for the header");
}

/* The widest types come first, so that all are aligned. */
static int by_width(const void *left, const void *right) {
    const evs_file_tensor *a = left;
    const evs_file_tensor *b = right;
    const int order = compare(evs_dtype_size(b->dtype), evs_dtype_size(a->dtype));
    return order ? order : strcmp(a->key, b->key);
}

static json_t *entry_of(const evs_file_tensor *tensor, uint64_t end) {
    json_t *shape = json_array();
    bool failed = false;
    for (int32_t d = 0; d < tensor->view.ndim; d++)
        failed = failed || json_array_append_new(shape, json_integer(tensor->view.shape[d])) != 0;
    json_t *entry =
        failed ? NULL
               : json_pack("{s:s,s:O,s:[II]}", "dtype", evs_file_dtype_name(tensor->dtype), "shape",
                           shape, "data_offsets", (json_int_t)tensor->offset, (json_int_t)end);
    json_decref(shape);
    return entry;
}

static evs_status fill_json(json_t *root, evs_header *header) {
    if (json_object_set_new(root, METADATA, json_object()) != 0)
        return out_of_memory();
    json_t *metadata = json_object_get(root, METADATA);
    for (const evs_metadata *m = header->metadata; m < header->metadata + header->num_metadata; m++)
        EVS_REQUIRE(json_object_set_new(metadata, m->key, json_string(m->value)) == 0,
                    "%s: is not UTF-8", m->key);
    qsort(header->tensors, (size_t)header->num_tensors, sizeof *header->tensors, by_width);
    uint64_t end = 0;
    for (evs_file_tensor *t = header->tensors; t < header->tensors + header->num_tensors; t++) {
        t->offset = end;
        end += (uint64_t)evs_count(&t->view) * evs_dtype_size(t->dtype);
        if (json_object_set_new(root, t->key, entry_of(t, end)) != 0)
            return out_of_memory();
    }
    return EVS_OK;
}

static evs_status write_json(int file, const json_t *root, evs_header *header) {
    const size_t used = json_dumpb(root, NULL, 0, JSON_COMPACT);
    const uint64_t length = (used + LENGTH_BYTES - 1) / LENGTH_BYTES * LENGTH_BYTES;
    EVS_REQUIRE(length <= EVS_MAX_HEADER_BYTES,
                "would have a header of %" PRIu64 " bytes, but the limit is %d", length,
                EVS_MAX_HEADER_BYTES);
    for (int64_t i = 0; i < header->num_tensors; i++)
        header->tensors[i].offset += LENGTH_BYTES + length;
    char *bytes = NULL;
    EVS_HOST_ALLOC(bytes, LENGTH_BYTES + length);
    memcpy(bytes, &length, LENGTH_BYTES);
    memset(bytes + LENGTH_BYTES, ' ', length);
    const evs_status status =
        used && json_dumpb(root, bytes + LENGTH_BYTES, used, JSON_COMPACT) == used
            ? evs_write_bytes(file, bytes, LENGTH_BYTES + length, 0)
            : out_of_memory();
    free(bytes);
    return status;
}

evs_status evs_write_header(int file, evs_header *header) {
    json_t *root = json_object();
    evs_status status = fill_json(root, header);
    if (status == EVS_OK)
        status = write_json(file, root, header);
    json_decref(root);
    return status;
}
