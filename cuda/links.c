/* links.c: copies from a peer, straight across or relayed through pinned host memory. */
#include "gpu_device.h"

#include "base/memory.h"

#include <stdio.h>

enum { SLOTS = 2, SLOT_BYTES = 2 << 20 };

/* The peer's card fills one slot while ours drains the other. Each card only ever copies between
 * its own memory and the host, so it does not matter whether peer access is on, or works. */
typedef struct {
    char *slots;
    cudaStream_t sender;              /* on the peer's card, but ours alone */
    cudaEvent_t filled[SLOTS];        /* on the peer's card */
    cudaEvent_t turn, drained[SLOTS]; /* on our card */
    int next_slot;
} host_relay;

struct mt_cuda_link {
    const mt_device *peer; /* only compared: it may close before we do */
    int card;
    mt_route route;
    bool used;
    host_relay relay;
};

static mt_cuda_link *find_link(const mt_cuda_device *gpu, const mt_device *peer)
{
    for (size_t i = 0; i < gpu->link_count; i++)
        if (gpu->links[i].peer == peer && gpu->links[i].card == peer->index) return &gpu->links[i];
    return NULL;
}

static void close_relay(const mt_cuda_device *gpu, mt_cuda_link *link)
{
    host_relay *relay = &link->relay;
    if (relay->sender && cudaSetDevice(link->card) == cudaSuccess) {
        cudaStreamSynchronize(relay->sender);
        for (int s = 0; s < SLOTS; s++)
            if (relay->filled[s]) cudaEventDestroy(relay->filled[s]);
        cudaStreamDestroy(relay->sender);
    }
    if (cudaSetDevice(gpu->base.index) == cudaSuccess) {
        for (int s = 0; s < SLOTS; s++)
            if (relay->drained[s]) cudaEventDestroy(relay->drained[s]);
        if (relay->turn) cudaEventDestroy(relay->turn);
        if (relay->slots) cudaFreeHost(relay->slots);
    }
    *relay = (host_relay){0};
}

static mt_status create_events(cudaEvent_t *events, int count, mt_error *err)
{
    for (int i = 0; i < count; i++)
        MT_TRY(MT_CUDA(cudaEventCreateWithFlags, &events[i], cudaEventDisableTiming));
    return MT_OK;
}

static mt_status open_relay(const mt_cuda_device *gpu, mt_cuda_link *link, mt_error *err)
{
    host_relay *relay = &link->relay;
    MT_TRY(MT_CUDA(cudaSetDevice, link->card));
    MT_TRY(MT_CUDA(cudaStreamCreateWithFlags, &relay->sender, cudaStreamNonBlocking));
    MT_TRY(create_events(relay->filled, SLOTS, err));
    MT_TRY(mt_cuda_enter(gpu, err));
    MT_TRY(create_events(relay->drained, SLOTS, err));
    MT_TRY(create_events(&relay->turn, 1, err));
    return MT_CUDA(cudaHostAlloc, (void **)&relay->slots, (size_t)SLOTS * SLOT_BYTES,
                   cudaHostAllocPortable);
}

/* Access is never turned off again, as another worker on this card may rely on it. */
static mt_status enable_access(const mt_cuda_device *gpu, int card, mt_route *route, mt_error *err)
{
    int possible;
    if (card == gpu->base.index) return MT_OK;
    MT_TRY(MT_CUDA(cudaDeviceCanAccessPeer, &possible, gpu->base.index, card));
    const cudaError_t result =
        possible ? cudaDeviceEnablePeerAccess(card, 0) : cudaErrorPeerAccessUnsupported;
    if (result == cudaErrorPeerAccessUnsupported || result == cudaErrorTooManyPeers)
        *route = MT_ROUTE_HOST;
    else if (result != cudaErrorPeerAccessAlreadyEnabled)
        return mt_cuda_check(result, "cudaDeviceEnablePeerAccess", err);
    (void)cudaGetLastError();
    return MT_OK;
}

static mt_status link_to(mt_cuda_device *gpu, const mt_device *peer, mt_route *route, mt_error *err)
{
    MT_TRY(mt_cuda_enter(gpu, err));
    if (*route == MT_ROUTE_DIRECT) MT_TRY(enable_access(gpu, peer->index, route, err));
    mt_cuda_link *link = find_link(gpu, peer);
    if (!link) {
        MT_TRY(
            mt_reserve(&gpu->links, &gpu->link_capacity, gpu->link_count + 1, sizeof *link, err));
        link = &gpu->links[gpu->link_count++];
        *link = (mt_cuda_link){.peer = peer, .card = peer->index};
    }
    if (*route == MT_ROUTE_HOST && !link->relay.slots && open_relay(gpu, link, err) != MT_OK) {
        close_relay(gpu, link);
        return err->status;
    }
    link->route = *route;
    return MT_OK;
}

mt_status mt_cuda_connect(mt_device *device, const mt_device *peer, mt_route *route, mt_error *err)
{
    const mt_status status = link_to((mt_cuda_device *)device, peer, route, err);
    if (status != MT_OK) mt_error_prefix(err, "%s: link from gpu %d", device->name, peer->index);
    return status;
}

void mt_cuda_disconnect(mt_cuda_device *gpu)
{
    for (size_t i = 0; i < gpu->link_count; i++)
        close_relay(gpu, &gpu->links[i]);
    gpu->link_count = 0;
}

void mt_cuda_name_used_links(const mt_cuda_device *gpu, char *text, size_t size)
{
    *text = '\0';
    for (size_t i = 0, length = 0; i < gpu->link_count && length < size; i++)
        if (gpu->links[i].used)
            length += (size_t)snprintf(text + length, size - length, "%sgpu %d", length ? ", " : "",
                                       gpu->links[i].card);
}

void mt_cuda_forget_used_links(mt_cuda_device *gpu)
{
    for (size_t i = 0; i < gpu->link_count; i++)
        gpu->links[i].used = false;
}

static mt_status relay_piece(const mt_cuda_device *gpu, mt_cuda_link *link, cudaStream_t stream,
                             char *to, const char *from, size_t bytes, mt_error *err)
{
    host_relay *relay = &link->relay;
    const int s = relay->next_slot;
    char *slot = relay->slots + (size_t)s * SLOT_BYTES;
    relay->next_slot = (s + 1) % SLOTS;

    MT_TRY(MT_CUDA(cudaSetDevice, link->card));
    MT_TRY(MT_CUDA(cudaStreamWaitEvent, relay->sender, relay->turn, 0));
    MT_TRY(MT_CUDA(cudaStreamWaitEvent, relay->sender, relay->drained[s], 0));
    MT_TRY(MT_CUDA(cudaMemcpyAsync, slot, from, bytes, cudaMemcpyDeviceToHost, relay->sender));
    MT_TRY(MT_CUDA(cudaEventRecord, relay->filled[s], relay->sender));

    MT_TRY(mt_cuda_enter(gpu, err));
    MT_TRY(MT_CUDA(cudaStreamWaitEvent, stream, relay->filled[s], 0));
    MT_TRY(MT_CUDA(cudaMemcpyAsync, to, slot, bytes, cudaMemcpyHostToDevice, stream));
    return MT_CUDA(cudaEventRecord, relay->drained[s], stream);
}

static mt_status copy(mt_cuda_device *gpu, cudaStream_t stream, char *to, const mt_device *peer,
                      const char *from, size_t bytes, mt_error *err)
{
    mt_cuda_link *link = find_link(gpu, peer);
    if (!link) return mt_fail(err, MT_ERR_INTERNAL, "the two are not connected");
    if (bytes == 0) return MT_OK;
    link->used = true;
    MT_TRY(mt_cuda_enter(gpu, err));
    if (link->route == MT_ROUTE_DIRECT)
        return MT_CUDA(cudaMemcpyPeerAsync, to, gpu->base.index, from, link->card, bytes, stream);

    /* The source is ready only when `stream` gets here. */
    MT_TRY(MT_CUDA(cudaEventRecord, link->relay.turn, stream));
    for (size_t at = 0; at < bytes; at += SLOT_BYTES)
        MT_TRY(relay_piece(gpu, link, stream, to + at, from + at,
                           bytes - at < SLOT_BYTES ? bytes - at : SLOT_BYTES, err));
    return MT_OK;
}

mt_status mt_cuda_copy_from_peer(mt_device *device, mt_stream stream, void *to,
                                 const mt_device *peer, const void *from, size_t bytes,
                                 mt_error *err)
{
    mt_cuda_device *gpu = (mt_cuda_device *)device;
    const mt_status status = copy(gpu, gpu->streams[stream], to, peer, from, bytes, err);
    if (status != MT_OK) mt_error_prefix(err, "%s: copy from gpu %d", device->name, peer->index);
    return status;
}
