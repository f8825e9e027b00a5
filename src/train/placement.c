#include "train/placement.h"

#include "base/hash.h"
#include "base/memory.h"

#include <stdlib.h>

typedef struct {
    int rank, index;
    char id[sizeof(((mt_device_info *)0)->id)];
} card;

static mt_status own_cards(const mt_devices *devices, int rank, card cards[MT_MAX_DEVICES],
                           mt_error *err)
{
    for (int i = 0; i < devices->count; i++) {
        mt_device_info info;
        MT_TRY(devices->backend->describe(devices->options[i].index, &info, err));
        cards[i] = (card){.rank = rank, .index = devices->options[i].index};
        memcpy(cards[i].id, info.id, strlen(info.id));
    }
    return MT_OK;
}

int mt_ranks_on_this_host(const mt_ranks *ranks)
{
    int count = 0;
    for (int rank = 0; rank < mt_ranks_count(ranks); rank++)
        count += mt_ranks_same_host(ranks, rank, mt_ranks_own(ranks));
    return count;
}

/* Cards are known by their ids, as a scheduler may show each rank another card as number 0. */
mt_status mt_divide_gpus(mt_devices *devices, mt_ranks *ranks, bool may_share, mt_error *err)
{
    const int own = mt_ranks_own(ranks);
    card cards[MT_MAX_DEVICES];
    uint64_t choice = MT_HASH_START, choices[MT_MAX_RANKS];
    MT_TRY(own_cards(devices, own, cards, err));
    for (int i = 0; i < devices->count; i++)
        choice = mt_hash_bytes(choice, cards[i].id, sizeof cards[i].id);
    MT_TRY(mt_ranks_gather(ranks, &choice, sizeof choice, choices, err));
    if (!mt_devices_are_gpus(devices)) return MT_OK;

    int earlier = 0, rivals = 1;
    for (int rank = 0; rank < mt_ranks_count(ranks); rank++)
        if (rank != own && choices[rank] == choice && mt_ranks_same_host(ranks, rank, own)) {
            earlier += rank < own;
            rivals++;
        }
    if (rivals > devices->count && !may_share)
        return mt_fail(err, MT_ERR_INPUT,
                       "%d ranks on one host have %d GPU%s between them; start fewer, or set "
                       "train.share_devices = true",
                       rivals, devices->count, devices->count == 1 ? "" : "s");
    const int first = devices->count * earlier / rivals;
    devices->count = mt_max_int(devices->count * (earlier + 1) / rivals - first, 1);
    memmove(devices->options, devices->options + first,
            (size_t)devices->count * sizeof *devices->options);
    return MT_OK;
}

static mt_status find_shared_cards(mt_devices *devices, const mt_ranks *ranks, const card *cards,
                                   bool may_share, mt_error *err)
{
    for (const card *a = cards; a < cards + devices->total; a++)
        for (const card *b = cards; a->id[0] && b < a; b++) {
            if (strcmp(a->id, b->id) != 0 || !mt_ranks_same_host(ranks, a->rank, b->rank)) continue;
            devices->cards_shared = true;
            if (!may_share)
                return mt_fail(err, MT_ERR_INPUT,
                               "GPU %d of %s is also GPU %d of %s; give each rank its own, or set "
                               "train.share_devices = true",
                               a->index, mt_ranks_name(ranks, a->rank), b->index,
                               mt_ranks_name(ranks, b->rank));
        }
    return MT_OK;
}

mt_status mt_number_workers(mt_devices *devices, mt_ranks *ranks, bool may_share, mt_error *err)
{
    card own[MT_MAX_DEVICES];
    void *all;
    size_t bytes;
    MT_TRY(own_cards(devices, mt_ranks_own(ranks), own, err));
    MT_TRY(
        mt_ranks_concatenate(ranks, own, (size_t)devices->count * sizeof *own, &all, &bytes, err));
    const card *cards = all;
    devices->total = (int)(bytes / sizeof *cards);
    for (int worker = 0; worker < devices->total; worker++) {
        devices->counts[cards[worker].rank]++;
        devices->first += cards[worker].rank < mt_ranks_own(ranks);
    }
    const mt_status status = find_shared_cards(devices, ranks, cards, may_share, err);
    free(all);
    return status;
}
