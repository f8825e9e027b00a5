/* data.h: look a data set over, or write it as COCO JSON.
 * Zero an options struct and set what you need: a zero or NULL field means its default.
 * Ownership: options are borrowed for the call. After MT_OK, free a result with
 *   mt_check_result_free.
 * Threads: each call blocks, and starts and joins threads of its own. Calls share no state. */
#ifndef MTRAIN_DATA_H
#define MTRAIN_DATA_H

#include "mtrain/mtrain.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { MT_PROBLEM_EXAMPLES = 5 };

/* All that is wrong in one way. */
typedef struct {
    const char *kind;        /* such as "missing_image" */
    const char *description; /* what they are, and what happens to them or what to change */
    bool stops_training;
    size_t count, example_count;
    char *examples[MT_PROBLEM_EXAMPLES]; /* the first few: file, place and cause */
} mt_problem;

/* What a run would do with a split. */
typedef enum { MT_FOR_NOTHING, MT_FOR_TRAINING, MT_FOR_VALIDATION } mt_split_use;

typedef struct {
    char *name;
    mt_split_use use;
    bool held_out; /* all or part of it is cut from a training split */
    size_t images, objects;
    size_t background_images; /* those with no object */

    /* Of VQA data. A question is answerable if the model would have its main answer. */
    size_t questions, answerable;
    bool annotated;
} mt_split_summary;

typedef struct {
    int64_t id;
    char *name;
    size_t *objects; /* one count for each split */
} mt_class_summary;

typedef struct {
    char name[48]; /* such as "gpu 0" */
    size_t model_bytes, activation_bytes, free_bytes;
} mt_device_memory;

typedef struct {
    bool can_train; /* no problem stops training */
    size_t split_count, class_count, problem_count, device_count;
    mt_split_summary *splits;
    mt_class_summary *classes;
    mt_problem *problems;      /* first those that stop training */
    mt_device_memory *devices; /* none without a config, or if there is nothing to plan for */
    int samples;               /* pictures written */

    bool has_questions;    /* the data is VQA's, and has no objects or classes */
    size_t words, answers; /* in the vocabulary that training would make */
    char *features;        /* their count, shape and size; NULL if none were opened */
} mt_check_result;

typedef struct {
    mt_job job;      /* needs data; with `config`, memory is planned for its devices. No ranks */
    const char *out; /* if set, training samples are drawn in this folder */
} mt_check_options;

/* Reads every label and decodes every image, or for questions reads its features. It downloads
 * nothing, and writes only in `out`.
 * What is wrong with the data is a result; it fails if there is no data set to look at. */
mt_status mt_check_data(const mt_check_options *options, mt_check_result *result, mt_error *err);
void mt_check_result_free(mt_check_result *result);

typedef struct {
    mt_job job;        /* needs data; its config counts for what is held out. No devices or ranks */
    const char *split; /* by default all */
    const char *out;   /* the file to write */
    bool boxes_only;   /* masks are neither read nor written */
} mt_convert_options;

/* Opens only the images whose size the labels do not give. */
mt_status mt_convert(const mt_convert_options *options, mt_error *err);

#ifdef __cplusplus
}
#endif

#endif
