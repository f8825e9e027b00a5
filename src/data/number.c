#include "data/number.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool mt_parse_number(const char *text, char decimal_mark, double *value)
{
    char digits[128], *end;
    const size_t length = strspn(text, decimal_mark == ',' ? "0123456789,+-eE" : "0123456789.+-eE");
    if (!length || text[length] || length >= sizeof digits) return false;
    memcpy(digits, text, length + 1);
    char *comma = strchr(digits, ',');
    if (comma) *comma = '.';
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* built in: no allocation */
    if (!plain) return false;
    *value = strtod_l(digits, &end, plain);
    freelocale(plain);
    return !*end && isfinite(*value);
}

bool mt_parse_whole(const char *text, int64_t limit, int64_t *value)
{
    double number;
    if (!mt_parse_number(text, '.', &number) || number < 0 || number > (double)limit ||
        number != floor(number))
        return false;
    *value = (int64_t)number;
    return true;
}
