/* analyse TRUTH RESULTS CAP: prints the analysis of a results file as JSON. */
#include "data/dataset.h"
#include "eval/measure.h"
#include "eval/results.h"

#include <stdio.h>
#include <stdlib.h>

static void print_hits(size_t index, mt_hits hits)
{
    printf("%s{\"hits\": [%zu, %zu, %zu]", index ? "," : "", hits.found, hits.wrong, hits.missed);
}

static void print(const mt_store *truth, const mt_analysis *a)
{
    printf("{\"classes\": [");
    for (size_t c = 0; c < truth->class_count; c++) {
        print_hits(c, a->classes[c].hits);
        for (int i = 0; i < MT_RECALL_POINTS; i++)
            printf("%s%.9g", i ? "," : ", \"curve\": [", (double)a->classes[c].curve[i]);
        printf("]}");
    }
    printf("], \"images\": [");
    for (size_t i = 0; i < truth->image_count; i++) {
        print_hits(i, a->images[i].hits);
        printf(", \"quality\": %.17g}", mt_image_quality(a->images[i].hits));
    }
    printf("], \"confusions\": [");
    for (size_t i = 0; i < a->confusion_count; i++)
        printf("%s[%u, %u, %zu]", i ? "," : "", a->confusions[i].truth, a->confusions[i].predicted,
               a->confusions[i].count);
    printf("]}\n");
}

int main(int argc, char **argv)
{
    if (argc != 4) return 2;
    mt_error err;
    mt_store *truth = NULL;
    mt_results_file file = {0};
    mt_metrics metrics = {0};
    mt_analysis analysis = {0};
    const mt_measure_options options = {.measures = MT_MEASURE_BOXES,
                                        .coco = {.max_detections = (int)strtol(argv[3], NULL, 10),
                                                 .threads = 2,
                                                 .analysis = &analysis}};
    mt_status status = mt_dataset_read_truth(argv[1], "", NULL, &truth, &err);
    if (status == MT_OK)
        status = mt_results_read(argv[2], truth, options.measures, NULL, &file, &err);
    if (status == MT_OK)
        status = mt_measure_results(truth, &file.results, &options, &metrics, &err);
    if (status == MT_OK)
        print(truth, &analysis);
    else
        fprintf(stderr, "%s\n", err.message);
    mt_analysis_free(&analysis);
    mt_metrics_free(&metrics);
    mt_results_file_free(&file);
    mt_store_free(truth);
    return status != MT_OK;
}
