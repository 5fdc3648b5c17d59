/* Stochastic rounding has no bias and no pattern. Every bound is five standard deviations of what
 * independent draws would give. */
#include "storage.h"

#include <math.h>

enum { WEIGHT, FIRST_MOMENT, SECOND_MOMENT, SIGMAS = 5, MANY = 1 << 15 };

/* One of the roundings in a step. */
typedef struct site {
    storage kept;
    int name; /* in stored_names */
} site;

enum { NUM_SITES = 6 };

static site site_at(int index) {
    return (site){index < 3 ? STOCHASTIC_BF16 : SPLIT8_INT8, index % 3};
}

/* Rounds the same number in every element and step. */
typedef struct probe {
    model *m;
    const char *name;
    int64_t count;
    double inner, outer; /* the number's neighbours */
    double chance;       /* of the outer one */
} probe;

/* Before rounding, the weight is -g and the moments are g and g^2. */
static probe new_probe(site at, int64_t count, double grad) {
    dims shape = DIMS(count / GROUP, GROUP);
    probe p = {
        stored_model(transparent_group(), at.kept, shape), stored_names[at.name], count, 0, 0, 0};
    p.m->grads[0] = new_filled(EVS_F32, shape, grad);
    double g = round_to(EVS_F32, grad);
    const double exact[] = {-g, g, round_to(EVS_F32, g * g)};
    const int cuts[2][2] = {{CUT_BF16, CUT_BF16}, {CUT_SPLIT8, CUT_INT8}};
    int cut = cuts[at.kept.moments == EVS_MOMENTS_INT8][at.name != WEIGHT];
    p.inner = toward_zero(exact[at.name], cut);
    p.outer = away_from_zero(exact[at.name], cut);
    p.chance = (exact[at.name] - p.inner) / (p.outer - p.inner);
    return p;
}

/* Its number lies this fraction of the way from 1.25 to the format's next one. */
static probe probe_at_fraction(site at, int64_t count, double fraction, double sign) {
    const double spacings[2][2] = {{0x1p-7, 0x1p-7}, {0x1p-15, 0x1p-3}};
    double x = 1.25 + fraction * spacings[at.kept.moments == EVS_MOMENTS_INT8][at.name != WEIGHT];
    name_case("%s, %s, fraction %g", storage_name(at.kept), stored_names[at.name], sign * fraction);
    return new_probe(at, count, sign * (at.name == SECOND_MOMENT ? sqrt(x) : x));
}

/* Takes a step, and tells for each element whether it went to the outer neighbour. */
static bool *draw(const probe *p) {
    evs_storage weight = stored_of(p->m, 0, "weight");
    assert_ok(evs_fill(test_context(), &weight.values, 0));
    if (weight.extra.dtype)
        assert_ok(evs_fill(test_context(), &weight.extra, 0));
    take_step(p->m);
    bool *went_out = scratch_array(bool, p->count);
    scope temporaries = begin_scope();
    const double *values = full_values(p->m, p->name);
    for (int64_t i = 0; i < p->count; i++) {
        went_out[i] = values[i] == p->outer;
        expect(went_out[i] || values[i] == p->inner, "%a is no neighbour", values[i]);
    }
    end_scope(temporaries);
    return went_out;
}

static void assert_binomial(int64_t hits, int64_t draws, double chance) {
    double expected = (double)draws * chance;
    assert_near((double)hits, expected, SIGMAS * sqrt(expected * (1 - chance)));
}

static void assert_unbiased(probe p, int steps) {
    int64_t hits = 0;
    for (int t = 0; t < steps; t++) {
        const bool *went_out = draw(&p);
        for (int64_t i = 0; i < p.count; i++)
            hits += went_out[i];
    }
    assert_binomial(hits, steps * p.count, p.chance);
}

TEST(no_bias_over_the_elements_of_one_step) {
    const double fractions[] = {0x1p-8, 0.1, 0.5, 2.0 / 3, 1 - 0x1p-8};
    for (int s = 0; s < NUM_SITES; s++) {
        for (int i = 0; i < 2 * COUNT_OF(fractions); i += is_quick_run() ? 5 : 1) {
            scope of_case = begin_scope();
            probe p = probe_at_fraction(site_at(s), MANY, fractions[i / 2], i % 2 ? -1 : 1);
            p.m->group.seed = (uint64_t)i;
            assert_unbiased(p, 1);
            end_scope(of_case);
        }
    }
}

/* About 64 draws go the rare way; too few bits of noise would make it none. */
TEST(no_bias_at_tiny_fractions) {
    if (is_quick_run())
        skip();
    for (int s = 0; s < NUM_SITES; s++) {
        bool has_so_many_bits =
            site_at(s).kept.weights != EVS_WEIGHTS_SPLIT8 || site_at(s).name != WEIGHT;
        for (int high = 0; high <= 1 && has_so_many_bits; high++) {
            scope of_case = begin_scope();
            assert_unbiased(probe_at_fraction(site_at(s), MANY, high ? 1 - 0x1p-14 : 0x1p-14, 1),
                            32);
            end_scope(of_case);
        }
    }
}

TEST(no_bias_over_the_steps_of_each_element) {
    int steps = is_quick_run() ? 32 : 1024;
    for (int s = 0; s < NUM_SITES; s++) {
        probe p = probe_at_fraction(site_at(s), GROUP, 0.3, s % 2 ? -1 : 1);
        int64_t hits[GROUP] = {0};
        for (int t = 0; t < steps; t++) {
            const bool *went_out = draw(&p);
            for (int i = 0; i < GROUP; i++)
                hits[i] += went_out[i];
        }
        for (int i = 0; i < GROUP; i++)
            assert_binomial(hits[i], steps, p.chance);
    }
}

/* No site's chance is far from a half with this gradient. */
static probe even_probe(site at) {
    return new_probe(at, MANY, 1.1875 + 0x1p-8 + 0x1p-16);
}

static void assert_uncorrelated(const probe *p, const bool *a, const probe *q, const bool *b,
                                int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (a[i] - p->chance) * (b[i] - q->chance);
    double spread = sqrt(p->chance * (1 - p->chance) * q->chance * (1 - q->chance));
    assert_near(sum / spread / (double)count, 0, SIGMAS / sqrt((double)count));
}

TEST(neighbouring_elements_and_steps_are_uncorrelated) {
    const int lags[] = {1, 2, 3, 4, 8, 16, GROUP, 256, 1024, TILE};
    for (int s = 0; s < NUM_SITES; s++) {
        probe p = even_probe(site_at(s));
        const bool *earlier = draw(&p);
        for (int t = 2; t < (is_quick_run() ? 3 : 10); t++) {
            name_case("site %d, steps %d and %d", s, t - 1, t);
            const bool *now = draw(&p);
            assert_uncorrelated(&p, earlier, &p, now, MANY);
            assert_uncorrelated(&p, earlier + 1, &p, now, MANY - 1);
            for (int i = 0; i < COUNT_OF(lags); i++) {
                name_case("site %d, step %d, elements %d apart", s, t, lags[i]);
                assert_uncorrelated(&p, now, &p, now + lags[i], MANY - lags[i]);
            }
            earlier = now;
        }
    }
}

TEST(parameters_and_seeds_are_uncorrelated) {
    /* A key made by adding or by cutting to 32 bits would repeat among these. */
    const struct {
        uint64_t seed;
        int64_t id, steps_before;
    } keys[] = {{0, 0, 0},
                {1, 0, 0},
                {0, 1, 0},
                {0, 0, 1},
                {1, 1, 0},
                {UINT64_C(1) << 32, 0, 0},
                {0, INT64_C(1) << 32, 0},
                {0, 0, INT64_C(1) << 32}};
    for (int s = 0; s < NUM_SITES; s += is_quick_run() ? 5 : 1) {
        scope of_site = begin_scope();
        const bool *draws[COUNT_OF(keys)];
        for (int i = 0; i < COUNT_OF(keys); i++) {
            probe p = even_probe(site_at(s));
            p.m->group.seed = keys[i].seed;
            p.m->params[0].id = keys[i].id;
            write_all(state_of(p.m, 0, "step"), (double)keys[i].steps_before);
            draws[i] = draw(&p);
            for (int j = 0; j < i; j++) {
                name_case("site %d, keys %d and %d", s, j, i);
                assert_uncorrelated(&p, draws[j], &p, draws[i], MANY);
            }
        }
        end_scope(of_site);
    }
}

TEST(the_weight_and_the_moments_are_uncorrelated) {
    for (int first = 0; first < NUM_SITES; first += 3) {
        probe probes[3];
        for (int i = 0; i < 3; i++)
            probes[i] = even_probe(site_at(first + i));
        for (int t = 1; t <= (is_quick_run() ? 1 : 8); t++) {
            const bool *draws[] = {draw(&probes[0]), draw(&probes[1]), draw(&probes[2])};
            for (int i = 0; i < 3; i++) {
                int j = (i + 1) % 3;
                name_case("sites %d and %d, step %d", first + i, first + j, t);
                assert_uncorrelated(&probes[i], draws[i], &probes[j], draws[j], MANY);
            }
        }
    }
}

TEST(steps_whose_count_starts_again_are_uncorrelated_if_their_gradients_differ) {
    const double g = 1.1875 + 0x1p-8 + 0x1p-16;
    const double grads[] = {g, -g, 2 * g, g / 1024, g + 0x1p-7, g + 0x1p-23};
    for (int s = 0; s < NUM_SITES; s += is_quick_run() ? 5 : 1) {
        scope of_site = begin_scope();
        probe probes[COUNT_OF(grads)];
        const bool *draws[COUNT_OF(grads)];
        for (int i = 0; i < COUNT_OF(grads); i++) {
            probes[i] = new_probe(site_at(s), MANY, grads[i]);
            draws[i] = draw(&probes[i]);
            for (int j = 0; j < i; j++) {
                name_case("site %d, gradients %d and %d", s, j, i);
                assert_uncorrelated(&probes[j], draws[j], &probes[i], draws[i], MANY);
            }
        }
        end_scope(of_site);
    }
}

/* Each step would move a weight by a tenth of its spacing. With one noise for all steps, most
 * weights would never move, and the others every time. */
static void check_small_updates_at_step_one(evs_rule rule) {
    enum { SIDE = 32, STEPS = 100 };
    evs_group group = EVS_GROUP_INIT(rule);
    group.weight_decay = 0;
    group.ns_steps = rule == EVS_MUON ? 0 : group.ns_steps; /* it then only normalises */
    group.lr.value = 0x1p-8 / 10 * (rule == EVS_MUON ? SIDE : 1);
    model *m = stored_model(group, STOCHASTIC_BF16, DIMS(SIDE, SIDE));
    m->grads[0] = new_tensor(EVS_F32, DIMS(SIDE, SIDE));
    m->step.step = 1;
    write_all(m->params[0].weight, 1);
    double grads[SIDE * SIDE];
    for (int t = 0; t < STEPS; t++) {
        for (int i = 0; i < SIDE * SIDE; i++)
            grads[i] = 1 + 0.01 * random_number((uint64_t)t, i);
        write_values(m->grads[0], grads);
        for (const char *const *name = moments_of(&group); *name; name++)
            write_all(state_of(m, 0, *name), 0);
        take_step(m);
    }
    const double *weights = read_values(m->params[0].weight);
    int64_t jumps = 0;
    for (int i = 0; i < SIDE * SIDE; i++) {
        jumps += (int64_t)((1 - weights[i]) * 256);
        assert_near((1 - weights[i]) * 256, 0.1 * STEPS, SIGMAS * sqrt(0.09 * STEPS));
    }
    assert_binomial(jumps, (int64_t)STEPS * SIDE * SIDE, 0.1);
}

TEST(small_updates_add_up_though_the_count_starts_again_in_every_step) {
    const evs_rule rules[] = {EVS_ADAMW, EVS_SGD, EVS_LION, EVS_MUON};
    for (int i = 0; i < COUNT_OF(rules); i++) {
        name_case("rule %d", (int)rules[i]);
        check_small_updates_at_step_one(rules[i]);
    }
}

TEST(two_equal_parameters_round_alike_unless_their_ids_differ) {
    enum { COUNT = 4096 };
    model *m = new_model(transparent_group());
    for (int p = 0; p < 3; p++)
        add_param(m, new_filled(EVS_BF16, DIMS(COUNT), 1),
                  new_filled(EVS_BF16, DIMS(COUNT), -0x1p-8));
    m->params[1].id = 1;
    take_step(m);
    assert_holds(m->params[2].weight, m->params[0].weight);
    const double *a = read_values(m->params[0].weight);
    const double *b = read_values(m->params[1].weight);
    int64_t outcomes[2][2] = {{0}};
    for (int i = 0; i < COUNT; i++)
        outcomes[a[i] > 1][b[i] > 1]++;
    for (int i = 0; i < 4; i++)
        assert_binomial(outcomes[i / 2][i % 2], COUNT, 0.25);
}

static void check_a_loss_scale_changes_no_noise(storage kept) {
    model *m = stored_model(lively_group(EVS_ADAMW), kept, DIMS(4, GROUP));
    model *twin = stored_model(m->group, kept, DIMS(4, GROUP));
    write_all(m->grads[0], 0.375 * 1024);
    write_all(twin->grads[0], 0.375);
    m->step.grad_scale.value = 1024;
    take_step(m);
    take_step(twin);
    assert_same_params(m, twin);
}

TEST(the_noise_goes_by_the_unscaled_gradient) {
    for_each_storage(check_a_loss_scale_changes_no_noise);
}
