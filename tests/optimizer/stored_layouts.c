/* Strides, alignment and the gradient's type change no bit in any storage. Noise and groups follow
 * the weight's memory order, so the plain twin has its dimensions in that order. */
#include "storage.h"
#include "strides.h"

#include <string.h>

static bool has_weight_shape(const char *name) {
    return strcmp(name, "step") != 0 && !strstr(name, "_scales");
}

static evs_tensor in_memory_order(evs_tensor tensor, layout of_weight) {
    static const int orders[3][3] = {
        {0, 1, 2}, [TRANSPOSED] = {2, 1, 0}, [CHANNELS_LAST] = {0, 2, 1}};
    const int *order = orders[of_weight <= CHANNELS_LAST ? of_weight : ROW_MAJOR];
    evs_tensor view = tensor;
    for (int d = 0; d < 3; d++) {
        view.shape[d] = tensor.shape[order[d]];
        view.strides[d] = tensor.strides[order[d]];
    }
    return view;
}

static void check_layouts(int moment_set, storage kept, dims shape, layout of_weight,
                          layout of_others) {
    int variant = variant_with_moments[moment_set];
    name_case("%s, %s, layouts %d and %d", variant_name(variant), storage_name(kept), of_weight,
              of_others);
    scope of_case = begin_scope();
    evs_tensor weight = new_laid_out(kept.dtype, shape, of_weight);
    evs_tensor grad = new_laid_out(kept.dtype, shape, of_others);
    model *twin =
        stored_model(variant_group(variant), kept, shape_of(in_memory_order(weight, of_weight)));
    write_bytes(in_memory_order(weight, of_weight), read_bytes(twin->params[0].weight));
    model *m = new_model(twin->group);
    add_param(m, weight, grad);
    with_formats(m, kept.weights, kept.moments);
    m->step.max_grad_norm = twin->step.max_grad_norm = 1;
    m->step.zero_grads = true;
    for (int n = 1; n < NUM_TENSOR_NAMES; n++) {
        const char *name = tensor_names[n];
        if (!has_state(twin, 0, name) || !has_weight_shape(name) || strstr(name, "_codes"))
            continue;
        evs_tensor initial = state_of(twin, 0, name);
        evs_tensor lent = lend_state(m, 0, name, new_laid_out(initial.dtype, shape, of_others));
        write_bytes(in_memory_order(lent, of_weight), read_bytes(initial));
    }
    for (int t = 0; t < 2; t++) {
        train(twin, 1);
        write_bytes(in_memory_order(grad, of_weight), read_bytes(twin->grads[0]));
        take_step(m);
    }
    assert_all(grad, 0);
    for (int n = 0; n < NUM_TENSOR_NAMES; n++) {
        const char *name = tensor_names[n];
        if (!has_state(twin, 0, name))
            continue;
        evs_tensor found = state_of(m, 0, name);
        check_holds(HERE, name, has_weight_shape(name) ? in_memory_order(found, of_weight) : found,
                    state_of(twin, 0, name));
    }
    end_scope(of_case);
}

/* Rows are whole groups in every order, but no single dimension is. */
TEST(every_storage_in_every_layout) {
    for (int s = 0; s < NUM_STORAGES; s += is_quick_run() ? 5 : 1)
        for (int kind = 0; kind < NUM_LAYOUTS; kind++)
            for (int set = 0; set < NUM_MOMENT_SETS; set++)
                check_layouts(set, storage_at(s), DIMS(4, 8, 12), (layout)kind,
                              (layout)((kind + s) % NUM_LAYOUTS));
}

TEST(layouts_over_several_tiles) {
    for (int kind = 0; kind < NUM_LAYOUTS; kind += is_quick_run() ? 4 : 1) {
        check_layouts(0, STOCHASTIC_BF16, DIMS(5, 37, 181), (layout)kind, (layout)kind);
        check_layouts(0, SPLIT8_INT8, DIMS(8, 12, 200), (layout)kind, (layout)kind);
    }
}

static evs_tensor shifted_clone(evs_tensor original, int64_t offset) {
    evs_tensor clone = original;
    clone.data = new_misaligned(original.dtype, count_elements(original), offset).data;
    write_bytes(clone, read_bytes(original));
    return clone;
}

enum { SHIFT_GRAD = NUM_TENSOR_NAMES, SHIFT_ALL, SHIFT_NONE };

/* All state is lent, and so has guards. `shifted` is one of tensor_names, or of the above. */
static void check_shifted(int variant, storage kept, dims shape, int shifted, int offset) {
    model *twin = stored_model(variant_group(variant), kept, shape);
    if (shifted < NUM_TENSOR_NAMES && !has_state(twin, 0, tensor_names[shifted]))
        return;
    model *m = stored_model(twin->group, kept, shape);
    for (int n = 0; n <= SHIFT_GRAD; n++) {
        int by = n == shifted || shifted == SHIFT_ALL ? offset : 0;
        if (n == 0)
            m->params[0].weight = shifted_clone(m->params[0].weight, by);
        else if (n == SHIFT_GRAD)
            m->grads[0] = shifted_clone(m->grads[0], by);
        else if (has_state(twin, 0, tensor_names[n]))
            lend_state(m, 0, tensor_names[n],
                       shifted_clone(state_of(twin, 0, tensor_names[n]), by));
    }
    train(m, 2);
    train(twin, 2);
    assert_same_params(m, twin);
}

static void check_alignments(storage kept) {
    const int offsets[] = {1, 2, 4, 7, 8};
    dims shape = kept.moments == EVS_MOMENTS_INT8 ? DIMS(35, GROUP) : DIMS(1061);
    for (int shifted = 0; shifted <= SHIFT_NONE; shifted++) {
        int offset = offsets[(shifted + (int)kept.weights) % COUNT_OF(offsets)];
        name_case("%s, tensor %d shifted by %d", storage_name(kept), shifted, offset);
        scope of_case = begin_scope();
        for (int set = 0; set < (shifted == SHIFT_ALL ? NUM_MOMENT_SETS : 1); set++)
            check_shifted(variant_with_moments[set], kept, shape, shifted, offset);
        end_scope(of_case);
    }
}

TEST(any_tensor_may_be_misaligned) {
    for_each_storage(check_alignments);
}

/* Multiples of 1/64, which every type holds. */
static void write_coarse(evs_tensor grad, uint64_t seed) {
    int64_t count = count_elements(grad);
    double *values = scratch_array(double, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (double)(random_bits(seed, i) % 129) / 64 - 1;
    write_values(grad, values);
}

static void check_gradient_types(storage kept) {
    model *m = stored_model(lively_group(EVS_ADAMW), kept, DIMS(35, GROUP));
    model *twin = stored_model(m->group, kept, DIMS(35, GROUP));
    m->step.zero_grads = true;
    for (evs_dtype dtype = EVS_F16; dtype <= EVS_F32; dtype++) {
        bind_grad(m, 0, new_tensor(dtype, DIMS(35, GROUP)));
        write_coarse(m->grads[0], dtype);
        write_coarse(twin->grads[0], dtype);
        take_step(m);
        take_step(twin);
        assert_same_params(m, twin);
        assert_all(m->grads[0], 0);
    }
}

TEST(a_gradient_of_any_type_gives_the_same_bits_and_is_zeroed) {
    for_each_storage(check_gradient_types);
}
