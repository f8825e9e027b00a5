#include "data/question_source.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/hold_out.h"
#include "data/question_builder.h"
#include "data/question_builtin.h"
#include "data/question_files.h"
#include "data/question_reader.h"
#include "data/source.h"
#include "data/unread_format.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *place_of(const mt_question_source *source)
{
    return source->data->path[0] ? source->data->path : "the built-in data set";
}

static mt_status explain_absence(const char *path, mt_stop stop, mt_error *err)
{
    if (access(path, R_OK) != 0)
        return mt_fail(err, MT_ERR_INPUT, "%s: cannot open: %s", path, mt_reason(errno).text);
    MT_TRY(mt_refuse_archive(path, err));
    if (!mt_is_folder(path)) { /* the reader says what is wrong, and where */
        const mt_split lone = {.name = "", .labels = "", .list = (char *)path};
        mt_problems unheard = {0};
        mt_questions *questions;
        const mt_status status = mt_questions_read(&lone, &unheard, stop, &questions, err);
        mt_questions_free(questions);
        mt_problems_free(&unheard);
        MT_TRY(status);
    }
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: no VQA questions found; looked for JSON files such as "
                   "v2_OpenEnded_mscoco_train2014_questions.json",
                   path);
}

mt_status mt_question_source_open(mt_question_source *source, mt_error *err)
{
    static const mt_problem_kind choice = {"layout_choice", "doubts about which files to read"};
    const mt_data_config *data = source->data;
    mt_layout *layout = &source->layout;
    mt_activity_phase("reading questions");
    MT_TRY(mt_poll(source->stop, err));
    if (!data->path[0]) {
        if (data->join.count)
            return mt_fail(err, MT_ERR_INPUT,
                           "data.join needs data.path: the built-in set joins none");
        MT_TRY(mt_layout_add(layout, NULL, "train", "", "", err));
        return mt_layout_add(layout, NULL, "val", "", "", err);
    }
    const char *barren;
    MT_TRY(mt_question_files_find(data, source->stop, layout, &barren, err));
    if (barren) return explain_absence(barren, source->stop, err);
    if (*layout->notice) mt_problem_note(source->problems, &choice, "%s", layout->notice);
    return MT_OK;
}

mt_status mt_question_source_pick(const mt_question_source *source, mt_split_role role,
                                  const char *name, const mt_split **split, mt_error *err)
{
    const mt_layout *layout = &source->layout;
    if (mt_layout_pick(layout, role, name, split, err) == MT_OK) return MT_OK;
    const size_t length = strlen(name);
    size_t matches = 0;
    for (size_t i = 0; length && i < layout->count; i++) {
        const char *full = layout->splits[i].name;
        if (strncmp(full, name, length) != 0 || strlen(full) != length + 4 ||
            strspn(full + length, "0123456789") != 4)
            continue;
        *split = &layout->splits[i];
        matches++;
    }
    if (matches == 1) return MT_OK;
    mt_error_prefix(err, "%s", place_of(source));
    return MT_ERR_INPUT;
}

mt_status mt_question_source_roles(const mt_question_source *source, mt_question_roles *roles,
                                   mt_error *err)
{
    const char *train = source->data->train_split, *val = source->data->val_split;
    *roles = (mt_question_roles){0};
    if (mt_question_source_pick(source, MT_SPLIT_TRAIN, train, &roles->train[0], err) != MT_OK) {
        if (strcmp(train, "trainval") != 0) return MT_ERR_INPUT;
        MT_TRY(mt_question_source_pick(source, MT_SPLIT_TRAIN, "train", &roles->train[0], err));
        MT_TRY(mt_question_source_pick(source, MT_SPLIT_VAL, "val", &roles->train[1], err));
    }
    if (strcmp(val, MT_HELD_OUT_SPLIT) == 0) return MT_OK;
    MT_TRY(mt_question_source_pick(source, MT_SPLIT_VAL, val, &roles->val, err));
    if (!*val && (roles->val == roles->train[0] || roles->val == roles->train[1]))
        roles->val = NULL;
    return MT_OK;
}

static mt_status look_for_questions(void *found, mt_json_event *event, mt_error *err)
{
    (void)err;
    event->skip = event->kind == MT_JSON_KEY;
    *(bool *)found |= event->skip && mt_json_equals(event, "questions");
    return MT_OK;
}

/* The questions may follow the annotations in their file. */
static mt_status read_lone_file(const mt_question_source *source, const mt_split *split,
                                mt_questions **out, mt_error *err)
{
    bool has_questions = false;
    MT_TRY(
        mt_json_parse_file(split->labels, source->stop, look_for_questions, &has_questions, err));
    if (!has_questions)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: the questions of these annotations were not found; put their file "
                       "beside it, or name it with a second --data",
                       split->labels);
    const mt_split both = {.name = split->name, .labels = split->labels, .list = split->labels};
    return mt_questions_read(&both, source->problems, source->stop, out, err);
}

mt_status mt_question_source_read(const mt_question_source *source, const mt_split *split,
                                  mt_questions **out, mt_error *err)
{
    *out = NULL;
    if (!source->data->path[0]) {
        MT_TRY(mt_builtin_questions(source->data, split->name, out, err));
    } else if (*split->list || source->answers_suffice) {
        MT_TRY(mt_questions_read(split, source->problems, source->stop, out, err));
    } else {
        MT_TRY(read_lone_file(source, split, out, err));
    }
    if ((*out)->count) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: split %s has no questions", mt_questions_source(*out),
                   split->name);
}

/* Replaces `*train` by it and `more` together. */
static mt_status join(const mt_question_source *source, mt_questions **train,
                      const mt_questions *more, mt_error *err)
{
    mt_questions *first = *train;
    const mt_questions *const parts[] = {first, more};
    mt_question_builder builder;
    mt_status status = mt_question_builder_start(&builder, "trainval", first->path, err);
    for (size_t part = 0; part < MT_COUNT(parts); part++)
        for (size_t i = 0; i < parts[part]->count && status == MT_OK; i++)
            status = mt_question_builder_copy(&builder, parts[part], i, err);
    if (status == MT_OK) status = mt_question_builder_sort(&builder, source->problems, err);
    mt_questions_free(first);
    return mt_question_builder_end(&builder, status, train);
}

static mt_status choose_held_images(const mt_data_config *data, const mt_questions *all, bool *held,
                                    size_t *count, mt_error *err)
{
    mt_names names = {0};
    mt_status status = MT_OK;
    for (size_t i = 0; i < all->image_count && status == MT_OK; i++) {
        char digits[MT_ID_DIGITS];
        const char *key = mt_image_key(all->images[i].id, mt_questions_image_name(all, i), digits);
        status = mt_names_add(&names, key, strlen(key), err);
    }
    if (status == MT_OK)
        status = mt_hold_out_names(&names, data->val_fraction, data->split_seed, held, count, err);
    mt_names_free(&names);
    return status;
}

static bool is_held(const void *held, const mt_questions *questions, size_t index)
{
    return ((const bool *)held)[questions->items[index].image];
}

static bool is_kept(const void *held, const mt_questions *questions, size_t index)
{
    return !is_held(held, questions, index);
}

static mt_status cut(const mt_question_source *source, const bool *flags, mt_questions **train,
                     mt_questions **held, mt_error *err)
{
    mt_questions *rest;
    MT_TRY(mt_questions_select(*train, is_held, flags, held, err));
    MT_TRY(mt_questions_select(*train, is_kept, flags, &rest, err));
    mt_questions_free(*train);
    *train = rest;
    const mt_split *own;
    mt_error absent;
    const bool taken = mt_layout_pick(&source->layout, MT_SPLIT_VAL, "val", &own, &absent) == MT_OK;
    char *name = mt_strdup(taken ? MT_HELD_OUT_SPLIT : "val", err);
    if (!name) return MT_ERR_MEMORY;
    free((*held)->split);
    (*held)->split = name;
    return MT_OK;
}

mt_status mt_question_source_read_train(const mt_question_source *source,
                                        const mt_question_roles *roles, mt_questions **train,
                                        mt_questions **held, mt_error *err)
{
    *held = NULL;
    MT_TRY(mt_question_source_read(source, roles->train[0], train, err));
    MT_TRY(mt_questions_require_answers(*train, err));
    if (roles->train[1]) {
        mt_questions *more;
        mt_status status = mt_question_source_read(source, roles->train[1], &more, err);
        if (status == MT_OK) status = mt_questions_require_answers(more, err);
        if (status == MT_OK) status = join(source, train, more, err);
        mt_questions_free(more);
        MT_TRY(status);
    }
    if (roles->val || !(source->data->val_fraction > 0)) return MT_OK;
    bool *flags = mt_alloc((*train)->image_count, sizeof *flags, err);
    if (!flags) return MT_ERR_MEMORY;
    size_t count = 0;
    mt_status status = choose_held_images(source->data, *train, flags, &count, err);
    if (status == MT_OK && count) status = cut(source, flags, train, held, err);
    free(flags);
    return status;
}

void mt_question_source_announce(const mt_question_source *source, const mt_questions *train,
                                 const mt_questions *held)
{
    if (!held) return;
    mt_info(source->problems->log,
            "The questions about %zu of the %zu images of split %s are held out of training, for "
            "validation (data.val_fraction = %g, data.split_seed = %" PRIu64 ")",
            held->image_count, held->image_count + train->image_count, train->split,
            source->data->val_fraction, source->data->split_seed);
}
