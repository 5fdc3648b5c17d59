/* Checks of 8-bit codes, their scales, and other state that doesn't have its weight's shape. */
#ifndef EVS_CORE_STORED_H
#define EVS_CORE_STORED_H

#include <inttypes.h>

#include "base/error.h"
#include "core/order.h"
#include "core/tensor.h"

#define EVS_CODES (EVS_ONLY(EVS_I8) | EVS_ONLY(EVS_U8))

/* convert.c: weight += share (toward - weight), rounded to nearest. */
evs_status evs_blend(evs_context *context, const evs_storage *weight, const evs_tensor *toward,
                     double share);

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

/* So many numbers in a row, in any shape. */
static inline evs_status evs_check_flat(evs_device device, const evs_tensor *tensor,
                                        evs_dtype dtype, int64_t count) {
    EVS_TRY(evs_check_tensor(device, tensor, EVS_ONLY(dtype)));
    EVS_REQUIRE(evs_count(tensor) == count, "shape is %s, but it must hold %" PRId64 " numbers",
                evs_format_shape(tensor->ndim, tensor->shape).text, count);
    EVS_REQUIRE(evs_is_dense(tensor, evs_row_major_order(tensor->ndim)),
                "has the strides %s, but must be contiguous",
                evs_format_shape(tensor->ndim, tensor->strides).text);
    return EVS_OK;
}

static inline evs_status evs_check_scales(evs_device device, const evs_tensor *scales,
                                          evs_dtypes allowed, int64_t codes) {
    EVS_TRY(evs_check_tensor(device, scales, allowed));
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
