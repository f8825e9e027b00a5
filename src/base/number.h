/* number.h: numbers in text have a decimal point, whatever locale the host program has chosen.
 * mt_text_printf and mt_text_json_number hold to that too; snprintf and strtod do not.
 * Threads: no shared state. */
#ifndef MT_BASE_NUMBER_H
#define MT_BASE_NUMBER_H

#include <stdarg.h>
#include <stddef.h>

double mt_strtod(const char *text, char **end);
int mt_vsnprintf(char *out, size_t size, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));
int mt_snprintf(char *out, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
