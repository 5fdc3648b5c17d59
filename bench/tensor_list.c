#include "tensor_list.h"

#include "require.h"

bool tensor_list_prepare(tensor_list *list, evs_context *context, const workload *model,
                         evs_dtype dtype, uint64_t seed) {
    if (list->dtype == dtype)
        return true;
    tensor_list_release(list, context);
    list->dtype = dtype;

    uint64_t drawn = 0;
    for (int i = 0; dtype && i < model->tensors; i++) {
        const shape *wanted = &model->shapes[i];
        int64_t elements = wanted->elements + SPARE_BYTES / (int64_t)evs_dtype_size(dtype);
        evs_tensor flat;
        if (!fits(evs_tensor_alloc(context, dtype, 1, &elements, &flat))) {
            tensor_list_release(list, context);
            return false;
        }
        require(evs_uniform(context, &flat, -0.01, 0.01, seed, drawn));
        drawn += (uint64_t)elements;
        list->tensors[list->count++] =
            evs_tensor_view(flat.device, flat.data, dtype, wanted->ndim, wanted->sizes);
    }
    return true;
}

void tensor_list_release(tensor_list *list, evs_context *context) {
    while (list->count > 0)
        evs_free(context, list->tensors[--list->count].data);
    list->dtype = 0;
}
