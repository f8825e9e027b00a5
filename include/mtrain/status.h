/* status.h: how mtrain reports failure and talks to the person running it.
 * Ownership: the caller owns every struct here; text passed to a callback is lent for the call.
 * Threads: an mt_error belongs to one thread at a time. Log callbacks may be called from any
 *   thread, also at the same time. */
#ifndef MTRAIN_STATUS_H
#define MTRAIN_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    MT_OK = 0,
    MT_ERR_INPUT,   /* a flag, config, data or weights file is missing or wrong */
    MT_ERR_IO,      /* a write or a download failed */
    MT_ERR_MEMORY,  /* host or device memory, or threads, ran out */
    MT_ERR_DEVICE,  /* a device or its library failed */
    MT_ERR_NUMERIC, /* a loss or gradient is not finite */
    MT_ERR_INTERNAL,
    MT_STOPPED,    /* the caller asked to stop */
    MT_ERR_STALLED /* a thread or a rank stopped making progress, or a rank is gone */
} mt_status;

/* Filled whenever a function returns anything but MT_OK. */
typedef struct {
    mt_status status;
    char message[2048];
} mt_error;

typedef enum { MT_LOG_INFO, MT_LOG_WARNING } mt_log_level;

/* A task is over when `done` reaches `total`. */
typedef struct {
    const char *task;
    double done, total;
    const char *detail; /* may be empty */
} mt_progress;

/* Either callback may be NULL. A message is one line, with control characters escaped. */
typedef struct {
    void (*message)(void *user, mt_log_level level, const char *line);
    void (*progress)(void *user, const mt_progress *progress);
    void *user;
} mt_log;

#ifdef __cplusplus
}
#endif

#endif
