/* evs_optimizer_save and evs_optimizer_load: opening a file, and replacing one atomically. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sizes.h"
#include "core/optimizer/file/file.h"

static evs_status check_call(const evs_optimizer *optimizer, const char *path,
                             const evs_file_options *options) {
    EVS_REQUIRE_POINTER(optimizer);
    EVS_REQUIRE(path && *path, "path: is NULL or empty");
    if (options)
        EVS_REQUIRE_SIZE(options, "options.", EVS_FILE_OPTIONS_INIT);
    EVS_TRY(evs_check_idle(optimizer));
    return evs_check_container();
}

static evs_status check_regular(const struct stat *status) {
    EVS_REQUIRE(S_ISREG(status->st_mode), "is %s",
                S_ISDIR(status->st_mode) ? "a folder, not a file" : "not a regular file");
    return EVS_OK;
}

/* A new file beside the one that it is to replace. */
typedef struct draft {
    char target[PATH_MAX], path[PATH_MAX + 32];
    int folder, file;
} draft;

/* Through a link it is the linked file that is replaced, and that keeps its permissions. */
static evs_status open_draft(const char *path, draft *d) {
    struct stat old;
    const bool exists = stat(path, &old) == 0 || lstat(path, &old) == 0; /* or it leads nowhere */
    if (exists)
        EVS_TRY(check_regular(&old));
    if (exists ? !realpath(path, d->target) : errno != ENOENT)
        return evs_file_error("written");
    if (!exists)
        snprintf(d->target, sizeof d->target, "%s", path);
    char copy[PATH_MAX];
    const char *folder = dirname(memcpy(copy, d->target, sizeof copy));
    for (unsigned attempt = 0; d->file < 0; attempt++) {
        snprintf(d->path, sizeof d->path, "%s/.evenstep-%d-%u.part", folder, (int)getpid(),
                 attempt);
        d->file = open(d->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (d->file < 0 && errno != EEXIST)
            return evs_file_error("written");
    }
    if (exists)
        fchmod(d->file, old.st_mode & 0777);
    d->folder = open(folder, O_RDONLY | O_CLOEXEC);
    return EVS_OK;
}

static evs_status write_draft(evs_context *context, const char *path, evs_header *header,
                              draft *d) {
    EVS_TRY(open_draft(path, d));
    EVS_TRY(evs_write_header(d->file, header));
    EVS_TRY(evs_write_tensors(context, d->file, header->tensors, header->num_tensors));
    if (fsync(d->file) != 0 || rename(d->path, d->target) != 0)
        return evs_file_error("written");
    fsync(d->folder); /* so that the new name outlasts a power cut, where a folder allows it */
    return EVS_OK;
}

static evs_status save(evs_optimizer *optimizer, const char *path, bool with_weights) {
    evs_header header = {0};
    draft d = {.folder = -1, .file = -1};
    evs_status status = evs_pack_optimizer(optimizer, with_weights, &header);
    if (status == EVS_OK)
        status = write_draft(optimizer->context, path, &header, &d);
    if (d.file >= 0 && status != EVS_OK)
        unlink(d.path);
    if (d.file >= 0)
        close(d.file);
    if (d.folder >= 0)
        close(d.folder);
    evs_free_header(&header);
    return status;
}

evs_status evs_optimizer_save(evs_optimizer *optimizer, const char *path,
                              const evs_file_options *options) {
    EVS_TRY(check_call(optimizer, path, options));
    EVS_TRY_AT(save(optimizer, path, options && options->with_weights), "%.400s: ", path);
    return EVS_OK;
}

static evs_status read_header(int file, evs_header *header) {
    struct stat status;
    if (fstat(file, &status) != 0)
        return evs_file_error("read");
    EVS_TRY(check_regular(&status));
    return evs_read_header(file, (uint64_t)status.st_size, header);
}

static evs_status load(evs_optimizer *optimizer, const char *path, bool with_weights) {
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would block */
    if (file < 0)
        return evs_file_error("read");
    evs_header header = {0};
    evs_status status = read_header(file, &header);
    if (status == EVS_OK)
        status = evs_unpack_optimizer(optimizer, &header, file, with_weights);
    evs_free_header(&header);
    close(file);
    return status;
}

evs_status evs_optimizer_load(evs_optimizer *optimizer, const char *path,
                              const evs_file_options *options) {
    EVS_TRY(check_call(optimizer, path, options));
    EVS_TRY_AT(load(optimizer, path, options && options->with_weights), "%.400s: ", path);
    return EVS_OK;
}
