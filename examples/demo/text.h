/* The text to learn from. */
#ifndef DEMO_TEXT_H
#define DEMO_TEXT_H

#include <stdint.h>

typedef struct text {
    uint8_t *bytes;
    int64_t size;
} text;

/* The files, one after the other; free `bytes`. Stops the program if they are of no use. */
text text_read(char *const *paths, int count);

/* Views of the first nine tenths, and of the last tenth, which training never sees. */
text text_training_part(text whole);
text text_held_out_part(text whole);

/* Prints it with '?' for whatever the terminal might take as a command or cannot show. */
void text_print(text shown);

#endif
