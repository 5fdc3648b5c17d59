/* From pairs to tallies. A tile of dense real numbers is first screened as vectors; that is all it
 * needs unless it holds a NaN or an infinity, or a mismatch that a mask must show. Every other
 * tile is judged element by element. Compiled in f64. */
#ifndef EVS_MATH_PRIMITIVES_TALLY_H
#define EVS_MATH_PRIMITIVES_TALLY_H

#include "math/primitives/closeness.h"
#include "math/storage/access.h"

EVS_INLINE evs_tally empty_tally(int64_t tile) {
    const evs_tally tally = {{0}, {tile, tile, tile, tile}, {0}, 0};
    return tally;
}

/* Any order of merging gives the same result. */
EVS_INLINE void merge_tally(evs_tally *into, const evs_tally *other) {
    EVS_UNROLL
    for (int i = 0; i < EVS_ERRORS; i++)
        if (other->errors[i] > into->errors[i] ||
            (other->errors[i] == into->errors[i] && other->tiles[i] < into->tiles[i])) {
            into->errors[i] = other->errors[i];
            into->tiles[i] = other->tiles[i];
        }
    EVS_UNROLL
    for (int i = 0; i < EVS_COUNTS; i++)
        into->counts[i] += other->counts[i];
    into->magnitude = larger(other->magnitude, into->magnitude);
}

EVS_INLINE void write_mask(const evs_compare_task *task, int64_t index, evs_run *run, bool passes) {
    if (task->mask.data)
        ((uint8_t *)task->mask.data)[next_offset(view_operand(&task->mask).layout, index, run)] =
            passes;
}

/* Returns the column's sum of squares with this element added. */
EVS_INLINE double tally_element(const evs_compare_task *task, int64_t index, evs_walk *walk,
                                evs_tally *tally, double sum) {
    const evs_judgement judgement = judge_element(task, index, walk);
    EVS_UNROLL
    for (int i = 0; i < EVS_ERRORS; i++)
        tally->errors[i] = larger(judgement.errors[i], tally->errors[i]);
    EVS_UNROLL
    for (int i = 0; i < EVS_COUNTS; i++)
        tally->counts[i] += judgement.counts[i];
    tally->magnitude = larger(judgement.magnitude, tally->magnitude);
    write_mask(task, index, &walk->mask, !judgement.counts[EVS_COUNT_MISMATCHES]);
    return fma(judgement.distance, judgement.distance, sum);
}

/* A tally in the making, lane by lane. */
typedef struct evs_screen {
    vreal absolute, relative, ulp, magnitude;
    vbits mismatches;
} evs_screen;

EVS_INLINE evs_screen empty_screen(void) {
    const evs_screen screen = {vsplat(0), vsplat(0), vsplat(0), vsplat(0), vbits_of(vsplat(0))};
    return screen;
}

/* Returns the columns' sums of squares with these pairs added. */
EVS_INLINE vreal screen_pairs(const evs_compare_task *task, vreal a, vreal b, evs_screen *screen,
                              vreal sum) {
    const vreal distance = vabs(a - b);
    const vreal expected = vabs(b);
    screen->absolute = vpeak(distance, screen->absolute);
    screen->ulp = vpeak(in_ulps(task, distance, expected, 1), screen->ulp);
    screen->magnitude = vpeak(vlarger(vabs(a), expected), screen->magnitude);
    screen->mismatches = screen->mismatches + vcount(too_far(task, distance, expected, 1));
    screen->relative = vpeak_quotient(distance, expected, screen->relative);
    return vfma(distance, distance, sum);
}

EVS_INLINE evs_tally screen_tally(const evs_screen *screen, int64_t tile) {
    evs_tally tally = empty_tally(tile);
    EVS_UNROLL
    for (int lane = 0; lane < LANES; lane++) {
        tally.errors[EVS_ERROR_ABS] = larger(screen->absolute[lane], tally.errors[EVS_ERROR_ABS]);
        tally.errors[EVS_ERROR_REL] = larger(screen->relative[lane], tally.errors[EVS_ERROR_REL]);
        tally.errors[EVS_ERROR_ULP] = larger(screen->ulp[lane], tally.errors[EVS_ERROR_ULP]);
        tally.magnitude = larger(screen->magnitude[lane], tally.magnitude);
        tally.counts[EVS_COUNT_MISMATCHES] += (int64_t)screen->mismatches[lane];
    }
    tally.errors[EVS_ERROR_FAILED] = tally.counts[EVS_COUNT_MISMATCHES] > 0;
    return tally;
}

/* A NaN or an infinity on either side makes the sum of squares one too. */
EVS_INLINE bool screening_suffices(const evs_compare_task *task, const evs_tally *tally,
                                   double sum) {
    return is_finite(sum) && !(task->mask.data && tally->counts[EVS_COUNT_MISMATCHES]);
}

EVS_INLINE int64_t tile_end(const evs_compare_task *task, int64_t tile) {
    return min_i64((tile + 1) * task->tile_size, task->actual.count);
}

EVS_INLINE bool has_largest_error(const evs_compare_task *task, int kind, int64_t index,
                                  evs_walk *walk) {
    return judge_element(task, index, walk).errors[kind] == task->findings->tally.errors[kind];
}

#endif
