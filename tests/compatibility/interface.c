/* Today's header against the record of what programs were built with. */
#include "support/harness.h"

#include <math.h>

#define HAS_TYPE(pointer, type) _Generic(pointer, __typeof__(type) * : true, default : false)

typedef struct fact {
    const char *text;
    bool holds;
    void (*symbol)(void); /* only so that the linker must find it */
} fact;

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define FUNCTION(name, result, arguments)                                                          \
    {#name #arguments, HAS_TYPE(&name, result arguments), (void (*)(void))name},
#define TYPE(name, size) {"the size of " #name, sizeof(name) == (size), NULL},
#define GROWING_TYPE(name, size) {"the size of " #name, sizeof(name) >= (size), NULL},
#define FIELD(parent, name, type, offset)                                                          \
    {#parent "." #name,                                                                            \
     HAS_TYPE(&((parent *)NULL)->name, type) && offsetof(parent, name) == (offset), NULL},
#define CONSTANT(name, value) {#name, (name) == (value), NULL},
#define LIMIT(name, value) {#name, (name) >= (value), NULL},
/* NOLINTEND(bugprone-macro-parentheses) */

static const volatile fact FACTS[] = {
#include "interface.inc"
};

TEST_ON(ONCE, functions_layouts_and_constants_are_as_recorded) {
    for (int i = 0; i < COUNT_OF(FACTS); i++)
        expect(FACTS[i].holds, "%s has changed, which breaks programs", FACTS[i].text);
}

/* A program carries these in its binary, and the library refuses any other value for an option that
 * the rule lacks. */
TEST_ON(ONCE, the_defaults_of_a_group_are_as_recorded) {
    const struct {
        evs_rule rule;
        double lr, beta2, eps, weight_decay, momentum;
    } rules[] = {{EVS_ADAMW, 1e-3, 0.999, 1e-8, 0.01, 0},
                 {EVS_ADAM, 1e-3, 0.999, 1e-8, 0, 0},
                 {EVS_TRANSFORMERS_ADAMW, 1e-3, 0.999, 1e-6, 0, 0},
                 {EVS_RADAM, 1e-3, 0.999, 1e-8, 0, 0},
                 {EVS_SGD, 1e-3, 0.999, 1e-8, 0, 0},
                 {EVS_LION, 1e-4, 0.99, 1e-8, 0, 0},
                 {EVS_MUON, 1e-3, 0.999, 1e-7, 0.1, 0.95},
                 {EVS_ADEMAMIX, 1e-3, 0.999, 1e-8, 0.01, 0}};
    for (int i = 0; i < COUNT_OF(rules); i++) {
        name_case("rule %d", rules[i].rule);
        const evs_group g = EVS_GROUP_INIT(rules[i].rule);
        assert_true(g.rule == rules[i].rule && !g.lr.pointer && g.lr.value == rules[i].lr);
        assert_true(g.beta1 == 0.9 && g.beta2 == rules[i].beta2 && g.eps == rules[i].eps);
        assert_true(g.weight_decay == rules[i].weight_decay && g.momentum == rules[i].momentum);
        assert_true(g.correct_bias && g.nesterov == (g.rule == EVS_MUON) && g.step_size == -1);
        assert_false(g.maximize || g.amsgrad || g.decoupled_weight_decay || g.flatten);
        assert_true(g.beta3 == 0.9999 && g.alpha == 5 && g.t_alpha == 0 && g.t_beta3 == 0);
        assert_true(g.seed == 0 && g.dampening == 0);
        assert_true(g.lr_adjustment == EVS_LR_ADJUSTMENT_ORIGINAL && g.ns_steps == 5);
        assert_memory_equal(g.ns_coefficients, ((double[]){3.4445, -4.7750, 2.0315}), 24);
    }
}

TEST_ON(ONCE, the_defaults_of_an_optimizer_are_as_recorded) {
    const evs_param p = EVS_PARAM_INIT;
    assert_true(p.weight_format == EVS_WEIGHTS_AUTO && p.moment_format == EVS_MOMENTS_AUTO);
    assert_true(p.weight.dtype == EVS_F32 && p.weight.device.type == EVS_CPU);
    assert_true(p.in_norm && p.id == -1 && !p.name && !p.half_copy && !p.direction);
    assert_false(p.group || p.num_state || p.num_outputs || p.offset || p.row_length);

    const evs_loss_scale l = EVS_LOSS_SCALE_INIT;
    assert_true(l.initial == 0x1p16 && l.min == 0x1p-14 && l.max == 0x1p127);
    assert_true(l.growth_factor == 2 && l.backoff_factor == 0.5 && l.growth_interval == 2000);

    const evs_optimizer_options o = EVS_OPTIMIZER_OPTIONS_INIT;
    assert_false(o.num_groups || o.num_params || o.loss_scale || o.num_state || o.workspace_lent);
    assert_int_equal(o.workspace_limit, 1000000000);

    const evs_step_options s = EVS_STEP_OPTIONS_INIT;
    assert_true(s.max_grad_norm == INFINITY && s.grad_scale.value == 1 && s.found_inf.value == 0);
    assert_false(s.grad_scale.pointer || s.found_inf.pointer || s.step);
    assert_false(s.skip_nonfinite || s.zero_grads || s.sum_squares_given || s.workspace.data);
}

TEST_ON(ONCE, the_other_defaults_are_as_recorded) {
    const evs_context_options x = EVS_CONTEXT_OPTIONS_INIT;
    assert_true(x.device.type == EVS_CPU && x.device.index == 0);
    assert_false(x.stream || x.threads || x.isa || x.allocator);

    const evs_norm_outputs n = EVS_NORM_OUTPUTS_INIT;
    assert_false(n.on_device || n.norm || n.sum_squares || n.per_tensor);

    const evs_matmul_options m = EVS_MATMUL_OPTIONS_INIT;
    assert_true(m.alpha == 1 && m.beta == 0 && !m.trans_a && !m.trans_b && !m.allow_tf32);

    const evs_compare_options c = EVS_COMPARE_OPTIONS_INIT;
    assert_true(c.rtol == 1e-5 && c.atol == 1e-8 && !c.equal_nan && !c.mask && !c.name);

    const float number = 0;
    const evs_scalar host = EVS_HOST_SCALAR(0.5);
    const evs_scalar device = EVS_DEVICE_SCALAR(&number, EVS_F32);
    assert_true(host.value == 0.5 && !host.pointer);
    assert_true(device.pointer == &number && device.dtype == EVS_F32);
}
