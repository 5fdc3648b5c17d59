/* What every suite of rows works with. To add a suite, write one file that passes jobs to
 * time_job() and results to report_row(), declare it here and list it in main.c. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include "bandwidth.h"
#include "memory.h"
#include "settings.h"

#include <stdio.h>

typedef struct bench {
    settings chosen;
    evs_context_options options;
    evs_context *context; /* allocates through `meter` */
    evs_context_info info;
    memory_meter meter;
    bandwidth_probe probe;
    int rows_chosen, rows_reported;
} bench;

/* Whether a suite is to run this row. With --list it prints the row's name, and says no. */
static inline bool bench_wants(bench *run, const char *workload, const char *row) {
    if (!settings_select(&run->chosen, workload, row))
        return false;
    run->rows_chosen++;
    if (run->chosen.list)
        printf("%-10s %s\n", workload, row);
    return !run->chosen.list;
}

void suite_step(bench *run);
void suite_idle(bench *run);
void suite_primitives(bench *run);
void suite_scaling(bench *run);
void suite_files(bench *run);

#endif
