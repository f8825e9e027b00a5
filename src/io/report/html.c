#include "io/report/html.h"

#include "base/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_NAME = 512 };

void mt_html_text(mt_text *out, const char *text)
{
    mt_text printable = {0};
    mt_text_printable(&printable, text);
    for (const char *at = mt_text_string(&printable); *at;) {
        const size_t plain = strcspn(at, "&<>\"'");
        mt_text_append(out, at, plain);
        at += plain;
        if (*at) mt_text_printf(out, "&#%d;", *at++);
    }
    out->failed |= printable.failed;
    mt_text_free(&printable);
}

void mt_html_name(mt_text *out, const char *name)
{
    size_t length = strnlen(name, LONGEST_NAME);
    while (length > 0 && (name[length] & 0xc0) == 0x80)
        length--;
    char cut[LONGEST_NAME + sizeof "…"];
    snprintf(cut, sizeof cut, "%.*s%s", (int)length, name, name[length] ? "…" : "");
    mt_html_text(out, cut);
}

void mt_html_named(mt_text *out, const char *before, const char *name, const char *after)
{
    mt_text_printf(out, "%s", before);
    mt_html_name(out, name);
    mt_text_printf(out, "%s", after);
}

mt_short_text mt_html_count(uint64_t count)
{
    char digits[24];
    const int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    mt_short_text out = {{0}};
    for (int i = 0, at = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0) out.text[at++] = ',';
        out.text[at++] = digits[i];
    }
    return out;
}

mt_short_text mt_html_share(double share)
{
    mt_short_text out = {"–"};
    if (share >= 0) mt_snprintf(out.text, sizeof out.text, "%.3f", share);
    return out;
}

mt_short_text mt_html_number(double value)
{
    if (value >= 99.95 && value < 1e9) return mt_html_count((uint64_t)llround(value));
    mt_short_text out = {"–"};
    if (isfinite(value)) mt_snprintf(out.text, sizeof out.text, value != 0 ? "%#.3g" : "%g", value);
    return out;
}

void mt_html_bar(mt_text *out, double share)
{
    mt_text_printf(out, "<span class=bar><span style=\"width:%.1f%%\"></span></span>",
                   100 * fmin(fmax(share, 0), 1));
}
