/* The input as a file of weights in any format, which a small model then loads. */
#include "fuzz.h"

#include "io/import.h"

#include <stdio.h>
#include <zip.h>

static void add_entry(zip_t *archive, const char *name, const void *data, size_t size)
{
    const zip_int64_t index =
        zip_file_add(archive, name, zip_source_buffer(archive, data, size, 0), 0);
    expect(index >= 0 &&
           zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0);
}

/* Hardly any change would leave checksums and offsets right. So after a 'Z' the input is the pickle
 * of a zip archive, and after a 'T' the members of a tar archive, with '|' between them. */
static fuzz_path write_zip(const uint8_t *data, size_t size)
{
    static const float storage[16] = {1, 2, 3};
    const fuzz_path path = fuzz_scratch("input");
    zip_t *archive = zip_open(path.text, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    add_entry(archive, "a/data.pkl", data, size);
    add_entry(archive, "a/data/0", storage, sizeof storage);
    expect(zip_close(archive) == 0);
    return path;
}

static fuzz_path write_tar(const uint8_t *data, size_t size)
{
    static const char *const members[] = {"storages", "tensors", "pickle"};
    static const char zeros[512];
    mt_text tar = {0};
    for (size_t i = 0, at = 0; i < MT_COUNT(members) && at < size; i++) {
        const uint8_t *bar = memchr(data + at, '|', size - at);
        const size_t length = bar ? (size_t)(bar - data) - at : size - at;
        char header[sizeof zeros] = "";
        snprintf(header, 100, "%s", members[i]);
        snprintf(header + 124, 12, "%011zo", length);
        snprintf(header + 257, 6, "ustar");
        mt_text_append(&tar, header, sizeof header);
        mt_text_append(&tar, (const char *)data + at, length);
        mt_text_append(&tar, zeros, -length % sizeof zeros);
        at += length + 1;
    }
    const fuzz_path path = fuzz_write("input", tar.data, tar.length);
    mt_text_free(&tar);
    return path;
}

static void read_tensors(mt_tensor_file *file, const char *path)
{
    for (size_t i = 0; i < mt_tensor_file_count(file); i++) {
        const mt_file_tensor *tensor = mt_tensor_file_at(file, i);
        expect(mt_tensor_file_find(file, tensor->name) == (ptrdiff_t)i);
        const size_t count = mt_file_tensor_elements(tensor);
        if (count > 4096) continue; /* a stride of zero repeats an element */
        mt_error err;
        float *values = malloc(count * sizeof *values);
        fuzz_accepted(mt_tensor_file_read(file, i, values, &err), &err, path);
        free(values);
    }
}

static void load(mt_import *import, const mt_store *data, const char *path)
{
    mt_param list[] = {
        {"backbone.body.layer1.0.conv1.weight",
         {.n = 1, 1, 1, 2},
         .file_rank = 4,
         .backbone = true},
        {"rpn.head.conv.0.0.bias", {.n = 1, 1, 1, 2}, .file_rank = 1, .offset = 2},
        {"roi_heads.box_predictor.cls_score.bias", {.n = 1, 1, 1, 2}, .file_rank = 1, .offset = 4},
        {"roi_heads.box_predictor.bbox_pred.bias", {.n = 1, 1, 1, 8}, .file_rank = 1, .offset = 6}};
    const mt_params params = {.params = list, .param_count = MT_COUNT(list)};
    float flat[14];
    memset(flat, 0xff, sizeof flat);
    mt_error err;
    const mt_load_options options = {.data = data, .log = fuzz_log()};
    if (!fuzz_accepted(mt_import_load(import, &params, &options, flat, &err), &err, path)) return;
    for (size_t i = 0; i < MT_COUNT(flat); i++)
        expect(isfinite(flat[i]));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_path path = size && data[0] == 'Z'   ? write_zip(data + 1, size - 1)
                           : size && data[0] == 'T' ? write_tar(data + 1, size - 1)
                                                    : fuzz_write("input", data, size);
    mt_error err;
    mt_import import;
    if (fuzz_accepted(mt_import_open(&import, path.text, (mt_stop){0}, &err), &err, path.text)) {
        mt_config config = {0};
        fuzz_accepted(mt_import_configure(&import, &config, fuzz_log(), &err), &err, path.text);
        const mt_store store = {.classes = &(mt_class){1, "person"}, .class_count = 1};
        load(&import, &store, path.text);
        load(&import, NULL, path.text);
    }
    if (import.file) read_tensors(import.file, path.text);
    mt_import_close(&import);
    return 0;
}
