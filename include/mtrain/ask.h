/* ask.h: ask a trained VQA model questions about images.
 * Zero the options and set what you need: a zero or NULL field means its default.
 * Ownership: options are borrowed for the call. Free the replies with mt_replies_free, also after a
 *   failure.
 * Threads: the call blocks, and starts and joins threads of its own. Calls share no state. */
#ifndef MTRAIN_ASK_H
#define MTRAIN_ASK_H

#include "mtrain/mtrain.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { MT_REPLY_ANSWERS = 5 };

typedef struct {
    mt_job job; /* needs `weights`; has no data and no ranks */
    /* Files, folders and patterns, ended by NULL. With the job's `features`, also the names or ids
     * of images that are in those. With none, a model of the built-in set gets a few of its own. */
    const char *const *images;
    const char *const *questions; /* ended by NULL; each is asked of each image */
} mt_ask_options;

typedef struct {
    char *image;     /* as it was named */
    size_t question; /* its place in the options */
    int answer_count;
    struct {
        char *text;
        double probability;
    } answers[MT_REPLY_ANSWERS]; /* the likeliest first */
} mt_reply;

typedef struct {
    mt_reply *items; /* image by image */
    size_t count;
} mt_replies;

/* What `mtrain predict --question` does. Images that cannot be read give MT_ERR_INPUT and a request
 * to stop gives MT_STOPPED, both with the replies about the other images, or about those done. */
mt_status mt_ask(const mt_ask_options *options, mt_replies *replies, mt_error *err);
void mt_replies_free(mt_replies *replies);

#ifdef __cplusplus
}
#endif

#endif
