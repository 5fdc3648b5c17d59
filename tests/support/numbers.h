/* Number formats and random numbers that owe nothing to the library, to libm or to the compiler's
 * choice of contractions, so that every machine makes the same inputs. */
#ifndef TESTS_NUMBERS_H
#define TESTS_NUMBERS_H

#include <evenstep.h>

/* Element `index` of a host array of a real type: floating, integer or bool. */
double load_number(evs_dtype dtype, const void *array, int64_t index);

/* Floating types round to nearest even, once. */
void store_number(evs_dtype dtype, void *array, int64_t index, double value);
double round_to(evs_dtype dtype, double value);

/* Zeros must agree in sign, and any NaN equals any other. */
bool is_same_number(double a, double b);

/* The distance from 1 to the next number of a floating type. */
double epsilon_of(evs_dtype dtype);

/* A bijection in which every bit of the input stirs every bit of the output. */
uint64_t scramble(uint64_t bits);

/* Element `index` of the sequence `seed`: 64 random bits, or a number in [-1, 1). */
uint64_t random_bits(uint64_t seed, int64_t index);
double random_number(uint64_t seed, int64_t index);

#endif
