/* Calls from a thread whose rounding or flush-to-zero mode is not the default. */
#ifndef TESTS_MODES_H
#define TESTS_MODES_H

#include <evenstep.h>

enum { NUM_ODD_MODES = 4 };

/* Asserts that `work` succeeds and leaves the modes as they were. It runs on a new thread, so that
 * the workers it starts inherit the modes; cmocka cannot assert there. */
void run_in_odd_modes(int which, evs_status (*work)(void *argument), void *argument);

#endif
