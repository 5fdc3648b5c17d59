#include "base/error.h"
#include "core/order.h"
#include "core/overlap.h"
#include "core/storage.h"
#include "tasks/backend.h"

static bool holds_codes(const evs_storage *storage) {
    return evs_is(storage->values.dtype, EVS_CODES);
}

static evs_status check_extra(evs_device device, const evs_storage *storage) {
    const evs_tensor *values = &storage->values;
    const evs_tensor *extra = &storage->extra;
    if (holds_codes(storage)) {
        EVS_REQUIRE(extra->dtype, "is absent, but codes need their scales");
        const evs_dtypes linear = values->dtype == EVS_I8 ? EVS_ONLY(EVS_BF16) : 0;
        return evs_check_scales(device, extra, EVS_ONLY(EVS_I16) | linear, evs_count(values));
    }
    if (!extra->dtype)
        return EVS_OK;
    EVS_REQUIRE(evs_is(values->dtype, EVS_HALVES),
                "is given, but %s values have no master or remainder",
                evs_dtype_name(values->dtype));
    const evs_dtypes remainders =
        values->dtype == EVS_BF16 ? EVS_ONLY(EVS_I8) | EVS_ONLY(EVS_I16) : 0;
    EVS_TRY(evs_check_tensor(device, extra, EVS_ONLY(EVS_F32) | remainders));
    return evs_check_same_shape(extra, values->ndim, values->shape, "the values");
}

static evs_status check_storage(evs_device device, const evs_storage *storage) {
    const evs_tensor *values = &storage->values;
    EVS_TRY_AT(evs_check_tensor(device, values, EVS_FLOATS | EVS_CODES), "values: ");
    if (holds_codes(storage))
        EVS_TRY_AT(evs_check_codes(values, evs_memory_order(values)), "values: ");
    EVS_TRY_AT(check_extra(device, storage), "extra: ");
    return EVS_OK;
}

static evs_status check_apart(const evs_storage *to, const evs_storage *from, bool same_values) {
    const evs_tensor *tensors[] = {&to->extra, &to->values, &from->values, &from->extra};
    const char *names[] = {"to.extra", "to.values", "from.values", "from.extra"};
    for (int i = 0; i < (same_values ? 1 : 2); i++) {
        if (!tensors[i]->dtype)
            continue;
        EVS_TRY_AT(evs_check_writable(tensors[i]), "%s: ", names[i]);
        for (int j = i + 1; j < 4; j++)
            EVS_REQUIRE(!tensors[j]->dtype || !evs_overlap(tensors[i], tensors[j]),
                        "%s: overlaps %s", names[i], names[j]);
    }
    return EVS_OK;
}

static evs_storage_view make_view(const evs_storage *storage, evs_order order) {
    const evs_dtype extra = storage->extra.dtype;
    evs_storage_view view = {evs_make_view(&storage->values, order),
                             {.data = storage->extra.data, .dtype = extra},
                             extra == EVS_F32   ? EVS_WEIGHTS_MASTER
                             : extra == EVS_I16 ? EVS_WEIGHTS_SPLIT16
                             : extra == EVS_I8  ? EVS_WEIGHTS_SPLIT8
                                                : EVS_WEIGHTS_NEAREST};
    if (extra && !holds_codes(storage))
        view.extra = evs_make_view(&storage->extra, order);
    return view;
}

evs_status evs_convert(evs_context *context, const evs_storage *to, const evs_storage *from) {
    EVS_REQUIRE_POINTER(context);
    EVS_REQUIRE_POINTER(to);
    EVS_REQUIRE_POINTER(from);
    EVS_TRY_AT(check_storage(context->device, to), "to.");
    EVS_TRY_AT(check_storage(context->device, from), "from.");
    EVS_TRY_AT(evs_check_same_shape(&to->values, from->values.ndim, from->values.shape, "from"),
               "to.values: ");
    const evs_order order = evs_memory_order(holds_codes(from) ? &from->values : &to->values);
    EVS_REQUIRE(!holds_codes(to) || evs_is_dense(&to->values, order),
                "to.values: has other groups than from, whose memory order differs; convert to "
                "bf16 first, which loses nothing");
    const bool same_values =
        evs_is(to->values.dtype, EVS_HALVES) && evs_same_elements(&to->values, &from->values);
    EVS_TRY(check_apart(to, from, same_values));
    if (same_values && !to->extra.dtype)
        return EVS_OK;
    const evs_convert_task task = {make_view(to, order), make_view(from, order), same_values};
    if (task.to.values.count == 0)
        return EVS_OK;
    /* The formats are worked out in f32, which would round these twice. */
    if (from->values.dtype == EVS_F64 && !to->extra.dtype)
        return context->backend->add(
            context, &(evs_add_task){.to = task.to.values, .a = task.from.values, .f64 = true});
    return context->backend->convert(context, &task);
}

evs_status evs_blend(evs_context *context, const evs_storage *weight, const evs_tensor *toward,
                     double share) {
    const evs_tensor *values = &weight->values;
    const evs_dtypes like_weight =
        values->dtype == EVS_F64 ? EVS_FLOATS : EVS_FLOATS & ~EVS_ONLY(EVS_F64);
    EVS_TRY_AT(evs_check_dtype(values->dtype, EVS_FLOATS), "weight: ");
    EVS_TRY_AT(check_storage(context->device, weight), "weight.");
    EVS_TRY_AT(evs_check_tensor(context->device, toward, like_weight), "z: ");
    EVS_TRY_AT(evs_check_same_shape(toward, values->ndim, values->shape, "the weight"), "z: ");
    EVS_TRY(check_apart(weight, &(evs_storage){.values = *toward}, false));
    const evs_order order = evs_memory_order(values);
    const evs_blend_task task = {make_view(weight, order), evs_make_view(toward, order), share};
    return task.toward.count ? context->backend->blend(context, &task) : EVS_OK;
}
