/* source.h: one of the data sets that a config names: its splits, with those that are cut from a
 * file or held out, and their labels. No image is opened, and no file read twice for two shares.
 * Ownership: set the first four fields, which are borrowed; call mt_source_close in every case.
 *   A choice points into its source. The caller frees the stores that it gets.
 * Threads: one thread per source. */
#ifndef MT_DATA_SOURCE_H
#define MT_DATA_SOURCE_H

#include "data/layout.h"

/* The names of a training split's two shares. */
#define MT_HELD_OUT_SPLIT "held-out"
#define MT_REST_SPLIT "rest"

typedef struct {
    mt_store *store;
    bool failed; /* only while problems are collected */
} mt_loaded_split;

typedef struct {
    const char *path;
    const mt_data_config *data;
    mt_problems *problems;
    mt_stop stop;

    mt_layout found;
    mt_loaded_split *loaded; /* one for each of those */
    mt_layout recorded;      /* if the only one found gives each image a split: these */
    const mt_split *cut;     /* the split that `held` is about, once it has been cut */
    bool *held;
    size_t held_count, rest_count;
} mt_source;

typedef enum { MT_SHARE_WHOLE, MT_SHARE_REST, MT_SHARE_HELD_OUT } mt_share;

typedef struct {
    const mt_split *split; /* NULL for an absent MT_SPLIT_VAL */
    mt_share share;
} mt_choice;

mt_status mt_source_open(mt_source *source, mt_error *err);
void mt_source_close(mt_source *source);

/* The splits that the files name. */
const mt_layout *mt_source_layout(const mt_source *source);
/* As mt_layout_pick. Training leaves out what is held out, which is what validation then gets.
 * Evaluation gets a share only by name. */
mt_status mt_source_choose(mt_source *source, mt_split_role role, const char *name,
                           mt_choice *choice, mt_error *err);
/* `*out` is NULL if nothing could be held out, or if an error was collected. */
mt_status mt_source_read(mt_source *source, mt_choice choice, mt_store **out, mt_error *err);
/* Logs how many images were held out, if any were. */
void mt_source_announce(const mt_source *source);

#endif
