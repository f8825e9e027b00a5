#include "io/residuals.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const keys[] = {"mtrain.residuals_version", "mtrain.step", "mtrain.layout"};

typedef struct {
    char digits[MT_COUNT(keys)][24];
    mt_metadata_entry entries[MT_COUNT(keys)];
} description;

static void describe(description *d, int64_t step, uint64_t layout)
{
    const uint64_t values[] = {MT_RESIDUALS_VERSION, (uint64_t)step, layout};
    for (size_t i = 0; i < MT_COUNT(keys); i++) {
        snprintf(d->digits[i], sizeof d->digits[i], "%" PRIu64, values[i]);
        d->entries[i] = (mt_metadata_entry){keys[i], d->digits[i]};
    }
}

mt_status mt_residuals_write(const char *path, int64_t step, const mt_snapshot *snapshot,
                             mt_error *err)
{
    description d;
    describe(&d, step, snapshot->layout);
    const mt_file_tensor tensor = {"residuals", "F32", 1, {(int64_t)snapshot->residual_count}};
    const mt_safetensors_contents contents = {
        &tensor, 1, d.entries, MT_COUNT(d.entries), NULL, snapshot->residuals};
    mt_writer writer;
    MT_TRY(mt_writer_open(&writer, path, err));
    return mt_writer_close(&writer, mt_safetensors_write_summed(&writer, &contents, err), err);
}

mt_status mt_residuals_read(const mt_safetensors *file, int64_t step, uint64_t layout,
                            float *residuals, size_t count, bool *found, mt_error *err)
{
    description wanted;
    describe(&wanted, step, layout);
    const char *version = mt_safetensors_metadata(file, keys[0]);
    if (version && strcmp(version, wanted.digits[0]) != 0)
        return mt_fail(
            err, MT_ERR_INPUT,
            "%s: residuals of version %.20s need a newer mtrain; this one reads version %d",
            mt_safetensors_path(file), version, MT_RESIDUALS_VERSION);

    const ptrdiff_t index = mt_safetensors_find(file, "residuals");
    *found =
        index >= 0 && mt_file_tensor_elements(mt_safetensors_tensor(file, (size_t)index)) == count;
    for (size_t i = 0; i < MT_COUNT(keys) && *found; i++) {
        const char *value = mt_safetensors_metadata(file, keys[i]);
        *found = value && strcmp(value, wanted.digits[i]) == 0;
    }
    return *found ? mt_safetensors_read_floats(file, (size_t)index, residuals, err) : MT_OK;
}
