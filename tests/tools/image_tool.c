/* Shows tests/python/test_images.py what the decoders, the resizer and the loader compute.
 *   probe IMAGE                      prints the header
 *   decode IMAGE OUT                 writes the stored pixels and prints the header
 *   sizes INI [WIDTH HEIGHT]...      prints each size after resizing
 *   batch IMAGE OUT INI WIDTH HEIGHT [X Y W H]...
 *                                    writes the pixels of a one-image training batch and prints
 *                                    its shape and boxes */
#include "data/loader.h"
#include "data/resize.h"
#include "data/store_builder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int integer(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

static mt_status show_image(const char *path, const char *out, mt_error *err)
{
    mt_image_header header;
    mt_image image = {0};
    mt_status status =
        out ? mt_image_decode(path, &header, &image, err) : mt_image_probe(path, &header, err);
    if (status == MT_OK && out)
        status = mt_write_file(out, image.pixels, (size_t)image.width * image.height * 3, err);
    if (status == MT_OK)
        printf("{\"size\": [%d, %d], \"orientation\": %d, \"depth\": %d}\n", header.width,
               header.height, header.orientation, header.bit_depth);
    mt_image_free(&image);
    return status;
}

static mt_status configure(mt_config *config, const char *ini, mt_error *err)
{
    mt_config_defaults(config);
    return mt_config_parse(config, "INI", ini, err);
}

static mt_status show_sizes(char **args, mt_error *err)
{
    mt_config config;
    MT_TRY(configure(&config, *args++, err));
    for (; args[0] && args[1]; args += 2) {
        const mt_size size = mt_resized_size((mt_size){integer(args[0]), integer(args[1])},
                                             (int)config.data.min_size.values[0],
                                             config.data.max_size, config.data.resize);
        printf("%d %d\n", size.width, size.height);
    }
    return MT_OK;
}

static mt_status build_store(mt_builder *builder, const char *path, char **numbers,
                             mt_store **store, mt_error *err)
{
    MT_TRY(mt_builder_add_class(builder, 1, "thing", err));
    MT_TRY(mt_builder_add_image(builder, 1, mt_path_name(path), integer(numbers[0]),
                                integer(numbers[1]), err));
    for (numbers += 2; *numbers;) {
        mt_object object = {0};
        for (int i = 0; i < 4 && *numbers; i++)
            object.box[i] = strtod(*numbers++, NULL);
        MT_TRY(mt_builder_add_object(builder, 1, 1, &object, err));
    }
    char folder[MT_PATH_MAX];
    mt_path_parent(folder, path);
    return mt_builder_finish(builder, "train", folder, store, err);
}

static mt_status write_batch(const mt_batch *batch, const char *out, mt_error *err)
{
    const mt_batch_layout at = mt_batch_layout_of(batch->shape);
    const char *block = batch->block;
    const mt_image_info *info = (const mt_image_info *)(block + at.infos);
    printf("{\"padded\": [%d, %d], \"size\": [%d, %d], \"boxes\": [", batch->shape.height,
           batch->shape.width, info->height, info->width);
    for (int i = 0; i < 4 * *(const int32_t *)(block + at.truth_counts); i++)
        printf("%s%.9g", i ? ", " : "", ((const float *)(block + at.truth_boxes))[i]);
    puts("]}");
    return mt_write_file(out, block + at.pixels, at.bytes - at.pixels, err);
}

static mt_status show_batch(char **args, mt_error *err)
{
    mt_config config;
    MT_TRY(configure(&config, args[2], err));
    mt_builder builder = {0};
    mt_store *store = NULL;
    mt_loader *loader = NULL;
    const mt_batch *batch = NULL;

    mt_status status = build_store(&builder, args[0], args + 3, &store, err);
    if (status == MT_OK) status = mt_loader_resolve(&config, store, err);
    const mt_loader_options options = {
        .store = store, .config = &config, .training = true, .consumers = 1, .slots = 1};
    if (status == MT_OK) status = mt_loader_open(&options, &loader, err);
    if (status == MT_OK) status = mt_loader_next(loader, 0, &batch, err);
    if (status == MT_OK && batch->empty)
        status = mt_fail(err, MT_ERR_INPUT, "%s", batch->unreadable[0].message);
    if (status == MT_OK) status = write_batch(batch, args[1], err);

    mt_loader_close(loader);
    mt_store_free(store);
    mt_builder_free(&builder);
    return status;
}

static mt_status run(int argc, char **argv, mt_error *err)
{
    if (argc == 3 && strcmp(argv[1], "probe") == 0) return show_image(argv[2], NULL, err);
    if (argc == 4 && strcmp(argv[1], "decode") == 0) return show_image(argv[2], argv[3], err);
    if (argc >= 3 && strcmp(argv[1], "sizes") == 0) return show_sizes(argv + 2, err);
    if (argc >= 7 && strcmp(argv[1], "batch") == 0) return show_batch(argv + 2, err);
    return mt_fail(err, MT_ERR_INTERNAL, "usage: see the top of image_tool.c");
}

int main(int argc, char **argv)
{
    mt_error err;
    const mt_status status = run(argc, argv, &err);
    if (status == MT_OK) return 0;
    fprintf(stderr, "%s\n", err.message);
    return status == MT_ERR_INPUT ? 2 : 1;
}
