#include "data/features.h"

#include "base/activity.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/features_index.h"
#include "data/features_source.h"
#include "math/vectorised.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Where not all fits, this share of the budget is for rows on their way from the disk. */
enum { AHEAD_SHARE = 16, MOST_AHEAD_BYTES = 256000000, FINGERPRINT_ROWS = 8 };

struct mt_features {
    mt_feature_shape shape;
    mt_feature_index index;
    uint64_t bytes, kept_bytes;
    size_t most_ahead;    /* rows, of all callers together */
    atomic_size_t *ahead; /* apart, since those callers' object is const */
    size_t source_count;
    mt_feature_source *sources[];
};

void *mt_feature_source_create(size_t size, const mt_feature_reader *reader, const char *path,
                               mt_error *err)
{
    mt_feature_source *source = mt_alloc(1, size, err);
    if (!source) return NULL;
    source->reader = reader;
    if ((source->path = mt_strdup(path, err))) return source;
    free(source);
    return NULL;
}

void mt_feature_source_free(mt_feature_source *source)
{
    if (!source) return;
    source->reader->close(source);
    mt_names_free(&source->names);
    free(source->ids);
    free(source->recipe);
    free(source->path);
    free(source);
}

void mt_features_free(mt_features *f)
{
    if (!f) return;
    for (size_t i = 0; i < f->source_count; i++)
        mt_feature_source_free(f->sources[i]);
    mt_feature_index_free(&f->index);
    free(f->ahead);
    free(f);
}

static mt_feature_shape given_shape(const mt_feature_source *source, bool pooled)
{
    return pooled ? (mt_feature_shape){1, 1, source->shape.channels} : source->shape;
}

static int64_t id_in(const mt_feature_source *source, size_t row)
{
    return source->ids ? source->ids[row] : mt_image_id_of(source->names.items[row]);
}

static mt_status check_alike(const mt_feature_source *first, const mt_feature_source *other,
                             bool pooled, mt_error *err)
{
    const mt_feature_shape a = given_shape(first, pooled), b = given_shape(other, pooled);
    if (mt_same_feature_shape(a, b)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: its features are %dx%dx%d, but those of %s are %dx%dx%d",
                   other->path, other->shape.height, other->shape.width, other->shape.channels,
                   first->path, first->shape.height, first->shape.width, first->shape.channels);
}

static mt_status index_rows(mt_features *f, bool pooled, mt_error *err)
{
    size_t rows = 0;
    for (size_t i = 0; i < f->source_count; i++) {
        const mt_feature_source *source = f->sources[i];
        MT_TRY(check_alike(f->sources[0], source, pooled, err));
        if (!source->names.count)
            return mt_fail(err, MT_ERR_INPUT, "%s: it holds no image's features", source->path);
        if ((rows += source->names.count) > MT_MAX_FEATURE_ROWS)
            return mt_fail(err, MT_ERR_INPUT, "%s: the limit is the features of %d images",
                           source->path, MT_MAX_FEATURE_ROWS);
        f->bytes += source->bytes;
    }
    MT_TRY(mt_feature_index_reserve(&f->index, rows, err));
    for (size_t i = 0; i < f->source_count; i++)
        for (size_t row = 0; row < f->sources[i]->names.count; row++)
            mt_feature_index_add(&f->index, f->sources[i]->names.items[row],
                                 id_in(f->sources[i], row));
    mt_feature_index_sort(&f->index);
    return MT_OK;
}

/* The first rows stay, and never give way: a shuffled epoch then finds as many in memory as any
 * rule could, and runs that share a file keep the same pages. */
static mt_status share_budget(mt_features *f, uint64_t budget, mt_error *err)
{
    uint64_t ahead = MOST_AHEAD_BYTES;
    if (f->bytes > budget) {
        if (budget / AHEAD_SHARE < ahead) ahead = budget / AHEAD_SHARE;
        budget -= ahead;
    }
    /* Half is left for the pages that a row shares with its neighbours, and for rows in hand. */
    f->most_ahead = ahead / 2 / (f->bytes / f->index.count + 1);
    for (size_t i = 0; i < f->source_count; i++) {
        mt_feature_source *source = f->sources[i];
        source->kept_bytes = source->bytes < budget ? source->bytes : budget;
        budget -= source->kept_bytes;
        f->kept_bytes += source->kept_bytes;
        if (source->reader->keep) MT_TRY(source->reader->keep(source, err));
    }
    return MT_OK;
}

mt_status mt_features_create(mt_feature_source *const *sources, size_t count, bool pooled,
                             uint64_t budget, mt_features **out, mt_error *err)
{
    mt_features *f = *out = mt_alloc(1, sizeof *f + count * sizeof(mt_feature_source *), err);
    if (!f) {
        for (size_t i = 0; i < count; i++)
            mt_feature_source_free(sources[i]);
        return MT_ERR_MEMORY;
    }
    for (; f->source_count < count; f->source_count++)
        f->sources[f->source_count] = sources[f->source_count];
    f->shape = given_shape(sources[0], pooled);
    f->ahead = mt_alloc(1, sizeof *f->ahead, err);
    mt_status status = f->ahead ? index_rows(f, pooled, err) : MT_ERR_MEMORY;
    if (status == MT_OK) status = share_budget(f, budget, err);
    if (status != MT_OK) {
        mt_features_free(f);
        *out = NULL;
    }
    return status;
}

typedef struct {
    const mt_feature_source *source;
    size_t row;
} place;

static place place_of(const mt_features *f, size_t row)
{
    mt_feature_source *const *source = f->sources;
    for (; row >= (*source)->names.count; source++)
        row -= (*source)->names.count;
    return (place){*source, row};
}

mt_feature_shape mt_features_shape(const mt_features *f)
{
    return f->shape;
}

size_t mt_features_count(const mt_features *f)
{
    return f->index.count;
}

const char *mt_features_name(const mt_features *f, uint32_t row)
{
    const place at = place_of(f, row);
    return at.source->names.items[at.row];
}

int64_t mt_features_id(const mt_features *f, uint32_t row)
{
    const place at = place_of(f, row);
    return id_in(at.source, at.row);
}

const char *mt_features_recipe(const mt_features *f)
{
    return f->sources[0]->recipe ? f->sources[0]->recipe : "";
}

mt_status mt_features_find(const mt_features *f, const char *name, int64_t id, uint32_t *row,
                           mt_error *err)
{
    const mt_feature_matches found = mt_feature_index_find(&f->index, name, id);
    *row = found.rows[0];
    if (found.count == 1) return MT_OK;

    char image[320];
    if (name)
        snprintf(image, sizeof image, "%.300s", name);
    else
        snprintf(image, sizeof image, "%" PRId64, id);
    if (found.count)
        return mt_fail(err, MT_ERR_INPUT, "image %s could be %.300s in %s, or %.300s in %s", image,
                       mt_features_name(f, found.rows[0]), place_of(f, found.rows[0]).source->path,
                       mt_features_name(f, found.rows[1]), place_of(f, found.rows[1]).source->path);
    return mt_fail(err, MT_ERR_INPUT,
                   "image %s has no features in %s%s, whose %zu images have names such as %.300s",
                   image, f->sources[0]->path,
                   f->source_count > 1 ? " or the rest of data.features" : "", f->index.count,
                   mt_features_name(f, 0));
}

MT_VECTORISED void mt_features_pool(mt_feature_shape shape, const float *grid, float *mean)
{
    const size_t cells = (size_t)shape.height * (size_t)shape.width;
    const size_t channels = (size_t)shape.channels;
    memcpy(mean, grid, channels * sizeof *mean);
    for (size_t cell = 1; cell < cells; cell++)
        for (size_t c = 0; c < channels; c++)
            mean[c] += grid[cell * channels + c];
    for (size_t c = 0; c < channels; c++)
        mean[c] /= (float)cells;
}

static mt_status copy_row(const mt_features *f, place at, mt_feature_scratch *scratch,
                          mt_feature_buffer *grid, float *out, mt_error *err)
{
    const mt_feature_source *source = at.source;
    const size_t values = mt_feature_values(source->shape);
    if (values == mt_feature_values(f->shape))
        return source->reader->read(source, at.row, scratch, out, err);
    MT_TRY(mt_reserve(&grid->memory, &grid->capacity, values, sizeof(float), err));
    MT_TRY(source->reader->read(source, at.row, scratch, grid->memory, err));
    mt_features_pool(source->shape, grid->memory, out);
    return MT_OK;
}

/* The row that is needed now is asked for whatever the others have under way. */
static bool ask_for(const mt_features *f, uint32_t row, bool needed)
{
    if (atomic_fetch_add(f->ahead, 1) >= f->most_ahead && !needed) {
        atomic_fetch_sub(f->ahead, 1);
        return false;
    }
    const place at = place_of(f, row);
    if (at.source->reader->expect) at.source->reader->expect(at.source, at.row);
    return true;
}

mt_status mt_features_copy(const mt_features *f, const uint32_t *rows, size_t count, float *out,
                           mt_error *err)
{
    mt_feature_scratch scratch = {0};
    mt_feature_buffer grid = {0};
    mt_status status = MT_OK;
    size_t asked = 0, done = 0;
    for (; done < count && status == MT_OK; done++) {
        while (asked < count && ask_for(f, rows[asked], asked == done))
            asked++;
        status = copy_row(f, place_of(f, rows[done]), &scratch, &grid,
                          out + done * mt_feature_values(f->shape), err);
        atomic_fetch_sub(f->ahead, 1);
        mt_activity_advance();
    }
    atomic_fetch_sub(f->ahead, asked - done);
    free(scratch.stored.memory);
    free(scratch.unpacked.memory);
    free(scratch.floats.memory);
    free(grid.memory);
    return status;
}

mt_status mt_features_fingerprint(const mt_features *f, const uint32_t *rows, size_t count,
                                  uint64_t *fingerprint, mt_error *err)
{
    const size_t values = mt_feature_values(f->shape);
    const size_t taken = count < FINGERPRINT_ROWS ? count : FINGERPRINT_ROWS;
    float *row = mt_alloc(values, sizeof *row, err);
    mt_status status = row ? MT_OK : MT_ERR_MEMORY;
    *fingerprint = mt_hash_bytes(MT_HASH_START, &f->shape, sizeof f->shape);
    for (size_t i = 0; i < taken && status == MT_OK; i++) {
        status = mt_features_copy(f, &rows[i * count / taken], 1, row, err);
        *fingerprint = mt_hash_bytes(*fingerprint, row, values * sizeof *row);
    }
    free(row);
    return status;
}

mt_features_line mt_features_summary(const mt_features *f)
{
    mt_features_line line;
    const mt_feature_shape stored = f->sources[0]->shape;
    const bool averaged = mt_feature_values(stored) != mt_feature_values(f->shape);
    const int length =
        snprintf(line.text, sizeof line.text, "%zu image%s of %dx%dx%d%s, %s", f->index.count,
                 f->index.count == 1 ? "" : "s", stored.height, stored.width, stored.channels,
                 averaged ? " (averaged)" : "", mt_bytes((double)f->bytes).text);
    if (f->kept_bytes < f->bytes)
        snprintf(line.text + length, sizeof line.text - (size_t)length,
                 "; %s stay in memory and the rest is read ahead",
                 mt_bytes((double)f->kept_bytes).text);
    return line;
}
