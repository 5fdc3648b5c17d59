#include "reference.h"

#include <math.h>
#include <string.h>

/* What depends on the step but not on the element. */
typedef struct schedule {
    double c1, c2;    /* the bias corrections */
    double rectifier; /* RAdam's; 0 while the variance is intractable */
} schedule;

static schedule schedule_at(const evs_group *group, double t) {
    schedule now = {1 - pow(group->beta1, t), 1 - pow(group->beta2, t), 0};
    double limit = 2 / (1 - group->beta2) - 1;
    double rho = limit - 2 * t * pow(group->beta2, t) / now.c2;
    if (rho > 5)
        now.rectifier = sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho));
    return now;
}

static double descent(const evs_group *group, schedule now, const reference_element *e) {
    double lr = group->lr.value;
    double v = group->amsgrad ? e->max_exp_avg_sq : e->exp_avg_sq;
    if (group->rule == EVS_TRANSFORMERS_ADAMW) {
        double size = group->correct_bias ? lr * sqrt(now.c2) / now.c1 : lr;
        if (group->step_size >= 0)
            size = group->step_size;
        return size * e->exp_avg / (sqrt(v) + group->eps);
    }
    double momentum = lr * e->exp_avg / now.c1;
    if (group->rule != EVS_RADAM)
        return momentum / (sqrt(v / now.c2) + group->eps);
    if (now.rectifier == 0)
        return momentum;
    return momentum * now.rectifier * sqrt(now.c2) / (sqrt(v) + group->eps);
}

static double decay_factor(const evs_group *group, double weight, double step) {
    const bool decays = !group->cautious_decay || weight * step >= 0;
    return 1 - decays * group->lr.value * group->weight_decay;
}

static void update_like_adam(const evs_group *group, schedule now, reference_element *e, double g) {
    bool decays_first = group->rule == EVS_ADAMW || group->decoupled_weight_decay;
    bool decays_last = group->rule == EVS_TRANSFORMERS_ADAMW;
    if (!decays_first && !decays_last)
        g += group->weight_decay * e->weight;
    e->exp_avg = group->beta1 * e->exp_avg + (1 - group->beta1) * g;
    e->exp_avg_sq = group->beta2 * e->exp_avg_sq + (1 - group->beta2) * g * g;
    e->max_exp_avg_sq = fmax(e->max_exp_avg_sq, e->exp_avg_sq);
    const double step = descent(group, now, e);
    const double decay = decay_factor(group, e->weight, step);
    e->weight = e->weight * (decays_first ? decay : 1) - step;
    if (decays_last)
        e->weight *= decay;
}

static void update_sgd(const evs_group *group, int64_t t, reference_element *e, double g) {
    g += group->weight_decay * e->weight;
    if (group->momentum != 0) {
        e->momentum_buffer =
            t == 1 ? g : group->momentum * e->momentum_buffer + (1 - group->dampening) * g;
        g = group->nesterov ? g + group->momentum * e->momentum_buffer : e->momentum_buffer;
    }
    e->weight -= group->lr.value * g;
}

static void update_lion(const evs_group *group, reference_element *e, double g) {
    double blend = group->beta1 * e->exp_avg + (1 - group->beta1) * g;
    e->weight *= decay_factor(group, e->weight, blend);
    e->weight -= group->lr.value * ((blend > 0) - (blend < 0));
    e->exp_avg = group->beta2 * e->exp_avg + (1 - group->beta2) * g;
}

static void update_ademamix(const evs_group *group, double t, schedule now, reference_element *e,
                            double g) {
    double alpha =
        group->t_alpha ? fmin(t * group->alpha / group->t_alpha, group->alpha) : group->alpha;
    double beta3 = group->beta3;
    if (group->t_beta3) {
        double first = log(group->beta1);
        double last = log(beta3);
        double done = t / group->t_beta3;
        beta3 = fmin(exp(first * last / ((1 - done) * last + done * first)), beta3);
    }
    e->exp_avg = group->beta1 * e->exp_avg + (1 - group->beta1) * g;
    e->exp_avg_slow = beta3 * e->exp_avg_slow + (1 - beta3) * g;
    e->exp_avg_sq = group->beta2 * e->exp_avg_sq + (1 - group->beta2) * g * g;
    double mix = e->exp_avg / now.c1 + alpha * e->exp_avg_slow;
    e->weight -= group->lr.value * (mix / (sqrt(e->exp_avg_sq / now.c2) + group->eps) +
                                    group->weight_decay * e->weight);
}

static void update_rmsprop(const evs_group *group, reference_element *e, double g) {
    g += group->weight_decay * e->weight;
    e->exp_avg_sq = group->alpha * e->exp_avg_sq + (1 - group->alpha) * g * g;
    e->exp_avg = group->centered ? group->alpha * e->exp_avg + (1 - group->alpha) * g : 0;
    e->momentum_buffer = group->momentum * e->momentum_buffer +
                         g / (sqrt(e->exp_avg_sq - e->exp_avg * e->exp_avg) + group->eps);
    e->weight -= group->lr.value * e->momentum_buffer;
}

static void update_adagrad(const evs_group *group, double t, reference_element *e, double g) {
    g += group->weight_decay * e->weight;
    e->exp_avg_sq += g * g;
    e->weight -=
        group->lr.value / (1 + (t - 1) * group->lr_decay) * g / (sqrt(e->exp_avg_sq) + group->eps);
}

void reference_update(const evs_group *group, int64_t t, reference_element *elements,
                      const double *grads, double factor, int64_t count) {
    schedule now = schedule_at(group, (double)t);
    for (int64_t i = 0; i < count; i++) {
        double g = grads[i] * (group->maximize ? -factor : factor);
        if (group->rule == EVS_SGD)
            update_sgd(group, t, &elements[i], g);
        else if (group->rule == EVS_LION)
            update_lion(group, &elements[i], g);
        else if (group->rule == EVS_ADEMAMIX)
            update_ademamix(group, (double)t, now, &elements[i], g);
        else if (group->rule == EVS_RMSPROP)
            update_rmsprop(group, &elements[i], g);
        else if (group->rule == EVS_ADAGRAD)
            update_adagrad(group, (double)t, &elements[i], g);
        else if (group->rule <= EVS_RADAM)
            update_like_adam(group, now, &elements[i], g);
    }
}

static int64_t size_of_param(const reference *ref, int64_t param) {
    return count_elements(ref->followed->params[param].weight);
}

reference new_reference(model *followed) {
    reference ref = {.followed = followed};
    for (int64_t p = 0; p < followed->num_params; p++)
        ref.count += size_of_param(&ref, p);
    ref.elements = scratch_array(reference_element, ref.count);
    ref.tensors = scratch_array(reference_tensor, followed->num_params);
    reference_element *next = ref.elements;
    for (int64_t p = 0; p < followed->num_params; p++) {
        const evs_param *param = &followed->params[p];
        const evs_group *group = &followed->options.groups[param->group];
        const int64_t size = size_of_param(&ref, p);
        ref.tensors[p] = (reference_tensor){group,
                                            shape_of(param->weight),
                                            size,
                                            param->in_norm,
                                            epsilon_of(param->weight.dtype),
                                            next,
                                            .grads = scratch_array(double, size),
                                            .rows = scratch_array(double, size),
                                            .columns = scratch_array(double, size)};
        const double *weights = read_values(param->weight);
        for (const double *w = weights; w < weights + size; w++)
            *next++ = (reference_element){*w, .exp_avg_sq = group->initial_accumulator_value,
                                          .z = *w, .p0 = *w, .weight_ema = *w};
    }
    return ref;
}

static double norm_of(const reference *ref, const double *grads) {
    double sum = 0;
    for (int64_t p = 0; p < ref->followed->num_params; p++) {
        int64_t size = size_of_param(ref, p);
        for (int64_t i = 0; i < size && ref->followed->params[p].in_norm; i++)
            sum += grads[i] * grads[i];
        grads += size;
    }
    return sqrt(sum);
}

void follow_step_on(reference *ref, const double *grads) {
    const model *m = ref->followed;
    double scale = m->step.grad_scale.value;
    ref->steps++;
    ref->grad_norm = norm_of(ref, grads) / scale;
    double factor = fmin(1, m->step.max_grad_norm / (ref->grad_norm + 1e-6)) / scale;
    int64_t t = m->step.step ? m->step.step : ref->steps;
    reference_tensor *end = ref->tensors + m->num_params;
    for (reference_tensor *x = ref->tensors; x < end; grads += x++->count) {
        for (int64_t i = 0; i < x->count; i++)
            x->grads[i] = grads[i] * (x->group->maximize ? -factor : factor);
        reference_update(x->group, t, x->elements, grads, factor, x->count);
        reference_step_tensor(x, t);
    }
    reference_step_prodigy(ref->tensors, m->num_params, &ref->distance);
    for (reference_tensor *x = ref->tensors; x < end; x++)
        for (reference_element *e = x->elements; e < x->elements + x->count; e++)
            e->weight_ema += (1 - x->group->ema_decay) * (e->weight - e->weight_ema);
}

void follow_step(reference *ref) {
    scope temporaries = begin_scope();
    double *grads = scratch_array(double, ref->count);
    for (int64_t p = 0, first = 0; p < ref->followed->num_params; first += size_of_param(ref, p++))
        memcpy(grads + first, read_values(ref->followed->grads[p]),
               (size_t)size_of_param(ref, p) * sizeof *grads);
    follow_step_on(ref, grads);
    end_scope(temporaries);
}

static double field_at(const reference *ref, int64_t index, size_t field) {
    return *(const double *)((const char *)&ref->elements[index] + field);
}

static void check_field(location where, const reference *ref, const char *name, size_t field) {
    double largest = 0;
    for (int64_t i = 0; i < ref->count; i++)
        largest = fmax(largest, fabs(field_at(ref, i, field)));
    for (int64_t p = 0, first = 0; p < ref->followed->num_params;
         first += size_of_param(ref, p++)) {
        if (!has_state(ref->followed, p, name))
            continue;
        evs_tensor tensor = state_of(ref->followed, p, name);
        /* The floor is for f64, where the reference's own 1 - beta^t loses digits. A rounded decay
         * factor errs the same way on every step. */
        double unit = fmax(epsilon_of(tensor.dtype), 2e-14);
        double tolerance = largest * unit * (4 + (double)ref->steps / 3);
        const double *values = read_values(tensor);
        for (int64_t i = 0, size = size_of_param(ref, p); i < size; i++) {
            double expected = field_at(ref, first + i, field);
            if (!(fabs(values[i] - expected) <= tolerance))
                fail_at(where, "step %lld: params[%lld].%s[%lld] is %.17g, not within %g of %.17g",
                        (long long)ref->steps, (long long)p, name, (long long)i, values[i],
                        tolerance, expected);
        }
    }
}

void check_follows(location where, const reference *ref) {
    check_field(where, ref, "exp_avg", offsetof(reference_element, exp_avg));
    check_field(where, ref, "exp_avg_sq", offsetof(reference_element, exp_avg_sq));
    check_field(where, ref, "max_exp_avg_sq", offsetof(reference_element, max_exp_avg_sq));
    check_field(where, ref, "momentum_buffer", offsetof(reference_element, momentum_buffer));
    check_field(where, ref, "exp_avg_slow", offsetof(reference_element, exp_avg_slow));
    check_field(where, ref, "square_avg", offsetof(reference_element, exp_avg_sq));
    check_field(where, ref, "sum", offsetof(reference_element, exp_avg_sq));
    check_field(where, ref, "variance", offsetof(reference_element, exp_avg_sq));
    check_field(where, ref, "grad_avg", offsetof(reference_element, exp_avg));
    check_field(where, ref, "s", offsetof(reference_element, exp_avg_slow));
    check_field(where, ref, "z", offsetof(reference_element, z));
    check_field(where, ref, "weight_ema", offsetof(reference_element, weight_ema));
    check_field(where, ref, "weight", offsetof(reference_element, weight));
}
