#include "io/safetensors_format.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>

/* A repeated name would make a file that no reader accepts. */
static mt_status check_names(const mt_safetensors_contents *c, mt_error *err)
{
    const char **names = mt_alloc(1 + c->tensor_count + c->metadata_count, sizeof *names, err);
    if (!names) return MT_ERR_MEMORY;
    const char **keys = names + 1 + c->tensor_count;
    names[0] = MT_SAFETENSORS_METADATA;
    for (size_t i = 0; i < c->tensor_count; i++)
        names[1 + i] = c->tensors[i].name;
    for (size_t i = 0; i < c->metadata_count; i++)
        keys[i] = c->metadata[i].key;
    const char *twice = mt_sort_names(names, 1 + c->tensor_count, sizeof *names);
    if (!twice) twice = mt_sort_names(keys, c->metadata_count, sizeof *keys);
    free(names);
    return twice ? mt_fail(err, MT_ERR_INPUT, "'%.200s' is given twice", twice) : MT_OK;
}

static void append_key(mt_text *json, bool first, const char *name)
{
    if (!first) mt_text_printf(json, ",");
    mt_text_json_string(json, name);
    mt_text_printf(json, ":");
}

static mt_status build_header(const mt_safetensors_contents *c, mt_text *json, uint64_t *largest,
                              mt_error *err)
{
    MT_TRY(check_names(c, err));
    mt_text_printf(json, "{");
    if (c->metadata_count) {
        mt_text_printf(json, "\"" MT_SAFETENSORS_METADATA "\":{");
        for (size_t i = 0; i < c->metadata_count; i++) {
            append_key(json, i == 0, c->metadata[i].key);
            mt_text_json_string(json, c->metadata[i].value);
        }
        mt_text_printf(json, "}");
    }
    uint64_t offset = 0, bytes;
    for (size_t i = 0; i < c->tensor_count; i++, offset += bytes) {
        const mt_file_tensor *tensor = &c->tensors[i];
        MT_TRY(mt_file_tensor_bytes(tensor, &bytes, err));
        if (bytes > *largest) *largest = bytes;
        append_key(json, i == 0 && !c->metadata_count, tensor->name);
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

static mt_status write_parts(mt_writer *writer, const mt_safetensors_contents *c,
                             const mt_text *json, void *buffer, mt_error *err)
{
    uint64_t bytes = json->length;
    MT_TRY(mt_writer_write(writer, &bytes, sizeof bytes, err));
    MT_TRY(mt_writer_write(writer, json->data, json->length, err));
    for (size_t i = 0; i < c->tensor_count; i++) {
        MT_TRY(mt_file_tensor_bytes(&c->tensors[i], &bytes, err));
        MT_TRY(c->source(c->context, i, buffer, err));
        MT_TRY(mt_writer_write(writer, buffer, bytes, err));
    }
    return MT_OK;
}

mt_status mt_safetensors_write(const char *path, const mt_safetensors_contents *contents,
                               mt_error *err)
{
    mt_text json = {0};
    mt_writer writer;
    uint64_t largest = 0;
    void *buffer = NULL;
    mt_status status = build_header(contents, &json, &largest, err);
    if (status != MT_OK) mt_error_prefix(err, "%s: cannot write", path);
    if (status == MT_OK && !(buffer = mt_alloc(largest, 1, err))) status = MT_ERR_MEMORY;
    if (status == MT_OK) status = mt_writer_open(&writer, path, err);
    if (status == MT_OK)
        status = mt_writer_close(&writer, write_parts(&writer, contents, &json, buffer, err), err);
    free(buffer);
    mt_text_free(&json);
    return status;
}
