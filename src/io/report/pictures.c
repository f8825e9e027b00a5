/* The best and the worst validation pictures: small JPEGs, with their boxes as SVG over them. Masks
 * are painted into the JPEG, where their shapes cost no room. */
#include "base/memory.h"
#include "data/batch.h"
#include "data/image_write.h"
#include "data/store_masks.h"
#include "io/draw.h"
#include "io/report/html.h"
#include "io/report/ranking.h"
#include "io/report/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PICTURES = 6, MOST_TRIES = 24, LONGEST_SIDE = 448, JPEG_QUALITY = 72 };
/* For a picture's objects, and as many for its detections. */
enum { MOST_BOXES = 150, MOST_LABELS = 8 };

static mt_status shrink(const mt_store *store, uint32_t index, mt_image *image, mt_error *err)
{
    const mt_image_record *record = &store->images[index];
    const double scale = fmin(LONGEST_SIDE / fmax(record->width, record->height), 1);
    const mt_size size = {(int)fmax(round(record->width * scale), 1),
                          (int)fmax(round(record->height * scale), 1)};
    const mt_batch_shape shape = {.images = 1, .height = size.height, .width = size.width};
    const mt_batch_layout layout = mt_batch_layout_of(shape);
    MT_TRY(mt_image_reshape(image, size.width, size.height, err));
    char *block = mt_alloc(layout.bytes, 1, err);
    if (!block) return MT_ERR_MEMORY;

    mt_workspace workspace = {0};
    const mt_picture_source source = {.store = store, .scaled_jpeg = true};
    const mt_sample sample = {.image = index,
                              .transform = {.kind = MT_RESIZE_ANTIALIAS, .size = size}};
    const mt_status status = mt_batch_fill(&workspace, &source, &sample, shape, 0, block, err);
    const uint16_t *values = (const uint16_t *)(block + layout.pixels);
    for (size_t i = 0; i < (size_t)size.width * (size_t)size.height * 3; i++)
        image->pixels[i] = (uint8_t)((values[i] + MT_PIXEL_ONE / 2) / MT_PIXEL_ONE);
    mt_workspace_free(&workspace);
    free(block);
    return status;
}

/* Of the objects that were missed and of the detections, in the colours that style.c gives them. */
static mt_status paint_masks(const mt_report_evaluation *e, uint32_t index, mt_rle *mask,
                             mt_image *picture, mt_error *err)
{
    const mt_colour right = {0x56, 0xc4, 0xff}, wrong = {0xff, 0x7a, 0x33};
    const mt_colour missed = {0xf0, 0xe4, 0x42};
    const mt_image_record *image = &e->store->images[index];
    const mt_image_analysis *judged = &e->analysis.images[index];
    for (uint32_t i = 0; i < image->object_count && i < MOST_BOXES; i++) {
        const size_t object = image->first_object + i;
        if (e->analysis.objects[object] != MT_MATCH_NONE ||
            !(e->metrics.measured & MT_MEASURE_MASKS))
            continue;
        MT_TRY(mt_store_mask(e->store, index, object, mask, err));
        MT_TRY(mt_draw_mask(picture, mask, missed, err));
    }
    const size_t count = judged->hits.found + judged->hits.wrong;
    for (size_t i = count < MOST_BOXES ? count : MOST_BOXES; i-- > 0;) {
        const mt_finding *finding = &e->analysis.findings[judged->first_finding + i];
        const char *string = e->masks[finding->index];
        MT_TRY(mt_rle_from_string(mask, string, strlen(string), image->width, image->height, err));
        MT_TRY(mt_draw_mask(picture, mask, finding->right ? right : wrong, err));
    }
    return MT_OK;
}

static mt_status make_jpeg(const mt_report_evaluation *e, uint32_t index, mt_text *jpeg,
                           mt_error *err)
{
    mt_image image = {0};
    mt_rle room = {0};
    mt_status status = shrink(e->store, index, &image, err);
    if (status == MT_OK && e->masks) status = paint_masks(e, index, &room, &image, err);
    mt_rle_free(&room);
    if (status == MT_OK) status = mt_image_encode_jpeg(&image, JPEG_QUALITY, jpeg, err);
    mt_image_free(&image);
    return status;
}

static void write_base64(const mt_text *bytes, mt_text *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < bytes->length; at += 3) {
        const size_t count = bytes->length - at < 3 ? bytes->length - at : 3;
        uint8_t in[3] = {0};
        memcpy(in, bytes->data + at, count);
        char group[] = "====";
        for (size_t i = 0; i <= count; i++)
            group[i] = digits[(in[0] << 16 | in[1] << 8 | in[2]) >> (18 - 6 * i) & 63];
        mt_text_append(out, group, 4);
    }
}

/* In percent of the picture, and within it. */
typedef struct {
    double left, top, right, bottom;
} frame;

static double percent(double position, int size)
{
    return fmin(fmax(100 * position / size, 0), 100);
}

static frame frame_of(const mt_image_record *image, const double box[4])
{
    return (frame){percent(box[0], image->width), percent(box[1], image->height),
                   percent(box[0] + fmax(box[2], 0), image->width),
                   percent(box[1] + fmax(box[3], 0), image->height)};
}

static void write_caption(const char *name, double score, mt_text *out)
{
    mt_html_name(out, name);
    if (!isnan(score)) mt_text_printf(out, " %.2f", score);
}

/* An object has no score. Its label goes at the bottom, clear of any detection's. */
static void write_box(frame f, const char *kind, const char *name, double score, bool labelled,
                      mt_text *boxes, mt_text *labels)
{
    mt_text_printf(boxes,
                   "<rect class=%s x=\"%.1f%%\" y=\"%.1f%%\" width=\"%.1f%%\" height=\"%.1f%%\">"
                   "<title>",
                   kind, f.left, f.top, f.right - f.left, f.bottom - f.top);
    write_caption(name, score, boxes);
    mt_text_printf(boxes, "</title></rect>");
    if (!labelled) return;
    const bool leftward = f.left > 100 - f.right, below = isnan(score);
    const int drop = below ? (f.bottom > 92 ? -4 : 12) : (f.top < 8 ? 13 : -4);
    mt_text_printf(labels, "<text class=\"%s%s\" x=\"%.1f%%\" y=\"%.1f%%\" dy=\"%d\">", kind,
                   leftward ? " end" : "", leftward ? f.right : f.left, below ? f.bottom : f.top,
                   drop);
    write_caption(name, score, labels);
    mt_text_printf(labels, "</text>");
}

/* Labels would hide a crowded picture, so they go to mistakes first, and to all or none. */
static void write_boxes(const mt_report_evaluation *e, size_t index, mt_text *out)
{
    static const char *const kinds[] = {
        [MT_MATCH_IGNORED] = "crowd", [MT_MATCH_MADE] = "truth", [MT_MATCH_NONE] = "missed"};
    const mt_store *store = e->store;
    const mt_image_record *image = &store->images[index];
    const mt_hits hits = e->analysis.images[index].hits;
    const bool label_mistakes = hits.wrong + hits.missed <= MOST_LABELS;
    const bool label_all = hits.found + hits.wrong + hits.missed <= MOST_LABELS;
    mt_text labels = {0};
    for (uint32_t i = 0; i < image->object_count && i < MOST_BOXES; i++) {
        const mt_object *object = &store->objects[image->first_object + i];
        const mt_match match = e->analysis.objects[image->first_object + i];
        write_box(frame_of(image, object->box), kinds[match],
                  store->classes[object->class_index].name, NAN,
                  match == MT_MATCH_NONE && label_mistakes, out, &labels);
    }
    const mt_finding *findings = e->analysis.findings + e->analysis.images[index].first_finding;
    for (size_t i = 0; i < hits.found + hits.wrong && i < MOST_BOXES; i++) {
        const mt_detection *d = &findings[i].detection;
        write_box(frame_of(image, d->box), findings[i].right ? "right" : "wrong",
                  mt_report_of_proposals(e) ? "IoU" : store->classes[d->class_index].name, d->score,
                  findings[i].right ? label_all : label_mistakes, out, &labels);
    }
    mt_text_append(out, labels.data, labels.length);
    out->failed |= labels.failed;
    mt_text_free(&labels);
}

static void write_figure(const mt_report_evaluation *e, size_t index, const mt_text *jpeg,
                         mt_text *out)
{
    const mt_image_record *image = &e->store->images[index];
    const mt_hits hits = e->analysis.images[index].hits;
    const char *name = mt_store_file_name(e->store, index);
    mt_text_printf(out, "<figure><div class=picture style=\"--aspect:%.4f\">",
                   (double)image->width / image->height);
    mt_html_named(out, "<img alt=\"", name, "\" src=\"data:image/jpeg;base64,");
    write_base64(jpeg, out);
    mt_text_printf(out, "\"><svg>");
    write_boxes(e, index, out);
    mt_html_named(out, "</svg></div><figcaption><bdi>", name, "</bdi>");
    const bool cut = image->object_count > MOST_BOXES || hits.found + hits.wrong > MOST_BOXES;
    mt_text_printf(out, "<br><span class=soft>");
    if (mt_report_of_proposals(e))
        mt_text_printf(out, "%zu covered", hits.found);
    else
        mt_text_printf(out, "F1 %.2f · %zu right, %zu wrong", mt_f1_of(hits), hits.found,
                       hits.wrong);
    mt_text_printf(out, ", %zu missed%s</span></figcaption></figure>\n", hits.missed,
                   cut ? " · not all are drawn" : "");
}

static void write_gallery(const mt_report_evaluation *e, const char *id, const char *title,
                          mt_ranking *ranking, mt_text *out)
{
    size_t shown = 0;
    mt_ranking_sort(ranking);
    for (size_t i = 0; i < ranking->count && i < MOST_TRIES && shown < PICTURES; i++) {
        mt_error err;
        mt_text jpeg = {0};
        const size_t index = ranking->items[i].index;
        const mt_status status = make_jpeg(e, (uint32_t)index, &jpeg, &err);
        if (status == MT_OK && !shown++)
            mt_text_printf(out, "<h3>%s</h3><div class=gallery id=%s>", title, id);
        if (status == MT_OK) write_figure(e, index, &jpeg, out);
        out->failed |= status == MT_ERR_MEMORY;
        mt_text_free(&jpeg);
    }
    if (shown) mt_text_printf(out, "</div>");
}

static void write_key(const mt_report_evaluation *e, mt_text *out)
{
    static const struct {
        const char *kind, *of_detections, *of_proposals;
    } keys[] = {{"right", "right detection", "closest proposal"},
                {"wrong", "wrong detection", NULL},
                {"truth", "object found", "object covered"},
                {"missed", "object missed", "object missed"},
                {"crowd", "crowd, ignored", "crowd, ignored"}};
    mt_text_printf(out, "<ul class=legend>");
    for (size_t i = 0; i < MT_COUNT(keys); i++) {
        const char *meaning =
            mt_report_of_proposals(e) ? keys[i].of_proposals : keys[i].of_detections;
        if (meaning)
            mt_text_printf(out,
                           "<li><svg class=key width=\"30\" height=\"20\"><rect class=%s x=\"4\" "
                           "y=\"4\" width=\"22\" height=\"12\"/></svg>%s</li>",
                           keys[i].kind, meaning);
    }
    mt_text_printf(out, "</ul>\n");
}

void mt_report_pictures(const mt_report_evaluation *e, mt_text *out)
{
    mt_ranking all = {0}, best = {0}, worst = {0};
    for (size_t i = 0; i < e->store->image_count; i++) {
        const mt_hits hits = e->analysis.images[i].hits;
        if (hits.found || hits.wrong || hits.missed)
            mt_ranking_add(&all, i, mt_image_quality(hits), (double)hits.found, out);
    }
    mt_ranking_sort(&all);
    /* The worst have a mistake and the best a right detection, and no picture is in both. */
    for (size_t i = 0; i < all.count; i++) {
        const struct mt_ranked *r = &all.items[i];
        const mt_hits hits = e->analysis.images[r->index].hits;
        if (r->first == 1 || (hits.found && i < (all.count + 1) / 2))
            mt_ranking_add(&best, r->index, r->first, r->second, out);
        else
            mt_ranking_add(&worst, r->index, -r->first, (double)(hits.wrong + hits.missed), out);
    }
    if (all.count) {
        mt_text_printf(out, "<section id=pictures><h2>Pictures</h2>");
        write_key(e, out);
        write_gallery(e, "worst", "Worst", &worst, out);
        write_gallery(e, "best", "Best", &best, out);
        mt_text_printf(out, "</section>\n");
    }
    free(all.items);
    free(best.items);
    free(worst.items);
}
