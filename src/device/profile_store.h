/* profile_store.h: what the files of the profile share. Everything is allocated at the start.
 * Threads: the calls take the profile's lock; the fields are read directly once nobody adds. */
#ifndef MT_DEVICE_PROFILE_STORE_H
#define MT_DEVICE_PROFILE_STORE_H

#include "base/board.h"
#include "device/profile.h"

#include <pthread.h>

enum {
    MT_PROFILE_ROWS = 1 << 15,
    MT_PROFILE_SPANS = 200000, /* the trace holds the first so many */
    MT_WARM_UP_STEPS = 2,
    MT_DETAIL_SIZE = 96
};

#define MT_NO_PHASE "-"

typedef enum { MT_OUTSIDE_STEPS, MT_WARM_UP, MT_STEADY, MT_PERIOD_COUNT } mt_period;
typedef enum { MT_ROW_PHASE, MT_ROW_WAIT, MT_ROW_WORK } mt_row_kind;

/* What is added up together. The pointers are string literals. */
typedef struct {
    mt_row_kind kind;
    const char *name, *phase;
    char detail[MT_DETAIL_SIZE]; /* the shapes, or whom a wait is for */
} mt_label;

typedef struct {
    double calls, seconds, flops;
} mt_tally;

typedef struct {
    mt_label label; /* with no name, the row is free */
    mt_tally tallies[MT_PERIOD_COUNT];
} mt_profile_row;

/* A thread has a track for itself, and one for each stream of its device. */
enum { MT_HOST_TRACK, MT_STREAM_TRACKS, MT_TRACKS = MT_STREAM_TRACKS + MT_STREAM_COUNT };

typedef struct {
    int place, track;
    double begin, seconds; /* by mt_seconds() */
    const mt_profile_row *row;
} mt_span;

typedef struct {
    char name[MT_THREAD_NAME_SIZE];
    mt_period period;
} mt_profile_thread;

struct mt_profile {
    mt_board *board;
    mt_board_listener listener;
    double began, began_on_calendar;

    pthread_mutex_t lock;
    int devices;
    size_t steps[MT_PERIOD_COUNT]; /* of all devices together */
    size_t untimed;                /* ops and copies that found no events free */
    size_t row_count, span_count;  /* the second goes on counting when `spans` is full */
    mt_profile_thread threads[1 + MT_BOARD_PLACES];
    mt_profile_row rows[MT_PROFILE_ROWS]; /* a hash table */
    mt_span spans[MT_PROFILE_SPANS];
};

/* Fills in `span.row`. */
void mt_profile_add(mt_profile *profile, const mt_label *label, mt_period period, double flops,
                    mt_span span);
/* For the calling thread, whose phase is cut in two here. */
void mt_profile_enter_period(mt_profile *profile, mt_period period);
/* Stops recording. */
void mt_profile_finish(mt_profile *profile);

/* Launches a kernel on an attached device. `op` may be NULL. */
mt_status mt_probe_launch(mt_device *device, mt_stream stream, mt_op_kind kind, const mt_op *op,
                          mt_kernel *kernel, const mt_operands *operands, mt_error *err);

#endif
