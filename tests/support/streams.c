#include "streams.h"

#include "harness.h"

#include <stdatomic.h>
#include <time.h>

void check_cuda(location where, cudaError_t error) {
    if (error != cudaSuccess)
        fail_at(where, "CUDA: %s", cudaGetErrorString(error));
}

static void leave_stream(void *stream) {
    assert_cuda(cudaStreamSynchronize(stream));
    assert_ok(evs_context_set_stream(test_context(), NULL));
    assert_cuda(cudaStreamDestroy(stream));
}

cudaStream_t enter_side_stream(void) {
    cudaStream_t stream = NULL;
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    assert_ok(evs_synchronize(test_context()));
    assert_ok(evs_context_set_stream(test_context(), stream));
    defer(leave_stream, stream);
    return stream;
}

static atomic_bool gate_is_open;
static atomic_bool gate_gave_up;

static void sleep_milliseconds(long milliseconds) {
    (void)nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL);
}

static void CUDART_CB wait_at_gate(void *unused) {
    (void)unused;
    int patience = is_quick_run() ? 50 : 2000;
    while (!gate_is_open && patience-- > 0)
        sleep_milliseconds(1);
    gate_gave_up = !gate_is_open;
}

void close_gate(cudaStream_t stream) {
    gate_is_open = false;
    assert_cuda(cudaLaunchHostFunc(stream, wait_at_gate, NULL));
}

void open_gate(void) {
    sleep_milliseconds(20); /* time for work that went to the wrong stream to run too early */
    gate_is_open = true;
}

/* A sanitizer, which is what quick runs are for, makes launches wait. */
void assert_host_never_waited(void) {
    expect(is_quick_run() || !gate_gave_up, "the host waited for the GPU");
}

static void destroy_graph(void *executable) {
    assert_cuda(cudaGraphExecDestroy(executable));
}

void begin_capture(cudaStream_t stream) {
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

cudaGraphExec_t end_capture(cudaStream_t stream, evs_status status) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    cudaError_t error = cudaStreamEndCapture(stream, &graph);
    assert_ok(status);
    assert_cuda(error);
    assert_cuda(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    defer(destroy_graph, executable);
    assert_cuda(cudaGraphDestroy(graph));
    return executable;
}
