/* extract.h: write a backbone's features of images to a file, for a model that trains on them.
 * Zero an options struct and set what you need: a zero or NULL field means its default.
 * Ownership: options are borrowed for the call.
 * Threads: the call blocks, and starts and joins threads of its own. Calls share no state. */
#ifndef MTRAIN_EXTRACT_H
#define MTRAIN_EXTRACT_H

#include "mtrain/mtrain.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    /* Needs either `weights` with a backbone, or `features`, which are then converted. It has no
     * ranks. */
    mt_job job;
    const char *const *images; /* files, folders or patterns, ended by NULL; or else job.data's */
    const char *split;         /* of job.data; by default both that a run would use */
    /* The file appears when it is whole. Until then it is "<out>.partial", from which the same
     * call goes on. */
    const char *out;
    const char *type;      /* overrides extract.type */
    bool pooled, compress; /* set extract.pooled and extract.compress */
    bool overwrite;        /* start anew, and replace a feature file that is there */
    bool resume;           /* a finished file of these images and settings is no error */
} mt_extract_options;

typedef struct {
    size_t images, skipped; /* in the whole file, and left out as unreadable */
    size_t resumed, done;   /* of those in the file: by earlier calls, and by now */
    int height, width, channels;
    uint64_t bytes;
} mt_extract_summary;

/* After a failure too, the summary says how far the file has got. */
mt_status mt_extract(const mt_extract_options *options, mt_extract_summary *summary, mt_error *err);

#ifdef __cplusplus
}
#endif

#endif
