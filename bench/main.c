/* Times the library against the memory limit. docs/performance.md describes the method. */
#include "bench.h"
#include "report.h"
#include "require.h"

static void (*const suites[])(bench *) = {suite_step, suite_idle, suite_primitives, suite_scaling,
                                          suite_files};

int main(int argc, char **argv) {
    bench run = {.chosen = settings_parse(argc, argv),
                 .options = EVS_CONTEXT_OPTIONS_INIT,
                 .info = EVS_CONTEXT_INFO_INIT};
    run.options.device = run.chosen.device;
    run.options.threads = run.chosen.threads;
    run.context = memory_meter_open(&run.meter, run.options);
    require(evs_context_get_info(run.context, &run.info));

    for (size_t i = 0; i < sizeof suites / sizeof *suites; i++)
        suites[i](&run);
    if (run.rows_chosen == 0)
        errx(EXIT_FAILURE,
             "no row matches --workloads '%s' --rows '%s'; see --workloads '*' --list",
             run.chosen.workloads, run.chosen.rows);
    report_end(&run);

    bandwidth_release(&run.probe, run.context);
    evs_context_destroy(run.context);
    memory_meter_close(&run.meter);
    return EXIT_SUCCESS;
}
