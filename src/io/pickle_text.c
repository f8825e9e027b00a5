#include "io/pickle_text.h"

/* Reads `digits` of them at `*at`, or gives -1. */
static int64_t read_hex(const char **at, const char *end, int digits)
{
    if (end - *at < digits) return -1;
    int64_t value = 0;
    for (; digits > 0; digits--) {
        const char c = *(*at)++, lower = (char)(c | 0x20);
        if (c >= '0' && c <= '9')
            value = value * 16 + (c - '0');
        else if (lower >= 'a' && lower <= 'f')
            value = value * 16 + (lower - 'a' + 10);
        else
            return -1;
    }
    return value;
}

static int64_t read_escape(const char **at, const char *end)
{
    if (*at == end) return -1;
    const char c = *(*at)++;
    switch (c) {
    case 'x': return read_hex(at, end, 2);
    case 'n': return '\n';
    case 'r': return '\r';
    case 't': return '\t';
    case '\\':
    case '\'':
    case '"': return c;
    default: return -1;
    }
}

bool mt_pickle_unquote(mt_pickle_value *string)
{
    char *out = string->bytes;
    if (string->length < 2) return false;
    const char *at = out + 1, *end = out + string->length - 1;
    if (*out != *end || (*end != '\'' && *end != '"')) return false;
    while (at < end) {
        int64_t c = (unsigned char)*at++;
        if (c == '\\' && (c = read_escape(&at, end)) < 0) return false;
        *out++ = (char)c;
    }
    string->length = (size_t)(out - string->bytes);
    return true;
}

static char *put_utf8(char *out, int64_t c)
{
    const int more = c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
    *out++ = (char)(0xff80 >> more | c >> 6 * more);
    for (int i = more - 1; i >= 0; i--)
        *out++ = (char)(0x80 | (c >> 6 * i & 0x3f));
    return out;
}

bool mt_pickle_unescape(mt_pickle_value *string)
{
    char *out = string->bytes;
    const char *at = out, *end = out + string->length;
    while (at < end) {
        int64_t c = (unsigned char)*at++;
        if (c == '\\' && at < end && (*at | 0x20) == 'u') {
            const int digits = *at++ == 'u' ? 4 : 8;
            if ((c = read_hex(&at, end, digits)) < 0 || c > 0x10ffff) return false;
        }
        if (c > 0xff) {
            out = put_utf8(out, c);
            continue;
        }
        if (c > 0x7f) string->kind = MT_PICKLE_BYTES;
        *out++ = (char)c;
    }
    string->length = (size_t)(out - string->bytes);
    return true;
}

bool mt_pickle_to_latin1(mt_pickle_value *string)
{
    if (string->kind == MT_PICKLE_BYTES) return true;
    unsigned char *out = (unsigned char *)string->bytes;
    for (const unsigned char *at = out, *end = out + string->length; at < end;) {
        unsigned c = *at++;
        if (c > 0x7f) {
            if ((c & 0xfe) != 0xc2 || at == end) return false;
            c = c << 6 | (*at++ & 0x3f);
        }
        *out++ = (unsigned char)c;
    }
    string->kind = MT_PICKLE_BYTES;
    string->length = (size_t)((char *)out - string->bytes);
    return true;
}
