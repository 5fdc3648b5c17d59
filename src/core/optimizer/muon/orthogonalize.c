/* evs_orthogonalize: Muon's iteration for matrices that belong to no optimizer. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/fill.h"
#include "core/optimizer/muon/shapes.h"
#include "core/storage.h"

/* The workspace holds a batch's iteration, then its results in f32, its norms, the addresses of
 * its rows' means, and its factors. */
typedef struct request {
    evs_context *context;
    evs_tensor out, in; /* as stacks */
    evs_group group;
    evs_matrix_shape shape;
    int64_t capacity;
    char *workspace;
    float *row_means;
    evs_tensor *inputs; /* room for a batch's */
    float **addresses;  /* likewise */
} request;

static size_t result_bytes(evs_matrix_shape shape) {
    return (size_t)evs_iteration_input(NULL, shape).stride * sizeof(float);
}

static size_t bytes_for_each(const evs_context *context, evs_matrix_shape shape) {
    return evs_iteration_bytes(context, shape) + result_bytes(shape) + 4 * sizeof(double);
}

evs_status evs_orthogonalize_bytes(const evs_context *context, int64_t rows, int64_t columns,
                                   size_t *bytes) {
    EVS_REQUIRE_POINTER(context);
    EVS_REQUIRE_POINTER(bytes);
    const evs_tensor matrix =
        evs_tensor_view(context->device, NULL, EVS_F32, 2, (int64_t[]){rows, columns});
    EVS_TRY_AT(evs_check_shape(&matrix), "rows and columns: ");
    *bytes = bytes_for_each(context, (evs_matrix_shape){rows, columns});
    return EVS_OK;
}

static evs_tensor as_stack(const evs_tensor *tensor) {
    return tensor->ndim == 3 ? *tensor
                             : (evs_tensor){tensor->data,
                                            tensor->dtype,
                                            3,
                                            tensor->device,
                                            {1, tensor->shape[0], tensor->shape[1]},
                                            {0, tensor->strides[0], tensor->strides[1]}};
}

static evs_storage part_of(evs_tensor stack, int64_t first, int64_t matrices) {
    stack.data =
        (char *)stack.data + first * stack.strides[0] * (int64_t)evs_dtype_size(stack.dtype);
    stack.shape[0] = matrices;
    return (evs_storage){.values = stack};
}

static evs_storage in_workspace(const request *r, evs_batch batch, int64_t matrices) {
    return (evs_storage){.values = {batch.data,
                                    batch.dtype,
                                    3,
                                    r->context->device,
                                    {matrices, r->shape.rows, r->shape.columns},
                                    {batch.stride, r->shape.columns, 1}}};
}

static evs_status measure(const request *r, evs_tensor stack, double *norms) {
    for (int64_t i = 0; i < stack.shape[0]; i++)
        r->inputs[i] = part_of(stack, i, 1).values;
    evs_norm_outputs outputs = EVS_NORM_OUTPUTS_INIT;
    outputs.on_device = true;
    outputs.per_tensor = norms;
    return evs_norm(r->context, r->inputs, stack.shape[0], &outputs);
}

static evs_status run_batch(const request *r, int64_t first, int64_t matrices) {
    char *results = r->workspace + (size_t)matrices * evs_iteration_bytes(r->context, r->shape);
    double *norms = (double *)(results + (size_t)matrices * result_bytes(r->shape));
    float **row_means = (float **)(norms + matrices);
    for (int64_t i = 0; r->row_means && i < matrices; i++)
        r->addresses[i] = r->row_means + (first + i) * r->shape.rows;
    if (r->row_means)
        EVS_TRY(r->context->backend->send(r->context, row_means, r->addresses,
                                          (size_t)matrices * sizeof *row_means));
    const evs_iteration iteration = {r->context,
                                     &r->group,
                                     r->shape,
                                     matrices,
                                     r->workspace,
                                     norms,
                                     (float *)(row_means + matrices),
                                     row_means};
    const evs_storage source = part_of(r->in, first, matrices);
    const evs_storage input =
        in_workspace(r, evs_iteration_input(r->workspace, r->shape), matrices);
    EVS_TRY(evs_convert(r->context, &input, &source));
    EVS_TRY(measure(r, input.values, norms));

    evs_rescale_task scaling = {.to = evs_iteration_input(results, r->shape),
                                .matrices = matrices,
                                .count = r->shape.rows * r->shape.columns,
                                .factor = evs_lr_factor(r->shape, r->group.lr_adjustment),
                                .factors = iteration.factors};
    EVS_TRY(evs_iterate(&iteration, &scaling.from));
    EVS_TRY(r->context->backend->rescale(r->context, &scaling));
    const evs_storage result = in_workspace(r, scaling.to, matrices);
    const evs_storage target = part_of(r->out, first, matrices);
    return evs_convert(r->context, &target, &result);
}

static evs_status run(request *r) {
    EVS_HOST_ALLOC(r->inputs, r->capacity);
    EVS_HOST_ALLOC(r->addresses, r->capacity);
    for (int64_t first = 0; first < r->in.shape[0]; first += r->capacity)
        EVS_TRY(run_batch(r, first, min_i64(r->capacity, r->in.shape[0] - first)));
    return EVS_OK;
}

static evs_status check_tensors(evs_device device, const evs_tensor *out, const evs_tensor *in) {
    const evs_dtypes allowed = EVS_HALVES | EVS_ONLY(EVS_F32);
    EVS_TRY_AT(evs_check_tensor(device, in, allowed), "in: ");
    EVS_TRY_AT(evs_check_tensor(device, out, allowed), "out: ");
    EVS_REQUIRE(in->ndim == 2 || in->ndim == 3,
                "in: has the shape %s, but must be a matrix or a stack of them",
                evs_format_shape(in->ndim, in->shape).text);
    EVS_TRY_AT(evs_check_same_shape(out, in->ndim, in->shape, "in"), "out: ");
    EVS_TRY_AT(evs_check_writable(out), "out: ");
    EVS_REQUIRE(evs_same_elements(out, in) || !evs_overlap(out, in),
                "out: overlaps in, but is not the same view");
    return EVS_OK;
}

static evs_status check_lent(const request *r, evs_workspace workspace, int64_t bytes) {
    EVS_TRY(evs_check_room(workspace, (size_t)bytes));
    const evs_tensor used = evs_tensor_view(r->context->device, workspace.data, EVS_U8, 1, &bytes);
    EVS_REQUIRE(!evs_overlap(&used, &r->in) && !evs_overlap(&used, &r->out), "overlaps in or out");
    return EVS_OK;
}

static evs_status check_row_means(const request *r, const evs_tensor *means, evs_workspace room) {
    EVS_REQUIRE(!means == (r->group.normuon_beta2 == 0),
                "are %s, but the group has %s normuon_beta2", means ? "given" : "not given",
                means ? "no" : "a");
    if (!means)
        return EVS_OK;
    EVS_TRY(evs_check_flat(r->context->device, means, EVS_F32, r->in.shape[0] * r->shape.rows));
    const int64_t bytes = room.bytes < EVS_MAX_BYTES ? (int64_t)room.bytes : (int64_t)EVS_MAX_BYTES;
    const evs_tensor whole = evs_tensor_view(r->context->device, room.data, EVS_U8, 1, &bytes);
    const bool in_room = room.data && evs_overlap(means, &whole);
    EVS_REQUIRE(!in_room && !evs_overlap(means, &r->in) && !evs_overlap(means, &r->out),
                "overlap in, out or the workspace");
    return EVS_OK;
}

evs_status evs_orthogonalize(evs_context *context, const evs_tensor *out, const evs_tensor *in,
                             const evs_group *group, evs_workspace workspace) {
    return evs_orthogonalize_rows(context, out, in, NULL, group, workspace);
}

evs_status evs_orthogonalize_rows(evs_context *context, const evs_tensor *out, const evs_tensor *in,
                                  const evs_tensor *row_means, const evs_group *group,
                                  evs_workspace workspace) {
    EVS_REQUIRE_POINTER(context);
    EVS_TRY(check_tensors(context->device, out, in));
    request r = {.context = context,
                 .out = as_stack(out),
                 .in = as_stack(in),
                 .group = EVS_GROUP_INIT(EVS_MUON)};
    if (group)
        EVS_TRY_AT(evs_read_group(group, true, &r.group), "group.");
    EVS_REQUIRE(r.group.rule == EVS_MUON, "group.rule: must be EVS_MUON");
    EVS_REQUIRE(!r.group.flatten || in->ndim == 2,
                "group.flatten: is set; give the flattened matrix instead");
    r.shape = (evs_matrix_shape){r.in.shape[1], r.in.shape[2]};
    EVS_TRY_AT(evs_check_sides(r.shape), "in: ");
    EVS_REQUIRE(evs_count_parts(&r.group) == 1 && !r.group.split[0],
                "group.split: is set; give each part by itself");
    EVS_TRY_AT(check_row_means(&r, row_means, workspace), "row_means: ");
    r.row_means = row_means ? row_means->data : NULL;
    if (evs_count(in) == 0)
        return EVS_OK;

    const size_t each = bytes_for_each(context, r.shape);
    r.capacity = evs_batch_size(min_i64(r.in.shape[0], EVS_MAX_PARAMS), each, workspace.bytes);
    const size_t bytes = each * (size_t)r.capacity;
    if (workspace.data)
        EVS_TRY_AT(check_lent(&r, workspace, (int64_t)bytes), "workspace: ");
    EVS_TRY(evs_blas_name(context, &(const char *){NULL}));
    void *own = NULL;
    EVS_TRY_AT(evs_alloc(context, workspace.data ? 0 : bytes, &own), "workspace: ");
    r.workspace = own ? own : workspace.data;
    evs_status status = own ? evs_clear(context, own, bytes) : EVS_OK;
    if (status == EVS_OK)
        status = run(&r);
    free(r.inputs);
    free(r.addresses);
    evs_free(context, own);
    return status;
}
