#include "io/pth_legacy.h"

#include "base/memory.h"
#include "data/store.h"

#include <stdlib.h>
#include <string.h>

const mt_storage_type *mt_storage_type_of(const mt_pickle_value *global)
{
    static const mt_storage_type types[] = {
        {"FloatStorage", "F32", 4},       {"HalfStorage", "F16", 2},
        {"BFloat16Storage", "BF16", 2},   {"DoubleStorage", "F64", 8},
        {"LongStorage", "I64", 8},        {"IntStorage", "I32", 4},
        {"ShortStorage", "I16", 2},       {"CharStorage", "I8", 1},
        {"ByteStorage", "U8", 1},         {"BoolStorage", "BOOL", 1},
        {"ComplexFloatStorage", NULL, 8}, {"ComplexDoubleStorage", NULL, 16},
        {"QInt8Storage", NULL, 1},        {"QUInt8Storage", NULL, 1},
        {"QInt32Storage", NULL, 4},       {"UntypedStorage", NULL, 1}};
    for (size_t i = 0; global && global->kind == MT_PICKLE_GLOBAL && i < MT_COUNT(types); i++)
        if (mt_pickle_equals(global->name, types[i].name)) return &types[i];
    return NULL;
}

bool mt_pth_is_magic(const mt_pickle *pickle)
{
    int64_t low_bits;
    return mt_pickle_integer(pickle->root, &low_bits) && (uint64_t)low_bits == 0xa86a20f9469cfc6c;
}

/* Keys are addresses in the process that wrote them. */
static bool key_of(const mt_pickle_value *value, int64_t *key)
{
    if (!mt_pickle_is_string(value)) return mt_pickle_integer(value, key);
    uint64_t number = 0;
    for (size_t i = 0; i < value->length && i < 20; i++)
        number = 10 * number + (uint64_t)(value->bytes[i] - '0');
    *key = (int64_t)number;
    return true;
}

mt_keyed_array *mt_keyed_find(const mt_keyed_arrays *list, const mt_pickle_value *key)
{
    int64_t number;
    if (!list->count || !key_of(key, &number)) return NULL;
    return bsearch(&number, list->items, list->count, sizeof *list->items, mt_compare_ids);
}

/* Reads on through the file's data. */
typedef struct {
    mt_pickle_file *file;
    size_t at, end;
    mt_pickle record; /* the last small pickle */
    mt_error *err;
} cursor;

static mt_status damaged(const cursor *c)
{
    return mt_fail(c->err, MT_ERR_INPUT, "%s: byte %zu: the list of storages is damaged",
                   c->file->path, c->at);
}

static mt_status take_pickle(cursor *c, mt_pickle *pickle)
{
    mt_pickle_free(pickle);
    return mt_pickle_parse(c->file->path, c->file->data, c->end, &c->at, c->file->stop, pickle,
                           c->err);
}

static mt_status skip(cursor *c, uint64_t count, size_t width, const char **start)
{
    if (count > (c->end - c->at) / width)
        return mt_fail(c->err, MT_ERR_INPUT, "%s: the file is cut short in the data from byte %zu",
                       c->file->path, c->at);
    *start = c->file->data + c->at;
    c->at += count * width;
    return MT_OK;
}

static mt_status take_numbers(cursor *c, size_t count, int64_t *numbers)
{
    const char *start;
    MT_TRY(skip(c, count, sizeof *numbers, &start));
    memcpy(numbers, start, count * sizeof *numbers);
    return MT_OK;
}

/* A count of elements and their bytes. Until then, `bytes` is the width of one. */
static mt_status take_storage(cursor *c, mt_keyed_array *storage)
{
    int64_t count;
    MT_TRY(take_numbers(c, 1, &count));
    MT_TRY(skip(c, (uint64_t)count, storage->bytes, &storage->data));
    storage->bytes *= (uint64_t)count;
    return MT_OK;
}

static mt_status add_keyed(cursor *c, const mt_pickle_value *key, mt_keyed_array keyed)
{
    mt_keyed_arrays *list = &c->file->keyed;
    if (!key_of(key, &keyed.key)) return damaged(c);
    if (list->count == MT_PICKLE_FILE_MAX_TENSORS)
        return mt_fail(c->err, MT_ERR_INPUT, "%s: more than the limit of %d tensors", c->file->path,
                       MT_PICKLE_FILE_MAX_TENSORS);
    MT_TRY(mt_reserve(&list->items, &list->capacity, list->count + 1, sizeof keyed, c->err));
    list->items[list->count++] = keyed;
    return MT_OK;
}

static mt_status add_storage(cursor *c, const mt_pickle_value *key, const mt_pickle_value *class)
{
    const mt_storage_type *type = mt_storage_type_of(class);
    if (!type) return damaged(c);
    return add_keyed(c, key,
                     (mt_keyed_array){.array.tensor.dtype = type->dtype, .bytes = type->width});
}

/* Leaves each key once. */
static void sort_keyed(mt_keyed_arrays *list)
{
    if (!list->count) return;
    qsort(list->items, list->count, sizeof *list->items, mt_compare_ids);
    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++)
        if (list->items[i].key != list->items[kept - 1].key) list->items[kept++] = list->items[i];
    list->count = kept;
}

/* A version, facts about the machine, the object, the storages' keys, and their data. Only the
 * object's references say how wide a storage's elements are. */
static mt_status parse_run(cursor *c)
{
    mt_pickle_file *file = c->file;
    MT_TRY(take_pickle(c, &c->record));
    MT_TRY(take_pickle(c, &c->record));
    MT_TRY(take_pickle(c, &file->pickle));
    for (size_t i = 0; i < file->pickle.count; i++) {
        const mt_pickle_value *value = mt_pickle_at(&file->pickle, i);
        if (value->kind == MT_PICKLE_PERSISTENT &&
            mt_pickle_equals(mt_pickle_item(value->id, 0), "storage"))
            MT_TRY(add_storage(c, mt_pickle_item(value->id, 2), mt_pickle_item(value->id, 1)));
    }
    sort_keyed(&file->keyed);

    MT_TRY(take_pickle(c, &c->record));
    const mt_pickle_value *key;
    for (size_t i = 0; (key = mt_pickle_item(c->record.root, i)); i++) {
        mt_keyed_array *storage = mt_keyed_find(&file->keyed, key);
        if (!storage || storage->data) return damaged(c);
        MT_TRY(take_storage(c, storage));
    }
    return MT_OK;
}

mt_status mt_pth_parse_run(mt_pickle_file *file, size_t offset, mt_error *err)
{
    cursor c = {.file = file, .at = offset, .end = file->size, .err = err};
    const mt_status status = parse_run(&c);
    mt_pickle_free(&c.record);
    return status;
}

static mt_status enter_member(cursor *c, const char *name)
{
    enum { BLOCK = 512, SIZE_AT = 124, SIZE_DIGITS = 11 };
    c->at = 0;
    for (c->end = c->file->size;;) {
        const char *header, *contents;
        MT_TRY(skip(c, 1, BLOCK, &header));
        if (!header[0])
            return mt_fail(c->err, MT_ERR_INPUT,
                           "%s: not a file of weights but a tar archive; unpack it first",
                           c->file->path);
        char digits[SIZE_DIGITS + 1] = "";
        memcpy(digits, header + SIZE_AT, SIZE_DIGITS);
        const size_t size = strtoul(digits, NULL, 8), start = c->at;
        MT_TRY(skip(c, size, 1, &contents));
        if (strncmp(header, name, BLOCK) == 0) {
            c->at = start;
            c->end = start + size;
            return MT_OK;
        }
        MT_TRY(skip(c, mt_round_up(size, BLOCK) - size, 1, &contents));
    }
}

static mt_status enter_records(cursor *c, const char *name, int64_t *count)
{
    MT_TRY(enter_member(c, name));
    MT_TRY(take_pickle(c, &c->record));
    return mt_pickle_integer(c->record.root, count) ? MT_OK : damaged(c);
}

/* A tensor's record is (key, storage's key, class), then its rank, shape, strides and offset. */
static mt_status take_tensor(cursor *c, const mt_keyed_arrays *storages)
{
    MT_TRY(take_pickle(c, &c->record));
    const mt_keyed_array *storage = mt_keyed_find(storages, mt_pickle_item(c->record.root, 1));
    int64_t rank;
    MT_TRY(take_numbers(c, 1, &rank));
    rank &= UINT32_MAX; /* the other half was never set */
    if (!storage || rank > MT_FILE_MAX_RANK) return damaged(c);
    mt_keyed_array tensor = *storage;
    tensor.array.tensor.rank = (int)rank;
    MT_TRY(take_numbers(c, (size_t)rank, tensor.array.tensor.shape));
    MT_TRY(take_numbers(c, (size_t)rank, tensor.array.strides));
    MT_TRY(take_numbers(c, 1, &tensor.array.offset));
    return add_keyed(c, mt_pickle_item(c->record.root, 0), tensor);
}

static mt_status parse_tar(cursor *c, mt_keyed_arrays *storages)
{
    mt_pickle_file *file = c->file;
    int64_t count;
    MT_TRY(enter_records(c, "storages", &count));
    for (int64_t i = 0; i < count; i++) {
        MT_TRY(take_pickle(c, &c->record));
        MT_TRY(
            add_storage(c, mt_pickle_item(c->record.root, 0), mt_pickle_item(c->record.root, 2)));
        MT_TRY(take_storage(c, &file->keyed.items[i]));
    }
    sort_keyed(&file->keyed);
    *storages = file->keyed;
    file->keyed = (mt_keyed_arrays){0};

    MT_TRY(enter_records(c, "tensors", &count));
    for (int64_t i = 0; i < count; i++)
        MT_TRY(take_tensor(c, storages));
    sort_keyed(&file->keyed);
    MT_TRY(enter_member(c, "pickle"));
    return take_pickle(c, &file->pickle);
}

mt_status mt_pth_parse_tar(mt_pickle_file *file, mt_error *err)
{
    cursor c = {.file = file, .err = err};
    mt_keyed_arrays storages = {0};
    const mt_status status = parse_tar(&c, &storages);
    mt_pickle_free(&c.record);
    free(storages.items);
    return status;
}
