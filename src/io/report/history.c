#include "io/report/history.h"

#include "base/activity.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const struct {
    const char *field, *label;
} kinds[MT_SERIES_COUNT] = {[MT_SERIES_LOSS] = {"loss", "Loss"},
                            [MT_SERIES_RATE] = {"lr", "Learning rate"},
                            [MT_SERIES_GRADIENT] = {"grad_norm", "Gradient norm"},
                            [MT_SERIES_STEP_SECONDS] = {"step_seconds", "Time in steps"},
                            [MT_SERIES_DATA_SECONDS] = {"data_seconds", "Waiting for data"},
                            [MT_SERIES_AP] = {"ap", "AP"},
                            [MT_SERIES_AP50] = {"ap50", "AP50"},
                            [MT_SERIES_AP75] = {"ap75", "AP75"},
                            [MT_SERIES_MASK_AP] = {"mask_ap", "Mask AP"},
                            [MT_SERIES_MASK_AP50] = {"mask_ap50", "Mask AP50"},
                            [MT_SERIES_VOC_AP] = {"voc_ap", "VOC AP"},
                            [MT_SERIES_WIDER_AP] = {"wider_ap", "WIDER AP"},
                            [MT_SERIES_WIDER_EASY] = {"wider_easy", "Easy AP"},
                            [MT_SERIES_WIDER_MEDIUM] = {"wider_medium", "Medium AP"},
                            [MT_SERIES_WIDER_HARD] = {"wider_hard", "Hard AP"},
                            [MT_SERIES_AR100] = {"ar100", "AR@100"},
                            [MT_SERIES_AR1000] = {"ar1000", "AR@1000"},
                            [MT_SERIES_ACCURACY] = {"accuracy", "Accuracy"},
                            [MT_SERIES_YES_NO] = {"accuracy_yes_no", "Yes or no"},
                            [MT_SERIES_NUMBER] = {"accuracy_number", "Number"},
                            [MT_SERIES_OTHER] = {"accuracy_other", "Other"},
                            [MT_SERIES_F1] = {"f1", "Best F1"}};

const char *mt_series_label(mt_series_kind kind)
{
    return kinds[kind].label;
}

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

static mt_stage_history *stage_of(mt_history *history, const mt_metrics_line *line)
{
    mt_stage_history *stage = &history->stages[history->latest];
    if (strcmp(stage->name, line->stage) == 0 || history->latest + 1 == MT_HISTORY_STAGES)
        return stage;
    if (history->step) stage = memset(&history->stages[++history->latest], 0, sizeof *stage);
    memcpy(stage->name, line->stage, sizeof stage->name);
    /* A stage that ends early may leave steps out. */
    const double own_step = mt_metrics_value(line, "stage_step");
    stage->first_step = own_step >= 1 && own_step < (double)line->step
                            ? line->step - (int64_t)own_step
                            : history->step;
    return stage;
}

static void add_term(mt_stage_history *stage, const mt_metrics_field *field)
{
    if (strncmp(field->name, "loss_", strlen("loss_")) != 0 ||
        strcmp(field->name, "loss_scale") == 0)
        return;
    int i = 0;
    while (i < stage->term_count && strcmp(stage->term_names[i], field->name) != 0)
        i++;
    if (i == MT_MAX_LOSSES) return;
    if (i == stage->term_count)
        memcpy(stage->term_names[stage->term_count++], field->name, sizeof field->name);
    add_value(&stage->terms[i], stage->steps, field->value);
}

static void add_line(void *context, const mt_metrics_line *line)
{
    mt_history *history = context;
    mt_stage_history *stage = stage_of(history, line);
    history->step = line->step;
    history->skipped_steps += mt_metrics_value(line, "skipped") == 1;
    stage->steps = line->step > stage->first_step ? line->step - stage->first_step : 0;
    if (line->evaluation) stage->threshold = mt_metrics_value(line, "threshold");
    for (int i = 0; i < MT_SERIES_COUNT; i++) {
        const double value = mt_metrics_value(line, kinds[i].field);
        /* A metric with no objects behind it is -1. */
        if (!line->evaluation || value >= 0) add_value(&stage->series[i], stage->steps, value);
    }
    for (int i = 0; i < line->field_count; i++)
        add_term(stage, &line->fields[i]);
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
