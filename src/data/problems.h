/* problems.h: how readers and checks say what is wrong with a data set.
 * Ordinary reading ends at the first error and warns once of each kind of oddity. `mtrain check`
 * sets `collecting`, and gets everything.
 * Ownership: zeroed but for `log`, it is ready. End with mt_problems_flush or mt_problems_free.
 * Threads: one thread per mt_problems. */
#ifndef MT_DATA_PROBLEMS_H
#define MT_DATA_PROBLEMS_H

#include "base/error.h"
#include "mtrain/data.h"

/* Both strings are literals. Kinds are told apart by `name`, which scripts rely on. */
typedef struct {
    const char *name, *description;
} mt_problem_kind;

extern const mt_problem_kind mt_bad_label_file, mt_bad_label_row, mt_missing_image;

typedef struct {
    const mt_log *log;
    bool collecting;
    bool unused_split; /* training does not read the split at hand, so its errors stop nothing */
    mt_problem *items; /* in order of first appearance */
    size_t count, capacity;
    bool failed; /* memory ran out */
} mt_problems;

/* An oddity that reading goes on from. The format gives its file, place and cause. */
void mt_problem_note(mt_problems *problems, const mt_problem_kind *kind, const char *format, ...)
    MT_PRINTF(3);

/* Gives `status` back; but while collecting, an input error is recorded and becomes MT_OK, and the
 * caller goes on with its next row or file. `err` names the file, the place and the cause. */
mt_status mt_problem_survive(mt_problems *problems, const mt_problem_kind *kind, mt_status status,
                             const mt_error *err);

/* Fails if a problem was lost for lack of memory. */
mt_status mt_problems_check(const mt_problems *problems, mt_error *err);
/* Warns once of each kind, with its count and first place, and frees them. */
mt_status mt_problems_flush(mt_problems *problems, mt_error *err);
void mt_problems_free(mt_problems *problems);

#endif
