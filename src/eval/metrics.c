#include "eval/metrics.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void mt_metrics_begin(mt_metrics *metrics, size_t images)
{
    *metrics = (mt_metrics){.images = images,
                            .threshold = NAN,
                            .f1 = -1,
                            .precision = -1,
                            .recall = -1,
                            .voc_ap = -1,
                            .voc_iou = -1,
                            .accuracy = -1};
    for (int type = 0; type < MT_ANSWER_TYPES; type++)
        metrics->answer_type_accuracy[type] = -1;
    for (int stat = 0; stat < MT_STAT_COUNT; stat++)
        metrics->stats[stat] = metrics->mask_stats[stat] = -1;
    for (int level = 0; level < MT_WIDER_LEVELS; level++)
        metrics->wider_ap[level] = -1;
    for (int i = 0; i < MT_PROPOSAL_LIMITS; i++)
        metrics->proposal_recall[i] =
            (mt_proposal_recall){mt_proposal_limit(i), -1, -1, -1, -1, -1};
}

mt_status mt_metrics_add_classes(mt_metrics *metrics, const mt_store *truth, mt_error *err)
{
    if (metrics->classes) return MT_OK;
    metrics->classes = mt_alloc(truth->class_count, sizeof *metrics->classes, err);
    if (!metrics->classes) return MT_ERR_MEMORY;
    metrics->class_count = truth->class_count;
    for (size_t i = 0; i < truth->class_count; i++) {
        mt_class_metrics *c = &metrics->classes[i];
        c->id = truth->classes[i].id;
        c->ap = c->ap50 = c->ap75 = c->ar = c->voc_ap = -1;
        c->mask_ap = c->mask_ap50 = c->mask_ap75 = c->mask_ar = -1;
        if (!(c->name = mt_strdup(truth->classes[i].name, err))) return MT_ERR_MEMORY;
    }
    for (size_t i = 0; i < truth->object_count; i++)
        metrics->classes[truth->objects[i].class_index].objects += !truth->objects[i].crowd;
    return MT_OK;
}

size_t mt_metrics_figures(const mt_metrics *m, mt_figure figures[MT_MAX_FIGURES])
{
    const double *wider = m->wider_ap, *by_type = m->answer_type_accuracy;
    const bool official =
        fmax(fmax(wider[MT_WIDER_EASY], wider[MT_WIDER_MEDIUM]), wider[MT_WIDER_HARD]) >= 0;
    const mt_measure levels = official ? MT_MEASURE_WIDER : 0;
    const struct {
        mt_measure measure;
        mt_figure figure;
    } all[] = {{MT_MEASURE_BOXES, {"ap", "AP", m->stats[MT_STAT_AP]}},
               {MT_MEASURE_BOXES, {"ap50", "AP50", m->stats[MT_STAT_AP50]}},
               {MT_MEASURE_BOXES, {"ap75", "AP75", m->stats[MT_STAT_AP75]}},
               {MT_MEASURE_BOXES, {"ar", "AR", m->stats[MT_STAT_AR]}},
               {MT_MEASURE_MASKS, {"mask_ap", "mask AP", m->mask_stats[MT_STAT_AP]}},
               {MT_MEASURE_MASKS, {"mask_ap50", "mask AP50", m->mask_stats[MT_STAT_AP50]}},
               {MT_MEASURE_MASKS, {"mask_ap75", "mask AP75", m->mask_stats[MT_STAT_AP75]}},
               {MT_MEASURE_MASKS, {"mask_ar", "mask AR", m->mask_stats[MT_STAT_AR]}},
               {MT_MEASURE_VOC, {"voc_ap", "VOC AP", m->voc_ap}},
               {MT_MEASURE_VOC07, {"voc_ap", "VOC07 AP", m->voc_ap}},
               {MT_MEASURE_WIDER, {"wider_ap", "WIDER AP", m->wider_ap[MT_WIDER_ALL]}},
               {levels, {"wider_easy", "easy", m->wider_ap[MT_WIDER_EASY]}},
               {levels, {"wider_medium", "medium", m->wider_ap[MT_WIDER_MEDIUM]}},
               {levels, {"wider_hard", "hard", m->wider_ap[MT_WIDER_HARD]}},
               {MT_MEASURE_RECALL, {"ar100", "AR@100", m->proposal_recall[MT_PROPOSALS_100].ar}},
               {MT_MEASURE_RECALL, {"ar1000", "AR@1000", m->proposal_recall[MT_PROPOSALS_1000].ar}},
               {MT_MEASURE_ANSWERS, {"accuracy", "accuracy", m->accuracy}},
               {MT_MEASURE_ANSWERS, {"accuracy_yes_no", "yes/no", by_type[MT_ANSWER_YES_NO]}},
               {MT_MEASURE_ANSWERS, {"accuracy_number", "number", by_type[MT_ANSWER_NUMBER]}},
               {MT_MEASURE_ANSWERS, {"accuracy_other", "other", by_type[MT_ANSWER_OTHER]}}};
    size_t count = 0;
    for (size_t i = 0; i < MT_COUNT(all); i++)
        if (m->measured & all[i].measure) figures[count++] = all[i].figure;
    return count;
}

double mt_metrics_figure(const mt_metrics *metrics, const char *key)
{
    mt_figure figures[MT_MAX_FIGURES];
    const size_t count = mt_metrics_figures(metrics, figures);
    for (size_t i = 0; i < count; i++)
        if (strcmp(figures[i].key, key) == 0) return figures[i].value;
    return -1;
}

void mt_metrics_free(mt_metrics *metrics)
{
    if (!metrics) return;
    for (size_t c = 0; c < metrics->class_count; c++)
        free(metrics->classes[c].name);
    free(metrics->classes);
    for (size_t i = 0; i < metrics->question_type_count; i++)
        free(metrics->question_types[i].name);
    free(metrics->question_types);
    *metrics = (mt_metrics){0};
}
