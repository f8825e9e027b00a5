/* wider_truth.h: WIDER FACE's official wider_easy_val.mat, wider_medium_val.mat and
 * wider_hard_val.mat. All three list the same faces, and each says which of them count.
 * Ownership: free each result also after a failure.
 * Threads: no shared state. */
#ifndef MT_IO_WIDER_TRUTH_H
#define MT_IO_WIDER_TRUTH_H

#include "base/config.h"
#include "base/stop.h"
#include "eval/wider_eval.h"

/* The faces of the store's images, from eval.wider_truth or else from near data.path. Without that
 * key, `truth` stays empty unless files are found that list every one of the images. */
mt_status mt_wider_truth_read(const mt_config *config, const mt_store *store, const mt_log *log,
                              mt_stop stop, mt_wider_truth *truth, mt_error *err);

/* Whether `path` is one of the files, or a folder that has them and no list of labels. */
bool mt_is_wider_truth(const char *path);
/* The images and faces that they list, as a store whose images have no size. */
mt_status mt_wider_truth_as_store(const char *path, mt_store **store, mt_error *err);

#endif
