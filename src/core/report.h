#ifndef EVS_CORE_REPORT_H
#define EVS_CORE_REPORT_H

#include "evenstep.h"

/* Puts a finished report into words, in its `message`. */
void evs_word_report(evs_compare_report *report, const evs_tensor *actual,
                     const evs_tensor *expected, const evs_compare_options *options);

#endif
