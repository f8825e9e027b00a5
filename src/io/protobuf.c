#include "io/protobuf.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "floats are written as they lie");

typedef enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 } wire_type;

/* Seven bits a byte, lowest first; the top bit says that more follow. */
static void put_varint(mt_text *out, uint64_t value)
{
    unsigned char bytes[10];
    size_t length = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[length++] = (unsigned char)(value | 0x80);
    bytes[length++] = (unsigned char)value;
    mt_text_append(out, (const char *)bytes, length);
}

static void put_tag(mt_text *out, int field, wire_type type)
{
    put_varint(out, (uint64_t)field << 3 | type);
}

void mt_proto_int(mt_text *out, int field, int64_t value)
{
    put_tag(out, field, VARINT);
    put_varint(out, (uint64_t)value);
}

void mt_proto_float(mt_text *out, int field, float value)
{
    put_tag(out, field, FIXED32);
    mt_text_append(out, (const char *)&value, sizeof value);
}

void mt_proto_double(mt_text *out, int field, double value)
{
    put_tag(out, field, FIXED64);
    mt_text_append(out, (const char *)&value, sizeof value);
}

void mt_proto_bytes(mt_text *out, int field, const void *bytes, size_t size)
{
    put_tag(out, field, DELIMITED);
    put_varint(out, size);
    mt_text_append(out, bytes, size);
}

void mt_proto_string(mt_text *out, int field, const char *string)
{
    mt_proto_bytes(out, field, string, strlen(string));
}

mt_proto_mark mt_proto_begin(mt_text *out, int field)
{
    put_tag(out, field, DELIMITED);
    return (mt_proto_mark){out->length};
}

/* The size is known only now, so it is appended and then moved to the front. */
void mt_proto_end(mt_text *out, mt_proto_mark mark)
{
    const size_t size = out->length - mark.start;
    put_varint(out, size);
    if (out->failed) return;
    char *content = out->data + mark.start, prefix[10];
    const size_t prefix_size = out->length - mark.start - size;
    memcpy(prefix, content + size, prefix_size);
    memmove(content + prefix_size, content, size);
    memcpy(content, prefix, prefix_size);
}
