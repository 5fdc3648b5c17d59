#include "pytorch.h"

#include <err.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

enum { NO_PYTORCH = 3, NO_DEVICE = 4, NO_COMMAND = 127 }; /* the script's and the shell's */

/* Paths reach the shell as variables, where spaces and quotes are safe. */
static void export_folder(void) {
    char *program = realpath("/proc/self/exe", NULL);
    if (!program || setenv("EVENSTEP_BENCH_FOLDER", dirname(program), 1) != 0)
        err(EXIT_FAILURE, "cannot find this program's folder");
    free(program);
}

static FILE *start_script(const bench *run, const bool *wanted) {
    const settings *chosen = &run->chosen;
    const bool cpu = chosen->device.type == EVS_CPU;
    char command[1024];
    int length = snprintf(
        command, sizeof command,
        "\"${PYTHON-python3}\" \"$EVENSTEP_BENCH_FOLDER/time_pytorch.py\" --device %s --threads %d"
        " --elements %" PRId64 " --side %" PRId64 " --max-calls %d"
        " --warm-up-seconds %g --single-seconds %g --series-seconds %g",
        cpu ? "cpu" : "cuda", run->info.threads, primitive_elements(chosen->device),
        primitive_side(chosen->device), MAX_CALLS, warm_up_seconds, chosen->single_seconds,
        chosen->series_seconds);
    for (int i = 0; i < PRIMITIVE_CASES; i++)
        if (wanted[i])
            length += snprintf(command + length, sizeof command - (size_t)length, " %s",
                               primitive_cases[i].name);
    export_folder();
    FILE *output = popen(command, "r"); // NOLINT(cert-env33-c): only numbers and our own names
    if (!output)
        err(EXIT_FAILURE, "cannot start Python");
    return output;
}

/* "version V", or "ROW SECONDS CALLS SERIES_SECONDS SERIES_CALLS". */
static void read_line(pytorch_times *times, char *line) {
    const char *key = strsep(&line, " ");
    if (!line)
        return;
    if (strcmp(key, "version") == 0)
        snprintf(times->name, sizeof times->name, "PyTorch %s", strsep(&line, "\n"));
    for (int i = 0; i < PRIMITIVE_CASES; i++) {
        if (strcmp(key, primitive_cases[i].name) != 0)
            continue;
        timing *timed = &times->peers[i].timed;
        timed->single = strtod(line, &line);
        timed->single_calls = (int)strtol(line, &line, 10);
        timed->series = strtod(line, &line);
        timed->series_calls = (int)strtol(line, &line, 10);
    }
}

/* Returns the reason for any row that stays without times. */
static const char *run_script(pytorch_times *times, const bench *run, const bool *wanted) {
    const char *python = getenv("PYTHON");
    if (python && !*python)
        return "$PYTHON is empty";
    FILE *output = start_script(run, wanted);
    for (char line[256]; fgets(line, sizeof line, output);)
        read_line(times, line);
    int status = pclose(output);
    switch (WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE) {
    case EXIT_SUCCESS:
        return "left out on the CPU, where it can be very slow";
    case NO_PYTORCH:
        return "not installed; set $PYTHON to a Python that has it";
    case NO_DEVICE:
        return "it cannot use the GPU";
    case NO_COMMAND:
        return "no Python; set $PYTHON to one that has PyTorch";
    default:
        return "time_pytorch.py failed";
    }
}

void pytorch_time(pytorch_times *times, const bench *run, const bool wanted[PRIMITIVE_CASES]) {
    *times = (pytorch_times){.name = "PyTorch"};
    const char *reason = run_script(times, run, wanted);
    for (int i = 0; i < PRIMITIVE_CASES; i++) {
        times->peers[i].name = times->name;
        times->peers[i].skipped = times->peers[i].timed.single_calls ? NULL : reason;
    }
}
