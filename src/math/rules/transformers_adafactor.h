/* The Adafactor of fairseq and Hugging Face's transformers. It adds eps1 to g^2 and sets no floor,
 * and runs Adafactor's formula:
 *   S = max(eps2, RMS(p)) if scale_parameter, else 1, times
 *       min(1e-6 t if warmup_init, else 0.01, 1 / sqrt(t)) if relative_step, else lr
 *   m = b1 m + (1 - b1) S u / max(1, RMS(u) / clip_threshold);  p = p (1 - S wd) - m */
#ifndef EVS_MATH_RULES_TRANSFORMERS_ADAFACTOR_H
#define EVS_MATH_RULES_TRANSFORMERS_ADAFACTOR_H

#include "math/rules/adafactor.h"

EVS_INLINE evs_schema transformers_adafactor_schema(void) {
    evs_schema schema = new_schema("TransformersAdafactor", ADAFACTOR_OPTIONS | EVS_OPTION(beta1) |
                                                                EVS_OPTION(scale_parameter) |
                                                                EVS_OPTION(relative_step) |
                                                                EVS_OPTION(warmup_init));
    schema.moments[ADAFACTOR_V] = EVS_MOMENT("exp_avg_sq", EVS_MEAN_OF_SQUARES);
    schema.moments[ADAFACTOR_M] = EVS_MOMENT_IF(EVS_OPTION(beta1), "exp_avg", EVS_SIGNED_MEAN);
    schema.rows = "exp_avg_sq_row";
    schema.columns = "exp_avg_sq_col";
    schema.numbers[0] = "RMS";
    schema.tells_update = true;
    schema.tells_only_with = EVS_OPTION(beta1);
    return schema;
}

EVS_INLINE void transformers_adafactor_prepare(const evs_hyper *hyper, evs_facts *facts,
                                               double *c) {
    const double t = (double)facts->t;
    if (facts->reduced)
        facts->numbers[0] = root_mean(facts, ADAFACTOR_SUM_P);
    double size = hyper->relative_step ? fmin(hyper->warmup_init ? 1e-6 * t : 1e-2, 1 / sqrt(t))
                                       : hyper->lr.value;
    if (hyper->scale_parameter)
        size *= fmax(hyper->eps2, facts->numbers[0]);
    adafactor_prepare_with(hyper, facts, 0, size, c);
    c[ADAFACTOR_ADDED] = adafactor_eps1(hyper, facts->weight);
    c[ADAFACTOR_DECAY] = size * hyper->weight_decay;
    c[ADAFACTOR_BETA1] = hyper->beta1;
    c[ADAFACTOR_ONE_MINUS_BETA1] = 1 - hyper->beta1;
}

#endif
