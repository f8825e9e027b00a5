#include "base/number.h"

#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

/* glibc and musl hand out one constant object for this locale, so the call costs no allocation. */
static locale_t enter_c_locale(void)
{
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void leave_c_locale(locale_t before)
{
    const int cause = errno;
    const locale_t c = uselocale(before);
    if (c != before) freelocale(c);
    errno = cause;
}

double mt_strtod(const char *text, char **end)
{
    const locale_t before = enter_c_locale();
    const double value = strtod(text, end);
    leave_c_locale(before);
    return value;
}

int mt_vsnprintf(char *out, size_t size, const char *format, va_list args)
{
    const locale_t before = enter_c_locale();
    const int length = vsnprintf(out, size, format, args);
    leave_c_locale(before);
    return length;
}

int mt_snprintf(char *out, size_t size, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const int length = mt_vsnprintf(out, size, format, args);
    va_end(args);
    return length;
}
