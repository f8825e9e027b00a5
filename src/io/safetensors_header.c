/* Parses and checks the JSON header. */
#include "io/safetensors_format.h"

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef enum { FIELD_DTYPE, FIELD_SHAPE, FIELD_OFFSETS, FIELD_COUNT } field;
static const char *const field_names[FIELD_COUNT] = {"dtype", "shape", "data_offsets"};

typedef struct {
    mt_safetensors_header *header;
    size_t tensor_capacity, metadata_capacity;
    bool in_metadata;
    /* Of the last tensor: */
    field field;
    bool seen[FIELD_COUNT];
    int offset_count;
} header_parser;

static mt_status copy_text(const mt_json_event *event, const char **out, mt_error *err)
{
    if (memchr(event->text, '\0', event->length))
        return mt_fail(err, MT_ERR_INPUT, "a string holds a NUL character");
    char *copy = mt_alloc(event->length + 1, 1, err);
    if (!copy) return MT_ERR_MEMORY;
    *out = memcpy(copy, event->text, event->length);
    return MT_OK;
}

static mt_status on_metadata(header_parser *p, const mt_json_event *event, mt_error *err)
{
    mt_safetensors_header *h = p->header;
    if (event->kind == MT_JSON_KEY) {
        MT_TRY(mt_reserve(&h->metadata, &p->metadata_capacity, h->metadata_count + 1,
                          sizeof *h->metadata, err));
        h->metadata[h->metadata_count] = (mt_metadata_entry){0};
        return copy_text(event, &h->metadata[h->metadata_count++].key, err);
    }
    if (event->depth == 2 && event->kind == MT_JSON_STRING)
        return copy_text(event, &h->metadata[h->metadata_count - 1].value, err);
    const bool bracket = event->kind == MT_JSON_OBJECT_BEGIN || event->kind == MT_JSON_OBJECT_END;
    if (event->depth == 1 && (bracket || event->kind == MT_JSON_NULL)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, MT_SAFETENSORS_METADATA " must map names to strings");
}

static mt_status on_field_name(header_parser *p, mt_json_event *event, mt_error *err)
{
    for (p->field = 0; p->field < FIELD_COUNT; p->field++) {
        if (!mt_json_equals(event, field_names[p->field])) continue;
        if (p->seen[p->field])
            return mt_fail(err, MT_ERR_INPUT, "%s is given twice", field_names[p->field]);
        p->seen[p->field] = true;
        return MT_OK;
    }
    event->skip = true;
    return MT_OK;
}

static mt_status on_field_value(header_parser *p, const mt_json_event *event,
                                mt_stored_tensor *stored, mt_error *err)
{
    mt_file_tensor *tensor = &stored->tensor;
    if (p->field == FIELD_DTYPE)
        return event->kind == MT_JSON_STRING ? copy_text(event, &tensor->dtype, err)
                                             : mt_fail(err, MT_ERR_INPUT, "dtype is not a string");
    const bool bracket = event->kind == MT_JSON_ARRAY_BEGIN || event->kind == MT_JSON_ARRAY_END;
    if (event->depth == 2 && bracket) return MT_OK;

    int64_t number;
    if (event->depth == 2 || !mt_json_integer(event, &number) || number < 0)
        return mt_fail(err, MT_ERR_INPUT, "%s must list whole numbers from 0",
                       field_names[p->field]);
    if (p->field == FIELD_OFFSETS)
        *(p->offset_count++ ? &stored->end : &stored->begin) = (uint64_t)number;
    else if (tensor->rank < MT_FILE_MAX_RANK)
        tensor->shape[tensor->rank++] = number;
    else
        return mt_fail(err, MT_ERR_INPUT, "more than the limit of %d dimensions", MT_FILE_MAX_RANK);
    return MT_OK;
}

static mt_status finish_tensor(const header_parser *p, const mt_stored_tensor *stored,
                               mt_error *err)
{
    for (int i = 0; i < FIELD_COUNT; i++)
        if (!p->seen[i]) return mt_fail(err, MT_ERR_INPUT, "%s is missing", field_names[i]);
    if (p->offset_count != 2 || stored->begin > stored->end)
        return mt_fail(err, MT_ERR_INPUT, "data_offsets must be a start and an end");
    uint64_t bytes;
    MT_TRY(mt_file_tensor_bytes(&stored->tensor, &bytes, err));
    if (bytes != stored->end - stored->begin)
        return mt_fail(err, MT_ERR_INPUT,
                       "its shape needs %" PRIu64 " bytes, but data_offsets give %" PRIu64, bytes,
                       stored->end - stored->begin);
    return MT_OK;
}

static mt_status on_tensor(header_parser *p, mt_json_event *event, mt_stored_tensor *stored,
                           mt_error *err)
{
    if (event->kind == MT_JSON_KEY) return on_field_name(p, event, err);
    if (event->depth > 1) return on_field_value(p, event, stored, err);
    if (event->kind == MT_JSON_OBJECT_BEGIN) return MT_OK;
    if (event->kind == MT_JSON_OBJECT_END) return finish_tensor(p, stored, err);
    return mt_fail(err, MT_ERR_INPUT, "expected an object");
}

static mt_status on_name(header_parser *p, const mt_json_event *event, mt_error *err)
{
    mt_safetensors_header *h = p->header;
    p->in_metadata = mt_json_equals(event, MT_SAFETENSORS_METADATA);
    if (p->in_metadata) return MT_OK;
    MT_TRY(
        mt_reserve(&h->tensors, &p->tensor_capacity, h->tensor_count + 1, sizeof *h->tensors, err));
    memset(p->seen, 0, sizeof p->seen);
    p->offset_count = 0;
    h->tensors[h->tensor_count] = (mt_stored_tensor){0};
    return copy_text(event, &h->tensors[h->tensor_count++].tensor.name, err);
}

static mt_status on_event(void *context, mt_json_event *event, mt_error *err)
{
    header_parser *p = context;
    if (event->depth == 0) {
        if (event->kind == MT_JSON_OBJECT_BEGIN || event->kind == MT_JSON_OBJECT_END) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT, "expected an object");
    }
    if (event->depth == 1 && event->kind == MT_JSON_KEY) return on_name(p, event, err);
    if (p->in_metadata) return on_metadata(p, event, err);

    mt_stored_tensor *stored = &p->header->tensors[p->header->tensor_count - 1];
    const mt_status status = on_tensor(p, event, stored, err);
    if (status != MT_OK) mt_error_prefix(err, "tensor '%.200s'", stored->tensor.name);
    return status;
}

static int compare_places(const void *left, const void *right)
{
    const mt_stored_tensor *a = left, *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return a->end != b->end ? (a->end < b->end ? -1 : 1) : mt_compare_names(a, b);
}

static mt_status check_layout(const char *path, mt_safetensors_header *h, uint64_t data_bytes,
                              mt_error *err)
{
    if (h->tensor_count) qsort(h->tensors, h->tensor_count, sizeof *h->tensors, compare_places);
    uint64_t end = 0;
    for (size_t i = 0; i < h->tensor_count; i++) {
        const mt_stored_tensor *stored = &h->tensors[i];
        if (stored->begin != end)
            return mt_fail(err, MT_ERR_INPUT, "%s: tensor '%.200s': its data %s", path,
                           stored->tensor.name,
                           stored->begin < end ? "overlaps another tensor's" : "follows a gap");
        end = stored->end;
        if (end > data_bytes)
            return mt_fail(err, MT_ERR_INPUT,
                           "%s: the file is cut short in tensor '%.200s': it has %" PRIu64
                           " of %" PRIu64 " bytes of data",
                           path, stored->tensor.name, data_bytes,
                           h->tensors[h->tensor_count - 1].end);
    }
    if (end < data_bytes)
        return mt_fail(err, MT_ERR_INPUT, "%s: %" PRIu64 " stray bytes follow the last tensor",
                       path, data_bytes - end);
    return MT_OK;
}

mt_status mt_safetensors_header_parse(const char *path, const char *json, size_t length,
                                      uint64_t data_bytes, mt_safetensors_header *header,
                                      mt_error *err)
{
    char name[MT_PATH_MAX];
    header_parser parser = {.header = header};
    *header = (mt_safetensors_header){0};
    MT_TRY(mt_path(name, err, "%s: header", path));
    MT_TRY(mt_json_parse_text(name, json, length, on_event, &parser, err));
    MT_TRY(check_layout(path, header, data_bytes, err));

    const char *twice =
        mt_sort_names(header->tensors, header->tensor_count, sizeof *header->tensors);
    if (!twice)
        twice = mt_sort_names(header->metadata, header->metadata_count, sizeof *header->metadata);
    return twice ? mt_fail(err, MT_ERR_INPUT, "%s: '%.200s' is given twice", name, twice) : MT_OK;
}

void mt_safetensors_header_free(mt_safetensors_header *header)
{
    for (size_t i = 0; i < header->tensor_count; i++) {
        free((char *)header->tensors[i].tensor.name);
        free((char *)header->tensors[i].tensor.dtype);
    }
    for (size_t i = 0; i < header->metadata_count; i++) {
        free((char *)header->metadata[i].key);
        free((char *)header->metadata[i].value);
    }
    free(header->tensors);
    free(header->metadata);
}
