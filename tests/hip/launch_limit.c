/* HIP launches fewer than 2^32 threads. More work is split, or refused before any launch. */
#include "mock_runtime.h"
#include "mocked.h"
#include "tasks/write_task.h"

/* 2^24 - 1 blocks of 256 threads, with four elements each. */
#define MOST_ELEMENTS (((INT64_C(1) << 24) - 1) * 1024)

/* The host never reads a tensor, so an address will do. These lie far from the heap's. */
static evs_tensor matrix(uintptr_t number, int64_t rows, int64_t columns) {
    void *address = (void *)(number << 40); /* NOLINT(performance-no-int-to-ptr) */
    return evs_tensor_view(GPU, address, EVS_F32, 2, (int64_t[]){rows, columns});
}

static evs_status create(evs_context *context, evs_rule rule, const evs_param *params, int count,
                         size_t workspace_limit, evs_optimizer **optimizer) {
    const evs_group group = EVS_GROUP_INIT(rule);
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.groups = &group;
    options.num_groups = 1;
    options.params = params;
    options.num_params = count;
    options.workspace_limit = workspace_limit;
    return evs_optimizer_create(context, &options, optimizer);
}

static evs_param param_of(evs_tensor weight) {
    evs_param param = EVS_PARAM_INIT;
    param.weight = weight;
    return param;
}

/* A step that is refused has launched nothing. */
static evs_status step(evs_context *context, evs_rule rule, const evs_param *params, int count,
                       size_t workspace_limit) {
    evs_optimizer *optimizer = NULL;
    evs_status status = create(context, rule, params, count, workspace_limit, &optimizer);
    if (status != EVS_OK)
        return status;
    for (int i = 0; i < count; i++) {
        const evs_tensor grad = matrix(9, params[i].weight.shape[0], params[i].weight.shape[1]);
        EXPECT_OK(evs_optimizer_set_grad(optimizer, i, &grad));
    }
    evs_step_options options = EVS_STEP_OPTIONS_INIT;
    options.max_grad_norm = 1;
    mock_launches = 0;
    status = evs_optimizer_step(optimizer, &options);
    EXPECT((status == EVS_OK) == (mock_launches > 0));
    evs_optimizer_destroy(optimizer);
    return status;
}

static void check_updates(evs_context *context) {
    const evs_param params[] = {param_of(matrix(1, 1, MOST_ELEMENTS)), param_of(matrix(2, 1, 1))};
    EXPECT_OK(step(context, EVS_ADAMW, params, 1, 0));
    EXPECT_ERROR(step(context, EVS_ADAMW, params, 2, 0), EVS_INVALID_ARGUMENT,
                 "optimizer: its parameters of one format are too large for one launch");
}

static void check_muon(evs_context *context) {
    const evs_param halves[] = {param_of(matrix(1, 1 << 16, 1 << 17)),
                                param_of(matrix(2, 1 << 16, 1 << 17))};
    EXPECT_OK(step(context, EVS_MUON, halves, 2, 0));
    EXPECT_ERROR(step(context, EVS_MUON, halves, 2, (size_t)1 << 40), EVS_INVALID_ARGUMENT,
                 "options.workspace_limit allows a batch that is too large");

    evs_param whole = param_of(matrix(1, 1 << 17, 1 << 17));
    EXPECT_ERROR(step(context, EVS_MUON, &whole, 1, 0), EVS_INVALID_ARGUMENT,
                 "a matrix is too large");
    const evs_tensor direction = matrix(2, 1 << 17, 1 << 17);
    whole.direction = &direction;
    EXPECT_ERROR(step(context, EVS_MUON, &whole, 1, 0), EVS_INVALID_ARGUMENT,
                 "the shards are too large");
}

static void check_primitives(evs_context *context) {
    const evs_tensor vast = matrix(1, 5, MOST_ELEMENTS); /* two and a half launches of a fill */
    mock_launches = 0;
    EXPECT_OK(evs_fill(context, &vast, 1));
    EXPECT(mock_launches == 3);
    evs_view last;
    memcpy(&last, mock_task, sizeof mock_task);
    EXPECT(last.data == (float *)vast.data + 4 * MOST_ELEMENTS && last.count == MOST_ELEMENTS);

    mock_launches = 0;
    EXPECT_ERROR(evs_uniform(context, &vast, 0, 1, 0, 0), EVS_INVALID_ARGUMENT, "too large");
    EXPECT(mock_launches == 0);
}

void check_launch_limit(evs_context *context) {
    check_updates(context);
    check_muon(context);
    check_primitives(context);
}
