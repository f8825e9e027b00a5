#include "io/safetensors_checksum.h"

#include "base/activity.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

mt_metadata_entry *mt_metadata_list(const mt_text *metadata, size_t *count, mt_error *err)
{
    size_t strings = 0;
    for (size_t i = 0; i < metadata->length; i++)
        strings += metadata->data[i] == '\0';
    *count = strings / 2;
    mt_metadata_entry *list = mt_alloc(*count, sizeof *list, err);
    const char *next = metadata->data;
    for (size_t i = 0; list && i < *count; i++) {
        list[i] = (mt_metadata_entry){next, next + strlen(next) + 1};
        next = list[i].value + strlen(list[i].value) + 1;
    }
    return list;
}

/* A repeated name would make a file that no reader accepts. */
static mt_status check_names(const mt_safetensors_contents *c, bool summed, mt_error *err)
{
    const char **names = mt_alloc(2 + c->tensor_count + c->metadata_count, sizeof *names, err);
    if (!names) return MT_ERR_MEMORY;
    const char **keys = names + 1 + c->tensor_count;
    names[0] = MT_SAFETENSORS_METADATA;
    for (size_t i = 0; i < c->tensor_count; i++)
        names[1 + i] = c->tensors[i].name;
    for (size_t i = 0; i < c->metadata_count; i++)
        keys[i] = c->metadata[i].key;
    keys[c->metadata_count] = MT_CHECKSUM_KEY;
    const char *twice = mt_sort_names(names, 1 + c->tensor_count, sizeof *names);
    if (!twice) twice = mt_sort_names(keys, c->metadata_count + summed, sizeof *keys);
    free(names);
    return twice ? mt_fail(err, MT_ERR_INPUT, "'%.200s' is given twice", twice) : MT_OK;
}

static void append_key(mt_text *json, bool first, const char *name)
{
    if (!first) mt_text_printf(json, ",");
    mt_text_json_string(json, name);
    mt_text_printf(json, ":");
}

static mt_status build_header(const mt_safetensors_contents *c, bool summed, mt_text *json,
                              uint64_t *largest, mt_error *err)
{
    MT_TRY(check_names(c, summed, err));
    const bool has_metadata = summed || c->metadata_count;
    if (summed)
        mt_text_printf(json, MT_CHECKSUM_OPENING "%s\"", mt_checksum_digits(0).text);
    else
        mt_text_printf(json, "{%s", has_metadata ? "\"" MT_SAFETENSORS_METADATA "\":{" : "");
    for (size_t i = 0; i < c->metadata_count; i++) {
        append_key(json, i == 0 && !summed, c->metadata[i].key);
        mt_text_json_string(json, c->metadata[i].value);
    }
    if (has_metadata) mt_text_printf(json, "}");
    uint64_t offset = 0, bytes;
    for (size_t i = 0; i < c->tensor_count; i++, offset += bytes) {
        const mt_file_tensor *tensor = &c->tensors[i];
        MT_TRY(mt_file_tensor_bytes(tensor, &bytes, err));
        if (bytes > *largest) *largest = bytes;
        append_key(json, i == 0 && !has_metadata, tensor->name);
        mt_text_printf(json, "{\"dtype\":\"%s\",\"shape\":[", tensor->dtype);
        for (int axis = 0; axis < tensor->rank; axis++)
            mt_text_printf(json, "%s%" PRId64, axis ? "," : "", tensor->shape[axis]);
        mt_text_printf(json, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", offset,
                       offset + bytes);
    }
    /* The spaces align the data for readers that map the file. */
    mt_text_printf(json, "}%*s", (int)(7 - json->length % 8), "");
    if (json->length > MT_SAFETENSORS_MAX_HEADER)
        return mt_fail(err, MT_ERR_INPUT, "the header is over the limit of %s",
                       mt_bytes(MT_SAFETENSORS_MAX_HEADER).text);
    return mt_text_check(json, err);
}

mt_status mt_safetensors_header_write(const mt_safetensors_contents *contents, mt_text *json,
                                      mt_error *err)
{
    return build_header(contents, false, json, &(uint64_t){0}, err);
}

static mt_status write_data(mt_writer *writer, const char *data, size_t size, uint32_t *sum,
                            mt_error *err)
{
    for (size_t done = 0, now; done < size; done += now) {
        now = size - done < MT_CHECKSUM_PIECE ? size - done : MT_CHECKSUM_PIECE;
        *sum = mt_checksum_add(*sum, data + done, now);
        MT_TRY(mt_writer_write(writer, data + done, now, err));
        mt_activity_advance();
    }
    return MT_OK;
}

static mt_status write_parts(mt_writer *writer, const mt_safetensors_contents *c, bool summed,
                             const mt_text *json, char *buffer, mt_error *err)
{
    uint64_t bytes = json->length;
    const size_t unsummed = summed ? MT_CHECKSUM_END - sizeof bytes : 0;
    uint32_t sum = mt_checksum_add(0, json->data + unsummed, json->length - unsummed);
    MT_TRY(mt_writer_write(writer, &bytes, sizeof bytes, err));
    MT_TRY(mt_writer_write(writer, json->data, json->length, err));
    for (size_t i = 0, offset = 0; i < c->tensor_count; i++, offset += bytes) {
        MT_TRY(mt_file_tensor_bytes(&c->tensors[i], &bytes, err));
        if (c->source) MT_TRY(c->source(c->context, i, buffer, err));
        MT_TRY(
            write_data(writer, c->source ? buffer : (char *)c->context + offset, bytes, &sum, err));
    }
    if (!summed) return MT_OK;
    MT_TRY(mt_writer_seek(writer, MT_CHECKSUM_OFFSET, err));
    return mt_writer_write(writer, mt_checksum_digits(sum).text, MT_CHECKSUM_DIGITS, err);
}

static mt_status write_file(mt_writer *writer, const mt_safetensors_contents *contents, bool summed,
                            mt_error *err)
{
    mt_text json = {0};
    uint64_t largest = 0;
    char *buffer = NULL;
    mt_status status = build_header(contents, summed, &json, &largest, err);
    if (status != MT_OK) mt_error_prefix(err, "%s: cannot write", writer->path);
    if (status == MT_OK && contents->source && !(buffer = mt_alloc(largest, 1, err)))
        status = MT_ERR_MEMORY;
    if (status == MT_OK) status = write_parts(writer, contents, summed, &json, buffer, err);
    free(buffer);
    mt_text_free(&json);
    return status;
}

mt_status mt_safetensors_write(const char *path, const mt_safetensors_contents *contents,
                               mt_error *err)
{
    mt_writer writer;
    MT_TRY(mt_writer_open(&writer, path, err));
    return mt_writer_close(&writer, write_file(&writer, contents, false, err), err);
}

mt_status mt_safetensors_write_summed(mt_writer *writer, const mt_safetensors_contents *contents,
                                      mt_error *err)
{
    return write_file(writer, contents, true, err);
}
