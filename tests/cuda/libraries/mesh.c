/* Abstract Unix sockets, one for each direction between two members. A message follows a label. */
#include "mesh.h"

#include "../sim/sim.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

typedef struct {
    size_t sender, bytes;
} label;

typedef struct {
    int out, in; /* -1 until connected */
    size_t sent, received;
    label *message;
} peer;

struct mesh {
    char name[64];
    int member, members, listener;
    int stranger; /* a connection whose first label has not come yet */
    peer peers[];
};

static void *resize(void *memory, size_t bytes)
{
    void *resized = realloc(memory, bytes);
    if (!resized) sim_die("out of host memory");
    return resized;
}

/* A socket that is bound, or connected, to a member's address; or -1. */
static int socket_for(const mesh *m, int member, bool connected)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s-%d", m->name, member);
    const struct sockaddr *any = (const struct sockaddr *)&address;
    const int made = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (made < 0) sim_die("cannot make a socket");
    if ((connected ? connect(made, any, sizeof address) : bind(made, any, sizeof address)) == 0)
        return made;
    close(made);
    return -1;
}

mesh *mesh_open(const char *name, int member, int members)
{
    mesh *m = resize(NULL, sizeof *m + (size_t)members * sizeof(peer));
    *m = (mesh){.member = member, .members = members, .stranger = -1};
    snprintf(m->name, sizeof m->name, "%s", name);
    for (int i = 0; i < members; i++)
        m->peers[i] = (peer){.out = -1, .in = -1};
    m->listener = socket_for(m, member, false);
    if (m->listener >= 0 && listen(m->listener, members) == 0) return m;
    mesh_close(m);
    return NULL;
}

static void hang_up(int socket)
{
    if (socket >= 0) close(socket);
}

void mesh_close(mesh *m)
{
    if (!m) return;
    for (peer *p = m->peers; p < m->peers + m->members; p++) {
        hang_up(p->out);
        hang_up(p->in);
        free(p->message);
    }
    hang_up(m->stranger);
    hang_up(m->listener);
    free(m);
}

void *mesh_begin(mesh *m, size_t bytes)
{
    for (int i = 0; i < m->members; i++) {
        peer *p = &m->peers[i];
        p->sent = p->received = 0;
        p->message = resize(p->message, sizeof(label) + bytes);
        *p->message = (label){(size_t)i, bytes};
    }
    return m->peers[m->member].message + 1;
}

static bool would_block(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR);
}

static void admit(mesh *m)
{
    if (m->stranger < 0)
        m->stranger = accept4(m->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (m->stranger < 0) return;
    label first;
    const ssize_t got = recv(m->stranger, &first, sizeof first, MSG_PEEK);
    if (would_block(got)) return;
    if (got == sizeof first && first.sender < (size_t)m->members)
        m->peers[first.sender].in = m->stranger;
    else
        close(m->stranger);
    m->stranger = -1;
}

static mesh_state send_to(mesh *m, int member)
{
    peer *p = &m->peers[member];
    const label *own = m->peers[m->member].message;
    if (p->out < 0 && (p->out = socket_for(m, member, true)) < 0)
        return p->in < 0 ? MESH_PENDING : MESH_LOST; /* it listened before it called us */
    for (const size_t whole = sizeof *own + own->bytes; p->sent < whole;) {
        const ssize_t put =
            send(p->out, (const char *)own + p->sent, whole - p->sent, MSG_NOSIGNAL);
        if (put <= 0) return would_block(put) ? MESH_PENDING : MESH_LOST;
        p->sent += (size_t)put;
    }
    return MESH_DONE;
}

static mesh_state receive_from(peer *p)
{
    if (p->in < 0) return MESH_PENDING;
    for (;;) {
        const size_t whole = sizeof(label) + (p->received < sizeof(label) ? 0 : p->message->bytes);
        if (p->received == whole) return MESH_DONE;
        if (p->received == sizeof(label)) p->message = resize(p->message, whole);
        const ssize_t got = recv(p->in, (char *)p->message + p->received, whole - p->received, 0);
        if (got <= 0) return would_block(got) ? MESH_PENDING : MESH_LOST;
        p->received += (size_t)got;
    }
}

mesh_state mesh_advance(mesh *m, int *lost)
{
    mesh_state state = MESH_DONE;
    admit(m);
    for (int i = 0; i < m->members; i++) {
        if (i == m->member) continue;
        const mesh_state out = send_to(m, i), in = receive_from(&m->peers[i]);
        *lost = i;
        if (out == MESH_LOST || in == MESH_LOST) return MESH_LOST;
        if (out == MESH_PENDING || in == MESH_PENDING) state = MESH_PENDING;
    }
    return state;
}

const void *mesh_message(const mesh *m, int member)
{
    return m->peers[member].message + 1;
}
