/* Which formats a parameter gets, and the state that follows from them. */
#include <inttypes.h>

#include "core/optimizer/optimizer.h"
#include "math/rules/list.h"

static const char *const WEIGHT_FORMATS[] = {"auto",       "nearest", "master",
                                             "stochastic", "split8",  "split16"};

static evs_status choose_weights(evs_param_record *record, evs_dtype dtype,
                                 evs_weight_format asked) {
    EVS_REQUIRE((unsigned)asked <= EVS_WEIGHTS_SPLIT16, "%d is an unknown format", (int)asked);
    const evs_weight_format last = dtype == EVS_BF16  ? EVS_WEIGHTS_SPLIT16
                                   : dtype == EVS_F16 ? EVS_WEIGHTS_MASTER
                                                      : EVS_WEIGHTS_NEAREST;
    EVS_REQUIRE(asked <= last, "%s is not for an %s weight, which takes %s or auto",
                WEIGHT_FORMATS[asked], evs_dtype_name(dtype),
                dtype == EVS_F16 ? "master, nearest" : "nearest");
    const evs_weight_format usual = dtype == EVS_BF16 ? EVS_WEIGHTS_STOCHASTIC : last;
    record->weights = asked == EVS_WEIGHTS_AUTO ? usual : asked;
    return EVS_OK;
}

static int64_t own_row_length(const evs_param_record *record) {
    int64_t length = 1;
    for (int32_t i = 0; i < record->ndim - 1; i++)
        length *= record->shape[record->order.dims[i]];
    return length;
}

static evs_status choose_moments(evs_param_record *record, const evs_param *param) {
    const evs_moment_format asked = param->moment_format;
    EVS_REQUIRE((unsigned)asked <= EVS_MOMENTS_INT8, "%d is an unknown format", (int)asked);
    EVS_REQUIRE(asked <= EVS_MOMENTS_F32 || param->weight.dtype != EVS_F64,
                "%s is not for an f64 weight, which takes f32 (stored as f64) or auto",
                asked == EVS_MOMENTS_BF16 ? "bf16" : "int8");
    const bool exact = param->weight.dtype != EVS_BF16 || record->weights == EVS_WEIGHTS_MASTER ||
                       record->weights == EVS_WEIGHTS_SPLIT16;
    record->moments = asked != EVS_MOMENTS_AUTO ? asked
                      : exact                   ? EVS_MOMENTS_F32
                                                : EVS_MOMENTS_BF16;
    if (asked != EVS_MOMENTS_INT8)
        return EVS_OK;
    if ((param->row_length ? param->row_length : own_row_length(record)) % EVS_INT8_GROUP_SIZE) {
        record->moments = EVS_MOMENTS_BF16;
        return EVS_OK;
    }
    EVS_REQUIRE(record->count == 0 || (record->count | record->offset) % EVS_INT8_GROUP_SIZE == 0,
                "int8 needs whole groups of %d, but this shard has %" PRId64
                " elements from offset %" PRId64 "; cut it elsewhere, or take bf16",
                EVS_INT8_GROUP_SIZE, record->count, record->offset);
    return EVS_OK;
}

/* All state counts as owned until it is lent. */
static void declare(evs_param_record *record, int slot, evs_dtype dtype) {
    record->dtypes[slot] = (uint8_t)dtype;
    record->owned |= 1U << slot;
}

static void declare_state(evs_param_record *record, const evs_group *group) {
    const evs_dtype full = record->dtypes[EVS_SLOT_WEIGHT] == EVS_F64 ? EVS_F64 : EVS_F32;
    declare(record, EVS_SLOT_STEP, EVS_I64);
    for (int i = 0; i < count_moments(group); i++) {
        if (record->moments == EVS_MOMENTS_INT8) {
            declare(record, EVS_SLOT_MOMENT + i, code_dtype(i));
            declare(record, EVS_SLOT_SCALES + i, EVS_I16);
        } else {
            declare(record, EVS_SLOT_MOMENT + i,
                    record->moments == EVS_MOMENTS_BF16 ? EVS_BF16 : full);
        }
    }
    if (record->weights == EVS_WEIGHTS_MASTER)
        declare(record, EVS_SLOT_EXTRA, EVS_F32);
    if (record->weights == EVS_WEIGHTS_SPLIT8 || record->weights == EVS_WEIGHTS_SPLIT16)
        declare(record, EVS_SLOT_EXTRA, record->weights == EVS_WEIGHTS_SPLIT8 ? EVS_I8 : EVS_I16);
}

evs_status evs_choose_formats(evs_param_record *record, const evs_param *param,
                              const evs_group *group) {
    EVS_TRY_AT(choose_weights(record, param->weight.dtype, param->weight_format),
               "weight_format: ");
    EVS_TRY_AT(choose_moments(record, param), "moment_format: ");
    if (count_moments(group) == 0 && record->weights == EVS_WEIGHTS_NEAREST)
        record->moments = EVS_NO_MOMENTS;
    declare_state(record, group);
    return EVS_OK;
}
