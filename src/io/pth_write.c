/* libzip would stamp its entries with the local time zone and could not align them, which
 * torch.load(mmap=True) expects; and an archive of stored entries is three kinds of record. */
#include "io/pth_write.h"

#include "base/memory.h"
#include "io/array.h"
#include "io/safetensors_format.h"
#include "io/tensor_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { ALIGNMENT = 64, LOCAL_HEADER = 30, EXTRA_HEADER = 4, ZIP_VERSION = 20, JANUARY_1980 = 0x21 };

#define EMPTY_ORDERED_DICT "ccollections\nOrderedDict\n)R"

static void put(mt_text *out, uint64_t number, size_t bytes)
{
    mt_text_append(out, (const char *)&number, bytes);
}

static void pickle_text(mt_text *pickle, const char *text)
{
    mt_text_printf(pickle, "X");
    put(pickle, strlen(text), 4);
    mt_text_printf(pickle, "%s", text);
}

static void pickle_integer(mt_text *pickle, int64_t number)
{
    mt_text_printf(pickle, number <= INT32_MAX ? "J" : "\x8a\x08");
    put(pickle, (uint64_t)number, number <= INT32_MAX ? 4 : 8);
}

static void pickle_tuple(mt_text *pickle, const int64_t *numbers, int count)
{
    mt_text_printf(pickle, "(");
    for (int i = 0; i < count; i++)
        pickle_integer(pickle, numbers[i]);
    mt_text_printf(pickle, "t");
}

/* _rebuild_tensor_v2(("storage", class, key, "cpu", elements), 0, shape, strides, False, {}) */
static void pickle_tensor(mt_text *pickle, const mt_file_tensor *tensor, size_t index)
{
    mt_array array = {.tensor = *tensor};
    mt_array_pack(&array, false);
    char key[24];
    snprintf(key, sizeof key, "%zu", index);
    mt_text_printf(pickle, "ctorch._utils\n_rebuild_tensor_v2\n((");
    pickle_text(pickle, "storage");
    mt_text_printf(pickle, "ctorch\n%sStorage\n",
                   strcmp(tensor->dtype, "I64") == 0 ? "Long" : "Float");
    pickle_text(pickle, key);
    pickle_text(pickle, "cpu");
    pickle_integer(pickle, (int64_t)mt_file_tensor_elements(tensor));
    mt_text_printf(pickle, "tQ");
    pickle_integer(pickle, 0);
    pickle_tuple(pickle, tensor->shape, tensor->rank);
    pickle_tuple(pickle, array.strides, tensor->rank);
    mt_text_printf(pickle, "\x89%stR", EMPTY_ORDERED_DICT);
}

static void pickle_state_dict(mt_text *pickle, const mt_safetensors_contents *contents)
{
    mt_text_printf(pickle, "\x80\x02%s(", EMPTY_ORDERED_DICT);
    for (size_t i = 0; i < contents->tensor_count; i++) {
        pickle_text(pickle, contents->tensors[i].name);
        pickle_tensor(pickle, &contents->tensors[i], i);
    }
    mt_text_printf(pickle, "u.");
}

typedef struct {
    mt_writer *writer;
    uint64_t offset, count;
    mt_text record, directory;
    mt_error *err;
} archive;

static mt_status write_bytes(archive *a, const void *data, size_t size)
{
    a->offset += size;
    if (a->offset >= UINT32_MAX || a->count >= UINT16_MAX)
        return mt_fail(
            a->err, MT_ERR_INPUT,
            "%s: the model is past the limit of 4 GB for a .pth file; write .safetensors",
            a->writer->path);
    return mt_writer_write(a->writer, data, size, a->err);
}

/* Writes the text and empties it. */
static mt_status flush(archive *a, mt_text *text)
{
    MT_TRY(mt_text_check(text, a->err));
    MT_TRY(write_bytes(a, text->data, text->length));
    mt_text_free(text);
    return MT_OK;
}

/* What an entry's header and its record in the directory both have. */
static void describe_entry(mt_text *out, uint32_t crc, size_t size, const char *name)
{
    put(out, ZIP_VERSION, 2);
    put(out, 0, 6); /* flags, method, time */
    put(out, JANUARY_1980, 2);
    put(out, crc, 4);
    put(out, size, 4);
    put(out, size, 4);
    put(out, strlen(name), 2);
}

static mt_status add_entry(archive *a, const char *base, const void *data, size_t size)
{
    char name[64];
    snprintf(name, sizeof name, "archive/%s", base);
    const uint32_t crc = (uint32_t)crc32_z(0, data, size);
    mt_text_printf(&a->directory, "PK\1\2");
    put(&a->directory, ZIP_VERSION, 2);
    describe_entry(&a->directory, crc, size, name);
    put(&a->directory, 0, 8); /* lengths of extra fields and comment, disk, attributes */
    put(&a->directory, 0, 4);
    put(&a->directory, a->offset, 4);
    mt_text_printf(&a->directory, "%s", name);
    a->count++;

    const size_t end = a->offset + LOCAL_HEADER + strlen(name) + EXTRA_HEADER;
    const size_t padding = mt_round_up(end, ALIGNMENT) - end;
    mt_text_printf(&a->record, "PK\3\4");
    describe_entry(&a->record, crc, size, name);
    put(&a->record, EXTRA_HEADER + padding, 2);
    mt_text_printf(&a->record, "%sFB", name); /* PyTorch's field for padding */
    put(&a->record, padding, 2);
    mt_text_printf(&a->record, "%*s", (int)padding, "");
    MT_TRY(flush(a, &a->record));
    return write_bytes(a, data, size);
}

static mt_status add_text(archive *a, const char *name, mt_text *text)
{
    mt_status status = mt_text_check(text, a->err);
    if (status == MT_OK) status = add_entry(a, name, text->data, text->length);
    mt_text_free(text);
    return status;
}

static mt_status add_tensor(archive *a, const mt_safetensors_contents *contents, size_t index)
{
    uint64_t size;
    MT_TRY(mt_file_tensor_bytes(&contents->tensors[index], &size, a->err));
    char name[32], *data = mt_alloc(size, 1, a->err);
    snprintf(name, sizeof name, "data/%zu", index);
    mt_status status =
        data ? contents->source(contents->context, index, data, a->err) : MT_ERR_MEMORY;
    if (status == MT_OK) status = add_entry(a, name, data, size);
    free(data);
    return status;
}

static mt_status write_archive(archive *a, const mt_safetensors_contents *contents)
{
    mt_text text = {0};
    pickle_state_dict(&text, contents);
    MT_TRY(add_text(a, "data.pkl", &text));
    MT_TRY(add_entry(a, "byteorder", "little", 6));
    for (size_t i = 0; i < contents->tensor_count; i++)
        MT_TRY(add_tensor(a, contents, i));
    MT_TRY(add_entry(a, "version", "3\n", 2));
    const mt_safetensors_contents metadata = {.metadata = contents->metadata,
                                              .metadata_count = contents->metadata_count};
    if (mt_safetensors_header_write(&metadata, &text, a->err) != MT_OK) {
        mt_text_free(&text);
        return a->err->status;
    }
    MT_TRY(add_text(a, MT_PTH_METADATA, &text));

    const size_t directory = a->directory.length;
    mt_text_printf(&a->directory, "PK\5\6");
    put(&a->directory, 0, 4); /* disks */
    put(&a->directory, a->count, 2);
    put(&a->directory, a->count, 2);
    put(&a->directory, directory, 4);
    put(&a->directory, a->offset, 4);
    put(&a->directory, 0, 2); /* no comment */
    return flush(a, &a->directory);
}

mt_status mt_pth_write(mt_writer *writer, const mt_safetensors_contents *contents, mt_error *err)
{
    archive a = {.writer = writer, .err = err};
    const mt_status status = write_archive(&a, contents);
    mt_text_free(&a.record);
    mt_text_free(&a.directory);
    return status;
}
