/* The profile's tables. */
#include "device/profile_store.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/number.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOWEST_OPS = 12, ROW_KINDS = MT_ROW_WORK + 1 };

typedef struct {
    const char *name, *detail;
    mt_tally of[ROW_KINDS];
} table_line;

typedef struct {
    const mt_profile *profile;
    const mt_log *log;
    mt_period period;
    double steps; /* of all devices together */
    table_line *lines, total;
    size_t count;
} table;

typedef enum { BY_PHASE, BY_OP, BY_SHAPE } grouping;

static void add_line(table_line *sum, const table_line *line)
{
    for (int kind = 0; kind < ROW_KINDS; kind++) {
        sum->of[kind].calls += line->of[kind].calls;
        sum->of[kind].seconds += line->of[kind].seconds;
        sum->of[kind].flops += line->of[kind].flops;
    }
}

static int by_name(const void *first, const void *second)
{
    const table_line *a = first, *b = second;
    const int order = strcmp(a->name, b->name);
    return order ? order : strcmp(a->detail, b->detail);
}

static double weight(const table_line *line)
{
    return line->of[line->of[MT_ROW_PHASE].calls ? MT_ROW_PHASE : MT_ROW_WORK].seconds;
}

static int slowest_first(const void *first, const void *second)
{
    const double a = weight(first), b = weight(second);
    return a != b ? (a < b) - (a > b) : by_name(first, second);
}

static void fill(table *t, grouping by)
{
    size_t count = 0;
    t->total = (table_line){.name = "total", .detail = ""};
    for (size_t r = 0; r < MT_PROFILE_ROWS; r++) {
        const mt_label *label = &t->profile->rows[r].label;
        const mt_tally *tally = &t->profile->rows[r].tallies[t->period];
        if (!tally->calls || (by != BY_PHASE && label->kind != MT_ROW_WORK)) continue;
        if (label->kind == MT_ROW_WAIT && strcmp(label->phase, MT_NO_PHASE) == 0)
            continue; /* idle */
        if (by == BY_SHAPE && !*label->detail) continue;
        table_line *line = &t->lines[count++];
        *line = (table_line){.name = by == BY_PHASE ? label->phase : label->name,
                             .detail = by == BY_SHAPE ? label->detail : ""};
        line->of[label->kind] = *tally;
        add_line(&t->total, line);
    }
    qsort(t->lines, count, sizeof *t->lines, by_name);
    t->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (t->count && by_name(&t->lines[t->count - 1], &t->lines[i]) == 0)
            add_line(&t->lines[t->count - 1], &t->lines[i]);
        else
            t->lines[t->count++] = t->lines[i];
    }
    qsort(t->lines, t->count, sizeof *t->lines, slowest_first);
}

static mt_short_text gigaflops(const mt_tally *work)
{
    mt_short_text out = {"-"};
    if (work->flops > 0 && work->seconds > 0)
        mt_snprintf(out.text, sizeof out.text, "%.1f", 1e-9 * work->flops / work->seconds);
    return out;
}

static void log_phase(const table *t, const table_line *line, double scale)
{
    mt_info(t->log, "  %-20s %10.3f %10.3f %10.3f %10s", line->name,
            scale * line->of[MT_ROW_PHASE].seconds, scale * line->of[MT_ROW_WAIT].seconds,
            scale * line->of[MT_ROW_WORK].seconds, gigaflops(&line->of[MT_ROW_WORK]).text);
}

static void log_phases(table *t, double scale)
{
    fill(t, BY_PHASE);
    mt_info(t->log, "  %-20s %10s %10s %10s %10s", "phase", "thread", "waiting", "device",
            "GFLOP/s");
    for (size_t i = 0; i < t->count; i++)
        log_phase(t, &t->lines[i], scale);
    log_phase(t, &t->total, scale);
}

static void log_op(const table *t, const table_line *line, double all_seconds)
{
    const mt_tally *work = &line->of[MT_ROW_WORK];
    mt_info(t->log, "  %-20s %10.1f %10.3f %9.1f%% %10s%s%s", line->name, work->calls / t->steps,
            1e3 * work->seconds / t->steps, all_seconds > 0 ? 100 * work->seconds / all_seconds : 0,
            gigaflops(work).text, *line->detail ? "  " : "", line->detail);
}

static void log_steps(table *t)
{
    mt_info(t->log, "profile: ms per step and device, over %.0f steps %s warm-up",
            t->steps / t->profile->devices, t->period == MT_STEADY ? "after" : "that are all in");
    log_phases(t, 1e3 / t->steps);

    fill(t, BY_OP);
    const double all_seconds = t->total.of[MT_ROW_WORK].seconds;
    mt_info(t->log, "  %-20s %10s %10s %10s %10s", "op", "calls", "device", "share", "GFLOP/s");
    for (size_t i = 0; i < t->count; i++)
        log_op(t, &t->lines[i], all_seconds);
    log_op(t, &t->total, all_seconds);

    fill(t, BY_SHAPE);
    mt_info(t->log, "  %-20s %10s %10s %10s %10s  shapes", "slowest", "calls", "device", "share",
            "GFLOP/s");
    for (size_t i = 0; i < t->count && i < SLOWEST_OPS; i++)
        log_op(t, &t->lines[i], all_seconds);
}

mt_status mt_profile_report(mt_profile *profile, const mt_log *log, mt_error *err)
{
    mt_profile_finish(profile);
    table t = {.profile = profile,
               .log = log,
               .period = profile->steps[MT_STEADY] ? MT_STEADY : MT_WARM_UP,
               .lines = mt_alloc(profile->row_count, sizeof *t.lines, err)};
    if (!t.lines) return MT_ERR_MEMORY;
    t.steps = (double)profile->steps[t.period];
    if (t.steps > 0) log_steps(&t);

    t.period = MT_OUTSIDE_STEPS;
    mt_info(log, "profile: seconds outside the steps and beside them, added over all threads");
    log_phases(&t, 1);
    free(t.lines);

    if (profile->untimed)
        mt_warn(log, "the profile lacks %zu ops and copies that could not be timed",
                profile->untimed);
    if (profile->span_count > MT_PROFILE_SPANS)
        mt_info(log, "the trace has the first %d of %zu spans; the tables count all",
                MT_PROFILE_SPANS, profile->span_count);
    return MT_OK;
}
