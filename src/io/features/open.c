#include "io/features/open.h"

#include "base/activity.h"
#include "base/log.h"
#include "io/features/formats.h"
#include "io/features/own_layout.h"
#include "io/npy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The least of a control group's limit and those above it. `folder` is used up. */
static uint64_t group_limit(char *folder, const char *file_name)
{
    uint64_t least = UINT64_MAX;
    for (char *slash; (slash = strrchr(folder, '/')); *slash = '\0') {
        char path[2 * MT_PATH_MAX], text[32];
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", folder, file_name);
        FILE *file = fopen(path, "re");
        if (!file) continue;
        const uint64_t limit = fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;
        if (limit && limit < least) least = limit;
        fclose(file);
    }
    return least;
}

/* Of the machine, or less in a container or a cluster's job. */
static uint64_t usable_memory(void)
{
    uint64_t least = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    for (char line[MT_PATH_MAX]; groups && fgets(line, sizeof line, groups);) {
        const bool old = strstr(line, ":memory:") != NULL;
        const char *group = strchr(mt_trim(line), '/');
        if (!group || (!old && !mt_starts_with(line, "0::"))) continue;
        char folder[MT_PATH_MAX + 16];
        snprintf(folder, sizeof folder, "/%s%s", old ? "memory" : "", group);
        const uint64_t limit = group_limit(folder, old ? "memory.limit_in_bytes" : "memory.max");
        if (limit < least) least = limit;
    }
    if (groups) fclose(groups);
    return least;
}

static mt_status open_source(const mt_feature_opening *opening, mt_feature_source **out,
                             mt_error *err)
{
    const char *path = opening->path;
    mt_activity_item(path);
    if (mt_is_folder(path)) return mt_open_feature_folder(opening, out, err);

    mt_paged_file file;
    char start[MT_FEATURE_MAGIC_BYTES];
    mt_status status = mt_paged_open(&file, path, err);
    if (status == MT_OK) status = mt_paged_read(&file, 0, sizeof start, start, err);
    mt_paged_close(&file);
    MT_TRY(status);
    if (memcmp(start, MT_FEATURE_MAGIC, sizeof start) == 0)
        return mt_open_own_features(opening, out, err);
    if (mt_is_npy(start)) return mt_open_npy_features(opening, out, err);
    /* HDF5's mark may also come after a block of the user's. */
    if (memcmp(start, "\x89HDF\r\n\x1a\n", sizeof start) == 0 || mt_ends_with(path, ".h5") ||
        mt_ends_with(path, ".hdf5"))
        return mt_open_hdf5_features(opening, out, err);
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: expected a file from mtrain extract, a .npy or HDF5 file, or a folder with "
                   "a .npz or .npy file for each image",
                   path);
}

/* Two backbones can give features of one shape. */
static void compare_recipes(mt_feature_source *const *sources, size_t count, const mt_log *log)
{
    for (size_t i = 1; i < count; i++) {
        const char *first = sources[0]->recipe, *other = sources[i]->recipe;
        if (first && other && *first && *other && strcmp(first, other) != 0)
            mt_warn(log, "%s was extracted with other settings or weights than %s",
                    sources[i]->path, sources[0]->path);
    }
}

mt_status mt_features_open(const mt_data_config *data, const mt_feature_request *request,
                           mt_features **out, mt_error *err)
{
    mt_feature_source *sources[MT_COUNT(data->features.values)] = {0};
    const size_t count = (size_t)data->features.count;
    *out = NULL;
    if (!count)
        return mt_fail(err, MT_ERR_INPUT,
                       "data.features must name the images' features; mtrain extract makes them");
    mt_status status = MT_OK;
    for (size_t i = 0; i < count && status == MT_OK; i++)
        status = open_source(&(mt_feature_opening){data->features.values[i], data, request},
                             &sources[i], err);
    const uint64_t budget = data->features_mb == MT_AUTO ? usable_memory() / 4 * 3
                                                         : (uint64_t)(data->features_mb * 1e6);
    if (status == MT_OK) {
        compare_recipes(sources, count, request->log);
        return mt_features_create(sources, count, request->pooled, budget, out, err);
    }
    for (size_t i = 0; i < count; i++)
        mt_feature_source_free(sources[i]);
    return status;
}
