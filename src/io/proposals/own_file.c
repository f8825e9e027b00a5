/* Our own file: a header, a record for each image, their names, and the packed boxes as they lie in
 * memory. Opening reads all but the boxes. */
#include "base/hash.h"
#include "base/memory.h"
#include "base/poll.h"
#include "io/mapped_file.h"
#include "io/proposals/formats.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are stored as they are");

enum { VERSION = 1, FLUSH_BYTES = 1 << 20 };
static const char magic[MT_PROPOSAL_MAGIC_BYTES + 1] = "\x89MTPROP\n";

typedef struct {
    char magic[MT_PROPOSAL_MAGIC_BYTES];
    uint32_t version, images;
    uint64_t index_bytes; /* of the records, the names and the zeros that make it a multiple of 8 */
    uint64_t index_hash;
} header;

typedef struct {
    int32_t width, height, count;
} record;

bool mt_is_own_proposals(const char start[MT_PROPOSAL_MAGIC_BYTES])
{
    return memcmp(start, magic, MT_PROPOSAL_MAGIC_BYTES) == 0;
}

typedef struct {
    mt_intake *intake;
    const record *records;
    const char **names;
    const mt_packed_box **boxes;
} opened;

static mt_status refer(void *context, size_t entry, size_t image, mt_error *err)
{
    const opened *file = context;
    const record *stored = &file->records[entry];
    const mt_image_record *own = &file->intake->request->store->images[image];
    if (stored->width != own->width || stored->height != own->height)
        return mt_fail(err, MT_ERR_INPUT, "it was made for %.200s of %dx%d pixels, not for %dx%d",
                       file->names[entry], stored->width, stored->height, own->width, own->height);
    mt_proposals_refer(file->intake->proposals, image,
                       (mt_proposal_list){file->boxes[entry], stored->count});
    return MT_OK;
}

static mt_status check_header(const char *path, mt_mapped_file whole, mt_error *err)
{
    const header *head = (const header *)whole.data;
    if (whole.size >= sizeof *head && head->version != VERSION)
        return mt_fail(err, MT_ERR_INPUT, "%s: has version %u; this mtrain reads version %d", path,
                       head->version, VERSION);
    if (whole.size < sizeof *head || head->index_bytes > whole.size - sizeof *head)
        return mt_fail(err, MT_ERR_INPUT, "%s: cut short at byte %zu, in its list of images", path,
                       whole.size);
    if (head->index_bytes % sizeof(mt_packed_box) ||
        head->images > head->index_bytes / sizeof(record) ||
        head->index_hash != mt_hash_bytes(MT_HASH_START, head + 1, head->index_bytes))
        return mt_fail(err, MT_ERR_INPUT, "%s: its list of images is damaged", path);
    return MT_OK;
}

static mt_status locate_entries(opened *file, const char *path, mt_mapped_file whole, mt_error *err)
{
    const header *head = (const header *)whole.data;
    const char *name = (const char *)(file->records + head->images);
    const char *names_end = (const char *)(head + 1) + head->index_bytes;
    size_t offset = sizeof *head + head->index_bytes;
    for (size_t i = 0; i < head->images; i++) {
        const char *end = memchr(name, 0, (size_t)(names_end - name));
        if (!end || file->records[i].count < 0)
            return mt_fail(err, MT_ERR_INPUT, "%s: its list of images is damaged", path);
        file->names[i] = name;
        file->boxes[i] = (const mt_packed_box *)(whole.data + offset);
        offset += (size_t)file->records[i].count * sizeof(mt_packed_box);
        if (offset > whole.size)
            return mt_fail(err, MT_ERR_INPUT, "%s: cut short at byte %zu, in the boxes of %.200s",
                           path, whole.size, name);
        name = end + 1;
    }
    if (offset == whole.size) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: goes on after its last box, at byte %zu", path, offset);
}

mt_status mt_read_own_proposals(mt_intake *intake, const char *path, mt_error *err)
{
    mt_mapped_file whole;
    MT_TRY(mt_map_file(path, false, &whole, err));
    MT_TRY(mt_proposals_adopt(intake->proposals, whole.data, whole.size, err));
    MT_TRY(check_header(path, whole, err));
    const header *head = (const header *)whole.data;
    opened file = {.intake = intake, .records = (const record *)(head + 1)};
    mt_status status = MT_ERR_MEMORY;
    if ((file.names = mt_alloc(head->images, sizeof *file.names, err)) &&
        (file.boxes = mt_alloc(head->images, sizeof(const mt_packed_box *), err)))
        status = locate_entries(&file, path, whole, err);
    const mt_entries entries = {
        path, {MT_KEYS_NAMES, file.names, head->images}, .refer = refer, .context = &file};
    if (status == MT_OK) status = mt_intake_entries(intake, &entries, err);
    free(file.names);
    free(file.boxes);
    return status;
}

/* Appends the records, then the names, each after its split's. Gives the number of images. */
static size_t make_index(const mt_proposals *const *splits, size_t count, mt_text *index)
{
    size_t images = 0;
    for (size_t k = 0; k < count; k++) {
        const mt_store *store = mt_proposals_store(splits[k]);
        for (size_t i = 0; i < store->image_count; i++, images++) {
            const record each = {store->images[i].width, store->images[i].height,
                                 mt_proposals_of(splits[k], i).count};
            mt_text_append(index, (const char *)&each, sizeof each);
        }
    }
    for (size_t k = 0; k < count; k++) {
        const mt_store *store = mt_proposals_store(splits[k]);
        for (size_t i = 0; i < store->image_count; i++) {
            mt_text_printf(index, "%s/%s", mt_store_split_of(store, i),
                           mt_store_file_name(store, i));
            mt_text_append(index, "", 1);
        }
    }
    while (!index->failed && index->length % sizeof(mt_packed_box))
        mt_text_append(index, "", 1);
    return images;
}

static mt_status flush(mt_writer *writer, mt_text *buffer, mt_error *err)
{
    MT_TRY(mt_text_check(buffer, err));
    const size_t length = buffer->length;
    buffer->length = 0;
    return mt_writer_write(writer, mt_text_string(buffer), length, err);
}

static mt_status write_splits(mt_writer *writer, const mt_proposals *const *splits, size_t count,
                              mt_text *buffer, mt_stop stop, mt_error *err)
{
    const size_t images = make_index(splits, count, buffer);
    header head = {.version = VERSION,
                   .images = (uint32_t)images,
                   .index_bytes = buffer->length,
                   .index_hash = mt_hash_bytes(MT_HASH_START, buffer->data, buffer->length)};
    memcpy(head.magic, magic, sizeof head.magic);
    MT_TRY(mt_writer_write(writer, &head, sizeof head, err));
    for (size_t k = 0; k < count; k++)
        for (size_t i = 0; i < mt_proposals_store(splits[k])->image_count; i++) {
            const mt_proposal_list list = mt_proposals_of(splits[k], i);
            mt_text_append(buffer, (const char *)list.boxes,
                           (size_t)list.count * sizeof *list.boxes);
            if (buffer->length >= FLUSH_BYTES) MT_TRY(flush(writer, buffer, err));
            MT_TRY(mt_poll(stop, err));
        }
    return flush(writer, buffer, err);
}

mt_status mt_proposals_write(const char *path, const mt_proposals *const *splits, size_t count,
                             mt_stop stop, mt_error *err)
{
    mt_writer writer;
    mt_activity_item(path);
    MT_TRY(mt_writer_open(&writer, path, err));
    mt_text buffer = {0};
    const mt_status status = write_splits(&writer, splits, count, &buffer, stop, err);
    mt_text_free(&buffer);
    return mt_writer_close(&writer, status, err);
}
