/* Models in checkpoint files. */
#ifndef TESTS_SAVING_H
#define TESTS_SAVING_H

#include "model.h"
#include "support/files.h"

enum { STATE_ALONE = false, WITH_WEIGHTS = true };

static inline evs_file_options file_options(bool with_weights) {
    evs_file_options options = EVS_FILE_OPTIONS_INIT;
    options.with_weights = with_weights;
    return options;
}

static inline evs_status try_save(model *m, const char *path, bool with_weights) {
    const evs_file_options options = file_options(with_weights);
    return evs_optimizer_save(optimizer_of(m), path, &options);
}

static inline evs_status try_load(model *m, const char *path, bool with_weights) {
    const evs_file_options options = file_options(with_weights);
    return evs_optimizer_load(optimizer_of(m), path, &options);
}

static inline const char *saved(model *m, bool with_weights) {
    const char *path = new_path();
    assert_ok(try_save(m, path, with_weights));
    return path;
}

#endif
