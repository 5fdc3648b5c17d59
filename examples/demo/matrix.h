/* An f32 matrix in the device's memory, with a mirror that the host can read and write.
 * The same code then runs on a GPU and on the CPU. */
#ifndef DEMO_MATRIX_H
#define DEMO_MATRIX_H

#include <evenstep.h>

typedef struct matrix {
    evs_context *context;
    evs_tensor tensor;
    float *host;
} matrix;

matrix matrix_create(evs_context *context, int64_t rows, int64_t columns);
void matrix_destroy(const matrix *m);

/* From now on, use only this many of the rows that it was created with. */
void matrix_use_rows(matrix *m, int64_t rows);
int64_t matrix_elements(const matrix *m);

/* Copies the device's values into the mirror, and returns the mirror. */
float *matrix_download(const matrix *m);
/* Copies the mirror to the device. */
void matrix_upload(const matrix *m);

/* Flags: with none, c = a b. */
enum { TRANSPOSE_A = 1, TRANSPOSE_B = 2, ADD_TO_C = 4 };
void matrix_multiply(const matrix *a, const matrix *b, const matrix *c, unsigned flags);

#endif
