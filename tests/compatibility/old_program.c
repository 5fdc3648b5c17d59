/* Calls as a program makes them that was built against 0.1 and never again: each struct that starts
 * with its size has the recorded one, whatever today's header says. */
#include "support/harness.h"

#include <string.h>

#define FUNCTION(...)
#define TYPE(...)
#define FIELD(...)
#define CONSTANT(...)
#define LIMIT(...)
#define GROWING_TYPE(name, size) name##_size = (size),
enum {
#include "interface.inc"
};

enum { GUARD_BYTES = 256, GUARD = 0xff };

static void check_guard(void *guard) {
    for (int i = 0; i < GUARD_BYTES; i++)
        expect(((unsigned char *)guard)[i] == GUARD, "the library wrote past an old struct");
}

/* Whatever follows the last of them makes no valid field. */
static void *shortened(const void *structs, size_t count, size_t size, size_t old_size) {
    char *old = scratch(count * old_size + GUARD_BYTES);
    for (size_t i = 0; i < count; i++) {
        memcpy(old + i * old_size, (const char *)structs + i * size, old_size);
        memcpy(old + i * old_size, &old_size, sizeof old_size);
    }
    defer(check_guard, memset(old + count * old_size, GUARD, GUARD_BYTES));
    return old;
}

#define OLD_LIST(type, structs, count)                                                             \
    ((type *)shortened(structs, count, sizeof(type), type##_size))
/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a list in braces */
#define OLD(type, initialiser) OLD_LIST(type, (&(type)initialiser), 1)

static void destroy_optimizer(void *optimizer) {
    evs_optimizer_destroy(optimizer);
}

TEST(an_old_program_makes_a_context) {
    const evs_context_options options = target_options();
    evs_context *context = NULL;
    assert_ok(evs_context_create(OLD_LIST(evs_context_options, &options, 1), &context));
    evs_context_info *info = OLD(evs_context_info, EVS_CONTEXT_INFO_INIT);
    const evs_status status = evs_context_get_info(context, info);
    evs_context_destroy(context);
    assert_ok(status);
    assert_int_equal(info->device.type, options.device.type);
}

TEST(an_old_program_steps) {
    evs_group groups[] = {EVS_GROUP_INIT(EVS_SGD), EVS_GROUP_INIT(EVS_LION)};
    groups[0].lr.value = 0.5;
    evs_param params[] = {EVS_PARAM_INIT, EVS_PARAM_INIT};
    for (int i = 0; i < 2; i++) {
        params[i].weight = new_filled(EVS_F32, DIMS(5), 1);
        params[i].group = i;
    }
    evs_optimizer_options *options = OLD(evs_optimizer_options, EVS_OPTIMIZER_OPTIONS_INIT);
    options->groups = OLD_LIST(evs_group, groups, 2);
    options->params = OLD_LIST(evs_param, params, 2);
    options->num_groups = options->num_params = 2;
    options->loss_scale = OLD(evs_loss_scale, EVS_LOSS_SCALE_INIT);
    evs_optimizer *optimizer = NULL;
    assert_ok(evs_optimizer_create(test_context(), options, &optimizer));
    defer(destroy_optimizer, optimizer);

    groups[1].lr.value = 0.25;
    assert_ok(evs_optimizer_set_group(optimizer, 1, OLD_LIST(evs_group, &groups[1], 1)));
    const evs_tensor grad = new_filled(EVS_F32, DIMS(5), 3 * 65536);
    for (int i = 0; i < 2; i++)
        assert_ok(evs_optimizer_set_grad(optimizer, i, &grad));
    const evs_step_options *step = OLD(evs_step_options, EVS_STEP_OPTIONS_INIT);
    assert_ok(evs_optimizer_step(optimizer, step));
    assert_ok(evs_optimizer_measure(optimizer, step));
    assert_ok(evs_optimizer_apply(optimizer, step));
    assert_all(params[0].weight, 1 - 2 * 0.5 * 3);
    assert_all(params[1].weight, 1 - 2 * 0.25);
}

TEST(an_old_program_calls_the_primitives) {
    const evs_tensor twos = new_filled(EVS_F32, DIMS(3, 3), 2);
    const evs_tensor product = new_tensor(EVS_F32, DIMS(3, 3));
    evs_matmul_options *matmul = OLD(evs_matmul_options, EVS_MATMUL_OPTIONS_INIT);
    matmul->alpha = 0.5;
    assert_ok(evs_matmul(test_context(), &twos, &twos, &product, matmul));

    double norm = 0;
    evs_norm_outputs *outputs = OLD(evs_norm_outputs, EVS_NORM_OUTPUTS_INIT);
    outputs->norm = &norm;
    assert_ok(evs_norm(test_context(), &product, 1, outputs));
    assert_exactly(norm, 3 * 6);

    const evs_compare_options *options = OLD(evs_compare_options, EVS_COMPARE_OPTIONS_INIT);
    evs_compare_report *report = OLD(evs_compare_report, EVS_COMPARE_REPORT_INIT);
    assert_ok(evs_compare(test_context(), &product, &twos, options, report));
    assert_int_equal(report->mismatches, 9);
    assert_exactly(report->max_abs.error, 4);
}
