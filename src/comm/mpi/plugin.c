#include "comm/mpi/plugin.h"

#include "comm/ranks.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

struct mt_mpi {
    MPI_Comm rounds, notes;
    int own, count;
    MPI_Request requests[]; /* by mt_mpi_request, then by rank */
};

static MPI_Request *slot(mt_mpi *mpi, mt_mpi_request request, int rank)
{
    return &mpi->requests[(int)request * mpi->count + rank];
}

static mt_mpi *start(int *own, int *count, const char **why)
{
    int level, started;
    *why = "it is already in use in this process";
    if (MPI_Initialized(&started) != MPI_SUCCESS || started) return NULL;
    *why = "MPI_Init_thread failed";
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level) != MPI_SUCCESS) return NULL;
    *why = "the library was built without support for threads";
    if (level < MPI_THREAD_SERIALIZED) return NULL;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, own);
    MPI_Comm_size(MPI_COMM_WORLD, count);

    *why = "out of memory";
    const int requests = (MT_MPI_NOTE_IN + 1) * *count;
    mt_mpi *mpi = malloc(sizeof *mpi + (size_t)requests * sizeof(MPI_Request));
    if (!mpi) return NULL;
    mpi->own = *own;
    mpi->count = *count;
    for (int i = 0; i < requests; i++)
        mpi->requests[i] = MPI_REQUEST_NULL;
    mpi->rounds = MPI_COMM_WORLD;
    if (MPI_Comm_dup(MPI_COMM_WORLD, &mpi->notes) == MPI_SUCCESS) return mpi;
    *why = "the ranks cannot reach each other";
    free(mpi);
    return NULL;
}

static void finish(mt_mpi *mpi)
{
    MPI_Comm_free(&mpi->notes);
    MPI_Finalize();
    free(mpi);
}

static int begin_round(mt_mpi *mpi, const mt_round *round, void *out, void *in)
{
    MPI_Request *request = slot(mpi, MT_MPI_ROUND, 0);
    const int bytes = (int)round->bytes;
    const bool sends = mpi->own == round->from;
    if (round->kind == MT_ROUND_SCATTER)
        return MPI_Ialltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, mpi->rounds, request);
    if (round->kind == MT_ROUND_SHARE)
        return MPI_Iallgather(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, mpi->rounds, request);
    if (round->to == MT_ALL_RANKS)
        return MPI_Ibcast(sends ? out : in, bytes, MPI_BYTE, round->from, mpi->rounds, request);
    if (sends) return MPI_Isend(out, bytes, MPI_BYTE, round->to, 0, mpi->rounds, request);
    if (mpi->own != round->to) return MPI_SUCCESS;
    return MPI_Irecv(in, bytes, MPI_BYTE, round->from, 0, mpi->rounds, request);
}

static int send_note(mt_mpi *mpi, int to, const void *note, size_t bytes)
{
    return MPI_Isend(note, (int)bytes, MPI_BYTE, to, 0, mpi->notes, slot(mpi, MT_MPI_NOTE_OUT, to));
}

static int expect_note(mt_mpi *mpi, int from, void *note, size_t most_bytes)
{
    return MPI_Irecv(note, (int)most_bytes, MPI_BYTE, from, 0, mpi->notes,
                     slot(mpi, MT_MPI_NOTE_IN, from));
}

static int test(mt_mpi *mpi, mt_mpi_request request, int rank, bool *done)
{
    int flag = 0;
    const int code = MPI_Test(slot(mpi, request, rank), &flag, MPI_STATUS_IGNORE);
    *done = flag && code == MPI_SUCCESS;
    return code;
}

static void describe(int code, char *text, size_t size)
{
    char whole[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, whole, &length);
    snprintf(text, size, "%s", whole);
}

const mt_mpi_plugin mt_mpi_plugin_1 = {start,       finish, begin_round, send_note,
                                       expect_note, test,   describe};
