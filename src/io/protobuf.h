/* protobuf.h: writes Protocol Buffers messages, field by field, into an mt_text.
 * As with all appending, check once at the end with mt_text_check.
 * Threads: one thread per mt_text. */
#ifndef MT_IO_PROTOBUF_H
#define MT_IO_PROTOBUF_H

#include "base/text.h"

#include <stdint.h>

/* For int32, int64, bool and enum fields. A repeated field is written once per item. */
void mt_proto_int(mt_text *out, int field, int64_t value);
void mt_proto_float(mt_text *out, int field, float value);
void mt_proto_double(mt_text *out, int field, double value);
void mt_proto_bytes(mt_text *out, int field, const void *bytes, size_t size);
void mt_proto_string(mt_text *out, int field, const char *string);

/* What is appended between these two becomes one field: a nested message, or bytes. */
typedef struct {
    size_t start;
} mt_proto_mark;
mt_proto_mark mt_proto_begin(mt_text *out, int field);
void mt_proto_end(mt_text *out, mt_proto_mark mark);

#endif
