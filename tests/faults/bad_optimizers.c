/* Random bad descriptors for every entry point of the optimizer. */
#include "trial.h"

#include <float.h>
#include <math.h>

static evs_optimizer *some_optimizer(trial *t) {
    return or_null(t, "optimizer", t->m->optimizer);
}

/* A group that is `scheduled` may overshoot zero. */
static evs_group some_group(trial *t, evs_group g, bool scheduled) {
    const double least = scheduled ? -0.01 : 0;
    const double below_one = nextafter(1, 0);
    g.struct_size = some_size(t, "groups[0].struct_size", g.struct_size);
    g.rule = (evs_rule)some_i32(t, "groups[0].rule", (int32_t)g.rule, 0, 99);
    g.lr = some_scalar(t, "groups[0].lr", 0.5, scheduled ? -DBL_MAX : 0, DBL_MAX);
    g.beta1 = some_real(t, "groups[0].beta1", g.beta1, least, below_one);
    g.beta2 = some_real(t, "groups[0].beta2", g.beta2, 0, below_one);
    g.eps = some_real(t, "groups[0].eps", g.eps, 0, DBL_MAX);
    g.weight_decay = some_real(t, "groups[0].weight_decay", 0.5, least, DBL_MAX);
    g.step_size = some_real(t, "groups[0].step_size", g.step_size, -DBL_MAX, DBL_MAX);
    g.momentum = some_real(t, "groups[0].momentum", g.momentum, least, DBL_MAX);
    g.dampening = some_real(t, "groups[0].dampening", g.dampening, least, 1);
    g.lr_adjustment = (evs_lr_adjustment)some_i32(t, "groups[0].lr_adjustment", 0, 0, 2);
    g.ns_steps = some_i32(t, "groups[0].ns_steps", g.ns_steps, 0, 99);
    g.beta3 = some_real(t, "groups[0].beta3", g.beta3, 0, below_one);
    g.alpha = some_real(t, "groups[0].alpha", g.alpha, least, DBL_MAX);
    g.t_alpha = some_real(t, "groups[0].t_alpha", g.t_alpha, 0, DBL_MAX);
    g.t_beta3 = some_real(t, "groups[0].t_beta3", g.t_beta3, 0, DBL_MAX);
    for (int i = 0; i < 3; i++)
        g.ns_coefficients[i] = some_real(t, "groups[0].ns_coef", g.ns_coefficients[i], -64, 64);
    return g;
}

static evs_loss_scale some_loss_scale(trial *t) {
    evs_loss_scale s = EVS_LOSS_SCALE_INIT;
    s.struct_size = some_size(t, "loss_scale.struct_size", s.struct_size);
    s.initial = some_real(t, "loss_scale.initial", s.initial, s.min, s.max);
    s.growth_factor = some_real(t, "loss_scale.growth_factor", s.growth_factor, 1, DBL_MAX);
    s.backoff_factor = some_real(t, "loss_scale.backoff_factor", s.backoff_factor, DBL_TRUE_MIN, 1);
    s.growth_interval = some_i64(t, "loss_scale.growth_interval", s.growth_interval, 1, INT64_MAX);
    s.max = some_real(t, "loss_scale.max", s.max, s.min, FLT_MAX);
    s.min = some_real(t, "loss_scale.min", s.min, FLT_MIN, FLT_MAX);
    return s;
}

static const char *some_name(trial *t, const char *name, const char *good) {
    const char *const bad[] = {NULL, "", "exp_avg ", "%s%n"};
    return is_victim(t, name) ? bad[roll(&t->dice, COUNT_OF(bad))] : good;
}

static evs_param some_param(trial *t) {
    evs_param p = EVS_PARAM_INIT;
    p.struct_size = some_size(t, "params[0].struct_size", p.struct_size);
    p.weight = some_tensor(t, "params[0].weight", t->dtype);
    p.group = some_i32(t, "params[0].group", 0, 0, 0);
    p.weight_format =
        (evs_weight_format)some_i32(t, "params[0].weight_format", 0, 0, EVS_WEIGHTS_SPLIT16);
    p.moment_format = (evs_moment_format)some_i32(t, "params[0].moment_format", EVS_MOMENTS_F32, 0,
                                                  EVS_MOMENTS_F16);
    p.offset = some_i64(t, "params[0].offset", 0, 0, INT64_C(1) << 62);
    p.row_length = some_i64(t, "params[0].row_length", 0, 0, INT64_MAX);
    p.num_state = some_i64(t, "params[0].num_state", 1, 0, EVS_MAX_STATE_TENSORS);
    p.num_outputs = some_i64(t, "params[0].num_outputs", 1, 0, EVS_MAX_STATE_TENSORS);
    return p;
}

static evs_status create(trial *t, evs_rule rule) {
    const evs_group good = lively_group(rule);
    evs_group group = some_group(t, good, false);
    evs_loss_scale loss_scale = some_loss_scale(t);
    evs_param param = some_param(t);
    evs_named_tensor lent = {.name = some_name(t, "params[0].state", moments_of(&good)[0])};
    lent.tensor = some_tensor(t, "params[0].state", t->dtype == EVS_F64 ? EVS_F64 : EVS_F32);
    param.state = or_null(t, "params[0].state", &lent);
    evs_named_tensor output = {.name = some_name(t, "params[0].outputs", "weight")};
    output.tensor = some_tensor(t, "params[0].outputs", t->dtype);
    param.outputs = or_null(t, "params[0].outputs", &output);
    evs_tensor copy = some_tensor(t, "params[0].half_copy", EVS_BF16);
    param.half_copy = &copy;
    evs_tensor direction;
    if (rule == EVS_MUON) {
        direction = some_tensor(t, "params[0].direction", EVS_F32);
        param.direction = &direction;
    }
    evs_named_tensor total = {some_name(t, "options.state", "grad_norm"),
                              evs_tensor_view(test_device(), next_slot(t), EVS_F64, 0, NULL)};

    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.struct_size = some_size(t, "options.struct_size", options.struct_size);
    options.groups = or_null(t, "options.groups", &group);
    options.num_groups = some_i64(t, "options.num_groups", 1, 0, EVS_MAX_PARAMS);
    options.params = or_null(t, "options.params", &param);
    options.num_params = some_i64(t, "options.num_params", 1, 0, EVS_MAX_PARAMS);
    options.state = or_null(t, "options.state", &total);
    options.num_state = some_i64(t, "options.num_state", 1, 0, EVS_MAX_STATE_TENSORS);
    options.loss_scale = &loss_scale;
    evs_status status =
        evs_optimizer_create(or_null(t, "context", test_context()), or_null(t, "options", &options),
                             or_null(t, "optimizer", &t->out->optimizer));
    if (status == EVS_OK)
        evs_optimizer_destroy(t->out->optimizer);
    return status;
}

static evs_status create_elementwise(trial *t) {
    evs_rule rule = next_elementwise((evs_rule)roll(&t->dice, evs_rule_count()));
    const bool has_lines = rule == EVS_ADAFACTOR || rule == EVS_TRANSFORMERS_ADAFACTOR;
    return create(t, (int32_t)rule < evs_rule_count() && !has_lines ? rule : EVS_ADAMW);
}

static evs_status create_muon(trial *t) {
    return create(t, EVS_MUON);
}

static evs_status set_group(trial *t) {
    evs_group group = some_group(t, t->m->group, true);
    return evs_optimizer_set_group(some_optimizer(t), some_i64(t, "index", 0, 0, 0),
                                   or_null(t, "group", &group));
}

/* Half of the time it lies where the bound one does, so that the check tries its short cut. */
static evs_status set_grad(trial *t) {
    t->side = MAX_SIDE;
    evs_tensor grad = some_tensor(t, "params[0].grad", EVS_F32);
    if (grad.data && one_in(&t->dice, 2))
        grad.data = (char *)t->m->grads[0].data + (uintptr_t)grad.data % 2;
    return evs_optimizer_set_grad(some_optimizer(t), some_i64(t, "param", 0, 0, 0), &grad);
}

static evs_status collect_grad(trial *t) {
    t->side = MAX_SIDE;
    const evs_tensor grad = some_tensor(t, "grad", EVS_F32);
    const evs_tensor host = some_tensor(t, "host", EVS_F32);
    return evs_optimizer_collect_grad(some_optimizer(t), some_i64(t, "param", 0, 0, 0), &grad,
                                      or_null(t, "host", &host));
}

static evs_status list_state(trial *t) {
    return evs_optimizer_list_state(some_optimizer(t), some_i64(t, "param", 0, WHOLE, 0),
                                    or_null(t, "list", t->out->list),
                                    some_i64(t, "capacity", EVS_MAX_STATE_TENSORS, 0, INT64_MAX),
                                    or_null(t, "count", &t->out->count));
}

static evs_status get_state(trial *t) {
    return evs_optimizer_get_state(some_optimizer(t), some_i64(t, "param", 0, WHOLE, 0),
                                   some_name(t, "name", "step"),
                                   or_null(t, "tensor", &t->out->tensor));
}

static evs_status get_storage(trial *t) {
    return evs_optimizer_get_storage(some_optimizer(t), some_i64(t, "param", 0, 0, 0),
                                     some_name(t, "name", "exp_avg"),
                                     or_null(t, "storage", &t->out->storage));
}

static evs_status step_or_half(trial *t) {
    evs_status (*const calls[])(evs_optimizer *, const evs_step_options *) = {
        evs_optimizer_step, evs_optimizer_measure, evs_optimizer_apply};
    int which = roll(&t->dice, COUNT_OF(calls));
    evs_step_options o = EVS_STEP_OPTIONS_INIT;
    o.zero_grads = one_in(&t->dice, 2);
    o.struct_size = some_size(t, "options.struct_size", o.struct_size);
    o.max_grad_norm = some_real(t, "options.max_grad_norm", INFINITY, DBL_TRUE_MIN, INFINITY);
    o.grad_scale = some_scalar(t, "options.grad_scale", 1, DBL_TRUE_MIN, DBL_MAX);
    o.found_inf = some_scalar(t, "options.found_inf", 0, -INFINITY, INFINITY);
    o.step = some_i64(t, "options.step", 0, 0, INT64_MAX);
    return calls[which](some_optimizer(t), &o);
}

static evs_status finish(trial *t) {
    return evs_optimizer_apply_directions(some_optimizer(t));
}

TEST(creating) {
    const entry_point points[] = {{"elementwise", create_elementwise}, {"Muon", create_muon}};
    check_bad_calls(points, COUNT_OF(points), ALL_BAD_CALLS / 3);
}

TEST(using) {
    const entry_point points[] = {
        {"set_group", set_group}, {"set_grad", set_grad},       {"list_state", list_state},
        {"get_state", get_state}, {"get_storage", get_storage}, {"step", step_or_half},
        {"finish", finish}};
    check_bad_calls(points, COUNT_OF(points), ALL_BAD_CALLS / 4);
}

/* On a GPU, the trial's tensors are not pinned. */
TEST_ON(CPUS, collecting) {
    check_bad_calls(&(entry_point){"collect_grad", collect_grad}, 1, ALL_BAD_CALLS / 20);
}
