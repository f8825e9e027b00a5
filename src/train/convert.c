/* mt_convert: the data as it is read, as one COCO file. */
#include "mtrain/data.h"

#include "base/encoding.h"
#include "base/log.h"
#include "data/coco_writer.h"
#include "data/pieces.h"
#include "io/file_set.h"
#include "train/session.h"

/* Of all that is read, only COCO annotations are called .json. */
static mt_status check_target(const mt_pieces *pieces, const char *out, mt_error *err)
{
    mt_file_set labels = {0};
    mt_status status = MT_OK;
    for (int i = 0; i < pieces->source_count; i++) {
        const mt_layout *layout = &pieces->sources[i].found;
        for (size_t k = 0; k < layout->count && status == MT_OK; k++)
            status = mt_file_set_add(&labels, layout->splits[k].labels, k, err);
    }
    mt_file_set_finish(&labels);
    if (status == MT_OK && mt_file_set_find(&labels, out) >= 0)
        status = mt_fail(err, MT_ERR_INPUT,
                         "%s is part of the data set that is read; choose another --out", out);
    mt_file_set_free(&labels);
    return status;
}

static void note_unwritable_names(const mt_store *store, mt_problems *problems)
{
    static const mt_problem_kind kind = {
        "non_utf8_name", "file names that are not UTF-8, which JSON cannot hold; rename them"};
    for (size_t i = 0; i < store->image_count; i++)
        if (!mt_is_utf8(mt_store_file_name(store, i)))
            mt_problem_note(problems, &kind, "%s/%s", store->image_folder,
                            mt_store_file_name(store, i));
}

static mt_status gather(const mt_convert_options *options, mt_pieces *pieces, mt_store **all,
                        mt_error *err)
{
    MT_TRY(mt_pieces_open(pieces, err));
    MT_TRY(check_target(pieces, options->out, err));
    if (options->split && *options->split)
        MT_TRY(mt_pieces_add(pieces, MT_SPLIT_EVAL, options->split, err));
    else /* Joined sets each have their own validation images, which one file can only record. */
        MT_TRY(mt_pieces_add_all(pieces, pieces->source_count > 1, err));
    mt_pieces_announce(pieces);
    for (size_t i = 0; i < pieces->count; i++)
        MT_TRY(mt_piece_check_images(&pieces->items[i], MT_OPEN_UNSIZED, NULL, err));
    MT_TRY(mt_pieces_take(pieces, MT_USE_ANY, all, err));
    if (*all) note_unwritable_names(*all, &pieces->problems);
    return MT_OK;
}

static mt_status convert(const mt_convert_options *options, mt_session *session, mt_store **all,
                         mt_error *err)
{
    const char *out = options->out;
    if (!out || !mt_ends_with(out, ".json"))
        return mt_fail(err, MT_ERR_INPUT, "--out %s: the name must end with .json", out ? out : "");
    MT_TRY(mt_session_configure(session, err));
    MT_TRY(mt_check_writable(out, err));
    session->config.data.masks = !options->boxes_only;
    mt_pieces pieces = {.data = &session->config.data,
                        .stop = session->stop,
                        .problems.log = session->log,
                        .may_be_empty = true};
    MT_TRY(mt_pieces_close(&pieces, gather(options, &pieces, all, err), err));
    if (!*all) return mt_fail(err, MT_ERR_INPUT, "%s: has no images", session->config.data.path);
    mt_activity_phase("writing annotations");
    MT_TRY(mt_coco_write(*all, out, session->stop, err));
    mt_info(session->log, "Wrote %s: %zu images, %zu objects, %zu classes", out,
            (*all)->image_count, (*all)->object_count, (*all)->class_count);
    return MT_OK;
}

mt_status mt_convert(const mt_convert_options *options, mt_error *err)
{
    mt_session *session;
    mt_store *all = NULL;
    mt_status status = mt_session_create(&options->job, &session, err);
    if (status == MT_OK) status = convert(options, session, &all, err);
    mt_store_free(all);
    mt_session_free(session);
    return status;
}
