/* Reads one split and prints it as JSON; warnings and errors go to standard error.
 * usage: read_dataset train|val|eval|truth|measure PATH [SPLIT]
 * `truth` opens no image. `measure` is the same, but prints only counts, bytes and time. */
#include "base/clock.h"
#include "data/dataset.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void print_message(void *user, mt_log_level level, const char *line)
{
    (void)user;
    fprintf(stderr, "%s%s\n", level == MT_LOG_WARNING ? "warning: " : "", line);
}

static void write_object(mt_text *out, const mt_store *store, const mt_object *object)
{
    mt_text_printf(out, "{\"category_id\":%" PRId64 ",\"iscrowd\":%d,\"area\":",
                   store->classes[object->class_index].id, object->crowd);
    mt_text_json_number(out, object->area);
    for (int k = 0; k < 4; k++) {
        mt_text_printf(out, k ? "," : ",\"bbox\":[");
        mt_text_json_number(out, object->box[k]);
    }
    mt_text_printf(out, "]}");
}

static void write_store(mt_text *out, const mt_store *store)
{
    mt_text_printf(out, "{\"split\":");
    mt_text_json_string(out, store->split);
    mt_text_printf(out, ",\"image_folder\":");
    mt_text_json_string(out, store->image_folder ? store->image_folder : "");
    mt_text_printf(out, ",\n\"classes\":[");
    for (size_t i = 0; i < store->class_count; i++) {
        mt_text_printf(out, "%s[%" PRId64 ",", i ? "," : "", store->classes[i].id);
        mt_text_json_string(out, store->classes[i].name);
        mt_text_printf(out, "]");
    }
    mt_text_printf(out, "],\n\"images\":[");
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        mt_text_printf(out, "%s\n{\"id\":%" PRId64 ",\"width\":%d,\"height\":%d,\"file_name\":",
                       i ? "," : "", image->id, image->width, image->height);
        mt_text_json_string(out, mt_store_file_name(store, i));
        mt_text_printf(out, ",\"objects\":[");
        for (uint32_t k = 0; k < image->object_count; k++) {
            if (k) mt_text_printf(out, ",");
            write_object(out, store, &store->objects[image->first_object + k]);
        }
        mt_text_printf(out, "]}");
    }
    mt_text_printf(out, "]}");
}

static mt_status read_split(const char *mode, const char *path, const char *split, mt_store **store,
                            mt_error *err)
{
    static const char *const roles[] = {
        [MT_SPLIT_TRAIN] = "train", [MT_SPLIT_VAL] = "val", [MT_SPLIT_EVAL] = "eval"};
    const mt_log log = {.message = print_message};
    mt_data_config data = {0};
    MT_TRY(mt_path(data.path, err, "%s", path));
    for (size_t role = 0; role < MT_COUNT(roles); role++)
        if (strcmp(mode, roles[role]) == 0)
            return mt_dataset_read(&data, (mt_split_role)role, split, &log, (mt_stop){0}, store,
                                   err);
    return mt_dataset_read_truth(path, split, &log, store, err);
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fprintf(stderr, "usage: read_dataset train|val|eval|truth|measure PATH [SPLIT]\n");
        return 2;
    }
    mt_store *store = NULL;
    mt_error err;
    mt_text out = {0};
    const double start = mt_seconds();
    mt_status status = read_split(argv[1], argv[2], argc > 3 ? argv[3] : "", &store, &err);
    if (!store)
        mt_text_printf(&out, "null");
    else if (strcmp(argv[1], "measure") == 0)
        mt_text_printf(&out, "{\"images\":%zu,\"objects\":%zu,\"bytes\":%zu,\"seconds\":%f}",
                       store->image_count, store->object_count, mt_store_bytes(store),
                       mt_seconds() - start);
    else
        write_store(&out, store);
    if (status == MT_OK) status = mt_text_check(&out, &err);
    if (status == MT_OK)
        puts(mt_text_string(&out));
    else
        fprintf(stderr, "error: %s\n", err.message);
    mt_text_free(&out);
    mt_store_free(store);
    return status == MT_OK ? 0 : status == MT_ERR_INPUT ? 2 : 1;
}
