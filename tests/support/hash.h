/* Hashes of outputs. Those recorded in tests/recorded_hashes.inc let a machine with no GPU check
 * the arithmetic that a GPU runs. */
#ifndef TESTS_HASH_H
#define TESTS_HASH_H

#include "check.h"

/* Continues `hash`, which starts as 0, over the elements in row-major order. All NaNs are alike. */
uint64_t hash_tensor(uint64_t hash, evs_tensor tensor);
uint64_t hash_numbers(uint64_t hash, evs_dtype dtype, const void *array, int64_t count);

/* Compares with the hash recorded under the current case's name. The build target `record_hashes`
 * runs the tests that have "recorded" in their names, and records what they pass here. */
#define assert_recorded_hash(hash) check_recorded_hash(HERE, hash)

void check_recorded_hash(location where, uint64_t hash);

#endif
