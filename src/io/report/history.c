#include "io/report/history.h"

#include "base/activity.h"

#include <float.h>
#include <math.h>

static mt_series_bin merged(mt_series_bin a, mt_series_bin b)
{
    return (mt_series_bin){a.steps + b.steps, a.sum + b.sum, fmin(a.low, b.low),
                           fmax(a.high, b.high), a.count + b.count};
}

static void add_to_bins(mt_series *s, mt_series_bin one)
{
    if (s->bin_count && s->bins[s->bin_count - 1].count < UINT64_C(1) << s->merges) {
        s->bins[s->bin_count - 1] = merged(s->bins[s->bin_count - 1], one);
        return;
    }
    if (s->bin_count == MT_SERIES_POINTS) {
        s->bin_count /= 2;
        s->merges++;
        for (size_t i = 0; i < s->bin_count; i++)
            s->bins[i] = merged(s->bins[2 * i], s->bins[2 * i + 1]);
    }
    s->bins[s->bin_count++] = one;
}

static void add_value(mt_series *s, int64_t step, double value)
{
    if (!(fabs(value) <= FLT_MAX)) return;
    add_to_bins(s, (mt_series_bin){(double)step, value, value, value, 1});
    if (!s->count++ || value > s->highest) {
        s->highest = value;
        s->highest_step = step;
    }
    s->sum += value;
    s->recent += fmax(0.1, 1 / (double)s->count) * (value - s->recent);
    s->last = value;
    s->last_step = step;
}

static void add_line(void *context, const mt_metrics_line *line)
{
    static const char *const names[MT_SERIES_COUNT] = {
        "loss", "lr", "grad_norm", "step_seconds", "data_seconds", "ap", "ap50", "ap75", "f1"};
    mt_history *history = context;
    history->step = line->step;
    history->skipped_steps += mt_metrics_value(line, "skipped") == 1;
    if (line->evaluation) history->threshold = mt_metrics_value(line, "threshold");
    for (int i = 0; i < MT_SERIES_COUNT; i++) {
        const double value = mt_metrics_value(line, names[i]);
        /* A metric with no objects behind it is -1. */
        if (!line->evaluation || value >= 0) add_value(&history->series[i], line->step, value);
    }
    for (int i = 0; i < history->term_count; i++)
        add_value(&history->terms[i], line->step, mt_metrics_value(line, history->term_names[i]));
}

mt_status mt_history_update(mt_history *history, const char *metrics, mt_error *err)
{
    for (uint64_t before = UINT64_MAX; history->taken != before;) {
        before = history->taken;
        mt_activity_advance();
        MT_TRY(mt_metrics_read(metrics, &history->taken, add_line, history, err));
    }
    return MT_OK;
}
