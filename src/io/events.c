/* The file is a run of records: a length, its checksum, an Event message, and its checksum. */
#include "io/events.h"

#include "base/activity.h"
#include "base/clock.h"
#include "io/metrics_file.h"
#include "io/metrics_reader.h"
#include "io/protobuf.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

/* Field numbers of TensorBoard's event.proto and summary.proto. */
enum { EVENT_TIME = 1, EVENT_STEP = 2, EVENT_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION = 7 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_SCALAR = 2, SESSION_STATUS = 1, STATUS_START = 1 };

typedef struct {
    const mt_events *events;
    uint32_t crc_table[256];
    mt_text event, records;
} encoder;

/* CRC-32C, which zlib lacks. */
static void fill_crc_table(uint32_t table[256])
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
        table[byte] = crc;
    }
}

static void append_checked(encoder *e, const void *data, size_t size)
{
    uint32_t crc = UINT32_MAX;
    for (const uint8_t *byte = data; byte < (const uint8_t *)data + size; byte++)
        crc = crc >> 8 ^ e->crc_table[(crc ^ *byte) & 0xff];
    const uint32_t masked = (~crc >> 15 | ~crc << 17) + 0xa282ead8;
    mt_text_append(&e->records, data, size);
    mt_text_append(&e->records, (const char *)&masked, sizeof masked);
}

static void end_event(encoder *e)
{
    const uint64_t length = e->event.length;
    append_checked(e, &length, sizeof length);
    append_checked(e, mt_text_string(&e->event), e->event.length);
    e->records.failed |= e->event.failed;
    e->event.length = 0;
}

/* A session that starts at step 0 makes a running TensorBoard drop what earlier files gave it. */
static void add_preamble(encoder *e)
{
    mt_proto_double(&e->event, EVENT_TIME, e->events->began);
    mt_proto_string(&e->event, EVENT_VERSION, "brain.Event:2");
    end_event(e);
    mt_proto_double(&e->event, EVENT_TIME, e->events->began);
    const mt_proto_mark session = mt_proto_begin(&e->event, EVENT_SESSION);
    mt_proto_int(&e->event, SESSION_STATUS, STATUS_START);
    mt_proto_end(&e->event, session);
    end_event(e);
}

static void add_scalar(mt_text *event, const char *group, const char *name, double number)
{
    const mt_proto_mark value = mt_proto_begin(event, SUMMARY_VALUE);
    const mt_proto_mark tag = mt_proto_begin(event, VALUE_TAG);
    mt_text_append(event, group, strlen(group));
    mt_text_append(event, name, strlen(name));
    mt_proto_end(event, tag);
    mt_proto_float(event, VALUE_SCALAR, (float)number);
    mt_proto_end(event, value);
}

/* Other fields say when, and of how much. */
static bool is_measured(const char *name)
{
    static const char *const others[] = {"epoch", "unix_seconds", "stage_step", "batch"};
    for (size_t i = 0; i < MT_COUNT(others); i++)
        if (strcmp(name, others[i]) == 0) return false;
    return true;
}

static void add_line(void *context, const mt_metrics_line *line)
{
    encoder *e = context;
    const double time = mt_metrics_value(line, "unix_seconds");
    const double seconds = mt_metrics_value(line, "step_seconds");
    const double batch = mt_metrics_value(line, "batch");
    const char *group = line->evaluation ? "val/" : "train/";
    mt_proto_double(&e->event, EVENT_TIME, isnan(time) ? e->events->began : time);
    mt_proto_int(&e->event, EVENT_STEP, line->step);
    const mt_proto_mark summary = mt_proto_begin(&e->event, EVENT_SUMMARY);
    for (const mt_metrics_field *f = line->fields; f < line->fields + line->field_count; f++)
        if (is_measured(f->name)) add_scalar(&e->event, group, f->name, f->value);
    if (seconds > 0)
        add_scalar(&e->event, group, "images_per_second",
                   (isnan(batch) ? e->events->batch : batch) / seconds);
    mt_proto_end(&e->event, summary);
    end_event(e);
}

mt_status mt_events_name(mt_events *events, const char *folder, const char *metrics, int batch,
                         mt_error *err)
{
    const double now = mt_unix_seconds();
    const struct timespec time = mt_timespec(now);
    *events = (mt_events){.metrics = metrics, .batch = batch, .began = now};
    return mt_path(events->path, err, "%s/events.out.tfevents.%010lld.%06ld.mtrain", folder,
                   (long long)time.tv_sec, time.tv_nsec / 1000);
}

static mt_status write_failure(const mt_events *events, mt_error *err)
{
    return mt_fail(err, MT_ERR_IO, "%s: cannot write: %s", events->path, mt_reason(errno).text);
}

/* A second try writes the same bytes in the same place, so a reader never sees a damaged record. */
static mt_status catch_up(mt_events *events, int fd, encoder *e, mt_error *err)
{
    if (lseek(fd, 0, SEEK_END) < (off_t)events->written) events->taken = events->written = 0;
    if (lseek(fd, (off_t)events->written, SEEK_SET) < 0) return write_failure(events, err);
    for (bool more = true; more; e->records.length = 0) {
        uint64_t taken = events->taken;
        mt_activity_advance();
        if (!events->written) add_preamble(e);
        MT_TRY(mt_metrics_read(events->metrics, &taken, add_line, e, err));
        MT_TRY(mt_text_check(&e->records, err));
        MT_TRY(mt_write_all(fd, events->path, e->records.data, e->records.length, err));
        more = taken > events->taken;
        events->taken = taken;
        events->written += e->records.length;
    }
    return MT_OK;
}

mt_status mt_events_update(mt_events *events, mt_error *err)
{
    const int fd = open(events->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0) return write_failure(events, err);
    encoder e = {.events = events};
    fill_crc_table(e.crc_table);
    mt_status status = catch_up(events, fd, &e, err);
    if (close(fd) != 0 && status == MT_OK) {
        status = write_failure(events, err);
        events->taken = events->written = 0; /* any of it may have been lost */
    }
    mt_text_free(&e.event);
    mt_text_free(&e.records);
    return status;
}
