/* Draws the first samples of a run, from the blocks that the training loader gives the network. */
#include "train/check.h"

#include "base/memory.h"
#include "base/poll.h"
#include "data/image_write.h"
#include "io/draw.h"
#include "io/file_set.h"
#include "math/mask_targets.h"

#include <stdlib.h>

enum { SAMPLES = 16, MOST_BATCHES = 64 };

typedef struct {
    mt_checker *checker;
    const char *folder;
    mt_loader *loader;
    mt_font *font;
    mt_image picture;
    mt_drawn_box *boxes;
    size_t box_capacity;
    mt_rle mask;
} painter;

/* A picture there could replace an image, or be taken for one when the data is next read. */
static mt_status check_folder(const mt_pieces *pieces, const char *folder, mt_error *err)
{
    mt_file_set folders = {0};
    mt_status status = MT_OK;
    char path[MT_PATH_MAX], parent[MT_PATH_MAX], last[MT_PATH_MAX] = "";
    for (const mt_piece *piece = pieces->items; piece < pieces->items + pieces->count; piece++)
        for (size_t i = 0; i < piece->store->image_count && status == MT_OK; i++) {
            status = mt_path(path, err, "%s/%s", piece->store->image_folder,
                             mt_store_file_name(piece->store, i));
            if (status != MT_OK) break;
            mt_path_parent(parent, path);
            if (strcmp(parent, last) != 0) status = mt_file_set_add(&folders, parent, 0, err);
            memcpy(last, parent, strlen(parent) + 1);
        }
    mt_file_set_finish(&folders);
    if (status == MT_OK && mt_file_set_find(&folders, folder) >= 0)
        status = mt_fail(err, MT_ERR_INPUT, "%s holds images of the data set; choose another --out",
                         folder);
    mt_file_set_free(&folders);
    return status;
}

/* Adds the stretches of the picture's column `x`. */
static mt_status trace_column(mt_rle *mask, int x, const mt_image_info *info, mt_mask_span span,
                              const uint32_t *ends, mt_error *err)
{
    const int64_t height = info->original_height,
                  nearest = (int64_t)x * info->original_width / info->width;
    const int64_t top =
        height * (span.flipped & MT_FLIPPED_X ? info->original_width - 1 - nearest : nearest);
    const uint32_t column = (uint32_t)x * (uint32_t)mask->height;
    const bool upside_down = span.flipped & MT_FLIPPED_Y;
    const int stretches = span.count / 2;
    for (int i = 0; i < stretches; i++) {
        const uint32_t *pair =
            ends + span.first + 2 * (ptrdiff_t)(upside_down ? stretches - 1 - i : i);
        if (pair[1] <= top || pair[0] >= top + height) continue;
        uint32_t rows[2];
        for (int k = 0; k < 2; k++) {
            const int64_t y = pair[k] < top ? 0 : pair[k] > top + height ? height : pair[k] - top;
            rows[k ^ upside_down] =
                (uint32_t)(((upside_down ? height - y : y) * info->height + height - 1) / height);
        }
        MT_TRY(mt_rle_add(mask, column + rows[0], column + rows[1], err));
    }
    return MT_OK;
}

/* The same, pixel by pixel. */
static mt_status trace_warped_column(mt_rle *traced, int x, const mt_run_mask *mask, mt_error *err)
{
    const uint32_t column = (uint32_t)x * (uint32_t)traced->height;
    for (int y = 0, first = 0, run = 0; y <= mask->image.height; y++) {
        if (y < mask->image.height && mt_warped_mask_at(mask, x, y, &run) > 0) continue;
        if (first < y)
            MT_TRY(mt_rle_add(traced, column + (uint32_t)first, column + (uint32_t)y, err));
        first = y + 1;
    }
    return MT_OK;
}

/* The masks of the first `count` boxes, moved as the targets are. */
static mt_status paint_masks(painter *p, const mt_batch *batch, size_t index, size_t count,
                             mt_error *err)
{
    const mt_batch_shape shape = batch->shape;
    const mt_batch_layout at = mt_batch_layout_of(shape);
    const char *block = batch->block;
    const mt_image_info *info = (const mt_image_info *)(block + at.infos) + index;
    const mt_mask_span *spans =
        (const mt_mask_span *)(block + at.mask_spans) + index * (size_t)shape.truth_capacity;
    const uint32_t *ends =
        (const uint32_t *)(block + at.mask_ends) + index * (size_t)shape.mask_capacity;
    for (size_t k = 0; k < count; k++) {
        MT_TRY(mt_rle_begin(&p->mask, shape.width, shape.height, err));
        const mt_run_mask mask = mt_run_mask_of(ends, spans[k], *info);
        for (int x = 0; mask.runs > 0 && x < info->width; x++)
            MT_TRY(mask.warp.height ? trace_warped_column(&p->mask, x, &mask, err)
                                    : trace_column(&p->mask, x, info, spans[k], ends, err));
        MT_TRY(mt_rle_end(&p->mask, err));
        MT_TRY(mt_draw_mask(&p->picture, &p->mask, p->boxes[k].colour, err));
    }
    return MT_OK;
}

static mt_status paint(painter *p, const mt_batch *batch, size_t index, mt_error *err)
{
    const mt_batch_shape shape = batch->shape;
    const mt_batch_layout at = mt_batch_layout_of(shape);
    const char *block = batch->block;
    const size_t values = (size_t)shape.width * (size_t)shape.height * 3;
    const uint16_t *pixels = (const uint16_t *)(block + at.pixels) + index * values;
    MT_TRY(mt_image_reshape(&p->picture, shape.width, shape.height, err));
    for (size_t i = 0; i < values; i++)
        p->picture.pixels[i] = (uint8_t)((pixels[i] + MT_PIXEL_ONE / 2) / MT_PIXEL_ONE);

    const size_t first = index * (size_t)shape.truth_capacity;
    const size_t count = (size_t)((const int32_t *)(block + at.truth_counts))[index];
    MT_TRY(mt_reserve(&p->boxes, &p->box_capacity, count, sizeof *p->boxes, err));
    for (size_t k = 0; k < count; k++) {
        const float *box = (const float *)(block + at.truth_boxes) + 4 * (first + k);
        const size_t class_index =
            (size_t)((const int32_t *)(block + at.truth_labels))[first + k] - 1;
        p->boxes[k] = (mt_drawn_box){box[0],
                                     box[1],
                                     box[2],
                                     box[3],
                                     mt_class_colour(class_index),
                                     .label = p->checker->train->classes[class_index].name};
    }
    if (shape.mask_capacity) MT_TRY(paint_masks(p, batch, index, count, err));
    return mt_draw_boxes(&p->picture, p->boxes, count, p->font, err);
}

static mt_status write_sample(painter *p, mt_error *err)
{
    char path[MT_PATH_MAX];
    MT_TRY(mt_path(path, err, "%s/sample-%02d.png", p->folder, ++p->checker->result->samples));
    mt_text file = {0};
    mt_status status = mt_image_encode_png(&p->picture, &file, err);
    if (status == MT_OK) status = mt_write_file(path, file.data, file.length, err);
    mt_text_free(&file);
    return status;
}

static mt_status draw(painter *p, mt_error *err)
{
    const mt_session *session = p->checker->session;
    const mt_loader_options options = {.store = p->checker->train,
                                       .config = &session->config,
                                       .training = true,
                                       .needs.masks = p->checker->config->data.masks,
                                       .consumers = 1,
                                       .slots = 1};
    const int *written = &p->checker->result->samples;
    MT_TRY(mt_font_open(session->log, &p->font, err));
    MT_TRY(mt_loader_open(&options, &p->loader, err));
    for (int turn = 0; turn < MOST_BATCHES && *written < SAMPLES; turn++) {
        const mt_batch *batch;
        MT_TRY(mt_loader_next(p->loader, 0, &batch, err));
        for (int i = 0; !batch->empty && i < batch->shape.images && *written < SAMPLES; i++) {
            MT_TRY(paint(p, batch, (size_t)i, err));
            MT_TRY(write_sample(p, err));
        }
        mt_loader_release(p->loader, 0);
        MT_TRY(mt_poll(session->stop, err));
    }
    return MT_OK;
}

mt_status mt_draw_samples(mt_checker *checker, const char *folder, mt_error *err)
{
    mt_activity_phase("drawing samples");
    MT_TRY(check_folder(&checker->pieces, folder, err));
    painter p = {.checker = checker, .folder = folder};
    const mt_status status = draw(&p, err);
    mt_loader_close(p.loader);
    mt_font_close(p.font);
    mt_image_free(&p.picture);
    mt_rle_free(&p.mask);
    free(p.boxes);
    return status;
}
