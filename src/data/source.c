#include "data/source.h"

#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/hold_out.h"
#include "data/split_name.h"
#include "data/store_join.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RECORDED_SPLITS = 100 };

static const mt_problem_kind layout_choice = {"layout_choice", "doubts about which files to read"};

const mt_layout *mt_source_layout(const mt_source *source)
{
    return source->recorded.count ? &source->recorded : &source->found;
}

static bool is_recorded(const mt_source *source, const mt_split *split)
{
    return source->recorded.count && split != source->found.splits;
}

/* Reads the file or folder that holds `split`, unless the source still has it. */
static mt_status load(mt_source *source, const mt_split *split, mt_loaded_split **out,
                      mt_error *err)
{
    if (is_recorded(source, split)) split = source->found.splits;
    mt_loaded_split *loaded = *out = &source->loaded[split - source->found.splits];
    if (loaded->store || loaded->failed) return MT_OK;
    mt_activity_phase("reading annotations");
    const mt_status status =
        split->format->read(split, source->problems, source->stop, &loaded->store, err);
    if (status == MT_OK) return MT_OK;
    mt_store_free(loaded->store);
    *loaded = (mt_loaded_split){.failed = source->problems->collecting};
    return mt_problem_survive(source->problems, &mt_bad_label_file, status, err);
}

static mt_status find_recorded_splits(mt_source *source, mt_error *err)
{
    const mt_split *file = source->found.splits;
    mt_layout *recorded = &source->recorded;
    mt_loaded_split *loaded;
    MT_TRY(load(source, file, &loaded, err));
    const mt_store *store = loaded->store;
    bool any = false;
    for (size_t i = 0; store && i < store->image_count; i++)
        any |= store->images[i].split != 0;
    for (size_t i = 0; any && i < store->image_count; i++) {
        const char *name = mt_store_split_of(store, i);
        size_t at = 0;
        while (at < recorded->count && strcmp(recorded->splits[at].name, name) != 0)
            at++;
        if (at == MAX_RECORDED_SPLITS)
            return mt_fail(err, MT_ERR_INPUT, "%s: more than the limit of %d splits", file->labels,
                           MAX_RECORDED_SPLITS);
        if (at == recorded->count)
            MT_TRY(mt_layout_add(recorded, file->format, name, file->labels, file->list, err));
    }
    return MT_OK;
}

mt_status mt_source_open(mt_source *source, mt_error *err)
{
    mt_activity_phase("reading annotations");
    mt_activity_item(source->path);
    MT_TRY(mt_layout_find(source->path, source->stop, &source->found, err));
    for (size_t i = 0; i < source->found.count; i++)
        source->found.splits[i].masks = source->data->masks;
    const char *notice = source->found.notice;
    if (*notice && source->problems->collecting)
        mt_problem_note(source->problems, &layout_choice, "%s", notice);
    else if (*notice)
        mt_warn(source->problems->log, "%s", notice);
    if (!(source->loaded = mt_alloc(source->found.count, sizeof *source->loaded, err)))
        return MT_ERR_MEMORY;
    return source->found.count == 1 ? find_recorded_splits(source, err) : MT_OK;
}

void mt_source_close(mt_source *source)
{
    for (size_t i = 0; source->loaded && i < source->found.count; i++)
        mt_store_free(source->loaded[i].store);
    free(source->loaded);
    free(source->held);
    mt_layout_free(&source->found);
    mt_layout_free(&source->recorded);
    *source = (mt_source){0};
}

/* The usual word for that kind and no more: "valid", but not "val2014". */
static bool is_word_for(const char *name, mt_split_kind kind)
{
    const mt_split_meaning meaning = mt_split_meaning_of(name);
    return meaning.kind == kind && meaning.plain && !strpbrk(name, "0123456789");
}

/* Which share of the training split a name asks for. The files' own names come first. */
static mt_share share_called(const mt_source *source, const char *name)
{
    const mt_layout *layout = mt_source_layout(source);
    const mt_split *split;
    mt_error absent;
    if (mt_layout_pick(layout, MT_SPLIT_EVAL, name, &split, &absent) == MT_OK)
        return MT_SHARE_WHOLE;
    if (strcmp(name, MT_HELD_OUT_SPLIT) == 0 || is_word_for(name, MT_NAMED_VAL))
        return MT_SHARE_HELD_OUT;
    if (strcmp(name, MT_REST_SPLIT) == 0 ||
        (layout->count == 1 && is_word_for(name, MT_NAMED_TRAIN)))
        return MT_SHARE_REST;
    return MT_SHARE_WHOLE;
}

/* An empty validation split counts as none. */
static mt_status lacks_validation(mt_source *source, bool *lacks, mt_error *err)
{
    const char *name = source->data->val_split;
    const mt_split *val;
    mt_error reported_for_validation;
    *lacks = *name && share_called(source, name) == MT_SHARE_HELD_OUT;
    if (*name || mt_layout_pick(mt_source_layout(source), MT_SPLIT_VAL, "", &val,
                                &reported_for_validation) != MT_OK)
        return MT_OK;
    mt_loaded_split *loaded = NULL;
    if (val) MT_TRY(load(source, val, &loaded, err));
    *lacks = !loaded || (loaded->store && !loaded->store->image_count);
    return MT_OK;
}

/* The split that images are held out of, or NULL. */
static mt_status find_split_to_cut(mt_source *source, const mt_split **split, mt_error *err)
{
    const char *name = source->data->train_split;
    mt_error reported_for_training;
    bool lacks = false;
    if (*name && share_called(source, name) == MT_SHARE_REST) name = "";
    if (source->data->val_fraction > 0) MT_TRY(lacks_validation(source, &lacks, err));
    if (!lacks || mt_layout_pick(mt_source_layout(source), MT_SPLIT_TRAIN, name, split,
                                 &reported_for_training) != MT_OK)
        *split = NULL;
    return MT_OK;
}

mt_status mt_source_choose(mt_source *source, mt_split_role role, const char *name,
                           mt_choice *choice, mt_error *err)
{
    const bool named = name && *name;
    mt_share share = named ? share_called(source, name) : MT_SHARE_WHOLE;
    if (role == MT_SPLIT_TRAIN) share = MT_SHARE_REST;
    if (role == MT_SPLIT_VAL && !named) share = MT_SHARE_HELD_OUT;
    *choice = (mt_choice){NULL, share};
    if (share != MT_SHARE_WHOLE) MT_TRY(find_split_to_cut(source, &choice->split, err));
    if (choice->split) return MT_OK;

    choice->share = MT_SHARE_WHOLE;
    if (role == MT_SPLIT_EVAL && !named && !mt_is_folder(source->path) &&
        source->found.count == 1) {
        choice->split = source->found.splits;
        return MT_OK;
    }
    const mt_status status =
        mt_layout_pick(mt_source_layout(source), role, name, &choice->split, err);
    if (status != MT_OK) mt_error_prefix(err, "%s", source->path);
    return status;
}

static mt_status select_recorded(const mt_source *source, const mt_store *file, const char *name,
                                 mt_store **out, mt_error *err)
{
    bool *members = mt_alloc(file->image_count, sizeof *members, err);
    if (!members) return MT_ERR_MEMORY;
    for (size_t i = 0; i < file->image_count; i++)
        members[i] = strcmp(mt_store_split_of(file, i), name) == 0;
    const mt_status status = mt_store_select(file, members, true, name, source->stop, out, err);
    free(members);
    return status;
}

static mt_status select_share(mt_source *source, const mt_store *whole, mt_choice choice,
                              mt_store **out, mt_error *err)
{
    const mt_data_config *data = source->data;
    if (!source->cut) {
        if (!(source->held = mt_alloc(whole->image_count, sizeof *source->held, err)))
            return MT_ERR_MEMORY;
        MT_TRY(mt_hold_out(whole, data->val_fraction, data->split_seed, source->held,
                           &source->held_count, err));
        source->rest_count = whole->image_count - source->held_count;
        source->cut = choice.split;
    }
    const bool held = choice.share == MT_SHARE_HELD_OUT;
    if (held && !source->held_count) return MT_OK;
    /* Each share gets the usual name, if that leads to it. */
    const char *name = held ? "val" : "train";
    if (share_called(source, name) != choice.share) name = held ? MT_HELD_OUT_SPLIT : whole->split;
    return mt_store_select(whole, source->held, held, name, source->stop, out, err);
}

mt_status mt_source_read(mt_source *source, mt_choice choice, mt_store **out, mt_error *err)
{
    mt_loaded_split *loaded;
    *out = NULL;
    MT_TRY(load(source, choice.split, &loaded, err));
    if (!loaded->store) return MT_OK;
    mt_store *whole = NULL;
    if (is_recorded(source, choice.split)) {
        MT_TRY(select_recorded(source, loaded->store, choice.split->name, &whole, err));
    } else if (choice.share == MT_SHARE_WHOLE) {
        whole = loaded->store;
        loaded->store = NULL;
    }
    if (choice.share == MT_SHARE_WHOLE) {
        *out = whole;
        return MT_OK;
    }
    const mt_status status = select_share(source, whole ? whole : loaded->store, choice, out, err);
    mt_store_free(whole);
    return status;
}

void mt_source_announce(const mt_source *source)
{
    if (!source->held_count) return;
    mt_info(source->problems->log,
            "%s has no validation split, so %zu of the %zu images of split %s are held out of "
            "training as one (data.val_fraction = %g, data.split_seed = %" PRIu64 ")",
            source->path, source->held_count, source->held_count + source->rest_count,
            source->cut->name, source->data->val_fraction, source->data->split_seed);
}
