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

#ifdef __cplusplus
}
#endif

#endif
