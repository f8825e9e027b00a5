/* board.h: the readers' side of activity.h.
 * Ownership: the creator frees a board, after all threads have left it.
 * Threads: any. No call waits for more than another's copy of a few words. */
#ifndef MT_BASE_BOARD_H
#define MT_BASE_BOARD_H

#include "base/activity.h"

#include <stdbool.h>
#include <stdint.h>

/* Places count from 1. A thread takes over that of one which joined under the same name and has
 * left; one that finds no place goes unwatched. */
enum { MT_NO_PLACE, MT_BOARD_PLACES = 1024 };

typedef struct {
    bool present;
    char name[MT_THREAD_NAME_SIZE];
    const char *phase; /* may be NULL */
    char item[MT_ITEM_SIZE];
    mt_wait_kind waiting;
    char whom[MT_WHOM_SIZE];
    uint64_t progress; /* rises whenever the place's thread advances */
} mt_thread_state;

mt_status mt_board_create(mt_board **out, mt_error *err);
/* Accepts NULL. */
void mt_board_free(mt_board *board);

/* The calling thread's. */
int mt_board_own_place(void);
/* The highest that has been taken. */
int mt_board_last_place(mt_board *board);
/* MT_NO_PLACE, on any board or NULL, gives zeros. */
mt_thread_state mt_board_read(mt_board *board, int place);
/* Rises whenever any thread advances. */
uint64_t mt_board_progress(mt_board *board);

/* Says that the job has failed, and is only ending. The first error is kept, and MT_STOPPED is
 * none. Accepts a NULL board. */
void mt_board_fail(mt_board *board, const mt_error *err);
/* That error, or MT_OK. */
mt_status mt_board_check(mt_board *board, mt_error *err);

/* Hears of each phase or wait as it ends, of one thread's one at a time. Times are mt_seconds(). It
 * must not call the board. */
typedef struct {
    void (*ended)(void *context, int place, const mt_thread_state *state, bool is_wait,
                  double begin, double end);
    void *context;
} mt_board_listener;
/* Borrows `listener` until it is replaced, by NULL say. The old one hears of what is under way as
 * if that ended now, and is then out of use. */
void mt_board_listen(mt_board *board, const mt_board_listener *listener);

#endif
