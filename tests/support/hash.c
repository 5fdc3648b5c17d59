#include "hash.h"

#include "numbers.h"
#include "runner.h"
#include "scope.h"
#include "tensors.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    uint64_t hash;
} recorded[] = {
#include "recorded_hashes.inc"
    {NULL, 0}};

uint64_t hash_numbers(uint64_t hash, evs_dtype dtype, const void *array, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        double value = load_number(dtype, array, i);
        uint64_t bits = UINT64_MAX;
        if (!isnan(value))
            memcpy(&bits, &value, sizeof bits);
        hash = scramble(hash + 1) ^ bits;
    }
    return scramble(hash);
}

uint64_t hash_tensor(uint64_t hash, evs_tensor tensor) {
    scope temporaries = begin_scope();
    hash = hash_numbers(hash, tensor.dtype, read_bytes(tensor), count_elements(tensor));
    end_scope(temporaries);
    return hash;
}

void check_recorded_hash(location where, uint64_t hash) {
    if (is_switched_on("EVENSTEP_TEST_PRINT_HASHES")) {
        print_message("{\"%s\", 0x%016" PRIx64 "},\n", case_name(), hash);
        return;
    }
    int i = 0;
    while (recorded[i].name && strcmp(recorded[i].name, case_name()) != 0)
        i++;
    if (!recorded[i].name)
        fail_at(where, "no hash is recorded: build the target record_hashes");
    if (hash != recorded[i].hash)
        fail_at(where, "hash %016" PRIx64 ", recorded %016" PRIx64, hash, recorded[i].hash);
}
