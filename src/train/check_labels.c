/* Counts objects by split and class, and notes classes and boxes that look like mistakes. */
#include "train/check.h"

#include "base/memory.h"
#include "base/poll.h"

#include <stdlib.h>
#include <string.h>

enum { FEW_OBJECTS = 10, MOST_NAMES_TO_PAIR = 2000, SHORTEST_TYPO = 6 };

static const mt_problem_kind duplicate_box = {
    "duplicate_box", "boxes that repeat one of the same class; only one of them can be found"};
static const mt_problem_kind rare_class = {"rare_class",
                                           "classes with fewer than 10 objects to train on"};
static const mt_problem_kind untrained_class = {
    "class_not_in_training", "classes with no object in training, which cannot be learnt"};
static const mt_problem_kind unmeasured_class = {
    "class_not_in_split", "classes with no object in another split, which cannot measure them"};
static const mt_problem_kind similar_names = {"similar_class_names",
                                              "classes whose names nearly match; are they one?"};

static int compare_objects(const void *a, const void *b)
{
    const mt_object *left = a, *right = b;
    for (int side = 0; side < 4; side++)
        if (left->box[side] != right->box[side]) return left->box[side] < right->box[side] ? -1 : 1;
    return left->class_index - right->class_index;
}

static mt_status note_duplicate_boxes(const mt_piece *piece, mt_pieces *pieces, mt_error *err)
{
    const mt_store *store = piece->store;
    mt_object *sorted = NULL;
    size_t capacity = 0;
    mt_status status = MT_OK;
    for (size_t i = 0; i < store->image_count && status == MT_OK; i++) {
        const mt_image_record *image = &store->images[i];
        const size_t count = image->object_count;
        if (count < 2 || !image->width) continue;
        status = mt_poll(pieces->stop, err);
        if (status == MT_OK) status = mt_reserve(&sorted, &capacity, count, sizeof *sorted, err);
        if (status != MT_OK || !sorted) break;
        memcpy(sorted, store->objects + image->first_object, count * sizeof *sorted);
        qsort(sorted, count, sizeof *sorted, compare_objects);
        for (const mt_object *object = sorted + 1; object < sorted + count; object++)
            if (compare_objects(object - 1, object) == 0)
                mt_problem_note(&pieces->problems, &duplicate_box,
                                "%s: %s, \"%s\" at [%g, %g, %g, %g]", piece->choice.split->labels,
                                mt_store_file_name(store, i),
                                store->classes[object->class_index].name, object->box[0],
                                object->box[1], object->box[2], object->box[3]);
    }
    free(sorted);
    return status;
}

/* The place of the split of that name, or the count of splits. */
static size_t find_split(const mt_check_result *result, const char *name)
{
    size_t at = 0;
    while (at < result->split_count && strcmp(result->splits[at].name, name) != 0)
        at++;
    return at;
}

static mt_status list_splits(const mt_pieces *pieces, mt_check_result *result, mt_error *err)
{
    if (!(result->splits = mt_alloc(pieces->count, sizeof *result->splits, err)))
        return MT_ERR_MEMORY;
    for (const mt_piece *piece = pieces->items; piece < pieces->items + pieces->count; piece++) {
        mt_split_summary *split = &result->splits[find_split(result, piece->store->split)];
        if (!split->name) {
            if (!(split->name = mt_strdup(piece->store->split, err))) return MT_ERR_MEMORY;
            result->split_count++;
            if (piece->use == MT_USE_TRAINING) split->use = MT_FOR_TRAINING;
            if (piece->use == MT_USE_VALIDATION) split->use = MT_FOR_VALIDATION;
        }
        split->held_out |= piece->choice.share == MT_SHARE_HELD_OUT;
    }
    return MT_OK;
}

static mt_status count_objects(const mt_store *all, mt_check_result *result, mt_error *err)
{
    if (!(result->classes = mt_alloc(all->class_count, sizeof *result->classes, err)))
        return MT_ERR_MEMORY;
    for (size_t i = 0; i < all->class_count; i++) {
        mt_class_summary *summary = &result->classes[result->class_count++];
        *summary = (mt_class_summary){all->classes[i].id, mt_strdup(all->classes[i].name, err),
                                      mt_alloc(result->split_count, sizeof(size_t), err)};
        if (!summary->name || !summary->objects) return MT_ERR_MEMORY;
    }
    for (size_t i = 0; i < all->image_count; i++) {
        const mt_image_record *image = &all->images[i];
        const size_t split = find_split(result, mt_store_split_of(all, i));
        result->splits[split].images++;
        result->splits[split].objects += image->object_count;
        result->splits[split].background_images += !image->object_count;
        for (uint32_t k = 0; k < image->object_count; k++)
            result->classes[all->objects[image->first_object + k].class_index].objects[split]++;
    }
    return MT_OK;
}

/* The training split is the first. One with no objects at all has no labels, and measures nothing.
 */
static void note_coverage(const mt_check_result *result, const mt_class_summary *summary,
                          mt_problems *problems)
{
    const size_t trained = summary->objects[0];
    if (trained && trained < FEW_OBJECTS)
        mt_problem_note(problems, &rare_class, "\"%s\" has %zu", summary->name, trained);
    for (size_t i = 1; i < result->split_count; i++) {
        const mt_split_summary *split = &result->splits[i];
        if (!trained && summary->objects[i]) {
            mt_problem_note(problems, &untrained_class, "\"%s\" has %zu in split %s", summary->name,
                            summary->objects[i], split->name);
            return;
        }
        if (trained && !summary->objects[i] && split->objects) {
            mt_problem_note(problems, &unmeasured_class, "\"%s\" has none in split %s",
                            summary->name, split->name);
            return;
        }
    }
}

typedef struct {
    char plain[64]; /* the name in lower case, without spaces, dashes or a plural's s */
    const char *name;
} class_name;

/* False for a name too long to be compared. */
static bool simplify(const char *name, class_name *out)
{
    size_t length = 0;
    *out = (class_name){.name = name};
    for (; *name && length + 1 < sizeof out->plain; name++)
        if (!strchr(" \t_-", *name))
            out->plain[length++] = (char)(*name >= 'A' && *name <= 'Z' ? *name - 'A' + 'a' : *name);
    if (length > 3 && out->plain[length - 1] == 's') out->plain[length - 1] = '\0';
    return !*name;
}

static int compare_names(const void *a, const void *b)
{
    const class_name *left = a, *right = b;
    const int order = strcmp(left->plain, right->plain);
    return order ? order : strcmp(left->name, right->name);
}

/* A letter left out, or two swapped. One that differs is how classes are named on purpose: "type
 * A". */
static bool is_slip(const char *one, const char *other)
{
    const bool longer = strlen(one) >= strlen(other);
    const char *a = longer ? one : other, *b = longer ? other : one;
    if (strlen(a) < SHORTEST_TYPO) return false;
    while (*a && *a == *b)
        a++, b++;
    if (*a < 'a' || *a > 'z' || !a[1]) return false;
    return strcmp(a + 1, b) == 0 ||
           (a[0] != b[0] && a[1] == b[0] && a[0] == b[1] && strcmp(a + 2, b + 2) == 0);
}

static mt_status note_similar_names(const mt_check_result *result, mt_problems *problems,
                                    mt_error *err)
{
    class_name *names = mt_alloc(result->class_count, sizeof *names, err);
    if (!names) return MT_ERR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < result->class_count; i++) {
        size_t objects = 0;
        for (size_t split = 0; split < result->split_count; split++)
            objects += result->classes[i].objects[split];
        count += objects && simplify(result->classes[i].name, &names[count]);
    }
    qsort(names, count, sizeof *names, compare_names);
    const size_t reach = count <= MOST_NAMES_TO_PAIR ? count : 1;
    for (size_t i = 1; i < count; i++)
        for (size_t back = 1; back <= i && back <= reach; back++) {
            const class_name *a = &names[i - back], *b = &names[i];
            if (strcmp(a->plain, b->plain) != 0 && !is_slip(a->plain, b->plain)) continue;
            mt_problem_note(problems, &similar_names, "\"%s\" and \"%s\"", a->name, b->name);
            break;
        }
    free(names);
    return MT_OK;
}

mt_status mt_check_labels(mt_checker *checker, mt_error *err)
{
    mt_pieces *pieces = &checker->pieces;
    mt_check_result *result = checker->result;
    if (!pieces->count) return MT_OK;
    for (size_t i = 0; i < pieces->count; i++)
        MT_TRY(note_duplicate_boxes(&pieces->items[i], pieces, err));
    MT_TRY(list_splits(pieces, result, err));
    mt_store *all;
    MT_TRY(mt_pieces_join(pieces, MT_USE_ANY, &all, err));
    const mt_status status = count_objects(all, result, err);
    mt_store_free(all);
    MT_TRY(status);
    for (size_t i = 0; i < result->class_count && result->splits->use == MT_FOR_TRAINING; i++)
        note_coverage(result, &result->classes[i], &pieces->problems);
    return note_similar_names(result, &pieces->problems, err);
}
