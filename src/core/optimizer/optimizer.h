/* The optimizer as the host keeps it, and what its files call of each other. */
#ifndef EVS_CORE_OPTIMIZER_OPTIMIZER_H
#define EVS_CORE_OPTIMIZER_OPTIMIZER_H

#include "core/optimizer/buckets.h"
#include "core/optimizer/record.h"
#include "core/tables.h"
#include "evenstep_bindings.h"
#include "tasks/backend.h"

/* The bytes of one slot, in a list that is sorted by `extent.begin`. */
typedef struct evs_region {
    evs_extent extent;
    uintptr_t reach; /* the largest end up to here */
    int32_t param;   /* or EVS_WHOLE_OPTIMIZER */
    int16_t slot;
    bool written;
} evs_region;

/* One kind of launch over tiles. */
typedef struct evs_update_kernel {
    evs_update_task task;
    bool staged; /* it is launched for one chunk at a time */
    int64_t elements;
    int32_t *first_tiles; /* of each parameter, and then their number */
} evs_update_kernel;

/* The device's tables. They depend on the gradients' types and strides, never their addresses. */
typedef struct evs_step_tables {
    struct evs_step_tables *earlier; /* kept, because a graph may still replay them */
    bool captured;
    void *memory;
    char *bindings;         /* where the optimizer's are sent */
    size_t live_bytes;      /* from the `steps` on: all that a step writes, but the tiles' sums */
    int32_t *first_layouts; /* of each parameter */
    bool has_steps;         /* they hold all that the last step has worked out */
    evs_param_tables params;
    evs_side_desc *sides; /* the host's copy, or NULL */
    evs_sum_task sum;
    int32_t *first_sum_tiles; /* as `first_tiles` */
    evs_fold_task fold;
    evs_prepare_task prepare;
    evs_update_kernel *kernels;
    int32_t num_kernels; /* in the order of their stages */
} evs_step_tables;

typedef enum evs_phase { EVS_CLOSED, EVS_BEGUN, EVS_MEASURING, EVS_FOLDED, EVS_DECIDED } evs_phase;

typedef struct evs_open_step {
    evs_phase phase;
    uint64_t number;
    bool folded;
    evs_step_options options;
} evs_open_step;

/* What the journal's sums are. */
typedef enum evs_sums_state {
    EVS_SUMS_NOT_TAKEN,
    EVS_SUMS_UNDECIDED,
    EVS_SUMS_OF_LAST_STEP
} evs_sums_state;

struct evs_optimizer {
    evs_context *context;
    int64_t num_params, num_groups;
    evs_param_record *records;
    evs_group *groups;

    /* The bindings: all that changes from step to step, in one block. */
    evs_hyper *hypers;
    void **grads; /* NULL where absent */

    bool reduces, needs_sides; /* some group's rule does */
    int64_t distance_group;    /* the first of Prodigy's, or -1 */

    evs_loss_scale loss_scale; /* size 0: none */
    double skip_spikes;
    void *totals[EVS_TOTALS];
    evs_journal journal;
    evs_sums_state sums;
    uint64_t step_number; /* the host's, of the last step that was decided */
    bool zeroed_grads;    /* that one did */
    void *owned_state;
    evs_workspace owned_pinned;  /* the state of offloaded parameters */
    struct evs_staging *staging; /* NULL: there is none */
    int64_t grads_on_host;

    evs_region *regions; /* of all but the gradients */
    int64_t num_regions;
    evs_region *grad_regions;
    int64_t *moved; /* the parameters whose regions and descriptions are out of date */
    int64_t num_moved;

    struct evs_matrices *matrices; /* NULL unless Muon has any */
    size_t workspace_limit;
    bool workspace_lent;

    evs_step_tables *tables;
    evs_bucket bucket;   /* of the call that is running */
    evs_bucket unsummed; /* room for a part of one */
    evs_open_step open;
    int gaps_left;             /* of a step that waits for its shards' sums */
    evs_workspace paused_with; /* that step's */
    bool tables_current;
    bool measured;       /* by evs_optimizer_measure, with the gradients bound now */
    bool grads_writable; /* those bound now were found safe to zero */
    bool half_loaded;
    bool outputs_newest; /* a step has written them, and nothing has moved or been loaded since */
};

#define EVS_HALF_LOADED                                                                            \
    "optimizer: its state is a mixture, since a load has failed midway; load again"

#define EVS_WAITS_FOR_SUMS "optimizer: its step waits for evs_optimizer_continue"

static inline size_t evs_bindings_bytes(const evs_optimizer *optimizer, int64_t params) {
    return (size_t)optimizer->num_groups * sizeof(evs_hyper) + (size_t)params * sizeof(void *);
}

static inline bool evs_step_has_measured(const evs_optimizer *optimizer) {
    return optimizer->open.phase == EVS_MEASURING ||
           (optimizer->open.phase != EVS_CLOSED && optimizer->open.folded);
}

/* Those of other gradients than the ones that are bound now. */
static inline void evs_drop_stale_sums(evs_optimizer *optimizer) {
    if (optimizer->sums == EVS_SUMS_UNDECIDED && !optimizer->measured)
        optimizer->sums = EVS_SUMS_NOT_TAKEN;
}

static inline bool evs_was_stepped(const evs_optimizer *optimizer, int64_t param) {
    return optimizer->records[param].stepped_in == optimizer->step_number;
}

/* As far as the library can tell. */
static inline bool evs_has_steps_grad(const evs_optimizer *optimizer, int64_t param) {
    return optimizer->grads[param] && !optimizer->zeroed_grads;
}

/* What a total is there for. An optimizer has a set of these. */
typedef enum evs_total_kind {
    EVS_FOR_WATCHING = 1, /* always there, and steers no later step */
    EVS_FOR_LOSS_SCALE = 2,
    EVS_FOR_SPIKES = 4,
    EVS_FOR_DISTANCE = 8
} evs_total_kind;
typedef unsigned evs_total_kinds;

/* create.c */
evs_status evs_check_loss_scale(const evs_loss_scale *scale);

/* slots.c. A tensor's dtype is 0 if there is none. */
evs_tensor evs_slot_tensor(const evs_optimizer *optimizer, int64_t param, int slot);
evs_status evs_check_companion(const evs_optimizer *optimizer, const evs_param_record *record,
                               const evs_tensor *tensor, evs_dtypes allowed);
/* A tensor in pinned memory may name the CPU. It is read as one of the context's device, and after
 * the usual checks the second says whether that device can reach it. */
evs_tensor evs_read_pinned(const evs_optimizer *optimizer, const evs_tensor *given);
evs_status evs_check_pinned(const evs_optimizer *optimizer, const evs_tensor *tensor);
const char *evs_slot_name(const evs_optimizer *optimizer, int64_t param, int slot);
int64_t evs_find_distance_group(const evs_group *groups, int64_t count);
const char *evs_total_name(int slot);
evs_total_kind evs_kind_of_total(int slot);
evs_total_kinds evs_total_kinds_for(const evs_loss_scale *scale, bool spikes,
                                    int64_t distance_group);
evs_tensor evs_total_like(evs_total_kinds kinds, int slot); /* no dtype if it is absent */

typedef struct evs_slot_path {
    char text[320];
} evs_slot_path;

/* As in `params[3] ("fc.bias").state["exp_avg"]`. A negative slot gives the parameter alone. */
evs_slot_path evs_path_of(const evs_optimizer *optimizer, int64_t param, int slot);
evs_slot_path evs_param_path(const evs_param_record *record, int64_t param);

/* param.c. The record starts as zeros. `*next` advances in the caller's list. */
evs_status evs_read_param(evs_optimizer *optimizer, int64_t index, const evs_param **next);

/* grad.c */
evs_status evs_check_param_index(const evs_optimizer *optimizer, int64_t param);
evs_status evs_check_grad(const evs_optimizer *optimizer, int64_t param, const evs_tensor *grad);
void evs_leave_host(evs_optimizer *optimizer, int64_t param); /* its gradient is no longer there */

/* state.c */
evs_status evs_lend_state(evs_optimizer *optimizer, int64_t param, const evs_named_tensor *list,
                          int64_t count, bool outputs);
evs_storage evs_storage_in(const evs_optimizer *optimizer, int64_t param, int slot);

/* allocate.c. The second gives a slot, and its scales, their first values. */
evs_status evs_allocate_state(evs_optimizer *optimizer);
evs_status evs_reset_slot(evs_optimizer *optimizer, int64_t param, int slot);

/* journal.c. It lays the journal out, and returns its bytes. With no base it only counts. */
size_t evs_place_journal(evs_optimizer *optimizer, char *base);

/* rebind.c. It checks the parameters that have moved, and tells the tables. */
evs_status evs_settle_moved(evs_optimizer *optimizer);

/* regions.c */
evs_status evs_map_regions(evs_optimizer *optimizer);
/* Makes a new list in which these parameters' regions are replaced, and leaves the old one. */
evs_status evs_remap_regions(evs_optimizer *optimizer, const int64_t *params, int64_t count);
evs_status evs_check_grad_apart(const evs_optimizer *optimizer, int64_t param,
                                const evs_tensor *grad);
evs_status evs_check_slot_apart(const evs_optimizer *optimizer, int64_t param, int slot,
                                bool written);
/* A step never writes an input that has an output, so nothing else has checked those. */
evs_status evs_check_input_writable(const evs_optimizer *optimizer, int64_t param, int slot);
/* The widest extent around this one that meets no region; empty if this one does. */
evs_extent evs_gap_around(const evs_optimizer *optimizer, evs_extent extent);
evs_status evs_check_grads_writable(evs_optimizer *optimizer);

/* kernels.c: which launches take a parameter. */
evs_format evs_format_of(const evs_param_record *record);
evs_variant evs_variant_of(const evs_param_record *record, evs_rule family);
evs_status evs_find_kernels(const evs_optimizer *optimizer, int64_t sum_tile,
                            evs_step_tables *tables);
int64_t evs_tile_size_of(const evs_optimizer *optimizer, const evs_update_kernel *kernel);
/* Elements, or the lines or patches that its stage goes by. 0 if it leaves the parameter out. */
int64_t evs_work_for(const evs_optimizer *optimizer, const evs_update_kernel *kernel, int64_t param,
                     int64_t sum_tile);

/* sides.c. The first has no addresses, and a band of 0 if the parameter has no lines. */
evs_lines evs_cut_lines(const evs_param_record *record);
evs_side_desc evs_make_side(const evs_param_record *record, evs_tables *scratch);

/* step_tables.c */
evs_status evs_ensure_tables(evs_optimizer *optimizer);
evs_param_desc evs_desc_in_tables(const evs_optimizer *optimizer, int64_t param);
/* For parameters of which only addresses and keys have changed. */
evs_status evs_patch_tables(evs_optimizer *optimizer, const int64_t *params, int64_t count);
void evs_free_step_tables(evs_optimizer *optimizer);

/* readiness.c */
evs_status evs_check_between_steps(const evs_optimizer *optimizer);
evs_status evs_check_idle(const evs_optimizer *optimizer); /* and that nothing is captured */
/* For calls that read the outputs in the place of their inputs. */
evs_status evs_check_outputs_newest(const evs_optimizer *optimizer);

/* report.c. Before a group changes. */
void evs_note_new_group(evs_optimizer *optimizer, const evs_group *old, const evs_group *group);

/* step_options.c */
evs_status evs_read_step_options(const evs_optimizer *optimizer, const evs_step_options *given,
                                 evs_step_options *options);
bool evs_needs_norm(const evs_optimizer *optimizer, const evs_step_options *options);
evs_status evs_check_applying(evs_optimizer *optimizer, const evs_step_options *options);

/* phases.c: what both kinds of step are made of. The phases take the optimizer's bucket. */
evs_status evs_send_bindings(evs_optimizer *optimizer, bool with_groups);
evs_status evs_measure_phase(evs_optimizer *optimizer, bool first);
evs_status evs_fold_phase(evs_optimizer *optimizer, const evs_step_options *options);
/* The journal's sums of the bucket's parameters alone, and for skip_single_tensors their total. */
evs_status evs_clear_tensor_sums(evs_optimizer *optimizer);
evs_status evs_measure_tensors(evs_optimizer *optimizer);
evs_status evs_fold_tensor_sums(evs_optimizer *optimizer);
evs_status evs_run_stage(evs_optimizer *optimizer, evs_stage stage, bool shares);
evs_status evs_clear_sums(evs_optimizer *optimizer, double *sums, int64_t count);
evs_status evs_fold_into(evs_optimizer *optimizer, double *result, const double *sums,
                         int64_t count);
evs_status evs_update_phase(evs_optimizer *optimizer, evs_workspace workspace);

/* reduce.c. The phase comes between prepare and the update, which it runs unless it has to wait. */
evs_status evs_check_reducing(const evs_optimizer *optimizer, const evs_step_options *options);
evs_status evs_reduce_phase(evs_optimizer *optimizer, const evs_step_options *options);

/* apply.c */
typedef enum evs_deciding { EVS_DECIDED_BEFORE, EVS_WITH_NORM, EVS_WITHOUT_NORM } evs_deciding;
evs_status evs_apply_phase(evs_optimizer *optimizer, const evs_step_options *options,
                           evs_deciding deciding);

/* train_mode.c */
evs_status evs_check_train_mode(const evs_optimizer *optimizer);

#endif
