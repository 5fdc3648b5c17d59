/* The optimizer as the host keeps it, and what its files call of each other. */
#ifndef EVS_CORE_OPTIMIZER_OPTIMIZER_H
#define EVS_CORE_OPTIMIZER_OPTIMIZER_H

#include "base/error.h"
#include "core/optimizer/muon/matrices.h"
#include "core/order.h"
#include "core/overlap.h"
#include "core/tensor.h"
#include "math/rules/rule.h"
#include "tasks/backend.h"

/* Few slots have strides of their own, so they are kept in a list. */
typedef struct evs_slot_strides {
    struct evs_slot_strides *next;
    int slot;
    int64_t strides[EVS_MAX_DIMS];
} evs_slot_strides;

/* The addresses of the slots that few parameters have. */
typedef struct evs_outputs {
    void *data[EVS_SLOT_GRAD - EVS_SLOT_OUT];
} evs_outputs;

/* One parameter. What binding a gradient reads comes first, in few cache lines. */
typedef struct evs_param_record {
    /* A dense gradient of the planned type may start at any of these addresses: it then lies in a
     * gap between the regions. Empty until one has been checked, and for a strided one. */
    evs_extent safe_starts;
    evs_order order; /* the weight's memory order, in which all slots are numbered */
    int32_t ndim;
    uint8_t grad_alignment;
    bool in_norm, by_matrices;
    uint8_t dtypes[EVS_SLOTS]; /* 0: no such tensor. An absent gradient keeps its last one */
    int64_t shape[EVS_MAX_DIMS];
    int64_t count, id, offset;
    int32_t group;
    evs_weight_format weights;
    evs_moment_format moments;
    uint32_t owned; /* a bit for each slot that the library allocates */
    void *data[EVS_SLOT_OUT];
    evs_outputs *outputs; /* NULL if it has none */
    evs_slot_strides *strided;
    char *name;
} evs_param_record;

/* The bytes of one slot, in a list that is sorted by `extent.begin`. */
typedef struct evs_region {
    evs_extent extent;
    uintptr_t reach; /* the largest end up to here */
    int32_t param;   /* or EVS_WHOLE_OPTIMIZER */
    int16_t slot;
    bool written;
} evs_region;

/* The device's tables. They depend on the gradients' types and strides, never their addresses. */
typedef struct evs_step_tables {
    struct evs_step_tables *earlier; /* kept, because a graph may still replay it */
    bool captured;
    void *memory;
    void *bindings; /* where the optimizer's are sent before each step */
    evs_sum_task sum;
    evs_fold_task fold;
    evs_prepare_task prepare;
    evs_update_task updates[EVS_VARIANTS];
} evs_step_tables;

struct evs_optimizer {
    evs_context *context;
    int64_t num_params, num_groups;
    evs_param_record *records;

    /* The bindings: all that changes from step to step, in one block. */
    evs_group *groups;
    void **grads; /* NULL where absent */
    size_t bindings_bytes;

    evs_loss_scale loss_scale; /* size 0: none */
    void *totals[EVS_TOTALS];
    void *owned_state;

    evs_region *regions; /* of all but the gradients */
    int64_t num_regions;
    evs_region *grad_regions;

    evs_matrices matrices;
    evs_step_tables *plan;
    bool tables_current; /* no gradient's type or strides have changed since */
    bool measured;       /* "sum_squares" is that of the gradients bound now */
    bool grads_writable; /* those bound now were found safe to zero */
};

/* group.c */
evs_status evs_check_group(const evs_group *group);
bool evs_keeps_squares(const evs_optimizer *optimizer);
bool evs_has_device_lr(const evs_optimizer *optimizer);

/* entry.c */
evs_tensor evs_slot_tensor(const evs_optimizer *optimizer, int64_t param, int slot);
const int64_t *evs_strides_of(const evs_param_record *record, int slot); /* NULL: dense */
evs_status evs_check_companion(const evs_optimizer *optimizer, const evs_param_record *record,
                               const evs_tensor *tensor, evs_dtypes allowed);
evs_status evs_bind_slot(evs_param_record *record, int slot, const evs_tensor *tensor);
void evs_release_record(evs_param_record *record);
evs_moment_names evs_moment_names_of(const evs_optimizer *optimizer, int64_t param, int moment);
const char *evs_slot_name(const evs_optimizer *optimizer, int64_t param, int slot);

typedef struct evs_slot_path {
    char text[320];
} evs_slot_path;

/* As in `params[3] ("fc.bias").state["exp_avg"]`. A negative slot gives the parameter alone. */
evs_slot_path evs_path_of(const evs_optimizer *optimizer, int64_t param, int slot);

/* format.c */
evs_status evs_choose_formats(evs_param_record *record, const evs_param *param,
                              const evs_group *group);

/* param.c */
evs_status evs_read_param(evs_optimizer *optimizer, int64_t index, const evs_param *param);

/* state.c */
evs_status evs_lend_state(evs_optimizer *optimizer, int64_t param, const evs_named_tensor *list,
                          int64_t count, bool outputs);
evs_status evs_allocate_state(evs_optimizer *optimizer);

/* regions.c */
evs_status evs_map_regions(evs_optimizer *optimizer);
evs_status evs_check_grad_apart(const evs_optimizer *optimizer, int64_t param,
                                const evs_tensor *grad);
/* The widest extent around this one that meets no region; empty if this one does. */
evs_extent evs_gap_around(const evs_optimizer *optimizer, evs_extent extent);
evs_status evs_check_grads_writable(evs_optimizer *optimizer);

/* matrix_shapes.c. Admitting a parameter may change its order. */
evs_status evs_admit_matrices(evs_param_record *record, const evs_group *group);
evs_status evs_check_matrix_groups(const evs_param_record *record, const evs_group *group);
evs_status evs_sort_matrices(evs_optimizer *optimizer);

/* matrix_plan.c and matrix_step.c */
evs_status evs_plan_matrices(evs_optimizer *optimizer, size_t workspace_limit);
void evs_free_matrices(evs_optimizer *optimizer);
evs_status evs_step_matrices(evs_optimizer *optimizer);

/* plan.c */
evs_status evs_ensure_tables(evs_optimizer *optimizer);
void evs_free_step_tables(evs_optimizer *optimizer);

#endif
