/* An allocator that counts what it gives out, from a guarded pool on the current target. */
#ifndef TESTS_LEDGER_H
#define TESTS_LEDGER_H

#include <evenstep.h>

enum { WEAKEST_ALIGNMENT = 16 }; /* every address is an odd multiple of it */

typedef struct ledger {
    int64_t allocations, frees;
    int64_t limit; /* on allocations */
    size_t bytes;
    evs_tensor pool;
} ledger;

ledger *new_ledger(int64_t pool_bytes);

/* The target's options, with the ledger as their allocator. */
evs_context_options options_with(ledger *book);

#endif
