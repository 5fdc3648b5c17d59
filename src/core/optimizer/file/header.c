/* A file's header in memory: text and tensors by key. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/optimizer/file/file.h"

static const char *const DTYPE_NAMES[] = {
    [EVS_F16] = "F16", [EVS_BF16] = "BF16", [EVS_F32] = "F32", [EVS_F64] = "F64",
    [EVS_I8] = "I8",   [EVS_I16] = "I16",   [EVS_I64] = "I64", [EVS_U8] = "U8"};

const char *evs_file_dtype_name(evs_dtype dtype) {
    return DTYPE_NAMES[dtype];
}

evs_dtype evs_file_dtype(const char *name) {
    for (size_t dtype = 0; dtype < sizeof DTYPE_NAMES / sizeof *DTYPE_NAMES; dtype++)
        if (DTYPE_NAMES[dtype] && strcmp(name, DTYPE_NAMES[dtype]) == 0)
            return (evs_dtype)dtype;
    return (evs_dtype)0;
}

evs_key evs_key_of(const char *list, int64_t index, const char *name) {
    evs_key key;
    if (index < 0)
        snprintf(key.text, sizeof key.text, "%s.%s", list, name);
    else
        snprintf(key.text, sizeof key.text, "%s.%" PRId64 ".%s", list, index, name);
    return key;
}

/* The list with room for one more, or NULL. It doubles whenever its count is a power of two. */
static void *with_room(void *list, int64_t count, size_t size) {
    if (count & (count - 1))
        return list;
    void *larger = evs_host_alloc(count ? 2 * (size_t)count : 1, size);
    if (larger && count) {
        memcpy(larger, list, (size_t)count * size);
        free(list);
    }
    return larger;
}

evs_status evs_add_metadata(evs_header *header, const char *key, const char *value) {
    evs_metadata *list = with_room(header->metadata, header->num_metadata, sizeof *list);
    if (!list)
        return EVS_OUT_OF_MEMORY;
    header->metadata = list;
    evs_metadata *added = &list[header->num_metadata++];
    EVS_TRY(evs_copy_text(&added->key, key));
    return evs_copy_text(&added->value, value);
}

evs_status evs_add_file_tensor(evs_header *header, const char *key, evs_dtype dtype,
                               const evs_tensor *view, uint64_t offset) {
    evs_file_tensor *list = with_room(header->tensors, header->num_tensors, sizeof *list);
    if (!list)
        return EVS_OUT_OF_MEMORY;
    header->tensors = list;
    evs_file_tensor *added = &list[header->num_tensors++];
    *added = (evs_file_tensor){.dtype = dtype, .offset = offset, .view = *view};
    return evs_copy_text(&added->key, key);
}

void evs_free_header(evs_header *header) {
    for (int64_t i = 0; i < header->num_metadata; i++) {
        free(header->metadata[i].key);
        free(header->metadata[i].value);
    }
    for (int64_t i = 0; i < header->num_tensors; i++)
        free(header->tensors[i].key);
    free(header->metadata);
    free(header->tensors);
}

/* Both kinds of entry start with their key. */
static int by_key(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void evs_sort_header(evs_header *header) {
    if (header->num_metadata)
        qsort(header->metadata, (size_t)header->num_metadata, sizeof *header->metadata, by_key);
    if (header->num_tensors)
        qsort(header->tensors, (size_t)header->num_tensors, sizeof *header->tensors, by_key);
}

static void *find(const char *key, void *list, int64_t count, size_t size) {
    return count ? bsearch(&key, list, (size_t)count, size, by_key) : NULL;
}

const char *evs_find_metadata(evs_header *header, const char *key) {
    evs_metadata *found = find(key, header->metadata, header->num_metadata, sizeof *found);
    if (found)
        found->used = true;
    return found ? found->value : NULL;
}

const evs_file_tensor *evs_find_file_tensor(evs_header *header, const char *key) {
    evs_file_tensor *found = find(key, header->tensors, header->num_tensors, sizeof *found);
    if (found)
        found->used = true;
    return found;
}
