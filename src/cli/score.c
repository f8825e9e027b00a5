#include "cli/command.h"
#include "cli/report.h"

#include <string.h>

static const cli_option options[] = {
    {"--truth", "PATH", CLI_REQUIRED_LIST, CLI_FIELD(data),
     .help = "a data set's folder or file; repeat to join several"},
    {"--results", "FILE", CLI_REQUIRED_TEXT, CLI_FIELD(results),
     .help = "COCO or VQA results, a WIDER submission, or proposals"},
    {"--split", "NAME", CLI_TEXT, CLI_FIELD(split),
     .help = "its split (default: val, else test, else all)"},
    {"--metric", "NAME", CLI_TEXT, CLI_FIELD(metric),
     .help = "bbox (default), segm, voc, voc07, wider, recall or vqa"},
    {"--iou", "X", CLI_FRACTION, CLI_FIELD(iou),
     .help = "what a VOC match must exceed (default: 0.5)"},
    {"--max-detections", "N", CLI_COUNT, CLI_FIELD(max_detections),
     .help = "how many count per image and class (default: 100)", .most = 1000000},
    {"--set", "KEY=VALUE", CLI_TEXT_LIST, CLI_FIELD(overrides),
     .help = "choose what is held out, as data.split_seed=1"},
    {0},
};

static mt_status find_measure(const char *name, mt_measure *measure, mt_error *err)
{
    static const struct {
        const char *name;
        mt_measure measure;
    } known[] = {{"bbox", MT_MEASURE_BOXES},  {"segm", MT_MEASURE_MASKS},
                 {"voc", MT_MEASURE_VOC},     {"voc07", MT_MEASURE_VOC07},
                 {"wider", MT_MEASURE_WIDER}, {"recall", MT_MEASURE_RECALL},
                 {"vqa", MT_MEASURE_ANSWERS}};
    for (size_t i = 0; i < MT_COUNT(known); i++) {
        *measure = known[i].measure;
        if (!name || strcmp(name, known[i].name) == 0) return MT_OK;
    }
    return mt_fail(err, MT_ERR_INPUT,
                   "--metric must be bbox, segm, voc, voc07, wider, recall or vqa, not '%s'", name);
}

static mt_status check_flags(const cli_arguments *arguments, mt_measure measure, mt_error *err)
{
    const cli_fraction iou = arguments->iou;
    if (iou.given && !(measure & (MT_MEASURE_VOC | MT_MEASURE_VOC07)))
        return mt_fail(err, MT_ERR_INPUT, "--iou is for --metric voc and voc07");
    if (iou.given && !(iou.value > 0 && iou.value < 1))
        return mt_fail(err, MT_ERR_INPUT, "--iou must be above 0 and below 1");
    if (arguments->max_detections && !(measure & (MT_MEASURE_BOXES | MT_MEASURE_MASKS)))
        return mt_fail(err, MT_ERR_INPUT, "--max-detections is for --metric bbox and segm");
    return MT_OK;
}

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    mt_measure measure;
    MT_TRY(find_measure(arguments->metric, &measure, err));
    MT_TRY(check_flags(arguments, measure, err));
    const mt_score_options score = {
        .truth = arguments->data.items[0],
        .more_truth = arguments->data.items + 1,
        .overrides = arguments->overrides.items,
        .split = arguments->split,
        .results = arguments->results,
        .max_detections = arguments->max_detections,
        .log = cli_log(session),
        .measure = measure,
        .voc_iou = arguments->iou.value,
    };
    mt_metrics metrics;
    MT_TRY(mt_score(&score, &metrics, err));
    cli_report_metrics(&metrics, arguments->json, &session->output);
    mt_metrics_free(&metrics);
    return MT_OK;
}

const cli_command cli_score_command = {
    .name = "score",
    .summary = "Measure the boxes, masks, proposals or answers of a results file",
    .usage = "score --truth PATH --results FILE [OPTION]...",
    .example = "score --truth instances_val2017.json --results detections.json",
    .options = (const cli_option *const[]){options, cli_output_options, NULL},
    .run = run,
};
