#include "base/encoding.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

/* Without a byte order mark, UTF-16 shows by the zero half of a first ASCII character. */
const char *mt_utf16_flavour(const char *bytes, size_t size)
{
    if (size < 2) return NULL;
    if (memcmp(bytes, "\xff\xfe", 2) == 0 || (bytes[0] && !bytes[1])) return "UTF-16LE";
    if (memcmp(bytes, "\xfe\xff", 2) == 0 || (!bytes[0] && bytes[1])) return "UTF-16BE";
    return NULL;
}

bool mt_is_utf8(const char *text)
{
    for (size_t length; *text; text += length)
        if (!(length = mt_utf8_length(text))) return false;
    return true;
}

mt_status mt_convert_to_utf8(const char *path, const char *encoding, char **text, size_t *length,
                             mt_error *err)
{
    size_t unread = *length, room = *length * 3;
    char *converted = mt_alloc(room + 1, 1, err), *in = *text, *out = converted;
    if (!converted) return MT_ERR_MEMORY;

    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter != -1) {
        iconv(converter, &in, &unread, &out, &room);
        iconv_close(converter);
    }
    const size_t offset = *length - unread;
    free(*text);
    *text = converted;
    *length = (size_t)(out - converted);
    if (unread)
        return mt_fail(err, MT_ERR_INPUT, "%s: not a text file: cannot decode %s at byte %zu", path,
                       encoding, offset);
    return MT_OK;
}

mt_status mt_read_text(const char *path, size_t limit, char **text, size_t *length, mt_error *err)
{
    MT_TRY(mt_read_file(path, limit, text, length, err));
    const char *flavour = mt_utf16_flavour(*text, *length);
    mt_status status = flavour ? mt_convert_to_utf8(path, flavour, text, length, err) : MT_OK;
    if (status == MT_OK && strlen(*text) != *length)
        status = mt_fail(err, MT_ERR_INPUT, "%s: not a text file: it holds a NUL byte", path);
    if (status != MT_OK) {
        free(*text);
        *text = NULL;
    } else if (strncmp(*text, "\xef\xbb\xbf", 3) == 0) {
        *length -= 3;
        memmove(*text, *text + 3, *length + 1);
    }
    return status;
}
