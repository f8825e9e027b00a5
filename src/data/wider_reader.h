/* wider_reader.h: reads one of WIDER FACE's lists: an image, its count of faces, then a row each.
 * Threads: no shared state. */
#ifndef MT_DATA_WIDER_READER_H
#define MT_DATA_WIDER_READER_H

#include "data/store_builder.h"

/* Adds images and objects to the builder, which has `problems`. With `numeric_labels`, a number
 * after a box may be its label. */
mt_status mt_wider_parse(const char *path, bool numeric_labels, mt_builder *builder, mt_error *err);

#endif
