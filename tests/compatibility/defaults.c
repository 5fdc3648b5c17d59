/* The functions that stand in for the EVS_*_INIT macros, and the getter of a group. */
#include "optimizer/model.h"

#include <string.h>

/* Static objects have zeros as their padding, as the library's constants do. */
#define assert_fills_like(type, macro)                                                             \
    do {                                                                                           \
        static const type expected = macro;                                                        \
        type filled;                                                                               \
        memset(&filled, 0x5a, sizeof filled);                                                      \
        assert_ok(type##_init(&filled, sizeof filled));                                            \
        assert_memory_equal(&filled, &expected, sizeof filled);                                    \
        assert_refused(type##_init(&filled, sizeof filled + 8), "size", "or earlier");             \
        assert_refused(type##_init(NULL, sizeof filled), "struct", "NULL");                        \
    } while (0)

TEST_ON(ONCE, each_function_gives_what_its_macro_does) {
    assert_fills_like(evs_context_options, EVS_CONTEXT_OPTIONS_INIT);
    assert_fills_like(evs_context_info, EVS_CONTEXT_INFO_INIT);
    assert_fills_like(evs_param, EVS_PARAM_INIT);
    assert_fills_like(evs_loss_scale, EVS_LOSS_SCALE_INIT);
    assert_fills_like(evs_optimizer_options, EVS_OPTIMIZER_OPTIONS_INIT);
    assert_fills_like(evs_file_options, EVS_FILE_OPTIONS_INIT);
    assert_fills_like(evs_rule_info, EVS_RULE_INFO_INIT);
    assert_fills_like(evs_option_info, EVS_OPTION_INFO_INIT);
    assert_fills_like(evs_param_info, EVS_PARAM_INFO_INIT);
    assert_fills_like(evs_step_options, EVS_STEP_OPTIONS_INIT);
    assert_fills_like(evs_skip, EVS_SKIP_INIT);
    assert_fills_like(evs_norm_outputs, EVS_NORM_OUTPUTS_INIT);
    assert_fills_like(evs_matmul_options, EVS_MATMUL_OPTIONS_INIT);
    assert_fills_like(evs_compare_options, EVS_COMPARE_OPTIONS_INIT);
    assert_fills_like(evs_compare_report, EVS_COMPARE_REPORT_INIT);
}

TEST_ON(ONCE, an_older_struct_is_filled_only_to_its_end) {
    enum { OLD_SIZE = 88 };
    evs_step_options step;
    memset(&step, 0x5a, sizeof step);
    assert_ok(evs_step_options_init(&step, OLD_SIZE));
    assert_true(step.struct_size == OLD_SIZE && step.grad_scale.value == 1);
    assert_int_equal(((unsigned char *)&step)[OLD_SIZE], 0x5a);
    assert_ok(evs_optimizer_step(optimizer_of(plain_model()), &step));
    assert_refused(evs_step_options_init(&step, OLD_SIZE - 8), "size", "80");
}

TEST_ON(ONCE, a_group_gets_the_defaults_of_its_rule) {
    evs_group group;
    assert_ok(evs_group_init(&group, sizeof group, EVS_MUON));
    assert_true(group.rule == EVS_MUON && group.momentum == 0.95 && group.alpha == 5);
    assert_refused(evs_group_init(&group, sizeof group, (evs_rule)evs_rule_count()), "rule",
                   "unknown");
}

TEST(a_group_is_read_as_it_was_set) {
    model *m = plain_model();
    m->group.lr.value = 0.25;
    evs_group group = EVS_GROUP_INIT(EVS_SGD);
    assert_ok(evs_optimizer_get_group(optimizer_of(m), 0, &group));
    assert_true(group.rule == EVS_ADAMW && group.lr.value == 0.25 && group.eps == m->group.eps);
    group.lr.value = 0.5;
    assert_ok(evs_optimizer_set_group(m->optimizer, 0, &group));

    evs_group old = {.struct_size = offsetof(evs_group, beta3), .beta3 = -7};
    assert_ok(evs_optimizer_get_group(m->optimizer, 0, &old));
    assert_true(old.lr.value == 0.5 && old.beta3 == -7 && old.struct_size < sizeof old);
    assert_refused(evs_optimizer_get_group(m->optimizer, 1, &group), "index", "1 groups");
    assert_refused(evs_optimizer_get_group(m->optimizer, 0, &(evs_group){0}), "struct_size",
                   "EVS_GROUP_INIT");
}
