#include "timing.h"

#include "clock.h"
#include "require.h"

#include <math.h>

enum { MAX_CALLS = 50, MIN_SINGLE_CALLS = 5, MIN_SERIES_CALLS = 2 };

static const double warm_up_seconds = 0.02;

double time_calls(const bench *run, job work, int calls) {
    double start = clock_seconds();
    for (int i = 0; i < calls; i++)
        work.call(work.argument);
    require(evs_synchronize(run->context));
    return (clock_seconds() - start) / calls;
}

static timing time_single_calls(bench *run, job work) {
    double seconds[MAX_CALLS], copy[MAX_CALLS], add[MAX_CALLS];
    double deadline = clock_seconds() + run->chosen.single_seconds;
    int calls = 0;
    for (; calls < MIN_SINGLE_CALLS || (calls < MAX_CALLS && clock_seconds() < deadline); calls++) {
        bandwidth_sample sample = bandwidth_measure(&run->probe, run->context);
        copy[calls] = sample.copy;
        add[calls] = sample.add;
        seconds[calls] = time_calls(run, work, 1);
    }
    return (timing){.single = median(seconds, calls),
                    .single_calls = calls,
                    .bandwidth = fmax(median(copy, calls), median(add, calls))};
}

timing time_job(bench *run, job work) {
    for (double spent = 0; spent < warm_up_seconds;)
        spent += time_calls(run, work, 1);
    timing timed = time_single_calls(run, work);
    double affordable = run->chosen.series_seconds / timed.single;
    timed.series_calls = (int)fmin(fmax(affordable, MIN_SERIES_CALLS), MAX_CALLS);
    timed.series = time_calls(run, work, timed.series_calls);
    return timed;
}
