/* intake.h: what the readers of all formats share. A reader lists a file's entries; the intake
 * finds each image's, asks for its boxes, puts them in order and judges them. Ownership:
 * mt_proposals_read owns the intake. Entries are borrowed for the call. Threads: the caller's. */
#ifndef MT_IO_PROPOSALS_INTAKE_H
#define MT_IO_PROPOSALS_INTAKE_H

#include "data/names.h"
#include "io/proposals/match.h"
#include "io/proposals/proposals.h"
#include "io/proposals/rows.h"

/* A later file replaces only what an earlier one gave on weaker grounds. */
typedef enum { MT_HAS_NONE, MT_HAS_OTHER_SPLITS, MT_HAS_LIKELY, MT_HAS_OWN } mt_standing;

typedef struct {
    const mt_proposal_request *request;
    mt_box_order order; /* the user's */
    mt_problems *problems;
    mt_proposals *proposals;
    mt_standing *standings; /* by image */
    mt_text hints;          /* why images may be left without */
    bool rejected;          /* an error was collected */
} mt_intake;

typedef struct {
    const char *path;
    mt_keys keys;
    mt_box_order order;    /* the format's; auto means xyxy */
    bool selective_search; /* counted from 1, and with repeats and slivers to drop */
    /* Fills the empty rows. A message need not name `path` or the entry. */
    mt_status (*load)(void *context, size_t entry, mt_rows *rows, mt_error *err);
    /* In its place, for boxes that are packed already. */
    mt_status (*refer)(void *context, size_t entry, size_t image, mt_error *err);
    void *context;
} mt_entries;

mt_status mt_intake_entries(mt_intake *intake, const mt_entries *entries, mt_error *err);

static inline mt_keys mt_keys_of(const mt_names *names, mt_key_kind kind)
{
    return (mt_keys){kind, (const char *const *)names->items, names->count};
}

#endif
