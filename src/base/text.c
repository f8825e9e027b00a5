#include "base/text.h"

#include "base/memory.h"
#include "base/number.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool make_room(mt_text *text, size_t extra)
{
    mt_error ignored;
    if (!text->failed)
        text->failed = mt_reserve(&text->data, &text->capacity, text->length + extra + 1, 1,
                                  &ignored) != MT_OK;
    return !text->failed;
}

void mt_text_append(mt_text *text, const char *bytes, size_t length)
{
    if (!make_room(text, length)) return;
    if (length) memcpy(text->data + text->length, bytes, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void mt_text_printf(mt_text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const int length = mt_vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (length < 0) text->failed = true;
    if (!make_room(text, (size_t)length)) return;
    va_start(args, format);
    mt_vsnprintf(text->data + text->length, (size_t)length + 1, format, args);
    va_end(args);
    text->length += (size_t)length;
}

size_t mt_utf8_length(const char *string)
{
    const unsigned char *s = (const unsigned char *)string;
    if (s[0] < 0x80) return 1;
    if (s[0] < 0xc2 || s[0] > 0xf4) return 0;
    const size_t length = s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;
    for (size_t i = 1; i < length; i++)
        if ((s[i] & 0xc0) != 0x80) return 0;
    const bool overlong = (s[0] == 0xe0 && s[1] < 0xa0) || (s[0] == 0xf0 && s[1] < 0x90);
    const bool unassignable = (s[0] == 0xed && s[1] > 0x9f) || (s[0] == 0xf4 && s[1] > 0x8f);
    return overlong || unassignable ? 0 : length;
}

/* The code of the C0 or C1 control character at `string`, or -1. */
static int control_code(const char *string, size_t length)
{
    const unsigned char *s = (const unsigned char *)string;
    if (length == 1 && (s[0] < 0x20 || s[0] == 0x7f)) return s[0];
    return length == 2 && s[0] == 0xc2 && s[1] < 0xa0 ? s[1] : -1;
}

void mt_text_json_string(mt_text *text, const char *string)
{
    mt_text_append(text, "\"", 1);
    while (*string) {
        const size_t length = mt_utf8_length(string);
        const int control = control_code(string, length);
        if (length == 0)
            mt_text_printf(text, "\\ufffd");
        else if (*string == '\n')
            mt_text_printf(text, "\\n");
        else if (control >= 0)
            mt_text_printf(text, "\\u%04x", control);
        else if (*string == '"' || *string == '\\')
            mt_text_printf(text, "\\%c", *string);
        else
            mt_text_append(text, string, length);
        string += length ? length : 1;
    }
    mt_text_append(text, "\"", 1);
}

void mt_text_json_number(mt_text *text, double value)
{
    char digits[32] = "null";
    for (int precision = 15; isfinite(value) && precision <= 17; precision++) {
        mt_snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (mt_strtod(digits, NULL) == value) break;
    }
    mt_text_append(text, digits, strlen(digits));
}

void mt_text_printable(mt_text *text, const char *string)
{
    while (*string) {
        const size_t length = mt_utf8_length(string);
        if (length == 0 || control_code(string, length) >= 0) {
            mt_text_printf(text, "\\x%02x", (unsigned char)*string++);
        } else {
            mt_text_append(text, string, length);
            string += length;
        }
    }
}

const char *mt_text_string(const mt_text *text)
{
    return text->data ? text->data : "";
}

mt_status mt_text_check(const mt_text *text, mt_error *err)
{
    return text->failed ? mt_fail(err, MT_ERR_MEMORY, "out of host memory for text") : MT_OK;
}

void mt_text_free(mt_text *text)
{
    free(text->data);
    *text = (mt_text){0};
}

size_t mt_edit_distance(const char *a, const char *b)
{
    enum { LONGEST = 127 };
    const size_t a_length = strnlen(a, LONGEST), b_length = strnlen(b, LONGEST);
    size_t row[LONGEST + 1];
    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t diagonal = row[0];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            const bool same = tolower((unsigned char)a[i - 1]) == tolower((unsigned char)b[j - 1]);
            size_t best = diagonal + !same;
            if (row[j] + 1 < best) best = row[j] + 1;
            if (row[j - 1] + 1 < best) best = row[j - 1] + 1;
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[b_length];
}

mt_short_text mt_bytes(double bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    for (; bytes >= 999.5 && unit + 1 < MT_COUNT(units); unit++)
        bytes /= 1000;
    mt_short_text out;
    mt_snprintf(out.text, sizeof out.text, "%.*f %s", unit && bytes < 10, bytes, units[unit]);
    return out;
}

mt_short_text mt_duration(double seconds)
{
    const int whole = (int)lround(fmin(fmax(seconds, 0), 1e9));
    mt_short_text out;
    if (whole < 60)
        snprintf(out.text, sizeof out.text, "%ds", whole);
    else if (whole < 3600)
        snprintf(out.text, sizeof out.text, "%dm%02ds", whole / 60, whole % 60);
    else
        snprintf(out.text, sizeof out.text, "%dh%02dm", whole / 3600, whole / 60 % 60);
    return out;
}
