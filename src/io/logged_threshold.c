#include "io/logged_threshold.h"

#include "base/file.h"
#include "base/json.h"
#include "base/poll.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    bool in_step;
    int64_t step;
    double threshold;
} evaluation;

static mt_status on_event(void *context, mt_json_event *event, mt_error *err)
{
    (void)err;
    evaluation *line = context;
    if (event->depth != 1) return MT_OK;
    if (event->kind == MT_JSON_KEY) {
        line->in_step = mt_json_equals(event, "step");
        event->skip = !line->in_step && !mt_json_equals(event, "threshold");
    } else if (line->in_step) {
        mt_json_integer(event, &line->step);
    } else {
        mt_json_double(event, &line->threshold);
    }
    return MT_OK;
}

/* A line that is not JSON is passed over: the run may be writing it. */
static mt_status take_line(const char *text, size_t length, int64_t step, double *threshold,
                           mt_error *err)
{
    if (!strstr(text, "\"threshold\"")) return MT_OK;
    evaluation line = {.step = -1};
    const mt_status status = mt_json_parse_text("metrics", text, length, on_event, &line, err);
    if (status == MT_OK && line.step == step && line.threshold > 0 && line.threshold <= 1)
        *threshold = line.threshold;
    return status == MT_ERR_INPUT ? MT_OK : status;
}

mt_status mt_logged_threshold(const char *path, int64_t step, mt_stop stop, double *threshold,
                              mt_error *err)
{
    *threshold = 0;
    if (!mt_is_file(path)) return MT_OK;
    FILE *stream = fopen(path, "re");
    char *text = NULL;
    size_t capacity = 0;
    mt_status status = MT_OK;
    for (ssize_t length; stream && !status && (length = getline(&text, &capacity, stream)) > 0;)
        if ((status = mt_poll(stop, err)) == MT_OK)
            status = take_line(text, (size_t)length, step, threshold, err);
    if (status == MT_OK && !(stream && feof(stream)))
        status = mt_fail(err, MT_ERR_INPUT, "%s: cannot read: %s", path, mt_reason(errno).text);
    free(text);
    if (stream) fclose(stream);
    return status;
}
