/* What evs_optimizer_create refuses. */
#include "model.h"

#include <math.h>

#define SHAPE DIMS(4, 6)

/* Two valid parameters with no gradients. Tests spoil the second, which has a name. */
static model *valid_model(void) {
    model *m = new_model(lively_group(EVS_ADAMW));
    add_param(m, new_tensor(EVS_F32, SHAPE), NO_GRAD);
    add_param(m, new_tensor(EVS_F32, SHAPE), NO_GRAD)->name = "fc.bias";
    return m;
}

#define SECOND "params[1] (\"fc.bias\")"

static void check_refused(location where, model *m, const char *argument, const char *word) {
    check_status(where, try_create(m), EVS_INVALID_ARGUMENT, argument, word);
    if (m->optimizer)
        fail_at(where, "a refusal handed out an optimizer");
}

/* Spoils a new valid model `m`, whose second parameter is `param`, with the expression `change`. */
#define assert_refuses(change, argument, word)                                                     \
    (m = valid_model(), param = &m->params[1], (void)param, (void)(change),                        \
     check_refused(HERE, m, argument, word))

static model *m;
static evs_param *param;

TEST(null_arguments) {
    m = valid_model();
    assert_refused(evs_optimizer_create(NULL, &m->options, &m->optimizer), "context", "NULL");
    assert_refused(evs_optimizer_create(m->context, NULL, &m->optimizer), "options", "NULL");
    assert_refused(evs_optimizer_create(m->context, &m->options, NULL), "optimizer", "NULL");
    assert_refuses(m->options.groups = NULL, "groups", "NULL");
    assert_refuses(m->options.params = NULL, "params", "NULL");
    assert_refuses(m->options.num_state = 1, "state", "NULL");
    assert_refuses(param->num_state = 1, SECOND ".state", "NULL");
    assert_refuses(param->num_outputs = 1, SECOND ".outputs", "NULL");
    evs_optimizer_destroy(NULL);
}

TEST(structs_that_were_not_initialised) {
    assert_refuses(m->options.struct_size = 0, "options", "struct_size");
    assert_refuses(m->group.struct_size = 0, "groups[0]", "struct_size");
    assert_refuses(param->struct_size = 0, "params[1]", "struct_size");
    assert_refuses(add_loss_scale(m)->struct_size = 0, "loss_scale", "struct_size");
}

TEST(counts_out_of_range) {
    assert_refuses(m->options.num_params = -1, "num_params", "-1");
    assert_refuses(m->options.num_params = EVS_MAX_PARAMS + 1, "num_params", "1048576");
    assert_refuses(m->options.num_groups = -1, "num_groups", "-1");
    assert_refuses(m->options.num_groups = EVS_MAX_PARAMS + 1, "num_groups", "1048576");
    assert_refuses(param->num_state = -1, "params[1]", "state");
    assert_refuses(param->group = 1, SECOND ".group", "");
    assert_refuses(param->group = -1, SECOND ".group", "-1");
    assert_refuses(param->offset = -1, SECOND ".offset", "-1");
}

TEST(hyperparameters_out_of_range) {
    const double never_valid[] = {-0.5, NAN, INFINITY};
    for (int i = 0; i < COUNT_OF(never_valid); i++) {
        double bad = never_valid[i];
        name_case("%g", bad);
        assert_refuses(m->group.lr.value = bad, "groups[0].lr", "");
        assert_refuses(m->group.beta1 = bad, "groups[0].beta1", "");
        assert_refuses(m->group.beta2 = bad, "groups[0].beta2", "");
        assert_refuses(m->group.eps = bad, "groups[0].eps", "");
        assert_refuses(m->group.weight_decay = bad, "groups[0].weight_decay", "");
    }
    assert_refuses(m->group.beta1 = 1, "groups[0].beta1", "below 1");
    assert_refuses(m->group.beta2 = 1, "groups[0].beta2", "below 1");
    assert_refuses(m->group.lr = new_device_scalar(EVS_I32, 1), "groups[0].lr", "i32");
    assert_refuses(m->group.rule = (evs_rule)99, "groups[0].rule", "99");
    assert_refuses((m->group.rule = EVS_TRANSFORMERS_ADAMW, m->group.step_size = NAN),
                   "groups[0].step_size", "");
}

TEST(options_that_the_rule_lacks) {
    assert_refuses(m->group.correct_bias = false, "groups[0].correct_bias", "AdamW");
    assert_refuses(m->group.step_size = 0.1, "groups[0].step_size", "AdamW");
    assert_refuses(m->group.decoupled_weight_decay = true, "groups[0].decoupled_weight_decay",
                   "Adam");
    assert_refuses((m->group.rule = EVS_RADAM, m->group.amsgrad = true), "groups[0].amsgrad",
                   "Adam");
}

TEST(a_loss_scale_out_of_range) {
    assert_refuses(add_loss_scale(m)->initial = 0, "loss_scale", "initial");
    assert_refuses(add_loss_scale(m)->initial = NAN, "loss_scale", "initial");
    assert_refuses(add_loss_scale(m)->growth_factor = 0.5, "loss_scale", "growth_factor");
    assert_refuses(add_loss_scale(m)->backoff_factor = 0, "loss_scale", "backoff_factor");
    assert_refuses(add_loss_scale(m)->backoff_factor = 1.5, "loss_scale", "backoff_factor");
    assert_refuses(add_loss_scale(m)->growth_interval = 0, "loss_scale", "growth_interval");
    assert_refuses(add_loss_scale(m)->min = 1e-40, "loss_scale", "min");
    assert_refuses(add_loss_scale(m)->max = 1e39, "loss_scale", "max");
    assert_refuses(add_loss_scale(m)->max = 1, "loss_scale", "");
}

TEST(a_weight_that_is_no_valid_tensor) {
    evs_device_type elsewhere = test_device().type == EVS_CPU ? EVS_CUDA : EVS_CPU;
    assert_refuses(param->weight.data = NULL, SECOND ".weight", "NULL");
    assert_refuses(param->weight.data = (char *)param->weight.data + 2, SECOND ".weight", "align");
    assert_refuses(param->weight.dtype = EVS_I32, SECOND ".weight", "i32");
    assert_refuses(param->weight.dtype = (evs_dtype)99, SECOND ".weight", "type");
    assert_refuses(param->weight.ndim = EVS_MAX_DIMS + 1, SECOND ".weight", "dim");
    assert_refuses(param->weight.ndim = -1, SECOND ".weight", "dim");
    assert_refuses(param->weight.shape[1] = -6, SECOND ".weight", "-6");
    assert_refuses(param->weight.shape[0] = INT64_MAX / 2, SECOND ".weight", "");
    assert_refuses(param->weight.strides[0] = INT64_MIN, SECOND ".weight", "");
    assert_refuses(param->weight.device.type = elsewhere, SECOND ".weight", "context");
    assert_refuses(param->weight.device.index = 1, SECOND ".weight", "context");
}

TEST(formats_that_do_not_fit) {
    assert_refuses(param->weight_format = EVS_WEIGHTS_MASTER, SECOND ".weight_format", "f32");
    assert_refuses(param->weight_format = (evs_weight_format)99, SECOND ".weight_format", "99");
    assert_refuses(param->moment_format = (evs_moment_format)99, SECOND ".moment_format", "99");
    assert_refuses(add_copy(m, 1, new_tensor(EVS_F32, SHAPE)), SECOND ".half_copy", "f32");
    assert_refuses(add_copy(m, 1, new_tensor(EVS_F16, DIMS(24))), SECOND ".half_copy", "shape");
}

TEST(lent_state_that_does_not_fit) {
    evs_tensor fitting = new_tensor(EVS_F32, SHAPE);
    assert_refuses(lend_state(m, 1, "velocity", fitting), SECOND ".state", "velocity");
    assert_refuses(lend_state(m, 1, NULL, fitting), SECOND ".state", "NULL");
    assert_refuses(lend_state(m, 1, "master", fitting), SECOND ".state", "master");
    assert_refuses(lend_state(m, 1, "max_exp_avg_sq", fitting), SECOND ".state", "max_exp_avg_sq");
    assert_refuses(lend_state(m, 1, "exp_avg", new_tensor(EVS_F64, SHAPE)),
                   SECOND ".state[\"exp_avg\"]", "f64");
    assert_refuses(lend_state(m, 1, "exp_avg", new_tensor(EVS_F32, DIMS(6, 4))),
                   SECOND ".state[\"exp_avg\"]", "shape");
    assert_refuses(lend_state(m, 1, "step", new_tensor(EVS_F32, NO_DIMS)),
                   SECOND ".state[\"step\"]", "f32");
    assert_refuses(lend_state(m, 1, "step", new_tensor(EVS_I64, DIMS(2))),
                   SECOND ".state[\"step\"]", "element");
    assert_refuses(lend_state(m, 1, "exp_avg", new_clone(lend_state(m, 1, "exp_avg", fitting))),
                   "exp_avg", "twice");
    assert_refuses(lend_state(m, WHOLE, "grad_norm", new_tensor(EVS_F32, NO_DIMS)),
                   "state[\"grad_norm\"]", "f32");
    assert_refuses(lend_state(m, WHOLE, "loss_scale", new_tensor(EVS_F32, NO_DIMS)), "state",
                   "loss_scale");
}

TEST(outputs_that_do_not_fit) {
    assert_refuses(add_output(m, 1, "grad", new_tensor(EVS_F32, SHAPE)), SECOND ".outputs", "grad");
    assert_refuses(add_output(m, 1, "weight", new_tensor(EVS_F16, SHAPE)),
                   SECOND ".outputs[\"weight\"]", "f16");
    assert_refuses(add_output(m, 1, "exp_avg", new_tensor(EVS_F32, DIMS(4, 5))),
                   SECOND ".outputs[\"exp_avg\"]", "shape");
}

TEST(the_same_weight_added_twice) {
    assert_refuses(param->weight = m->params[0].weight, SECOND ".weight", "params[0].weight");
}

static evs_tensor as_f16(evs_tensor tensor) {
    tensor.dtype = EVS_F16;
    return tensor;
}

TEST(written_tensors_that_overlap) {
    evs_tensor buffer = new_tensor(EVS_F32, DIMS(100));
    evs_tensor front = strided_view(buffer, 0, SHAPE, DIMS(6, 1));
    evs_tensor from_its_last = strided_view(buffer, 23, SHAPE, DIMS(6, 1));
    evs_tensor back_to_its_last = strided_view(buffer, 46, SHAPE, DIMS(-6, -1));
    evs_tensor transposed = strided_view(buffer, 0, SHAPE, DIMS(1, 4));
    evs_tensor count = new_filled(EVS_I64, NO_DIMS, 0);
    uint64_t before = hash_tensor(0, buffer);

    assert_refuses((m->params[0].weight = front, param->weight = from_its_last), SECOND, "overlap");
    assert_refuses((m->params[0].weight = front, param->weight = back_to_its_last), SECOND,
                   "overlap");
    assert_refuses((m->params[0].weight = strided_view(buffer, 0, DIMS(9), DIMS(2)),
                    param->weight = strided_view(buffer, 1, DIMS(9), DIMS(3))),
                   SECOND, "overlap");
    assert_refuses(param->weight.strides[0] = 0, SECOND ".weight", "overlap");
    assert_refuses(param->weight.strides[0] = 5, SECOND ".weight", "overlap");
    assert_refuses(lend_state(m, 1, "exp_avg", param->weight), "exp_avg", "overlap");
    assert_refuses(lend_state(m, 1, "exp_avg_sq", lend_state(m, 1, "exp_avg", front)), "exp_avg_sq",
                   "overlap");
    assert_refuses(lend_state(m, 1, "step", lend_state(m, 0, "step", count)), "step", "overlap");
    assert_refuses(lend_state(m, WHOLE, "skipped_steps", lend_state(m, 0, "step", count)),
                   "skipped_steps", "overlap");
    assert_refuses(add_copy(m, 1, as_f16(param->weight)), "copy", "overlap");
    assert_refuses(add_output(m, 1, "weight", m->params[0].weight), "outputs", "overlap");
    assert_refuses((param->weight = front, add_output(m, 1, "weight", transposed)), "outputs",
                   "overlap");
    assert_int_equal(hash_tensor(0, buffer), before);
}
