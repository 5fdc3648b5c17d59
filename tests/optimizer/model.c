#include "model.h"

#include <stdio.h>
#include <string.h>

const char *const tensor_names[NUM_TENSOR_NAMES] = {"weight",
                                                    "step",
                                                    "exp_avg",
                                                    "exp_avg_sq",
                                                    "max_exp_avg_sq",
                                                    "master",
                                                    "remainder",
                                                    "exp_avg_codes",
                                                    "exp_avg_scales",
                                                    "exp_avg_sq_codes",
                                                    "exp_avg_sq_scales",
                                                    "max_exp_avg_sq_codes",
                                                    "max_exp_avg_sq_scales",
                                                    "momentum_buffer",
                                                    "momentum_buffer_codes",
                                                    "momentum_buffer_scales",
                                                    "exp_avg_slow",
                                                    "weight_ema",
                                                    "square_avg",
                                                    "square_avg_codes",
                                                    "square_avg_scales",
                                                    "grad_avg",
                                                    "sum",
                                                    "sum_codes",
                                                    "sum_scales",
                                                    "variance",
                                                    "variance_codes",
                                                    "variance_scales",
                                                    "s",
                                                    "z",
                                                    "p0",
                                                    "row_var",
                                                    "col_var",
                                                    "exp_avg_sq_row",
                                                    "exp_avg_sq_col",
                                                    "RMS",
                                                    "lr_max",
                                                    "weight_sum"};

model *new_model(evs_group group) {
    model *m = scratch(sizeof *m);
    *m = (model){.context = test_context(),
                 .options = EVS_OPTIMIZER_OPTIONS_INIT,
                 .group = group,
                 .step = EVS_STEP_OPTIONS_INIT};
    m->options.groups = &m->group;
    m->options.num_groups = 1;
    return m;
}

model *random_model(evs_group group, evs_dtype weight_type, evs_dtype grad_type) {
    const dims shapes[] = {DIMS(TILE + 35), DIMS(3, 23), DIMS(1)};
    model *m = new_model(group);
    for (int i = 0; i < COUNT_OF(shapes); i++)
        add_random_param(m, new_tensor(weight_type, shapes[i]), new_tensor(grad_type, shapes[i]));
    return m;
}

model *plain_model(void) {
    return random_model(lively_group(EVS_ADAMW), EVS_F32, EVS_F32);
}

model *clipped_model(void) {
    model *m = plain_model();
    m->step.max_grad_norm = 1;
    return m;
}

model *constant_model(evs_rule rule, double weight, double grad) {
    model *m = new_model((evs_group)EVS_GROUP_INIT(rule));
    add_param(m, new_filled(EVS_F32, DIMS(37), weight), new_filled(EVS_F32, DIMS(37), grad));
    return m;
}

model *with_formats(model *m, evs_weight_format weights, evs_moment_format moments) {
    for (int64_t i = 0; i < m->num_params; i++) {
        m->params[i].weight_format = weights;
        m->params[i].moment_format = moments;
    }
    return m;
}

/* A copy of the array with room for as many again, and one more. */
static void *grown(const void *array, int64_t count, size_t size) {
    void *larger = scratch((size_t)(2 * count + 1) * size);
    return count ? memcpy(larger, array, (size_t)count * size) : larger;
}

evs_param *add_param(model *m, evs_tensor weight, evs_tensor grad) {
    int64_t index = m->num_params++;
    bool is_full = (index & (index + 1)) == 0;
    if (is_full) {
        m->params = grown(m->params, index, sizeof *m->params);
        m->grads = grown(m->grads, index, sizeof *m->grads);
    }
    m->params[index] = (evs_param)EVS_PARAM_INIT;
    m->params[index].weight = weight;
    m->grads[index] = grad;
    m->options.params = m->params;
    m->options.num_params = m->num_params;
    return &m->params[index];
}

evs_param *add_random_param(model *m, evs_tensor weight, evs_tensor grad) {
    write_random(weight, (uint64_t)m->num_params, 1);
    write_random(grad, ~(uint64_t)m->num_params, 1);
    return add_param(m, weight, grad);
}

static evs_tensor append_named(const evs_named_tensor **list, int64_t *count, const char *name,
                               evs_tensor tensor) {
    evs_named_tensor *longer = grown(*list, *count, sizeof *longer);
    longer[(*count)++] = (evs_named_tensor){name, tensor};
    *list = longer;
    return tensor;
}

evs_tensor lend_state(model *m, int64_t param, const char *name, evs_tensor tensor) {
    if (param == WHOLE)
        return append_named(&m->options.state, &m->options.num_state, name, tensor);
    return append_named(&m->params[param].state, &m->params[param].num_state, name, tensor);
}

evs_tensor add_output(model *m, int64_t param, const char *name, evs_tensor tensor) {
    return append_named(&m->params[param].outputs, &m->params[param].num_outputs, name, tensor);
}

evs_tensor add_copy(model *m, int64_t param, evs_tensor tensor) {
    m->params[param].half_copy = memcpy(scratch(sizeof tensor), &tensor, sizeof tensor);
    return tensor;
}

evs_loss_scale *add_loss_scale(model *m) {
    evs_loss_scale *loss_scale = scratch(sizeof *loss_scale);
    *loss_scale = (evs_loss_scale)EVS_LOSS_SCALE_INIT;
    m->options.loss_scale = loss_scale;
    return loss_scale;
}

static const evs_tensor *grad_or_null(const model *m, int64_t param) {
    return m->grads[param].dtype ? &m->grads[param] : NULL;
}

static void destroy_optimizer(void *optimizer) {
    evs_optimizer_destroy(optimizer);
}

evs_status try_create(model *m) {
    evs_status status = evs_optimizer_create(m->context, &m->options, &m->optimizer);
    if (status == EVS_OK)
        defer(destroy_optimizer, m->optimizer);
    for (int64_t i = 0; i < m->num_params && status == EVS_OK; i++)
        if (grad_or_null(m, i))
            status = evs_optimizer_set_grad(m->optimizer, i, &m->grads[i]);
    return status;
}

evs_optimizer *optimizer_of(model *m) {
    if (!m->optimizer)
        assert_ok(try_create(m));
    return m->optimizer;
}

void bind_grad(model *m, int64_t param, evs_tensor grad) {
    m->grads[param] = grad;
    assert_ok(evs_optimizer_set_grad(optimizer_of(m), param, grad_or_null(m, param)));
}

void next_batch(model *m) {
    m->batch++;
    /* Every other batch is faint, so that the second moment also falls. */
    double amplitude = m->batch % 2 ? 1 : 0.0625;
    for (int64_t i = 0; i < m->num_params; i++)
        if (grad_or_null(m, i))
            write_random(m->grads[i], m->batch << 32 | (uint64_t)i, amplitude);
}

evs_status try_step(model *m) {
    return evs_optimizer_step(optimizer_of(m), &m->step);
}

void take_step(model *m) {
    assert_ok(try_step(m));
}

void train(model *m, int steps) {
    for (int i = 0; i < steps; i++) {
        next_batch(m);
        take_step(m);
    }
}

static evs_status find_state(model *m, int64_t param, const char *name, evs_tensor *tensor) {
    if (strcmp(name, "weight") != 0)
        return evs_optimizer_get_state(optimizer_of(m), param, name, tensor);
    *tensor = m->params[param].weight;
    return EVS_OK;
}

evs_tensor state_of(model *m, int64_t param, const char *name) {
    evs_tensor tensor = {0};
    assert_ok(find_state(m, param, name, &tensor));
    return tensor;
}

bool has_state(model *m, int64_t param, const char *name) {
    evs_tensor tensor;
    return find_state(m, param, name, &tensor) == EVS_OK;
}

double state_value(model *m, int64_t param, const char *name) {
    return read_value(state_of(m, param, name), 0);
}

uint64_t hash_params(model *m) {
    uint64_t hash = 0;
    for (int64_t i = 0; i < m->num_params; i++)
        for (int n = 0; n < NUM_TENSOR_NAMES; n++)
            if (has_state(m, i, tensor_names[n]))
                hash = hash_tensor(hash, state_of(m, i, tensor_names[n]));
    return hash;
}

void check_same_params(location where, model *actual, model *expected) {
    for (int64_t i = 0; i < expected->num_params; i++) {
        for (int n = 0; n < NUM_TENSOR_NAMES; n++) {
            const char *name = tensor_names[n];
            char label[64];
            (void)snprintf(label, sizeof label, "params[%lld].%s", (long long)i, name);
            if (has_state(expected, i, name))
                check_holds(where, label, state_of(actual, i, name), state_of(expected, i, name));
        }
    }
}

void check_step_skips(location where, model *m) {
    uint64_t before = hash_params(m);
    double skipped = state_value(m, WHOLE, "skipped_steps");
    take_step(m);
    if (hash_params(m) != before)
        fail_at(where, "the step changed a parameter");
    check_near(where, state_value(m, WHOLE, "skipped_steps"), skipped + 1, 0);
}
