/* A mask starts with its form. Runs go on with width, height and COCO's string. Polygons go on with
 * their count, and for each its length and its coordinates: if all have few decimals, as whole
 * differences from the point before, and otherwise as doubles. Whole numbers take seven bits to a
 * byte. */
#include "data/packed_mask.h"

#include "base/hash.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Up to MAX_DECIMALS, a form is the number of decimals. */
enum { MAX_DECIMALS = 9, DOUBLES, RUNS, IN_FRACTIONS = 16 };
enum { MORE = 128 };

static const double tens[MAX_DECIMALS + 1] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9};

static void put(mt_text *out, uint64_t number)
{
    char bytes[10];
    size_t count = 0;
    for (; number >= MORE; number /= MORE)
        bytes[count++] = (char)(number % MORE + MORE);
    bytes[count++] = (char)number;
    mt_text_append(out, bytes, count);
}

static uint64_t get(const char **at)
{
    uint64_t number = 0;
    for (uint64_t unit = 1;; unit *= MORE) {
        const unsigned char byte = (unsigned char)*(*at)++;
        number += byte % MORE * unit;
        if (byte < MORE) return number;
    }
}

static bool has_decimals(const mt_polygons *p, int decimals)
{
    for (size_t i = 0; i < p->number_count; i++)
        if ((double)llrint(p->numbers[i] * tens[decimals]) / tens[decimals] != p->numbers[i])
            return false;
    return true;
}

void mt_pack_polygons(const mt_polygons *p, bool fractions, mt_text *out)
{
    int form = 0;
    while (form != DOUBLES && !has_decimals(p, form))
        form++;
    put(out, (uint64_t)form + (fractions ? IN_FRACTIONS : 0));
    put(out, p->count);
    int64_t last[2] = {0};
    for (size_t i = 0, at = 0; i < p->count; i++) {
        put(out, p->ends[i] - at);
        for (; at < p->ends[i]; at++) {
            if (form == DOUBLES) {
                mt_text_append(out, (const char *)&p->numbers[at], sizeof *p->numbers);
                continue;
            }
            const int64_t step = llrint(p->numbers[at] * tens[form]) - last[at % 2];
            last[at % 2] += step;
            put(out, (uint64_t)(step < 0 ? -2 * step - 1 : 2 * step));
        }
    }
}

void mt_pack_runs(const mt_rle *rle, mt_text *out)
{
    put(out, RUNS);
    put(out, (uint64_t)rle->width);
    put(out, (uint64_t)rle->height);
    mt_rle_to_string(rle, out);
    mt_text_append(out, "", 1);
}

mt_packed_runs mt_unpack_runs(const char *packed)
{
    if (get(&packed) != RUNS) return (mt_packed_runs){0};
    const int width = (int)get(&packed), height = (int)get(&packed);
    return (mt_packed_runs){packed, width, height};
}

typedef struct {
    const char *at;
    int form;
    size_t polygons, numbers; /* that are left; the second, in the polygon at hand */
    int64_t last[2];
    double scale[2];
} cursor;

static cursor open_polygons(const char *packed, int width, int height)
{
    const int form = (int)get(&packed);
    const bool fractions = form & IN_FRACTIONS;
    const size_t polygons = get(&packed);
    return (cursor){packed, form & ~IN_FRACTIONS, polygons,
                    .scale = {fractions ? width : 1, fractions ? height : 1}};
}

static bool next_number(cursor *c, double *number)
{
    if (!c->numbers) {
        if (!c->polygons) return false;
        c->polygons--;
        c->numbers = get(&c->at);
    }
    const size_t axis = c->numbers-- % 2;
    if (c->form == DOUBLES) {
        memcpy(number, c->at, sizeof *number);
        c->at += sizeof *number;
    } else {
        const int64_t code = (int64_t)get(&c->at);
        c->last[axis] += code % 2 ? -(code + 1) / 2 : code / 2;
        *number = (double)c->last[axis] / tens[c->form];
    }
    *number *= c->scale[axis];
    return true;
}

mt_status mt_unpack_polygons(const char *packed, int width, int height, mt_polygons *polygons,
                             mt_error *err)
{
    mt_polygons_clear(polygons);
    cursor c = open_polygons(packed, width, height);
    for (double number; next_number(&c, &number);) {
        MT_TRY(mt_polygons_add(polygons, number, err));
        if (!c.numbers) MT_TRY(mt_polygons_close(polygons, err));
    }
    return MT_OK;
}

size_t mt_packed_mask_bytes(const char *packed)
{
    const char *string = mt_unpack_runs(packed).string;
    if (string) return (size_t)(string - packed) + strlen(string) + 1;
    cursor c = open_polygons(packed, 1, 1);
    for (double number; next_number(&c, &number);)
        continue;
    return (size_t)(c.at - packed);
}

/* A run takes a character or more, and ends where an edge crosses a column. */
size_t mt_packed_mask_run_bound(const char *packed, int width, int height)
{
    const char *string = mt_unpack_runs(packed).string;
    if (string) return strlen(string);
    cursor c = open_polygons(packed, width, height);
    size_t runs = 1;
    int first = -1, last = 0;
    for (double x, y; next_number(&c, &x) && next_number(&c, &y);) {
        const int column = mt_polygon_pixel(x, width);
        if (first < 0) first = last = column;
        runs += (size_t)abs(column - last);
        last = column;
        if (c.numbers) continue;
        runs += (size_t)abs(last - first);
        first = -1;
    }
    return runs;
}

uint64_t mt_packed_mask_hash(uint64_t hash, const char *packed, int width, int height)
{
    if (mt_unpack_runs(packed).string)
        return mt_hash_bytes(hash, packed, mt_packed_mask_bytes(packed));
    cursor c = open_polygons(packed, width, height);
    for (double number; next_number(&c, &number);) {
        const int32_t fifths = mt_polygon_fifths(number);
        hash = mt_hash_bytes(hash, &fifths, sizeof fifths);
        if (!c.numbers) hash = mt_hash_bytes(hash, ";", 1);
    }
    return hash;
}
