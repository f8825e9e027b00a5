#include "base/error.h"

#include "base/number.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void mt_error_set(mt_error *err, mt_status status, const char *format, ...)
{
    /* Formatted aside, because an argument may be the old message. */
    char message[sizeof err->message];
    va_list args;
    va_start(args, format);
    mt_vsnprintf(message, sizeof message, format, args);
    va_end(args);
    err->status = status;
    memcpy(err->message, message, strlen(message) + 1);
}

void mt_error_prefix(mt_error *err, const char *format, ...)
{
    char context[sizeof err->message];
    va_list args;
    va_start(args, format);
    mt_vsnprintf(context, sizeof context, format, args);
    va_end(args);
    mt_error_set(err, err->status, "%s: %s", context, err->message);
}

mt_reason_text mt_reason(int errnum)
{
    mt_reason_text reason;
    char buffer[sizeof reason.text];
    snprintf(reason.text, sizeof reason.text, "%s", strerror_r(errnum, buffer, sizeof buffer));
    return reason;
}
