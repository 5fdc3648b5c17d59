#include "muon_reference.h"

#include <math.h>
#include <string.h>

enum { LARGEST_SIDE_IN_F32 = 64 };

typedef struct matrix_shape {
    int64_t rows, columns;
} matrix_shape;

/* What a step should make of one parameter, in row-major order. */
typedef struct forecast {
    matrix_shape shape;
    double *weight, *buffer;
    double *update; /* without the decay */
    double buffer_scale;
} forecast;

model *new_muon_model(void) {
    model *m = new_model(lively_group(EVS_MUON));
    m->group.lr.value = 0.5;
    return m;
}

model *new_muon_and_adamw_model(void) {
    model *m = new_muon_model();
    evs_group *groups = scratch_array(evs_group, 2);
    groups[0] = m->group;
    groups[1] = lively_group(EVS_ADAMW);
    m->options.groups = groups;
    m->options.num_groups = 2;
    return m;
}

evs_param *add_matrices(model *m, dims shape) {
    return add_random_param(m, new_tensor(EVS_F32, shape), new_tensor(EVS_F32, shape));
}

static double norm_of(const double *values, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i] * values[i];
    return sqrt(sum);
}

static double *transposed(const double *x, int64_t rows, int64_t columns) {
    double *result = scratch_array(double, rows *columns);
    for (int64_t i = 0; i < rows * columns; i++)
        result[i % columns * rows + i / columns] = x[i];
    return result;
}

/* Of an m x depth matrix and a depth x n one. */
static double *product(const double *a, const double *b, int64_t m, int64_t depth, int64_t n) {
    double *c = scratch_array(double, m *n);
    for (int64_t i = 0; i < m; i++)
        for (int64_t k = 0; k < depth; k++)
            for (int64_t j = 0; j < n; j++)
                c[i * n + j] += a[i * depth + k] * b[k * n + j];
    return c;
}

static void iterate(const double *coefficients, double *x, int64_t rows, int64_t columns) {
    double *gram = product(x, transposed(x, rows, columns), rows, columns, rows);
    const double *square = product(gram, gram, rows, rows, rows);
    for (int64_t i = 0; i < rows * rows; i++)
        gram[i] = coefficients[1] * gram[i] + coefficients[2] * square[i];
    const double *change = product(gram, x, rows, rows, columns);
    for (int64_t i = 0; i < rows * columns; i++)
        x[i] = coefficients[0] * x[i] + change[i];
}

static void orthogonalise(const evs_group *group, double *x, matrix_shape shape) {
    scope temporaries = begin_scope();
    int64_t count = shape.rows * shape.columns;
    double divisor = fmax(norm_of(x, count), group->eps);
    for (int64_t i = 0; i < count && divisor > 0; i++)
        x[i] /= divisor;
    bool is_tall = shape.rows > shape.columns;
    matrix_shape of_wide = is_tall ? (matrix_shape){shape.columns, shape.rows} : shape;
    double *wide = is_tall ? transposed(x, shape.rows, shape.columns) : x;
    for (int i = 0; i < group->ns_steps; i++)
        iterate(group->ns_schedule[0][0] != 0 ? group->ns_schedule[i] : group->ns_coefficients,
                wide, of_wide.rows, of_wide.columns);
    if (is_tall)
        memcpy(x, transposed(wide, of_wide.rows, of_wide.columns), (size_t)count * sizeof *x);
    end_scope(temporaries);
}

static matrix_shape matrix_shape_of(const evs_group *group, evs_tensor weight) {
    if (group->stack || (weight.ndim == 3 && !group->flatten))
        return (matrix_shape){weight.shape[weight.ndim - 2], weight.shape[weight.ndim - 1]};
    return (matrix_shape){weight.shape[0], count_elements(weight) / weight.shape[0]};
}

static double adjusted_lr(const evs_group *group, matrix_shape shape) {
    double rows = (double)shape.rows;
    double columns = (double)shape.columns;
    if (group->lr_adjustment == EVS_LR_ADJUSTMENT_MATCH_RMS_ADAMW)
        return group->lr.value * 0.2 * sqrt(fmax(rows, columns));
    double least = group->lr_adjustment == EVS_LR_ADJUSTMENT_ORIGINAL ? 1 : 0;
    return group->lr.value * sqrt(fmax(least, rows / columns));
}

static void normalise_rows(double beta2, double *x, matrix_shape shape, const double *means) {
    const int64_t count = shape.rows * shape.columns;
    const double before = norm_of(x, count);
    for (int64_t row = 0; row < shape.rows; row++) {
        double *own = x + row * shape.columns;
        const double mean = pow(norm_of(own, shape.columns), 2) / (double)shape.columns;
        for (int64_t j = 0; j < shape.columns; j++)
            own[j] /= sqrt(beta2 * means[row] + (1 - beta2) * mean) + 1e-10;
    }
    const double after = norm_of(x, count);
    for (int64_t i = 0; i < count; i++)
        x[i] *= before / (after + 1e-10);
}

/* From the direction to the update, part by part. */
static void finish_update(model *m, int64_t param, const forecast *next) {
    const evs_group *group = &m->options.groups[m->params[param].group];
    const int64_t rows = count_elements(m->params[param].weight) / next->shape.columns;
    double *means = group->normuon_beta2 != 0
                        ? read_values(state_of(m, param, "second_momentum_buffer"))
                        : NULL;
    matrix_shape shape = next->shape;
    for (int64_t row = 0, part = 0; row < rows; row += shape.rows, part++) {
        part = row % next->shape.rows ? part : 0;
        shape.rows = group->split[0] ? group->split[part] : shape.rows;
        double *x = next->update + row * shape.columns;
        orthogonalise(group, x, shape);
        if (means)
            normalise_rows(group->normuon_beta2, x, shape, means + row);
        for (int64_t i = 0; i < shape.rows * shape.columns; i++)
            x[i] *= adjusted_lr(group, shape);
    }
}

static forecast forecast_of(model *m, int64_t param, double grad_factor) {
    const evs_group *group = &m->options.groups[m->params[param].group];
    evs_tensor weight = m->params[param].weight;
    int64_t count = count_elements(weight);
    forecast next = {.shape = matrix_shape_of(group, weight),
                     .weight = read_values(weight),
                     .buffer = group->momentum > 0
                                   ? read_values(state_of(m, param, "momentum_buffer"))
                                   : scratch_array(double, count),
                     .update = read_values(m->grads[param])};
    for (int64_t i = 0; i < count; i++) {
        double g = next.update[i] * (group->maximize ? -grad_factor : grad_factor);
        next.buffer_scale =
            fmax(next.buffer_scale, fabs(next.buffer[i]) + (1 - group->momentum) * fabs(g));
        next.buffer[i] += (1 - group->momentum) * (g - next.buffer[i]);
        next.update[i] =
            group->nesterov ? g + group->momentum * (next.buffer[i] - g) : next.buffer[i];
    }
    finish_update(m, param, &next);
    for (int64_t i = 0; i < count; i++) {
        const bool decays = !group->cautious_decay || next.update[i] * next.weight[i] >= 0;
        next.weight[i] =
            next.weight[i] * (1 - decays * group->lr.value * group->weight_decay) - next.update[i];
    }
    return next;
}

static void check_buffer(location where, model *m, int64_t param, const forecast *next) {
    evs_tensor buffer = state_of(m, param, "momentum_buffer");
    const double *found = read_values(buffer);
    /* In f64 the reference's own sum of squares, which makes the clip, loses digits. */
    double tolerance = 4 * fmax(epsilon_of(buffer.dtype), 2e-14) * next->buffer_scale;
    for (int64_t i = 0, count = count_elements(buffer); i < count; i++)
        if (!(fabs(found[i] - next->buffer[i]) <= tolerance))
            fail_at(where, "params[%lld].momentum_buffer[%lld] is %.17g, not %.17g",
                    (long long)param, (long long)i, found[i], next->buffer[i]);
}

static void check_weight(location where, model *m, int64_t param, const forecast *next,
                         tolerances allowed) {
    evs_tensor weight = m->params[param].weight;
    bool in_f16 = test_device().type != EVS_CPU && next->shape.rows > LARGEST_SIDE_IN_F32 &&
                  next->shape.columns > LARGEST_SIDE_IN_F32;
    int64_t each = next->shape.rows * next->shape.columns;
    double *errors = read_values(weight);
    for (int64_t first = 0; first < count_elements(weight); first += each) {
        for (int64_t i = first; i < first + each; i++)
            errors[i] -= next->weight[i];
        double error = norm_of(errors + first, each);
        double update = norm_of(next->update + first, each);
        double rounding = epsilon_of(weight.dtype) * norm_of(next->weight + first, each);
        if (!(error <= (in_f16 ? allowed.in_f16 : allowed.in_f32) * update + rounding))
            fail_at(where, "matrix %lld of params[%lld] is off by %g, in an update of %g",
                    (long long)(first / each), (long long)param, error, update);
    }
}

static double grad_factor_of(const model *m) {
    double norm = 0;
    for (int64_t p = 0; p < m->num_params; p++)
        if (m->grads[p].dtype)
            norm = hypot(norm, norm_of(read_values(m->grads[p]), count_elements(m->grads[p])));
    double scale = m->step.grad_scale.value;
    return fmin(1, m->step.max_grad_norm / (norm / scale + 1e-6)) / scale;
}

void check_muon_step(location where, model *m, tolerances allowed) {
    optimizer_of(m); /* it must outlive the temporaries */
    scope temporaries = begin_scope();
    double grad_factor = grad_factor_of(m);
    forecast *next = scratch_array(forecast, m->num_params);
    for (int64_t p = 0; p < m->num_params; p++)
        if (m->options.groups[m->params[p].group].rule == EVS_MUON && m->grads[p].dtype &&
            count_elements(m->grads[p]) > 0)
            next[p] = forecast_of(m, p, grad_factor);
    take_step(m);
    for (int64_t p = 0; p < m->num_params; p++) {
        if (!next[p].weight)
            continue;
        if (m->options.groups[m->params[p].group].momentum > 0)
            check_buffer(where, m, p, &next[p]);
        check_weight(where, m, p, &next[p], allowed);
    }
    end_scope(temporaries);
}

void check_muon_trains(location where, model *m) {
    for (int t = 0; t < 2; t++) {
        next_batch(m);
        check_muon_step(where, m, WELL_CONDITIONED);
    }
}
