#include "data/cvat_mask.h"

#include "base/memory.h"
#include "data/image.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int64_t left, top, width, height;
    uint8_t *pixels; /* in rows */
} patch;

static mt_status fill(const patch *p, const char *runs, mt_error *err)
{
    static const char gaps[] = ", \t\r\n[]";
    const size_t total = (size_t)(p->width * p->height);
    size_t at = 0;
    for (int inside = 0; *(runs += strspn(runs, gaps)); inside = !inside) {
        if (*runs < '0' || *runs > '9')
            return mt_fail(err, MT_ERR_INPUT, "rle must be whole numbers, not \"%.20s\"", runs);
        char *end;
        const unsigned long long run = strtoull(runs, &end, 10);
        if (run > total - at)
            return mt_fail(err, MT_ERR_INPUT, "rle adds up to more than the mask's %zu pixels",
                           total);
        memset(p->pixels + at, inside, run);
        at += run;
        runs = end;
    }
    return MT_OK;
}

static mt_status trace(const patch *p, mt_rle *mask, mt_error *err)
{
    for (int64_t x = p->left < 0 ? -p->left : 0; x < p->width && p->left + x < mask->width; x++)
        for (int64_t y = p->top < 0 ? -p->top : 0; y < p->height && p->top + y < mask->height;
             y++) {
            const uint32_t at = (uint32_t)((p->left + x) * mask->height + p->top + y);
            if (p->pixels[y * p->width + x]) MT_TRY(mt_rle_add(mask, at, at + 1, err));
        }
    return mt_rle_end(mask, err);
}

mt_status mt_cvat_mask(const char *runs, const double box[4], int width, int height, mt_rle *mask,
                       mt_error *err)
{
    for (int i = 0; i < 4; i++)
        if (box[i] != floor(box[i]) || fabs(box[i]) > INT32_MAX || (i >= 2 && box[i] < 0))
            return mt_fail(err, MT_ERR_INPUT,
                           "a mask's left, top, width and height must be whole pixels, not %g",
                           box[i]);
    if (box[2] * box[3] > MT_IMAGE_MAX_PIXELS)
        return mt_fail(err, MT_ERR_INPUT, "a mask of %gx%g is over the limit of %d pixels", box[2],
                       box[3], MT_IMAGE_MAX_PIXELS);
    if (!width || !height)
        return mt_fail(err, MT_ERR_INPUT, "a <mask> needs the width and height of its image");
    MT_TRY(mt_rle_begin(mask, width, height, err));
    const patch p = {(int64_t)box[0], (int64_t)box[1], (int64_t)box[2], (int64_t)box[3],
                     mt_alloc((size_t)(box[2] * box[3]), 1, err)};
    mt_status status = p.pixels ? fill(&p, runs, err) : MT_ERR_MEMORY;
    if (status == MT_OK) status = trace(&p, mask, err);
    free(p.pixels);
    return status;
}
