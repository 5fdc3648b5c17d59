/* Checkpoint files: what their sources call of each other. docs/files.md has the layout.
 *
 *   saving    pack.c -> header -> container.c, transfer.c
 *   loading   container.c -> header -> parse.c -> match.c -> restore.c, transfer.c */
#ifndef EVS_CORE_OPTIMIZER_FILE_FILE_H
#define EVS_CORE_OPTIMIZER_FILE_FILE_H

#include "core/optimizer/optimizer.h"

#define EVS_VERSION_KEY "evenstep_optimizer"
enum { EVS_FILE_VERSION = 1 };

/* An optimizer without its memory. */
typedef struct evs_outline {
    evs_group *groups;
    evs_param_record *records;
    int64_t num_groups, num_params;
    evs_loss_scale loss_scale; /* size 0: none */
    bool judges_spikes;
} evs_outline;

/* What a file holds. Its names and tensors belong to the header. */
typedef struct evs_saved {
    evs_outline outline;
    struct evs_saved_param {
        const evs_file_tensor *slots[EVS_SLOT_SUMS]; /* NULL where there is none */
        int64_t count;
    } * params;
    const evs_file_tensor *totals[EVS_TOTALS];
} evs_saved;

/* outline.c. The first shares the optimizer's memory; the second is to be freed in any case. */
evs_outline evs_outline_of(const evs_optimizer *optimizer);
evs_status evs_outline_lent(const evs_optimizer_options *lent, evs_outline *outline);
evs_total_kinds evs_totals_of(const evs_outline *outline);
void evs_free_outline(evs_outline *outline);
/* A slot's tensor with its dimensions as the file has them: from the outermost in memory. */
evs_tensor evs_in_file_order(evs_tensor tensor, int slot, evs_order order);
/* On the CPU if the host can reach it. */
evs_tensor evs_where_it_lies(const evs_optimizer *optimizer, int64_t param, int slot);

/* header.c. Finding needs a sorted header, and marks what it finds as used. */
typedef struct evs_key {
    char text[96];
} evs_key;

/* As in "params.3.exp_avg". */
evs_key evs_key_of(const char *list, int64_t index, const char *name);
void evs_sort_header(evs_header *header);
const char *evs_find_metadata(evs_header *header, const char *key);
const evs_file_tensor *evs_find_file_tensor(evs_header *header, const char *key);

/* text.c: a field of a struct as text that reads back to the same bits, in any locale. The types
 * are f64, bool, i32, i64 and u64. */
typedef struct evs_field {
    const char *name;
    size_t offset;
    evs_dtype dtype;
} evs_field;

enum { EVS_NUM_LOSS_SCALE_FIELDS = 6 };
extern const evs_field EVS_LOSS_SCALE_FIELDS[EVS_NUM_LOSS_SCALE_FIELDS];

/* The i-th number of an option. False if the rule lacks that option, or the option that number. The
 * field's name may lie in `room`. */
bool evs_option_field(evs_rule rule, int32_t option, int32_t i, evs_key *room, evs_field *field);
evs_key evs_field_text(const void *owner, evs_field field);
evs_status evs_read_field(const char *text, void *owner, evs_field field);
/* Of the form "[2, 3]", as evs_format_shape writes it. */
evs_status evs_read_list(const char *text, int64_t *numbers, int32_t *count);

/* parse.c. It checks the file by itself. `saved` starts as zeros, and is to be freed in any case.
 */
evs_status evs_parse_saved(evs_header *header, int file, evs_saved *saved);
void evs_free_saved(evs_saved *saved);

/* match.c. It checks the file against an optimizer, and finds each parameter's number in it. */
evs_status evs_match_saved(const evs_saved *saved, const evs_outline *own, bool with_weights,
                           int64_t *sources);

/* transfer.c */
typedef struct evs_file_transfer {
    evs_context *context;
    int file;
    char *staging; /* two halves, of which the device may still be using the last one */
    int last;
} evs_file_transfer;

evs_status evs_file_error(const char *doing); /* from errno */
evs_status evs_read_bytes(int file, void *to, size_t bytes, uint64_t offset);
evs_status evs_write_bytes(int file, const void *from, size_t bytes, uint64_t offset);
/* Takes the memory that reading into this tensor needs. */
evs_status evs_prepare_transfer(evs_file_transfer *transfer, const evs_tensor *tensor);
/* `to` has the file's type, and takes its elements in row-major order. The copy may be queued. */
evs_status evs_read_tensor(evs_file_transfer *transfer, const evs_tensor *to, uint64_t offset);
evs_status evs_write_count(evs_context *context, const evs_tensor *to, int64_t count);
void evs_end_transfer(evs_file_transfer *transfer);

/* container.c, or no_container.c. Writing sorts the tensors, and gives them their offsets. */
evs_status evs_check_container(void);
evs_status evs_read_header(int file, uint64_t size, evs_header *header);
evs_status evs_write_header(int file, evs_header *header);

#endif
