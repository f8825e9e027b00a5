/* pieces.h: the splits of all the data sets that a config names, each a store of its own until
 * they are joined.
 * Ownership: set the first four fields, of which the pointers are borrowed; call mt_pieces_close in
 *   every case. The struct must not move while it is open.
 * Threads: one thread per mt_pieces. */
#ifndef MT_DATA_PIECES_H
#define MT_DATA_PIECES_H

#include "data/source.h"
#include "data/store_check.h"

/* What a piece was read for. Bits, so that several can be asked for. */
typedef enum {
    MT_USE_TRAINING = 1,
    MT_USE_VALIDATION = 2,
    MT_USE_OTHER = 4,
    MT_USE_ANY = 7
} mt_use;

typedef struct {
    mt_store *store;
    mt_source *source;
    mt_choice choice;
    mt_use use;
} mt_piece;

typedef struct {
    const mt_data_config *data;
    mt_stop stop;
    mt_problems problems;
    bool may_be_empty; /* a split with no images is then no error */

    mt_source sources[MT_LIST_MAX];
    int source_count;
    mt_piece *items;
    size_t count, capacity;
} mt_pieces;

/* Finds the data sets. It is an input error if the config names none. */
mt_status mt_pieces_open(mt_pieces *pieces, mt_error *err);
/* Warns of the problems, and frees all. Returns the first failure, `status` included. */
mt_status mt_pieces_close(mt_pieces *pieces, mt_status status, mt_error *err);

/* Adds the labels of one split of each data set, chosen as by mt_source_choose. One with no images
 * is an input error, but for a validation split that was not asked for by name. */
mt_status mt_pieces_add(mt_pieces *pieces, mt_split_role role, const char *name, mt_error *err);
/* Adds those of every split. An image that a further split only lists again, as trainval does,
 * comes once. With `as_trained`, the first are what a run would use, with what it holds out, and
 * joined data sets call their splits alike. */
mt_status mt_pieces_add_all(mt_pieces *pieces, bool as_trained, mt_error *err);
/* Logs what has been held out of each data set. */
void mt_pieces_announce(const mt_pieces *pieces);
/* Frees the pieces, and keeps the data sets open. */
void mt_pieces_clear(mt_pieces *pieces);

/* mt_check_images and mt_check_mask_sizes on one piece. */
mt_status mt_piece_check_images(const mt_piece *piece, mt_image_depth depth, uint64_t *contents,
                                mt_error *err);
/* mt_check_boxes on the pieces with one of `uses`. It is an input error if training has none. */
mt_status mt_pieces_check_boxes(mt_pieces *pieces, mt_use uses, mt_error *err);
/* Where masks are wanted, notes the objects that lack one. It is an input error if training has
 * none. */
mt_status mt_pieces_check_masks(mt_pieces *pieces, mt_error *err);
/* Whether an image in both would spoil a measurement, unlike one in train and trainval. */
bool mt_pieces_must_differ(const mt_piece *a, const mt_piece *b);

/* A new store of the pieces with one of `uses`, as by mt_store_join; NULL if there is none. */
mt_status mt_pieces_join(const mt_pieces *pieces, mt_use uses, mt_store **out, mt_error *err);
/* The same, but a lone piece gives up its own store. */
mt_status mt_pieces_take(mt_pieces *pieces, mt_use uses, mt_store **out, mt_error *err);

#endif
