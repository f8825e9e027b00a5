#include "data/folders.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static mt_status resolve(const char *folder, char real[MT_PATH_MAX], mt_error *err)
{
    if (realpath(folder, real)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: cannot open: %s", folder, mt_reason(errno).text);
}

mt_status mt_absolute_folder(const char *folder, char absolute[MT_PATH_MAX], mt_error *err)
{
    char start[MT_PATH_MAX] = "";
    const bool climbs = strstr(folder, "..") && mt_is_folder(folder);
    if (climbs || folder[0] != '/') MT_TRY(resolve(climbs ? folder : ".", start, err));
    MT_TRY(mt_path(absolute, err, "%s/%s/", start, climbs ? "" : folder));
    char *end = absolute + 1;
    for (const char *at = end; *at; at++) {
        const bool idle = end[-1] == '/' && (*at == '/' || strncmp(at, "./", 2) == 0);
        if (!idle) *end++ = *at;
    }
    *end = '\0';
    return MT_OK;
}

size_t mt_shared_folder(const char *a, const char *b)
{
    size_t shared = 0;
    for (size_t i = 0; a[i] && a[i] == b[i]; i++)
        if (a[i] == '/') shared = i + 1;
    return shared;
}

mt_status mt_relative_folder(const char *from, const char *to, char way[MT_PATH_MAX], mt_error *err)
{
    char real[MT_PATH_MAX], start[MT_PATH_MAX], end[MT_PATH_MAX];
    MT_TRY(resolve(from, real, err));
    MT_TRY(mt_absolute_folder(real, start, err));
    MT_TRY(mt_absolute_folder(to, end, err));
    const size_t shared = mt_shared_folder(start, end);
    MT_TRY(mt_path(way, err, "%s", shared > 1 ? end + shared : end));
    for (const char *at = start + shared; shared > 1 && (at = strchr(at, '/')); at++) {
        memcpy(real, way, strlen(way) + 1);
        MT_TRY(mt_path(way, err, "../%s", real));
    }
    const size_t length = strlen(way);
    if (length > 1) way[length - 1] = '\0';
    return length ? MT_OK : mt_path(way, err, ".");
}
