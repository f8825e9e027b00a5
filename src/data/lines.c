#include "data/lines.h"

#include "base/activity.h"
#include "base/encoding.h"
#include "data/names.h"

#include <stdlib.h>
#include <string.h>

mt_status mt_lines_open(mt_lines *lines, const char *path, size_t limit, mt_error *err)
{
    *lines = (mt_lines){0};
    size_t length;
    mt_activity_item(path);
    MT_TRY(mt_read_text(path, limit, &lines->text, &length, err));
    lines->rest = lines->text;
    return MT_OK;
}

char *mt_lines_next(mt_lines *lines)
{
    while (lines->rest && *lines->rest) {
        char *line = lines->rest, *end = line + strcspn(line, "\r\n");
        lines->rest = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != '\0');
        lines->number++;
        *end = '\0';
        line = mt_trim(line);
        if (*line) return line;
    }
    return NULL;
}

void mt_lines_free(mt_lines *lines)
{
    free(lines->text);
    *lines = (mt_lines){0};
}

size_t mt_split_words(char *line, const char *separators, char **words, size_t capacity)
{
    size_t count = 0;
    for (char *word; (word = strtok_r(line, separators, &line)); count++)
        if (count < capacity) words[count] = word;
    return count;
}
