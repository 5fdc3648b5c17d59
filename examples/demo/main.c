/* Trains a small byte-level language model, on a GPU if there is one and else on the CPU.
 * Read train.c for the optimizer, and model.c for the matrix products. */
#include "check.h"
#include "evaluate.h"
#include "recipe.h"
#include "train.h"

#include <getopt.h>
#include <inttypes.h>
#include <locale.h>
#include <stdio.h>

static const char usage[] =
    "usage: evenstep-demo [OPTION]... TEXT...\n"
    "Trains a byte-level language model on the files.\n"
    "  --cpu          use the CPU even if there is a GPU\n"
    "  --rule NAME    " RULE_NAMES " (default: adamw)\n"
    "  --steps N      train for N steps (default: chosen by the text's size)\n"
    "  --until N      stop after step N of those\n"
    "  --save FILE    keep the run in this file, at each line of progress\n"
    "  --resume FILE  go on from such a file; give the same text, rule and steps\n";

typedef struct arguments {
    bool force_cpu;
    run plan; /* its steps are 0 unless given */
    char **paths;
    int num_paths;
} arguments;

static _Noreturn void exit_with_usage(int status) {
    fputs(usage, status == EXIT_SUCCESS ? stdout : stderr);
    exit(status);
}

static arguments parse_arguments(int argc, char **argv) {
    static const struct option flags[] = {
        {"cpu", no_argument, NULL, 'c'},         {"rule", required_argument, NULL, 'r'},
        {"steps", required_argument, NULL, 's'}, {"until", required_argument, NULL, 'u'},
        {"save", required_argument, NULL, 'w'},  {"resume", required_argument, NULL, 'l'},
        {"help", no_argument, NULL, 'h'},        {0}};
    arguments parsed = {.plan.rule = EVS_ADAMW};
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        if (flag == 'c')
            parsed.force_cpu = true;
        else if (flag == 'r')
            parsed.plan.rule = recipe_rule_named(optarg);
        else if (flag == 's')
            parsed.plan.steps = recipe_parse_steps("--steps", optarg);
        else if (flag == 'u')
            parsed.plan.until = recipe_parse_steps("--until", optarg);
        else if (flag == 'w')
            parsed.plan.save = optarg;
        else if (flag == 'l')
            parsed.plan.resume = optarg;
        else
            exit_with_usage(flag == 'h' ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    if (optind == argc)
        exit_with_usage(EXIT_FAILURE);
    parsed.paths = argv + optind;
    parsed.num_paths = argc - optind;
    return parsed;
}

/* The only place that knows which device is in use. */
static evs_context *open_device(bool force_cpu) {
    int32_t gpus = 0;
    if (!force_cpu && evs_device_count(evs_gpu_type(), &gpus) != EVS_OK)
        warnx("using the CPU: %s", evs_last_error());

    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.device.type = gpus > 0 ? evs_gpu_type() : EVS_CPU;
    /* Leave the cores to OpenBLAS, which has its own threads. Idle OpenMP threads spin and would
     * fight with them, and a model this small is updated quickly by one. */
    options.threads = 1;
    evs_context *context = NULL;
    check(evs_context_create(&options, &context));
    return context;
}

static void print_device(evs_context *context) {
    evs_context_info info = EVS_CONTEXT_INFO_INIT;
    const char *blas = NULL;
    check(evs_context_get_info(context, &info));
    check(evs_blas_name(context, &blas));
    printf("device: %s (%s)\nmatrix products: %s\n", info.name, info.isa, blas);
}

int main(int argc, char **argv) {
    setlocale(LC_CTYPE, ""); /* so that the sample can show more than ASCII */
    arguments given = parse_arguments(argc, argv);
    text whole = text_read(given.paths, given.num_paths);
    text training = text_training_part(whole), held_out = text_held_out_part(whole);

    evs_context *context = open_device(given.force_cpu);
    print_device(context);
    printf("text: %" PRId64 " bytes to train on, %" PRId64 " held out\n\n", training.size,
           held_out.size);

    model net = model_create(context);
    if (!given.plan.steps)
        given.plan.steps = recipe_default_steps(training);
    train(&net, given.plan, training);
    printf("\nheld-out loss: %.3f\n\nsample:\n", evaluate_loss(&net, held_out));
    evaluate_print_sample(&net, held_out);

    model_destroy(&net);
    evs_context_destroy(context);
    free(whole.bytes);
    return EXIT_SUCCESS;
}
