/* evenstep: everything a training loop does after the backward pass.
 *
 * This header is the reference; docs/c-guide.md is the tour. What holds for every call:
 * - It returns a status. After a failure, evs_last_error() names the argument and the cause.
 *   A call that refuses its input has written nothing.
 * - Structs and strings passed in are copied; the memory that tensors point to never is.
 * - On a GPU the work is queued on the context's stream, and the call returns without waiting
 *   unless it says otherwise. The thread's current device is left as it was.
 * - One thread at a time uses a context and its optimizers. Contexts share no mutable state.
 * - A struct that starts with `struct_size` is initialised with its EVS_*_INIT macro, or from
 *   another language with its evs_*_init function: zeros are not its defaults. Later releases may
 *   add fields at its end, and will still take it at today's size. */
#ifndef EVENSTEP_H
#define EVENSTEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EVS_VERSION "0.2.0"
#define EVS_API __attribute__((visibility("default")))

#define EVS_MAX_DIMS 8
#define EVS_MAX_PARAMS (1 << 20) /* in one optimizer; also the limit on groups */

/* ---- Errors ------------------------------------------------------------------------------- */

typedef enum evs_status {
    EVS_OK = 0,
    EVS_INVALID_ARGUMENT = 1,
    EVS_OUT_OF_MEMORY = 2,
    EVS_UNAVAILABLE = 3,  /* no such device, driver, instruction set or library on this machine */
    EVS_DEVICE_ERROR = 4, /* the GPU's runtime reported a failure */
    EVS_FILE_ERROR = 5    /* the system could not open, read or write a file */
} evs_status;

/* The message of this thread's latest failed call. Valid until its next failure. */
EVS_API const char *evs_last_error(void);

/* EVS_VERSION of the library that is loaded. */
EVS_API const char *evs_version(void);

/* ---- Devices and contexts ----------------------------------------------------------------- */

typedef enum evs_device_type { EVS_CPU = 0, EVS_CUDA = 1, EVS_HIP = 2 } evs_device_type;

typedef struct evs_device {
    evs_device_type type;
    int32_t index; /* 0 for the CPU */
} evs_device;

/* A build serves one type of GPU: EVS_HIP (AMD) if it was built for that, else EVS_CUDA. */
EVS_API evs_device_type evs_gpu_type(void);

/* A machine with no GPU or no driver, and a build without that type, count 0. A driver that is too
 * old is EVS_UNAVAILABLE, with a message that names the one needed. */
EVS_API evs_status evs_device_count(evs_device_type type, int32_t *count);

/* Where a context gets device memory. `alloc` returns a multiple of 16, or NULL when it has
 * none. `free` may be called while work that uses the memory is still queued on `stream`. */
typedef struct evs_allocator {
    void *(*alloc)(void *user, size_t bytes, void *stream);
    void (*free)(void *user, void *memory, void *stream);
    void *user;
} evs_allocator;

typedef struct evs_context_options {
    size_t struct_size;
    evs_device device;
    void *stream;    /* GPU: its cudaStream_t or hipStream_t; NULL is the default stream */
    int32_t threads; /* CPU: 0 follows OpenMP (OMP_NUM_THREADS, torch.set_num_threads) */
    const char *isa; /* CPU: "scalar", "avx2", "avx512", "neon"; NULL: $EVENSTEP_ISA or the best */
    const evs_allocator *allocator; /* NULL: the device's own */
} evs_context_options;

#define EVS_CONTEXT_OPTIONS_INIT                                                                   \
    { sizeof(evs_context_options), {EVS_CPU, 0}, NULL, 0, NULL, NULL }

typedef struct evs_context evs_context;

/* NULL options mean the CPU with its defaults. */
EVS_API evs_status evs_context_create(const evs_context_options *options, evs_context **context);

/* Destroy its optimizers first. NULL is ignored. */
EVS_API void evs_context_destroy(evs_context *context);

/* Later calls go to this stream. The caller orders them after the work on the earlier one. */
EVS_API evs_status evs_context_set_stream(evs_context *context, void *stream);

typedef struct evs_context_info {
    size_t struct_size;
    evs_device device;
    int32_t threads;  /* that a call made now would use; 0 on a GPU */
    const char *name; /* of the processor or card. The strings live as long as the context */
    const char *isa;  /* "avx2", "sm_90", ... */
} evs_context_info;

#define EVS_CONTEXT_INFO_INIT                                                                      \
    { sizeof(evs_context_info), {EVS_CPU, 0}, 0, NULL, NULL }

EVS_API evs_status evs_context_get_info(const evs_context *context, evs_context_info *info);

/* Waits for the work queued on the context's stream. */
EVS_API evs_status evs_synchronize(evs_context *context);

/* ---- Memory and tensors ------------------------------------------------------------------- */

/* Uninitialised memory of the context's device. Zero bytes give NULL, which evs_free ignores. */
EVS_API evs_status evs_alloc(evs_context *context, size_t bytes, void **memory);
EVS_API void evs_free(evs_context *context, void *memory);

/* Zeroed host memory that the context's device can reach too ("pinned"), in one piece of huge
 * pages. More than the host has available is refused before any is taken. A child of fork doesn't
 * get it. Freeing takes the same size, and first waits for all work on the device. */
EVS_API evs_status evs_alloc_pinned(evs_context *context, size_t bytes, void **memory);
EVS_API void evs_free_pinned(evs_context *context, void *memory, size_t bytes);

/* What Linux and this process's control groups have left, or SIZE_MAX if they don't say. */
EVS_API size_t evs_host_bytes_available(void);

/* Memory of the device, at a multiple of 16, that the library's queued work may overwrite. */
typedef struct evs_workspace {
    void *data;
    size_t bytes;
} evs_workspace;

/* Copies, ordered on the stream. Those to and from the host wait until they are done. */
EVS_API evs_status evs_upload(evs_context *context, void *to, const void *from_host, size_t bytes);
EVS_API evs_status evs_download(evs_context *context, void *to_host, const void *from,
                                size_t bytes);
EVS_API evs_status evs_copy(evs_context *context, void *to, const void *from, size_t bytes);

typedef enum evs_dtype {
    EVS_F16 = 1,
    EVS_BF16 = 2,
    EVS_F32 = 3,
    EVS_F64 = 4,
    EVS_COMPLEX64 = 5,
    EVS_COMPLEX128 = 6,
    EVS_BOOL = 7,
    EVS_I8 = 8,
    EVS_I16 = 9,
    EVS_I32 = 10,
    EVS_I64 = 11,
    EVS_U8 = 12,
    EVS_U16 = 13,
    EVS_U32 = 14,
    EVS_U64 = 15
} evs_dtype;

/* Bytes in one element, and a name such as "bf16". An unknown type gives 0 and "unknown". */
EVS_API size_t evs_dtype_size(evs_dtype dtype);
EVS_API const char *evs_dtype_name(evs_dtype dtype);

/* A view of memory that somebody else owns. */
typedef struct evs_tensor {
    void *data; /* the element at index 0, aligned to its type; may be NULL if there is none */
    evs_dtype dtype;
    int32_t ndim; /* 0 is a single element */
    evs_device device;
    int64_t shape[EVS_MAX_DIMS];
    int64_t strides[EVS_MAX_DIMS]; /* in elements, of any sign */
} evs_tensor;

/* A row-major view. It checks nothing: the call that takes the tensor does. */
EVS_API evs_tensor evs_tensor_view(evs_device device, void *data, evs_dtype dtype, int32_t ndim,
                                   const int64_t *shape);

/* A new, uninitialised row-major tensor. Release it with evs_free(context, tensor->data). */
EVS_API evs_status evs_tensor_alloc(evs_context *context, evs_dtype dtype, int32_t ndim,
                                    const int64_t *shape, evs_tensor *tensor);

/* A number on the host, or one in the device's memory that is read when the kernel runs. */
typedef struct evs_scalar {
    double value;        /* used if `pointer` is NULL */
    const void *pointer; /* to one element of `dtype` */
    evs_dtype dtype;
} evs_scalar;

/* Initialisers. In an assignment, write (evs_scalar)EVS_HOST_SCALAR(0.1). */
#ifdef __cplusplus
#define EVS_HOST_SCALAR(value)                                                                     \
    { static_cast<double>(value), NULL, EVS_F64 }
#else
#define EVS_HOST_SCALAR(value)                                                                     \
    { (value), NULL, EVS_F64 }
#endif
#define EVS_DEVICE_SCALAR(pointer, dtype)                                                          \
    { 0, (pointer), (dtype) }

/* ---- The optimizer: what it is made of ---------------------------------------------------- */

/* docs/arithmetic.md has the formulas. */
typedef enum evs_rule {
    EVS_ADAMW = 0,
    EVS_ADAM = 1,
    EVS_TRANSFORMERS_ADAMW = 2,
    EVS_RADAM = 3,
    EVS_SGD = 4,
    EVS_LION = 5,
    EVS_MUON = 6, /* docs/muon.md; it needs the BLAS of evs_matmul */
    EVS_ADEMAMIX = 7,
    EVS_RMSPROP = 8,
    EVS_ADAGRAD = 9,
    EVS_ADAFACTOR = 10,
    EVS_TRANSFORMERS_ADAFACTOR = 11,
    EVS_PRODIGY = 12,
    EVS_ADAMW_SCHEDULE_FREE = 13,
    EVS_STABLE_ADAMW = 14,
    EVS_LAMB = 15
} evs_rule;

/* What Muon multiplies the update of an r x c matrix by. */
typedef enum evs_lr_adjustment {
    EVS_LR_ADJUSTMENT_ORIGINAL = 0,          /* sqrt(max(1, r / c)) */
    EVS_LR_ADJUSTMENT_MATCH_RMS_ADAMW = 1,   /* 0.2 sqrt(max(r, c)) */
    EVS_LR_ADJUSTMENT_SPECTRAL_UNCLAMPED = 2 /* sqrt(r / c) */
} evs_lr_adjustment;

#define EVS_MAX_NS_SCHEDULE 16
#define EVS_MAX_SPLIT 64

/* A rule and its hyperparameters. An option that the rule lacks must keep its default;
 * docs/c-guide.md has a table of which has which. */
typedef struct evs_group {
    size_t struct_size;
    evs_rule rule;
    bool maximize;
    bool amsgrad;                /* AdamW, Adam */
    bool correct_bias;           /* TransformersAdamW, Prodigy, Lamb */
    bool decoupled_weight_decay; /* RAdam, Prodigy, Lamb: decay as AdamW does */
    evs_scalar lr;               /* >= 0. On the device: f32 or f64, and inf or NaN skips */
    /* In [0, 1). With a beta1 of 0, Prodigy and TransformersAdafactor keep no "exp_avg". */
    double beta1, beta2;
    double eps;          /* >= 0 */
    double weight_decay; /* >= 0 */
    double step_size; /* TransformersAdamW: replaces lr and bias correction; negative: not given */
    uint64_t seed;    /* of stochastic rounding; the same on every replica and shard */
    double momentum;  /* SGD, Muon, RMSprop: >= 0. With 0 there is no buffer */
    double dampening; /* SGD: in [0, 1] */
    bool nesterov;    /* SGD, with a momentum and no dampening; Muon */
    /* Muon's follow. A weight of three dimensions is a stack of matrices, unless `flatten`
     * makes it one matrix of shape[0] rows, as those with more dimensions always are. */
    bool flatten;
    evs_lr_adjustment lr_adjustment;
    int32_t ns_steps;          /* Newton-Schulz iterations: 0 to 99 */
    double ns_coefficients[3]; /* X = a X + b (X X^T) X + c (X X^T)^2 X; each within +-64 */
    double beta3;              /* AdEMAMix's slow mean, and Prodigy's sums; in [0, 1) */
    double alpha; /* AdEMAMix: the slow mean's weight. RMSprop: the means' decay, at most 1 */
    double t_alpha, t_beta3; /* AdEMAMix: the steps over which each of those warms up; 0: none */

    double ema_decay; /* Any rule: of the average of the weights, in [0, 1]. With 0 there is none */
    double lr_decay, initial_accumulator_value; /* Adagrad */
    /* Both Adafactors. The means' decay in step t is 1 - t^beta2_decay. */
    double beta2_decay;    /* <= 0 */
    double eps1;           /* negative: the spacing at 1 of the weight's type */
    double eps2;           /* the least size that a weight counts as */
    double clip_threshold; /* > 0: the largest root mean square of an update */
    /* Prodigy's estimate d. Like beta3, they must be the same in all of its groups. */
    double d0, d_coef, growth_rate;
    double warmup_steps, r, weight_lr_power; /* AdamWScheduleFree */
    /* If not 0, a decoupled decay is lr wd / max_lr in StableAdamW, lr^2 wd / max_lr in Lamb. */
    double max_lr;
    bool centered; /* RMSprop */
    /* TransformersAdafactor. With relative_step, lr has no effect. */
    bool scale_parameter, relative_step, warmup_init;
    bool safeguard_warmup; /* Prodigy */
    bool train_mode;       /* AdamWScheduleFree: see evs_optimizer_set_train_mode */
    bool grad_averaging, trust_clip, always_adapt, caution; /* Lamb */

    bool cautious_decay; /* AdamW, Lion, Muon: only where the update also moves toward zero */
    /* Muon's recipes follow. The next two each replace ns_coefficients. */
    bool polar_express;
    double ns_schedule[EVS_MAX_NS_SCHEDULE][3]; /* a, b and c of each of ns_steps; then zeros */
    double normuon_beta2; /* in [0, 1). If not 0, rows are evened out as in NorMuon */
    /* The rows of separate matrices that each of a weight's consists of; then zeros. */
    int32_t split[EVS_MAX_SPLIT];
    bool stack; /* the last two dimensions are the matrices, however many come before */
} evs_group;

/* The defaults of the class that each rule follows, which docs/arithmetic.md names. */
/* clang-format off */
#define EVS_GROUP_INIT(rule) {                                                                     \
    sizeof(evs_group), (rule),                                                                     \
    /* maximize, amsgrad */ false, false,                                                          \
    /* correct_bias, decoupled_weight_decay */ (rule) != EVS_PRODIGY, (rule) == EVS_PRODIGY,       \
    /* lr */ EVS_HOST_SCALAR(                                                                      \
        (rule) == EVS_LION ? 1e-4                                                                  \
        : (rule) == EVS_RMSPROP || (rule) == EVS_ADAGRAD || (rule) == EVS_ADAFACTOR ? 1e-2         \
        : (rule) == EVS_PRODIGY ? 1.0 : (rule) == EVS_ADAMW_SCHEDULE_FREE ? 2.5e-3 : 1e-3),        \
    /* beta1 */ (rule) == EVS_TRANSFORMERS_ADAFACTOR ? 0.0 : 0.9,                                  \
    /* beta2 */ (rule) == EVS_LION || (rule) == EVS_STABLE_ADAMW ? 0.99 : 0.999,                   \
    /* eps */ (rule) == EVS_TRANSFORMERS_ADAMW || (rule) == EVS_STABLE_ADAMW || (rule) == EVS_LAMB \
              ? 1e-6 : (rule) == EVS_MUON ? 1e-7 : (rule) == EVS_ADAGRAD ? 1e-10 : 1e-8,           \
    /* weight_decay */ (rule) == EVS_ADAMW || (rule) == EVS_ADEMAMIX ||                            \
                       (rule) == EVS_STABLE_ADAMW || (rule) == EVS_LAMB                            \
                       ? 1e-2 : (rule) == EVS_MUON ? 0.1 : 0.0,                                    \
    /* step_size, seed */ -1.0, 0,                                                                 \
    /* momentum, dampening, nesterov */ (rule) == EVS_MUON ? 0.95 : 0.0, 0.0, (rule) == EVS_MUON,  \
    /* flatten, lr_adjustment */ false, EVS_LR_ADJUSTMENT_ORIGINAL,                                \
    /* ns_steps, ns_coefficients */ 5, {3.4445, -4.7750, 2.0315},                                  \
    /* beta3; for Prodigy, sqrt(beta2) */ (rule) == EVS_PRODIGY ? 0.999499874937461 : 0.9999,      \
    /* alpha, t_alpha, t_beta3 */ (rule) == EVS_RMSPROP ? 0.99 : 5.0, 0.0, 0.0,                    \
    /* ema_decay, lr_decay, initial_accumulator_value */ 0.0, 0.0, 0.0,                            \
    /* beta2_decay, eps1 */ -0.8, (rule) == EVS_TRANSFORMERS_ADAFACTOR ? 1e-30 : -1.0,             \
    /* eps2, clip_threshold */ 1e-3, 1.0,                                                          \
    /* d0, d_coef, growth_rate */ 1e-6, 1.0, __builtin_huge_val(),                                 \
    /* warmup_steps, r, weight_lr_power, max_lr */ 0.0, 0.0, 2.0, 0.0,                             \
    /* centered, scale_parameter, relative_step, warmup_init */ false, true, true, false,          \
    /* safeguard_warmup, train_mode */ false, true,                                                \
    /* grad_averaging, trust_clip, always_adapt, caution */ true, false, false, false,             \
    /* cautious_decay, polar_express, ns_schedule */ false, false, {{0.0}},                        \
    /* normuon_beta2, split, stack */ 0.0, {0}, false}
/* clang-format on */

/* Refuses what evs_optimizer_create would; if `scheduled`, what evs_optimizer_set_group would. */
EVS_API evs_status evs_check_group(const evs_group *group, bool scheduled);

/* docs/formats.md describes the formats, and says which to choose. */
typedef enum evs_weight_format {
    EVS_WEIGHTS_AUTO = 0,    /* NEAREST for f32 and f64, STOCHASTIC for bf16, MASTER for f16 */
    EVS_WEIGHTS_NEAREST = 1, /* round to nearest even; half weights stall on small updates */
    /* An element of a master that no longer rounds to the half weight is replaced, so that weights
     * loaded later stay. */
    EVS_WEIGHTS_MASTER = 2,     /* f16, bf16: an f32 weight in the state */
    EVS_WEIGHTS_STOCHASTIC = 3, /* bf16: round up or down at random, without bias */
    EVS_WEIGHTS_SPLIT8 = 4,     /* bf16: 8 more bits in the state, rounded stochastically */
    EVS_WEIGHTS_SPLIT16 = 5     /* bf16: 16 more bits in the state, which make an exact f32 */
} evs_weight_format;

#define EVS_INT8_GROUP_SIZE 32 /* neighbours in the weight's memory order that share a scale */

typedef enum evs_moment_format {
    EVS_MOMENTS_AUTO = 0, /* BF16 for a bf16 weight, but with MASTER or SPLIT16; else F32 */
    EVS_MOMENTS_F32 = 1,  /* f64 for an f64 weight, which has no other choice */
    EVS_MOMENTS_BF16 = 2, /* rounded stochastically, as is INT8 */
    EVS_MOMENTS_INT8 = 3, /* BF16 for a vector, and where rows aren't whole groups */
    /* Only to match other kernels: squares of gradients below 0.005 vanish, which can ruin a
     * weight (docs/porting.md). Rounded to nearest, and held within +-65504. */
    EVS_MOMENTS_F16 = 4,
    EVS_MOMENTS_LINEAR8 = 5 /* for Muon, with even steps. For any other rule it means INT8 */
} evs_moment_format;

typedef struct evs_named_tensor {
    const char *name;
    evs_tensor tensor;
} evs_named_tensor;

/* Where a step stops for shards to add up their sums: see "sums over shards". */
typedef enum evs_gap { EVS_GAP_ROWS = 0, EVS_GAP_COLUMNS = 1, EVS_GAP_TENSOR = 2 } evs_gap;
#define EVS_GAPS 3

/* A parameter's state, by name. evs_describe_param says what a given one has.
 *   "step"            one i64 (or a lent i32 or f64): completed steps
 *   "master"          f32, with EVS_WEIGHTS_MASTER
 *   "remainder"       i8 with EVS_WEIGHTS_SPLIT8, i16 with EVS_WEIGHTS_SPLIT16
 *   "weight_ema"      f32 (f64 for an f64 weight), with an ema_decay
 * The moments have a floating type and, like those three, the weight's shape:
 *   "exp_avg"         Adam's relatives, Lion, AdEMAMix, Prodigy, TransformersAdafactor
 *   "exp_avg_sq"      AdamWScheduleFree, and all of those except Lion
 *   "max_exp_avg_sq"  with amsgrad
 *   "momentum_buffer" SGD, Muon, RMSprop
 *   "square_avg", "grad_avg"  RMSprop
 *   "sum"             Adagrad
 *   "variance"        Adafactor
 *   "exp_avg_slow", "s"  AdEMAMix; Prodigy. They stay bf16 with EVS_MOMENTS_INT8
 *   "z"               AdamWScheduleFree. It is f32, unless weight and moments are both rounded
 *                     stochastically, and then bf16
 * With EVS_MOMENTS_INT8, two tensors stand for each of the others:
 *   NAME "_codes"     u8 for a mean of squares, else i8; dense, in the weight's order
 *   NAME "_scales"    i16, one for each group; contiguous, of any shape
 * With EVS_MOMENTS_LINEAR8 they are "momentum_buffer_linear_codes" (i8) and "_linear_scales"
 * (bf16). The following have no outputs:
 *   "p0"              Prodigy's first weight, stored as "z" is
 *   "row_var", "col_var"  Adafactor's, in the place of "variance" from two dimensions on: a number
 *                     for each row and column of the last two; f32 or f64, contiguous, of any shape
 *   "exp_avg_sq_row", "exp_avg_sq_col"  the same of TransformersAdafactor
 *   "second_momentum_buffer"  NorMuon's: an f32 for each row of its matrices; contiguous
 *   "RMS"             one f64, of TransformersAdafactor: the weight's size in the last step
 *   "lr_max", "weight_sum"  one f64 each, of AdamWScheduleFree
 * What is lent is used as it stands. The library allocates the rest, in the weight's memory order.
 * It starts as zeros, but "sum" as initial_accumulator_value, and "master", "weight_ema", "z" and
 * "p0" as the weight. So give the weights their values before you create the optimizer. */
typedef struct evs_param {
    size_t struct_size;
    const char *name;  /* for messages; may be NULL */
    evs_tensor weight; /* f16, bf16, f32 or f64 */
    int32_t group;     /* index into the optimizer's groups */
    evs_weight_format weight_format;
    evs_moment_format moment_format;
    bool in_norm; /* false for a replica that another rank counts: it then adds nothing to the
                     norm, but an inf or NaN in it still skips the step */
    const evs_named_tensor *state; /* lent state: any of the names above */
    int64_t num_state;
    /* Where new values go instead of over their inputs: "weight", or any name of the state. Each
     * has its input's type and shape. */
    const evs_named_tensor *outputs;
    int64_t num_outputs;
    const evs_tensor *half_copy; /* f16 or bf16, only written: the new weight, rounded to nearest */
    /* Beside the seed, the count and the gradient, the next two key the stochastic rounding. */
    int64_t id;     /* the same on every rank; it sets equal parameters apart. Negative: as 0 */
    int64_t offset; /* of a shard's first element, which then gets the bits of the whole */
    /* For a shard with EVS_MOMENTS_INT8: the elements in a row of the whole parameter (all of its
     * dimensions but the outermost in memory), and 1 for a vector. 0: the weight's own. */
    int64_t row_length;
    /* For a shard of Muon's that isn't whole matrices: f32, of the weight's shape, and dense in its
     * memory order. Apply leaves the weight, and writes here what is to be orthogonalised. The
     * caller replaces that by its part of the result, and evs_optimizer_apply_directions updates
     * the weight. */
    const evs_tensor *direction;
    /* The state lies in pinned host memory: see "Less on the device". Not with outputs. */
    bool offload;
    /* For a shard: what it adds up with other shards at each evs_gap, or NULL. Contiguous f64. */
    const evs_tensor *sums[EVS_GAPS];
} evs_param;

#define EVS_PARAM_INIT                                                                             \
    {                                                                                              \
        sizeof(evs_param), NULL, {NULL, EVS_F32, 0, {EVS_CPU, 0}, {0}, {0}}, 0, EVS_WEIGHTS_AUTO,  \
            EVS_MOMENTS_AUTO, true, NULL, 0, NULL, 0, NULL, -1, 0, 0, NULL, false, {               \
            NULL                                                                                   \
        }                                                                                          \
    }

/* A loss scale that adapts on the device. Multiply the loss by the state "loss_scale". */
typedef struct evs_loss_scale {
    size_t struct_size;
    double initial;
    double growth_factor;    /* >= 1: applied after `growth_interval` unskipped steps in a row */
    double backoff_factor;   /* in (0, 1]: applied after a skipped step, unless it was a spike */
    int64_t growth_interval; /* >= 1 */
    double min, max;         /* normal f32 numbers with 0 < min <= initial <= max */
} evs_loss_scale;

/* From 2^16, between 2^-14 and 2^127. */
#define EVS_LOSS_SCALE_INIT                                                                        \
    { sizeof(evs_loss_scale), 65536.0, 2.0, 0.5, 2000, 1.0 / 16384, 1.7014118346046923e38 }

#define EVS_RECENT_NORMS 128

/* The state of the optimizer as a whole, each a single element unless it says otherwise:
 *   "sum_squares"    f64  of the gradients as stored; written by measure and read by apply
 *   "grad_norm"      f64  of the last step, unscaled, before clipping; NaN if it measured nothing
 *   "skipped_steps"  i64  in all
 *   "skip_streak"    i64  in a row: 0 if the last step was applied
 *   "loss_scale"     f32  with a dynamic loss scale
 *   "good_steps"     i64  with a dynamic loss scale: steps since it last grew or backed off
 * with skip_spikes:
 *   "recent_norms"   f64  a contiguous ring of EVS_RECENT_NORMS; 0 if empty, negative for a spike
 *   "recent_count"   i64  how many have been put there
 *   "spiked"         i64  1 if the last step was skipped as a spike
 * and with a group of Prodigy's:
 *   "d", "d_max", "d_hat"  f64  its estimate, which starts as d0; the largest and the last proposal
 *   "d_numerator"    f64  of that proposal
 *   "k"              i64  the steps that have made one
 *   "d_progress", "d_denom"  f64  the last step's sums: of the numerator's rise, and of |s| */
typedef struct evs_optimizer_options {
    size_t struct_size;
    const evs_group *groups;
    int64_t num_groups;
    const evs_param *params;
    int64_t num_params;
    const evs_loss_scale *loss_scale; /* may be NULL */
    const evs_named_tensor *state;    /* lent state, used as it stands: any of the names above */
    int64_t num_state;
    size_t workspace_limit; /* bytes for Muon, which takes more if one matrix needs it */
    bool workspace_lent;    /* each step brings that memory, and the optimizer holds none */
    /* What offloaded tensors pass through; the optimizer's for its whole life. With no data, up to
     * that many bytes are allocated if a large parameter is offloaded. With no bytes, kernels reach
     * across the bus, which is slower and keeps the GPU from other work meanwhile. */
    evs_workspace staging;
    /* Copies of the state neither wait for the stream's earlier work nor hold up its later work.
     * Touch offloaded state only after evs_optimizer_synchronize, and be done before a step. */
    bool unordered_copies;
    /* If not 0, every step is measured, and skipped if its norm lies more than so many standard
     * deviations above the mean of the recent ones. docs/watching.md has the details. */
    double skip_spikes;
} evs_optimizer_options;

#define EVS_OPTIMIZER_OPTIONS_INIT                                                                 \
    {                                                                                              \
        sizeof(evs_optimizer_options), NULL, 0, NULL, 0, NULL, NULL, 0, 1000000000, false,         \
            {NULL, 1 << 28}, false, 0.0                                                            \
    }

typedef struct evs_optimizer evs_optimizer;

/* Checks everything. A tensor that is written may overlap no other. */
EVS_API evs_status evs_optimizer_create(evs_context *context, const evs_optimizer_options *options,
                                        evs_optimizer **optimizer);

/* Frees the state that the library allocated. NULL is ignored. */
EVS_API void evs_optimizer_destroy(evs_optimizer *optimizer);

/* Changes a group from the next step on. What decides the state must stay: the rule, amsgrad,
 * flatten, stack, split, centered, and whether an option that adds a tensor is 0. train_mode is not
 * taken. A schedule may overshoot zero here: lr may be negative, and weight_decay, beta1, momentum,
 * dampening and alpha above -0.01. */
EVS_API evs_status evs_optimizer_set_group(evs_optimizer *optimizer, int64_t index,
                                           const evs_group *group);

/* The group as it was last set or loaded. Initialise the struct first, with any rule. */
EVS_API evs_status evs_optimizer_get_group(const evs_optimizer *optimizer, int64_t index,
                                           evs_group *group);

/* AdamWScheduleFree trains at one point, and is evaluated at another, its average. This moves the
 * weights of its groups to the one or the other, unless they are there, and sets their train_mode.
 * Steps are refused while that is false. The way there and back rounds twice. */
EVS_API evs_status evs_optimizer_set_train_mode(evs_optimizer *optimizer, bool train_mode);

/* Where one of a parameter's tensors lies from now on. */
typedef struct evs_address {
    const char *name; /* "weight", "half_copy", "direction", or any name of the state */
    void *data;
    bool output; /* it is the output of that name that has moved */
} evs_address;

/* For tensors that have moved, with their types, shapes and strides as before. Nothing is copied,
 * and the gradient stays bound. Overlaps are refused by the next step, so that tensors can trade
 * places until then. Not with `offload`. A graph that was captured before must not be replayed. */
EVS_API evs_status evs_optimizer_rebind(evs_optimizer *optimizer, int64_t param,
                                        const evs_address *addresses, int64_t count);

/* Puts params[i] in the place indices[i], all of them or none, and takes every gradient away. It
 * allocates no state, so all of theirs must be lent. To keep a place free for later, create the
 * optimizer with an empty weight there. A graph that was captured before must not be replayed. */
EVS_API evs_status evs_optimizer_set_params(evs_optimizer *optimizer, const int64_t *indices,
                                            const evs_param *params, int64_t count);

/* Binds a gradient until the next such call: f16, bf16 or f32, or f64 for an f64 weight, with the
 * weight's shape and any strides. A parameter starts with none, and NULL takes it away: steps then
 * leave it as it is, and its outputs and copy get the unchanged values. */
EVS_API evs_status evs_optimizer_set_grad(evs_optimizer *optimizer, int64_t param,
                                          const evs_tensor *grad);

#define EVS_WHOLE_OPTIMIZER (-1) /* as `param`: the optimizer's own state */
#define EVS_MAX_STATE_TENSORS 16 /* no list of state is longer */

/* Views of the state, lent or owned, to read, save or overwrite. They live as long as the
 * optimizer. The list stores at most `capacity` entries, and `count` says how many there are. */
EVS_API evs_status evs_optimizer_list_state(const evs_optimizer *optimizer, int64_t param,
                                            evs_named_tensor *list, int64_t capacity,
                                            int64_t *count);
EVS_API evs_status evs_optimizer_get_state(const evs_optimizer *optimizer, int64_t param,
                                           const char *name, evs_tensor *tensor);

/* What Paddle's RAdam keeps in place of the count t. */
typedef struct evs_radam_accumulators {
    double beta1_pow, beta2_pow; /* beta1^t and beta2^t */
    double rho;                  /* t beta2^t / (1 - beta2^t), and 1 before the first step */
} evs_radam_accumulators;

/* From the count to those, with the group's betas, and back. Accumulators that fit no count are
 * refused. Those that have underflowed no longer tell it, and give one that takes the same steps.
 */
EVS_API evs_status evs_radam_to_accumulators(const evs_group *group, int64_t step,
                                             evs_radam_accumulators *accumulators);
EVS_API evs_status evs_radam_to_step(const evs_group *group,
                                     const evs_radam_accumulators *accumulators, int64_t *step);

/* ---- The optimizer: checkpoint files ------------------------------------------------------ */

/* docs/files.md describes the file, which is safetensors. Both calls come between steps, and wait
 * for the device. Of a tensor that has an output they take the input, so rebind first. In a build
 * without Jansson they are EVS_UNAVAILABLE. NULL options mean the defaults. */

#define EVS_MAX_HEADER_BYTES 100000000 /* of a file; a parameter takes about 500 */

typedef struct evs_file_options {
    size_t struct_size;
    bool with_weights; /* the weights are saved or loaded too */
} evs_file_options;

#define EVS_FILE_OPTIONS_INIT                                                                      \
    { sizeof(evs_file_options), false }

/* Writes the groups, formats, ids, loss scale and all state. Whatever happens meanwhile, `path`
 * holds its old contents or the whole new file. */
EVS_API evs_status evs_optimizer_save(evs_optimizer *optimizer, const char *path,
                                      const evs_file_options *options);

/* Takes the state, the ids and the groups' options, but for a learning rate on the device; and the
 * loss scale, if both sides have one. The formats stay, and the state is converted to them. Unless
 * the weights come from the file, load them first. Parameters are matched by name if both sides
 * have the same names, and else by place.
 *
 * All is checked before anything is written. If the disk or the device fails after that, steps and
 * saves are refused until a load has succeeded. A graph that was captured before must not be
 * replayed. */
EVS_API evs_status evs_optimizer_load(evs_optimizer *optimizer, const char *path,
                                      const evs_file_options *options);

/* ---- Asking the library ------------------------------------------------------------------- */

/* For bindings and tools. Nothing here needs a device, and the strings last forever. */

typedef struct evs_rule_info {
    size_t struct_size;
    const char *name;    /* "adamw", "transformers_adamw", ... */
    evs_rule family;     /* rules of one family can go on from each other's state */
    bool needs_matrices; /* and a workspace */
} evs_rule_info;

#define EVS_RULE_INFO_INIT                                                                         \
    { sizeof(evs_rule_info), NULL, EVS_ADAMW, false }

/* The rules are numbered from 0 without a gap. */
EVS_API int32_t evs_rule_count(void);
EVS_API evs_status evs_describe_rule(evs_rule rule, evs_rule_info *info);

/* A field of evs_group. */
typedef struct evs_option_info {
    size_t struct_size;
    const char *name;  /* "beta1", "ns_coefficients[0]", ... */
    const char *range; /* completes "it must ..."; NULL if any value will do */
    size_t offset;     /* within evs_group */
    uint64_t rules;    /* bit r is set if rule r has it */
    evs_dtype dtype;   /* EVS_F64, EVS_BOOL, EVS_I32 or EVS_U64; 0 for an evs_scalar */
    /* The rules for which it decides the state, so that whether it is 0 can't change. */
    uint64_t decides_state;
    int32_t count; /* above 1 for an array, whose unused numbers are 0 */
} evs_option_info;

#define EVS_OPTION_INFO_INIT                                                                       \
    { sizeof(evs_option_info), NULL, NULL, 0, 0, EVS_F64, 0, 1 }

EVS_API int32_t evs_option_count(void);
EVS_API evs_status evs_describe_option(int32_t index, evs_option_info *info);

/* A name such as "split8" or "int8", and NULL past the last format. */
EVS_API const char *evs_weight_format_name(evs_weight_format format);
EVS_API const char *evs_moment_format_name(evs_moment_format format);

typedef struct evs_state_info {
    const char *name;    /* under which it is lent: "exp_avg_codes" */
    const char *part_of; /* what it stores: "step", "weight", or a moment such as "exp_avg" */
    const char *option;  /* that adds it, or NULL if the rule always has it */
    const char *per;   /* it has a number for each "element", "group", "row", "column", "tensor" */
    const char *first; /* what it starts as: "weight", the name of an option, or NULL for zeros */
    bool idle;         /* that option is off, so it is not to be lent */
    /* With no data. Scales keep the dimensions that they can, to be sharded as their weight is. */
    evs_tensor tensor;
} evs_state_info;

typedef struct evs_param_info {
    size_t struct_size;
    evs_weight_format weight_format; /* these two are never AUTO */
    evs_moment_format moment_format;
    int32_t order[EVS_MAX_DIMS]; /* of the state's dimensions in memory, from the outermost */
    bool reordered;      /* that isn't the weight's own, in which the rule would find no matrices */
    int64_t matrices[3]; /* Muon's, before any split: their number, rows and columns; else zeros */
    int64_t sums[EVS_GAPS]; /* the elements of each of those that a shard of this shape may lend */
    int32_t num_state;
    evs_state_info state[EVS_MAX_STATE_TENSORS];
} evs_param_info;

/* clang-format off */
#define EVS_PARAM_INFO_INIT {                                                                      \
    sizeof(evs_param_info), EVS_WEIGHTS_AUTO, EVS_MOMENTS_AUTO, {0}, false, {0}, {0}, 0,           \
    {{NULL, NULL, NULL, NULL, NULL, false, {NULL, EVS_F32, 0, {EVS_CPU, 0}, {0}, {0}}}}}
/* clang-format on */

/* The formats that the parameter would get in this group, and the state to allocate for it. The
 * weight needs no data. */
EVS_API evs_status evs_describe_param(const evs_group *group, const evs_param *param,
                                      evs_param_info *info);

/* ---- Between storage formats -------------------------------------------------------------- */

/* Numbers in any format that an optimizer keeps. The two types tell the format:
 *   values          extra
 *   floating        none (dtype 0)
 *   f16, bf16       f32: a master
 *   bf16            i8 or i16: a remainder
 *   i8, u8: codes   i16: their scales. Groups follow the codes' memory order
 *   i8: codes       bf16: their scales, which multiply them */
typedef struct evs_storage {
    evs_tensor values, extra;
} evs_storage;

/* Views of what stores "weight", or a moment such as "exp_avg", in whatever format. */
EVS_API evs_status evs_optimizer_get_storage(const evs_optimizer *optimizer, int64_t param,
                                             const char *name, evs_storage *storage);

/* Copies numbers of one shape from one format to another, rounding to nearest, with no temporary.
 * It reads or sets a weight in full precision, and converts saved state. The tensors may not
 * overlap, with one exception: if both sides have the same half weight as their values, that stays
 * as it is, and only the master or remainder is converted. u8 codes take a negative number as NaN.
 * f64 is rounded to f32 on its way to a format that has an extra. */
EVS_API evs_status evs_convert(evs_context *context, const evs_storage *to,
                               const evs_storage *from);

/* ---- The optimizer: one step -------------------------------------------------------------- */

/* What each step must bring if the workspace is lent; 0 without Muon. New parameters change it. */
EVS_API evs_status evs_optimizer_workspace_bytes(const evs_optimizer *optimizer, size_t *bytes);

typedef struct evs_step_options {
    size_t struct_size;
    double max_grad_norm; /* > 0: clips the global L2 norm, unless it is EVS_NO_CLIP */
    /* What the gradients were multiplied by; > 0. On the device: f32, f64 or i32, and a value that
     * isn't positive and finite skips the step. Not together with a dynamic loss scale. */
    evs_scalar grad_scale;
    evs_scalar found_inf; /* non-zero skips the step. On the device: f32, f64, i32, i64 or bool */
    bool skip_nonfinite;  /* measure the norm even with no clip and no scale */
    bool zero_grads;      /* zero the gradients in the same pass, also in a skipped step */
    int64_t step; /* t >= 1 for every parameter, whose counts then stay unless advance_counts
                     is set; 0: each parameter's own count + 1 */
    /* Apply takes "sum_squares" as it finds it, with no measure before: another optimizer measured,
     * say on another device. Not for evs_optimizer_step, nor with a dynamic loss scale. */
    bool sum_squares_given;
    evs_workspace workspace; /* if the optimizer was created with workspace_lent */
    /* For an open step that needs no norm: a parameter whose own gradient isn't finite, or could
     * overflow its state, is left as it is. The end adds the number of those to "skipped_steps",
     * and writes "grad_norm". */
    bool skip_single_tensors;
    bool advance_counts; /* with a `step` too, each parameter that is updated adds 1 to its count */
    bool share_sums;     /* see "sums over shards" */
} evs_step_options;

/* Infinity, in a form that compilers take under -ffast-math too. */
#define EVS_NO_CLIP __builtin_huge_val()

/* clang-format off */
#define EVS_STEP_OPTIONS_INIT {                                                                    \
    sizeof(evs_step_options), EVS_NO_CLIP, EVS_HOST_SCALAR(1.0), EVS_HOST_SCALAR(0.0),             \
    false, false, 0, false, {NULL, 0}, false, false, false}
/* clang-format on */

/* One step; NULL options mean the defaults. With a clip, a scale, skip_nonfinite or skip_spikes it
 * is measure and then apply, otherwise apply alone. found_inf skips it, as does a norm that isn't
 * finite or that could overflow the state (docs/arithmetic.md): no weight, moment or count changes,
 * and outputs and copies get the unchanged values.
 *
 * It never waits for the GPU and allocates nothing, except on the first step and after a
 * gradient's type or strides have changed; after a rebinding it allocates on the host. From the
 * next step on a CUDA graph can capture it; the graph keeps the host's numbers and the gradients'
 * addresses of that moment. */
EVS_API evs_status evs_optimizer_step(evs_optimizer *optimizer, const evs_step_options *options);

/* The two halves, for callers who all-reduce "sum_squares" between them. Measure makes the sum
 * infinite when found_inf is set. Apply uses the sum if measure came before it with the same
 * gradients bound, and refuses options that need a norm if it did not. */
EVS_API evs_status evs_optimizer_measure(evs_optimizer *optimizer, const evs_step_options *options);
EVS_API evs_status evs_optimizer_apply(evs_optimizer *optimizer, const evs_step_options *options);

/* Ends a step of parameters that have a `direction`: p = p (1 - lr wd) - lr direction, unless it
 * was skipped. Until then the optimizer refuses another. With none begun it does nothing. */
EVS_API evs_status evs_optimizer_apply_directions(evs_optimizer *optimizer);

/* ---- The optimizer: sums over shards ------------------------------------------------------ */

/* Both Adafactors, StableAdamW and Lamb take sums over each tensor before they update it, and
 * Prodigy over all tensors. With `share_sums`, a call that applies stops at each evs_gap in turn:
 *
 *   evs_optimizer_apply, evs_optimizer_step or evs_step_apply
 *   all-reduce each sums[EVS_GAP_ROWS]      among the shards that hold parts of the same rows
 *   evs_optimizer_continue
 *   all-reduce each sums[EVS_GAP_COLUMNS]   among those that hold parts of the same columns
 *   evs_optimizer_continue
 *   all-reduce each sums[EVS_GAP_TENSOR]    among all of the parameter's shards; and Prodigy's
 *   evs_optimizer_continue                  "d_progress" and "d_denom", as "sum_squares" is
 *
 * A shard lends only the sums that it shares; they are written even if it has no gradient. Until
 * the last of these, the gradients and a lent workspace must stay, and other calls that change the
 * optimizer are refused, but for evs_step_cancel. With no step waiting, this one does nothing. */
EVS_API evs_status evs_optimizer_continue(evs_optimizer *optimizer);

/* ---- The optimizer: a step in buckets ----------------------------------------------------- */

/* For gradients that aren't all there at once. The order of calls is
 *
 *   evs_step_begin
 *   evs_step_measure   for each bucket, in any order     these three only if the step needs a norm:
 *   evs_step_fold      writes "sum_squares"              with a clip, a scale, skip_nonfinite or
 *   (the caller may all-reduce "sum_squares")            skip_spikes, and no sum_squares_given
 *   evs_step_decide    the skip, the clip, the loss scale and the totals: once, on the device
 *   evs_step_apply     for each bucket, in any order; they needn't be those that were measured
 *   evs_step_end
 *
 * A bucket lists parameters by index, each at most once, and a call costs in proportion to it.
 * Neighbouring indices take the fewest launches. However a step is cut, it gives the bits of
 * evs_optimizer_step, except where a GPU's BLAS multiplies Muon's batches of another size.
 *
 * A call reads the gradients that are bound at that moment, of its bucket alone. So a gradient may
 * be taken away after it is measured, and be bound again, anywhere, with the same values. Measuring
 * a parameter again replaces its sum, and one that is never measured counts as 0.
 *
 * Refused, with the step left open, are: a call out of order; a gradient that is bound but not
 * measured, at the fold or when it is applied; a parameter that is applied twice; and the end while
 * a gradient is bound that was not applied. Until the end, so are another step and any change of
 * the groups. Parameters can be replaced once the step has been decided without measuring.
 * Prodigy is refused: it needs all gradients before its first update. */
EVS_API evs_status evs_step_begin(evs_optimizer *optimizer, const evs_step_options *options);
EVS_API evs_status evs_step_measure(evs_optimizer *optimizer, const int64_t *bucket, int64_t count);
EVS_API evs_status evs_step_fold(evs_optimizer *optimizer);
EVS_API evs_status evs_step_decide(evs_optimizer *optimizer);
EVS_API evs_status evs_step_apply(evs_optimizer *optimizer, const int64_t *bucket, int64_t count);
EVS_API evs_status evs_step_end(evs_optimizer *optimizer);

/* Replaces the lent workspace for the calls that follow. Only a bucket with Muon's matrices needs
 * one, so it can be given back after each. So does evs_step_end, if a matrix with an output or a
 * copy was in no bucket. */
EVS_API evs_status evs_step_set_workspace(evs_optimizer *optimizer, evs_workspace workspace);

/* Gives up an open step, if there is one. What it has decided and applied stays. */
EVS_API evs_status evs_step_cancel(evs_optimizer *optimizer);

/* ---- The optimizer: less on the device ---------------------------------------------------- */

/* A parameter with `offload` keeps its state in pinned host memory, and no bit of a step changes.
 * Its state's tensors name the context's device, which can reach them; those that are lent may name
 * the CPU instead. Large ones pass through the staging memory in chunks, which a graph can't
 * capture. Copies run on streams of the library's, ahead of the kernels and in the order in which
 * the parameters came last time, so an open step may read state that it doesn't update. All
 * arithmetic stays on the context's stream: work that is queued there sees every new weight.
 *
 * Gradients can wait on the host too. For a step that keeps its clip:
 *
 *   evs_optimizer_collect_grad   for each gradient of each backward pass, which can then be freed
 *   evs_optimizer_step           or an open step
 *   evs_optimizer_set_grad       with NULL for each parameter, so that the next sums start afresh
 *
 * Or, to accumulate on the host and step during the last backward pass, call for each gradient of
 * that pass evs_optimizer_recall_grad and then evs_step_apply. Neither collecting nor recalling is
 * possible in an open step that measures. */

/* Makes `host` the parameter's gradient: pinned memory, dense in the order of the state. It gets
 * `grad`, or if it is the parameter's gradient already, the sum of both, rounded to its type. That
 * is measured on the way, and isn't read again for the norm. With a NULL grad, `host` is taken as
 * it stands. Touch it only after evs_optimizer_synchronize, and then pass it again. */
EVS_API evs_status evs_optimizer_collect_grad(evs_optimizer *optimizer, int64_t param,
                                              const evs_tensor *grad, const evs_tensor *host);

/* Writes the collected gradient plus `grad` to `sum`, which becomes the parameter's gradient. Both
 * lie on the device, and `sum` is `grad` itself or lies apart. */
EVS_API evs_status evs_optimizer_recall_grad(evs_optimizer *optimizer, int64_t param,
                                             const evs_tensor *grad, const evs_tensor *sum);

/* Waits for the context's stream and for the optimizer's copies. */
EVS_API evs_status evs_optimizer_synchronize(evs_optimizer *optimizer);

/* ---- The optimizer: what the run is doing ------------------------------------------------- */

/* docs/watching.md is the tour. These calls come between steps, and wait for the device; the steps
 * themselves never do. Results go to the host. For a shard, they are about its own part.
 * The report and the checksums read the outputs where there are any, and are then refused before
 * the first step, and between a rebind or a load and the next step. */

/* In the place of a norm. */
#define EVS_NORM_NO_GRAD (-1.0)
#define EVS_NORM_UNKNOWN (-2.0)

/* A norm for each parameter: of its gradient in the last step, unscaled and before the clip. It is
 * EVS_NORM_NO_GRAD without one, and 0 for a finite one that isn't `in_norm`. If that step measured
 * nothing, its gradients are measured now, so they must still be bound, and unchanged. */
EVS_API evs_status evs_optimizer_grad_norms(evs_optimizer *optimizer, double *norms);

typedef enum evs_skip_reason {
    EVS_SKIP_NONE = 0,
    EVS_SKIP_NONFINITE = 1, /* a gradient held inf or NaN */
    EVS_SKIP_OVERFLOW = 2,  /* the gradients were finite, but could have overflowed the state */
    EVS_SKIP_SPIKE = 3,
    EVS_SKIP_FOUND_INF = 4,  /* the caller's flag was set */
    EVS_SKIP_GRAD_SCALE = 5, /* one on the device wasn't positive and finite */
    EVS_SKIP_LR = 6          /* one on the device wasn't finite */
} evs_skip_reason;

/* A name such as "spike", and NULL past the last reason. */
EVS_API const char *evs_skip_reason_name(evs_skip_reason reason);

typedef struct evs_skip {
    size_t struct_size;
    evs_skip_reason reason; /* EVS_SKIP_NONE if none was since the creation, or the last load */
    /* Its number, from 1, and the steps so far. Skipped ones count. A load starts from the file's
     * largest count plus its skipped steps. */
    int64_t step, steps;
    double grad_norm; /* NaN if it was not measured */
    double limit;     /* above which a norm was a spike; infinite if there was none */
    int64_t num_causes;
} evs_skip;

#define EVS_SKIP_INIT                                                                              \
    { sizeof(evs_skip), EVS_SKIP_NONE, 0, 0, 0.0, 0.0, 0 }

/* The last step that was skipped, wholly or for single tensors. `causes` gets at most `capacity`
 * indices of parameters: those whose gradients weren't finite; or for a spike or an overflow, the
 * fewest that make up 90% of the squared norm's rise since the last applied step, largest first.
 * If none was applied since a load, only those count that exceed the limit by themselves. */
EVS_API evs_status evs_optimizer_last_skip(evs_optimizer *optimizer, evs_skip *skip,
                                           int64_t *causes, int64_t capacity);

typedef struct evs_param_report {
    double weight_norm;  /* in all the precision that is kept */
    double grad_norm;    /* as evs_optimizer_grad_norms gives it, or EVS_NORM_UNKNOWN */
    double update_norm;  /* of the last step's change, before rounding, or EVS_NORM_UNKNOWN */
    int64_t moved, lost; /* the elements that it meant to change, and those that rounding undid */
    bool estimated;      /* Muon's direction is gone, and is taken to be fully orthogonal */
} evs_param_report;

/* One for each parameter. It works the last update out again from the state, which it only reads.
 * Rules that keep no mean of the gradient need that step's gradient for it, bound and unchanged.
 * `report_size` is sizeof(evs_param_report), so that later releases can add fields. */
EVS_API evs_status evs_optimizer_report(evs_optimizer *optimizer, evs_param_report *reports,
                                        size_t report_size);

/* One number from evs_checksum of each weight and each tensor of its state, or of their outputs,
 * and of the optimizer's state from "loss_scale" on. */
EVS_API evs_status evs_optimizer_checksum(evs_optimizer *optimizer, uint64_t *checksum);

/* Replaces each of the host's numbers by the largest among all ranks, as MPI_Allreduce does with
 * MPI_IN_PLACE, MPI_UINT64_T and MPI_MAX. Returns false if it has failed. */
typedef bool evs_all_reduce_max(void *user, uint64_t *numbers, int64_t count);

typedef struct evs_difference {
    int64_t param;    /* or EVS_WHOLE_OPTIMIZER */
    const char *name; /* "weight", or that of the state; it lasts forever. NULL if all agree */
} evs_difference;

/* All replicas call it, and all learn the first tensor whose checksum differs among them. That is
 * not an error; it is one if they have different numbers of tensors. */
EVS_API evs_status evs_optimizer_check_replicas(evs_optimizer *optimizer,
                                                evs_all_reduce_max *all_reduce, void *user,
                                                evs_difference *difference);

/* ---- Primitives --------------------------------------------------------------------------- */

/* Where evs_norm puts its results. Any of the four may be NULL. */
typedef struct evs_norm_outputs {
    size_t struct_size;
    bool on_device; /* the next three point to the device's memory, and the call doesn't wait */
    double *norm;   /* of all tensors together */
    double *sum_squares; /* unlike the norms, it can overflow or underflow for f64 input */
    double *per_tensor;  /* a norm for each tensor */
    /* One element on the device, of any floating type: `norm`, rounded once, and infinite if the
     * type can't hold it. If it is the only output, the call doesn't wait. */
    const evs_tensor *rounded;
} evs_norm_outputs;

#define EVS_NORM_OUTPUTS_INIT                                                                      \
    { sizeof(evs_norm_outputs), false, NULL, NULL, NULL, NULL }

/* The L2 norm of up to EVS_MAX_PARAMS tensors of any floating types. It is the optimizer's own
 * sum, over each tensor in its memory order. With outputs on the device, a CUDA graph can capture
 * it. */
EVS_API evs_status evs_norm(evs_context *context, const evs_tensor *tensors, int64_t count,
                            const evs_norm_outputs *outputs);

/* For each of up to EVS_MAX_PARAMS tensors of any types, a number from the bytes of its elements in
 * row-major order, which is the same on every device and for any strides. It shows accidents, but
 * is no defence against forgery. The numbers go to the host, and the call waits. */
EVS_API evs_status evs_checksum(evs_context *context, const evs_tensor *tensors, int64_t count,
                                uint64_t *checksums);

/* Sets every element. A floating type takes the value rounded to nearest, unless it overflows, and
 * a complex type takes it as the real part. An integer type or bool must hold it exactly. */
EVS_API evs_status evs_fill(evs_context *context, const evs_tensor *out, double value);

/* Random numbers in f16, bf16, f32 or f64. Element i, counted in row-major order of the shape,
 * depends only on (seed, offset + i), so a shard equals the slice of the whole. Uniform numbers
 * lie in [low, high) after rounding. A mean and std that could overflow the type are refused. */
EVS_API evs_status evs_uniform(evs_context *context, const evs_tensor *out, double low, double high,
                               uint64_t seed, uint64_t offset);
EVS_API evs_status evs_normal(evs_context *context, const evs_tensor *out, double mean, double std,
                              uint64_t seed, uint64_t offset);

typedef struct evs_matmul_options {
    size_t struct_size;
    bool trans_a, trans_b;
    bool allow_tf32; /* lets a GPU round f32 operands to 10 bits of mantissa */
    double alpha;
    double beta; /* with 0, c is not read */
} evs_matmul_options;

#define EVS_MATMUL_OPTIONS_INIT                                                                    \
    { sizeof(evs_matmul_options), false, false, false, 1.0, 0.0 }

/* c = alpha op(a) op(b) + beta c, by cuBLAS, hipBLAS or a CBLAS, which is loaded at first use
 * (OpenBLAS, or the library that $EVENSTEP_BLAS names). The tensors are matrices, or batches of
 * them with three dimensions (a or b may stay one matrix), of one floating type; f16 and bf16
 * accumulate in f32, and with them c may be f32 too. Rows or columns are contiguous, at any
 * distance from each other. NULL options mean the defaults. */
EVS_API evs_status evs_matmul(evs_context *context, const evs_tensor *a, const evs_tensor *b,
                              const evs_tensor *c, const evs_matmul_options *options);

/* Loads the context's BLAS and describes it. The text lives as long as the context. */
EVS_API evs_status evs_blas_name(evs_context *context, const char **name);

/* Muon's direction: a matrix, or each of a stack, orthogonalised by the group's iterations and
 * multiplied by its lr_adjustment. The tensors have one shape, and are f16, bf16 or f32; `out` is
 * `in` itself, or lies apart. A NULL group means Muon's defaults.
 *
 * It takes as many matrices at a time as the workspace holds. With no data there, it allocates
 * that many bytes, or what one matrix needs, and a GPU is then waited for. */
EVS_API evs_status evs_orthogonalize(evs_context *context, const evs_tensor *out,
                                     const evs_tensor *in, const evs_group *group,
                                     evs_workspace workspace);

/* The same for a group with a normuon_beta2. It advances `row_means`, the matrices' state
 * "second_momentum_buffer". Neither call takes a group with a split: give each part by itself. */
EVS_API evs_status evs_orthogonalize_rows(evs_context *context, const evs_tensor *out,
                                          const evs_tensor *in, const evs_tensor *row_means,
                                          const evs_group *group, evs_workspace workspace);

/* The workspace for each matrix of this shape. */
EVS_API evs_status evs_orthogonalize_bytes(const evs_context *context, int64_t rows,
                                           int64_t columns, size_t *bytes);

/* ---- The accuracy check ------------------------------------------------------------------- */

/* With a from `actual` and b from `expected`, an element passes if a == b, or if both are finite
 * and |a - b| <= atol + rtol |b|. Complex numbers use the modulus; an integer difference is exact.
 */
typedef struct evs_compare_options {
    size_t struct_size;
    const char *name;       /* starts the message; may be NULL */
    double rtol, atol;      /* finite and >= 0 */
    bool equal_nan;         /* NaN passes against NaN */
    const evs_tensor *mask; /* may be NULL; bool, of the same shape: true where an element passes */
} evs_compare_options;

#define EVS_COMPARE_OPTIONS_INIT                                                                   \
    { sizeof(evs_compare_options), NULL, 1e-5, 1e-8, false, NULL }

typedef struct evs_element {
    double real, imag;
    int64_t integer; /* exact, for integer types and bool; for u64, cast it to uint64_t */
} evs_element;

typedef struct evs_max_error {
    double error;
    int64_t index; /* the first that has it; -1 if the error is 0 */
} evs_max_error;

/* Indices count in row-major order of the shape. The largest errors and `rms` leave out the pairs
 * that hold a NaN or an infinity; the counts show those. */
typedef struct evs_compare_report {
    size_t struct_size;
    bool ok;
    int64_t count, mismatches;
    int64_t first_index; /* of a mismatch, or -1 */
    evs_element first_actual, first_expected;
    evs_max_error max_abs; /* |a - b| */
    evs_max_error max_rel; /* |a - b| / |b|: infinite where only b is 0 */
    evs_max_error max_ulp; /* in the spacing at |b| of the type with fewer digits (integers: 1) */
    int64_t actual_nans, expected_nans; /* a complex number is NaN if a part is, */
    int64_t actual_infs, expected_infs; /* and else infinite if a part is */
    double rms; /* sqrt(sum |a - b|^2 / count) / max(max |a|, max |b|); 0 if no pair differs */
    char message[1024]; /* the verdict in one line, with the first failing index */
} evs_compare_report;

/* clang-format off */
#define EVS_COMPARE_REPORT_INIT {                                                                  \
    sizeof(evs_compare_report), false, 0, 0, -1, {0, 0, 0}, {0, 0, 0}, {0, -1}, {0, -1}, {0, -1},  \
    0, 0, 0, 0, 0, {0}}
/* clang-format on */

/* Compares two tensors of one shape and any strides: two floating types, two complex types, or one
 * integer type or bool. It waits for the result. A mismatch is not an error: see report->ok. NULL
 * options mean the defaults. */
EVS_API evs_status evs_compare(evs_context *context, const evs_tensor *actual,
                               const evs_tensor *expected, const evs_compare_options *options,
                               evs_compare_report *report);

/* ---- Defaults, for languages without C's macros ------------------------------------------- */

/* Each does what its struct's EVS_*_INIT does. `size` is that of the caller's struct, in this
 * release or an earlier one, and nothing beyond it is written. */
EVS_API evs_status evs_group_init(evs_group *group, size_t size, evs_rule rule);
EVS_API evs_status evs_context_options_init(evs_context_options *options, size_t size);
EVS_API evs_status evs_context_info_init(evs_context_info *info, size_t size);
EVS_API evs_status evs_param_init(evs_param *param, size_t size);
EVS_API evs_status evs_loss_scale_init(evs_loss_scale *scale, size_t size);
EVS_API evs_status evs_optimizer_options_init(evs_optimizer_options *options, size_t size);
EVS_API evs_status evs_file_options_init(evs_file_options *options, size_t size);
EVS_API evs_status evs_rule_info_init(evs_rule_info *info, size_t size);
EVS_API evs_status evs_option_info_init(evs_option_info *info, size_t size);
EVS_API evs_status evs_param_info_init(evs_param_info *info, size_t size);
EVS_API evs_status evs_step_options_init(evs_step_options *options, size_t size);
EVS_API evs_status evs_skip_init(evs_skip *skip, size_t size);
EVS_API evs_status evs_norm_outputs_init(evs_norm_outputs *outputs, size_t size);
EVS_API evs_status evs_matmul_options_init(evs_matmul_options *options, size_t size);
EVS_API evs_status evs_compare_options_init(evs_compare_options *options, size_t size);
EVS_API evs_status evs_compare_report_init(evs_compare_report *report, size_t size);

#ifdef __cplusplus
}
#endif

#endif
