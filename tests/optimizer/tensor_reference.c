/* The f64 reference of the rules that see more than an element. */
#include "reference.h"

#include <math.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): e is being declared */
#define EACH(e, x)                                                                                 \
    for (reference_element *e = (x)->elements; (e) < (x)->elements + (x)->count; (e)++)
/* NOLINTEND(bugprone-macro-parentheses) */

static double grad_of(const reference_tensor *x, const reference_element *e) {
    return x->grads[e - x->elements];
}

static double mix(double old, double fresh, double beta) {
    return beta * old + (1 - beta) * fresh;
}

static double norm_of_weight(const reference_tensor *x) {
    double sum = 0;
    EACH (e, x)
        sum += e->weight * e->weight;
    return sqrt(sum);
}

static double norm_of(const double *values, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i] * values[i];
    return sqrt(sum);
}

static void step_schedule_free(reference_tensor *x, double t) {
    const evs_group *o = x->group;
    double lr = o->lr.value * (o->warmup_steps ? fmin(1, t / o->warmup_steps) : 1);
    x->lr_max = fmax(x->lr_max, lr);
    double weight = pow(t, o->r) * pow(x->lr_max, o->weight_lr_power);
    x->weight_sum += weight;
    EACH (e, x) {
        double g = grad_of(x, e);
        double average = (e->weight - (1 - o->beta1) * e->z) / o->beta1;
        e->exp_avg_sq = mix(e->exp_avg_sq, g * g, o->beta2);
        e->z -= lr * (g / (sqrt(e->exp_avg_sq / (1 - pow(o->beta2, t))) + o->eps) +
                      o->weight_decay * e->weight);
        e->weight = mix(mix(e->z, average, weight / x->weight_sum), e->z, o->beta1);
    }
}

static void step_stable_adamw(reference_tensor *x, double t) {
    const evs_group *o = x->group;
    double sum = 0;
    EACH (e, x) {
        double g = grad_of(x, e);
        e->exp_avg = mix(e->exp_avg, g, (pow(o->beta1, t) - o->beta1) / (pow(o->beta1, t) - 1));
        e->exp_avg_sq =
            mix(e->exp_avg_sq, g * g, (pow(o->beta2, t) - o->beta2) / (pow(o->beta2, t) - 1));
        sum += g * g / fmax(e->exp_avg_sq, o->eps * o->eps);
    }
    double lr = o->lr.value / fmax(1, sqrt(sum / (double)x->count));
    EACH (e, x) {
        e->weight *= 1 - lr / (o->max_lr ? o->max_lr : 1) * o->weight_decay;
        e->weight -= lr * e->exp_avg / (sqrt(e->exp_avg_sq) + o->eps);
    }
}

static void find_lambs_direction(reference_tensor *x, double t, double *u) {
    const evs_group *o = x->group;
    double c1 = o->correct_bias ? 1 - pow(o->beta1, t) : 1;
    double c2 = o->correct_bias ? 1 - pow(o->beta2, t) : 1;
    double agreeing = 0;
    for (int64_t i = 0; i < x->count; i++) {
        reference_element *e = &x->elements[i];
        double g = x->grads[i];
        e->exp_avg = o->beta1 * e->exp_avg + (o->grad_averaging ? 1 - o->beta1 : 1) * g;
        e->exp_avg_sq = mix(e->exp_avg_sq, g * g, o->beta2);
        u[i] = e->exp_avg / c1 / (sqrt(e->exp_avg_sq / c2) + o->eps);
        agreeing += u[i] * g > 0;
    }
    for (int64_t i = 0; o->caution && i < x->count; i++)
        u[i] *= (u[i] * x->grads[i] > 0) / fmax(agreeing / (double)x->count, 1e-3);
}

static void step_lamb(reference_tensor *x, double t, double *u) {
    const evs_group *o = x->group;
    double lr = o->lr.value;
    find_lambs_direction(x, t, u);
    EACH (e, x)
        if (o->decoupled_weight_decay)
            e->weight *= 1 - (o->max_lr ? lr * lr / o->max_lr : lr) * o->weight_decay;
        else
            u[e - x->elements] += o->weight_decay * e->weight;
    double trust = norm_of_weight(x) / norm_of(u, x->count);
    if (!(o->weight_decay || o->always_adapt) || !(trust > 0 && isfinite(trust)) ||
        (o->trust_clip && trust > 1))
        trust = 1;
    EACH (e, x)
        e->weight -= lr * trust * u[e - x->elements];
}

/* Each element's mean of squares, as the rows and columns estimate it. */
static void estimate(reference_tensor *x, double beta, double added, double least, double *v) {
    int64_t rows = x->shape.of[x->shape.ndim - 2];
    int64_t columns = x->shape.of[x->shape.ndim - 1];
    for (int64_t m = 0; m * rows * columns < x->count; m++) {
        const double *g = x->grads + m * rows * columns;
        double *r = x->rows + m * rows;
        double *c = x->columns + m * columns;
        double mean = 0;
        for (int64_t j = 0; j < columns; j++)
            c[j] = mix(c[j], added, beta);
        for (int64_t i = 0; i < rows; i++) {
            r[i] = mix(r[i], pow(norm_of(g + i * columns, columns), 2) / (double)columns + added,
                       beta);
            mean += r[i] / (double)rows;
            for (int64_t j = 0; j < columns; j++)
                c[j] += (1 - beta) * pow(g[i * columns + j], 2) / (double)rows;
        }
        for (int64_t i = 0; i < rows * columns; i++)
            *v++ = r[i / columns] * c[i % columns] / fmax(mean, least);
    }
}

static double adafactors_step_size(const reference_tensor *x, double t) {
    const evs_group *o = x->group;
    double size = fmax(o->eps2, norm_of_weight(x) / sqrt((double)x->count));
    if (o->rule == EVS_ADAFACTOR)
        return size * fmin(o->lr.value, 1 / sqrt(t));
    double relative = fmin(o->warmup_init ? 1e-6 * t : 1e-2, 1 / sqrt(t));
    return (o->scale_parameter ? size : 1) * (o->relative_step ? relative : o->lr.value);
}

static void step_adafactor(reference_tensor *x, double t, double *u) {
    const evs_group *o = x->group;
    bool is_torchs = o->rule == EVS_ADAFACTOR;
    double eps1 = o->eps1 < 0 ? x->eps_of_type : o->eps1;
    double added = is_torchs ? 0 : eps1;
    double least = eps1 - added;
    double beta = 1 - pow(t, o->beta2_decay);
    double size = adafactors_step_size(x, t);
    if (x->shape.ndim >= 2)
        estimate(x, beta, added, least, u);
    for (int64_t i = 0; i < x->count; i++) {
        double *own = &x->elements[i].exp_avg_sq;
        if (x->shape.ndim < 2)
            u[i] = *own = mix(*own, pow(x->grads[i], 2) + added, beta);
        u[i] = x->grads[i] / sqrt(fmax(u[i], least * least));
    }
    double excess = fmax(1, norm_of(u, x->count) / sqrt((double)x->count) / o->clip_threshold);
    EACH (e, x) {
        e->exp_avg = mix(e->exp_avg, size * u[e - x->elements] / excess, is_torchs ? 0 : o->beta1);
        e->weight =
            e->weight * (1 - (is_torchs ? o->lr.value : size) * o->weight_decay) - e->exp_avg;
    }
}

void reference_step_tensor(reference_tensor *x, int64_t t) {
    scope temporaries = begin_scope();
    evs_rule rule = x->group->rule;
    double *room = scratch_array(double, x->count);
    if (rule == EVS_ADAMW_SCHEDULE_FREE)
        step_schedule_free(x, (double)t);
    else if (rule == EVS_STABLE_ADAMW)
        step_stable_adamw(x, (double)t);
    else if (rule == EVS_LAMB)
        step_lamb(x, (double)t, room);
    else if (rule == EVS_ADAFACTOR || rule == EVS_TRANSFORMERS_ADAFACTOR)
        step_adafactor(x, (double)t, room);
    end_scope(temporaries);
}

static double prodigys_step_size(const evs_group *o, reference_distance now) {
    double correction = sqrt(1 - pow(o->beta2, now.k + 1)) / (1 - pow(o->beta1, now.k + 1));
    return now.d * o->lr.value * (o->correct_bias ? correction : 1);
}

static void advance_prodigy(reference_tensor *x, reference_distance now, double *progress,
                            double *denominator) {
    const evs_group *o = x->group;
    double size = prodigys_step_size(o, now);
    EACH (e, x) {
        double g = grad_of(x, e) + (o->decoupled_weight_decay ? 0 : o->weight_decay * e->weight);
        e->exp_avg = mix(e->exp_avg, now.d * g, o->beta1);
        e->exp_avg_sq = mix(e->exp_avg_sq, pow(now.d * g, 2), o->beta2);
        e->exp_avg_slow =
            o->beta3 * e->exp_avg_slow + now.d / o->d0 * (o->safeguard_warmup ? now.d : size) * g;
        *progress += x->in_norm * now.d / o->d0 * size * g * (e->p0 - e->weight);
        *denominator += x->in_norm * fabs(e->exp_avg_slow);
    }
}

static void move_prodigy(reference_tensor *x, reference_distance before, double d) {
    const evs_group *o = x->group;
    double size = prodigys_step_size(o, before);
    EACH (e, x) {
        e->weight *= 1 - (o->decoupled_weight_decay ? size * o->weight_decay : 0);
        e->weight -=
            size * e->exp_avg * (o->beta1 ? 1 : d / before.d) / (sqrt(e->exp_avg_sq) + d * o->eps);
    }
}

void reference_step_prodigy(reference_tensor *tensors, int64_t count,
                            reference_distance *distance) {
    const evs_group *o = NULL;
    double progress = 0;
    double denominator = 0;
    for (reference_tensor *x = tensors; x < tensors + count; x++) {
        if (x->group->rule != EVS_PRODIGY)
            continue;
        o = x->group;
        if (distance->k == 0)
            distance->d = distance->d_max = o->d0;
        advance_prodigy(x, *distance, &progress, &denominator);
    }
    if (!o || denominator == 0)
        return;
    const reference_distance before = *distance;
    distance->numerator = o->beta3 * before.numerator + progress;
    double proposal = o->d_coef * distance->numerator / denominator;
    distance->d_max = fmax(before.d_max, proposal);
    distance->d = fmin(distance->d_max,
                       o->growth_rate * (before.d == o->d0 ? fmax(before.d, proposal) : before.d));
    distance->k++;
    for (reference_tensor *x = tensors; x < tensors + count; x++)
        if (x->group->rule == EVS_PRODIGY)
            move_prodigy(x, before, distance->d);
}
