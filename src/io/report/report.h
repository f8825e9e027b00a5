/* report.h: a run as one HTML page that needs no other file, no network and no script.
 * Its size does not grow with the steps, the images or the classes.
 * Ownership: inputs are borrowed for the call. All is appended to the caller's text; check that
 *   with mt_text_check.
 * Threads: no shared state. */
#ifndef MT_IO_REPORT_REPORT_H
#define MT_IO_REPORT_REPORT_H

#include "base/config.h"
#include "data/corpus.h"
#include "eval/analysis.h"
#include "io/report/history.h"
#include "mtrain/metrics.h"

typedef struct {
    int64_t step;
    const mt_store *store; /* NULL for answers */
    mt_metrics metrics;    /* the names of its classes are not used */
    /* Without MT_MEASURE_BOXES, its findings are the proposals closest to the objects, with their
     * IoU for a score. */
    mt_analysis analysis;
    const char *const *masks; /* by a finding's index, as in mt_results; or NULL */
} mt_report_evaluation;

/* An object's closest proposal is sought among this many. */
enum { MT_CLOSEST_AMONG = 100 };

static inline bool mt_report_of_proposals(const mt_report_evaluation *evaluation)
{
    return !(evaluation->metrics.measured & MT_MEASURE_BOXES);
}

typedef struct {
    const char *name, *description;
    int64_t images;
    double busy_seconds;
} mt_report_device;

/* The stage that a run is in. */
typedef struct {
    const char *name;
    int number, count; /* from 1; a run without stages has a count of 0 or 1 */
} mt_report_stage;

typedef struct {
    const char *folder;
    mt_report_stage stage;
    const mt_config *config; /* the stage's */
    int64_t steps;           /* planned for the whole run */
    double steps_per_epoch;
    bool evaluates;
    bool questions; /* are the samples, not images */
    const mt_history *history;

    bool ended;
    mt_error ending;
    int refresh_seconds; /* until it has ended */

    /* These cover the steps after `first_step`. */
    const mt_report_device *devices;
    int device_count;
    int64_t first_step;
    double stepping_seconds;

    /* The parts that seldom change, as the functions below write them. Either may be empty. */
    mt_text evaluation, setup;
} mt_report;

void mt_report_page(const mt_report *report, mt_text *out);

/* The parts of an evaluation: the first is for proposals, and the next two for detections. */
void mt_report_recall(const mt_report_evaluation *evaluation, mt_text *out);
void mt_report_classes(const mt_report_evaluation *evaluation, mt_text *out);
void mt_report_confusions(const mt_report_evaluation *evaluation, mt_text *out);
/* Reads the image files, and passes over any that it cannot. */
void mt_report_pictures(const mt_report_evaluation *evaluation, mt_text *out);
/* In place of them all. */
void mt_report_answers(const mt_report_evaluation *evaluation, mt_text *out);

/* The data and the config. `val` may be none. */
void mt_report_setup(const mt_config *config, const mt_corpus *train, const mt_corpus *val,
                     mt_text *out);

/* style.c, for page.c. */
void mt_report_style(mt_text *out);

#endif
