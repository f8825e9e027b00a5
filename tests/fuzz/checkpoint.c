/* The input as a safetensors file, with the metadata of a checkpoint. */
#include "fuzz.h"

#include "base/text.h"
#include "io/checkpoint.h"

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
            expect(info.classes[i].name);
        mt_config config = {0};
        fuzz_accepted(mt_checkpoint_read_config(file, &info, &config, &err), &err, path);
    }
    mt_checkpoint_free_info(&info);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mt_error err;
    mt_safetensors *file;
    const fuzz_path path = write_file(data, size);
    if (!fuzz_accepted(mt_safetensors_open(path.text, &file, &err), &err, path.text)) return 0;
    read_tensors(file, size);
    read_metadata(file, path.text);
    mt_safetensors_close(file);
    return 0;
}
