#include "data/polygons.h"

#include "base/memory.h"
#include "data/shape.h"

#include <math.h>
#include <stdlib.h>

/* On the fine grid, the centre of pixel n lies between FINE * n + CENTRE and the next point. */
enum { FINE = 5, CENTRE = 2, MAX_CROSSINGS = 1 << 24 };

void mt_polygons_free(mt_polygons *polygons)
{
    free(polygons->numbers);
    free(polygons->ends);
    *polygons = (mt_polygons){0};
}

void mt_polygons_clear(mt_polygons *polygons)
{
    polygons->number_count = polygons->count = 0;
}

mt_status mt_polygons_add(mt_polygons *p, double number, mt_error *err)
{
    if (!(fabs(number) <= MT_MAX_POLYGON_COORDINATE))
        return mt_fail(err, MT_ERR_INPUT, "a polygon has the coordinate %g; the limit is %d",
                       number, MT_MAX_POLYGON_COORDINATE);
    if (p->number_count == p->number_capacity)
        MT_TRY(
            mt_reserve(&p->numbers, &p->number_capacity, p->number_count + 1, sizeof number, err));
    p->numbers[p->number_count++] = number;
    return MT_OK;
}

size_t mt_polygons_open_numbers(const mt_polygons *p)
{
    return p->number_count - (p->count ? p->ends[p->count - 1] : 0);
}

mt_status mt_polygons_close(mt_polygons *p, mt_error *err)
{
    const size_t numbers = mt_polygons_open_numbers(p);
    p->number_count -= numbers < MT_MIN_POLYGON_NUMBERS ? numbers : numbers % 2;
    if (numbers < MT_MIN_POLYGON_NUMBERS) return MT_OK;
    MT_TRY(mt_reserve(&p->ends, &p->capacity, p->count + 1, sizeof *p->ends, err));
    p->ends[p->count++] = p->number_count;
    return MT_OK;
}

void mt_polygons_box(const mt_polygons *p, double box[4])
{
    mt_outline outline = {0};
    for (size_t i = 0; p->count && i < p->ends[p->count - 1]; i += 2)
        mt_outline_add(&outline, p->numbers[i], p->numbers[i + 1]);
    mt_outline_box(&outline, box);
}

int32_t mt_polygon_fifths(double coordinate)
{
    return (int32_t)(FINE * coordinate + 0.5);
}

/* The places, as in mt_rle_add, where edges cross the centre lines of columns. A closed polygon
 * crosses each an even number of times, so once they are sorted each pair is a stretch. */
typedef struct {
    int64_t width, height;
    uint32_t *places;
    size_t count, capacity;
} crossings;

typedef struct {
    int64_t x, y;
} fine_point;

/* An edge's other coordinate, some steps along its longer axis. */
static int64_t across(int64_t start, double slope, int64_t steps)
{
    return (int64_t)((double)start + slope * (double)steps + 0.5);
}

/* The smaller y of the edge's two points beside the line between x and x + 1. A flat edge comes
 * from the left, and a steep one from the top. */
static int64_t flat_crossing(fine_point from, fine_point to, int64_t x)
{
    const double slope = (double)(to.y - from.y) / (double)(to.x - from.x);
    return across(from.y, slope, x - from.x + (slope < 0));
}

static int64_t steep_crossing(fine_point from, fine_point to, int64_t x)
{
    const double slope = (double)(to.x - from.x) / (double)(to.y - from.y);
    int64_t before = 0;
    for (int64_t beyond = to.y - from.y; beyond - before > 1;) {
        const int64_t middle = (before + beyond) / 2;
        if ((across(from.x, slope, middle) > x) == (slope > 0))
            beyond = middle;
        else
            before = middle;
    }
    return from.y + before;
}

/* The first pixel whose centre is not before that point, or `size`. */
static int64_t pixel_from(int64_t fine, int64_t size)
{
    const int64_t pixel = fine < 0 ? 0 : (fine - CENTRE + FINE - 1) / FINE;
    return pixel < size ? pixel : size;
}

static mt_status cross_edge(crossings *c, fine_point a, fine_point b, mt_error *err)
{
    const bool flat = llabs(b.x - a.x) >= llabs(b.y - a.y), turned = flat ? a.x > b.x : a.y > b.y;
    const fine_point from = turned ? b : a, to = turned ? a : b;
    const int64_t first = pixel_from(a.x < b.x ? a.x : b.x, c->width);
    const int64_t end = pixel_from(a.x < b.x ? b.x : a.x, c->width);
    const size_t needed = c->count + (size_t)(end - first);
    if (needed > MAX_CROSSINGS)
        return mt_fail(err, MT_ERR_INPUT,
                       "the edges of a mask's polygons span more than the limit of %d columns",
                       MAX_CROSSINGS);
    MT_TRY(mt_reserve(&c->places, &c->capacity, needed, sizeof *c->places, err));
    for (int64_t column = first; column < end; column++) {
        const int64_t x = FINE * column + CENTRE;
        const int64_t y = flat ? flat_crossing(from, to, x) : steep_crossing(from, to, x);
        c->places[c->count++] = (uint32_t)(column * c->height + pixel_from(y, c->height));
    }
    return MT_OK;
}

static int by_first_place(const void *left, const void *right)
{
    const uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static fine_point fine_point_at(const double *xy)
{
    return (fine_point){mt_polygon_fifths(xy[0]), mt_polygon_fifths(xy[1])};
}

static mt_status draw(const mt_polygons *p, crossings *c, mt_rle *mask, mt_error *err)
{
    for (size_t i = 0, at = 0; i < p->count; i++) {
        const size_t first = c->count;
        for (size_t last = p->ends[i] - 2; at < p->ends[i]; last = at, at += 2)
            MT_TRY(cross_edge(c, fine_point_at(p->numbers + last), fine_point_at(p->numbers + at),
                              err));
        if (c->count > first)
            qsort(c->places + first, c->count - first, sizeof *c->places, by_first_place);
    }
    if (p->count > 1 && c->count)
        qsort(c->places, c->count / 2, 2 * sizeof *c->places, by_first_place);
    for (size_t i = 1; i < c->count; i += 2)
        MT_TRY(mt_rle_add(mask, c->places[i - 1], c->places[i], err));
    return mt_rle_end(mask, err);
}

mt_status mt_polygons_draw(const mt_polygons *polygons, int width, int height, mt_rle *mask,
                           mt_error *err)
{
    MT_TRY(mt_rle_begin(mask, width, height, err));
    crossings c = {.width = width, .height = height};
    const mt_status status = draw(polygons, &c, mask, err);
    free(c.places);
    return status;
}

int mt_polygon_pixel(double coordinate, int size)
{
    const double limit = MT_MAX_POLYGON_COORDINATE;
    return (int)pixel_from(mt_polygon_fifths(fmin(fmax(coordinate, 0), limit)), size);
}

mt_status mt_box_draw(const double box[4], int width, int height, mt_rle *mask, mt_error *err)
{
    MT_TRY(mt_rle_begin(mask, width, height, err));
    const int64_t top = mt_polygon_pixel(box[1], height),
                  bottom = mt_polygon_pixel(box[1] + box[3], height);
    const int64_t right = mt_polygon_pixel(box[0] + box[2], width);
    for (int64_t x = mt_polygon_pixel(box[0], width); x < right; x++)
        MT_TRY(
            mt_rle_add(mask, (uint32_t)(x * height + top), (uint32_t)(x * height + bottom), err));
    return mt_rle_end(mask, err);
}
