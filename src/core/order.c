#include "core/order.h"

#include <stdlib.h>

#include "core/tensor.h"

evs_order evs_row_major_order(int32_t ndim) {
    evs_order order = {{0}};
    for (int32_t i = 0; i < ndim; i++)
        order.dims[i] = (uint8_t)(ndim - 1 - i);
    return order;
}

evs_order evs_memory_order(const evs_tensor *tensor) {
    evs_order order = evs_row_major_order(tensor->ndim);
    if (evs_count(tensor) == 0)
        return order;
    /* A dimension of size 1 may have any stride, so it keeps its place. */
    for (int32_t i = 1; i < tensor->ndim; i++) {
        const uint8_t moving = order.dims[i];
        if (tensor->shape[moving] == 1)
            continue;
        int32_t hole = i;
        for (int32_t j = i - 1; j >= 0; j--) {
            const uint8_t other = order.dims[j];
            if (tensor->shape[other] == 1)
                continue;
            if (llabs(tensor->strides[other]) <= llabs(tensor->strides[moving]))
                break;
            order.dims[hole] = other;
            hole = j;
        }
        order.dims[hole] = moving;
    }
    return order;
}

bool evs_is_dense(const evs_tensor *tensor, evs_order order) {
    bool dense = true;
    int64_t stride = 1;
    for (int32_t i = 0; i < tensor->ndim; i++) {
        const uint8_t d = order.dims[i];
        dense = dense && (tensor->shape[d] == 1 || tensor->strides[d] == stride);
        stride *= tensor->shape[d];
    }
    return dense || stride == 0;
}

void evs_set_dense_strides(evs_tensor *tensor, evs_order order) {
    int64_t stride = 1;
    for (int32_t i = 0; i < tensor->ndim; i++) {
        const uint8_t d = order.dims[i];
        tensor->strides[d] = stride;
        stride *= tensor->shape[d] ? tensor->shape[d] : 1;
    }
}

evs_view evs_make_view(const evs_tensor *tensor, evs_order order) {
    evs_view view = {.data = tensor->data, .count = evs_count(tensor), .dtype = tensor->dtype};
    if (evs_is_dense(tensor, order))
        return view;
    evs_layout *layout = &view.layout;
    for (int32_t i = 0; i < tensor->ndim; i++) {
        const int64_t size = tensor->shape[order.dims[i]];
        const int64_t stride = tensor->strides[order.dims[i]];
        const int32_t last = layout->ndim - 1;
        if (size == 1)
            continue;
        if (last >= 0 && stride == layout->shape[last] * layout->strides[last]) {
            layout->shape[last] *= size;
        } else {
            layout->shape[layout->ndim] = size;
            layout->strides[layout->ndim++] = stride;
        }
    }
    return view;
}
