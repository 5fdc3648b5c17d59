/* The primitives on a caller's stream and in CUDA graphs. */
#include "report.h"
#include "support/streams.h"

#include <math.h>

/* Per-tensor norms, and then their total, into one tensor on the device. */
static evs_status queue_norms(const evs_tensor *list, int64_t count, evs_tensor results) {
    evs_norm_outputs outputs = EVS_NORM_OUTPUTS_INIT;
    outputs.on_device = true;
    outputs.per_tensor = results.data;
    outputs.norm = (double *)results.data + count;
    return evs_norm(test_context(), list, count, &outputs);
}

static evs_tensor *new_rows(evs_tensor matrix) {
    evs_tensor *rows = scratch_array(evs_tensor, matrix.shape[0]);
    for (int64_t i = 0; i < matrix.shape[0]; i++)
        rows[i] = slice(matrix, i * matrix.shape[1], matrix.shape[1]);
    return rows;
}

/* Between the replays, other calls use the context's scratch memory, and outgrow it. */
TEST_ON(GPUS, a_captured_norm_follows_its_data_between_other_calls) {
    cudaStream_t stream = enter_side_stream();
    const dims shapes[] = {DIMS(2, 3 * TILE + 1), DIMS(700, 5)};
    for (int s = 0; s < COUNT_OF(shapes); s++) {
        const int64_t count = shapes[s].of[0];
        evs_tensor matrix = new_tensor(s ? EVS_F64 : EVS_F32, shapes[s]);
        const evs_tensor *rows = new_rows(matrix);
        evs_tensor replayed = new_tensor(EVS_F64, DIMS(count + 1));
        evs_tensor plain = new_clone(replayed);
        assert_ok(queue_norms(rows, count, replayed));
        begin_capture(stream);
        cudaGraphExec_t graph = end_capture(stream, queue_norms(rows, count, replayed));
        for (int replay = 1; replay <= 3; replay++) {
            name_case("%lld tensors, replay %d", (long long)count, replay);
            write_random(matrix, (uint64_t)replay, replay);
            assert_ok(queue_norms(rows, count, plain));
            const int64_t others = count * replay * 10;
            evs_tensor ones = new_filled(EVS_F32, DIMS(others, 1), 1);
            assert_exactly(norm_of(new_rows(ones), others), sqrt((double)others));
            assert_true(report_of(ones, ones, tolerances(0, 0)).ok);
            assert_cuda(cudaGraphLaunch(graph, stream));
            assert_holds(replayed, plain);
        }
    }
}

/* Each link reads what an earlier one wrote. */
typedef struct chain {
    evs_tensor a, b, c, norms;
} chain;

static chain new_chain(void) {
    evs_tensor a = new_tensor(EVS_F32, DIMS(32, 32));
    return (chain){a, new_clone(a), new_clone(a), new_tensor(EVS_F64, DIMS(2))};
}

static evs_status queue_chain(const chain *x, uint64_t seed) {
    evs_matmul_options adding = EVS_MATMUL_OPTIONS_INIT;
    adding.beta = 1;
    evs_status status = evs_uniform(test_context(), &x->a, 0, 1, seed, 0);
    status = status ? status : evs_normal(test_context(), &x->b, 0, 1, seed, 0);
    status = status ? status : evs_fill(test_context(), &x->c, 3);
    status = status ? status : evs_matmul(test_context(), &x->a, &x->b, &x->c, &adding);
    return status ? status : queue_norms(&x->c, 1, x->norms);
}

static void assert_ran_with_seed(const chain *x, uint64_t seed) {
    chain twin = new_chain();
    assert_ok(queue_chain(&twin, seed));
    assert_holds(x->c, twin.c);
    assert_holds(x->norms, twin.norms);
}

TEST_ON(GPUS, calls_queue_on_the_stream_without_waiting) {
    cudaStream_t stream = enter_side_stream();
    chain x = new_chain();
    assert_ok(queue_chain(&x, 1));
    close_gate(stream);
    /* These would wipe out whatever had run ahead on another stream. */
    const evs_tensor written[] = {x.a, x.b, x.c, x.norms};
    for (int i = 0; i < COUNT_OF(written); i++)
        assert_cuda(cudaMemsetAsync(written[i].data, 0, 2 * sizeof(double), stream));
    assert_ok(queue_chain(&x, 2));
    open_gate();
    assert_ran_with_seed(&x, 2);
    assert_host_never_waited();
}

TEST_ON(GPUS, a_chain_of_primitives_can_be_captured) {
    cudaStream_t stream = enter_side_stream();
    chain x = new_chain();
    assert_ok(queue_chain(&x, 1));
    begin_capture(stream);
    cudaGraphExec_t graph = end_capture(stream, queue_chain(&x, 2));
    assert_ran_with_seed(&x, 1);
    assert_cuda(cudaGraphLaunch(graph, stream));
    assert_ran_with_seed(&x, 2);
}

TEST_ON(GPUS, calls_that_wait_are_refused_without_spoiling_a_capture) {
    cudaStream_t stream = enter_side_stream();
    evs_tensor x = new_filled(EVS_F32, DIMS(4), 1);
    double norm = norm_of(&x, 1);
    evs_norm_outputs on_host = EVS_NORM_OUTPUTS_INIT;
    on_host.norm = &norm;
    evs_compare_report report = EVS_COMPARE_REPORT_INIT;
    begin_capture(stream);
    evs_status norm_status = evs_norm(test_context(), &x, 1, &on_host);
    evs_status compare_status = evs_compare(test_context(), &x, &x, NULL, &report);
    cudaGraphExec_t graph = end_capture(stream, evs_fill(test_context(), &x, 2));
    assert_int_equal(norm_status, EVS_INVALID_ARGUMENT);
    assert_refused(compare_status, "context", "graph");
    assert_cuda(cudaGraphLaunch(graph, stream));
    assert_all(x, 2);
}
