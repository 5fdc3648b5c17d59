#include "core/optimizer/muon/polynomials.h"

#include "base/error.h"

/* Amsel, Persson, Musco and Gower, 2025. Later iterations repeat the last. */
static const evs_triple POLAR_EXPRESS[] = {
    {8.28721201814563, -23.595886519098837, 17.300387312530933},
    {4.107059111542203, -2.9478499167379106, 0.5448431082926601},
    {3.9486908534822946, -2.908902115962949, 0.5518191394370137},
    {3.3184196573706015, -2.488488024314874, 0.51004894012372},
    {2.300652019954817, -1.6689039845747493, 0.4188073119525673},
    {1.891301407787398, -1.2679958271945868, 0.37680408948524835},
    {1.8750014808534479, -1.2500016453999487, 0.3750001645474248},
    {1.875, -1.25, 0.375}};

/* As in the paper, X is divided by this once at the start, and before each polynomial but the last,
 * so that rounding can't carry a singular value out of the range for which they were made. */
#define SAFETY 1.01

static evs_triple polar_express(int iteration) {
    enum { LAST = sizeof POLAR_EXPRESS / sizeof *POLAR_EXPRESS - 1 };
    if (iteration >= LAST)
        return POLAR_EXPRESS[LAST];
    const evs_triple t = POLAR_EXPRESS[iteration];
    const double s = iteration == 0 ? SAFETY * SAFETY : SAFETY;
    return (evs_triple){t.a / s, t.b / (s * s * s), t.c / (s * s * s * s * s)};
}

static int count_scheduled(const evs_group *group) {
    int count = EVS_MAX_NS_SCHEDULE;
    while (count > 0 && group->ns_schedule[count - 1][0] == 0 &&
           group->ns_schedule[count - 1][1] == 0 && group->ns_schedule[count - 1][2] == 0)
        count--;
    return count;
}

evs_status evs_check_polynomials(const evs_group *group) {
    const int scheduled = count_scheduled(group);
    EVS_REQUIRE(!scheduled || !group->polar_express, "ns_schedule: is given beside polar_express");
    EVS_REQUIRE(!scheduled || scheduled == group->ns_steps,
                "ns_steps: is %d, but there are coefficients for %d iterations", group->ns_steps,
                scheduled);
    return EVS_OK;
}

evs_triple evs_triple_of(const evs_group *group, int iteration) {
    if (group->polar_express)
        return polar_express(iteration);
    const double *abc =
        count_scheduled(group) ? group->ns_schedule[iteration] : group->ns_coefficients;
    return (evs_triple){abc[0], abc[1], abc[2]};
}
