#include "offloading.h"

#include "storage.h"
#include "support/dice.h"

#include <math.h>

enum { MOST_PARAMS = 7, MOST_PASSES = 3, STEPS = 4 };

typedef enum mode { STATE_ONLY, COLLECTING, IN_BACKWARD, NUM_MODES } mode;

typedef struct pinned_block {
    void *data;
    size_t bytes;
} pinned_block;

static void free_pinned(void *block) {
    evs_free_pinned(test_context(), ((pinned_block *)block)->data, ((pinned_block *)block)->bytes);
}

evs_tensor new_pinned(evs_dtype dtype, dims shape) {
    evs_tensor tensor = evs_tensor_view(test_device(), NULL, dtype, shape.ndim, shape.of);
    pinned_block *block = scratch(sizeof *block);
    block->bytes = (size_t)count_elements(tensor) * evs_dtype_size(dtype);
    assert_ok(evs_alloc_pinned(test_context(), block->bytes, &block->data));
    defer(free_pinned, block);
    tensor.data = block->data;
    return tensor;
}

static void add_any(dice *d, model *m, bool offloads) {
    const int32_t group = roll(d, 2);
    const int64_t columns = m->options.groups[group].rule == EVS_MUON ? 8
                            : one_in(d, 5)                            ? 33
                                                                      : GROUP;
    const int64_t rows = one_in(d, 3) ? roll(d, 9) : LARGE / columns + roll(d, 700);
    const storage kept =
        one_in(d, 9) ? (storage){EVS_F64, 0, 0} : storage_at(roll(d, NUM_STORAGES));
    const dims shape = DIMS(rows, columns);
    const evs_tensor weight = one_in(d, 9) ? new_strided(kept.dtype, shape, DIMS(columns + 3, 1))
                                           : new_tensor(kept.dtype, shape);
    write_random(weight, roll_bits(d), 1);
    evs_param *param = add_param(m, weight, NO_GRAD);
    param->group = group;
    param->weight_format = kept.weights;
    param->moment_format = kept.moments;
    param->offload = !one_in(d, 7) && offloads;
    if (one_in(d, 9))
        add_copy(m, m->num_params - 1, new_filled(EVS_BF16, shape, NAN));
}

/* The same dice give the same model. */
static model *any_model(dice d, mode how, bool offloads) {
    static const size_t STAGING[] = {0, 600000, 600000, 1 << 20, 3 << 20, 1 << 26};
    model *m = new_model(lively_group(EVS_ADAMW));
    evs_group *groups = scratch_array(evs_group, 2);
    groups[0] = how != IN_BACKWARD && one_in(&d, 8) ? lively_group(EVS_PRODIGY)
                                                    : variant_group(roll(&d, NUM_BUCKET_VARIANTS));
    groups[1] =
        one_in(&d, 5) ? lively_group(EVS_MUON) : variant_group(roll(&d, NUM_BUCKET_VARIANTS));
    m->options.groups = groups;
    m->options.num_groups = 2;
    m->options.workspace_limit = 0; /* a GPU's products may depend on the size of their batch */
    m->options.staging.bytes = STAGING[roll(&d, COUNT_OF(STAGING))];
    m->options.unordered_copies = one_in(&d, 2);
    m->step.max_grad_norm = one_in(&d, 4) || how == IN_BACKWARD ? INFINITY : 1;
    for (int left = 2 + roll(&d, MOST_PARAMS - 1); left > 0; left--)
        add_any(&d, m, offloads);
    return m;
}

/* One step's gradients, and the order in which each backward pass gives them. */
typedef struct batches {
    int passes;
    evs_tensor grads[MOST_PASSES][MOST_PARAMS], sums[MOST_PARAMS];
    int64_t order[MOST_PASSES][MOST_PARAMS];
} batches;

static evs_tensor any_grad(dice *d, evs_tensor weight, bool may_overflow) {
    const dims shape = shape_of(weight);
    const evs_tensor grad = one_in(d, 9)
                                ? new_strided(weight.dtype, shape, DIMS(1, shape.of[0] + 1))
                                : new_tensor(weight.dtype, shape);
    write_random(grad, roll_bits(d), 1);
    if (one_in(d, 40) && may_overflow && count_elements(grad))
        write_value(grad, 0, INFINITY);
    return grad;
}

static evs_tensor added(evs_tensor sum, evs_tensor grad) {
    if (!sum.dtype || !grad.dtype)
        return sum.dtype ? sum : grad;
    const evs_tensor result = new_tensor(sum.dtype, shape_of(sum));
    const scope of_values = begin_scope();
    double *values = read_values(sum);
    const double *more = read_values(grad);
    for (int64_t i = 0; i < count_elements(sum); i++)
        values[i] += more[i];
    write_values(result, values);
    end_scope(of_values);
    return result;
}

/* Mostly backward, so that the library's guesses are mostly right. */
static batches any_batches(dice *d, const model *m, mode how) {
    batches b = {.passes = how == STATE_ONLY ? 1 : 1 + roll(d, MOST_PASSES)};
    const int count = (int)m->num_params;
    for (int pass = 0; pass < b.passes; pass++) {
        int64_t *order = b.order[pass];
        for (int i = 0; i < count; i++) {
            const int place = one_in(d, 9) ? roll(d, i + 1) : i;
            order[i] = order[place];
            order[place] = count - 1 - i;
            if (!one_in(d, 9))
                b.grads[pass][i] =
                    any_grad(d, m->params[i].weight, isfinite(m->step.max_grad_norm));
            b.sums[i] = added(b.sums[i], b.grads[pass][i]);
        }
    }
    return b;
}

static void take_ordinary_step(model *m, const batches *b) {
    for (int64_t i = 0; i < m->num_params; i++)
        bind_grad(m, i, b->sums[i]);
    take_step(m);
}

static void collect(model *m, const batches *b, int passes, const evs_tensor *hosts, bool *held) {
    for (int pass = 0; pass < passes; pass++)
        for (int64_t n = 0; n < m->num_params; n++) {
            const int64_t i = b->order[pass][n];
            held[i] = held[i] || b->grads[pass][i].dtype;
            if (b->grads[pass][i].dtype)
                assert_ok(
                    evs_optimizer_collect_grad(m->optimizer, i, &b->grads[pass][i], &hosts[i]));
        }
}

static void step_one_by_one(model *m, const int64_t *order) {
    assert_ok(evs_step_begin(m->optimizer, &m->step));
    for (int64_t n = 0; isfinite(m->step.max_grad_norm) && n < m->num_params; n++)
        assert_ok(evs_step_measure(m->optimizer, &order[n], 1));
    if (isfinite(m->step.max_grad_norm))
        assert_ok(evs_step_fold(m->optimizer));
    assert_ok(evs_step_decide(m->optimizer));
    for (int64_t n = 0; n < m->num_params; n++)
        assert_ok(evs_step_apply(m->optimizer, &order[n], 1));
    assert_ok(evs_step_end(m->optimizer));
}

static void step_in_backward(model *m, const batches *b, const bool *held) {
    evs_tensor sums[MOST_PARAMS];
    for (int64_t i = 0; i < m->num_params; i++)
        sums[i] = new_tensor(m->params[i].weight.dtype, shape_of(m->params[i].weight));
    assert_ok(evs_step_begin(m->optimizer, &m->step));
    assert_ok(evs_step_decide(m->optimizer));
    for (const int64_t *i = b->order[b->passes - 1]; i < b->order[b->passes - 1] + m->num_params;
         i++) {
        const evs_tensor *grad = &b->grads[b->passes - 1][*i];
        if (grad->dtype)
            assert_ok(held[*i] ? evs_optimizer_recall_grad(m->optimizer, *i, grad, &sums[*i])
                               : evs_optimizer_set_grad(m->optimizer, *i, grad));
        assert_ok(evs_step_apply(m->optimizer, i, 1));
    }
    assert_ok(evs_step_end(m->optimizer));
}

static void take_step_in(mode how, dice *d, model *m, const batches *b, const evs_tensor *hosts) {
    bool held[MOST_PARAMS] = {false};
    if (how == STATE_ONLY) {
        take_ordinary_step(m, b);
        return;
    }
    collect(m, b, b->passes - (how == IN_BACKWARD), hosts, held);
    for (int64_t i = 0; i < m->num_params; i++)
        if (one_in(d, 12) && held[i]) /* as after evs_optimizer_set_params */
            assert_ok(evs_optimizer_collect_grad(m->optimizer, i, NULL, &hosts[i]));
    if (how == IN_BACKWARD)
        step_in_backward(m, b, held);
    else if (one_in(d, 3) && m->options.groups->rule != EVS_PRODIGY)
        step_one_by_one(m, b->order[0]);
    else
        take_step(m);
    for (int64_t i = 0; i < m->num_params; i++)
        bind_grad(m, i, NO_GRAD);
}

static void assert_same_weights(model *m, model *twin) {
    for (int64_t i = 0; i < m->num_params; i++) {
        assert_holds(m->params[i].weight, twin->params[i].weight);
        if (m->params[i].half_copy)
            assert_holds(*m->params[i].half_copy, *twin->params[i].half_copy);
    }
    assert_holds(state_of(m, WHOLE, "grad_norm"), state_of(twin, WHOLE, "grad_norm"));
    assert_holds(state_of(m, WHOLE, "skipped_steps"), state_of(twin, WHOLE, "skipped_steps"));
}

/* Through the stream, as a program does that loads a checkpoint. */
static void reset_moments(model *m) {
    for (int64_t i = 0; !m->options.unordered_copies && i < m->num_params; i++)
        if (has_state(m, i, "exp_avg"))
            assert_ok(evs_fill(m->context, (evs_tensor[]){state_of(m, i, "exp_avg")}, 0));
}

void check_random_offloading(uint64_t seed) {
    name_case("seed %llu", (unsigned long long)seed);
    const scope of_case = begin_scope();
    dice d = {.seed = seed};
    const mode how = (mode)(seed % NUM_MODES);
    model *twin = any_model(d, how, false);
    model *m = any_model(d, how, true);
    d.seed = ~seed;
    evs_tensor hosts[MOST_PARAMS];
    for (int64_t i = 0; i < m->num_params; i++)
        hosts[i] = new_pinned(m->params[i].weight.dtype, shape_of(m->params[i].weight));
    optimizer_of(twin);
    optimizer_of(m);
    for (int t = 0; t < STEPS; t += 2) { /* two at a time, so that nothing waits between them */
        const scope of_steps = begin_scope();
        const batches first = any_batches(&d, m, how);
        const batches second = any_batches(&d, m, how);
        take_ordinary_step(twin, &first);
        reset_moments(twin);
        take_ordinary_step(twin, &second);
        take_step_in(how, &d, m, &first, hosts);
        reset_moments(m);
        take_step_in(how, &d, m, &second, hosts);
        assert_same_weights(m, twin);
        end_scope(of_steps);
    }
    if (m->options.unordered_copies)
        assert_ok(evs_optimizer_synchronize(m->optimizer));
    assert_same_params(m, twin);
    end_scope(of_case);
}
