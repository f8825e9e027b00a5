#include "data/dataset.h"

#include "base/log.h"
#include "base/poll.h"
#include "data/builtin.h"
#include "data/layout.h"
#include "data/split_name.h"
#include "data/store_check.h"

static mt_status read_builtin(const mt_data_config *data, mt_split_role role, const char *name,
                              mt_store **out, mt_error *err)
{
    mt_split splits[] = {{.name = "train"}, {.name = "val"}};
    const mt_layout layout = {.splits = splits, .count = MT_COUNT(splits)};
    const mt_split *split;
    const mt_status status = mt_layout_pick(&layout, role, name, &split, err);
    if (status != MT_OK) mt_error_prefix(err, "the built-in data set");
    return status == MT_OK && split ? mt_builtin_store(data, split->name, out, err) : status;
}

static mt_status find_split(const char *path, mt_split_role role, const char *name, mt_stop stop,
                            mt_layout *layout, const mt_split **split, mt_error *err)
{
    mt_activity_phase("reading annotations");
    mt_activity_item(path);
    MT_TRY(mt_layout_find(path, stop, layout, err));
    const mt_status status = mt_layout_pick(layout, role, name, split, err);
    if (status != MT_OK) mt_error_prefix(err, "%s", path);
    return status;
}

static void warn_if_held_out(const mt_split *train, const char *path, const mt_log *log)
{
    const mt_split_kind kind = mt_split_meaning_of(train->name).kind;
    if (kind == MT_NAMED_VAL || kind == MT_NAMED_TEST)
        mt_warn(log, "%s: training on split %s, since there is no other", path, train->name);
}

static void warn_if_trained_on(const mt_layout *layout, const mt_split *val, const char *train_name,
                               const mt_log *log)
{
    const mt_split *train;
    mt_error reported_for_training;
    if (mt_layout_pick(layout, MT_SPLIT_TRAIN, train_name, &train, &reported_for_training) != MT_OK)
        return;
    if (train == val || (mt_split_meaning_of(train->name).kind == MT_NAMED_TRAINVAL &&
                         mt_split_meaning_of(val->name).kind == MT_NAMED_VAL))
        mt_warn(log,
                "training on split %s and validating on split %s: its metrics will be too high",
                train->name, val->name);
}

static mt_status check_split(const mt_split *split, mt_split_role role, bool optional,
                             const mt_log *log, mt_stop stop, mt_store **store, mt_error *err)
{
    if (!(*store)->image_count) {
        const char *source = split->list ? split->list : split->labels;
        if (!optional)
            return mt_fail(err, MT_ERR_INPUT, "%s: split %s has no images", source, split->name);
        mt_warn(log, "%s: split %s has no images, so there is no validation", source, split->name);
        mt_store_free(*store);
        *store = NULL;
        return MT_OK;
    }
    MT_TRY(mt_check_images(*store, split->labels, log, stop, err));
    return role == MT_SPLIT_TRAIN ? mt_check_training_boxes(*store, split->labels, log, err)
                                  : MT_OK;
}

static mt_status read_split(const mt_split *split, const mt_log *log, mt_stop stop, mt_store **out,
                            mt_error *err)
{
    mt_problems problems = {.log = log};
    mt_status status = split->format->read(split, &problems, stop, out, err);
    if (status == MT_OK) status = mt_problems_flush(&problems, err);
    mt_problems_free(&problems);
    return status;
}

static mt_status conclude(mt_status status, mt_layout *layout, mt_store **out)
{
    mt_activity_item(NULL);
    mt_layout_free(layout);
    if (status != MT_OK) {
        mt_store_free(*out);
        *out = NULL;
    }
    return status;
}

mt_status mt_dataset_read(const mt_data_config *data, mt_split_role role, const char *name,
                          const mt_log *log, mt_stop stop, mt_store **out, mt_error *err)
{
    *out = NULL;
    MT_TRY(mt_poll(stop, err));
    if (!data->path[0]) return read_builtin(data, role, name, out, err);
    const bool named = name && *name;
    mt_layout layout = {0};
    const mt_split *split = NULL;
    mt_status status = find_split(data->path, role, name, stop, &layout, &split, err);
    if (status == MT_OK && split) status = read_split(split, log, stop, out, err);
    if (status == MT_OK && split)
        status = check_split(split, role, role == MT_SPLIT_VAL && !named, log, stop, out, err);
    if (status == MT_OK && *out && role == MT_SPLIT_TRAIN && !named)
        warn_if_held_out(split, data->path, log);
    if (status == MT_OK && *out && role == MT_SPLIT_VAL)
        warn_if_trained_on(&layout, split, data->train_split, log);
    return conclude(status, &layout, out);
}

mt_status mt_dataset_read_truth(const char *path, const char *split, const mt_log *log,
                                mt_store **out, mt_error *err)
{
    *out = NULL;
    mt_layout layout = {0};
    const mt_split *found = NULL;
    mt_status status = find_split(path, MT_SPLIT_EVAL, split, (mt_stop){0}, &layout, &found, err);
    if (status == MT_OK) status = read_split(found, log, (mt_stop){0}, out, err);
    if (status == MT_OK && (*out)->sizing == MT_SIZING_FRACTIONS)
        status = mt_check_images(*out, found->labels, log, (mt_stop){0}, err);
    return conclude(status, &layout, out);
}
