/* Files that last as long as the scope. */
#ifndef TESTS_FILES_H
#define TESTS_FILES_H

#include <stddef.h>

typedef struct contents {
    char *bytes; /* with a zero after them */
    size_t size;
} contents;

/* A path that doesn't exist yet, alone in a new folder. */
const char *new_path(void);
const char *beside(const char *path, const char *name);
int count_files_beside(const char *path); /* itself too */

contents read_file(const char *path);
void write_file(const char *path, contents all);

#endif
