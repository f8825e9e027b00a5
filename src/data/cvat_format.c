/* Which XML files of a folder are CVAT's. */
#include "data/cvat_reader.h"
#include "data/inner_splits.h"
#include "data/locate.h"

#include <strings.h>

static mt_status add_if_cvat(const char *path, mt_stop stop, mt_layout *layout, mt_error *err)
{
    bool is_cvat;
    mt_names subsets = {0};
    mt_status status = mt_cvat_survey(path, stop, &is_cvat, &subsets, err);
    if (status == MT_OK && is_cvat)
        status = mt_layout_add_file(layout, &mt_cvat_format, path, &subsets, err);
    mt_names_free(&subsets);
    return status;
}

static mt_status find_splits(const char *path, mt_stop stop, mt_layout *layout, mt_error *err)
{
    enum { FILES_TRIED = 4 }; /* Pascal VOC has a file for every image */
    if (!mt_is_folder(path))
        return mt_ends_with(path, ".xml") ? add_if_cvat(path, stop, layout, err) : MT_OK;
    mt_names files = {0};
    mt_status status = mt_list_folder(path, ".xml", stop, &files, err);
    for (size_t i = 0; i < files.count && status == MT_OK; i++) {
        if (i >= FILES_TRIED && !layout->count &&
            strcasecmp(files.items[i], "annotations.xml") != 0)
            continue;
        char file[MT_PATH_MAX];
        status = mt_path(file, err, "%s/%s", path, files.items[i]);
        if (status == MT_OK) status = add_if_cvat(file, stop, layout, err);
    }
    mt_names_free(&files);
    return status;
}

static mt_status read_split(const mt_split *split, mt_problems *problems, mt_stop stop,
                            mt_store **out, mt_error *err)
{
    mt_builder builder = {
        .stop = stop, .problems = problems, .source = split->labels, .masks = split->masks};
    mt_status status =
        mt_cvat_parse(split->labels, split->list ? split->name : NULL, &builder, err);
    if (status == MT_OK) status = mt_builder_finish(&builder, split->name, NULL, out, err);
    mt_builder_free(&builder);
    return status == MT_OK ? mt_locate_images(*out, split->labels, stop, err) : status;
}

const mt_format mt_cvat_format = {"CVAT XML (annotations.xml)", find_splits, read_split,
                                  "CVAT XML"};
