#include "files.h"

#include "check.h"
#include "scope.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_PATH = 1024 };

const char *beside(const char *path, const char *name) {
    char *other = scratch(LONGEST_PATH);
    (void)snprintf(other, LONGEST_PATH, "%.*s/%s", (int)(strrchr(path, '/') - path), path, name);
    return other;
}

static int visit_files_beside(const char *path, bool removes) {
    scope of_paths = begin_scope();
    DIR *folder = opendir(beside(path, ""));
    int count = 0;
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            count += !removes || unlinkat(dirfd(folder), entry->d_name, 0) == 0;
    if (folder)
        closedir(folder);
    if (removes)
        rmdir(beside(path, ""));
    end_scope(of_paths);
    return count;
}

int count_files_beside(const char *path) {
    return visit_files_beside(path, false);
}

static void remove_folder(void *path) {
    visit_files_beside(path, true);
}

const char *new_path(void) {
    const char *parent = getenv("TMPDIR");
    char *path = scratch(LONGEST_PATH);
    const int length = snprintf(path, LONGEST_PATH, "%s/evenstep-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(path));
    (void)snprintf(path + length, (size_t)(LONGEST_PATH - length), "/run.safetensors");
    defer(remove_folder, path);
    return path;
}

contents read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    expect(file && fseek(file, 0, SEEK_END) == 0, "%s cannot be read", path);
    const size_t size = (size_t)ftell(file);
    const contents all = {scratch(size + 1), size};
    rewind(file);
    assert_int_equal(fread(all.bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
    return all;
}

void write_file(const char *path, contents all) {
    (void)remove(path); /* emptying it would make some file systems wait for the disk */
    FILE *file = fopen(path, "wb");
    expect(file, "%s cannot be written", path);
    assert_int_equal(fwrite(all.bytes, 1, all.size, file), all.size);
    assert_int_equal(fclose(file), 0);
}
