/* The operations around the step, beside the limit, PyTorch and a direct call of the BLAS. */
#include "direct_blas.h"
#include "memory.h"
#include "pytorch.h"
#include "require.h"

enum { EXTRA_BYTES_BOUND = 16 * 1000 * 1000 };

static const char workload_name[] = "primitives", no_memory[] = "not enough memory";

typedef struct fixture {
    bench *run;
    const primitive_case *chosen;
    operands ours, widened;
    const operands *direct; /* what the BLAS multiplies: `ours`, or else `widened` */
    direct_blas blas;
    char direct_name[96];
} fixture;

static void call_evenstep(void *argument) {
    fixture *f = argument;
    f->chosen->call(f->run->context, &f->ours);
}

static void call_blas(void *argument) {
    const fixture *f = argument;
    const evs_tensor *matrices = f->direct->tensors;
    direct_blas_multiply(&f->blas, &matrices[0], &matrices[1], &matrices[2]);
}

static bool create(fixture *f, operands *made, evs_dtype dtype) {
    return operands_create(made, f->run->context, f->run->chosen.device, f->chosen, dtype);
}

static void time_against_limit(fixture *f, result *row) {
    row->timed = time_job(f->run, (job){call_evenstep, f}, f->chosen->kind);
    row->bytes = f->chosen->tensors * f->ours.tensors[0].shape[0] *
                 (int64_t)evs_dtype_size(f->chosen->dtype);
}

static void time_against_blas(fixture *f, result *row) {
    /* A CBLAS has no bf16 product, so its f32 one is the nearest rival. */
    const evs_dtype dtype = f->run->chosen.device.type == EVS_CPU ? EVS_F32 : f->chosen->dtype;
    f->direct = dtype == f->chosen->dtype ? &f->ours : &f->widened;
    if (f->direct == &f->widened && !create(f, &f->widened, dtype)) {
        row->skipped = no_memory;
        return;
    }
    if (!direct_blas_open(&f->blas, f->run)) {
        row->skipped = "no BLAS";
        return;
    }
    timing timed[2];
    time_rivals(f->run, (job[]){{call_evenstep, f}, {call_blas, f}}, timed);
    direct_blas_close(&f->blas);

    const int64_t side = f->ours.tensors[0].shape[0];
    snprintf(f->direct_name, sizeof f->direct_name, "%s, direct %s", f->blas.name,
             evs_dtype_name(dtype));
    row->flops = 2 * side * side * side;
    row->timed = timed[0];
    row->peers[1] = (peer){.name = f->direct_name, .timed = timed[1]};
}

static void run_case(bench *run, const primitive_case *chosen, peer pytorch) {
    fixture f = {.run = run, .chosen = chosen};
    result row = {.workload = workload_name,
                  .row = chosen->name,
                  .extra_bound = EXTRA_BYTES_BOUND,
                  .peers = {pytorch}};
    if (!create(&f, &f.ours, chosen->dtype))
        row.skipped = no_memory;
    else if (chosen->kind == COMPUTE_BOUND)
        time_against_blas(&f, &row);
    else
        time_against_limit(&f, &row);
    /* In a new context, since this one keeps the scratch memory of earlier rows. */
    if (!row.skipped)
        row.extra_bytes = memory_of_one_use(run->options, chosen->call, &f.ours);
    report_row(run, &row);
    operands_release(&f.ours, run->context);
    operands_release(&f.widened, run->context);
}

void suite_primitives(bench *run) {
    bool wanted[PRIMITIVE_CASES], any = false;
    for (int i = 0; i < PRIMITIVE_CASES; i++) {
        wanted[i] = bench_wants(run, workload_name, primitive_cases[i].name);
        any |= wanted[i];
    }
    if (!any)
        return;
    pytorch_times pytorch;
    pytorch_time(&pytorch, run, wanted);
    for (int i = 0; i < PRIMITIVE_CASES; i++)
        if (wanted[i])
            run_case(run, &primitive_cases[i], pytorch.peers[i]);
}
