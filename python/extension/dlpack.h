/* The part of DLPack 1.x's binary interface that a consumer needs. */
#ifndef EVS_PYTHON_DLPACK_H
#define EVS_PYTHON_DLPACK_H

#include <stdint.h>

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
enum { DL_ROCM = 10, DL_ROCM_HOST = 11 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_COMPLEX = 5, DL_BOOL = 6 };
enum { DL_READ_ONLY = 1, DL_IS_COPY = 2 };

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape;
    const int64_t *strides; /* NULL: row-major */
    uint64_t byte_offset;
} dl_tensor;

/* In a capsule named "dltensor_versioned". One named "dltensor" starts with the tensor itself. */
typedef struct dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* In the capsule __dlpack_c_exchange_api__ of a type. Functions return 0, or raise. */
typedef struct dl_exchange {
    uint32_t major, minor;
    const struct dl_exchange *older;
    void (*unused[3])(void);
    int (*borrow_tensor)(void *object, dl_tensor *tensor); /* may be NULL */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} dl_exchange;

#endif
