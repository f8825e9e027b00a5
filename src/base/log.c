#include "base/log.h"

#include "base/number.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

void mt_log_line(const mt_log *log, mt_log_level level, const char *format, ...)
{
    if (!log || !log->message) return;
    char line[2048];
    va_list args;
    va_start(args, format);
    mt_vsnprintf(line, sizeof line, format, args);
    va_end(args);

    mt_text printable = {0};
    mt_text_printable(&printable, line);
    log->message(log->user, level, mt_text_string(&printable));
    mt_text_free(&printable);
}

void mt_log_progress(const mt_log *log, const char *task, double done, double total,
                     const char *detail)
{
    if (log && log->progress) log->progress(log->user, &(mt_progress){task, done, total, detail});
}
