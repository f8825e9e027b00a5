/* history.h: the lines of metrics.jsonl in a fixed space, however long the run.
 * Ownership: plain data, empty when zeroed. Threads: one at a time. */
#ifndef MT_IO_REPORT_HISTORY_H
#define MT_IO_REPORT_HISTORY_H

#include "graph/graph.h"
#include "io/metrics_reader.h"

enum { MT_SERIES_POINTS = 256 };

/* Sums over a run of values. */
typedef struct {
    double steps, sum, low, high;
    uint64_t count;
} mt_series_bin;

/* When the bins are full, each two become one. Values that are not finite are left out. */
typedef struct {
    mt_series_bin bins[MT_SERIES_POINTS];
    size_t bin_count;
    int merges;
    uint64_t count;
    double sum, last, recent, highest; /* `recent` is smoothed over some ten values */
    int64_t last_step, highest_step;
} mt_series;

typedef enum {
    MT_SERIES_LOSS,
    MT_SERIES_RATE,
    MT_SERIES_GRADIENT,
    MT_SERIES_STEP_SECONDS,
    MT_SERIES_DATA_SECONDS,
    MT_SERIES_AP,
    MT_SERIES_AP50,
    MT_SERIES_AP75,
    MT_SERIES_MASK_AP,
    MT_SERIES_MASK_AP50,
    MT_SERIES_VOC_AP,
    MT_SERIES_WIDER_AP,
    MT_SERIES_WIDER_EASY,
    MT_SERIES_WIDER_MEDIUM,
    MT_SERIES_WIDER_HARD,
    MT_SERIES_AR100,
    MT_SERIES_AR1000,
    MT_SERIES_ACCURACY,
    MT_SERIES_YES_NO,
    MT_SERIES_NUMBER,
    MT_SERIES_OTHER,
    MT_SERIES_F1,
    MT_SERIES_COUNT
} mt_series_kind;

/* As the page calls it. */
const char *mt_series_label(mt_series_kind kind);

/* The lines of one stage, or of a run that has none. Its series count the stage's own steps. */
typedef struct {
    char name[sizeof(((mt_metrics_line *)0)->stage)];
    int64_t first_step, steps; /* done before it, and in it */
    double threshold;          /* of the latest evaluation */
    int term_count;
    char term_names[MT_MAX_LOSSES][sizeof(((mt_metrics_field *)0)->name)];
    mt_series series[MT_SERIES_COUNT], terms[MT_MAX_LOSSES];
} mt_stage_history;

enum { MT_HISTORY_STAGES = 16 };

/* Too large for a stack. Room for a stage is not touched before it begins. */
typedef struct {
    uint64_t taken; /* bytes of the file */
    int64_t step;
    uint64_t skipped_steps;
    int latest; /* among the stages */
    mt_stage_history stages[MT_HISTORY_STAGES];
} mt_history;

/* Adds what the file has gained. After a failure, the next call makes up for it. */
mt_status mt_history_update(mt_history *history, const char *metrics, mt_error *err);

#endif
