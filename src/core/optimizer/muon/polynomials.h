/* Which polynomial each of Muon's iterations applies: X = a X + b (X X^T) X + c (X X^T)^2 X. */
#ifndef EVS_CORE_OPTIMIZER_MUON_POLYNOMIALS_H
#define EVS_CORE_OPTIMIZER_MUON_POLYNOMIALS_H

#include "evenstep.h"

typedef struct evs_triple {
    double a, b, c;
} evs_triple;

/* Of a group whose numbers are each within their range. */
evs_status evs_check_polynomials(const evs_group *group);

evs_triple evs_triple_of(const evs_group *group, int iteration);

#endif
