#include "data/number.h"

#include "base/number.h"

#include <math.h>
#include <string.h>

bool mt_parse_number(const char *text, char decimal_mark, double *value)
{
    char digits[128], *end;
    const size_t length = strspn(text, decimal_mark == ',' ? "0123456789,+-eE" : "0123456789.+-eE");
    if (!length || text[length] || length >= sizeof digits) return false;
    memcpy(digits, text, length + 1);
    char *comma = strchr(digits, ',');
    if (comma) *comma = '.';
    *value = mt_strtod(digits, &end);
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
