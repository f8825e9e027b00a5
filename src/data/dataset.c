#include "data/dataset.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/builtin.h"
#include "data/pieces.h"
#include "data/split_name.h"
#include "data/store_masks.h"

#include <stdlib.h>

static mt_status read_builtin(const mt_data_config *data, mt_split_role role, const char *name,
                              mt_stop stop, mt_store **out, mt_error *err)
{
    mt_split splits[] = {{.name = "train"}, {.name = "val"}};
    const mt_layout layout = {.splits = splits, .count = MT_COUNT(splits)};
    const mt_split *split;
    MT_TRY(mt_poll(stop, err));
    if (data->join.count)
        return mt_fail(err, MT_ERR_INPUT, "data.join needs data.path: the built-in set joins none");
    const mt_status status = mt_layout_pick(&layout, role, name, &split, err);
    if (status != MT_OK) mt_error_prefix(err, "the built-in data set");
    return status == MT_OK && split ? mt_builtin_store(data, split->name, out, err) : status;
}

static void warn_if_meant_for_measuring(const mt_piece *train)
{
    const mt_source *source = train->source;
    const char *name = train->choice.split->name;
    const mt_split_kind kind = mt_split_meaning_of(name).kind;
    if (kind == MT_NAMED_VAL || kind == MT_NAMED_TEST)
        mt_warn(source->problems->log, "%s: training on split %s, since there is no other",
                source->path, name);
}

static void warn_if_trained_on(const mt_piece *piece)
{
    const mt_source *source = piece->source;
    const mt_split *train, *val = piece->choice.split;
    mt_error reported_for_training;
    if (piece->choice.share == MT_SHARE_HELD_OUT ||
        mt_layout_pick(mt_source_layout(source), MT_SPLIT_TRAIN, source->data->train_split, &train,
                       &reported_for_training) != MT_OK)
        return;
    if (train == val || (mt_split_meaning_of(train->name).kind == MT_NAMED_TRAINVAL &&
                         mt_split_meaning_of(val->name).kind == MT_NAMED_VAL))
        mt_warn(source->problems->log,
                "training on split %s and validating on split %s: its metrics will be too high",
                train->name, val->name);
}

/* `pieces` is empty before and after. */
static mt_status read_split(mt_pieces *pieces, mt_split_role role, const char *name,
                            bool labels_only, mt_store **out, mt_error *err)
{
    MT_TRY(mt_pieces_add(pieces, role, name, err));
    for (size_t i = 0; i < pieces->count; i++) {
        const mt_piece *piece = &pieces->items[i];
        if (role == MT_SPLIT_TRAIN && !*name) warn_if_meant_for_measuring(piece);
        if (role == MT_SPLIT_VAL) warn_if_trained_on(piece);
        if (!labels_only)
            MT_TRY(mt_piece_check_images(piece, MT_OPEN_HEADERS, NULL, err));
        else if (piece->store->sizing == MT_SIZING_FRACTIONS || mt_store_has_masks(piece->store))
            MT_TRY(mt_piece_check_images(piece, MT_OPEN_UNSIZED, NULL, err));
    }
    MT_TRY(mt_pieces_check_boxes(pieces, MT_USE_TRAINING, err));
    MT_TRY(mt_pieces_check_masks(pieces, err));
    MT_TRY(mt_pieces_take(pieces, MT_USE_ANY, out, err));
    mt_pieces_clear(pieces);
    return MT_OK;
}

static mt_status conclude(mt_pieces *pieces, mt_status status, mt_store **out, mt_error *err)
{
    status = mt_pieces_close(pieces, status, err);
    if (status != MT_OK) {
        mt_store_free(*out);
        *out = NULL;
    }
    return status;
}

static mt_status read_one(const mt_data_config *data, mt_split_role role, const char *name,
                          bool labels_only, const mt_log *log, mt_stop stop, mt_store **out,
                          mt_error *err)
{
    mt_pieces pieces = {
        .data = data, .stop = stop, .problems.log = log, .may_be_empty = labels_only};
    *out = NULL;
    mt_status status = mt_pieces_open(&pieces, err);
    if (status == MT_OK)
        status = read_split(&pieces, role, name ? name : "", labels_only, out, err);
    if (status == MT_OK) mt_pieces_announce(&pieces);
    return conclude(&pieces, status, out, err);
}

mt_status mt_dataset_read(const mt_data_config *data, mt_split_role role, const char *name,
                          const mt_log *log, mt_stop stop, mt_store **out, mt_error *err)
{
    *out = NULL;
    if (!data->path[0]) return read_builtin(data, role, name, stop, out, err);
    return read_one(data, role, name, false, log, stop, out, err);
}

mt_status mt_dataset_read_training(const mt_data_config *data, const mt_log *log, mt_stop stop,
                                   mt_store **train, mt_store **val, mt_error *err)
{
    mt_pieces pieces = {.data = data, .stop = stop, .problems.log = log};
    mt_status status;
    *train = NULL;
    if (val) *val = NULL;
    if (data->path[0]) {
        status = mt_pieces_open(&pieces, err);
        if (status == MT_OK)
            status = read_split(&pieces, MT_SPLIT_TRAIN, data->train_split, false, train, err);
        if (status == MT_OK) mt_pieces_announce(&pieces);
        if (status == MT_OK && val)
            status = read_split(&pieces, MT_SPLIT_VAL, data->val_split, false, val, err);
    } else {
        status = read_builtin(data, MT_SPLIT_TRAIN, data->train_split, stop, train, err);
        if (status == MT_OK && val)
            status = read_builtin(data, MT_SPLIT_VAL, data->val_split, stop, val, err);
    }
    status = conclude(&pieces, status, train, err);
    if (status != MT_OK && val) {
        mt_store_free(*val);
        *val = NULL;
    }
    return status;
}

/* Whether a run validates on other images than evaluation takes by default. */
static mt_status choices_differ(mt_pieces *pieces, bool *differ, mt_error *err)
{
    *differ = false;
    for (int i = 0; i < pieces->source_count; i++) {
        mt_choice val, usual;
        MT_TRY(mt_source_choose(&pieces->sources[i], MT_SPLIT_VAL, "", &val, err));
        if (!val.split) continue;
        MT_TRY(mt_source_choose(&pieces->sources[i], MT_SPLIT_EVAL, "", &usual, err));
        *differ |= val.split != usual.split || val.share != usual.share;
    }
    return MT_OK;
}

static mt_status match_split(mt_pieces *pieces, mt_split_role role, const char *name,
                             uint64_t fingerprint, bool *matches, mt_error *err)
{
    mt_problems noted_later = {0};
    mt_store *store = NULL;
    mt_status status = mt_pieces_add(pieces, role, name, err);
    for (size_t i = 0; i < pieces->count && status == MT_OK; i++) {
        const mt_image_check_options sizes = {MT_OPEN_UNSIZED, "", &noted_later, pieces->stop,
                                              NULL};
        status = mt_check_images(pieces->items[i].store, &sizes, err);
    }
    if (status == MT_OK) status = mt_pieces_take(pieces, MT_USE_ANY, &store, err);
    *matches = store && mt_store_fingerprint(store) == fingerprint;
    mt_store_free(store);
    mt_pieces_clear(pieces);
    mt_problems_free(&noted_later);
    return status;
}

/* An input error here is either none for evaluation, or is met again when the split is read. */
static mt_status choose_for_model(mt_pieces *pieces, mt_trained_on model, mt_split_role *role,
                                  mt_error *err)
{
    bool differ = false, own = false;
    mt_status status = choices_differ(pieces, &differ, err);
    if (status == MT_OK && differ && model.val)
        status = match_split(pieces, MT_SPLIT_VAL, "", model.val, &own, err);
    if (status == MT_OK && differ && !own)
        status =
            match_split(pieces, MT_SPLIT_TRAIN, pieces->data->train_split, model.train, &own, err);
    if (status != MT_OK || !differ) return status == MT_ERR_INPUT ? MT_OK : status;
    const mt_log *log = pieces->problems.log;
    if (own) {
        *role = MT_SPLIT_VAL;
        mt_pieces_announce(pieces);
        mt_info(log, "The model was trained on this data, so it is measured on its validation "
                     "images; to score its results, add --split val");
    } else {
        mt_info(log, "The model was not trained on exactly this data, so nothing is held out; "
                     "--split val takes only the images that training would validate on");
    }
    return MT_OK;
}

mt_status mt_dataset_read_evaluation(const mt_data_config *data, const char *name,
                                     mt_trained_on model, const mt_log *log, mt_stop stop,
                                     mt_store **out, mt_error *err)
{
    if (!data->path[0] || (name && *name) || !model.train)
        return mt_dataset_read(data, MT_SPLIT_EVAL, name, log, stop, out, err);
    mt_pieces pieces = {.data = data, .stop = stop, .problems.log = log};
    mt_split_role role = MT_SPLIT_EVAL;
    *out = NULL;
    mt_status status = mt_pieces_open(&pieces, err);
    if (status == MT_OK) status = choose_for_model(&pieces, model, &role, err);
    if (status == MT_OK) status = read_split(&pieces, role, "", false, out, err);
    /* Training may have found too few images to hold any out. */
    if (status == MT_OK && !*out) status = read_split(&pieces, MT_SPLIT_EVAL, "", false, out, err);
    return conclude(&pieces, status, out, err);
}

mt_status mt_dataset_read_labels(const mt_data_config *data, const char *name, const mt_log *log,
                                 mt_stop stop, mt_store **out, mt_error *err)
{
    return read_one(data, MT_SPLIT_EVAL, name, true, log, stop, out, err);
}

mt_status mt_dataset_read_truth(const char *path, const char *split, const mt_log *log,
                                mt_store **out, mt_error *err)
{
    *out = NULL;
    mt_data_config *data = mt_alloc(1, sizeof *data, err);
    mt_status status = data ? mt_path(data->path, err, "%s", path) : MT_ERR_MEMORY;
    if (status == MT_OK) status = mt_dataset_read_labels(data, split, log, (mt_stop){0}, out, err);
    free(data);
    return status;
}
