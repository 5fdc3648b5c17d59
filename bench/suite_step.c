/* The optimizer's step over the tensors of real models. */
#include "report.h"
#include "require.h"
#include "step_cases.h"
#include "tensor_list.h"

#include <inttypes.h>
#include <math.h>

/* RAdam takes a cheaper branch in its first steps, so every optimizer starts well past them. */
enum { STEPS_ALREADY_DONE = 1000 };

/* A workload's tensors outlive the cases; one optimizer serves a case with and without clip. */
typedef struct fixture {
    bench *run;
    workload model;
    tensor_list weights, grads, copies;
    const step_rule *rule;
    const step_format *format;
    evs_optimizer *optimizer;
    int64_t state_bytes;
    double f32_seconds[2]; /* AdamW's on this workload, without and with clip; 0 if not timed */
    evs_step_options options;
    bool grads_moved;
    evs_param params[MAX_TENSORS];
} fixture;

/* The same shape, with the first two dimensions swapped in memory. */
static void transpose(evs_tensor *tensor) {
    tensor->strides[0] = tensor->strides[1];
    tensor->strides[1] *= tensor->shape[0];
}

/* As in a framework, every gradient is bound again on every step, and at another address. */
static void bind_and_step(void *argument) {
    fixture *f = argument;
    f->grads_moved = !f->grads_moved;
    size_t offset = f->grads_moved ? SPARE_BYTES / 2 : 0;
    if (f->format->layout == GRAD_ODD_OFFSET)
        offset += evs_dtype_size(f->format->grad);
    for (int i = 0; i < f->model.tensors; i++) {
        evs_tensor grad = tensor_list_moved(&f->grads, i, offset);
        if (f->format->layout == GRAD_TRANSPOSED && grad.ndim >= 2)
            transpose(&grad);
        require(evs_optimizer_set_grad(f->optimizer, i, &grad));
    }
    require(evs_optimizer_step(f->optimizer, &f->options));
}

static void release_tensors(fixture *f) {
    tensor_list_release(&f->weights, f->run->context);
    tensor_list_release(&f->grads, f->run->context);
    tensor_list_release(&f->copies, f->run->context);
}

static bool host_has_room(const fixture *f) {
    const double for_the_rest = 1.5e9; /* the bandwidth's arrays and the program */
    size_t held = evs_dtype_size(f->weights.dtype) + evs_dtype_size(f->grads.dtype) +
                  evs_dtype_size(f->copies.dtype);
    int64_t more =
        (step_most_stored_bytes(f->rule, f->format) - (int64_t)held) * f->model.parameters;
    return (double)more + for_the_rest < memory_host_available();
}

static bool prepare_tensors(fixture *f) {
    evs_context *context = f->run->context;
    if (f->run->chosen.device.type == EVS_CPU && !host_has_room(f))
        return false;
    bandwidth_prepare(&f->run->probe, context); /* before the meter is read */
    return tensor_list_prepare(&f->copies, context, &f->model, f->format->copy, 1) &&
           tensor_list_prepare(&f->weights, context, &f->model, f->format->weight, 2) &&
           tensor_list_prepare(&f->grads, context, &f->model, f->format->grad, 3);
}

static evs_tensor state_of(const fixture *f, int64_t param, const char *name) {
    evs_tensor state;
    require(evs_optimizer_get_state(f->optimizer, param, name, &state));
    return state;
}

static bool create_optimizer(fixture *f) {
    for (int i = 0; i < f->model.tensors; i++) {
        evs_param *param = &f->params[i];
        *param = (evs_param)EVS_PARAM_INIT;
        param->weight = f->weights.tensors[i];
        param->weight_format = f->format->weights;
        param->moment_format = f->format->moments;
        param->half_copy = f->format->copy ? &f->copies.tensors[i] : NULL;
    }
    evs_group group = EVS_GROUP_INIT(f->rule->rule);
    group.amsgrad = f->rule->amsgrad;
    if (f->rule->rule == EVS_SGD)
        group.momentum = f->rule->momentum;
    if (f->rule->rule == EVS_PRODIGY)
        group.growth_rate = 1; /* or d would grow without end */
    group.ema_decay = f->rule->ema_decay;
    group.lr.value = 1e-5; /* the weights stay random over many steps with one gradient */
    group.weight_decay = 0.01;
    evs_loss_scale loss_scale = EVS_LOSS_SCALE_INIT;
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.groups = &group;
    options.num_groups = 1;
    options.params = f->params;
    options.num_params = f->model.tensors;
    options.loss_scale = f->format->loss_scale ? &loss_scale : NULL;
    if (!fits(evs_optimizer_create(f->run->context, &options, &f->optimizer)))
        return false;

    f->state_bytes = step_state_bytes(f->optimizer, f->model.tensors);
    for (int i = 0; i < f->model.tensors; i++) {
        evs_tensor count = state_of(f, i, "step");
        require(evs_fill(f->run->context, &count, STEPS_ALREADY_DONE));
    }
    return true;
}

/* A CPU may be limited by arithmetic, so there a smaller format isn't always a faster one. */
static void compare_with_f32(fixture *f, bool clip, result *row) {
    if (f->format == step_formats && f->rule == step_rules) {
        f->f32_seconds[clip] = row->timed.single;
    } else if (f->run->chosen.device.type == EVS_CPU && f->f32_seconds[clip] > 0) {
        row->baseline = clip ? "adamw/f32/clip" : "adamw/f32";
        row->baseline_seconds = f->f32_seconds[clip];
    }
}

static void time_row(fixture *f, bool clip, result *row) {
    f->options = (evs_step_options)EVS_STEP_OPTIONS_INIT;
    f->options.max_grad_norm = clip ? 1 : INFINITY; /* every workload's norm is larger */
    row->timed = time_job(f->run, (job){bind_and_step, f}, READS_AND_WRITES);
    row->bytes = step_moved_bytes(f->format, f->model.parameters, f->state_bytes, clip) +
                 step_reduced_bytes(f->rule, f->format, f->optimizer, f->model.tensors);
    compare_with_f32(f, clip, row);

    /* A skipped step moves almost nothing, and would look wonderful. */
    int64_t skipped = 0;
    evs_tensor counter = state_of(f, EVS_WHOLE_OPTIMIZER, "skipped_steps");
    require(evs_download(f->run->context, &skipped, counter.data, sizeof skipped));
    if (skipped)
        errx(EXIT_FAILURE, "%s %s skipped %" PRId64 " steps", row->workload, row->row, skipped);
}

/* Fills in the rows that have a name: [0] without clip, [1] with. False if memory ran out. */
static bool measure_case(fixture *f, result rows[2]) {
    memory_meter *meter = &f->run->meter;
    if (!prepare_tensors(f))
        return false;
    int64_t allocated_before = meter->allocated;
    if (!create_optimizer(f))
        return false;
    for (int clip = 0; clip < 2; clip++)
        if (rows[clip].row)
            time_row(f, clip, &rows[clip]);

    int64_t weights = (int64_t)evs_dtype_size(f->format->weight) * f->model.parameters;
    int64_t heap = memory_meter_destroy_optimizer(meter, f->optimizer);
    rows[0].extra_bytes = rows[1].extra_bytes =
        meter->allocated - allocated_before - f->state_bytes + heap;
    rows[0].extra_bound = rows[1].extra_bound = weights / 1000 + INT64_C(1024) * f->model.tensors;
    return true;
}

static void run_case(fixture *f) {
    char names[2][64];
    result rows[2] = {{.workload = f->model.name}, {.workload = f->model.name}};
    for (int clip = 0; clip < (f->format->rows == ADAMW_ALONE ? 1 : 2); clip++) {
        snprintf(names[clip], sizeof names[clip], "%s/%s%s", f->rule->name, f->format->name,
                 clip ? "/clip" : "");
        if (bench_wants(f->run, f->model.name, names[clip]))
            rows[clip].row = names[clip];
    }
    if (!rows[0].row && !rows[1].row)
        return;
    if (!measure_case(f, rows))
        rows[0].skipped = rows[1].skipped = "not enough memory";
    for (int clip = 0; clip < 2; clip++)
        if (rows[clip].row)
            report_row(f->run, &rows[clip]);
}

void suite_step(bench *run) {
    static fixture f; /* too large for the stack */
    f.run = run;
    for (int i = 0; i < WORKLOADS; i++) {
        f.model = workload_get(i);
        f.f32_seconds[0] = f.f32_seconds[1] = 0;
        for (f.format = step_formats; f.format->name; f.format++)
            for (f.rule = step_rules; f.rule->name; f.rule++)
                if (f.format->rows == EVERY_RULE_AND_CLIP || f.rule == step_rules)
                    run_case(&f);
        release_tensors(&f);
    }
}
