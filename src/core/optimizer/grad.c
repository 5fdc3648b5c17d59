/* Binding gradients. It happens for every parameter in every step, while the GPU waits. */
#include <inttypes.h>

#include "core/optimizer/offload/staging.h"

static void bind(evs_optimizer *optimizer, int64_t param, void *address) {
    if (optimizer->grads[param] == address)
        return;
    optimizer->grads[param] = address;
    optimizer->measured = false;
    optimizer->grads_writable = false;
}

/* Whether it is like the last gradient that passed every check, but for a harmless address. */
static bool is_familiar(const evs_optimizer *optimizer, const evs_param_record *record,
                        const evs_tensor *grad) {
    const evs_device device = optimizer->context->device;
    const uintptr_t address = (uintptr_t)grad->data;
    if (address < record->safe_starts.begin || address >= record->safe_starts.end ||
        (address & (record->grad_alignment - 1U)) || grad->dtype != record->dtypes[EVS_SLOT_GRAD] ||
        grad->ndim != record->ndim || grad->device.type != device.type ||
        grad->device.index != device.index)
        return false;
    int64_t stride = 1;
    for (int32_t i = 0; i < record->ndim; i++) {
        const uint8_t d = record->order.dims[i];
        if (grad->shape[d] != record->shape[d] ||
            (grad->strides[d] != stride && grad->shape[d] > 1))
            return false;
        stride *= record->shape[d];
    }
    return true;
}

static bool is_as_before(const evs_param_record *record, const evs_tensor *grad) {
    const int64_t *strides = evs_strides_of(record, EVS_SLOT_GRAD);
    return grad->dtype == record->dtypes[EVS_SLOT_GRAD] &&
           (strides ? !memcmp(strides, grad->strides, (size_t)grad->ndim * sizeof *strides)
                    : evs_is_dense(grad, record->order));
}

static void remember(const evs_optimizer *optimizer, evs_param_record *record,
                     const evs_tensor *grad) {
    const evs_extent extent = evs_tensor_extent(grad);
    const evs_extent gap = evs_gap_around(optimizer, extent);
    record->grad_alignment = (uint8_t)evs_dtype_size(grad->dtype);
    record->safe_starts = (evs_extent){0, 0};
    if (gap.end && !evs_strides_of(record, EVS_SLOT_GRAD))
        record->safe_starts = (evs_extent){gap.begin, gap.end - (extent.end - extent.begin) + 1};
}

static evs_status check_form(const evs_optimizer *optimizer, const evs_param_record *record,
                             const evs_tensor *grad) {
    const bool wide = record->dtypes[EVS_SLOT_WEIGHT] == EVS_F64;
    return evs_check_companion(optimizer, record, grad,
                               wide ? EVS_FLOATS : EVS_HALVES | EVS_ONLY(EVS_F32));
}

evs_status evs_check_grad(const evs_optimizer *optimizer, int64_t param, const evs_tensor *grad) {
    EVS_TRY_AT(check_form(optimizer, &optimizer->records[param], grad),
               "%s: ", evs_path_of(optimizer, param, EVS_SLOT_GRAD).text);
    return evs_check_grad_apart(optimizer, param, grad);
}

void evs_leave_host(evs_optimizer *optimizer, int64_t param) {
    evs_param_record *record = &optimizer->records[param];
    optimizer->grads_on_host -= record->grad_on_host;
    record->grad_on_host = record->summed = false;
}

static void drop_collected(evs_optimizer *optimizer, int64_t param) {
    if (!optimizer->grads_on_host || !optimizer->records[param].grad_on_host)
        return;
    evs_leave_host(optimizer, param);
    evs_forget_fetched(optimizer);
    bind(optimizer, param, NULL);
}

__attribute__((noinline)) static evs_status check_and_bind(evs_optimizer *optimizer, int64_t param,
                                                           const evs_tensor *grad) {
    evs_param_record *record = &optimizer->records[param];
    EVS_TRY(evs_check_grad(optimizer, param, grad));
    drop_collected(optimizer, param);
    if (!is_as_before(record, grad)) {
        EVS_TRY(evs_bind_slot(record, EVS_SLOT_GRAD, grad));
        optimizer->tables_current = false;
        bind(optimizer, param, NULL); /* a new gradient, even at the old address */
    }
    remember(optimizer, record, grad);
    /* An empty gradient may have no address, but it is present, and so its step counts. */
    bind(optimizer, param, record->count ? grad->data : record);
    return EVS_OK;
}

evs_status evs_check_param_index(const evs_optimizer *optimizer, int64_t param) {
    EVS_REQUIRE_POINTER(optimizer);
    EVS_REQUIRE(param >= 0 && param < optimizer->num_params,
                "param: is %" PRId64 ", but there are %" PRId64 " parameters", param,
                optimizer->num_params);
    return EVS_OK;
}

evs_status evs_optimizer_set_grad(evs_optimizer *optimizer, int64_t param, const evs_tensor *grad) {
    EVS_TRY(evs_check_param_index(optimizer, param));
    EVS_REQUIRE(!optimizer->gaps_left, EVS_WAITS_FOR_SUMS);
    if (!grad)
        drop_collected(optimizer, param);
    else if (!is_familiar(optimizer, &optimizer->records[param], grad))
        return check_and_bind(optimizer, param, grad);
    bind(optimizer, param, grad ? grad->data : NULL);
    return EVS_OK;
}
