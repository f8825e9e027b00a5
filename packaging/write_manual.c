/* Run by the build: write_manual man|bash|zsh|fish FILE */
#include "manuals.h"

#include <stdio.h>
#include <string.h>

bool next_option(option_cursor *cursor)
{
    cursor->option = cursor->option ? cursor->option + 1 : *cursor->tables;
    while (cursor->option && !cursor->option->flag)
        cursor->option = *++cursor->tables;
    return cursor->option != NULL;
}

void append_escaped(mt_text *out, const char *text, const char *special, const char *escape)
{
    for (; *text; text++)
        mt_text_printf(out, "%s%c", strchr(special, *text) ? escape : "", *text);
}

static bool save(const mt_text *text, const char *path)
{
    FILE *file = text->failed ? NULL : fopen(path, "w");
    if (!file) return false;
    const bool written = fputs(mt_text_string(text), file) >= 0;
    return fclose(file) == 0 && written;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*write)(mt_text *out);
    } kinds[] = {{"man", write_man_page},
                 {"bash", write_bash_completion},
                 {"zsh", write_zsh_completion},
                 {"fish", write_fish_completion}};
    for (size_t i = 0; argc == 3 && i < MT_COUNT(kinds); i++) {
        if (strcmp(argv[1], kinds[i].name) != 0) continue;
        mt_text text = {0};
        kinds[i].write(&text);
        const bool saved = save(&text, argv[2]);
        if (!saved) perror(argv[2]);
        mt_text_free(&text);
        return !saved;
    }
    fputs("Usage: write_manual man|bash|zsh|fish FILE\n", stderr);
    return 2;
}
