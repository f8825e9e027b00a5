/* wider_submission.h: detections as WIDER FACE takes them: a file EVENT/IMAGE.txt for each image,
 * with its name, the number of faces, and a line "x y width height score" for each.
 * Threads: no shared state. */
#ifndef MT_IO_WIDER_SUBMISSION_H
#define MT_IO_WIDER_SUBMISSION_H

#include "base/stop.h"
#include "eval/results.h"

enum { MT_MAX_SUBMISSION_FILE_BYTES = 100000000 };

/* All get the truth's first class. A file of an image that `truth` lacks is an input error; images
 * without a file get a warning. Free `file` also after a failure. */
mt_status mt_wider_submission_read(const char *folder, const mt_store *truth, const mt_log *log,
                                   mt_results_file *file, mt_error *err);

/* Makes the folder, and fails as writing to it would. */
mt_status mt_wider_submission_prepare(const char *folder, const mt_store *truth, mt_error *err);
/* `results` go by image. Numbers read back exactly. */
mt_status mt_wider_submission_write(const char *folder, const mt_store *truth,
                                    const mt_results *results, mt_stop stop, mt_error *err);

#endif
