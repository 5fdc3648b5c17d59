/* The storage formats as docs/formats.md describes them. It shares no code with the library. */
#ifndef TESTS_STORAGE_H
#define TESTS_STORAGE_H

#include "model.h"

enum { GROUP = EVS_INT8_GROUP_SIZE };

typedef struct storage {
    evs_dtype dtype; /* of the weight */
    evs_weight_format weights;
    evs_moment_format moments;
} storage;

/* Every pair of formats for every weight type that is computed in f32. */
enum { NUM_STORAGES = 24 };
storage storage_at(int index);
const char *storage_name(storage kept);

#define STOCHASTIC_BF16 ((storage){EVS_BF16, EVS_WEIGHTS_STOCHASTIC, EVS_MOMENTS_BF16})
#define SPLIT8_INT8 ((storage){EVS_BF16, EVS_WEIGHTS_SPLIT8, EVS_MOMENTS_INT8})
#define ALL_F32 ((storage){EVS_F32, EVS_WEIGHTS_NEAREST, EVS_MOMENTS_F32})

/* Each in a scope and a case of its own. */
void for_each_storage(void (*check)(storage kept));

/* RAdam that never rectifies or remembers: a step subtracts g, and the moments become g and g^2. */
evs_group transparent_group(void);

/* One random parameter, with a gradient of the weight's type. */
model *stored_model(evs_group group, storage kept, dims shape);

/* "weight" and the moments, of which the last needs amsgrad. */
enum { NUM_STORED_NAMES = 4 };
extern const char *const stored_names[NUM_STORED_NAMES];

evs_storage stored_of(model *m, int64_t param, const char *name);

/* The numbers in full precision, in row-major order. Codes must be row-major. */
double *decode(evs_storage stored);
double *full_values(model *m, const char *name); /* of the first parameter */

/* An f32 tensor of them, for assert_holds. */
evs_tensor new_decoded(evs_storage stored);

uint32_t f32_bits(double value);
double f32_from_bits(uint32_t bits);

/* The low bits of an f32 that the format lacks. */
enum { CUT_SPLIT8 = 8, CUT_BF16 = 16, CUT_INT8 = 20 };
int bits_cut(evs_storage stored);

/* The neighbours of an f32 number among those whose low `cut` bits are zero. */
double toward_zero(double value, int cut);
double away_from_zero(double value, int cut);

typedef enum rounding { TO_NEAREST, EITHER_WAY } rounding;

/* `stored` is well formed, and holds the f32 numbers `exact` as closely as its format can. */
void check_stores(location where, const char *name, evs_storage stored, const double *exact,
                  rounding mode);

/* Of a model of one parameter: its weight and state, decoded. */
model *new_f32_twin(model *m);

/* Steps a model of one parameter, which must then store what an f32 twin makes of its decoded
 * state. */
#define assert_steps_like_f32(m) check_steps_like_f32(HERE, m)

void check_steps_like_f32(location where, model *m);

#endif
