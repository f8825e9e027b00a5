#include "data/question_files.h"

#include "base/json.h"
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { SEARCH_DEPTH = 2 }; /* as in vqa/raw/annotations */
enum { MAX_FILES = 1000 };

typedef enum { NEITHER, QUESTIONS, ANNOTATIONS } file_kind;

typedef struct {
    file_kind kind;
    bool decided, in_annotations;
} verdict;

/* COCO has "annotations" too, so the first of them must show a question's id. */
static mt_status sniff(void *context, mt_json_event *event, mt_error *err)
{
    verdict *v = context;
    if (event->kind == MT_JSON_KEY && event->depth == 1) {
        v->in_annotations = mt_json_equals(event, "annotations");
        if (mt_json_equals(event, "questions")) v->kind = QUESTIONS;
        v->decided = v->kind == QUESTIONS || mt_json_equals(event, "images");
        event->skip = !v->in_annotations;
    } else if (event->kind == MT_JSON_KEY) {
        if (mt_json_equals(event, "question_id")) v->kind = ANNOTATIONS;
        v->decided = v->kind == ANNOTATIONS;
        event->skip = true;
    } else {
        v->decided = event->depth == 0 ? event->kind != MT_JSON_OBJECT_BEGIN
                                       : event->kind == MT_JSON_OBJECT_END;
    }
    return v->decided ? mt_fail(err, MT_STOPPED, "seen enough") : MT_OK;
}

/* A file that cannot be read is of neither kind. */
static mt_status judge(const char *path, mt_stop stop, verdict *v, mt_error *err)
{
    *v = (verdict){0};
    const mt_status status = mt_json_parse_file(path, stop, sniff, v, err);
    return v->decided || status == MT_ERR_INPUT ? MT_OK : status;
}

mt_status mt_is_question_file(const char *path, mt_stop stop, bool *is, mt_error *err)
{
    verdict v;
    const mt_status status = judge(path, stop, &v, err);
    *is = v.kind != NEITHER;
    return status;
}

typedef struct {
    char *path;
    char split[MT_NAME_MAX];
    file_kind kind;
    bool v2, multiple_choice;
    bool wanted; /* else it only serves as another's partner */
} candidate;

typedef struct {
    candidate *items;
    size_t count, capacity;
    mt_stop stop;
} candidates;

static bool is_word(const char *word, size_t length, const char *text)
{
    return strlen(text) == length && strncasecmp(word, text, length) == 0;
}

/* "v2_OpenEnded_mscoco_val2014_questions" names the split "val2014". */
static void read_name(const char *name, size_t name_length, candidate *file)
{
    static const char *const usual[] = {"v1",       "v2",        "vqa",           "mscoco",
                                        "question", "questions", "annotation",    "annotations",
                                        "answers",  "OpenEnded", "MultipleChoice"};
    for (size_t at = 0, length; at < name_length; at += length + 1) {
        const char *word = name + at;
        length = strcspn(word, "_-. ");
        file->v2 |= is_word(word, length, "v2");
        file->multiple_choice |= is_word(word, length, "MultipleChoice");
        bool telling = length > 0;
        for (size_t i = 0; i < MT_COUNT(usual); i++)
            telling &= !is_word(word, length, usual[i]);
        const size_t used = strlen(file->split), joint = used && at;
        if (telling)
            snprintf(file->split + used, sizeof file->split - used, "%.*s", (int)(length + joint),
                     word - joint);
    }
}

/* A name that says nothing, as in train/questions.json, leaves it to the folder. */
static void name_split(const char *path, candidate *file)
{
    const char *name = mt_path_name(path);
    read_name(name, strlen(name) - (mt_ends_with(name, ".json") ? strlen(".json") : 0), file);
    if (*file->split) return;
    char parent[MT_PATH_MAX];
    mt_path_parent(parent, path);
    name = mt_path_name(parent);
    if (mt_split_meaning_of(name).kind != MT_NAMED_OTHER) read_name(name, strlen(name), file);
    if (!*file->split) strcpy(file->split, MT_UNNAMED_SPLIT);
}

static file_kind kind_by_name(const char *name)
{
    return strcasestr(name, "annotation") ? ANNOTATIONS
           : strcasestr(name, "question") ? QUESTIONS
                                          : NEITHER;
}

static mt_status add_file(candidates *all, const char *path, bool wanted, mt_error *err)
{
    verdict v;
    MT_TRY(judge(path, all->stop, &v, err));
    candidate file = {.kind = v.kind, .wanted = wanted};
    /* A damaged file that is named like one of ours gets its error when it is read. */
    if (!v.decided) file.kind = kind_by_name(mt_path_name(path));
    if (!v.decided && file.kind == ANNOTATIONS) file.wanted = false;
    if (file.kind == NEITHER) return MT_OK;
    if (all->count == MAX_FILES)
        return mt_fail(err, MT_ERR_INPUT, "%s: more than the limit of %d VQA files", path,
                       MAX_FILES);
    name_split(path, &file);
    MT_TRY(mt_reserve(&all->items, &all->capacity, all->count + 1, sizeof file, err));
    if (!(file.path = mt_strdup(path, err))) return MT_ERR_MEMORY;
    all->items[all->count++] = file;
    return MT_OK;
}

/* Below the folder that was given, only files or folders that are named like ours are opened. */
static mt_status add_folder(candidates *all, const char *folder, int depth, bool wanted,
                            mt_error *err)
{
    mt_names names = {0};
    const bool likely = wanted && (depth == SEARCH_DEPTH || kind_by_name(mt_path_name(folder)));
    char path[MT_PATH_MAX];
    mt_status status = mt_list_if_allowed(folder, all->stop, &names, err);
    for (size_t i = 0; i < names.count && status == MT_OK; i++) {
        const char *name = names.items[i];
        if (!mt_ends_with(name, ".json") || !(likely || kind_by_name(name))) continue;
        status = mt_path(path, err, "%s/%s", folder, name);
        if (status == MT_OK) status = add_file(all, path, wanted, err);
    }
    const bool descend = status == MT_OK && depth && names.count;
    mt_names_free(&names);
    if (descend) status = mt_list_folder(folder, NULL, all->stop, &names, err);
    for (size_t i = 0; i < names.count && status == MT_OK; i++) {
        const char *name = names.items[i];
        if (strcmp(name, "__MACOSX") == 0 || (!wanted && !kind_by_name(name))) continue;
        status = mt_path(path, err, "%s/%s", folder, name);
        if (status == MT_OK) status = add_folder(all, path, depth - 1, wanted, err);
    }
    mt_names_free(&names);
    return status;
}

static mt_status add_path(candidates *all, const char *given, mt_error *err)
{
    char path[MT_PATH_MAX], folder[MT_PATH_MAX];
    MT_TRY(mt_path(path, err, "%s", given));
    if (mt_is_folder(mt_drop_last_slashes(path)))
        return add_folder(all, path, SEARCH_DEPTH, true, err);
    const size_t before = all->count;
    if (mt_is_file(path)) MT_TRY(add_file(all, path, true, err));
    if (all->count == before || !all->items[before].wanted) return MT_OK;
    /* Its partner is beside it, or as in the official layout in ../Questions or ../Annotations. */
    mt_path_parent(folder, path);
    MT_TRY(add_folder(all, folder, 0, false, err));
    const char *name = mt_path_name(folder);
    if (!kind_by_name(name)) return MT_OK;
    MT_TRY(mt_go_up(folder, err));
    return add_folder(all, folder, 1, false, err);
}

static bool any_wanted(const candidates *all, size_t first)
{
    for (size_t i = first; i < all->count; i++)
        if (all->items[i].wanted) return true;
    return false;
}

static void free_candidates(candidates *all)
{
    for (size_t i = 0; i < all->count; i++)
        free(all->items[i].path);
    free(all->items);
}

mt_status mt_has_question_files(const char *path, mt_stop stop, bool *has, mt_error *err)
{
    candidates all = {.stop = stop};
    const mt_status status = add_path(&all, path, err);
    *has = any_wanted(&all, 0);
    free_candidates(&all);
    return status;
}

static bool same_split(const candidate *a, const candidate *b)
{
    return a->v2 == b->v2 && strcmp(a->split, b->split) == 0;
}

/* v1's multiple-choice file repeats the open-ended one's questions. */
static int rank_of(const candidate *file)
{
    return 2 * file->wanted + !file->multiple_choice;
}

/* The file of that kind in the split of `member`, or NULL. */
static mt_status find_member(const candidates *all, const candidate *member, file_kind kind,
                             const candidate **best, mt_error *err)
{
    const candidate *rival = NULL;
    *best = NULL;
    for (const candidate *file = all->items; file < all->items + all->count; file++) {
        if (file->kind != kind || !same_split(file, member)) continue;
        if (!*best || rank_of(file) > rank_of(*best)) {
            *best = file;
            rival = NULL;
        } else if (rank_of(file) == rank_of(*best) && file->wanted &&
                   strcmp(file->path, (*best)->path) != 0) {
            rival = file;
        }
    }
    if (!rival) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s and %s are both of split %s; give the path of one data set", (*best)->path,
                   rival->path, member->split);
}

/* Just one file of each kind make a pair, unless their names are of different splits. */
static void pair_the_only_two(candidates *all)
{
    candidate *only[ANNOTATIONS + 1] = {0};
    for (candidate *file = all->items; file < all->items + all->count; file++) {
        if (!file->wanted) continue;
        if (only[file->kind]) return;
        only[file->kind] = file;
    }
    candidate *questions = only[QUESTIONS], *annotations = only[ANNOTATIONS];
    if (!questions || !annotations || same_split(questions, annotations) ||
        (mt_split_meaning_of(questions->split).kind &&
         mt_split_meaning_of(annotations->split).kind))
        return;
    memcpy(annotations->split, questions->split, sizeof questions->split);
    annotations->v2 = questions->v2;
}

static mt_status add_split(const candidates *all, const candidate *first, mt_layout *layout,
                           mt_error *err)
{
    const candidate *questions, *annotations;
    bool has_v2 = false;
    for (const candidate *file = all->items; file < all->items + all->count; file++) {
        if (!file->wanted) continue;
        if (file < first && same_split(file, first)) return MT_OK;
        has_v2 |= file->v2 && strcmp(file->split, first->split) == 0;
    }
    MT_TRY(find_member(all, first, QUESTIONS, &questions, err));
    MT_TRY(find_member(all, first, ANNOTATIONS, &annotations, err));
    const bool outranked = has_v2 && !first->v2;
    char name[sizeof first->split + sizeof "v1_"];
    snprintf(name, sizeof name, "%s%s", outranked ? "v1_" : "", first->split);
    if (outranked && !layout->notice[0])
        mt_layout_note(layout,
                       "VQA v1 and v2 are both here, so v2 is the default and v1's splits have "
                       "names such as %s",
                       name);
    return mt_layout_add(layout, NULL, name, annotations ? annotations->path : "",
                         questions ? questions->path : "", err);
}

mt_status mt_question_files_find(const mt_data_config *data, mt_stop stop, mt_layout *layout,
                                 const char **barren, mt_error *err)
{
    candidates all = {.stop = stop};
    mt_status status = MT_OK;
    *barren = NULL;
    for (int i = 0; i <= data->join.count && status == MT_OK && !*barren; i++) {
        const char *path = i ? data->join.values[i - 1] : data->path;
        const size_t before = all.count;
        status = add_path(&all, path, err);
        if (!any_wanted(&all, before)) *barren = path;
    }
    if (all.count) pair_the_only_two(&all);
    for (size_t i = 0; i < all.count && status == MT_OK && !*barren; i++)
        if (all.items[i].wanted) status = add_split(&all, &all.items[i], layout, err);
    free_candidates(&all);
    return status;
}
