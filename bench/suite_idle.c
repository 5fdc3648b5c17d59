/* One gradient of 1, then 2,000 of 0, as for a rare token's embedding. The first moment decays
 * and would turn subnormal after some 800 steps, which slows a CPU severalfold. The tensor fits
 * the cache, where slow arithmetic cannot hide behind the memory. */
#include "clock.h"
#include "report.h"
#include "require.h"

enum { ELEMENTS = 1 << 18, STEPS = 2000, EARLY_STEPS = 700, LATE_STEPS = 1000 };

static void step(void *optimizer) {
    require(evs_optimizer_step(optimizer, NULL));
}

static evs_tensor ones(evs_context *context) {
    evs_tensor tensor;
    require(evs_tensor_alloc(context, EVS_F32, 1, (int64_t[]){ELEMENTS}, &tensor));
    require(evs_fill(context, &tensor, 1));
    return tensor;
}

void suite_idle(bench *run) {
    result row = {.workload = "idle", .row = "adamw/f32/steps-1001-2000"};
    if (run->chosen.device.type != EVS_CPU || !bench_wants(run, row.workload, row.row))
        return;

    evs_param param = EVS_PARAM_INIT;
    param.weight = ones(run->context);
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.groups = &(evs_group)EVS_GROUP_INIT(EVS_ADAMW);
    options.params = &param;
    options.num_groups = options.num_params = 1;
    evs_optimizer *optimizer = NULL;
    require(evs_optimizer_create(run->context, &options, &optimizer));
    evs_tensor grad = ones(run->context);
    require(evs_optimizer_set_grad(optimizer, 0, &grad));

    step(optimizer);
    require(evs_fill(run->context, &grad, 0));
    double seconds[STEPS];
    for (int i = 0; i < STEPS; i++)
        seconds[i] = time_calls(run, (job){step, optimizer}, 1);

    row.timed.single = median(seconds + STEPS - LATE_STEPS, LATE_STEPS);
    row.timed.single_calls = LATE_STEPS;
    row.baseline = "steps 1-700";
    row.baseline_seconds = median(seconds, EARLY_STEPS);
    report_row(run, &row);

    evs_optimizer_destroy(optimizer);
    evs_free(run->context, param.weight.data);
    evs_free(run->context, grad.data);
}
