/* Between the count of steps and the running products that Paddle's RAdam keeps instead. */
#include <inttypes.h>

#include "core/optimizer/record.h"

/* Products in f32 drift by less over their whole range. */
#define RELATIVE_TOLERANCE 0.02
#define UNDERFLOWED 1e-25

static evs_status read_betas(const evs_group *given, evs_group *group) {
    EVS_REQUIRE(given, "group: is NULL");
    EVS_TRY_AT(evs_read_group(given, false, group), "group.");
    EVS_REQUIRE(group->rule == EVS_RADAM, "group.rule: is %s, not RAdam",
                evs_schema_of(group->rule).title);
    return EVS_OK;
}

static evs_radam_accumulators accumulators_at(const evs_group *group, int64_t step) {
    const double t = (double)step;
    const double beta2_pow = pow(group->beta2, t);
    return (evs_radam_accumulators){pow(group->beta1, t), beta2_pow,
                                    step ? t * beta2_pow / bias_correction(group->beta2, step) : 1};
}

evs_status evs_radam_to_accumulators(const evs_group *group, int64_t step,
                                     evs_radam_accumulators *accumulators) {
    evs_group checked;
    EVS_TRY(read_betas(group, &checked));
    EVS_REQUIRE(step >= 0, "step: %" PRId64 " is negative", step);
    EVS_REQUIRE_POINTER(accumulators);
    *accumulators = accumulators_at(&checked, step);
    return EVS_OK;
}

static int64_t exponent_of(double power, double beta) {
    return power < 1 ? (int64_t)fmax(round(log(fmax(power, DBL_MIN)) / log(beta)), 1) : 0;
}

/* The power that falls faster tells neighbouring counts apart better, until it underflows. */
static int64_t step_with(double beta1, double beta2, const evs_radam_accumulators *given) {
    const bool first_is_faster = beta1 < beta2;
    const bool is_left = (first_is_faster ? given->beta1_pow : given->beta2_pow) >= FLT_MIN;
    return first_is_faster == is_left ? exponent_of(given->beta1_pow, beta1)
                                      : exponent_of(given->beta2_pow, beta2);
}

/* Products that ran in f32 were made of the betas in f32. Ours may only have been rounded to it. */
static int64_t likeliest_step(const evs_group *group, const evs_radam_accumulators *given) {
    const int64_t t = step_with(group->beta1, group->beta2, given);
    const evs_radam_accumulators ours = accumulators_at(group, t);
    const bool is_ours = (float)ours.beta2_pow == given->beta2_pow && (float)ours.rho == given->rho;
    const float beta1 = (float)group->beta1;
    const float beta2 = (float)group->beta2;
    const bool ran_in_f32 =
        !is_ours && given->beta2_pow == (float)given->beta2_pow && beta1 < 1 && beta2 < 1;
    return ran_in_f32 ? step_with(beta1, beta2, given) : t;
}

static evs_status check_near(const char *name, double given, double expected, int64_t step) {
    EVS_REQUIRE(given >= 0 && fabs(given - expected) <= RELATIVE_TOLERANCE * expected + UNDERFLOWED,
                "accumulators.%s: is %g, but the group's betas give %g after %" PRId64
                " steps, the nearest count",
                name, given, expected, step);
    return EVS_OK;
}

evs_status evs_radam_to_step(const evs_group *group, const evs_radam_accumulators *accumulators,
                             int64_t *step) {
    evs_group checked;
    EVS_TRY(read_betas(group, &checked));
    EVS_REQUIRE_POINTER(accumulators);
    EVS_REQUIRE_POINTER(step);
    const int64_t t = likeliest_step(&checked, accumulators);
    const evs_radam_accumulators expected = accumulators_at(&checked, t);
    EVS_TRY(check_near("beta1_pow", accumulators->beta1_pow, expected.beta1_pow, t));
    EVS_TRY(check_near("beta2_pow", accumulators->beta2_pow, expected.beta2_pow, t));
    if (t > 0) /* the first step doesn't read it */
        EVS_TRY(check_near("rho", accumulators->rho, expected.rho, t));
    *step = t;
    return EVS_OK;
}
