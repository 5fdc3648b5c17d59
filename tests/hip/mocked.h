/* The checks that run on the mocks, and their assertions. */
#ifndef EVS_TESTS_HIP_MOCKED_H
#define EVS_TESTS_HIP_MOCKED_H

#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "evenstep.h"

#define EXPECT(condition)                                                                          \
    ((condition) ? (void)0                                                                         \
                 : errx(EXIT_FAILURE, "%s:%d: expected %s. Last error: %s", __FILE__, __LINE__,    \
                        #condition, evs_last_error()))

#define EXPECT_OK(call) EXPECT((call) == EVS_OK)
#define EXPECT_ERROR(call, status, text)                                                           \
    EXPECT((call) == (status) && strstr(evs_last_error(), text))

static const evs_device GPU = {EVS_HIP, 0};

void check_blas_loader(evs_context *context);
void check_launch_limit(evs_context *context);

#endif
