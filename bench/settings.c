#include "settings.h"

#include <err.h>
#include <fnmatch.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: evenstep-bench [OPTION]...\n"
    "Times the library and compares it with the memory limit, measured in the same run.\n"
    "  --device cpu|cuda     default: the first GPU if there is one, else the CPU\n"
    "  --threads N           on the CPU; default: $OMP_NUM_THREADS, else all\n"
    "  --workloads PATTERNS  default: all but 'files' on a GPU,\n"
    "                        and 'gpt2-124M,idle,primitives' on the CPU\n"
    "  --rows PATTERNS       default: all\n"
    "  --seconds S           time for a row's single calls, and again for its series;\n"
    "                        neither goes beyond 50 calls\n"
    "  --list                name the chosen workloads and rows, and run nothing\n"
    "  --json                print JSON, not a table\n"
    "Patterns are the shell's, separated by commas: --workloads '*' --rows 'adamw/*,*/clip'.\n"
    "$EVENSTEP_ISA chooses the CPU's instruction set.\n"
    "$PYTHON (default: python3) times PyTorch beside the primitives; PYTHON= leaves it out.\n";

static double parse_positive(const char *flag, const char *word, double most, bool whole) {
    char *end = NULL;
    double value = strtod(word, &end);
    if (*end || !(value > 0 && value <= most) || (whole && value != floor(value)))
        errx(EXIT_FAILURE, "%s takes a positive %snumber up to %g, not '%s'", flag,
             whole ? "whole " : "", most, word);
    return value;
}

static evs_device_type choose_device(const char *name) {
    if (!name) {
        int32_t gpus = 0;
        if (evs_device_count(evs_gpu_type(), &gpus) != EVS_OK)
            warnx("using the CPU: %s", evs_last_error());
        return gpus > 0 ? evs_gpu_type() : EVS_CPU;
    }
    if (strcmp(name, "cpu") == 0)
        return EVS_CPU;
    if (strcmp(name, "cuda") != 0)
        errx(EXIT_FAILURE, "--device takes cpu or cuda, not '%s'", name);
    return evs_gpu_type();
}

/* Either default run takes about a minute. A GPU's calls vary little, but only a series hides the
 * host's time there. A CPU's calls are noisy, and a series is just more of them. The files
 * take a minute of their own, and a gigabyte of the disk. */
static void complete_defaults(settings *chosen) {
    bool cpu = chosen->device.type == EVS_CPU;
    if (!chosen->workloads)
        chosen->workloads = cpu ? "gpt2-124M,idle,primitives" : "[!f]*";
    if (chosen->single_seconds == 0) {
        chosen->single_seconds = cpu ? 0.6 : 0.1;
        chosen->series_seconds = cpu ? 0.25 : 1.6;
    }
}

settings settings_parse(int argc, char **argv) {
    static const struct option flags[] = {{"device", required_argument, NULL, 'd'},
                                          {"threads", required_argument, NULL, 't'},
                                          {"workloads", required_argument, NULL, 'w'},
                                          {"rows", required_argument, NULL, 'r'},
                                          {"seconds", required_argument, NULL, 's'},
                                          {"list", no_argument, NULL, 'l'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    settings chosen = {.rows = "*"};
    const char *device = NULL;
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        switch (flag) {
        case 'd':
            device = optarg;
            break;
        case 't':
            chosen.threads = (int32_t)parse_positive("--threads", optarg, 1024, true);
            break;
        case 'w':
            chosen.workloads = optarg;
            break;
        case 'r':
            chosen.rows = optarg;
            break;
        case 's':
            chosen.single_seconds = parse_positive("--seconds", optarg, 3600, false);
            chosen.series_seconds = chosen.single_seconds;
            break;
        case 'l':
            chosen.list = true;
            break;
        case 'j':
            chosen.json = true;
            break;
        case 'h':
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        default:
            errx(EXIT_FAILURE, "see --help");
        }
    }
    if (optind < argc)
        errx(EXIT_FAILURE, "unexpected argument '%s'; see --help", argv[optind]);
    chosen.device.type = choose_device(device);
    complete_defaults(&chosen);
    return chosen;
}

static bool matches_any(const char *patterns, const char *name) {
    for (const char *next = patterns; *next; next += strspn(next, ",")) {
        size_t length = strcspn(next, ",");
        if (fnmatch(strndupa(next, length), name, FNM_CASEFOLD) == 0)
            return true;
        next += length;
    }
    return false;
}

bool settings_select(const settings *chosen, const char *workload, const char *row) {
    return matches_any(chosen->workloads, workload) && matches_any(chosen->rows, row);
}
