/* What the library says of its rules, options and state, against what it does. */
#include "storage.h"

#include <string.h>

static void check_description(storage kept) {
    for (int variant = 0; variant < NUM_NARROW_VARIANTS; variant++) {
        model *m = stored_model(variant_group(variant), kept, DIMS(3, 2, 16));
        evs_named_tensor list[EVS_MAX_STATE_TENSORS];
        int64_t count = 0;
        assert_ok(evs_optimizer_list_state(optimizer_of(m), 0, list, COUNT_OF(list), &count));
        evs_param_info info = EVS_PARAM_INFO_INIT;
        m->params[0].weight.data = NULL;
        assert_ok(evs_describe_param(&m->group, &m->params[0], &info));
        assert_true(info.weight_format == kept.weights && info.moment_format == kept.moments);
        for (const evs_state_info *s = info.state; s < info.state + info.num_state; s++) {
            assert_int_equal(has_state(m, 0, s->name), !s->idle);
            assert_true(!s->idle || s->option);
            if (s->idle)
                continue;
            evs_tensor owned = state_of(m, 0, s->name);
            assert_true(owned.dtype == s->tensor.dtype &&
                        count_elements(owned) == count_elements(s->tensor));
            if (strstr(s->name, "_scales"))
                assert_true(s->tensor.ndim == 2 && s->tensor.shape[0] == 3);
            count--;
        }
        assert_int_equal(count, 0);
    }
}

TEST_ON(ONCE, the_description_is_what_the_library_would_allocate) {
    for_each_storage(check_description);
}

TEST_ON(ONCE, every_option_is_taken_by_just_the_rules_that_its_row_names) {
    for (int32_t i = 0; i < evs_option_count(); i++) {
        evs_option_info option = EVS_OPTION_INFO_INIT;
        assert_ok(evs_describe_option(i, &option));
        for (int32_t rule = 0; rule < evs_rule_count(); rule++) {
            name_case("%s, rule %d", option.name, rule);
            evs_group group = EVS_GROUP_INIT((evs_rule)rule);
            if (rule == EVS_MUON && strcmp(option.name, "ns_schedule") == 0)
                group.ns_steps = 1;
            char *field = (char *)&group + option.offset;
            if (option.dtype == EVS_F64 || !option.dtype)
                memcpy(field, &(double){strcmp(option.name, "beta2_decay") != 0 ? 0.25 : -0.25},
                       sizeof(double));
            else
                *field ^= 1;
            assert_int_equal(evs_check_group(&group, true) == EVS_OK, option.rules >> rule & 1);
        }
    }
    assert_refused(evs_describe_option(evs_option_count(), &(evs_option_info)EVS_OPTION_INFO_INIT),
                   "index", "options");
    assert_refused(
        evs_describe_rule((evs_rule)evs_rule_count(), &(evs_rule_info)EVS_RULE_INFO_INIT), "rule",
        "unknown");
}
