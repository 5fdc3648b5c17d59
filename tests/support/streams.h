/* CUDA streams and graphs, through the runtime as a caller would use it. */
#ifndef TESTS_STREAMS_H
#define TESTS_STREAMS_H

#include "check.h"

#include <cuda_runtime_api.h>

#define assert_cuda(call) check_cuda(HERE, call)

void check_cuda(location where, cudaError_t error);

/* Moves the test's context to a stream that the default stream does not wait for. */
cudaStream_t enter_side_stream(void);

/* A gate holds a stream back until the test opens it, or until it tires of a host that waits. */
void close_gate(cudaStream_t stream);
void open_gate(void);
void assert_host_never_waited(void); /* once the stream has passed the gate */

/* `status` is that of the captured calls: it is asserted only once the capture has ended. */
void begin_capture(cudaStream_t stream);
cudaGraphExec_t end_capture(cudaStream_t stream, evs_status status);

#endif
