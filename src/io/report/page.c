/* The page's frame, and the parts that change with every step. */
#include "io/report/chart.h"
#include "io/report/html.h"
#include "io/report/report.h"

#include <math.h>
#include <string.h>
#include <time.h>

static const char *state_of(const mt_report *r)
{
    if (!r->ended) return "Running";
    const mt_status status = r->ending.status;
    return status == MT_OK ? "Finished" : status == MT_STOPPED ? "Stopped" : "Failed";
}

static const char *name_of(const mt_report *r)
{
    const char *name = mt_path_name(r->folder);
    return *name ? name : r->folder;
}

static mt_short_text step_count(int64_t steps)
{
    return mt_html_count((uint64_t)steps);
}

static const char *speed_title(const mt_report *r)
{
    return r->questions ? "Questions a second" : "Images a second";
}

static bool is_staged(const mt_report *r)
{
    return r->stage.count > 1;
}

static const mt_stage_history *latest_of(const mt_report *r)
{
    return &r->history->stages[r->history->latest];
}

static void write_head(const mt_report *r, mt_text *out)
{
    mt_text_printf(out, "<!doctype html>\n<html lang=en><head><meta charset=utf-8>\n"
                        "<meta name=viewport content=\"width=device-width,initial-scale=1\">\n"
                        "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; "
                        "img-src data:; style-src 'unsafe-inline'\">\n"
                        "<meta name=generator content=mtrain><link rel=icon href=\"data:,\">\n");
    if (!r->ended)
        mt_text_printf(out, "<meta http-equiv=refresh content=%d>\n", r->refresh_seconds);
    mt_html_named(out, "<title>", name_of(r), "");
    mt_text_printf(out, " · %s</title>\n<style>", state_of(r));
    mt_report_style(out);
    mt_text_printf(out, "</style></head>\n");
}

static void write_reason(const mt_report *r, mt_text *out)
{
    const mt_history *h = r->history;
    if (r->ended && r->ending.status != MT_OK) {
        mt_text_printf(out, "<p id=reason class=notice>");
        mt_html_text(out, r->ending.message);
        mt_text_printf(out, "</p>");
    } else if (r->ended && h->step < r->steps) {
        mt_text_printf(out,
                       "<p id=reason class=notice>It ended early, after %d evaluation%s without "
                       "gain (eval.patience).</p>",
                       r->config->eval.patience, r->config->eval.patience == 1 ? "" : "s");
    }
    if (h->skipped_steps)
        mt_text_printf(out,
                       "<p id=skipped class=notice>Steps that overflowed or were not finite, and "
                       "so changed no weights: %s.</p>",
                       mt_html_count(h->skipped_steps).text);
}

static void write_header(const mt_report *r, mt_text *out)
{
    const int64_t step = r->history->step;
    const mt_stage_history *latest = latest_of(r);
    const mt_series *seconds = &latest->series[MT_SERIES_STEP_SECONDS];
    const bool begun = !is_staged(r) || strcmp(latest->name, r->stage.name) == 0;
    char written[32];
    struct tm now = {0};
    gmtime_r(&(time_t){time(NULL)}, &now);
    strftime(written, sizeof written, "%Y-%m-%d %H:%M:%S", &now);

    mt_text_printf(out, "<header class=%s>", state_of(r));
    mt_html_named(out, "<p class=soft>mtrain run in <bdi>", r->folder, "</bdi></p>");
    mt_html_named(out, "<h1><bdi>", name_of(r), "</bdi></h1>");
    mt_text_printf(out, "<p><strong id=state>%s</strong> step %s of %s", state_of(r),
                   step_count(step).text, step_count(r->steps).text);
    if (is_staged(r)) {
        mt_text_printf(out, ", stage %d of %d", r->stage.number, r->stage.count);
        mt_html_named(out, ": <bdi>", r->stage.name, "</bdi>");
    }
    mt_text_printf(out, ", epoch %.1f", begun ? (double)latest->steps / r->steps_per_epoch : 0);
    /* Later stages may be much faster or slower. */
    if (!r->ended && seconds->count && begun && r->stage.number >= r->stage.count)
        mt_text_printf(out, ", about %s to go",
                       mt_duration((double)(r->steps - step) * seconds->recent).text);
    mt_text_printf(out, " <span class=\"soft when\">as of %s UTC</span></p>", written);
    mt_html_bar(out, (double)step / (double)r->steps);
    write_reason(r, out);
    mt_text_printf(out, "</header>\n");
}

/* The caller adds a remark, and ends it. */
static void begin_figure(const char *name, const char *value, mt_text *out)
{
    mt_text_printf(out, "<div><dt>%s<dd class=value>%s<dd class=soft>", name, value);
}

static void write_metric(const mt_stage_history *stage, mt_series_kind kind, mt_text *out)
{
    const mt_series *s = &stage->series[kind];
    if (!s->count) return;
    begin_figure(mt_series_label(kind), mt_html_share(s->last).text, out);
    if (s->highest > s->last)
        mt_text_printf(out, "best %.3f at step %s</div>", s->highest,
                       step_count(stage->first_step + s->highest_step).text);
    else
        mt_text_printf(out, "at step %s</div>", step_count(stage->first_step + s->last_step).text);
}

static void write_figures(const mt_report *r, mt_text *out)
{
    const mt_stage_history *latest = latest_of(r);
    const mt_series *all = latest->series, *f1 = &all[MT_SERIES_F1];
    const mt_series *loss = &all[MT_SERIES_LOSS], *seconds = &all[MT_SERIES_STEP_SECONDS];
    mt_text_printf(out, "<dl id=figures>");
    for (mt_series_kind kind = MT_SERIES_AP; kind <= MT_SERIES_OTHER; kind++)
        if (kind != MT_SERIES_AP75) write_metric(latest, kind, out);
    if (f1->count) {
        begin_figure("Best F1", mt_html_share(f1->last).text, out);
        mt_text_printf(out, "threshold %s</div>", mt_html_number(latest->threshold).text);
    }
    if (loss->count) {
        begin_figure("Loss", mt_html_number(loss->recent).text, out);
        mt_text_printf(out, "over recent steps</div>");
    }
    if (seconds->sum > 0) {
        const double images = (double)seconds->count * r->config->train.batch;
        begin_figure(speed_title(r), mt_html_number(images / seconds->sum).text, out);
        mt_text_printf(out, "%d a step</div>", r->config->train.batch);
        begin_figure(latest->name[0] ? "Time in this stage" : "Time in steps",
                     mt_duration(seconds->sum).text, out);
        mt_text_printf(out, "%.0f%% waiting for data</div>",
                       100 * all[MT_SERIES_DATA_SECONDS].sum / seconds->sum);
    }
    mt_text_printf(out, "</dl>\n");
}

static mt_chart_line line_of(const mt_series *s, mt_chart_point points[MT_SERIES_POINTS])
{
    for (size_t i = 0; i < s->bin_count; i++) {
        const mt_series_bin *bin = &s->bins[i];
        const double count = (double)bin->count;
        points[i] = (mt_chart_point){bin->steps / count, bin->sum / count, bin->low, bin->high};
    }
    return (mt_chart_line){.points = points,
                           .count = s->bin_count,
                           .colour = 1,
                           .figure = mt_html_number(s->count ? s->recent : NAN)};
}

static void write_chart(const mt_stage_history *stage, const char *title, mt_chart_scale scale,
                        const mt_chart_line *lines, size_t count, mt_text *out)
{
    const char *steps = stage->name[0] ? "step of the stage" : "step";
    mt_chart_write(&(mt_chart){title, steps, (double)stage->steps, true, scale, lines, count}, out);
}

static void write_series(const mt_stage_history *stage, const char *title, const mt_series *s,
                         mt_text *out)
{
    mt_chart_point points[MT_SERIES_POINTS];
    const mt_chart_line line = line_of(s, points);
    write_chart(stage, title, MT_SCALE_EITHER, &line, 1, out);
}

static void write_accuracy(const mt_stage_history *stage, const char *title, mt_series_kind first,
                           mt_series_kind last, mt_text *out)
{
    _Static_assert(MT_SERIES_VOC_AP - MT_SERIES_AP < MT_CHART_COLOURS, "each needs a colour");
    mt_chart_point points[MT_CHART_COLOURS][MT_SERIES_POINTS];
    mt_chart_line lines[MT_CHART_COLOURS];
    size_t count = 0;
    for (mt_series_kind kind = first; kind <= last; kind++) {
        const mt_series *s = &stage->series[kind];
        if (!s->count) continue;
        lines[count] = line_of(s, points[count]);
        lines[count].name = mt_series_label(kind);
        lines[count].colour += (int)(kind - first);
        lines[count++].figure = mt_html_share(s->last);
    }
    if (count) write_chart(stage, title, MT_SCALE_UNIT, lines, count, out);
}

static void write_loss_and_accuracy(const mt_stage_history *stage, mt_text *out)
{
    write_series(stage, "Loss", &stage->series[MT_SERIES_LOSS], out);
    write_accuracy(stage, "Average precision", MT_SERIES_AP, MT_SERIES_VOC_AP, out);
    write_accuracy(stage, "WIDER FACE", MT_SERIES_WIDER_AP, MT_SERIES_WIDER_HARD, out);
    write_accuracy(stage, "Average recall", MT_SERIES_AR100, MT_SERIES_AR1000, out);
    write_accuracy(stage, "Accuracy", MT_SERIES_ACCURACY, MT_SERIES_OTHER, out);
}

static void write_rate(const mt_stage_history *stage, mt_text *out)
{
    const mt_series *s = &stage->series[MT_SERIES_RATE];
    mt_chart_point points[MT_SERIES_POINTS];
    mt_chart_line line = line_of(s, points);
    line.figure = mt_html_number(s->last);
    write_chart(stage, "Learning rate", MT_SCALE_LINEAR, &line, 1, out);
}

static void write_training(const mt_stage_history *stage, mt_text *out)
{
    const int merges = stage->series[MT_SERIES_LOSS].merges;
    mt_text_printf(out, "<section id=training><h2>Training");
    if (stage->name[0]) mt_html_named(out, " <bdi class=soft>", stage->name, "</bdi>");
    mt_text_printf(out, "</h2>");
    if (merges)
        mt_text_printf(out, "<p class=soft>Lines are means of %s steps, and bands their range.</p>",
                       mt_html_count(UINT64_C(1) << merges).text);
    mt_text_printf(out, "<div class=\"charts tall\">");
    write_loss_and_accuracy(stage, out);
    mt_text_printf(out, "</div><div class=\"charts terms\">");
    for (int i = 0; stage->term_count > 1 && i < stage->term_count; i++)
        write_series(stage, stage->term_names[i], &stage->terms[i], out);
    mt_text_printf(out, "</div><div class=charts>");
    write_rate(stage, out);
    write_series(stage, "Gradient norm", &stage->series[MT_SERIES_GRADIENT], out);
    mt_text_printf(out, "</div></section>\n");
}

static void write_earlier_stages(const mt_history *h, mt_text *out)
{
    if (!h->latest) return;
    mt_text_printf(out, "<section id=stages><h2>Earlier stages</h2>");
    for (const mt_stage_history *stage = h->stages; stage < h->stages + h->latest; stage++) {
        mt_html_named(out, "<h3><bdi>", stage->name, "</bdi>");
        mt_text_printf(out, " <span class=soft>steps %s to %s, %s</span></h3><div class=charts>",
                       mt_html_count((uint64_t)stage->first_step + 1).text,
                       step_count(stage->first_step + stage->steps).text,
                       mt_duration(stage->series[MT_SERIES_STEP_SECONDS].sum).text);
        write_loss_and_accuracy(stage, out);
        mt_text_printf(out, "</div>");
    }
    mt_text_printf(out, "</section>\n");
}

static void write_speed(const mt_report *r, mt_text *out)
{
    const mt_series *s = &latest_of(r)->series[MT_SERIES_STEP_SECONDS];
    const double batch = r->config->train.batch, instant = 1e-6;
    mt_chart_point points[MT_SERIES_POINTS];
    mt_chart_line line = line_of(s, points);
    for (mt_chart_point *p = points; p < points + line.count; p++)
        *p = (mt_chart_point){p->x, batch / fmax(p->y, instant), batch / fmax(p->high, instant),
                              batch / fmax(p->low, instant)};
    line.figure = mt_html_number(batch / s->recent);
    write_chart(latest_of(r), speed_title(r), MT_SCALE_LINEAR, &line, 1, out);
}

static double speed_of(const mt_report_device *device)
{
    return device->busy_seconds > 0 ? (double)device->images / device->busy_seconds : 0;
}

static void write_devices(const mt_report *r, mt_text *out)
{
    const mt_report_device *first = r->devices, *end = first + r->device_count;
    double fastest = 0;
    bool alike = true;
    for (const mt_report_device *d = first; d < end; d++) {
        fastest = fmax(fastest, speed_of(d));
        alike &= strcmp(d->description, first->description) == 0;
    }
    mt_text_printf(out,
                   "<div><table class=bars id=devices><thead><tr><th>Device"
                   "<th colspan=2>%s a busy second<th>Busy<tbody>\n",
                   r->questions ? "Questions" : "Images");
    for (const mt_report_device *d = first; d < end; d++) {
        mt_html_named(out, "<tr><th>", d->name, "");
        if (!alike) mt_html_named(out, " <span class=soft>", d->description, "</span>");
        mt_text_printf(out, "<td class=wide>");
        mt_html_bar(out, fastest > 0 ? speed_of(d) / fastest : 0);
        mt_text_printf(out, "<td>%s<td>%.0f%%\n", mt_html_number(speed_of(d)).text,
                       100 * d->busy_seconds / r->stepping_seconds);
    }
    mt_text_printf(out, "</table><p class=soft>");
    if (alike) mt_html_named(out, "", first->description, ". ");
    if (r->first_step > latest_of(r)->first_step)
        mt_text_printf(out, "Since the run was resumed after step %s.",
                       step_count(r->first_step).text);
    mt_text_printf(out, "</p></div>");
}

static void write_throughput(const mt_report *r, mt_text *out)
{
    mt_text_printf(out, "<section id=throughput><h2>Throughput</h2><div class=pair>");
    write_speed(r, out);
    if (r->stepping_seconds > 0) write_devices(r, out);
    mt_text_printf(out, "</div></section>\n");
}

static const char *why_no_evaluation(const mt_report *r)
{
    if (r->config->eval.every.unit == MT_SPAN_NEVER)
        return "Nothing is evaluated, as eval.every is never.";
    if (!r->evaluates) return "Nothing is evaluated, as the data has no validation split.";
    if (!r->ended && r->questions) return "Figures will follow the next evaluation.";
    if (!r->ended) return "Figures and pictures will follow the next evaluation.";
    return r->first_step > latest_of(r)->first_step
               ? "There has been no evaluation since the run was resumed."
               : "The run ended with no evaluation to show.";
}

void mt_report_page(const mt_report *r, mt_text *out)
{
    write_head(r, out);
    mt_text_printf(out, "<body><main>");
    write_header(r, out);
    if (r->history->step) {
        write_figures(r, out);
        write_training(latest_of(r), out);
        write_earlier_stages(r->history, out);
    }
    if (!r->evaluation.length)
        mt_text_printf(out, "<section><h2>Validation</h2><p class=soft>%s</p></section>\n",
                       why_no_evaluation(r));
    mt_text_append(out, r->evaluation.data, r->evaluation.length);
    if (r->history->step) write_throughput(r, out);
    mt_text_append(out, r->setup.data, r->setup.length);
    mt_text_printf(out, "</main></body></html>\n");
}
