/* Ten times the tensors, or tensors ten times as large, against ten times the time of the usual
 * list. Even that list outgrows a processor's caches, so that both meet the same memory. And a step
 * in buckets, against the whole one, and the cost of rebinding every tensor. */
#include "clock.h"
#include "report.h"
#include "require.h"

enum { TENSORS = 1000, ELEMENTS = 8192, CALLS = 5, BUCKETS = 50, BUCKET_SIZE = 10 };

typedef enum phase { CREATE, STEP } phase;

typedef struct list {
    evs_context *context;
    evs_optimizer_options options;
    evs_tensor weights, grads; /* a row for each tensor */
    evs_optimizer *optimizer;
    evs_tensor places; /* twice a row for each tensor's weight and moments */
    bool flipped;
} list;

static evs_tensor row_of(evs_tensor all, int64_t row) {
    return evs_tensor_view(all.device, (float *)all.data + row * all.shape[1], EVS_F32, 1,
                           &all.shape[1]);
}

static evs_step_options bind_grads(const list *l) {
    for (int64_t i = 0; i < l->options.num_params; i++) {
        evs_tensor grad = row_of(l->grads, i);
        require(evs_optimizer_set_grad(l->optimizer, i, &grad));
    }
    evs_step_options options = EVS_STEP_OPTIONS_INIT;
    options.max_grad_norm = 1;
    return options;
}

static void step(void *argument) {
    const list *l = argument;
    const evs_step_options options = bind_grads(l);
    require(evs_optimizer_step(l->optimizer, &options));
}

static void each_bucket(const list *l,
                        evs_status (*call)(evs_optimizer *, const int64_t *, int64_t)) {
    int64_t bucket[BUCKET_SIZE];
    for (int64_t first = 0; first < l->options.num_params; first += BUCKET_SIZE) {
        for (int i = 0; i < BUCKET_SIZE; i++)
            bucket[i] = first + i;
        require(call(l->optimizer, bucket, BUCKET_SIZE));
    }
}

static void step_in_buckets(void *argument) {
    const list *l = argument;
    const evs_step_options options = bind_grads(l);
    require(evs_step_begin(l->optimizer, &options));
    each_bucket(l, evs_step_measure);
    require(evs_step_fold(l->optimizer));
    require(evs_step_decide(l->optimizer));
    each_bucket(l, evs_step_apply);
    require(evs_step_end(l->optimizer));
}

/* With the first step, which builds the tables. */
static void create(void *argument) {
    list *l = argument;
    require(evs_optimizer_create(l->context, &l->options, &l->optimizer));
    step(l);
}

static evs_tensor random_rows(evs_context *context, int64_t rows, int64_t elements) {
    evs_tensor all;
    require(evs_tensor_alloc(context, EVS_F32, 2, (int64_t[]){rows, elements}, &all));
    require(evs_uniform(context, &all, -1, 1, 1, 0));
    return all;
}

static list new_list(bench *run, int64_t tensors, int64_t elements) {
    static const evs_group ADAMW = EVS_GROUP_INIT(EVS_ADAMW);
    list l = {.context = run->context,
              .options = EVS_OPTIMIZER_OPTIONS_INIT,
              .weights = random_rows(run->context, tensors, elements),
              .grads = random_rows(run->context, tensors, elements)};
    evs_param *params = calloc((size_t)tensors, sizeof *params);
    if (!params)
        errx(EXIT_FAILURE, "out of host memory");
    for (int64_t i = 0; i < tensors; i++) {
        params[i] = (evs_param)EVS_PARAM_INIT;
        params[i].weight = row_of(l.weights, i);
    }
    l.options.groups = &ADAMW;
    l.options.num_groups = 1;
    l.options.params = params;
    l.options.num_params = tensors;
    create(&l);
    return l;
}

static void free_list(const list *l) {
    evs_optimizer_destroy(l->optimizer);
    evs_free(l->context, l->weights.data);
    evs_free(l->context, l->grads.data);
    free((void *)l->options.params);
}

static double seconds_for(bench *run, phase timed, int64_t tensors, int64_t elements) {
    list l = new_list(run, tensors, elements);
    double seconds[CALLS];
    for (int i = 0; i < CALLS; i++) {
        if (timed == CREATE)
            evs_optimizer_destroy(l.optimizer);
        require(evs_synchronize(run->context));
        seconds[i] = time_calls(run, (job){timed == CREATE ? create : step, &l}, 1);
    }
    free_list(&l);
    return median(seconds, CALLS);
}

static void report_against_step(bench *run, result row, job ours, list *stepped) {
    timing timed[2];
    time_rivals(run, (job[]){ours, {step, stepped}}, timed);
    row.timed = timed[0];
    row.baseline_seconds = timed[1].single;
    report_row(run, &row);
}

static void time_buckets(bench *run, const char *name, int64_t elements) {
    result row = {.workload = "scaling", .row = name, .baseline = "the whole step"};
    if (!bench_wants(run, row.workload, row.row))
        return;
    list l = new_list(run, (int64_t)BUCKETS * BUCKET_SIZE, elements);
    report_against_step(run, row, (job){step_in_buckets, &l}, &l);
    free_list(&l);
}

static void rebind(void *argument) {
    list *l = argument;
    const int64_t count = l->options.num_params, length = l->places.shape[1];
    l->flipped = !l->flipped;
    for (int64_t i = 0; i < count; i++) {
        float *first = (float *)l->places.data + (i * 397 % count * 2 + l->flipped) * 3 * length;
        const evs_address moved[] = {{"weight", first, false},
                                     {"exp_avg", first + length, false},
                                     {"exp_avg_sq", first + 2 * length, false}};
        require(evs_optimizer_rebind(l->optimizer, i, moved, 3));
    }
}

static void rebind_and_step(void *l) {
    rebind(l);
    step(l);
}

/* With a thousand parameters, its ms are microseconds for each. */
static void time_rebinding(bench *run, const char *name, void (*call)(void *)) {
    enum { FEW = 16 };
    result row = {.workload = "scaling", .row = name, .baseline = "a step alone"};
    if (!bench_wants(run, row.workload, row.row))
        return;
    list l = new_list(run, TENSORS, FEW), still = new_list(run, TENSORS, FEW);
    l.places = random_rows(run->context, (int64_t)6 * TENSORS, FEW);
    require(evs_fill(run->context, &l.places, 1));
    report_against_step(run, row, (job){call, &l}, &still);
    free_list(&l);
    free_list(&still);
    evs_free(run->context, l.places.data);
}

void suite_scaling(bench *run) {
    static const struct {
        const char *name;
        phase timed;
        int64_t more, larger;
    } rows[] = {{"create/10x-tensors", CREATE, 10, 1},
                {"create/10x-size", CREATE, 1, 10},
                {"step/10x-tensors", STEP, 10, 1},
                {"step/10x-size", STEP, 1, 10}};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        result row = {.workload = "scaling", .row = rows[i].name, .baseline = "10 x usual"};
        if (!bench_wants(run, row.workload, row.row))
            continue;
        row.baseline_seconds = 10 * seconds_for(run, rows[i].timed, TENSORS, ELEMENTS);
        row.timed.single =
            seconds_for(run, rows[i].timed, rows[i].more * TENSORS, rows[i].larger * ELEMENTS);
        row.timed.single_calls = CALLS;
        report_row(run, &row);
    }
    time_buckets(run, "50-buckets/1K", 1 << 10);
    time_buckets(run, "50-buckets/4K", 1 << 12);
    time_buckets(run, "50-buckets/16K", 1 << 14);
    time_buckets(run, "50-buckets/256K", 1 << 18);
    time_rebinding(run, "rebind-1000/alone", rebind);
    time_rebinding(run, "rebind-1000/and-step", rebind_and_step);
}
