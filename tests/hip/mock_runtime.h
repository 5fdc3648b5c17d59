/* What the mocks have seen. */
#ifndef EVS_TESTS_HIP_MOCK_RUNTIME_H
#define EVS_TESTS_HIP_MOCK_RUNTIME_H

#include <stdint.h>

extern int64_t mock_launches;
extern void *mock_stream;    /* of the last launch or product */
extern int64_t mock_task[2]; /* the first bytes of the last launch's argument */

#endif
