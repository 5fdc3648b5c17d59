/* What an existing optimizer refuses. After every refusal it must step like a twin that was never
 * asked, which shows that nothing was written or remembered. */
#include "model.h"

#include <math.h>

static void assert_unharmed(model *m) {
    model *twin = plain_model();
    assert_same_params(m, twin);
    assert_holds(m->grads[0], twin->grads[0]);
    m->step = twin->step;
    take_step(m);
    take_step(twin);
    assert_same_params(m, twin);
    assert_exactly(state_value(m, WHOLE, "skipped_steps"), 0);
}

TEST(a_null_optimizer) {
    const evs_group group = lively_group(EVS_ADAMW);
    evs_tensor tensor;
    int64_t count = 0;
    assert_refused(evs_optimizer_step(NULL, NULL), "optimizer", "NULL");
    assert_refused(evs_optimizer_measure(NULL, NULL), "optimizer", "NULL");
    assert_refused(evs_optimizer_apply(NULL, NULL), "optimizer", "NULL");
    assert_refused(evs_optimizer_set_grad(NULL, 0, NULL), "optimizer", "NULL");
    assert_refused(evs_optimizer_set_group(NULL, 0, &group), "optimizer", "NULL");
    assert_refused(evs_optimizer_get_state(NULL, 0, "step", &tensor), "optimizer", "NULL");
    assert_refused(evs_optimizer_list_state(NULL, 0, NULL, 0, &count), "optimizer", "NULL");
}

static evs_status offer_grad(model *m, evs_tensor grad) {
    return evs_optimizer_set_grad(optimizer_of(m), 1, &grad);
}

TEST(a_gradient_that_does_not_fit) {
    model *m = plain_model();
    dims shape = shape_of(m->grads[1]);
    assert_refused(offer_grad(m, new_tensor(EVS_F64, shape)), "params[1].grad", "f64");
    assert_refused(offer_grad(m, new_tensor(EVS_I32, shape)), "params[1].grad", "i32");
    assert_refused(offer_grad(m, new_tensor(EVS_F32, DIMS(23, 3))), "params[1].grad", "shape");
    assert_refused(offer_grad(m, new_tensor(EVS_F32, DIMS(69))), "params[1].grad", "shape");
    evs_tensor grad = m->grads[1];
    grad.data = NULL;
    assert_refused(offer_grad(m, grad), "params[1].grad", "NULL");
    grad.data = (char *)m->grads[1].data + 1;
    assert_refused(offer_grad(m, grad), "params[1].grad", "align");
    grad = m->grads[1];
    grad.device.index = 1;
    assert_refused(offer_grad(m, grad), "params[1].grad", "context");
    assert_refused(evs_optimizer_set_grad(m->optimizer, 3, NULL), "param", "3");
    assert_refused(evs_optimizer_set_grad(m->optimizer, -1, NULL), "param", "-1");
    assert_unharmed(m);
}

/* An overlap may be found when the gradient is bound, or when the step shows what is written. */
static void assert_overlap_is_refused(model *m, evs_tensor grad) {
    evs_status status = offer_grad(m, grad);
    assert_refused(status == EVS_OK ? try_step(m) : status, ".grad", "overlap");
    bind_grad(m, 1, m->grads[1]);
}

TEST(a_gradient_that_overlaps_what_is_written) {
    model *m = plain_model();
    dims shape = shape_of(m->grads[1]);
    assert_overlap_is_refused(m, m->params[1].weight);
    assert_overlap_is_refused(m, strided_view(m->params[0].weight, 100, shape, DIMS(23, 1)));
    assert_overlap_is_refused(m, state_of(m, 1, "exp_avg"));
    assert_unharmed(m);
}

TEST(gradients_that_overlap_cannot_be_zeroed) {
    model *m = plain_model();
    dims shape = shape_of(m->grads[1]);
    m->step.zero_grads = true;
    assert_overlap_is_refused(m, strided_view(m->grads[0], 100, shape, DIMS(23, 1)));
    assert_overlap_is_refused(m, strided_view(m->grads[1], 0, shape, DIMS(0, 1)));
    assert_unharmed(m);
}

TEST(a_group_that_does_not_fit) {
    model *m = plain_model();
    evs_optimizer *optimizer = optimizer_of(m);
    evs_group group = lively_group(EVS_ADAM);
    assert_refused(evs_optimizer_set_group(optimizer, 0, &group), ".rule", "");
    group = m->group;
    group.amsgrad = true;
    assert_refused(evs_optimizer_set_group(optimizer, 0, &group), "group", "amsgrad");
    group = m->group;
    group.lr.value = 0.5;
    assert_refused(evs_optimizer_set_group(optimizer, 1, &group), "index", "1");
    assert_refused(evs_optimizer_set_group(optimizer, -1, &group), "index", "-1");
    group.beta2 = 1.5;
    assert_refused(evs_optimizer_set_group(optimizer, 0, &group), ".beta2", "1.5");
    assert_refused(evs_optimizer_set_group(optimizer, 0, NULL), "group", "NULL");
    assert_unharmed(m);
}

TEST(state_that_does_not_exist) {
    evs_optimizer *optimizer = optimizer_of(plain_model());
    evs_tensor tensor;
    int64_t count = 0;
    assert_refused(evs_optimizer_get_state(optimizer, 0, "master", &tensor), "name", "master");
    assert_refused(evs_optimizer_get_state(optimizer, WHOLE, "step", &tensor), "name", "step");
    assert_refused(evs_optimizer_get_state(optimizer, 3, "step", &tensor), "param", "3");
    assert_refused(evs_optimizer_get_state(optimizer, 0, NULL, &tensor), "name", "NULL");
    assert_refused(evs_optimizer_get_state(optimizer, 0, "step", NULL), "tensor", "NULL");
    assert_refused(evs_optimizer_list_state(optimizer, -2, NULL, 0, &count), "param", "-2");
    assert_refused(evs_optimizer_list_state(optimizer, 0, NULL, 4, &count), "list", "NULL");
    assert_refused(evs_optimizer_list_state(optimizer, 0, NULL, 0, NULL), "count", "NULL");
}

/* The step and both its halves refuse the model's options, which then become valid again. */
static void check_options_refused(location where, model *m, const char *argument,
                                  const char *word) {
    evs_status (*const calls[])(evs_optimizer *, const evs_step_options *) = {
        evs_optimizer_step, evs_optimizer_measure, evs_optimizer_apply};
    m->step.zero_grads = true;
    for (int i = 0; i < COUNT_OF(calls); i++)
        check_status(where, calls[i](optimizer_of(m), &m->step), EVS_INVALID_ARGUMENT, argument,
                     word);
    m->step = (evs_step_options)EVS_STEP_OPTIONS_INIT;
}

#define assert_step_refuses(m, change, argument, word)                                             \
    ((void)((m)->step.change), check_options_refused(HERE, m, argument, word))

TEST(step_options_out_of_range) {
    model *m = plain_model();
    assert_step_refuses(m, struct_size = 0, "options", "struct_size");
    assert_step_refuses(m, max_grad_norm = 0, "options.max_grad_norm", "0");
    assert_step_refuses(m, max_grad_norm = -1, "options.max_grad_norm", "-1");
    assert_step_refuses(m, max_grad_norm = NAN, "options.max_grad_norm", "nan");
    assert_step_refuses(m, grad_scale.value = 0, "options.grad_scale", "0");
    assert_step_refuses(m, grad_scale.value = -1, "options.grad_scale", "-1");
    assert_step_refuses(m, grad_scale.value = INFINITY, "options.grad_scale", "inf");
    assert_step_refuses(m, grad_scale = new_device_scalar(EVS_F16, 1), "options.grad_scale", "f16");
    assert_step_refuses(m, found_inf = new_device_scalar(EVS_F16, 0), "options.found_inf", "f16");
    assert_step_refuses(m, step = -1, "options.step", "-1");
    evs_scalar misaligned = new_device_scalar(EVS_F32, 0);
    misaligned.pointer = (const char *)misaligned.pointer + 1;
    assert_step_refuses(m, found_inf = misaligned, "options.found_inf", "align");
    assert_unharmed(m);
}

TEST(a_scale_beside_a_dynamic_loss_scale) {
    model *m = plain_model();
    add_loss_scale(m)->initial = 1;
    assert_step_refuses(m, grad_scale.value = 2, "options.grad_scale", "loss scale");
    assert_step_refuses(m, grad_scale = new_device_scalar(EVS_F32, 1), "options.grad_scale",
                        "loss scale");
    assert_unharmed(m);
}
