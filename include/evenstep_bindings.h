/* For our own bindings, which link the static library: what they need because they own the state
 * or a file's container. It is not installed, and any release may change it.
 *
 * A binding reads and writes safetensors' JSON with its own language's package. What the header
 * says, and whether that fits an optimizer, is decided here as it is for evs_optimizer_load. */
#ifndef EVENSTEP_BINDINGS_H
#define EVENSTEP_BINDINGS_H

#include "evenstep.h"

/* evs_optimizer_set_train_mode for one weight, which is in the other mode. */
evs_status evs_move_to_mode(evs_context *context, const evs_storage *weight, const evs_tensor *z,
                            double beta1, bool train_mode);

/* For a binding that joins several optimizers into one, or builds one anew in the middle of a run.
 * The first forgets the last step and skip, and counts on from so many steps. The other two are the
 * halves of evs_optimizer_last_skip: the `rises` of a parameter's shards add up. */
evs_status evs_restart_journal(evs_optimizer *optimizer, int64_t steps);
evs_status evs_read_skip(evs_optimizer *optimizer, evs_skip *skip, double *rises);
evs_status evs_find_causes(const evs_skip *skip, const double *rises, int64_t count,
                           int64_t *causes, int64_t *num_causes);

/* Whether evs_optimizer_grad_norms can tell them. */
bool evs_knows_grad_norms(const evs_optimizer *optimizer);

/* Whether that call, or else evs_optimizer_report, would read the gradients that are bound. */
bool evs_reads_grads(const evs_optimizer *optimizer, bool for_report);

typedef struct evs_metadata {
    char *key, *value;
    bool used;
} evs_metadata;

typedef struct evs_file_tensor {
    char *key;
    bool used;
    evs_dtype dtype; /* in the file; 0 for one that no optimizer has */
    uint64_t offset; /* from the file's start */
    /* The shape. For saving it is also the source, to be read in row-major order; a count may have
     * another type there. */
    evs_tensor view;
} evs_file_tensor;

/* It starts as zeros, and is to be freed after a failure too. */
typedef struct evs_header {
    evs_metadata *metadata;
    evs_file_tensor *tensors;
    int64_t num_metadata, num_tensors;
} evs_header;

evs_status evs_add_metadata(evs_header *header, const char *key, const char *value);
evs_status evs_add_file_tensor(evs_header *header, const char *key, evs_dtype dtype,
                               const evs_tensor *view, uint64_t offset);
void evs_free_header(evs_header *header);

/* Safetensors' names, such as "BF16". An unknown one gives 0. */
const char *evs_file_dtype_name(evs_dtype dtype);
evs_dtype evs_file_dtype(const char *name);

/* Saving: the first gives the header but for its offsets, and the second writes its tensors. */
evs_status evs_pack_optimizer(evs_optimizer *optimizer, bool with_weights, evs_header *header);
evs_status evs_write_tensors(evs_context *context, int file, const evs_file_tensor *tensors,
                             int64_t count);

/* Whether the source is already the file's bytes, in the host's memory. */
bool evs_is_ready_to_write(const evs_file_tensor *tensor);

/* Loading. The binding has made sure that the tensors lie within the file. */
evs_status evs_unpack_optimizer(evs_optimizer *optimizer, evs_header *header, int file,
                                bool with_weights);

/* The same two for a binding that owns the state, on any devices, and converts it itself. A
 * parameter lends all of its state, or none if it has not begun; one with no elements stands for
 * any that can't be trained. `sources` gets each parameter's number in the file, and `groups` its
 * groups. */
evs_status evs_pack_lent(const evs_optimizer_options *lent, bool with_weights, evs_header *header);
evs_status evs_check_for_lent(const evs_optimizer_options *lent, evs_header *header, int file,
                              bool with_weights, int64_t *sources, evs_group *groups);

#endif
