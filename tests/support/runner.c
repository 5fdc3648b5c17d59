#include "runner.h"

#include "check.h"
#include "scope.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RUNS = 4096 };

/* One test on one target. */
typedef struct run {
    char name[160];
    void (*body)(void);
    target on;
} run;

static run runs[MAX_RUNS];
static int num_runs;
static int required_targets; /* those that $EVENSTEP_TEST_TARGETS names */

static _Noreturn void give_up(const char *problem, const char *detail) {
    print_error("%s: %s\n", problem, detail);
    exit(EXIT_FAILURE);
}

void register_test(const char *path, const char *name, void (*body)(void), int targets) {
    const char *slash = strrchr(path, '/');
    const char *file = slash ? slash + 1 : path;
    for (target on = 0; on < NUM_TARGETS; on++) {
        if (!(targets & 1 << on))
            continue;
        if (num_runs == MAX_RUNS)
            give_up("more tests than MAX_RUNS", name);
        run *added = &runs[num_runs++];
        *added = (run){.body = body, .on = on};
        (void)snprintf(added->name, sizeof added->name, "%.*s/%s/%s", (int)strcspn(file, "."), file,
                       name, target_name(on));
    }
}

bool is_switched_on(const char *variable) {
    const char *value = getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

bool is_quick_run(void) {
    return is_switched_on("EVENSTEP_TEST_QUICK");
}

static target target_named(const char *name, size_t length) {
    for (target on = 0; on < NUM_TARGETS; on++)
        if (strlen(target_name(on)) == length && strncmp(name, target_name(on), length) == 0)
            return on;
    give_up("unknown target in EVENSTEP_TEST_TARGETS", name);
}

static int parse_targets(const char *list) {
    int targets = 0;
    while (list && *list) {
        size_t length = strcspn(list, ",");
        targets |= 1 << target_named(list, length);
        list += length + (list[length] == ',');
    }
    return targets;
}

static bool matches_any(const char *name, char *const *patterns, int num_patterns) {
    for (int i = 0; i < num_patterns; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return num_patterns == 0;
}

static void forget_case(void) {
    name_case("%s", "");
}

static void run_on_target(void **state) {
    const run *test = *state;
    abandon_scopes();
    forget_case();
    if (enter_target(test->on)) {
        test->body();
        end_scope(OUTERMOST_SCOPE); /* here, so that a broken guard fails the test itself */
        forget_case();
    } else {
        expect(!required_targets, "%s is required: %s", target_name(test->on), evs_last_error());
        skip();
    }
}

static int clean_up(void **state) {
    (void)state;
    if (*case_name())
        print_error("in the case: %s\n", case_name());
    end_scope(OUTERMOST_SCOPE);
    return 0;
}

/* The arguments are shell patterns that choose tests by name. With --list, none is run. */
int main(int argc, char **argv) {
    static struct CMUnitTest chosen[MAX_RUNS];
    size_t num_chosen = 0;
    bool any_match = false;
    const bool listing = argc > 1 && strcmp(argv[1], "--list") == 0;
    required_targets = parse_targets(getenv("EVENSTEP_TEST_TARGETS"));
    for (run *test = runs; test < runs + num_runs; test++) {
        if (!matches_any(test->name, argv + 1 + listing, argc - 1 - listing))
            continue;
        any_match = true;
        if (!required_targets || required_targets & 1 << test->on)
            chosen[num_chosen++] =
                (struct CMUnitTest){test->name, run_on_target, NULL, clean_up, test};
    }
    if (!any_match && !listing)
        give_up("no test matches", argv[argc - 1]);
    for (size_t i = 0; listing && i < num_chosen; i++)
        puts(chosen[i].name);
    if (listing)
        return EXIT_SUCCESS;
    int failures = _cmocka_run_group_tests("evenstep", chosen, num_chosen, NULL, NULL);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
