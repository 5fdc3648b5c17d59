/* Which formats a parameter gets, and the state that follows from them. */
#include <inttypes.h>

#include "core/optimizer/optimizer.h"
#include "math/rules.h"

static const char *const WEIGHT_FORMATS[] = {"auto",       "nearest", "master",
                                             "stochastic", "split8",  "split16"};

static evs_status choose_weights(evs_entry *entry, evs_dtype dtype, evs_weight_format asked) {
    EVS_REQUIRE((unsigned)asked <= EVS_WEIGHTS_SPLIT16, "%d is an unknown format", (int)asked);
    const evs_weight_format last = dtype == EVS_BF16  ? EVS_WEIGHTS_SPLIT16
                                   : dtype == EVS_F16 ? EVS_WEIGHTS_MASTER
                                                      : EVS_WEIGHTS_NEAREST;
    EVS_REQUIRE(asked <= last, "%s is not for an %s weight, which takes %s or auto",
                WEIGHT_FORMATS[asked], evs_dtype_name(dtype),
                dtype == EVS_F16 ? "master, nearest" : "nearest");
    const evs_weight_format usual = dtype == EVS_BF16 ? EVS_WEIGHTS_STOCHASTIC : last;
    entry->weights = asked == EVS_WEIGHTS_AUTO ? usual : asked;
    return EVS_OK;
}

static int64_t own_row_length(const evs_entry *entry) {
    int64_t length = 1;
    for (int32_t i = 0; i < entry->ndim - 1; i++)
        length *= entry->shape[entry->order.dims[i]];
    return length;
}

static evs_status choose_moments(evs_entry *entry, const evs_param *param) {
    const evs_moment_format asked = param->moment_format;
    EVS_REQUIRE((unsigned)asked <= EVS_MOMENTS_INT8, "%d is an unknown format", (int)asked);
    EVS_REQUIRE(asked <= EVS_MOMENTS_F32 || param->weight.dtype != EVS_F64,
                "%s is not for an f64 weight, which takes f32 (stored as f64) or auto",
                asked == EVS_MOMENTS_BF16 ? "bf16" : "int8");
    const bool exact = param->weight.dtype != EVS_BF16 || entry->weights == EVS_WEIGHTS_MASTER ||
                       entry->weights == EVS_WEIGHTS_SPLIT16;
    entry->moments = asked != EVS_MOMENTS_AUTO ? asked : exact ? EVS_MOMENTS_F32 : EVS_MOMENTS_BF16;
    if (asked != EVS_MOMENTS_INT8)
        return EVS_OK;
    if ((param->row_length ? param->row_length : own_row_length(entry)) % EVS_INT8_GROUP_SIZE) {
        entry->moments = EVS_MOMENTS_BF16;
        return EVS_OK;
    }
    EVS_REQUIRE(entry->count == 0 || (entry->count | entry->offset) % EVS_INT8_GROUP_SIZE == 0,
                "int8 needs whole groups of %d, but this shard has %" PRId64
                " elements from offset %" PRId64 "; cut it elsewhere, or take bf16",
                EVS_INT8_GROUP_SIZE, entry->count, entry->offset);
    return EVS_OK;
}

/* All state counts as owned until it is lent. */
static void declare(evs_entry *entry, int slot, evs_dtype dtype) {
    entry->dtypes[slot] = (uint8_t)dtype;
    entry->owned |= 1U << slot;
}

static void declare_state(evs_entry *entry, const evs_group *group) {
    const evs_dtype full = entry->dtypes[EVS_SLOT_WEIGHT] == EVS_F64 ? EVS_F64 : EVS_F32;
    declare(entry, EVS_SLOT_STEP, EVS_I64);
    for (int i = 0; i < count_moments(group); i++) {
        if (entry->moments == EVS_MOMENTS_INT8) {
            declare(entry, EVS_SLOT_MOMENT + i, code_dtype(i));
            declare(entry, EVS_SLOT_SCALES + i, EVS_I16);
        } else {
            declare(entry, EVS_SLOT_MOMENT + i,
                    entry->moments == EVS_MOMENTS_BF16 ? EVS_BF16 : full);
        }
    }
    if (entry->weights == EVS_WEIGHTS_MASTER)
        declare(entry, EVS_SLOT_EXTRA, EVS_F32);
    if (entry->weights == EVS_WEIGHTS_SPLIT8 || entry->weights == EVS_WEIGHTS_SPLIT16)
        declare(entry, EVS_SLOT_EXTRA, entry->weights == EVS_WEIGHTS_SPLIT8 ? EVS_I8 : EVS_I16);
}

evs_status evs_choose_formats(evs_entry *entry, const evs_param *param, const evs_group *group) {
    EVS_TRY_AT(choose_weights(entry, param->weight.dtype, param->weight_format), "weight_format: ");
    EVS_TRY_AT(choose_moments(entry, param), "moment_format: ");
    if (count_moments(group) == 0 && entry->weights == EVS_WEIGHTS_NEAREST)
        entry->moments = EVS_NO_MOMENTS;
    declare_state(entry, group);
    return EVS_OK;
}
