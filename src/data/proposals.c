#include "data/proposals.h"

#include "base/activity.h"
#include "base/hash.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct {
    void *start;
    size_t bytes;
} mapped_file;

struct mt_proposals {
    const mt_store *store;
    int limit;
    int64_t *words;             /* each image's count, then room for `limit` boxes of each */
    mt_proposal_list *referred; /* by image; without boxes where the image's are in `words` */
    mapped_file *files;
    size_t file_count, file_capacity;
};

_Static_assert(sizeof(mt_packed_box) == sizeof(int64_t), "a box is one word");

mt_status mt_proposals_create(const mt_store *store, int limit, mt_proposals **out, mt_error *err)
{
    mt_proposals *made = *out = mt_alloc(1, sizeof *made, err);
    if (!made) return MT_ERR_MEMORY;
    *made = (mt_proposals){.store = store, .limit = limit};
    made->words = mt_alloc(store->image_count, ((size_t)limit + 1) * sizeof *made->words, err);
    if (made->words) made->referred = mt_alloc(store->image_count, sizeof *made->referred, err);
    if (made->referred) return MT_OK;
    mt_proposals_free(made);
    *out = NULL;
    return MT_ERR_MEMORY;
}

void mt_proposals_free(mt_proposals *proposals)
{
    if (!proposals) return;
    for (size_t i = 0; i < proposals->file_count; i++)
        munmap(proposals->files[i].start, proposals->files[i].bytes);
    free(proposals->files);
    free(proposals->referred);
    free(proposals->words);
    free(proposals);
}

float mt_proposal_unit(int side)
{
    int digits;
    frexp(side, &digits);
    const float unit = ldexpf(1, digits - 16);
    return (double)side > (double)unit * UINT16_MAX ? 2 * unit : unit;
}

static mt_packed_box *room_of(const mt_proposals *proposals, size_t image)
{
    return (mt_packed_box *)(proposals->words + proposals->store->image_count) +
           image * (size_t)proposals->limit;
}

void mt_proposals_set(mt_proposals *proposals, size_t image, const float *boxes, size_t count)
{
    const mt_image_record *record = &proposals->store->images[image];
    const float sides[2] = {(float)record->width, (float)record->height};
    const float scales[2] = {1 / mt_proposal_unit(record->width),
                             1 / mt_proposal_unit(record->height)};
    mt_packed_box *room = room_of(proposals, image);
    int kept = 0;
    for (const float *box = boxes; count > 0 && kept < proposals->limit; box += 4, count--) {
        mt_packed_box packed;
        int k = 0;
        for (; k < 4 && isfinite(box[k]); k++) {
            const float inside = box[k] < 0 ? 0 : box[k] > sides[k % 2] ? sides[k % 2] : box[k];
            packed.corners[k] = (uint16_t)((double)(inside * scales[k % 2]) + 0.5);
        }
        if (k == 4 && packed.corners[2] > packed.corners[0] &&
            packed.corners[3] > packed.corners[1])
            room[kept++] = packed;
    }
    proposals->words[image] = kept;
}

const mt_store *mt_proposals_store(const mt_proposals *proposals)
{
    return proposals->store;
}

int mt_proposals_limit(const mt_proposals *proposals)
{
    return proposals->limit;
}

mt_proposal_list mt_proposals_of(const mt_proposals *proposals, size_t image)
{
    if (proposals->referred[image].boxes) return proposals->referred[image];
    return (mt_proposal_list){room_of(proposals, image), (int)proposals->words[image]};
}

size_t mt_proposals_count(const mt_proposals *proposals)
{
    size_t count = 0;
    for (size_t i = 0; i < proposals->store->image_count; i++)
        count += (size_t)mt_proposals_of(proposals, i).count;
    return count;
}

/* FNV-1a by words, for speed. The shift brings the high bits back down, as bytes would. */
static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x100000001b3);
    return hash ^ hash >> 32;
}

uint64_t mt_proposals_fingerprint(const mt_proposals *proposals)
{
    uint64_t hash = MT_HASH_START;
    for (size_t i = 0; i < proposals->store->image_count; i++) {
        const mt_proposal_list list = mt_proposals_of(proposals, i);
        hash = mix(hash, (uint64_t)list.count);
        for (int k = 0; k < list.count; k++) {
            uint64_t word;
            memcpy(&word, &list.boxes[k], sizeof word);
            hash = mix(hash, word);
        }
        mt_activity_advance();
    }
    return hash;
}

int mt_proposals_get(const mt_proposals *proposals, size_t image, int most, float *boxes)
{
    const mt_image_record *record = &proposals->store->images[image];
    const float units[2] = {mt_proposal_unit(record->width), mt_proposal_unit(record->height)};
    const mt_proposal_list list = mt_proposals_of(proposals, image);
    const int count = list.count < most ? list.count : most;
    for (int i = 0; i < count; i++)
        for (int k = 0; k < 4; k++)
            *boxes++ = (float)list.boxes[i].corners[k] * units[k % 2];
    return count;
}

int64_t *mt_proposals_words(mt_proposals *proposals, size_t *count)
{
    *count = proposals->store->image_count * ((size_t)proposals->limit + 1);
    return proposals->words;
}

mt_status mt_proposals_adopt(mt_proposals *proposals, void *mapping, size_t bytes, mt_error *err)
{
    const mt_status status = mt_reserve(&proposals->files, &proposals->file_capacity,
                                        proposals->file_count + 1, sizeof *proposals->files, err);
    if (status == MT_OK)
        proposals->files[proposals->file_count++] = (mapped_file){mapping, bytes};
    else
        munmap(mapping, bytes);
    return status;
}

void mt_proposals_refer(mt_proposals *proposals, size_t image, mt_proposal_list list)
{
    if (list.count > proposals->limit) list.count = proposals->limit;
    proposals->referred[image] = list;
}
