#include "matrix.h"

#include "check.h"

static size_t bytes_of(const matrix *m) {
    return (size_t)matrix_elements(m) * sizeof(float);
}

matrix matrix_create(evs_context *context, int64_t rows, int64_t columns) {
    matrix m = {.context = context};
    check(evs_tensor_alloc(context, EVS_F32, 2, (int64_t[]){rows, columns}, &m.tensor));
    m.host = check_memory(malloc(bytes_of(&m)));
    return m;
}

void matrix_destroy(const matrix *m) {
    evs_free(m->context, m->tensor.data);
    free(m->host);
}

void matrix_use_rows(matrix *m, int64_t rows) {
    m->tensor.shape[0] = rows;
}

int64_t matrix_elements(const matrix *m) {
    return m->tensor.shape[0] * m->tensor.shape[1];
}

float *matrix_download(const matrix *m) {
    check(evs_download(m->context, m->host, m->tensor.data, bytes_of(m)));
    return m->host;
}

void matrix_upload(const matrix *m) {
    check(evs_upload(m->context, m->tensor.data, m->host, bytes_of(m)));
}

void matrix_multiply(const matrix *a, const matrix *b, const matrix *c, unsigned flags) {
    evs_matmul_options options = EVS_MATMUL_OPTIONS_INIT;
    options.trans_a = flags & TRANSPOSE_A;
    options.trans_b = flags & TRANSPOSE_B;
    options.beta = flags & ADD_TO_C ? 1 : 0;
    check(evs_matmul(c->context, &a->tensor, &b->tensor, &c->tensor, &options));
}
