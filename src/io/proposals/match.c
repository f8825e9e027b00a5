#include "io/proposals/match.h"

#include "base/memory.h"
#include "base/poll.h"
#include "data/coco_reader.h"
#include "data/finder.h"
#include "data/names.h"
#include "data/source.h"
#include "data/split_name.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum { BY_NAME, BY_ID, BY_NUMBER_IN_NAME } rule;

typedef struct {
    const char *text;
    size_t length; /* without the extension */
} stem;

typedef struct {
    int64_t number;
    stem name;
    size_t entry;
} key;

/* The image with the best right to an entry. */
typedef struct {
    size_t image;
    int merit; /* 0: none has asked */
    bool disputed;
} claim;

typedef struct {
    const mt_store *store;
    mt_keys given;
    mt_stop stop;
    key *keys;
    claim *claims; /* by entry */
    int *merits;   /* by image */
} matcher;

static stem stem_of(const char *name)
{
    return (stem){name, mt_image_stem_length(name)};
}

/* Counts from the end, and finds a slash before the first character. */
static int character(stem name, size_t back)
{
    if (back >= name.length) return back == name.length ? '/' : 0;
    const unsigned char c = (unsigned char)name.text[name.length - 1 - back];
    return c == '\\' ? '/' : c;
}

static int compare_ends(stem a, stem b, size_t count)
{
    for (size_t back = 0; back < count; back++) {
        const int order = character(a, back) - character(b, back);
        if (order) return order;
    }
    return 0;
}

/* Keys of one rule differ in only one of number and name. */
static int compare_keys(const void *left, const void *right)
{
    const key *a = left, *b = right;
    int order = mt_compare_ids(a, b);
    if (!order && a->name.text) order = compare_ends(a->name, b->name, a->name.length + 2);
    return order ? order : (a->entry > b->entry) - (a->entry < b->entry);
}

typedef struct {
    const key *first, *end;
} range;

/* Those with the wanted number whose last `count` characters are the wanted name's. */
static range narrow(range within, const key *wanted, size_t count)
{
    const key *bounds[2];
    for (int upper = 0; upper < 2; upper++) {
        const key *low = upper ? bounds[0] : within.first, *high = within.end;
        while (low < high) {
            const key *middle = low + (high - low) / 2;
            const int order = count ? compare_ends(middle->name, wanted->name, count)
                                    : mt_compare_ids(middle, wanted);
            if (order < upper)
                low = middle + 1;
            else
                high = middle;
        }
        bounds[upper] = low;
    }
    return (range){bounds[0], bounds[1]};
}

/* Of the nearest folder that is called like a split. Distant ones say nothing of the data. */
static unsigned split_kind_of(stem path)
{
    enum { NEAR_FOLDERS = 3 };
    for (size_t back = 0, end = 0, folder = 0; back <= path.length && folder <= NEAR_FOLDERS;
         back++) {
        if (character(path, back) != '/') continue;
        char name[32] = "";
        if (folder++ > 0 && back - end < sizeof name)
            memcpy(name, path.text + path.length - back, back - end);
        const mt_split_meaning meaning = mt_split_meaning_of(name);
        if (meaning.plain) return meaning.kind;
        end = back + 1;
    }
    return MT_NAMED_OTHER;
}

static bool is_of_other_split(stem name, stem path, const char *split)
{
    const bool share = strcmp(split, MT_REST_SPLIT) == 0 || strcmp(split, MT_HELD_OUT_SPLIT) == 0;
    const unsigned said = split_kind_of(name);
    unsigned own = share ? MT_NAMED_TRAIN : mt_split_meaning_of(split).kind;
    if (!said || said & own) return false;
    own |= split_kind_of(path);
    return own && !(said & own);
}

/* How well a name fits a path whose last `shared` characters it has. Always above 0. */
static int merit_of(stem name, stem path, size_t shared, const char *split)
{
    enum { LEVELS = 16 };
    int spare_folders = 0;
    for (size_t back = shared; back <= name.length && spare_folders < LEVELS - 1; back++)
        spare_folders += character(name, back) == '/';
    const size_t length = strlen(split);
    const bool same_split = strncmp(name.text, split, length) == 0 && name.text[length] == '/';
    const bool same_extension = strcmp(name.text + name.length, path.text + path.length) == 0;
    const int likeness =
        4 * !is_of_other_split(name, path, split) + 2 * same_split + same_extension;
    return (likeness + 1) * LEVELS - spare_folders;
}

/* Among the keys that share the most folders with the image's path. Gives the merit. */
static int find_by_name(const matcher *m, size_t image, mt_image_match *found)
{
    enum { FOLDER_MERIT = 256 }; /* above any of merit_of */
    const mt_store *store = m->store;
    const char *split = mt_store_split_of(store, image);
    if (!split) split = "";
    char whole[2 * MT_PATH_MAX];
    snprintf(whole, sizeof whole, "%s/%s", store->image_folder ? store->image_folder : "",
             mt_store_file_name(store, image));
    const key wanted = {.name = stem_of(whole)};
    range best = {m->keys, m->keys + m->given.count};
    size_t shared = 0;
    int depth = 0, merit = 0;
    for (size_t back = 0; back <= wanted.name.length; back++) {
        if (character(wanted.name, back) != '/') continue;
        const range closer = narrow(best, &wanted, back + 1);
        if (closer.first == closer.end) break;
        best = closer;
        shared = back + 1;
        depth++;
    }
    for (const key *each = best.first; shared && each < best.end; each++) {
        const int own = merit_of(each->name, wanted.name, shared, split);
        if (own == merit) found->repeated = true;
        if (own <= merit) continue;
        merit = own;
        *found = (mt_image_match){(ptrdiff_t)each->entry, false,
                                  is_of_other_split(each->name, wanted.name, split)};
    }
    return depth * FOLDER_MERIT + merit;
}

/* 139 of COCO_val2014_000000000139.jpg, and 2008000008 of VOC's 2008_000008.jpg. */
static bool number_in_name(const char *file_name, int64_t *number)
{
    const stem name = stem_of(mt_path_name(file_name));
    size_t start = name.length;
    while (start > 0 && isdigit((unsigned char)name.text[start - 1]))
        start--;
    if (start == name.length) return false;
    if (strspn(name.text, "0123456789_") >= name.length) start = 0;
    for (*number = 0; start < name.length; start++)
        if (name.text[start] != '_' &&
            (__builtin_mul_overflow(*number, 10, number) ||
             __builtin_add_overflow(*number, name.text[start] - '0', number)))
            return false;
    return true;
}

static int find_by_number(const matcher *m, rule by, size_t image, mt_image_match *found)
{
    key wanted = {.number = m->store->images[image].id};
    if (by == BY_NUMBER_IN_NAME &&
        !number_in_name(mt_store_file_name(m->store, image), &wanted.number))
        return 0;
    const range same = narrow((range){m->keys, m->keys + m->given.count}, &wanted, 0);
    if (same.first == same.end) return 0;
    *found = (mt_image_match){(ptrdiff_t)same.first->entry, same.end - same.first > 1, false};
    return 1;
}

/* fast-rcnn calls an image's file 000004_boxes.mat. */
static stem without_tag(stem name)
{
    static const char *const tags[] = {"_boxes", "_proposals"};
    for (size_t i = 0; i < MT_COUNT(tags); i++)
        if (mt_ends_with(name.text, tags[i])) name.length -= strlen(tags[i]);
    return name;
}

static void sort_keys(matcher *m, rule by, bool untagged)
{
    for (size_t i = 0; i < m->given.count; i++) {
        const char *text = m->given.items[i];
        key *each = &m->keys[i];
        *each = (key){.entry = i};
        if (by == BY_NAME)
            each->name = untagged ? without_tag(stem_of(text)) : stem_of(text);
        else
            mt_coco_image_id(
                &(mt_json_event){.kind = MT_JSON_STRING, .text = text, .length = strlen(text)},
                &each->number);
    }
    qsort(m->keys, m->given.count, sizeof *m->keys, compare_keys);
}

static void add_claim(matcher *m, size_t entry, size_t image)
{
    claim *best = &m->claims[entry];
    if (m->merits[image] > best->merit)
        *best = (claim){image, m->merits[image], false};
    else if (m->merits[image] == best->merit)
        best->disputed |= strcmp(mt_store_file_name(m->store, image),
                                 mt_store_file_name(m->store, best->image)) != 0;
}

/* Replaces `best` if this rule matches more images, or with `on_a_tie` as many. */
static mt_status try_rule(matcher *m, rule by, bool on_a_tie, mt_match *best, mt_error *err)
{
    const size_t images = m->store->image_count;
    mt_match match = {.images = mt_alloc(images, sizeof *match.images, err), .stray = -1};
    mt_status status = match.images ? MT_OK : MT_ERR_MEMORY;
    memset(m->claims, 0, m->given.count * sizeof *m->claims);
    for (size_t i = 0; i < images && status == MT_OK; i++) {
        mt_image_match *found = &match.images[i];
        found->entry = -1;
        m->merits[i] = by == BY_NAME ? find_by_name(m, i, found) : find_by_number(m, by, i, found);
        if (found->entry >= 0) add_claim(m, (size_t)found->entry, i);
        status = mt_poll(m->stop, err);
    }
    for (size_t i = 0; i < images && status == MT_OK; i++) {
        ptrdiff_t *entry = &match.images[i].entry;
        if (*entry >= 0 && (m->claims[*entry].disputed || m->claims[*entry].merit > m->merits[i]))
            *entry = -1;
        match.matched += *entry >= 0;
    }
    for (size_t i = m->given.count; i-- > 0;)
        if (!m->claims[i].merit || m->claims[i].disputed) match.stray = (ptrdiff_t)i;
    if (status != MT_OK || (best->images && match.matched < best->matched + !on_a_tie)) {
        free(match.images);
        return status;
    }
    for (size_t i = 0; best->images && best->matched == match.matched && i < images; i++)
        match.ambiguous |= match.images[i].entry != best->images[i].entry;
    free(best->images);
    *best = match;
    best->loose = by == BY_ID;
    return MT_OK;
}

/* As formats without ids number each of their splits. */
static bool ids_count_up(const mt_store *store)
{
    if (store->image_count == 0) return false;
    const int64_t first = store->images[0].id, last = store->images[store->image_count - 1].id;
    return (first == 0 || first == 1) && last - first + 1 == (int64_t)store->image_count;
}

static mt_status choose_rule(matcher *m, mt_match *match, mt_error *err)
{
    const size_t images = m->store->image_count;
    const size_t possible = images < m->given.count ? images : m->given.count;
    for (int untagged = 0; untagged < 2 && m->given.kind != MT_KEYS_NUMBERS; untagged++) {
        sort_keys(m, BY_NAME, untagged);
        MT_TRY(try_rule(m, BY_NAME, false, match, err));
        if (m->given.kind == MT_KEYS_NAMES || match->matched == possible) return MT_OK;
    }
    /* Names that mostly fit are meant as names, even if more of them would pass for ids. */
    if (match->images && 2 * match->matched >= possible) return MT_OK;

    sort_keys(m, BY_ID, false);
    MT_TRY(try_rule(m, BY_ID, false, match, err));
    const bool by_id = match->loose, made_up = ids_count_up(m->store);
    match->loose = by_id && made_up && (match->stray >= 0 || match->matched < images);
    if (by_id && match->stray < 0) return MT_OK;
    return try_rule(m, BY_NUMBER_IN_NAME, match->loose, match, err);
}

static mt_status match_in_order(size_t images, size_t entries, mt_match *match, mt_error *err)
{
    if (!(match->images = mt_alloc(images, sizeof *match->images, err))) return MT_ERR_MEMORY;
    match->matched = entries == images ? images : 0;
    for (size_t i = 0; i < images; i++)
        match->images[i].entry = match->matched ? (ptrdiff_t)i : -1;
    return MT_OK;
}

mt_status mt_match_keys(const mt_store *store, mt_keys keys, mt_stop stop, mt_match *match,
                        mt_error *err)
{
    *match = (mt_match){.stray = -1};
    if (keys.kind == MT_KEYS_NONE)
        return match_in_order(store->image_count, keys.count, match, err);
    matcher m = {.store = store, .given = keys, .stop = stop};
    mt_status status = MT_ERR_MEMORY;
    if ((m.keys = mt_alloc(keys.count, sizeof *m.keys, err)) &&
        (m.claims = mt_alloc(keys.count, sizeof *m.claims, err)) &&
        (m.merits = mt_alloc(store->image_count, sizeof *m.merits, err)))
        status = choose_rule(&m, match, err);
    free(m.keys);
    free(m.claims);
    free(m.merits);
    return status;
}
