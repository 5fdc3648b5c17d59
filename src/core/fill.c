#include "core/fill.h"

#include "base/error.h"
#include "base/float_env.h"
#include "base/floats.h"
#include "core/order.h"
#include "core/overlap.h"
#include "core/tensor.h"
#include "tasks/backend.h"

static evs_status encode_integer(double value, evs_dtype dtype, uint64_t *bits) {
    const bool is_signed = evs_is(dtype, EVS_SIGNED);
    const int digits = dtype == EVS_BOOL ? 1 : 8 * (int)evs_dtype_size(dtype) - is_signed;
    const double limit = ldexp(1, digits);
    EVS_REQUIRE(value == trunc(value) && value < limit && value >= (is_signed ? -limit : 0),
                "value: %s cannot hold %.17g exactly", evs_dtype_name(dtype), value);
    *bits = is_signed ? (uint64_t)(int64_t)value : (uint64_t)value;
    return EVS_OK;
}

/* An imaginary part is zero, so no element has more than 64 bits that matter. */
__attribute__((noinline)) static evs_status encode(double value, evs_dtype dtype, uint64_t *bits) {
    if (!evs_is(dtype, EVS_FLOATS | EVS_COMPLEXES))
        return encode_integer(value, dtype, bits);
    const evs_dtype part = dtype == EVS_COMPLEX64    ? EVS_F32
                           : dtype == EVS_COMPLEX128 ? EVS_F64
                                                     : dtype;
    *bits = encode_float(value, part);
    EVS_REQUIRE(is_finite(decode_float(*bits, part)) || !is_finite(value), "value: %g overflows %s",
                value, evs_dtype_name(dtype));
    return EVS_OK;
}

evs_status evs_fill(evs_context *context, const evs_tensor *out, double value) {
    EVS_REQUIRE_POINTER(context);
    EVS_TRY_AT(evs_check_tensor(context->device, out, EVS_ANY_DTYPE), "out: ");
    EVS_TRY_AT(evs_check_writable(out), "out: ");
    uint64_t bits = 0;
    const fenv_t callers = evs_enter_default_floats();
    const evs_status status = encode(value, out->dtype, &bits);
    evs_leave_default_floats(&callers);
    EVS_TRY(status);

    const size_t size = evs_dtype_size(out->dtype);
    evs_fill_task task = {evs_make_view(out, evs_memory_order(out)), (int32_t)size, {0}};
    for (size_t i = 0; i < EVS_PATTERN_BYTES; i++) {
        const size_t byte = (i - (uintptr_t)out->data) % size; /* little-endian */
        task.pattern[i] = byte < sizeof bits ? (uint8_t)(bits >> 8 * byte) : 0;
    }
    return task.out.count ? context->backend->fill(context, &task) : EVS_OK;
}

evs_status evs_clear(evs_context *context, void *memory, size_t bytes) {
    const evs_tensor all =
        evs_tensor_view(context->device, memory, EVS_U8, 1, &(int64_t){(int64_t)bytes});
    return evs_fill(context, &all, 0);
}
