/* The profile as Chrome's trace events, which Perfetto opens. In a part each event starts with a
 * comma, so parts can be joined. */
#include "device/profile_store.h"

#include "base/file.h"

#include <math.h>
#include <stdio.h>

enum { TRACE_VERSION = 1 };

static void name_track(mt_text *part, const char *what, int rank, int track, const char *name)
{
    mt_text_printf(part, ",\n{\"ph\":\"M\",\"name\":\"%s\",\"pid\":%d,\"tid\":%d,", what, rank,
                   track);
    mt_text_printf(part, "\"args\":{\"name\":");
    mt_text_json_string(part, name);
    mt_text_printf(part, "}}");
}

static int track_id(const mt_span *span)
{
    return span->place * MT_TRACKS + span->track;
}

static void name_thread(const mt_profile *p, int rank, const mt_span *span, mt_text *part)
{
    const char *thread = p->threads[span->place].name;
    char stream[MT_THREAD_NAME_SIZE + 32];
    if (span->track != MT_HOST_TRACK)
        snprintf(stream, sizeof stream, "%s: %s stream", thread,
                 mt_stream_name((mt_stream)(span->track - MT_STREAM_TRACKS)));
    name_track(part, "thread_name", rank, track_id(span),
               span->track == MT_HOST_TRACK ? thread : stream);
}

static void add_span(const mt_profile *p, int rank, const mt_span *span, mt_text *part)
{
    static const char *const categories[] = {"phase", "wait", "work"};
    const mt_label *label = &span->row->label;
    /* From midnight UTC, so that ranks line up. Both ends are rounded alike, so spans still nest.
     */
    const long long start = llround(1e9 * fmod(p->began_on_calendar, 86400));
    const long long begin = start + llround(1e9 * (span->begin - p->began));
    const long long length =
        start + llround(1e9 * (span->begin + span->seconds - p->began)) - begin;
    mt_text_printf(part, ",\n{\"ph\":\"X\",\"cat\":\"%s\",\"pid\":%d,\"tid\":%d,",
                   categories[label->kind], rank, track_id(span));
    mt_text_printf(part, "\"ts\":%lld.%03lld,\"dur\":%lld.%03lld,\"name\":", begin / 1000,
                   begin % 1000, length / 1000, length % 1000);
    mt_text_json_string(part, label->name);
    if (*label->detail) {
        mt_text_printf(part, ",\"args\":{\"detail\":");
        mt_text_json_string(part, label->detail);
    }
    mt_text_printf(part, *label->detail ? "}}" : "}");
}

mt_status mt_profile_trace(mt_profile *p, int rank, const char *process_name, mt_text *part,
                           mt_error *err)
{
    bool named[(1 + MT_BOARD_PLACES) * MT_TRACKS] = {0};
    mt_profile_finish(p);
    name_track(part, "process_name", rank, 0, process_name);
    for (size_t i = 0; i < p->span_count && i < MT_PROFILE_SPANS; i++) {
        const mt_span *span = &p->spans[i];
        if (!named[track_id(span)]) name_thread(p, rank, span, part);
        named[track_id(span)] = true;
        add_span(p, rank, span, part);
    }
    return mt_text_check(part, err);
}

mt_status mt_profile_write_trace(const char *path, const char *parts, size_t bytes, mt_error *err)
{
    static const char tail[] = "\n]}\n";
    char head[128];
    const int length = snprintf(head, sizeof head,
                                "{\"otherData\":{\"format\":\"mtrain trace\",\"version\":%d},"
                                "\"traceEvents\":[",
                                TRACE_VERSION);
    mt_writer writer;
    MT_TRY(mt_writer_open(&writer, path, err));
    mt_status status = mt_writer_write(&writer, head, (size_t)length, err);
    if (status == MT_OK && bytes) status = mt_writer_write(&writer, parts + 1, bytes - 1, err);
    if (status == MT_OK) status = mt_writer_write(&writer, tail, sizeof tail - 1, err);
    return mt_writer_close(&writer, status, err);
}
