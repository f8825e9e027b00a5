/* match.h: which entry of a file belongs to which image. One rule serves a whole file, since a
 * number may be one image's id and another's name.
 * Ownership: the caller frees `images`. Threads: no shared state. */
#ifndef MT_IO_PROPOSALS_MATCH_H
#define MT_IO_PROPOSALS_MATCH_H

#include "base/stop.h"
#include "data/store.h"

typedef enum {
    MT_KEYS_NAMES,   /* of image files, with or without folders and extension */
    MT_KEYS_TEXT,    /* those, or else as numbers */
    MT_KEYS_NUMBERS, /* ids, or the numbers that file names end with */
    MT_KEYS_NONE     /* the entries are in the images' order */
} mt_key_kind;

typedef struct {
    mt_key_kind kind;
    const char *const *items;
    size_t count;
} mt_keys;

typedef struct {
    ptrdiff_t entry;  /* or -1 */
    bool repeated;    /* a later entry fits as well */
    bool other_split; /* the entry's folder says so */
} mt_image_match;

typedef struct {
    mt_image_match *images;
    size_t matched;  /* images */
    ptrdiff_t stray; /* the first entry that no image has, or -1 */
    bool ambiguous;  /* the numbers were taken for names, and would do for ids too */
    bool loose;      /* by ids that other splits have too, and not one to one */
} mt_match;

mt_status mt_match_keys(const mt_store *store, mt_keys keys, mt_stop stop, mt_match *match,
                        mt_error *err);

#endif
