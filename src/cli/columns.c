#include "cli/columns.h"

#include <langinfo.h>
#include <limits.h>
#include <locale.h>
#include <string.h>
#include <wchar.h>

bool cli_columns_init(void)
{
    if (setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0) return true;
    setlocale(LC_CTYPE, "C.UTF-8");
    return false;
}

static int character_columns(const char *character, size_t length)
{
    wchar_t wide;
    if (mbrtowc(&wide, character, length, &(mbstate_t){0}) != length) return 1;
    const int columns = wcwidth(wide);
    return columns < 0 ? 1 : columns;
}

int cli_append_clipped(mt_text *out, const char *string, int room)
{
    mt_text printable = {0};
    mt_text_printable(&printable, string);
    const char *text = mt_text_string(&printable), *end = text;
    int used = 0;
    for (size_t length; *end; end += length) {
        length = mt_utf8_length(end);
        const int columns = character_columns(end, length);
        if (columns > room - used) break;
        used += columns;
    }
    mt_text_append(out, text, (size_t)(end - text));
    out->failed |= printable.failed;
    mt_text_free(&printable);
    return used;
}

int cli_columns(const char *string)
{
    mt_text ignored = {0};
    const int columns = cli_append_clipped(&ignored, string, INT_MAX);
    mt_text_free(&ignored);
    return columns;
}
