#include "io/proposals/intake.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "io/proposals/fit.h"

#include <stdlib.h>

/* py-faster-rcnn asks for corners two pixels apart, and both belong to the box. */
enum { SELECTIVE_SEARCH_SIDE = 3 };

const mt_problem_kind mt_bad_proposals = {"bad_proposals", "proposals that cannot be read"};
static const mt_problem_kind misfit = {"misfit_proposals",
                                       "files of proposals that do not fit their images"};
static const mt_problem_kind outside = {
    "proposals_outside", "images with most proposals reaching outside, which are clipped"};
static const mt_problem_kind void_boxes = {
    "void_proposals", "images with proposals that are inverted or not finite, which are left out"};
static const mt_problem_kind unranked = {
    "unranked_proposals", "images whose proposals have no scores, so that the first are kept; to "
                          "keep all, raise data.proposals_train and data.proposals_test"};
static const mt_problem_kind repeated = {"repeated_proposals",
                                         "images with several entries of proposals; one counts"};
static const mt_problem_kind ambiguous = {
    "ambiguous_proposal_ids",
    "files whose ids were taken for the numbers in file names, not for image ids"};

typedef struct {
    mt_intake *intake;
    const mt_entries *entries;
    mt_box_order order;
    mt_fit fit;
    mt_rows rows;
    uint64_t *ranks;
    mt_box *boxes;
    size_t rank_capacity, box_capacity;
} taker;

static int compare_ranks(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* Copies the rows to `boxes`, best first. Equal scores keep their order. */
static mt_status rank_rows(taker *t, mt_error *err)
{
    const size_t count = t->rows.count;
    if (count > UINT32_MAX) return mt_fail(err, MT_ERR_INPUT, "it has 2^32 boxes or more");
    MT_TRY(mt_reserve(&t->ranks, &t->rank_capacity, count, sizeof *t->ranks, err));
    MT_TRY(mt_reserve(&t->boxes, &t->box_capacity, count, sizeof *t->boxes, err));
    bool sorted = true;
    for (size_t i = 0; i < count; i++) {
        const float score = t->rows.items[i].values[MT_ROW_SCORE];
        t->ranks[i] = mt_rank_key(isnan(score) ? -INFINITY : score, (uint32_t)i);
        sorted &= i == 0 || t->ranks[i - 1] < t->ranks[i];
    }
    if (!sorted) qsort(t->ranks, count, sizeof *t->ranks, compare_ranks);
    for (size_t i = 0; i < count; i++)
        memcpy(&t->boxes[i], t->rows.items[mt_rank_index(t->ranks[i])].values, sizeof *t->boxes);
    return MT_OK;
}

static int compare_boxes(const void *a, const void *b, void *boxes)
{
    const char *bytes = boxes;
    return memcmp(bytes + *(const uint64_t *)a * sizeof(mt_box),
                  bytes + *(const uint64_t *)b * sizeof(mt_box), sizeof(mt_box));
}

static int compare_boxes_then_places(const void *a, const void *b, void *boxes)
{
    const int order = compare_boxes(a, b, boxes);
    return order ? order : compare_ranks(a, b);
}

/* What is to be dropped loses its area. */
static void tidy_selective_search(taker *t, mt_box_order order)
{
    const size_t count = t->rows.count;
    for (size_t i = 0; i < count; i++) {
        mt_box *box = &t->boxes[i];
        const float moved = order == MT_ORDER_XYWH ? 1 : 0;
        *box = (mt_box){box->x1 - 1, box->y1 - 1, box->x2 - moved, box->y2 - moved};
        if (!mt_box_has_sides(*box, SELECTIVE_SEARCH_SIDE)) *box = (mt_box){0};
        t->ranks[i] = i;
    }
    if (count) qsort_r(t->ranks, count, sizeof *t->ranks, compare_boxes_then_places, t->boxes);
    for (size_t i = count; i-- > 1;)
        if (compare_boxes(&t->ranks[i - 1], &t->ranks[i], t->boxes) == 0)
            t->boxes[t->ranks[i]] = (mt_box){0};
}

static bool has_scores(const mt_rows *rows)
{
    for (size_t i = 1; i < rows->count; i++)
        if (rows->items[i].values[MT_ROW_SCORE] != rows->items->values[MT_ROW_SCORE]) return true;
    return false;
}

static mt_status take_rows(taker *t, size_t entry, size_t image, mt_error *err)
{
    const mt_entries *entries = t->entries;
    const mt_store *store = t->intake->request->store;
    const char *name = mt_store_file_name(store, image);
    t->rows.count = 0;
    t->rows.order = MT_ORDER_AUTO;
    MT_TRY(entries->load(entries->context, entry, &t->rows, err));
    MT_TRY(rank_rows(t, err));

    const size_t count = t->rows.count;
    const mt_box_order order = t->rows.order ? t->rows.order : t->order;
    if (mt_fit_add(&t->fit, store, image, t->boxes, count, order))
        mt_problem_note(t->intake->problems, &outside, "%s: %s, of %dx%d pixels", entries->path,
                        name, store->images[image].width, store->images[image].height);
    size_t voids = 0;
    for (mt_box *box = t->boxes; count && box < t->boxes + count; box++) {
        *box = mt_box_in_order(*box, order);
        voids += !mt_box_has_sides(*box, 0) || !isfinite(mt_box_area(*box));
    }
    if (voids)
        mt_problem_note(t->intake->problems, &void_boxes, "%s: %zu of the %zu of %s", entries->path,
                        voids, count, name);
    if (entries->selective_search) tidy_selective_search(t, order);
    mt_proposals_set(t->intake->proposals, image, (const float *)t->boxes, count);
    const int kept = mt_proposals_of(t->intake->proposals, image).count;
    if (kept == mt_proposals_limit(t->intake->proposals) && count > (size_t)kept &&
        !has_scores(&t->rows))
        mt_problem_note(t->intake->problems, &unranked, "%s: %d of the %zu of %s", entries->path,
                        kept, count, name);
    return MT_OK;
}

static mt_status take_entry(taker *t, size_t entry, size_t image, mt_error *err)
{
    const mt_entries *entries = t->entries;
    mt_proposals_refer(t->intake->proposals, image, (mt_proposal_list){0});
    const mt_status status = entries->refer ? entries->refer(entries->context, entry, image, err)
                                            : take_rows(t, entry, image, err);
    if (status == MT_ERR_INPUT && !mt_starts_with(err->message, entries->path))
        mt_error_prefix(err, "%s: entry %zu, for %s", entries->path, entry + 1,
                        mt_store_file_name(t->intake->request->store, image));
    t->intake->rejected |= status != MT_OK;
    return mt_problem_survive(t->intake->problems, &mt_bad_proposals, status, err);
}

static mt_status take_matched(taker *t, const mt_match *match, mt_error *err)
{
    mt_intake *intake = t->intake;
    const mt_proposal_request *request = intake->request;
    const size_t images = request->store->image_count;
    for (size_t i = 0; i < images; i++) {
        const mt_image_match *found = &match->images[i];
        const mt_standing standing = found->other_split ? MT_HAS_OTHER_SPLITS
                                     : match->loose     ? MT_HAS_LIKELY
                                                        : MT_HAS_OWN;
        if (!t->entries->refer)
            mt_log_progress(request->log, "reading proposals", i ? (double)i + 1 : 0,
                            (double)images, "");
        if (found->entry < 0 || standing <= intake->standings[i]) continue;
        MT_TRY(mt_poll(request->stop, err));
        MT_TRY(take_entry(t, (size_t)found->entry, i, err));
        intake->standings[i] = standing;
        if (found->repeated)
            mt_problem_note(intake->problems, &repeated, "%s: %s", t->entries->path,
                            mt_store_file_name(request->store, i));
    }
    const mt_status status = mt_fit_judge(&t->fit, t->entries->path, t->order,
                                          intake->order != MT_ORDER_AUTO, intake->problems, err);
    intake->rejected |= status != MT_OK;
    return mt_problem_survive(intake->problems, &misfit, status, err);
}

static void add_hint(mt_intake *intake, const mt_entries *entries, const mt_match *match)
{
    if (match->stray >= 0)
        mt_text_printf(&intake->hints, "; the entry \"%.200s\" of %s is for no single image here",
                       entries->keys.items[match->stray], entries->path);
    if (entries->keys.kind == MT_KEYS_NONE && !match->matched)
        mt_text_printf(&intake->hints,
                       "; %s names no images, so it needs one entry for each, but has %zu",
                       entries->path, entries->keys.count);
}

mt_status mt_intake_entries(mt_intake *intake, const mt_entries *entries, mt_error *err)
{
    const mt_box_order own = entries->order ? entries->order : MT_ORDER_XYXY;
    taker t = {.intake = intake, .entries = entries, .order = intake->order ? intake->order : own};
    mt_match match;
    mt_status status =
        mt_match_keys(intake->request->store, entries->keys, intake->request->stop, &match, err);
    if (status == MT_OK) {
        add_hint(intake, entries, &match);
        if (match.ambiguous) mt_problem_note(intake->problems, &ambiguous, "%s", entries->path);
        status = take_matched(&t, &match, err);
    }
    free(match.images);
    mt_rows_free(&t.rows);
    free(t.ranks);
    free(t.boxes);
    return status;
}
