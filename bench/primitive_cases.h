/* The primitives that are timed, and their arguments. time_pytorch.py has their counterparts. */
#ifndef BENCH_PRIMITIVE_CASES_H
#define BENCH_PRIMITIVE_CASES_H

#include "bandwidth.h"

enum { PRIMITIVE_CASES = 8, MAX_OPERANDS = 3 };

typedef struct operands {
    evs_tensor tensors[MAX_OPERANDS];
    void *norm; /* one double on the device */
} operands;

typedef struct primitive_case {
    const char *name;
    void (*call)(evs_context *context, void *operands);
    evs_dtype dtype;
    int tensors; /* flat arrays that are each read or written once, or square matrices */
    traffic kind;
} primitive_case;

extern const primitive_case primitive_cases[PRIMITIVE_CASES];

/* The elements of a flat array, and the rows and columns of a matrix. */
int64_t primitive_elements(evs_device device);
int64_t primitive_side(evs_device device);

/* Random operands for the case, in this type. False, with nothing held, if memory ran out. */
bool operands_create(operands *made, evs_context *context, evs_device device,
                     const primitive_case *chosen, evs_dtype dtype);
void operands_release(operands *made, evs_context *context);

#endif
