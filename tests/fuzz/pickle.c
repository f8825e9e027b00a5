/* The input as one pickle. */
#include "fuzz.h"

#include "io/pickle.h"

static void check_value(const mt_pickle *pickle, const mt_pickle_value *value, const char *data,
                        size_t size)
{
    if (mt_pickle_is_string(value))
        expect(value->bytes >= data && value->bytes + value->length <= data + size);
    expect(value->kind == MT_PICKLE_LIST || value->count % 2 == 0);
    for (size_t i = 0; i < value->count; i++)
        expect(mt_pickle_at(pickle, value->items[i]->number) == value->items[i]);

    mt_error err;
    mt_array array;
    const void *bytes;
    if (!mt_pickle_array(value, &array, &bytes)) return;
    array.tensor.name = "";
    const size_t count = mt_file_tensor_elements(&array.tensor);
    if (count > size || mt_check_float_type("", &array.tensor, &err) != MT_OK) return;
    float *values = malloc(count * sizeof *values);
    mt_array_to_floats(&array, bytes, values);
    free(values);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *copy = memcpy(malloc(size), data, size);
    mt_error err;
    mt_pickle pickle;
    size_t end = 0;
    if (fuzz_accepted(mt_pickle_parse("input", copy, size, &end, (mt_stop){0}, &pickle, &err), &err,
                      "input")) {
        expect(end <= size && data[end - 1] == '.' && pickle.root->number < pickle.count);
        for (size_t i = 0; i < pickle.count; i++)
            check_value(&pickle, mt_pickle_at(&pickle, i), copy, size);
    }
    mt_pickle_free(&pickle);
    free(copy);
    return 0;
}
