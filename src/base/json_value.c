/* From an event's text to its value. */
#include "base/json.h"

#include "base/number.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { NUMBER_BYTES = 128 };

bool mt_json_equals(const mt_json_event *event, const char *text)
{
    if (event->length && *event->text != *text) return false;
    return strlen(text) == event->length && memcmp(event->text, text, event->length) == 0;
}

static bool copy_number(const mt_json_event *event, char digits[NUMBER_BYTES])
{
    if (event->kind != MT_JSON_NUMBER && event->kind != MT_JSON_STRING) return false;
    if (event->length == 0 || event->length >= NUMBER_BYTES) return false;
    memcpy(digits, event->text, event->length);
    digits[event->length] = '\0';
    return true;
}

/* Reads "12" or "12.5" of up to 19 digits, which nearly all numbers are, as a fraction. */
static bool plain_decimal(const mt_json_event *event, uint64_t *numerator, uint64_t *denominator)
{
    if (event->kind != MT_JSON_NUMBER || event->length > 20) return false;
    uint64_t digits = 0, divisor = 0;
    for (size_t i = 0; i < event->length; i++) {
        const unsigned digit = (unsigned)(event->text[i] - '0');
        if (digit < 10) {
            digits = digits * 10 + digit;
            divisor *= 10;
        } else if (event->text[i] == '.') {
            divisor = 1;
        } else {
            return false;
        }
    }
    *numerator = digits;
    *denominator = divisor ? divisor : 1;
    return divisor || event->length < 20;
}

/* Rounds once, as strtod does, in a fraction of its time. */
static double quotient(uint64_t numerator, uint64_t denominator)
{
    /* Powers of ten up to 10^22 are exact as doubles. */
    if (numerator <= UINT64_C(1) << 53) return (double)numerator / (double)denominator;
    const int up = __builtin_clzll(numerator), down = __builtin_clzll(denominator);
    const __uint128_t dividend = (__uint128_t)(numerator << up) << 63;
    const uint64_t divisor = denominator << down, bits = (uint64_t)(dividend / divisor);
    /* Of these 63 or 64 bits the last lies below the rounding, so it can stand for the remainder.
     */
    return ldexp((double)(bits | ((__uint128_t)bits * divisor != dividend)), down - up - 63);
}

bool mt_json_double(const mt_json_event *event, double *value)
{
    uint64_t numerator, denominator;
    if (plain_decimal(event, &numerator, &denominator)) {
        *value = quotient(numerator, denominator);
        return true;
    }
    char digits[NUMBER_BYTES], *end;
    if (!copy_number(event, digits)) return false;
    *value = mt_strtod(digits, &end);
    return end == digits + event->length && isfinite(*value);
}

bool mt_json_integer(const mt_json_event *event, int64_t *value)
{
    uint64_t numerator, denominator;
    if (plain_decimal(event, &numerator, &denominator) && denominator == 1) {
        *value = (int64_t)numerator;
        return numerator <= INT64_MAX;
    }
    char digits[NUMBER_BYTES], *end;
    if (!copy_number(event, digits)) return false;
    errno = 0;
    *value = strtoll(digits, &end, 10);
    if (end == digits + event->length) return errno == 0;

    double real;
    if (!mt_json_double(event, &real) || real != floor(real) || fabs(real) > 0x1p53) return false;
    *value = (int64_t)real;
    return true;
}
