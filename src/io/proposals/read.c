/* mt_proposals_read: tries each named file, then says which images are left without. */
#include "io/proposals/proposals.h"

#include "base/memory.h"
#include "base/poll.h"
#include "io/mat_file.h"
#include "io/npy.h"
#include "io/pickle_file.h"
#include "io/proposals/fit.h"
#include "io/proposals/formats.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static const mt_problem_kind missing = {"missing_proposals", "images that the proposals leave out"};
static const mt_problem_kind empty = {"empty_proposals", "images with no usable proposal"};
static const mt_problem_kind other_split = {
    "other_splits_proposals", "images that get the proposals of a namesake in another split"};

static mt_status read_start(const char *path, char start[MT_PICKLE_SIGNATURE_BYTES], mt_error *err)
{
    int fd;
    MT_TRY(mt_open_input(path, &fd, &(uint64_t){0}, err));
    const mt_status status =
        mt_read_some(fd, path, start, MT_PICKLE_SIGNATURE_BYTES, &(size_t){0}, err);
    close(fd);
    return status;
}

static bool all_have_their_own(const mt_intake *intake)
{
    for (size_t i = 0; i < intake->request->store->image_count; i++)
        if (intake->standings[i] != MT_HAS_OWN) return false;
    return true;
}

static mt_status read_path(mt_intake *intake, const char *path, mt_error *err)
{
    char start[MT_PICKLE_SIGNATURE_BYTES] = {0};
    const bool folder = mt_is_folder(path);
    mt_activity_item(path);
    if (!folder) MT_TRY(read_start(path, start, err));
    if (all_have_their_own(intake)) return MT_OK;
    if (folder) return mt_read_image_files(intake, path, err);
    if (mt_is_own_proposals(start)) return mt_read_own_proposals(intake, path, err);
    if (mt_is_npy(start)) return mt_read_npy_proposals(intake, path, err);
    if (mt_is_mat(start) || mt_ends_with(path, ".mat"))
        return mt_read_mat_proposals(intake, path, err);
    const mt_pickle_wrapping wrapping = mt_pickle_wrapping_of(start);
    if (wrapping == MT_PLAIN_PICKLE) return mt_read_pickled_proposals(intake, path, err);
    if (wrapping == MT_ZIPPED_PICKLE) return mt_read_npz_proposals(intake, path, err);
    if (start[0] == '[' || mt_ends_with(path, ".json"))
        return mt_read_json_proposals(intake, path, err);
    if (mt_is_image_file_of_proposals(path)) return mt_read_image_file(intake, path, err);
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: not a file of proposals: expected one from mtrain propose, a pickle, "
                   ".npy, .npz, .mat or COCO results, or a folder with a file for each image",
                   path);
}

/* A check gets each image; anyone else the first, with their number. */
static mt_status report_missing(mt_intake *intake, const char *paths, mt_error *err)
{
    const mt_store *store = intake->request->store;
    size_t count = 0;
    for (size_t i = 0; i < store->image_count; i++)
        count += intake->standings[i] == MT_HAS_NONE;
    const char *hints = mt_text_string(&intake->hints);
    for (size_t i = 0, told = 0; i < store->image_count; i++) {
        if (intake->standings[i] != MT_HAS_NONE) continue;
        const char *name = mt_store_file_name(store, i);
        if (told++ == 0)
            mt_error_set(err, MT_ERR_INPUT,
                         "%s: no proposals for %zu of the %zu images of split %s, such as %s (id "
                         "%" PRId64 ")%s",
                         paths, count, store->image_count, store->split, name, store->images[i].id,
                         hints);
        else
            mt_error_set(err, MT_ERR_INPUT, "%s: none for %s (id %" PRId64 ")", paths, name,
                         store->images[i].id);
        MT_TRY(mt_problem_survive(intake->problems, &missing, MT_ERR_INPUT, err));
        intake->rejected = true;
    }
    return MT_OK;
}

static mt_status conclude(mt_intake *intake, const char *paths, mt_error *err)
{
    const mt_store *store = intake->request->store;
    MT_TRY(report_missing(intake, paths, err));
    if (intake->rejected) return MT_OK;
    for (size_t i = 0; i < store->image_count; i++) {
        const char *name = mt_store_file_name(store, i);
        if (mt_proposals_of(intake->proposals, i).count == 0)
            mt_problem_note(intake->problems, &empty, "%s: %s", paths, name);
        if (intake->standings[i] == MT_HAS_OTHER_SPLITS)
            mt_problem_note(intake->problems, &other_split, "%s: %s of split %s", paths, name,
                            store->split);
    }
    return mt_fit_check_owners(intake->proposals, paths, intake->problems, err);
}

static mt_status read_paths(mt_intake *intake, const mt_path_list *paths, mt_error *err)
{
    const size_t images = intake->request->store->image_count;
    if (!(intake->standings = mt_alloc(images, sizeof *intake->standings, err)))
        return MT_ERR_MEMORY;
    bool unread = false;
    for (int i = 0; i < paths->count; i++) {
        const mt_status status = read_path(intake, paths->values[i], err);
        unread |= status != MT_OK;
        MT_TRY(mt_problem_survive(intake->problems, &mt_bad_proposals, status, err));
    }
    mt_activity_item(NULL);
    if (unread) return MT_OK;

    mt_text all = {0};
    for (int i = 0; i < paths->count; i++)
        mt_text_printf(&all, "%s%s", i ? ", " : "", paths->values[i]);
    mt_status status = mt_text_check(&all, err);
    if (status == MT_OK) status = mt_text_check(&intake->hints, err);
    if (status == MT_OK) status = conclude(intake, all.data, err);
    mt_text_free(&all);
    return status;
}

mt_status mt_proposals_read(const mt_data_config *data, const mt_proposal_request *request,
                            mt_proposals **out, mt_error *err)
{
    *out = NULL;
    const mt_path_list *paths =
        !request->training && data->val_proposals.count ? &data->val_proposals : &data->proposals;
    if (paths->count == 0)
        return mt_fail(err, MT_ERR_INPUT,
                       "this model needs fixed proposals: name them with --proposals or "
                       "data.proposals. mtrain propose makes them");
    const int usual = request->training ? data->proposals_train : data->proposals_test;
    mt_problems own = {.log = request->log};
    mt_intake intake = {.request = request,
                        .order = data->proposal_order,
                        .problems = request->problems ? request->problems : &own};
    mt_status status = mt_proposals_create(request->store, request->limit ? request->limit : usual,
                                           &intake.proposals, err);
    if (status == MT_OK) status = read_paths(&intake, paths, err);
    if (status == MT_OK) status = mt_problems_flush(&own, err);
    mt_problems_free(&own);
    mt_text_free(&intake.hints);
    free(intake.standings);
    if (status == MT_OK)
        *out = intake.proposals;
    else
        mt_proposals_free(intake.proposals);
    return status;
}
