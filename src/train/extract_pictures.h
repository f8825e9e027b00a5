/* extract_pictures.h: the pictures whose features are wanted, and how the backbone sees each.
 * Ownership: a zeroed list is empty. It owns all that it holds; free it in every case. The same
 *   goes for an easel.
 * Threads: one makes a list; then any may read it. One thread per easel. */
#ifndef MT_TRAIN_EXTRACT_PICTURES_H
#define MT_TRAIN_EXTRACT_PICTURES_H

#include "data/names.h"
#include "data/resize.h"
#include "train/session.h"

typedef struct {
    char *path;            /* NULL for the built-in set */
    const mt_store *store; /* if it is of one */
    size_t record;         /* in that */
    mt_size size;          /* upright, or as annotated */
    uint64_t stamp;        /* changes with the file */
} mt_picture;

typedef struct {
    mt_picture *items;
    mt_names names; /* side by side with them, as are the ids */
    int64_t *ids;
    size_t capacity, id_capacity, skipped;
    mt_store *stores[2];
} mt_pictures;

/* Adds a file. Its size is known once the list is checked. */
mt_status mt_pictures_add(mt_pictures *pictures, const char *path, const char *name, mt_error *err);
/* Adds what mt_image_search finds. */
mt_status mt_pictures_search(mt_pictures *pictures, const mt_session *session,
                             const char *const *sources, mt_error *err);
/* Adds a split of the config's data, or with NULL both that a run would use. */
mt_status mt_pictures_of_data(mt_pictures *pictures, const mt_session *session, const char *split,
                              mt_error *err);
/* Reads every file's header and end. Up to `may_skip` that are unreadable leave the list. */
mt_status mt_pictures_check(mt_pictures *pictures, const mt_session *session, size_t may_skip,
                            mt_error *err);
void mt_pictures_free(mt_pictures *pictures);

typedef struct {
    mt_file_buffer file;
    mt_image image, spare;
    mt_resizer resizer;
    uint16_t *resized;
    size_t capacity;
} mt_easel;

/* Writes a square of extract.size pixels, as a batch has them. */
mt_status mt_picture_draw(const mt_picture *picture, const mt_extract_config *config,
                          mt_easel *easel, uint16_t *square, mt_error *err);
void mt_easel_free(mt_easel *easel);

#endif
