#include "io/metrics_reader.h"

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "io/metrics_file.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CHUNK_BYTES = 1 << 18 };

double mt_metrics_value(const mt_metrics_line *line, const char *name)
{
    for (int i = 0; i < line->field_count; i++)
        if (strcmp(line->fields[i].name, name) == 0) return line->fields[i].value;
    return NAN;
}

/* The key goes where the next field will be. */
static bool take_key(mt_metrics_line *line, const mt_json_event *event)
{
    if (line->field_count == MT_METRICS_MAX_FIELDS || event->length >= sizeof line->fields->name)
        return false;
    char *name = line->fields[line->field_count].name;
    for (size_t i = 0; i < event->length; i++) {
        const char c = name[i] = event->text[i];
        if (!(c >= 'a' && c <= 'z') && !(c >= '0' && c <= '9') && c != '_') return false;
    }
    name[event->length] = '\0';
    return true;
}

static void take_value(mt_metrics_line *line, const mt_json_event *event)
{
    mt_metrics_field *field = &line->fields[line->field_count];
    if (strcmp(field->name, "step") == 0) {
        if (!mt_json_integer(event, &line->step)) line->step = 0;
        return;
    }
    if (strcmp(field->name, "stage") == 0) {
        if (event->kind == MT_JSON_STRING)
            snprintf(line->stage, sizeof line->stage, "%.*s", (int)event->length, event->text);
        return;
    }
    if (!mt_json_double(event, &field->value)) field->value = event->kind == MT_JSON_TRUE ? 1 : NAN;
    for (const char *const *key = mt_evaluation_keys; *key; key++)
        line->evaluation |= strcmp(field->name, *key) == 0;
    line->field_count++;
}

static mt_status on_event(void *line, mt_json_event *event, mt_error *err)
{
    (void)err;
    if (event->kind == MT_JSON_KEY)
        event->skip = !take_key(line, event);
    else if (event->kind == MT_JSON_OBJECT_BEGIN || event->kind == MT_JSON_ARRAY_BEGIN)
        event->skip = event->depth > 0 || event->kind == MT_JSON_ARRAY_BEGIN;
    else if (event->depth == 1)
        take_value(line, event);
    return MT_OK;
}

static mt_status visit_lines(const char *path, const char *text, size_t size, uint64_t *offset,
                             mt_metrics_visitor visit, void *context, mt_error *err)
{
    const char *start = text;
    for (const char *end; (end = memchr(start, '\n', size - (size_t)(start - text)));
         start = end + 1) {
        mt_metrics_line line = {0};
        const size_t length = (size_t)(end - start);
        const mt_status status = mt_json_parse_text(path, start, length, on_event, &line, err);
        if (status == MT_ERR_MEMORY) return status;
        if (status == MT_OK && line.step > 0) visit(context, &line);
        *offset += length + 1;
    }
    if (start == text && size == CHUNK_BYTES) *offset += size;
    return MT_OK;
}

mt_status mt_metrics_read(const char *path, uint64_t *offset, mt_metrics_visitor visit,
                          void *context, mt_error *err)
{
    int fd;
    uint64_t length;
    MT_TRY(mt_open_input(path, &fd, &length, err));
    const uint64_t left = length > *offset ? length - *offset : 0;
    size_t size = left < CHUNK_BYTES ? left : CHUNK_BYTES;
    char *text = mt_alloc(size, 1, err);
    mt_status status = text ? MT_OK : MT_ERR_MEMORY;
    if (status == MT_OK && lseek(fd, (off_t)*offset, SEEK_SET) < 0)
        status = mt_fail(err, MT_ERR_IO, "%s: cannot read: %s", path, mt_reason(errno).text);
    if (status == MT_OK) status = mt_read_some(fd, path, text, size, &size, err);
    close(fd);
    if (status == MT_OK) status = visit_lines(path, text, size, offset, visit, context, err);
    free(text);
    return status;
}
