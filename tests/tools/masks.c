/* masks read ROLE KEY=VALUE...: prints the masks of a split as JSON. ROLE is train, val or labels,
 * and with the word "boxes" no masks are read.
 * masks paste RULE WIDTH HEIGHT SIDE THRESHOLD: pastes each box and square of floats on standard
 * input, and prints a line of JSON for each. */
#include "base/memory.h"
#include "data/dataset.h"
#include "data/store_masks.h"
#include "eval/paste.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_message(void *user, mt_log_level level, const char *line)
{
    (void)user, (void)level;
    fprintf(stderr, "%s\n", line);
}

static void print_mask(const mt_rle *mask)
{
    mt_text string = {0}, json = {0};
    mt_rle_to_string(mask, &string);
    mt_rle_json(&json, mt_text_string(&string), mask->width, mask->height);
    fputs(mt_text_string(&json), stdout);
    mt_text_free(&json);
    mt_text_free(&string);
}

static mt_status print_store(const mt_store *store, mt_rle *mask, mt_error *err)
{
    printf("{\"bytes\": %zu, \"fingerprint\": %" PRIu64 ", \"objects\": [", mt_store_bytes(store),
           mt_store_fingerprint(store));
    for (size_t image = 0, i = 0; image < store->image_count; image++)
        for (uint32_t k = 0; k < store->images[image].object_count; k++, i++) {
            const double *box = store->objects[i].box;
            MT_TRY(mt_store_mask(store, image, i, mask, err));
            printf("%s{\"box\": [%.17g, %.17g, %.17g, %.17g], \"spare_runs\": %td, \"mask\": ",
                   i ? "," : "", box[0], box[1], box[2], box[3],
                   (ptrdiff_t)(mt_store_mask_run_bound(store, image, i) - mask->count));
            print_mask(mask);
            printf("}");
        }
    printf("]}\n");
    return MT_OK;
}

static mt_status read_masks(char **words, mt_rle *mask, mt_error *err)
{
    static const mt_log log = {.message = print_message};
    static mt_config config;
    mt_config_defaults(&config);
    config.data.masks = true;
    for (char **word = words + 1; *word; word++)
        if (strcmp(*word, "boxes") == 0)
            config.data.masks = false;
        else
            MT_TRY(mt_config_assign(&config, *word, err));
    const mt_split_role role = strcmp(words[0], "train") == 0 ? MT_SPLIT_TRAIN : MT_SPLIT_VAL;
    mt_store *store;
    MT_TRY(strcmp(words[0], "labels") == 0
               ? mt_dataset_read_labels(&config.data, "", &log, (mt_stop){0}, &store, err)
               : mt_dataset_read(&config.data, role, "", &log, (mt_stop){0}, &store, err));
    const mt_status status = store ? print_store(store, mask, err) : MT_OK;
    mt_store_free(store);
    return status;
}

static mt_status paste_masks(char **words, mt_rle *mask, mt_error *err)
{
    const bool centres = strcmp(words[0], "pixel_centres") == 0;
    const mt_paste_options options = {.rule =
                                          centres ? MT_PASTE_PIXEL_CENTRES : MT_PASTE_WHOLE_PIXELS,
                                      .width = (int)strtol(words[1], NULL, 10),
                                      .height = (int)strtol(words[2], NULL, 10),
                                      .side = (int)strtol(words[3], NULL, 10),
                                      .threshold = strtof(words[4], NULL)};
    const size_t count = 4 + (size_t)options.side * (size_t)options.side;
    float *values = mt_alloc(count, sizeof *values, err);
    mt_status status = values ? MT_OK : MT_ERR_MEMORY;
    while (status == MT_OK && fread(values, sizeof *values, count, stdin) == count) {
        const mt_box box = {values[0], values[1], values[2], values[3]};
        status = mt_paste_mask(values + 4, box, &options, mask, err);
        if (status == MT_OK) print_mask(mask);
        printf("\n");
    }
    free(values);
    return status;
}

int main(int argc, char **argv)
{
    const bool paste = argc == 7 && strcmp(argv[1], "paste") == 0;
    if (!paste && (argc < 3 || strcmp(argv[1], "read") != 0)) return 2;
    mt_error err;
    mt_rle mask = {0};
    const mt_status status = (paste ? paste_masks : read_masks)(argv + 2, &mask, &err);
    if (status != MT_OK) fprintf(stderr, "%s\n", err.message);
    mt_rle_free(&mask);
    return status == MT_OK ? 0 : status == MT_ERR_INPUT ? 2 : 1;
}
