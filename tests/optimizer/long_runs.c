/* What low precision does over many steps, where a training loss would not show it. */
#include "storage.h"

#include <math.h>

enum { COUNT = 16 * GROUP, BATCHES = 1021, FEW_LR = 4 };

#define SHAPE DIMS(COUNT / GROUP, GROUP)
#define LR 1e-3

static evs_group plain_adam(void) {
    evs_group group = EVS_GROUP_INIT(EVS_ADAM);
    group.lr.value = LR;
    return group;
}

/* The weights are f32 and start at zero, so that they show every update. */
static model *model_with(evs_moment_format moments) {
    storage kept = {EVS_F32, EVS_WEIGHTS_NEAREST, moments};
    name_case("%s", storage_name(kept));
    model *m = stored_model(plain_adam(), kept, SHAPE);
    write_all(m->params[0].weight, 0);
    return m;
}

/* Random gradients, of one amplitude for the first of each group and another for the rest. */
static evs_tensor new_batches(double first, double rest) {
    evs_tensor batches = new_tensor(EVS_F32, DIMS(BATCHES, COUNT));
    int64_t count = count_elements(batches);
    double *values = scratch_array(double, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = random_number(1, i) * (i % GROUP ? rest : first);
    write_values(batches, values);
    return batches;
}

/* Returns the largest update, in learning rates. */
static double run(model *m, evs_tensor batches, int steps) {
    double largest = 0;
    double *before = read_values(m->params[0].weight);
    for (int t = 0; t < steps; t++) {
        int64_t batch = (int64_t)(scramble(++m->batch) % (uint64_t)batches.shape[0]);
        bind_grad(m, 0, strided_view(batches, batch * COUNT, SHAPE, DIMS(GROUP, 1)));
        take_step(m);
        scope of_step = begin_scope();
        const double *after = read_values(m->params[0].weight);
        for (int i = 0; i < COUNT; i++) {
            double update = fabs(after[i] - before[i]) / LR;
            expect(isfinite(update), "weight[%d] is %g", i, after[i]);
            largest = update > largest ? update : largest;
            before[i] = after[i];
        }
        end_scope(of_step);
    }
    return largest;
}

static double mean_of(const double *values, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += values[i];
    return sum / count;
}

static void check_small_updates(storage kept) {
    model *m = stored_model(plain_adam(), kept, DIMS(16, GROUP));
    m->group.lr.value = 1e-4;
    write_all(m->params[0].weight, 1);
    write_all(m->grads[0], 1);
    for (int t = 0; t < 1000; t++)
        take_step(m);
    bool stalls = kept.weights == EVS_WEIGHTS_NEAREST && kept.dtype != EVS_F32;
    /* A stochastic weight takes about 26 jumps of 2^-8, give or take 5: the mean's spread is 0.001.
     */
    assert_near(mean_of(read_values(m->params[0].weight), COUNT), stalls ? 1 : 0.9,
                stalls ? 0 : 0.005);
}

TEST(small_updates_add_up_in_every_format_but_nearest) {
    if (is_quick_run())
        skip();
    for_each_storage(check_small_updates);
}

/* A step adds a variance of about (1 - b2) times the relative spacing, for 1 / (2 (1 - b2)) steps.
 * That is a spread of 0.1 in log sqrt(v) with 8 bits and 0.025 with bf16; the bounds are five. */
TEST(the_second_moment_follows_gradients_that_fall_100_fold) {
    if (is_quick_run())
        skip();
    evs_tensor large = new_batches(1, 1);
    evs_tensor fallen = new_batches(1, 0.01);
    const double *exact = NULL;
    for (evs_moment_format moments = EVS_MOMENTS_F32; moments <= EVS_MOMENTS_INT8; moments++) {
        model *m = model_with(moments);
        double largest_update = run(m, large, 1000);
        largest_update = fmax(largest_update, run(m, fallen, 12000));
        assert_near(largest_update, 0, FEW_LR);
        double *v = full_values(m, "exp_avg_sq");
        if (!exact) {
            exact = v;
            continue;
        }
        double spread = moments == EVS_MOMENTS_INT8 ? 0.1 : 0.025;
        double least = INFINITY;
        double most = 0;
        for (int i = 0; i < COUNT; i++) {
            v[i] /= exact[i];
            assert_near(log(sqrt(v[i])), 0, 5 * spread);
            least = fmin(least, sqrt(v[i]));
            most = fmax(most, sqrt(v[i]));
        }
        assert_near(mean_of(v, COUNT), 1, 5 * 2 * spread / sqrt(COUNT));
        print_message(
            "%s: sqrt(v) is %.2f to %.2f of f32's, v's mean %.3f, updates up to %.2f lr\n",
            moments == EVS_MOMENTS_INT8 ? "int8" : "bf16", least, most, mean_of(v, COUNT),
            largest_update);
    }
}

TEST(weights_come_to_rest_when_their_gradients_stop) {
    if (is_quick_run())
        skip();
    evs_tensor all_busy = new_batches(1, 1);
    evs_tensor one_busy = new_batches(1, 0);
    for (evs_moment_format moments = EVS_MOMENTS_F32; moments <= EVS_MOMENTS_INT8; moments++) {
        model *m = model_with(moments);
        run(m, all_busy, 200);
        const double *at_stop = full_values(m, "weight");
        run(m, one_busy, 1000);
        const double *at_rest = full_values(m, "weight");
        run(m, one_busy, 500);
        const double *later = full_values(m, "weight");
        const double *first_moment = full_values(m, "exp_avg");
        for (int i = 0; i < COUNT; i++) {
            if (i % GROUP == 0)
                continue;
            /* Momentum carries a weight on for 1 / (1 - b1) steps of under one lr each. */
            assert_near(at_rest[i], at_stop[i], 10 * LR);
            assert_exactly(later[i], at_rest[i]);
            assert_exactly(first_moment[i], 0);
        }
    }
}

TEST(idle_moments_decay_to_zero) {
    for (evs_moment_format moments = EVS_MOMENTS_BF16; moments <= EVS_MOMENTS_INT8; moments++) {
        model *m = model_with(moments);
        m->group.beta1 = 0.5;
        m->group.beta2 = 0.7; /* from 1 to the smallest normal number in 245 steps */
        train(m, 3);
        write_all(m->grads[0], 0);
        for (int t = 0; t < 300; t++)
            take_step(m);
        assert_all(new_decoded(stored_of(m, 0, "exp_avg")), 0);
        assert_all(new_decoded(stored_of(m, 0, "exp_avg_sq")), 0);
    }
}

/* Adam's own bound after a spike is (1 - b1) / sqrt(1 - b2) = 3.2 learning rates. */
TEST(one_spike_causes_no_large_update) {
    if (is_quick_run())
        skip();
    evs_tensor calm = new_batches(1, 1);
    evs_tensor spike = new_batches(1e6, 1);
    for (evs_moment_format moments = EVS_MOMENTS_BF16; moments <= EVS_MOMENTS_INT8; moments++) {
        model *m = model_with(moments);
        run(m, calm, 500);
        assert_near(run(m, spike, 1), 0, FEW_LR);
        assert_near(run(m, calm, 500), 0, FEW_LR);
    }
}

TEST(a_group_of_huge_tiny_and_zero_gradients) {
    model *m = model_with(EVS_MOMENTS_INT8);
    evs_tensor batch = new_filled(EVS_F32, DIMS(1, COUNT), 1e-6);
    evs_tensor huge = strided_view(batch, 3, DIMS(COUNT / GROUP), DIMS(GROUP));
    write_all(huge, 1e3);
    write_all(strided_view(batch, 20, shape_of(huge), DIMS(GROUP)), 0);
    assert_near(run(m, batch, is_quick_run() ? 10 : 500), 0, FEW_LR);
    for (int n = 0; n < 3; n++) {
        evs_tensor values = new_decoded(stored_of(m, 0, stored_names[n]));
        assert_all(strided_view(values, 20, shape_of(huge), DIMS(GROUP)), 0);
    }
}
