#include "data/collage.h"

#include <math.h>

static mt_affine stretch(double x_scale, double y_scale, double x_shift, double y_shift)
{
    return (mt_affine){{{x_scale, 0, x_shift}, {0, y_scale, y_shift}}};
}

static mt_affine then(mt_affine first, mt_affine second)
{
    mt_affine both;
    for (int row = 0; row < 2; row++) {
        for (int column = 0; column < 3; column++)
            both.m[row][column] =
                second.m[row][0] * first.m[0][column] + second.m[row][1] * first.m[1][column];
        both.m[row][2] += second.m[row][2];
    }
    return both;
}

static mt_affine inverse(mt_affine a)
{
    const double det = a.m[0][0] * a.m[1][1] - a.m[0][1] * a.m[1][0];
    const mt_affine linear = {
        {{a.m[1][1] / det, -a.m[0][1] / det, 0}, {-a.m[1][0] / det, a.m[0][0] / det, 0}}};
    return then(stretch(1, 1, -a.m[0][2], -a.m[1][2]), linear);
}

/* A positive angle turns the picture anticlockwise. */
static mt_affine moved(const mt_motion *motion, mt_size canvas, mt_size frame)
{
    const double c = motion->zoom * cos(motion->angle), s = motion->zoom * sin(motion->angle);
    mt_affine map = stretch(1, 1, -0.5 * canvas.width, -0.5 * canvas.height);
    map = then(map, (mt_affine){{{c, s, 0}, {-s, c, 0}}});
    map = then(map, (mt_affine){{{1, tan(motion->shear[0]), 0}, {tan(motion->shear[1]), 1, 0}}});
    return then(map, stretch(1, 1, (0.5 + motion->shift[0]) * frame.width,
                             (0.5 + motion->shift[1]) * frame.height));
}

/* Within a rectangle of this size whose corner is at (left, top). */
static mt_affine mirrored(const mt_transform *flips, mt_size size, int left, int top)
{
    return stretch(flips->flip_x ? -1 : 1, flips->flip_y ? -1 : 1,
                   flips->flip_x ? 2 * left + size.width : 0,
                   flips->flip_y ? 2 * top + size.height : 0);
}

static mt_tile tile_of(const mt_store *store, const mt_sample *sample, mt_size frame, int number)
{
    const mt_mosaic *mosaic = &sample->mosaic;
    const bool own = number == 0 || mosaic->partners[number - 1] == MT_OWN_IMAGE;
    const uint32_t index = own ? sample->image : mosaic->partners[number - 1];
    const mt_image_record *image = &store->images[index];
    mt_tile tile = {.image = index,
                    .original = {image->width, image->height},
                    .size = own ? sample->transform.size : mt_sized(sample->sizing, image),
                    .left = sample->bars.left,
                    .top = sample->bars.top};
    if (mosaic->on) {
        const int corner = (mosaic->own_corner + number) % MT_MOSAIC_IMAGES;
        tile.left = (int)(mosaic->joint[0] * frame.width) - (corner % 2 ? 0 : tile.size.width);
        tile.top = (int)(mosaic->joint[1] * frame.height) - (corner / 2 ? 0 : tile.size.height);
    }
    return tile;
}

mt_collage mt_collage_of(const mt_store *store, const mt_sample *sample)
{
    const mt_size frame = mt_sample_frame(sample);
    const int across = sample->mosaic.on ? 2 : 1;
    const mt_size canvas = {across * frame.width, across * frame.height};
    const mt_transform *flips = &sample->transform;
    mt_collage collage = {.frame = frame};
    collage.to_frame =
        sample->motion.on
            ? then(moved(&sample->motion, canvas, frame), mirrored(flips, frame, 0, 0))
            : mirrored(flips, flips->size, sample->bars.left, sample->bars.top);
    collage.to_canvas = inverse(collage.to_frame);

    for (int number = 0; number < across * across; number++) {
        mt_tile tile = tile_of(store, sample, frame, number);
        tile.place = mt_box_clip((mt_box){(float)tile.left, (float)tile.top,
                                          (float)(tile.left + tile.size.width),
                                          (float)(tile.top + tile.size.height)},
                                 (float)canvas.width, (float)canvas.height);
        if (mt_box_area(mt_collage_box(&collage, tile.place)) > 0)
            collage.tiles[collage.count++] = tile;
    }
    return collage;
}

mt_affine mt_collage_to_image(const mt_collage *collage, const mt_tile *tile, double width,
                              double height)
{
    return then(then(collage->to_canvas, stretch(1, 1, -tile->left, -tile->top)),
                stretch(width / tile->size.width, height / tile->size.height, 0, 0));
}

static mt_box around(mt_affine map, mt_box box)
{
    double low[2], high[2];
    for (int axis = 0; axis < 2; axis++) {
        const double *row = map.m[axis];
        const double x[] = {row[0] * box.x1, row[0] * box.x2};
        const double y[] = {row[1] * box.y1, row[1] * box.y2};
        low[axis] = x[x[1] < x[0]] + y[y[1] < y[0]] + row[2];
        high[axis] = x[x[1] > x[0]] + y[y[1] > y[0]] + row[2];
    }
    return (mt_box){(float)low[0], (float)low[1], (float)high[0], (float)high[1]};
}

static mt_affine onto_canvas(const mt_tile *tile)
{
    return stretch((double)tile->size.width / tile->original.width,
                   (double)tile->size.height / tile->original.height, tile->left, tile->top);
}

mt_box mt_tile_box(const mt_tile *tile, mt_box box)
{
    return mt_box_within(around(onto_canvas(tile), box), tile->place);
}

mt_box mt_collage_box(const mt_collage *collage, mt_box box)
{
    /* Turning would give a line an area. */
    if (!(mt_box_area(box) > 0)) return (mt_box){0};
    return mt_box_clip(around(collage->to_frame, box), (float)collage->frame.width,
                       (float)collage->frame.height);
}

mt_mask_warp mt_collage_mask_warp(const mt_collage *collage, const mt_tile *tile)
{
    const mt_size size = tile->original;
    const mt_affine map = mt_collage_to_image(collage, tile, size.width, size.height);
    mt_mask_warp warp = {.height = size.height,
                         .shown = mt_box_clip(around(inverse(onto_canvas(tile)), tile->place),
                                              (float)size.width, (float)size.height)};
    for (int i = 0; i < 3; i++) {
        warp.x[i] = (float)map.m[0][i];
        warp.y[i] = (float)map.m[1][i];
    }
    return warp;
}
