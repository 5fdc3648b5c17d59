/* A call in which one argument or field, the victim, is spoiled at random. Each function here is
 * one such field: it returns the good value, or a bad one if its turn as the victim has come.
 * `name` is what the message must then contain. */
#ifndef TESTS_TRIAL_H
#define TESTS_TRIAL_H

#include "optimizer/model.h"
#include "support/dice.h"

enum { NO_VICTIM = -1, MAX_SIDE = 8, SLOT_BYTES = MAX_SIDE * MAX_SIDE * 8, NUM_SLOTS = 8 };

/* Whatever a call can write on the host. */
typedef struct host_outputs {
    evs_context *context;
    evs_optimizer *optimizer;
    evs_context_info info;
    evs_compare_report report;
    evs_named_tensor list[EVS_MAX_STATE_TENSORS];
    evs_tensor tensor;
    evs_storage storage;
    void *memory;
    const char *name;
    double numbers[4];
    int64_t count;
    int32_t devices;
} host_outputs;

typedef struct trial {
    dice dice;
    int victim, fields;
    const char *spoiled; /* the victim's name */
    model *m;            /* AdamW on one f32 matrix of MAX_SIDE rows and columns */
    evs_tensor arena;    /* NUM_SLOTS slots, from which the tensors come */
    int slots;
    int64_t side;    /* of those tensors, which are square */
    evs_dtype dtype; /* a floating type */
    host_outputs *out;
} trial;

bool is_victim(trial *t, const char *name);

#define or_null(t, name, pointer) (is_victim(t, name) ? NULL : (pointer))

void *next_slot(trial *t);
evs_tensor some_tensor(trial *t, const char *name, evs_dtype dtype);
size_t some_size(trial *t, const char *name, size_t good);

/* A bad one lies outside [least, most]: just so, far, or at the type's very end. */
int64_t some_i64(trial *t, const char *name, int64_t good, int64_t least, int64_t most);
int32_t some_i32(trial *t, const char *name, int32_t good, int32_t least, int32_t most);
double some_real(trial *t, const char *name, double good, double least, double most); /* or NaN */

/* On the host or the device; a bad one on the device is misaligned or of an unknown type. */
evs_scalar some_scalar(trial *t, const char *name, double good, double least, double most);

/* One function for each entry point, or for a few that are alike. */
typedef struct entry_point {
    const char *name;
    evs_status (*call)(trial *t);
} entry_point;

/* Makes `usual` bad calls, or a share of $EVENSTEP_TEST_BAD_CALLS that is as large as `usual` is
 * of ALL_BAD_CALLS. Each must be refused, with nothing written. */
enum { ALL_BAD_CALLS = 6000 };
void check_bad_calls(const entry_point *points, int count, int64_t usual);

#endif
