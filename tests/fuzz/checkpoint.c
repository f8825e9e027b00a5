/* The input as a file of a run's folder: a checkpoint, residuals or metrics.jsonl. */
#include "fuzz.h"

#include "io/metrics_file.h"
#include "io/residuals.h"

/* An input that starts with '{' gets the header's length put before it, since hardly any change
 * would leave a stored one right. Its header ends at the first NUL, where the data begins. */
static fuzz_path write_file(const uint8_t *data, size_t size)
{
    if (!size || data[0] != '{') return fuzz_write("input.safetensors", data, size);
    const uint64_t length = strnlen((const char *)data, size);
    mt_text bytes = {0};
    mt_text_append(&bytes, (const char *)&length, sizeof length);
    mt_text_append(&bytes, (const char *)data, size);
    const fuzz_path path = fuzz_write("input.safetensors", bytes.data, bytes.length);
    mt_text_free(&bytes);
    return path;
}

static void read_tensors(const mt_safetensors *file, size_t size)
{
    for (size_t i = 0; i < mt_safetensors_count(file); i++) {
        const mt_file_tensor *tensor = mt_safetensors_tensor(file, i);
        expect(mt_safetensors_find(file, tensor->name) == (ptrdiff_t)i);
        const size_t count = mt_file_tensor_elements(tensor);
        expect(count <= 2 * size); /* the narrowest type has 4 bits */
        mt_error err;
        float *values = malloc(count * sizeof *values);
        fuzz_accepted(mt_safetensors_read_floats(file, i, values, &err), &err, "expected F32");
        free(values);
    }
}

static void read_metadata(const mt_safetensors *file, const char *path)
{
    mt_error err;
    mt_checkpoint_info info;
    if (fuzz_accepted(mt_checkpoint_read_info(file, &info, &err), &err, path)) {
        expect(info.step >= 0 && info.loss_scale.scale > 0);
        for (size_t i = 0; i < info.class_count; i++)
            expect(info.classes[i].name && (!info.class_ap || info.class_ap[i] <= 1));
        mt_config config = {0};
        fuzz_accepted(mt_checkpoint_read_config(file, &info, &config, &err), &err, path);
    }
    mt_checkpoint_free_info(&info);
}

static void read_residuals(const mt_safetensors *file, const char *path)
{
    mt_error err;
    float residuals[2];
    bool found;
    fuzz_accepted(mt_residuals_read(file, 5, 7, residuals, MT_COUNT(residuals), &found, &err), &err,
                  path);
}

/* Resuming leaves whole lines from the start of the file. */
static void resume_metrics(const uint8_t *data, size_t size)
{
    mt_error err;
    mt_metrics_file *metrics;
    bool evaluated;
    const fuzz_path path = fuzz_write("metrics.jsonl", data, size);
    expect_ok(mt_metrics_file_open(path.text, 5, fuzz_log(), &evaluated, &metrics, &err));
    mt_metrics_file_close(metrics);
    char *kept;
    size_t length;
    expect_ok(mt_read_file(path.text, size, &kept, &length, &err));
    expect(memcmp(kept, data, length) == 0 && (length ? kept[length - 1] == '\n' : !evaluated));
    free(kept);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size >= 6 && memcmp(data, "{\"step", 6) == 0) resume_metrics(data, size);
    mt_error err;
    mt_safetensors *file;
    const fuzz_path path = write_file(data, size);
    if (!fuzz_accepted(mt_safetensors_open(path.text, &file, &err), &err, path.text)) return 0;
    /* Whoever made the file can make its checksum right, so the rest is read either way. */
    fuzz_accepted(mt_safetensors_verify(file, &err), &err, path.text);
    read_tensors(file, size);
    read_metadata(file, path.text);
    read_residuals(file, path.text);
    mt_safetensors_close(file);
    return 0;
}
