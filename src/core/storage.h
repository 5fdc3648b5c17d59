/* Checks of 8-bit codes and their scales. */
#ifndef EVS_CORE_STORED_H
#define EVS_CORE_STORED_H

#include <inttypes.h>

#include "base/error.h"
#include "core/order.h"
#include "core/tensor.h"

#define EVS_CODES (EVS_ONLY(EVS_I8) | EVS_ONLY(EVS_U8))

/* Their own layout must tell the groups, for whoever reads them later. */
static inline evs_status evs_check_codes(const evs_tensor *codes, evs_order order) {
    EVS_REQUIRE(evs_is_dense(codes, order),
                "has the strides %s, but codes must be dense, in the weight's memory order",
                evs_format_shape(codes->ndim, codes->strides).text);
    EVS_REQUIRE(evs_count(codes) % EVS_INT8_GROUP_SIZE == 0,
                "holds %" PRId64 " codes, but they must be whole groups of %d", evs_count(codes),
                EVS_INT8_GROUP_SIZE);
    return EVS_OK;
}

static inline evs_status evs_check_scales(evs_device device, const evs_tensor *scales,
                                          int64_t codes) {
    EVS_TRY(evs_check_tensor(device, scales, EVS_ONLY(EVS_I16)));
    EVS_REQUIRE(evs_count(scales) == codes / EVS_INT8_GROUP_SIZE,
                "shape is %s, but %" PRId64 " codes have %" PRId64 " scales",
                evs_format_shape(scales->ndim, scales->shape).text, codes,
                codes / EVS_INT8_GROUP_SIZE);
    EVS_REQUIRE(evs_is_dense(scales, evs_row_major_order(scales->ndim)),
                "has the strides %s, but scales must be contiguous",
                evs_format_shape(scales->ndim, scales->strides).text);
    return EVS_OK;
}

#endif
