#include "data/pieces.h"

#include "base/hash.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/chosen_classes.h"
#include "data/split_name.h"
#include "data/store_join.h"
#include "data/store_masks.h"

#include <stdlib.h>
#include <string.h>

static const mt_problem_kind bad_split = {"bad_split", "splits that training cannot use"};

mt_status mt_pieces_open(mt_pieces *pieces, mt_error *err)
{
    const mt_data_config *data = pieces->data;
    MT_TRY(mt_poll(pieces->stop, err));
    if (!data->path[0]) return mt_fail(err, MT_ERR_INPUT, "no data set was given (--data)");
    for (int i = 0; i <= data->join.count; i++) {
        mt_source *source = &pieces->sources[pieces->source_count++];
        *source = (mt_source){.path = i ? data->join.values[i - 1] : data->path,
                              .data = data,
                              .problems = &pieces->problems,
                              .stop = pieces->stop};
        MT_TRY(mt_source_open(source, err));
    }
    return MT_OK;
}

void mt_pieces_announce(const mt_pieces *pieces)
{
    for (int i = 0; i < pieces->source_count; i++)
        mt_source_announce(&pieces->sources[i]);
}

void mt_pieces_clear(mt_pieces *pieces)
{
    while (pieces->count)
        mt_store_free(pieces->items[--pieces->count].store);
}

mt_status mt_pieces_close(mt_pieces *pieces, mt_status status, mt_error *err)
{
    mt_activity_item(NULL);
    if (status == MT_OK) status = mt_problems_flush(&pieces->problems, err);
    mt_problems_free(&pieces->problems);
    mt_pieces_clear(pieces);
    free(pieces->items);
    for (int i = 0; i < pieces->source_count; i++)
        mt_source_close(&pieces->sources[i]);
    return status;
}

/* `*added` is NULL where mt_source_read gives no store. */
static mt_status add_piece(mt_pieces *pieces, mt_source *source, mt_choice choice, mt_use use,
                           mt_piece **added, mt_error *err)
{
    mt_store *store;
    *added = NULL;
    MT_TRY(mt_reserve(&pieces->items, &pieces->capacity, pieces->count + 1, sizeof **added, err));
    MT_TRY(mt_source_read(source, choice, &store, err));
    if (store) *added = &pieces->items[pieces->count++];
    if (store) **added = (mt_piece){store, source, choice, use};
    return MT_OK;
}

static mt_status add_chosen(mt_pieces *pieces, mt_source *source, mt_split_role role,
                            const char *name, mt_error *err)
{
    static const mt_use uses[] = {[MT_SPLIT_TRAIN] = MT_USE_TRAINING,
                                  [MT_SPLIT_VAL] = MT_USE_VALIDATION,
                                  [MT_SPLIT_EVAL] = MT_USE_OTHER};
    const bool optional = role == MT_SPLIT_VAL && !(name && *name);
    mt_choice choice;
    mt_piece *piece;
    MT_TRY(mt_source_choose(source, role, name, &choice, err));
    if (!choice.split) return MT_OK;
    MT_TRY(add_piece(pieces, source, choice, uses[role], &piece, err));
    if (!piece && !optional && source->cut)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: has no validation split, and too few labelled images to hold one out",
                       source->path);
    if (!piece || piece->store->image_count || pieces->may_be_empty) return MT_OK;

    const mt_split *split = choice.split;
    const char *file = split->list ? split->list : split->labels;
    mt_store_free(pieces->items[--pieces->count].store);
    if (!optional)
        return mt_fail(err, MT_ERR_INPUT, "%s: split %s has no images", file, split->name);
    mt_warn(pieces->problems.log, "%s: split %s has no images, so there is no validation", file,
            split->name);
    return MT_OK;
}

/* Of the pieces from `first`, one of each data set. A split to validate on may lack the classes. */
static mt_status choose_classes(mt_pieces *pieces, size_t first, mt_split_role role, mt_error *err)
{
    const char *list = pieces->data->classes;
    mt_store *stores[MT_LIST_MAX];
    size_t count = 0;
    for (size_t i = first; i < pieces->count; i++)
        if (pieces->items[i].store->class_count) stores[count++] = pieces->items[i].store;
    if (role != MT_SPLIT_VAL)
        MT_TRY(mt_check_chosen_classes(list, stores, count, role == MT_SPLIT_TRAIN, err));
    for (size_t i = 0; i < count; i++)
        MT_TRY(mt_keep_chosen_classes(list, stores[i], err));
    return MT_OK;
}

mt_status mt_pieces_add(mt_pieces *pieces, mt_split_role role, const char *name, mt_error *err)
{
    const size_t first = pieces->count;
    for (int i = 0; i < pieces->source_count; i++) {
        const mt_status status = add_chosen(pieces, &pieces->sources[i], role, name, err);
        MT_TRY(mt_problem_survive(&pieces->problems, &bad_split, status, err));
    }
    return choose_classes(pieces, first, role, err);
}

static mt_split_kind kind_of(const mt_piece *piece)
{
    if (piece->use == MT_USE_OTHER) return mt_split_meaning_of(piece->store->split).kind;
    return piece->use == MT_USE_TRAINING ? MT_NAMED_TRAIN : MT_NAMED_VAL;
}

bool mt_pieces_must_differ(const mt_piece *a, const mt_piece *b)
{
    return kind_of(a) && kind_of(b) && !(kind_of(a) & kind_of(b));
}

/* With the boxes, since splits whose images are absent may use one name for different ones. */
static int64_t identity_of(const mt_store *store, size_t index)
{
    const mt_image_record *image = &store->images[index];
    const char *name = mt_store_file_name(store, index);
    uint64_t hash = mt_hash_bytes(MT_HASH_START, store->image_folder, strlen(store->image_folder));
    hash = mt_hash_bytes(mt_hash_bytes(hash, "/", 1), name, strlen(name));
    if (!*name) hash = mt_hash_bytes(hash, &image->id, sizeof image->id);
    for (uint32_t k = 0; k < image->object_count; k++)
        hash = mt_hash_bytes(hash, store->objects[image->first_object + k].box, sizeof(double[4]));
    return (int64_t)hash;
}

static mt_status flag_repeats(const mt_store *store, const mt_store *earlier, bool *repeats,
                              mt_error *err)
{
    int64_t *known = mt_alloc(earlier->image_count, sizeof *known, err);
    if (!known) return MT_ERR_MEMORY;
    for (size_t i = 0; i < earlier->image_count; i++)
        known[i] = identity_of(earlier, i);
    qsort(known, earlier->image_count, sizeof *known, mt_compare_ids);
    for (size_t i = 0; i < store->image_count; i++)
        repeats[i] |= bsearch(&(int64_t){identity_of(store, i)}, known, earlier->image_count,
                              sizeof *known, mt_compare_ids) != NULL;
    free(known);
    return MT_OK;
}

/* `piece` is the last. It goes if nothing else is in it. */
static mt_status drop_repeats(mt_pieces *pieces, mt_piece *piece, mt_error *err)
{
    mt_store *store = piece->store;
    bool *repeats = mt_alloc(store->image_count, sizeof *repeats, err);
    mt_status status = repeats ? MT_OK : MT_ERR_MEMORY;
    for (const mt_piece *other = pieces->items; other < piece && status == MT_OK; other++)
        if (other->source == piece->source && !mt_pieces_must_differ(other, piece))
            status = flag_repeats(store, other->store, repeats, err);
    size_t count = 0;
    for (size_t i = 0; i < store->image_count && status == MT_OK; i++)
        count += repeats[i];
    if (count) {
        mt_info(pieces->problems.log,
                "%s: %zu of the %zu images of split %s are in other splits, and count only there",
                piece->source->path, count, store->image_count, store->split);
        status =
            mt_store_select(store, repeats, false, store->split, pieces->stop, &piece->store, err);
        mt_store_free(store);
    }
    free(repeats);
    if (status == MT_OK && !piece->store->image_count)
        mt_store_free(pieces->items[--pieces->count].store);
    return status;
}

static bool has_split(const mt_pieces *pieces, const mt_split *split)
{
    for (size_t i = 0; i < pieces->count; i++)
        if (pieces->items[i].choice.split == split) return true;
    return false;
}

/* The usual splits come first, so that they keep their images and ids. */
static mt_status add_other_splits(mt_pieces *pieces, mt_source *source, mt_error *err)
{
    static const mt_split_kind order[] = {MT_NAMED_TRAIN, MT_NAMED_VAL, MT_NAMED_TEST,
                                          MT_NAMED_TRAINVAL, MT_NAMED_OTHER};
    const mt_layout *layout = mt_source_layout(source);
    for (size_t turn = 0; turn < 2 * MT_COUNT(order); turn++)
        for (const mt_split *split = layout->splits; split < layout->splits + layout->count;
             split++) {
            const mt_split_meaning meaning = mt_split_meaning_of(split->name);
            if (meaning.kind != order[turn % MT_COUNT(order)] ||
                meaning.plain != (turn < MT_COUNT(order)) || has_split(pieces, split))
                continue;
            mt_piece *piece;
            MT_TRY(add_piece(pieces, source, (mt_choice){split, MT_SHARE_WHOLE}, MT_USE_OTHER,
                             &piece, err));
            if (piece) MT_TRY(mt_keep_chosen_classes(pieces->data->classes, piece->store, err));
            if (piece) MT_TRY(drop_repeats(pieces, piece, err));
        }
    return MT_OK;
}

static mt_status give_usual_name(const mt_piece *piece, mt_error *err)
{
    static const char *const names[] = {
        [MT_NAMED_TRAIN] = "train", [MT_NAMED_VAL] = "val", [MT_NAMED_TEST] = "test"};
    const char *name = names[kind_of(piece)];
    if (!name || (piece->use == MT_USE_OTHER && kind_of(piece) != MT_NAMED_TEST)) return MT_OK;
    free(piece->store->split);
    return (piece->store->split = mt_strdup(name, err)) ? MT_OK : MT_ERR_MEMORY;
}

mt_status mt_pieces_add_all(mt_pieces *pieces, bool as_trained, mt_error *err)
{
    if (as_trained) {
        MT_TRY(mt_pieces_add(pieces, MT_SPLIT_TRAIN, pieces->data->train_split, err));
        MT_TRY(mt_pieces_add(pieces, MT_SPLIT_VAL, pieces->data->val_split, err));
    }
    pieces->problems.unused_split = true;
    for (int i = 0; i < pieces->source_count; i++)
        MT_TRY(add_other_splits(pieces, &pieces->sources[i], err));
    pieces->problems.unused_split = false;
    for (size_t i = 0; as_trained && pieces->source_count > 1 && i < pieces->count; i++)
        MT_TRY(give_usual_name(&pieces->items[i], err));
    return MT_OK;
}

mt_status mt_piece_check_images(const mt_piece *piece, mt_image_depth depth, uint64_t *contents,
                                mt_error *err)
{
    mt_problems *problems = piece->source->problems;
    mt_image_check_options options = {depth, piece->choice.split->labels, problems,
                                      piece->source->stop, NULL};
    options.contents = contents;
    problems->unused_split = piece->use == MT_USE_OTHER;
    mt_status status = mt_check_images(piece->store, &options, err);
    if (status == MT_OK) status = mt_check_mask_sizes(piece->store, options.labels, problems, err);
    problems->unused_split = false;
    return status;
}

mt_status mt_pieces_check_boxes(mt_pieces *pieces, mt_use uses, mt_error *err)
{
    const mt_piece *first = NULL;
    size_t usable = 0;
    for (size_t i = 0; i < pieces->count; i++) {
        const mt_piece *piece = &pieces->items[i];
        if (!(piece->use & uses)) continue;
        const size_t boxes =
            mt_check_boxes(piece->store, piece->choice.split->labels, &pieces->problems);
        if (piece->use != MT_USE_TRAINING) continue;
        usable += boxes;
        if (!first) first = piece;
    }
    if (usable || !first) return MT_OK;
    /* The warnings say why. */
    if (!pieces->problems.collecting) MT_TRY(mt_problems_flush(&pieces->problems, err));
    mt_error_set(err, MT_ERR_INPUT, "%s: split %s has no box to train on",
                 first->choice.split->labels, first->choice.split->name);
    return mt_problem_survive(&pieces->problems, &bad_split, MT_ERR_INPUT, err);
}

static bool any_has_masks(const mt_pieces *pieces, mt_use use)
{
    for (size_t i = 0; i < pieces->count; i++)
        if (pieces->items[i].use == use && mt_store_has_masks(pieces->items[i].store)) return true;
    return false;
}

mt_status mt_pieces_check_masks(mt_pieces *pieces, mt_error *err)
{
    for (size_t i = 0; pieces->data->masks && i < pieces->count; i++) {
        const mt_piece *piece = &pieces->items[i];
        const mt_split *split = piece->choice.split;
        if (any_has_masks(pieces, piece->use)) {
            mt_note_missing_masks(piece->store, split->labels, &pieces->problems);
        } else if (piece->use == MT_USE_TRAINING) {
            mt_error_set(err, MT_ERR_INPUT,
                         "%s: split %s has no mask to train on; add polygons or run lengths, or "
                         "choose a model that finds only boxes",
                         split->labels, split->name);
            MT_TRY(mt_problem_survive(&pieces->problems, &bad_split, MT_ERR_INPUT, err));
        }
    }
    return MT_OK;
}

mt_status mt_pieces_join(const mt_pieces *pieces, mt_use uses, mt_store **out, mt_error *err)
{
    *out = NULL;
    mt_store **stores = mt_alloc(pieces->count, sizeof(mt_store *), err);
    if (!stores) return MT_ERR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < pieces->count; i++)
        if (pieces->items[i].use & uses) stores[count++] = pieces->items[i].store;
    const mt_status status =
        count ? mt_store_join(stores, count, stores[0]->split, pieces->stop, out, err) : MT_OK;
    free(stores);
    return status;
}

mt_status mt_pieces_take(mt_pieces *pieces, mt_use uses, mt_store **out, mt_error *err)
{
    mt_piece *lone = NULL;
    size_t count = 0;
    for (size_t i = 0; i < pieces->count; i++)
        if (pieces->items[i].use & uses && !count++) lone = &pieces->items[i];
    if (count != 1) return mt_pieces_join(pieces, uses, out, err);
    *out = lone->store;
    lone->store = NULL;
    return MT_OK;
}
