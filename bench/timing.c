#include "timing.h"

#include "clock.h"
#include "require.h"

#include <math.h>

enum { MIN_SINGLE_CALLS = 5, MIN_SERIES_CALLS = 2, MAX_JOBS = 2 };

double time_calls(const bench *run, job work, int calls) {
    double start = clock_seconds();
    for (int i = 0; i < calls; i++)
        work.call(work.argument);
    require(evs_synchronize(run->context));
    return (clock_seconds() - start) / calls;
}

static void time_single_calls(bench *run, const job *jobs, int count, traffic kind, timing *timed) {
    double seconds[MAX_JOBS][MAX_CALLS], rates[BANDWIDTH_LOOPS][MAX_CALLS];
    double deadline = clock_seconds() + count * run->chosen.single_seconds;
    int calls = 0;
    for (; calls < MIN_SINGLE_CALLS || (calls < MAX_CALLS && clock_seconds() < deadline); calls++) {
        for (int i = 0; i < BANDWIDTH_LOOPS; i++)
            rates[i][calls] = bandwidth_measure(&run->probe, kind, i);
        for (int i = 0; i < count; i++)
            seconds[i][calls] = time_calls(run, jobs[i], 1);
    }
    double bandwidth = 0;
    for (int i = 0; i < BANDWIDTH_LOOPS; i++)
        bandwidth = fmax(bandwidth, median(rates[i], calls));
    for (int i = 0; i < count; i++)
        timed[i] = (timing){
            .single = median(seconds[i], calls), .single_calls = calls, .bandwidth = bandwidth};
}

static void time_jobs(bench *run, const job *jobs, int count, traffic kind, timing *timed) {
    if (kind != COMPUTE_BOUND)
        bandwidth_prepare(&run->probe, run->context);
    for (int i = 0; i < count; i++)
        for (double spent = 0; spent < warm_up_seconds;)
            spent += time_calls(run, jobs[i], 1);
    time_single_calls(run, jobs, count, kind, timed);
    double affordable = run->chosen.series_seconds / timed[0].single;
    for (int i = 0; i < count; i++) {
        timed[i].series_calls = (int)fmin(fmax(affordable, MIN_SERIES_CALLS), MAX_CALLS);
        timed[i].series = time_calls(run, jobs[i], timed[i].series_calls);
    }
}

timing time_job(bench *run, job work, traffic kind) {
    timing timed;
    time_jobs(run, &work, 1, kind, &timed);
    return timed;
}

void time_rivals(bench *run, const job rivals[2], timing timed[2]) {
    time_jobs(run, rivals, 2, COMPUTE_BOUND, timed);
}
