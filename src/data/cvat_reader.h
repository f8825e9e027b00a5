/* cvat_reader.h: reads CVAT's own XML, for images or for a video.
 * Threads: no shared state. */
#ifndef MT_DATA_CVAT_READER_H
#define MT_DATA_CVAT_READER_H

#include "data/names.h"
#include "data/store_builder.h"

/* Adds the subsets that the file's images name. `*is_cvat` goes by the root element alone, and
 * damage is left for mt_cvat_parse to report. */
mt_status mt_cvat_survey(const char *path, mt_stop stop, bool *is_cvat, mt_names *subsets,
                         mt_error *err);
/* Adds one subset, or with NULL everything, to the builder, which has `problems`. */
mt_status mt_cvat_parse(const char *path, const char *subset, mt_builder *builder, mt_error *err);

#endif
