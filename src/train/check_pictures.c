/* Decodes every image, and finds those that come twice, by file or by pixels. */
#include "train/check.h"

#include "base/hash.h"
#include "base/memory.h"
#include "data/folders.h"

#include <stdlib.h>
#include <string.h>

static const mt_problem_kind file_in_two_splits = {
    "image_in_two_splits", "images listed in two splits, which makes metrics too high"};
static const mt_problem_kind copy_in_two_splits = {
    "copy_in_two_splits", "images with a copy in another split, which makes metrics too high"};
static const mt_problem_kind duplicate_image = {"duplicate_image",
                                                "images that repeat another, pixel for pixel"};

typedef struct {
    uint64_t pixels, path; /* hashes; `pixels` is `path` for a file that cannot be decoded */
    const mt_piece *piece;
    size_t image;
} picture;

static int compare_pictures(const void *a, const void *b)
{
    const picture *left = a, *right = b;
    if (left->pixels != right->pixels) return left->pixels < right->pixels ? -1 : 1;
    if (left->piece != right->piece) return left->piece < right->piece ? -1 : 1;
    return (left->image > right->image) - (left->image < right->image);
}

static mt_status add_pictures(const mt_piece *piece, picture *pictures, size_t *count,
                              mt_error *err)
{
    const mt_store *store = piece->store;
    char folder[MT_PATH_MAX];
    MT_TRY(mt_absolute_folder(store->image_folder, folder, err));
    const uint64_t start = mt_hash_bytes(MT_HASH_START, folder, strlen(folder));
    uint64_t *contents = mt_alloc(store->image_count, sizeof *contents, err);
    if (!contents) return MT_ERR_MEMORY;
    const mt_status status = mt_piece_check_images(piece, MT_OPEN_PIXELS, contents, err);
    for (size_t i = 0; i < store->image_count && status == MT_OK; i++) {
        const char *name = mt_store_file_name(store, i);
        const uint64_t path = mt_hash_bytes(start, name, strlen(name));
        if (*name)
            pictures[(*count)++] = (picture){contents[i] ? contents[i] : path, path, piece, i};
    }
    free(contents);
    return status;
}

/* `again` has the pixels of `first`, which is the earliest that has them. */
static void note_repeat(const picture *first, const picture *again, mt_problems *problems)
{
    const mt_store *a = first->piece->store, *b = again->piece->store;
    const char *name = mt_store_file_name(a, first->image);
    const bool leaks = mt_pieces_must_differ(first->piece, again->piece);
    if (leaks && first->path == again->path)
        mt_problem_note(problems, &file_in_two_splits, "%s/%s is in splits %s and %s",
                        a->image_folder, name, a->split, b->split);
    else
        mt_problem_note(problems, leaks ? &copy_in_two_splits : &duplicate_image,
                        "%s/%s (%s) is the same as %s/%s (%s)", b->image_folder,
                        mt_store_file_name(b, again->image), b->split, a->image_folder, name,
                        a->split);
}

mt_status mt_check_pictures(mt_checker *checker, mt_error *err)
{
    mt_pieces *pieces = &checker->pieces;
    size_t room = 0, count = 0;
    for (size_t i = 0; i < pieces->count; i++)
        room += pieces->items[i].store->image_count;
    picture *pictures = mt_alloc(room, sizeof *pictures, err);
    if (!pictures) return MT_ERR_MEMORY;
    mt_status status = MT_OK;
    for (size_t i = 0; i < pieces->count && status == MT_OK; i++)
        status = add_pictures(&pieces->items[i], pictures, &count, err);
    qsort(pictures, count, sizeof *pictures, compare_pictures);
    for (size_t i = 1, first = 0; i < count && status == MT_OK; i++)
        if (pictures[i].pixels == pictures[first].pixels)
            note_repeat(&pictures[first], &pictures[i], &pieces->problems);
        else
            first = i;
    free(pictures);
    return status;
}
