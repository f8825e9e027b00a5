#include "data/layout.h"

#include "data/question_files.h"
#include "data/split_name.h"
#include "data/unread_format.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Where a folder holds several formats the first wins, unless it has one split and a later one has
 * more. */
static const mt_format *const formats[] = {&mt_coco_format,  &mt_cvat_format, &mt_voc_format,
                                           &mt_wider_format, &mt_yolo_format, &mt_csv_format};

enum { SEARCH_DEPTH = 3 }; /* as in download/VOCtrainval/VOCdevkit/VOC2007 */

static void replace_layout(mt_layout *layout, mt_layout *by)
{
    mt_layout_free(layout);
    *layout = *by;
    *by = (mt_layout){0};
}

/* The list if there is one, since it leads to the rest. */
static const char *path_of(const mt_layout *layout)
{
    return layout->splits->list ? layout->splits->list : layout->splits->labels;
}

/* Keeps the better of the two in `layout`, and says so. */
static void choose(mt_layout *layout, mt_layout *other)
{
    if (layout->count == 1 && other->count > 1) {
        const mt_layout first = *layout;
        *layout = *other;
        *other = first;
    }
    mt_layout_note(layout, "reading the %s annotations in %s, and not the %s ones in %s",
                   layout->splits->format->name, path_of(layout), other->splits->format->name,
                   path_of(other));
}

static mt_status find_here(const char *path, mt_stop stop, mt_layout *layout, mt_error *err)
{
    const bool is_folder = mt_is_folder(path);
    mt_status status = MT_OK;
    for (size_t i = 0; i < MT_COUNT(formats) && status == MT_OK; i++) {
        if (!layout->count) {
            status = formats[i]->find(path, stop, layout, err);
        } else if (is_folder) {
            mt_layout other = {0};
            status = formats[i]->find(path, stop, &other, err);
            if (status == MT_OK && other.count) choose(layout, &other);
            if (status == MT_ERR_INPUT) status = MT_OK; /* what is not read stops nothing */
            mt_layout_free(&other);
        }
    }
    return status;
}

/* Joins a subfolder's name to its parent's. False for one that cannot be part of a data set. */
static bool enter(char path[MT_PATH_MAX], const char *folder, const char *child)
{
    mt_error too_long;
    return strcmp(child, "__MACOSX") != 0 &&
           mt_path(path, &too_long, "%s/%s", folder, child) == MT_OK &&
           access(path, R_OK | X_OK) == 0;
}

/* train/, valid/ and their like, each with annotations of its own. These replace `layout`. */
static mt_status find_split_folders(const char *folder, const mt_names *children, mt_stop stop,
                                    mt_layout *layout, mt_error *err)
{
    mt_layout all = {0};
    mt_status status = MT_OK;
    bool usual_name = false;
    for (size_t i = 0; i < children->count && status == MT_OK; i++) {
        const char *name = children->items[i];
        char path[MT_PATH_MAX];
        mt_layout one = {0};
        if (enter(path, folder, name)) status = find_here(path, stop, &one, err);
        if (status == MT_OK && one.count == 1) {
            if (one.notice[0] && !all.notice[0]) mt_layout_note(&all, "%s", one.notice);
            usual_name |= mt_split_meaning_of(name).plain;
            status = mt_layout_add(&all, one.splits->format, name, one.splits->labels,
                                   one.splits->list, err);
        }
        mt_layout_free(&one);
    }
    if (usual_name && all.count > layout->count) replace_layout(layout, &all);
    mt_layout_free(&all);
    return status;
}

static mt_status search(const char *folder, int depth, mt_stop stop, mt_layout *layout,
                        mt_error *err);

/* The one data set somewhere below `folder`. */
static mt_status find_below(const char *folder, const mt_names *children, int depth, mt_stop stop,
                            mt_layout *layout, mt_error *err)
{
    mt_status status = MT_OK;
    const char *first = NULL;
    for (size_t i = 0; i < children->count && status == MT_OK; i++) {
        char path[MT_PATH_MAX];
        mt_layout found = {0};
        if (enter(path, folder, children->items[i]))
            status = search(path, depth, stop, &found, err);
        if (status == MT_OK && found.count && first) {
            status = mt_fail(err, MT_ERR_INPUT,
                             "%s: holds several data sets, such as %s and %s; give the path of one",
                             folder, first, children->items[i]);
        } else if (found.count) {
            first = children->items[i];
            replace_layout(layout, &found);
        }
        mt_layout_free(&found);
    }
    return status;
}

static mt_status search(const char *folder, int depth, mt_stop stop, mt_layout *layout,
                        mt_error *err)
{
    MT_TRY(find_here(folder, stop, layout, err));
    if (layout->count > 1 || depth == 0) return MT_OK;
    /* Folders of splits outrank a single file beside them, which is often what they came from. */
    mt_names children = {0};
    mt_status status = mt_list_folder(folder, NULL, stop, &children, err);
    if (status == MT_OK) status = find_split_folders(folder, &children, stop, layout, err);
    if (status == MT_OK && !layout->count)
        status = find_below(folder, &children, depth - 1, stop, layout, err);
    mt_names_free(&children);
    return status;
}

mt_status mt_layout_find(const char *path, mt_stop stop, mt_layout *layout, mt_error *err)
{
    char root[MT_PATH_MAX];
    MT_TRY(mt_path(root, err, "%s", path));
    mt_drop_last_slashes(root);
    if (access(root, R_OK) != 0)
        return mt_fail(err, MT_ERR_INPUT, "%s: cannot open: %s", path, mt_reason(errno).text);
    const bool is_folder = mt_is_folder(root);
    if (!is_folder) MT_TRY(mt_refuse_unread_format(root, stop, err));
    MT_TRY(is_folder ? search(root, SEARCH_DEPTH, stop, layout, err)
                     : find_here(root, stop, layout, err));
    if (layout->count) return MT_OK;
    bool questions;
    MT_TRY(mt_has_question_files(root, stop, &questions, err));
    if (questions)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: holds VQA questions and no boxes; they are for training with "
                       "model.type = mlb, and for score --metric vqa",
                       path);
    if (is_folder) MT_TRY(mt_refuse_unread_format(root, stop, err));

    mt_error_set(err, MT_ERR_INPUT, "%s: no data set found; looked for", path);
    for (size_t i = 0; i < MT_COUNT(formats); i++)
        mt_error_set(err, MT_ERR_INPUT, "%s%s %s", err->message,
                     !i                          ? ""
                     : i + 1 < MT_COUNT(formats) ? ","
                                                 : " and",
                     formats[i]->looks_for);
    if (layout->passed_over.status != MT_OK)
        mt_error_set(err, MT_ERR_INPUT, "%s; passed over %s", err->message,
                     layout->passed_over.message);
    return MT_ERR_INPUT;
}

/* Ends the message in `err` with the names to choose from. */
static mt_status offer_splits(const mt_layout *layout, mt_error *err)
{
    for (size_t i = 0; i < layout->count && strlen(err->message) < 1000; i++)
        mt_error_set(err, MT_ERR_INPUT, "%s%s %s", err->message, i ? "," : "; the splits are",
                     layout->splits[i].name);
    return MT_ERR_INPUT;
}

/* Counts the splits of a kind, and gives the last. Plain names hide the others. */
static size_t find_kind(const mt_layout *layout, mt_split_kind kind, const mt_split **split)
{
    size_t count = 0;
    for (int plain = 1; plain >= 0 && !count; plain--)
        for (size_t i = 0; i < layout->count; i++) {
            const mt_split_meaning meaning = mt_split_meaning_of(layout->splits[i].name);
            if (meaning.kind != kind || meaning.plain != plain) continue;
            *split = &layout->splits[i];
            count++;
        }
    return count;
}

static mt_status pick_by_name(const mt_layout *layout, const char *name, const mt_split **split,
                              mt_error *err)
{
    for (size_t i = 0; i < layout->count; i++)
        if (strcmp(layout->splits[i].name, name) == 0) {
            *split = &layout->splits[i];
            return MT_OK;
        }
    /* "val" finds "valid" or "val2017", but "val2014" does not. */
    const mt_split_meaning meaning = mt_split_meaning_of(name);
    if (meaning.plain && !strpbrk(name, "0123456789") &&
        find_kind(layout, meaning.kind, split) == 1)
        return MT_OK;
    mt_error_set(err, MT_ERR_INPUT, "no split is called \"%s\"", name);
    return offer_splits(layout, err);
}

mt_status mt_layout_pick(const mt_layout *layout, mt_split_role role, const char *name,
                         const mt_split **split, mt_error *err)
{
    static const struct {
        mt_split_kind first, second;
        const char *purpose, *setting;
    } roles[] = {
        [MT_SPLIT_TRAIN] = {MT_NAMED_TRAIN, MT_NAMED_TRAINVAL, "training", "data.train_split"},
        [MT_SPLIT_VAL] = {MT_NAMED_VAL, MT_NAMED_VAL, "validation", "data.val_split"},
        [MT_SPLIT_EVAL] = {MT_NAMED_VAL, MT_NAMED_TEST, "evaluation", "--split"}};
    *split = NULL;
    if (name && *name) return pick_by_name(layout, name, split, err);
    if (layout->count == 1) {
        if (role != MT_SPLIT_VAL) *split = layout->splits;
        return MT_OK;
    }
    size_t count = find_kind(layout, roles[role].first, split);
    if (!count) count = find_kind(layout, roles[role].second, split);
    if (count == 1 || (count == 0 && role == MT_SPLIT_VAL)) return MT_OK;
    mt_error_set(err, MT_ERR_INPUT, "%s split is named as one for %s; choose with %s",
                 count ? "more than one" : "no", roles[role].purpose, roles[role].setting);
    return offer_splits(layout, err);
}
