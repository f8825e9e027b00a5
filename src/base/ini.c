#include "base/ini.h"

#include "base/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* No-break spaces and byte order marks come along when text is pasted or files are joined. */
static size_t space_length(const char *text)
{
    if (*text && strchr(" \t\v\f\r\n", *text)) return 1;
    return starts_with(text, "\xc2\xa0") ? 2 : starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
}

char *mt_ini_trim(char *text)
{
    while (space_length(text))
        text += space_length(text);
    char *end = text;
    for (char *at = text; *at;) {
        const size_t space = space_length(at);
        at += space ? space : 1;
        if (!space) end = at;
    }
    *end = '\0';
    return text;
}

static bool starts_comment(const char *text)
{
    return *text == '#' || *text == ';';
}

static mt_status expect_line_end(char *rest, const char *after, mt_error *err)
{
    rest = mt_ini_trim(rest);
    if (!*rest || starts_comment(rest)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "unexpected '%.80s' after %s", rest, after);
}

/* Takes one character. A backslash that starts none of \\, \" and \xNN stands for itself. */
static char unescape(char **cursor)
{
    const char *at = (*cursor)++;
    if (at[0] != '\\') return at[0];
    if (at[1] == '\\' || at[1] == '"') return *(*cursor)++;
    if (at[1] != 'x' || !isxdigit((unsigned char)at[2]) || !isxdigit((unsigned char)at[3]))
        return at[0];
    const long code = strtol((char[]){at[2], at[3], '\0'}, NULL, 16);
    if (code == 0) return at[0];
    *cursor += 3;
    return (char)code;
}

static mt_status unquote(char *value, const char *open, const char *close, mt_error *err)
{
    char *in = value + strlen(open), *out = value;
    while (!starts_with(in, close)) {
        if (!*in) return mt_fail(err, MT_ERR_INPUT, "the closing quote %s is missing", close);
        if (*close == '"')
            *out++ = unescape(&in);
        else
            *out++ = *in++;
    }
    *out = '\0';
    return expect_line_end(in + strlen(close), "the closing quote", err);
}

static mt_status parse_value(char *text, const char **value, mt_error *err)
{
    static const char *const quotes[][2] = {
        {"\"", "\""}, {"'", "'"}, {u8"\u201c", u8"\u201d"}, {u8"\u2018", u8"\u2019"}};
    *value = text = mt_ini_trim(text);
    for (size_t i = 0; i < MT_COUNT(quotes); i++)
        if (starts_with(text, quotes[i][0])) return unquote(text, quotes[i][0], quotes[i][1], err);

    /* A comment needs a space before it, so that /data/set#2 stays whole. */
    char *end = text;
    if (!starts_comment(text))
        while (*end && !(space_length(end) && starts_comment(end + space_length(end))))
            end++;
    *end = '\0';
    mt_ini_trim(text);
    return MT_OK;
}

static mt_status parse_line(char *line, mt_ini_entry *entry, mt_error *err)
{
    if (*line == '[') {
        char *close = strchr(line, ']');
        if (!close) return mt_fail(err, MT_ERR_INPUT, "'%.80s' lacks its closing ]", line);
        *close = '\0';
        *entry = (mt_ini_entry){.section = mt_ini_trim(line + 1), .line = entry->line};
        return expect_line_end(close + 1, "the section's name", err);
    }
    char *separator = strpbrk(line, "=:");
    if (!separator || separator == line)
        return mt_fail(err, MT_ERR_INPUT, "expected [section] or key = value, found '%.80s'", line);
    *separator = '\0';
    entry->key = mt_ini_trim(line);
    return parse_value(separator + 1, &entry->value, err);
}

mt_status mt_ini_parse(const char *name, const char *text, mt_ini_handler handler, void *context,
                       mt_error *err)
{
    char *copy = mt_strdup(text, err);
    if (!copy) return MT_ERR_MEMORY;

    mt_status status = MT_OK;
    mt_ini_entry entry = {0};
    for (char *next = copy; status == MT_OK && *next;) {
        char *line = next, *end = line + strcspn(line, "\r\n");
        next = end + (starts_with(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';
        entry.line++;
        line = mt_ini_trim(line);
        if (!*line || starts_comment(line)) continue;
        status = parse_line(line, &entry, err);
        if (status == MT_OK) status = handler(context, &entry, err);
    }
    if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s:%d", name, entry.line);
    free(copy);
    return status;
}

void mt_ini_write_value(mt_text *out, const char *value)
{
    bool plain = *value != '\0';
    for (const char *at = value; *at; at++)
        plain &= *at > ' ' && *at < 0x7f && !strchr("\"'#;", *at);
    if (plain) {
        mt_text_printf(out, "%s", value);
        return;
    }
    mt_text escaped = {0};
    for (const char *at = value; *at; at++)
        mt_text_printf(&escaped, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    mt_text_printf(out, "\"");
    mt_text_printable(out, mt_text_string(&escaped));
    mt_text_printf(out, "\"");
    out->failed |= escaped.failed;
    mt_text_free(&escaped);
}
