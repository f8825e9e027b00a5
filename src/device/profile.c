/* Keeps what is measured: totals by label, and the first spans for the trace. */
#include "device/profile_store.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool same_label(const mt_label *a, const mt_label *b)
{
    return a->kind == b->kind && strcmp(a->name, b->name) == 0 && strcmp(a->phase, b->phase) == 0 &&
           strcmp(a->detail, b->detail) == 0;
}

/* The label's row, or the free one where it belongs. */
static mt_profile_row *find_row(mt_profile *p, const mt_label *label)
{
    uint64_t at = mt_hash_bytes(MT_HASH_START, label->name, strlen(label->name));
    at = mt_hash_bytes(at, label->detail, strlen(label->detail));
    for (;; at++) {
        mt_profile_row *row = &p->rows[at % MT_PROFILE_ROWS];
        if (!row->label.name || same_label(&row->label, label)) return row;
    }
}

void mt_profile_add(mt_profile *p, const mt_label *label, mt_period period, double flops,
                    mt_span span)
{
    pthread_mutex_lock(&p->lock);
    mt_profile_row *row = find_row(p, label);
    /* Once half full, new shapes share a row. Names and phases are too few to fill the rest. */
    const mt_label plain = {label->kind, label->name, label->phase, ""};
    if (!row->label.name && p->row_count >= MT_PROFILE_ROWS / 2) row = find_row(p, label = &plain);
    if (!row->label.name) {
        row->label = *label;
        p->row_count++;
    }
    mt_tally *tally = &row->tallies[period];
    *tally = (mt_tally){tally->calls + 1, tally->seconds + span.seconds, tally->flops + flops};
    span.row = row;
    if (p->span_count < MT_PROFILE_SPANS) p->spans[p->span_count] = span;
    p->span_count++;
    pthread_mutex_unlock(&p->lock);
}

static void on_thread_span(void *profile, int place, const mt_thread_state *state, bool is_wait,
                           double begin, double end)
{
    mt_profile *p = profile;
    const char *phase = state->phase ? state->phase : MT_NO_PHASE;
    mt_label label = {MT_ROW_PHASE, phase, phase, ""};
    if (is_wait) {
        label = (mt_label){MT_ROW_WAIT, "wait", phase, ""};
        snprintf(label.detail, sizeof label.detail, "for %.*s", MT_DETAIL_SIZE - 5, state->whom);
    }
    if (end < p->began) return;
    if (begin < p->began) begin = p->began;
    mt_profile_thread *thread = &p->threads[place];
    memcpy(thread->name, state->name, sizeof thread->name);
    mt_profile_add(p, &label, thread->period, 0,
                   (mt_span){place, MT_HOST_TRACK, begin, end - begin, NULL});
}

void mt_profile_enter_period(mt_profile *p, mt_period period)
{
    mt_activity_phase(mt_activity_current_phase());
    pthread_mutex_lock(&p->lock);
    p->threads[mt_board_own_place()].period = period;
    p->steps[period]++;
    pthread_mutex_unlock(&p->lock);
}

mt_status mt_profile_create(mt_board *board, mt_profile **out, mt_error *err)
{
    mt_profile *p = *out = mt_alloc(1, sizeof *p, err);
    if (!p) return MT_ERR_MEMORY;
    struct timespec calendar;
    clock_gettime(CLOCK_REALTIME, &calendar);
    p->began = mt_seconds();
    p->began_on_calendar = (double)calendar.tv_sec + 1e-9 * (double)calendar.tv_nsec;
    p->board = board;
    p->listener = (mt_board_listener){on_thread_span, p};
    pthread_mutex_init(&p->lock, NULL);
    if (board) mt_board_listen(board, &p->listener);
    return MT_OK;
}

void mt_profile_finish(mt_profile *p)
{
    if (!p->board) return;
    mt_board_listen(p->board, NULL);
    p->board = NULL;
}

void mt_profile_free(mt_profile *p)
{
    if (!p) return;
    mt_profile_finish(p);
    pthread_mutex_destroy(&p->lock);
    free(p);
}
