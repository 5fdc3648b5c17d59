/* Muon in every storage format. The other Muon suites tie f32 to the reference. */
#include "muon_reference.h"
#include "storage.h"

static model *stored_muon(storage kept, dims shape) {
    return stored_model(new_muon_model()->group, kept, shape);
}

static void check_every_kind_of_shape(storage kept) {
    const dims shapes[] = {DIMS(5, 96), DIMS(3, 4, 40), DIMS(5, 9, 7), DIMS(6, 8, 2, 2),
                           DIMS(72, 128)};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        name_case("%s, shape %d", storage_name(kept), i);
        model *m = stored_muon(kept, shapes[i]);
        m->group.momentum = i == 3 ? 0 : 0.9;
        m->step.max_grad_norm = i % 2 ? 1 : 1000;
        for (int t = 0; t < 2; t++) {
            next_batch(m);
            assert_steps_like_f32(m);
        }
    }
}

TEST(each_result_is_a_neighbour_of_the_f32_result) {
    for_each_storage(check_every_kind_of_shape);
}

/* Whatever the matrices are, a step without a direction is elementwise, and so is the buffer. */
static void assert_rounds_like_one_matrix(model *stack) {
    evs_param param = stack->params[0];
    model *flat = new_model(stack->group);
    flat->group.flatten = true;
    param.weight = new_strided(
        param.weight.dtype, shape_of(param.weight),
        DIMS(param.weight.strides[0], param.weight.strides[1], param.weight.strides[2]));
    write_bytes(param.weight, read_bytes(stack->params[0].weight));
    *add_param(flat, param.weight, stack->grads[0]) = param;
    write_all(stack->grads[0], 0);
    take_step(stack);
    take_step(flat);
    assert_same_params(stack, flat);
    for (int t = 0; t < 2; t++) {
        train(stack, 1);
        take_step(flat);
    }
    evs_storage found = stored_of(stack, 0, "momentum_buffer");
    evs_storage expected = stored_of(flat, 0, "momentum_buffer");
    assert_holds(found.values, expected.values);
    if (expected.extra.dtype)
        assert_holds(found.extra, expected.extra);
}

static void check_noise_of_stacks(storage kept) {
    assert_rounds_like_one_matrix(stored_muon(kept, DIMS(9, 5, 13)));
    model *split = stored_muon(kept, DIMS(9, 4, 24));
    split->options.workspace_limit = 5000;
    assert_rounds_like_one_matrix(split);
}

TEST(noise_follows_the_parameter_and_not_its_matrices) {
    for_each_storage(check_noise_of_stacks);
}

/* A shard's `row_length` grants 8-bit moments although its own matrices aren't whole groups. */
TEST(a_group_of_8_bit_moments_that_spans_two_matrices_is_right_or_refused) {
    model *m = stored_muon(SPLIT8_INT8, DIMS(4, 3, 8));
    m->params[0].row_length = 96;
    evs_status status = try_create(m);
    if (status != EVS_OK) {
        assert_refused(status, "params[0]", "int8");
        return;
    }
    for (int t = 0; t < 2; t++) {
        next_batch(m);
        assert_steps_like_f32(m);
    }
}

static evs_tensor transpose_of(evs_tensor matrix) {
    return strided_view(matrix, 0, DIMS(matrix.shape[1], matrix.shape[0]),
                        DIMS(matrix.strides[1], matrix.strides[0]));
}

static void check_transposed(storage kept) {
    model *m = stored_muon(kept, DIMS(7, 64));
    m->group.lr_adjustment =
        EVS_LR_ADJUSTMENT_MATCH_RMS_ADAMW; /* the one that treats both sides alike */
    model *turned = new_model(m->group);
    evs_tensor weight = new_clone(m->params[0].weight);
    add_param(turned, transpose_of(weight), transpose_of(m->grads[0]));
    with_formats(turned, kept.weights, kept.moments);
    for (int t = 0; t < 2; t++) {
        train(m, 1);
        take_step(turned);
    }
    assert_holds(weight, m->params[0].weight);
}

TEST(a_transposed_view_of_the_same_memory_gets_the_same_bits) {
    for_each_storage(check_transposed);
}

/* The twin has the same batch, since a BLAS may round by a batch's size. */
TEST(one_batch_mixes_every_storage) {
    dims shape = DIMS(6, 64);
    model *mixed = new_muon_model();
    model *full = new_muon_model();
    for (int i = 0; i < NUM_STORAGES; i++) {
        storage kept = storage_at(i);
        evs_param *param =
            add_random_param(mixed, new_tensor(kept.dtype, shape), new_tensor(kept.dtype, shape));
        param->weight_format = kept.weights;
        param->moment_format = kept.moments;
        add_param(full, new_decoded((evs_storage){.values = param->weight}), mixed->grads[i]);
    }
    take_step(mixed);
    assert_muon_step(full);
    for (int i = 0; i < NUM_STORAGES; i++) {
        name_case("%s", storage_name(storage_at(i)));
        check_stores(HERE, "weight", stored_of(mixed, i, "weight"),
                     read_values(full->params[i].weight),
                     storage_at(i).weights == EVS_WEIGHTS_NEAREST ? TO_NEAREST : EITHER_WAY);
    }
}

/* Unlike the weights, the buffers never meet the BLAS. */
static uint64_t hash_of_buffers(storage kept, int32_t threads) {
    const dims shapes[] = {DIMS(9, 5, 13), DIMS(3, 4, 40), DIMS(3, TILE + 32)};
    model *m = new_muon_model();
    m->context = context_with_threads(threads);
    m->step.max_grad_norm = 1;
    for (int i = 0; i < COUNT_OF(shapes); i++)
        add_random_param(m, new_tensor(kept.dtype, shapes[i]), new_tensor(kept.dtype, shapes[i]));
    train(with_formats(m, kept.weights, kept.moments), 3);
    uint64_t hash = 0;
    for (int64_t p = 0; p < m->num_params; p++) {
        evs_storage buffer = stored_of(m, p, "momentum_buffer");
        hash = hash_tensor(hash, buffer.values);
        if (buffer.extra.dtype)
            hash = hash_tensor(hash, buffer.extra);
    }
    return hash;
}

TEST(recorded_hashes_of_the_buffer) {
    const storage some[] = {ALL_F32,
                            STOCHASTIC_BF16,
                            SPLIT8_INT8,
                            {EVS_F16, EVS_WEIGHTS_MASTER, EVS_MOMENTS_F32},
                            {EVS_F64, EVS_WEIGHTS_NEAREST, EVS_MOMENTS_F32}};
    for (int i = 0; i < COUNT_OF(some); i++) {
        name_case("muon's buffer: %s", storage_name(some[i]));
        assert_recorded_hash(hash_of_buffers(some[i], 1));
        assert_recorded_hash(hash_of_buffers(some[i], 3));
    }
}
