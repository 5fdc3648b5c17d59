#include "report.h"

#include <inttypes.h>

static double limit_seconds(const result *row) {
    return (double)row->bytes / row->timed.bandwidth;
}

static void table_begin(const evs_context_info *info) {
    printf("evenstep %s on %s (%s", evs_version(), info->name, info->isa);
    if (info->device.type == EVS_CPU)
        printf(", threads: %d", info->threads);
    puts(")\n\n"
         "                                             "
         "---- single call, median ----  ---- back to back ----    limit  -- extra KiB --\n"
         "workload   row                               "
         "       ms     GB/s  limit   n         ms   limit   n      GB/s     used   bound");
}

static void table_times(const timing *timed) {
    printf("%9.3f %19d", 1e3 * timed->single, timed->single_calls);
    if (timed->series_calls)
        printf(" %10.3f %11d %9s", 1e3 * timed->series, timed->series_calls, "");
    else
        printf(" %32s", "");
}

static void table_peer(const peer *other, const timing *ours) {
    printf("%-12s %-32.32s", "", other->name);
    if (other->skipped) {
        printf("not timed: %s\n", other->skipped);
        return;
    }
    table_times(&other->timed);
    printf(" evenstep is %.3fx as fast", other->timed.single / ours->single);
    if (other->timed.series_calls)
        printf(", %.3fx back to back", other->timed.series / ours->series);
    putchar('\n');
}

static void table_row(const result *row) {
    const timing *timed = &row->timed;
    printf("%-10s %-34s", row->workload, row->row);
    if (row->skipped) {
        printf("skipped: %s\n", row->skipped);
        return;
    }
    if (row->bytes) {
        printf("%9.3f %8.1f %5.1f%% %3d", 1e3 * timed->single,
               (double)row->bytes / timed->single / 1e9, 100 * limit_seconds(row) / timed->single,
               timed->single_calls);
        printf(" %10.3f %6.1f%% %3d %9.1f", 1e3 * timed->series,
               100 * limit_seconds(row) / timed->series, timed->series_calls,
               timed->bandwidth / 1e9);
    } else {
        table_times(timed);
    }
    if (row->extra_bound)
        printf(" %8.0f %7.0f", (double)row->extra_bytes / 1024, (double)row->extra_bound / 1024);
    if (row->baseline)
        printf("  %.2f times the %.3f ms of %s", timed->single / row->baseline_seconds,
               1e3 * row->baseline_seconds, row->baseline);
    if (row->flops)
        printf("  %.0f GFLOP/s", (double)row->flops / timed->single / 1e9);
    putchar('\n');
    for (int i = 0; i < MAX_PEERS && row->peers[i].name; i++)
        table_peer(&row->peers[i], timed);
}

static void json_begin(const evs_context_info *info) {
    printf("{\"version\": \"%s\", \"device\": \"%s\", \"isa\": \"%s\", \"threads\": %d, "
           "\"rows\": [",
           evs_version(), info->name, info->isa, info->threads);
}

static void json_times(const timing *timed) {
    printf(", \"seconds\": %.6g, \"calls\": %d", timed->single, timed->single_calls);
    if (timed->series_calls)
        printf(", \"series_seconds\": %.6g, \"series_calls\": %d", timed->series,
               timed->series_calls);
}

static void json_peer(const peer *other, const timing *ours) {
    printf("{\"name\": \"%s\"", other->name);
    if (other->skipped) {
        printf(", \"skipped\": \"%s\"}", other->skipped);
        return;
    }
    json_times(&other->timed);
    printf(", \"speedup\": %.4f", other->timed.single / ours->single);
    if (other->timed.series_calls)
        printf(", \"series_speedup\": %.4f", other->timed.series / ours->series);
    putchar('}');
}

static void json_peers(const result *row) {
    fputs(", \"peers\": [", stdout);
    for (int i = 0; i < MAX_PEERS && row->peers[i].name; i++) {
        fputs(i ? ", " : "", stdout);
        json_peer(&row->peers[i], &row->timed);
    }
    putchar(']');
}

static void json_row(const result *row, bool first) {
    const timing *timed = &row->timed;
    printf("%s\n  {\"workload\": \"%s\", \"row\": \"%s\"", first ? "" : ",", row->workload,
           row->row);
    if (row->skipped) {
        printf(", \"skipped\": \"%s\"}", row->skipped);
        return;
    }
    json_times(timed);
    if (row->flops)
        printf(", \"flops\": %" PRId64, row->flops);
    if (row->bytes) {
        printf(", \"bytes\": %" PRId64 ", \"bytes_per_second\": %.6g, \"bandwidth\": %.6g, "
               "\"share_of_limit\": %.4f",
               row->bytes, (double)row->bytes / timed->single, timed->bandwidth,
               limit_seconds(row) / timed->single);
        printf(", \"series_share_of_limit\": %.4f", limit_seconds(row) / timed->series);
    }
    if (row->extra_bound)
        printf(", \"extra_bytes\": %" PRId64 ", \"extra_bound\": %" PRId64, row->extra_bytes,
               row->extra_bound);
    if (row->baseline)
        printf(", \"baseline\": \"%s\", \"baseline_seconds\": %.6g", row->baseline,
               row->baseline_seconds);
    if (row->peers[0].name)
        json_peers(row);
    putchar('}');
}

void report_row(bench *run, const result *row) {
    bool first = run->rows_reported++ == 0;
    if (first)
        (run->chosen.json ? json_begin : table_begin)(&run->info);
    if (run->chosen.json)
        json_row(row, first);
    else
        table_row(row);
    fflush(stdout); /* a run that is cut short keeps its rows */
}

void report_end(const bench *run) {
    if (run->chosen.json && run->rows_reported > 0)
        puts("\n]}");
}
