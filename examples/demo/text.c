#define _POSIX_C_SOURCE 200809L
#include "text.h"

#include "check.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <wchar.h>
#include <wctype.h>

enum { MIN_TEXT_SIZE = 1000 };

static void append_file(text *whole, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0)
        err(EXIT_FAILURE, "cannot read '%s'", path);
    if (!S_ISREG(status.st_mode))
        errx(EXIT_FAILURE, "'%s' is %s, not a text file", path,
             S_ISDIR(status.st_mode) ? "a directory" : "a device or a pipe");
    if (status.st_size == 0)
        errx(EXIT_FAILURE, "'%s' is empty", path);

    whole->bytes = check_memory(realloc(whole->bytes, (size_t)(whole->size + status.st_size)));
    FILE *file = fopen(path, "rb");
    if (!file || fread(whole->bytes + whole->size, (size_t)status.st_size, 1, file) != 1)
        err(EXIT_FAILURE, "cannot read '%s'", path);
    fclose(file);
    whole->size += status.st_size;
}

text text_read(char *const *paths, int count) {
    text whole = {NULL, 0};
    for (int i = 0; i < count; i++)
        append_file(&whole, paths[i]);
    if (whole.size < MIN_TEXT_SIZE)
        errx(EXIT_FAILURE, "the text is too short: it has %" PRId64 " bytes and needs at least %d",
             whole.size, MIN_TEXT_SIZE);
    return whole;
}

text text_training_part(text whole) {
    return (text){whole.bytes, whole.size - whole.size / 10};
}

text text_held_out_part(text whole) {
    int64_t start = text_training_part(whole).size;
    return (text){whole.bytes + start, whole.size - start};
}

void text_print(text shown) {
    const char *next = (const char *)shown.bytes;
    for (size_t left = (size_t)shown.size; left > 0;) {
        wchar_t character = 0;
        size_t length = mbrtowc(&character, next, left, &(mbstate_t){0});
        bool harmless = iswprint((wint_t)character) || character == L'\n' || character == L'\t';
        if (length <= left && harmless) {
            fwrite(next, 1, length, stdout);
        } else {
            putchar('?');
            length = 1;
        }
        next += length;
        left -= length;
    }
    putchar('\n');
}
