#include "data/problems.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/number.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const mt_problem_kind mt_bad_label_file = {"bad_label_file", "label files that cannot be read"};
const mt_problem_kind mt_bad_label_row = {"bad_label_row", "labels that cannot be read"};
const mt_problem_kind mt_missing_image = {"missing_image", "images that are missing"};

/* Counts one more of the kind. NULL when memory has run out. */
static mt_problem *count_one(mt_problems *problems, const mt_problem_kind *kind)
{
    size_t at = 0;
    while (at < problems->count && strcmp(problems->items[at].kind, kind->name) != 0)
        at++;
    if (at == problems->count) {
        mt_error reported_later;
        if (mt_reserve(&problems->items, &problems->capacity, at + 1, sizeof *problems->items,
                       &reported_later) != MT_OK) {
            problems->failed = true;
            return NULL;
        }
        problems->items[problems->count++] =
            (mt_problem){.kind = kind->name, .description = kind->description};
    }
    problems->items[at].count++;
    return &problems->items[at];
}

static void add_example(mt_problems *problems, mt_problem *problem, const char *example)
{
    mt_error reported_later;
    char *copy = mt_strdup(example, &reported_later);
    if (copy) problem->examples[problem->example_count++] = copy;
    problems->failed |= !copy;
}

void mt_problem_note(mt_problems *problems, const mt_problem_kind *kind, const char *format, ...)
{
    mt_problem *problem = count_one(problems, kind);
    if (!problem || problem->example_count == (problems->collecting ? MT_PROBLEM_EXAMPLES : 1))
        return;
    char example[sizeof((mt_error *)0)->message];
    va_list args;
    va_start(args, format);
    mt_vsnprintf(example, sizeof example, format, args);
    va_end(args);
    add_example(problems, problem, example);
}

mt_status mt_problem_survive(mt_problems *problems, const mt_problem_kind *kind, mt_status status,
                             const mt_error *err)
{
    if (status != MT_ERR_INPUT || !problems->collecting) return status;
    mt_problem *problem = count_one(problems, kind);
    if (!problem) return MT_OK;
    problem->stops_training |= !problems->unused_split;
    if (problem->example_count < MT_PROBLEM_EXAMPLES) add_example(problems, problem, err->message);
    return MT_OK;
}

mt_status mt_problems_check(const mt_problems *problems, mt_error *err)
{
    if (!problems->failed) return MT_OK;
    return mt_fail(err, MT_ERR_MEMORY, "out of host memory for the list of problems");
}

mt_status mt_problems_flush(mt_problems *problems, mt_error *err)
{
    const mt_status status = mt_problems_check(problems, err);
    for (size_t i = 0; i < problems->count && status == MT_OK; i++) {
        const mt_problem *problem = &problems->items[i];
        mt_warn(problems->log, "%s: %zu (first: %s)", problem->description, problem->count,
                problem->examples[0]);
    }
    mt_problems_free(problems);
    return status;
}

void mt_problems_free(mt_problems *problems)
{
    for (size_t i = 0; i < problems->count; i++)
        for (size_t k = 0; k < problems->items[i].example_count; k++)
            free(problems->items[i].examples[k]);
    free(problems->items);
    *problems = (mt_problems){.log = problems->log, .collecting = problems->collecting};
}
