/* The EVS_*_INIT macros as functions. */
#include "base/sizes.h"

static evs_status fill_in(void *to, size_t size, const void *defaults, size_t first_size) {
    EVS_REQUIRE(to, "the struct is NULL");
    EVS_TRY_AT(evs_write_struct(to, size, defaults, first_size, "the size"), "size: ");
    return EVS_OK;
}

evs_status evs_group_init(evs_group *group, size_t size, evs_rule rule) {
    EVS_TRY(evs_describe_rule(rule, &(evs_rule_info)EVS_RULE_INFO_INIT));
    return fill_in(group, size, &(evs_group)EVS_GROUP_INIT(rule), EVS_FIRST_GROUP_SIZE);
}

evs_status evs_context_options_init(evs_context_options *options, size_t size) {
    static const evs_context_options DEFAULTS = EVS_CONTEXT_OPTIONS_INIT;
    return fill_in(options, size, &DEFAULTS, sizeof *options);
}

evs_status evs_context_info_init(evs_context_info *info, size_t size) {
    static const evs_context_info DEFAULTS = EVS_CONTEXT_INFO_INIT;
    return fill_in(info, size, &DEFAULTS, sizeof *info);
}

evs_status evs_param_init(evs_param *param, size_t size) {
    static const evs_param DEFAULTS = EVS_PARAM_INIT;
    return fill_in(param, size, &DEFAULTS, EVS_FIRST_PARAM_SIZE);
}

evs_status evs_loss_scale_init(evs_loss_scale *scale, size_t size) {
    static const evs_loss_scale DEFAULTS = EVS_LOSS_SCALE_INIT;
    return fill_in(scale, size, &DEFAULTS, sizeof *scale);
}

evs_status evs_optimizer_options_init(evs_optimizer_options *options, size_t size) {
    static const evs_optimizer_options DEFAULTS = EVS_OPTIMIZER_OPTIONS_INIT;
    return fill_in(options, size, &DEFAULTS, EVS_FIRST_OPTIMIZER_OPTIONS_SIZE);
}

evs_status evs_file_options_init(evs_file_options *options, size_t size) {
    static const evs_file_options DEFAULTS = EVS_FILE_OPTIONS_INIT;
    return fill_in(options, size, &DEFAULTS, sizeof *options);
}

evs_status evs_rule_info_init(evs_rule_info *info, size_t size) {
    static const evs_rule_info DEFAULTS = EVS_RULE_INFO_INIT;
    return fill_in(info, size, &DEFAULTS, sizeof *info);
}

evs_status evs_option_info_init(evs_option_info *info, size_t size) {
    static const evs_option_info DEFAULTS = EVS_OPTION_INFO_INIT;
    return fill_in(info, size, &DEFAULTS, sizeof *info);
}

evs_status evs_param_info_init(evs_param_info *info, size_t size) {
    static const evs_param_info DEFAULTS = EVS_PARAM_INFO_INIT;
    return fill_in(info, size, &DEFAULTS, sizeof *info);
}

evs_status evs_step_options_init(evs_step_options *options, size_t size) {
    static const evs_step_options DEFAULTS = EVS_STEP_OPTIONS_INIT;
    return fill_in(options, size, &DEFAULTS, EVS_FIRST_STEP_OPTIONS_SIZE);
}

evs_status evs_skip_init(evs_skip *skip, size_t size) {
    static const evs_skip DEFAULTS = EVS_SKIP_INIT;
    return fill_in(skip, size, &DEFAULTS, sizeof *skip);
}

evs_status evs_norm_outputs_init(evs_norm_outputs *outputs, size_t size) {
    static const evs_norm_outputs DEFAULTS = EVS_NORM_OUTPUTS_INIT;
    return fill_in(outputs, size, &DEFAULTS, EVS_FIRST_NORM_OUTPUTS_SIZE);
}

evs_status evs_matmul_options_init(evs_matmul_options *options, size_t size) {
    static const evs_matmul_options DEFAULTS = EVS_MATMUL_OPTIONS_INIT;
    return fill_in(options, size, &DEFAULTS, sizeof *options);
}

evs_status evs_compare_options_init(evs_compare_options *options, size_t size) {
    static const evs_compare_options DEFAULTS = EVS_COMPARE_OPTIONS_INIT;
    return fill_in(options, size, &DEFAULTS, sizeof *options);
}

evs_status evs_compare_report_init(evs_compare_report *report, size_t size) {
    static const evs_compare_report DEFAULTS = EVS_COMPARE_REPORT_INIT;
    return fill_in(report, size, &DEFAULTS, sizeof *report);
}
