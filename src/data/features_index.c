#include "data/features_index.h"

#include "base/memory.h"
#include "data/features_source.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MOST_ID_DIGITS = 18 };

/* A dot may also be part of the name, and cat.jpg.npz has two extensions. */
static size_t without_extensions(const char *name)
{
    static const char *const known[] = {".npz", ".npy", ".jpg", ".jpeg", ".png"};
    size_t length = strlen(name);
    for (size_t i = 0; i < MT_COUNT(known); i++) {
        const size_t tail = strlen(known[i]);
        if (length > tail && strncasecmp(name + length - tail, known[i], tail) == 0) length -= tail;
    }
    return length;
}

static mt_feature_key key_of(const char *name, int64_t id)
{
    return (mt_feature_key){.id = id,
                            .name = name,
                            .stem = (uint32_t)(mt_path_name(name) - name),
                            .end = (uint32_t)without_extensions(name)};
}

static size_t last_digits(const mt_feature_key *key)
{
    size_t count = 0;
    while (key->end - count > key->stem && isdigit((unsigned char)key->name[key->end - count - 1]))
        count++;
    return count;
}

int64_t mt_image_id_of(const char *name)
{
    const mt_feature_key key = key_of(name, -1);
    const size_t digits = last_digits(&key);
    const char *number = name + key.end - digits;
    if (!digits || digits - strspn(number, "0") > MOST_ID_DIGITS) return -1;
    return strtoll(number, NULL, 10);
}

typedef int (*key_order)(const mt_feature_key *a, const mt_feature_key *b);

static int stem_order(const mt_feature_key *a, const mt_feature_key *b)
{
    const size_t first = a->end - a->stem, second = b->end - b->stem;
    if (first != second) return first < second ? -1 : 1;
    return memcmp(a->name + a->stem, b->name + b->stem, first);
}

static int id_order(const mt_feature_key *a, const mt_feature_key *b)
{
    return (a->id > b->id) - (a->id < b->id);
}

static int then_by_row(key_order order, const mt_feature_key *a, const mt_feature_key *b)
{
    const int first = order(a, b);
    return first ? first : (a->row > b->row) - (a->row < b->row);
}

static int compare_stems(const void *a, const void *b)
{
    return then_by_row(stem_order, a, b);
}

static int compare_ids(const void *a, const void *b)
{
    return then_by_row(id_order, a, b);
}

mt_status mt_feature_index_reserve(mt_feature_index *index, size_t rows, mt_error *err)
{
    if (!(index->by_stem = mt_alloc(2 * rows, sizeof *index->by_stem, err))) return MT_ERR_MEMORY;
    index->by_id = index->by_stem + rows;
    return MT_OK;
}

void mt_feature_index_add(mt_feature_index *index, const char *name, int64_t id)
{
    mt_feature_key key = key_of(name, id);
    key.row = (uint32_t)index->count++;
    index->by_stem[key.row] = index->by_id[key.row] = key;
}

void mt_feature_index_sort(mt_feature_index *index)
{
    qsort(index->by_stem, index->count, sizeof *index->by_stem, compare_stems);
    qsort(index->by_id, index->count, sizeof *index->by_id, compare_ids);
}

void mt_feature_index_free(mt_feature_index *index)
{
    free(index->by_stem);
    *index = (mt_feature_index){0};
}

/* 0 is no fit, and higher is better. */
typedef int (*key_fit)(const mt_feature_key *key, const mt_feature_key *wanted);

/* One path must end with the other. */
static int name_fit(const mt_feature_key *key, const mt_feature_key *wanted)
{
    if (strcmp(key->name, wanted->name) == 0) return 3;
    const mt_feature_key *longer = key->end > wanted->end ? key : wanted;
    const mt_feature_key *shorter = longer == key ? wanted : key;
    const size_t more = longer->end - shorter->end;
    if (memcmp(longer->name + more, shorter->name, shorter->end) != 0) return 0;
    return more == 0 ? 2 : longer->name[more - 1] == '/';
}

static bool is_number(const mt_feature_key *key)
{
    return last_digits(key) == key->end - key->stem;
}

/* val-7 is not train-7, though both have the id 7. */
static int id_fit(const mt_feature_key *key, const mt_feature_key *wanted)
{
    return is_number(wanted) || is_number(key) || stem_order(key, wanted) == 0;
}

static mt_feature_matches search(const mt_feature_key *keys, size_t count, key_order order,
                                 key_fit fit, const mt_feature_key *wanted)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (order(&keys[middle], wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    mt_feature_matches found = {0};
    for (int best = 1; low < count && order(&keys[low], wanted) == 0; low++) {
        const int quality = fit(&keys[low], wanted);
        if (quality < best) continue;
        if (quality > best) found.count = 0;
        best = quality;
        if (found.count < MT_COUNT(found.rows)) found.rows[found.count] = keys[low].row;
        found.count++;
    }
    return found;
}

mt_feature_matches mt_feature_index_find(const mt_feature_index *index, const char *name,
                                         int64_t id)
{
    const mt_feature_key wanted = key_of(name ? name : "", id);
    mt_feature_matches found = {0};
    if (name) found = search(index->by_stem, index->count, stem_order, name_fit, &wanted);
    if (found.count == 1 || id < 0) return found;
    const mt_feature_matches by_id = search(index->by_id, index->count, id_order, id_fit, &wanted);
    return found.count == 0 || by_id.count == 1 ? by_id : found;
}
