/* Both sides of the board: activity.h and board.h. */
#include "base/board.h"

#include "base/clock.h"
#include "base/memory.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    mt_board *board;
    char joined_as[MT_THREAD_NAME_SIZE];
    pthread_mutex_t lock; /* held to change what follows, and by other threads to read it */
    mt_thread_state state;
    double phase_began, wait_began;
    const mt_board_listener *listener;
    mt_annotate_fn annotate; /* for its thread alone */
} board_entry;

struct mt_board {
    atomic_int last_place;
    pthread_mutex_t lock; /* for joining, and for the next two */
    const mt_board_listener *listener;
    mt_error failure;
    board_entry entries[1 + MT_BOARD_PLACES]; /* all here, so that joining cannot fail */
};

static _Thread_local board_entry *self;

mt_status mt_board_create(mt_board **out, mt_error *err)
{
    if (!(*out = mt_alloc(1, sizeof **out, err))) return MT_ERR_MEMORY;
    pthread_mutex_init(&(*out)->lock, NULL);
    return MT_OK;
}

void mt_board_free(mt_board *board)
{
    if (!board) return;
    for (int place = 1; place <= board->last_place; place++)
        pthread_mutex_destroy(&board->entries[place].lock);
    pthread_mutex_destroy(&board->lock);
    free(board);
}

static int place_of(const board_entry *entry)
{
    return (int)(entry - entry->board->entries);
}

int mt_board_own_place(void)
{
    return self ? place_of(self) : MT_NO_PLACE;
}

int mt_board_last_place(mt_board *board)
{
    return board->last_place;
}

mt_thread_state mt_board_read(mt_board *board, int place)
{
    if (place == MT_NO_PLACE) return (mt_thread_state){0};
    board_entry *entry = &board->entries[place];
    pthread_mutex_lock(&entry->lock);
    const mt_thread_state state = entry->state;
    pthread_mutex_unlock(&entry->lock);
    return state;
}

uint64_t mt_board_progress(mt_board *board)
{
    uint64_t sum = 0;
    for (int place = 1; place <= board->last_place; place++)
        sum += mt_board_read(board, place).progress;
    return sum;
}

void mt_board_fail(mt_board *board, const mt_error *err)
{
    if (!board || err->status == MT_STOPPED) return;
    pthread_mutex_lock(&board->lock);
    if (board->failure.status == MT_OK) board->failure = *err;
    pthread_mutex_unlock(&board->lock);
}

mt_status mt_board_check(mt_board *board, mt_error *err)
{
    pthread_mutex_lock(&board->lock);
    const mt_status status = board->failure.status;
    if (status != MT_OK) *err = board->failure;
    pthread_mutex_unlock(&board->lock);
    return status;
}

/* Both under the entry's lock. */
static void tell_of_wait(const board_entry *entry, double end)
{
    const mt_board_listener *listener = entry->listener;
    if (listener && entry->state.waiting)
        listener->ended(listener->context, place_of(entry), &entry->state, true, entry->wait_began,
                        end);
}

static void tell_of_phase(const board_entry *entry, double end)
{
    const mt_board_listener *listener = entry->listener;
    if (listener && entry->state.phase)
        listener->ended(listener->context, place_of(entry), &entry->state, false,
                        entry->phase_began, end);
}

void mt_board_listen(mt_board *board, const mt_board_listener *listener)
{
    pthread_mutex_lock(&board->lock);
    board->listener = listener;
    for (int place = 1; place <= board->last_place; place++) {
        board_entry *entry = &board->entries[place];
        pthread_mutex_lock(&entry->lock);
        const double now = mt_seconds();
        tell_of_wait(entry, now);
        tell_of_phase(entry, now);
        entry->listener = listener;
        pthread_mutex_unlock(&entry->lock);
    }
    pthread_mutex_unlock(&board->lock);
}

mt_board *mt_activity_board(void)
{
    return self ? self->board : NULL;
}

static board_entry *find_entry(mt_board *board, const char name[MT_THREAD_NAME_SIZE])
{
    for (int place = 1; place <= board->last_place; place++)
        if (strcmp(board->entries[place].joined_as, name) == 0 &&
            !mt_board_read(board, place).present)
            return &board->entries[place];
    if (board->last_place == MT_BOARD_PLACES) return NULL;
    board_entry *entry = &board->entries[board->last_place + 1];
    entry->board = board;
    entry->listener = board->listener;
    memcpy(entry->joined_as, name, sizeof entry->joined_as);
    pthread_mutex_init(&entry->lock, NULL);
    board->last_place++;
    return entry;
}

void mt_activity_join(mt_board *board, const char *name_format, ...)
{
    if (!board) return;
    char name[MT_THREAD_NAME_SIZE] = "";
    va_list args;
    va_start(args, name_format);
    vsnprintf(name, sizeof name, name_format, args);
    va_end(args);

    pthread_mutex_lock(&board->lock);
    if ((self = find_entry(board, name))) {
        pthread_mutex_lock(&self->lock);
        self->state = (mt_thread_state){.present = true, .progress = self->state.progress + 1};
        memcpy(self->state.name, name, sizeof name);
        pthread_mutex_unlock(&self->lock);
    }
    pthread_mutex_unlock(&board->lock);
}

void mt_activity_rename(const char *name_format, ...)
{
    if (!self) return;
    va_list args;
    va_start(args, name_format);
    pthread_mutex_lock(&self->lock);
    vsnprintf(self->state.name, sizeof self->state.name, name_format, args);
    pthread_mutex_unlock(&self->lock);
    va_end(args);
}

void mt_activity_leave(void)
{
    if (!self) return;
    mt_activity_phase(NULL);
    self->annotate = NULL;
    pthread_mutex_lock(&self->lock);
    self->state.present = false;
    pthread_mutex_unlock(&self->lock);
    self = NULL;
}

static void annotate_phase(bool begins)
{
    if (self->annotate && self->state.phase) self->annotate(begins ? self->state.phase : NULL);
}

void mt_activity_phase(const char *phase)
{
    if (!self) return;
    mt_activity_woken();
    annotate_phase(false);
    const double now = mt_seconds();
    pthread_mutex_lock(&self->lock);
    tell_of_phase(self, now);
    self->phase_began = now;
    self->state.phase = phase;
    self->state.item[0] = '\0';
    self->state.progress++;
    pthread_mutex_unlock(&self->lock);
    annotate_phase(true);
}

const char *mt_activity_current_phase(void)
{
    return self ? self->state.phase : NULL;
}

void mt_activity_mirror(mt_annotate_fn annotate)
{
    if (!self) return;
    annotate_phase(false);
    self->annotate = annotate;
    annotate_phase(true);
}

void mt_activity_item(const char *item)
{
    if (!self) return;
    if (!item) item = "";
    /* Of a long path, the end says most. */
    const size_t size = strlen(item) + 1, cut = size > MT_ITEM_SIZE ? size - MT_ITEM_SIZE : 0;
    pthread_mutex_lock(&self->lock);
    memcpy(self->state.item, item + cut, size - cut);
    if (cut) memset(self->state.item, '.', 3);
    self->state.progress++;
    pthread_mutex_unlock(&self->lock);
}

void mt_activity_advance(void)
{
    if (!self) return;
    pthread_mutex_lock(&self->lock);
    self->state.progress++;
    pthread_mutex_unlock(&self->lock);
}

void mt_activity_wait_for(mt_wait_kind kind, const char *whom_format, ...)
{
    if (!self) return;
    va_list args;
    va_start(args, whom_format);
    pthread_mutex_lock(&self->lock);
    if (self->state.waiting == MT_WAIT_NONE) self->wait_began = mt_seconds();
    self->state.waiting = kind;
    vsnprintf(self->state.whom, sizeof self->state.whom, whom_format, args);
    pthread_mutex_unlock(&self->lock);
    va_end(args);
}

void mt_activity_woken(void)
{
    if (!self || self->state.waiting == MT_WAIT_NONE) return;
    pthread_mutex_lock(&self->lock);
    tell_of_wait(self, mt_seconds());
    self->state.waiting = MT_WAIT_NONE;
    self->state.whom[0] = '\0';
    pthread_mutex_unlock(&self->lock);
}
