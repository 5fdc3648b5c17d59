/* The command line. */
#ifndef BENCH_SETTINGS_H
#define BENCH_SETTINGS_H

#include <evenstep.h>

typedef struct settings {
    evs_device device;
    int32_t threads;       /* 0 follows OpenMP */
    const char *workloads; /* shell patterns, separated by commas */
    const char *rows;      /* the same */
    double single_seconds; /* what a row may spend on single calls */
    double series_seconds; /* and on calls back to back */
    bool json;
    bool list;
} settings;

/* Exits after --help or a mistake. */
settings settings_parse(int argc, char **argv);

bool settings_select(const settings *chosen, const char *workload, const char *row);

#endif
