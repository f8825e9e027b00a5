#include "eval/analysis.h"

#include "base/activity.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

static double share(size_t part, size_t whole)
{
    return whole ? (double)part / (double)whole : 0;
}

double mt_precision_of(mt_hits hits)
{
    return share(hits.found, hits.found + hits.wrong);
}

double mt_recall_of(mt_hits hits)
{
    return share(hits.found, hits.found + hits.missed);
}

double mt_f1_of(mt_hits hits)
{
    return share(2 * hits.found, 2 * hits.found + hits.wrong + hits.missed);
}

double mt_image_quality(mt_hits hits)
{
    return hits.wrong || hits.missed ? mt_f1_of(hits) : 1;
}

/* A right detection's score, and how many wrong ones lie between it and the one before. F1 peaks
 * only at such scores, so the far more numerous wrong detections need no sorting. */
typedef struct {
    double score;
    size_t wrong;
} score_level;

static int by_falling_level(const void *left, const void *right)
{
    const score_level *a = left, *b = right;
    return (a->score < b->score) - (a->score > b->score);
}

static size_t levels_above(const score_level *levels, size_t count, double score)
{
    size_t low = 0;
    while (low < count) {
        const size_t middle = low + (count - low) / 2;
        if (levels[middle].score > score)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

static double threshold_below(const mt_matches *m, double lowest_kept)
{
    double next = -INFINITY;
    for (size_t i = 0; i < m->count; i++)
        if (m->of_detections[i] != MT_MATCH_IGNORED && m->detections[i].score < lowest_kept)
            next = fmax(next, m->detections[i].score);
    if (isinf(next)) next = fmin(lowest_kept, 0);
    const double halfway = lowest_kept / 2 + next / 2;
    return halfway > next ? halfway : lowest_kept;
}

mt_status mt_best_operating_point(const mt_matches *m, mt_operating_point *point, mt_error *err)
{
    mt_hits hits = {0};
    for (size_t i = 0; i < m->truth->object_count; i++)
        hits.missed += m->of_objects[i].match != MT_MATCH_IGNORED;
    score_level *levels = mt_alloc(hits.missed + 1, sizeof *levels, err);
    if (!levels) return MT_ERR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < m->count; i++)
        if (m->of_detections[i] == MT_MATCH_MADE) levels[count++].score = m->detections[i].score;
    qsort(levels, count, sizeof *levels, by_falling_level);
    for (size_t i = 0; i < m->count; i++)
        if (m->of_detections[i] == MT_MATCH_NONE)
            levels[levels_above(levels, count, m->detections[i].score)].wrong++;

    /* Among equal scores F1 rises to the last, as the first has all their wrong detections. */
    *point = (mt_operating_point){NAN, hits};
    for (const score_level *level = levels; level < levels + count; level++) {
        hits = (mt_hits){hits.found + 1, hits.wrong + level->wrong, hits.missed - 1};
        if (mt_f1_of(hits) > mt_f1_of(point->hits))
            *point = (mt_operating_point){level->score, hits};
    }
    free(levels);
    if (point->hits.found) point->threshold = threshold_below(m, point->threshold);
    return MT_OK;
}

static int by_image_then_falling_score(const void *left, const void *right)
{
    const mt_detection *a = *(const mt_detection *const *)left;
    const mt_detection *b = *(const mt_detection *const *)right;
    if (a->image != b->image) return a->image < b->image ? -1 : 1;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return (a > b) - (a < b);
}

static void count_finding(mt_hits *hits, bool right)
{
    hits->found += right;
    hits->wrong += !right;
}

static mt_status list_findings(const mt_matches *m, mt_analysis *a, mt_error *err)
{
    const mt_detection **kept =
        mt_alloc(a->point.hits.found + a->point.hits.wrong, sizeof(const mt_detection *), err);
    if (!kept) return MT_ERR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < m->count; i++)
        if (m->of_detections[i] != MT_MATCH_IGNORED && m->detections[i].score >= a->point.threshold)
            kept[count++] = &m->detections[i];
    qsort(kept, count, sizeof(const mt_detection *), by_image_then_falling_score);
    for (size_t i = count; i-- > 0;) {
        const bool right = m->of_detections[kept[i] - m->detections] == MT_MATCH_MADE;
        a->findings[i] = (mt_finding){*kept[i], right, (uint32_t)(kept[i] - m->detections)};
        a->images[kept[i]->image].first_finding = i;
        count_finding(&a->images[kept[i]->image].hits, right);
        count_finding(&a->classes[kept[i]->class_index].hits, right);
    }
    free(kept);
    return MT_OK;
}

/* Lists the image's missed objects in `missed`. */
static void judge_objects(const mt_matches *m, size_t image, mt_analysis *a, uint32_t *missed)
{
    const mt_image_record *record = &m->truth->images[image];
    for (uint32_t i = record->first_object; i < record->first_object + record->object_count; i++) {
        const mt_object_match *best = &m->of_objects[i];
        const bool too_faint = best->match == MT_MATCH_MADE &&
                               m->detections[best->detection].score < a->point.threshold;
        a->objects[i] = too_faint ? MT_MATCH_NONE : best->match;
        if (a->objects[i] != MT_MATCH_NONE) continue;
        missed[a->images[image].hits.missed++] = i;
        a->classes[m->truth->objects[i].class_index].hits.missed++;
    }
}

/* Gives the class of the object that the box is taken for, or the background. */
static uint32_t take_missed(const mt_store *truth, const double box[4], uint32_t *missed,
                            size_t count)
{
    uint32_t *best = NULL;
    double best_iou = 0.5;
    for (uint32_t *object = missed; object < missed + count; object++) {
        const double iou = *object == UINT32_MAX ? 0 : mt_object_iou(box, &truth->objects[*object]);
        if (!(iou >= best_iou)) continue;
        best = object;
        best_iou = iou;
    }
    if (!best) return (uint32_t)truth->class_count;
    const uint32_t class_index = (uint32_t)truth->objects[*best].class_index;
    *best = UINT32_MAX;
    return class_index;
}

static void add_confusions(const mt_store *truth, size_t image, uint32_t *missed, mt_analysis *a)
{
    const mt_hits hits = a->images[image].hits;
    const mt_finding *first = a->findings + a->images[image].first_finding;
    for (const mt_finding *f = first; f < first + hits.found + hits.wrong; f++) {
        const mt_detection *d = &f->detection;
        a->confusions[a->confusion_count++] = (mt_confusion){
            f->right ? d->class_index : take_missed(truth, d->box, missed, hits.missed),
            d->class_index, 1};
    }
    for (size_t i = 0; i < hits.missed; i++)
        if (missed[i] != UINT32_MAX)
            a->confusions[a->confusion_count++] = (mt_confusion){
                (uint32_t)truth->objects[missed[i]].class_index, (uint32_t)truth->class_count, 1};
}

static int by_cell(const void *left, const void *right)
{
    const mt_confusion *a = left, *b = right;
    if (a->truth != b->truth) return a->truth < b->truth ? -1 : 1;
    return (a->predicted > b->predicted) - (a->predicted < b->predicted);
}

static void merge_confusions(mt_analysis *a)
{
    mt_confusion *cells = a->confusions;
    qsort(cells, a->confusion_count, sizeof *cells, by_cell);
    size_t count = 0;
    for (size_t i = 0; i < a->confusion_count; i++)
        if (count && by_cell(&cells[count - 1], &cells[i]) == 0)
            cells[count - 1].count++;
        else
            cells[count++] = cells[i];
    a->confusion_count = count;
}

mt_status mt_analyse(const mt_matches *m, mt_operating_point point, mt_analysis *a, mt_error *err)
{
    const mt_store *truth = m->truth;
    const size_t findings = point.hits.found + point.hits.wrong;
    *a = (mt_analysis){.point = point};
    if (!(a->classes = mt_alloc(truth->class_count, sizeof *a->classes, err)) ||
        !(a->images = mt_alloc(truth->image_count, sizeof *a->images, err)) ||
        !(a->objects = mt_alloc(truth->object_count, sizeof *a->objects, err)) ||
        !(a->findings = mt_alloc(findings, sizeof *a->findings, err)) ||
        !(a->confusions = mt_alloc(findings + point.hits.missed, sizeof *a->confusions, err)))
        return MT_ERR_MEMORY;
    MT_TRY(list_findings(m, a, err));

    uint32_t *missed = mt_alloc(point.hits.missed, sizeof *missed, err);
    if (!missed) return MT_ERR_MEMORY;
    for (size_t image = 0; image < truth->image_count; image++) {
        mt_activity_advance();
        judge_objects(m, image, a, missed);
        add_confusions(truth, image, missed, a);
    }
    free(missed);
    merge_confusions(a);
    return MT_OK;
}

void mt_analysis_free(mt_analysis *analysis)
{
    free(analysis->classes);
    free(analysis->images);
    free(analysis->objects);
    free(analysis->findings);
    free(analysis->confusions);
    *analysis = (mt_analysis){0};
}
