/* plugin.h: the little of MPI that ranks use, built apart so that only a job under a launcher loads
 * the library. Each call but `start` and `finish` returns at once. Results are 0 or MPI's code.
 * Ownership: a buffer is MPI's until its request is done, so for ever if that is abandoned.
 * Threads: one at a time, and `finish` on the thread that called `start`. */
#ifndef MT_COMM_MPI_PLUGIN_H
#define MT_COMM_MPI_PLUGIN_H

#include "comm/ranks_transport.h"

#define MT_MPI_PLUGIN_FILE "libmtrain-mpi.so"
/* The one exported name. Its number changes with this interface. */
#define MT_MPI_PLUGIN_SYMBOL "mt_mpi_plugin_1"

typedef struct mt_mpi mt_mpi;

/* There is one request for the round, and one for notes to and from each rank. */
typedef enum { MT_MPI_ROUND, MT_MPI_NOTE_OUT, MT_MPI_NOTE_IN } mt_mpi_request;

typedef struct {
    /* Gives NULL and a static text in `why` on failure. */
    mt_mpi *(*start)(int *own, int *count, const char **why);
    void (*finish)(mt_mpi *mpi);

    /* `in` gets the ranks' parts in order, or in MT_ROUND_SEND the only one. */
    int (*begin_round)(mt_mpi *mpi, const mt_round *round, void *out, void *in);
    /* Notes have a communicator of their own, and keep their order. */
    int (*send_note)(mt_mpi *mpi, int to, const void *note, size_t bytes);
    int (*expect_note)(mt_mpi *mpi, int from, void *note, size_t most_bytes);
    /* A request that is not in use counts as done. */
    int (*test)(mt_mpi *mpi, mt_mpi_request request, int rank, bool *done);
    void (*describe)(int code, char *text, size_t size);
} mt_mpi_plugin;

#endif
