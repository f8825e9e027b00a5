/* mesh.h: how the members of a stand-in NCCL communicator reach each other, on one machine. In each
 * round every member sends one message to all. No call blocks, and nothing outlives a process.
 * Ownership: a mesh owns its sockets and the messages of the round.
 * Threads: one at a time. */
#ifndef MT_LIBRARIES_MESH_H
#define MT_LIBRARIES_MESH_H

#include <stdbool.h>
#include <stddef.h>

typedef struct mesh mesh;

/* NULL if that member of that name exists already. */
mesh *mesh_open(const char *name, int member, int members);
/* Accepts NULL. */
void mesh_close(mesh *m);

/* Starts a round, and gives room for this member's message. */
void *mesh_begin(mesh *m, size_t bytes);

typedef enum { MESH_PENDING, MESH_DONE, MESH_LOST } mesh_state;
/* Moves what can be moved. `*lost` becomes a member that has gone with the round unfinished. */
mesh_state mesh_advance(mesh *m, int *lost);

/* Of a round that is done; this member's own too. */
const void *mesh_message(const mesh *m, int member);

#endif
