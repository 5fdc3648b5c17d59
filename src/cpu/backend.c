/* The CPU's table: each task goes to the chosen instruction set's loop, over the threads. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/error.h"
#include "cpu/cpu.h"

static evs_status count_devices(int32_t *count) {
    *count = 1;
    return EVS_OK;
}

static evs_status open_cpu(evs_context *context, const evs_context_options *options) {
    const evs_isa *isa = NULL;
    EVS_TRY(evs_choose_isa(options->isa, &isa));
    evs_cpu *cpu = NULL;
    EVS_HOST_ALLOC(cpu, 1);
    cpu->isa = isa;
    cpu->threads = options->threads;
    context->state = cpu;
    evs_processor_name(context->name, sizeof context->name);
    snprintf(context->isa, sizeof context->isa, "%s", isa->name);
    return EVS_OK;
}

static void close_cpu(evs_context *context) {
    free(context->state);
}

static void *allocate(evs_context *context, size_t bytes) {
    (void)context;
    char *memory = aligned_alloc(64, (bytes + 63) / 64 * 64);
#ifdef MADV_HUGEPAGE
    /* Streaming through small pages is bound by the TLB, above all in a virtual machine. */
    const size_t huge = (size_t)2 << 20;
    const size_t head = (0 - (uintptr_t)memory) % huge;
    if (memory && bytes >= head + huge)
        madvise(memory + head, (bytes - head) / huge * huge, MADV_HUGEPAGE);
#endif
    return memory;
}

static void release(evs_context *context, void *memory) {
    (void)context;
    free(memory);
}

static evs_status copy(evs_context *context, void *to, const void *from, size_t bytes) {
    (void)context;
    memcpy(to, from, bytes);
    return EVS_OK;
}

static evs_status synchronize(evs_context *context) {
    (void)context;
    return EVS_OK;
}

static bool capturing(evs_context *context) {
    (void)context;
    return false;
}

static const evs_isa *isa_of(const evs_context *context) {
    return ((const evs_cpu *)context->state)->isa;
}

static evs_status run_once(evs_context *context, evs_tile_fn *run, const void *task) {
    evs_cpu_run(context, run, task, 1, 0);
    return EVS_OK;
}

static evs_status run_elements(evs_context *context, evs_tile_fn *run, const void *task,
                               int64_t count) {
    evs_cpu_run(context, run, task, divide_up(count, EVS_CPU_TILE), count);
    return EVS_OK;
}

static evs_status add(evs_context *context, const evs_add_task *task) {
    const evs_isa *isa = isa_of(context);
    return run_elements(context, task->f64 ? isa->f64->add : isa->f32->add, task,
                        task->to.count - task->begin);
}

static evs_status sum(evs_context *context, const evs_sum_task *task) {
    evs_cpu_run(context, isa_of(context)->f64->sum_pair, task, (task->tiles.total + 1) / 2,
                task->elements);
    return EVS_OK;
}

static evs_status fold(evs_context *context, const evs_fold_task *task) {
    return run_once(context, isa_of(context)->f64->fold, task);
}

static evs_status prepare(evs_context *context, const evs_prepare_task *task) {
    return run_once(context, isa_of(context)->f64->prepare, task);
}

static int64_t update_tile(evs_variant variant, int64_t elements) {
    (void)variant;
    (void)elements;
    return EVS_CPU_TILE;
}

static evs_status update(evs_context *context, const evs_update_task *task) {
    const evs_isa *isa = isa_of(context);
    evs_cpu_run(context,
                task->variant >= EVS_VARIANT_DENSE_F64 ? isa->f64->update : isa->f32->update, task,
                task->tiles.total, task->elements);
    return EVS_OK;
}

static evs_status reduce(evs_context *context, const evs_update_task *task) {
    const evs_isa *isa = isa_of(context);
    evs_cpu_run(context,
                task->variant >= EVS_VARIANT_DENSE_F64 ? isa->f64->reduce : isa->f32->reduce, task,
                task->tiles.total, task->elements);
    return EVS_OK;
}

static evs_status conclude(evs_context *context, const evs_prepare_task *task) {
    evs_cpu_run(context, isa_of(context)->f64->conclude, task, task->params.total + task->decides,
                (int64_t)task->params.total * EVS_SUM_COLUMNS);
    return EVS_OK;
}

static evs_status matrix_stage(evs_context *context, const evs_matrix_task *task) {
    const evs_isa *isa = isa_of(context);
    evs_cpu_run(context, task->f64 ? isa->f64->matrix_stage : isa->f32->matrix_stage, task,
                task->tiles.total, (int64_t)task->tiles.total * EVS_CPU_TILE);
    return EVS_OK;
}

/* Between two products, our idle threads would spin on the cores that the BLAS's need. */
static evs_status rescale(evs_context *context, const evs_rescale_task *task) {
    evs_cpu_run(context, isa_of(context)->f32->rescale, task,
                task->matrices * divide_up(task->count, EVS_CPU_TILE),
                task->side ? 0 : task->matrices * task->count);
    return EVS_OK;
}

static evs_status normalise_rows(evs_context *context, const evs_rows_task *task) {
    evs_cpu_run(context, isa_of(context)->f32->normalise_rows, task, task->matrices,
                task->matrices * task->rows * task->columns);
    return EVS_OK;
}

static evs_status report(evs_context *context, const evs_report_task *task) {
    const evs_isa *isa = isa_of(context);
    evs_cpu_run(context, task->f64 ? isa->f64->report : isa->f32->report, task, task->tiling.tiles,
                task->elements);
    return EVS_OK;
}

static evs_status checksum(evs_context *context, const evs_checksum_task *task) {
    evs_cpu_run(context, isa_of(context)->f64->checksum, task, task->tiling.tiles,
                task->tiling.tiles * EVS_CHECKSUM_TILE);
    return EVS_OK;
}

static evs_status norm(evs_context *context, const evs_norm_task *task) {
    evs_cpu_run(context, isa_of(context)->f64->norm, task, 1 + task->tensors,
                task->tensors * EVS_SUM_COLUMNS);
    return EVS_OK;
}

static evs_status compare(evs_context *context, const evs_compare_task *task) {
    evs_cpu_run(context, isa_of(context)->f64->compare, task, task->tiles, task->actual.count);
    return run_once(context, isa_of(context)->f64->conclude_comparison, task);
}

static evs_status fill(evs_context *context, const evs_fill_task *task) {
    return run_elements(context, isa_of(context)->f32->fill, task, task->out.count);
}

static evs_status convert(evs_context *context, const evs_convert_task *task) {
    return run_elements(context, isa_of(context)->f32->convert, task, task->to.values.count);
}

static evs_status blend(evs_context *context, const evs_blend_task *task) {
    const evs_isa *isa = isa_of(context);
    return run_elements(context,
                        task->weight.values.dtype == EVS_F64 ? isa->f64->blend : isa->f32->blend,
                        task, task->toward.count);
}

static evs_status generate(evs_context *context, const evs_random_task *task) {
    const evs_isa *isa = isa_of(context);
    return run_elements(context, task->out.dtype == EVS_F64 ? isa->f64->random : isa->f32->random,
                        task, task->out.count);
}

const evs_backend *evs_cpu_backend(void) {
    static const evs_backend backend = {
        .count_devices = count_devices,
        .open = open_cpu,
        .close = close_cpu,
        .threads = evs_cpu_threads,
        .alloc = allocate,
        .free = release,
        .copy = copy,
        .send = copy,
        .synchronize = synchronize,
        .capturing = capturing,
        .bus = &evs_cpu_bus,
        .add = add,
        .sum = sum,
        .fold = fold,
        .prepare = prepare,
        .update_tile = update_tile,
        .most_tiles = INT32_MAX,
        .update = update,
        .reduce = reduce,
        .conclude = conclude,
        .matrix_stage = matrix_stage,
        .rescale = rescale,
        .normalise_rows = normalise_rows,
        .report = report,
        .checksum = checksum,
        .norm = norm,
        .compare = compare,
        .fill = fill,
        .convert = convert,
        .blend = blend,
        .random = generate,
        .load_blas = evs_cpu_load_blas,
        .matmul = evs_cpu_matmul,
    };
    return &backend;
}
