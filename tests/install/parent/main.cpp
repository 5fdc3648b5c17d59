// Prints what a save says, after a step. evenstep's own flags must not have reached it.
#include <evenstep.h>

#include <cstdio>

#if defined(NDEBUG) || defined(__OPTIMIZE__)
#error "the parent project is built with evenstep's settings"
#endif

int main(int argc, char **argv) {
    float weight = 3, grad = 1;
    evs_group group = EVS_GROUP_INIT(EVS_SGD);
    group.lr = EVS_HOST_SCALAR(argc);
    evs_param param = EVS_PARAM_INIT;
    param.weight.data = &weight;
    evs_tensor grad_view = param.weight;
    grad_view.data = &grad;
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.groups = &group;
    options.params = &param;
    options.num_groups = options.num_params = 1;
    const evs_step_options step = EVS_STEP_OPTIONS_INIT;

    evs_context *context = nullptr;
    evs_optimizer *optimizer = nullptr;
    const bool failed = evs_context_create(nullptr, &context) ||
                        evs_optimizer_create(context, &options, &optimizer) ||
                        evs_optimizer_set_grad(optimizer, 0, &grad_view) ||
                        evs_optimizer_step(optimizer, &step) ||
                        evs_optimizer_save(optimizer, argv[argc - 1], nullptr);
    std::printf("weight %g: %s\n", weight, failed ? evs_last_error() : "saved");
    evs_optimizer_destroy(optimizer);
    evs_context_destroy(context);
}
