/* The input as a file of features, ours or NumPy's, and as one image's file in a folder. HDF5 is
 * left out: libhdf5 parses that. */
#include "fuzz.h"

#include "io/features/open.h"
#include "io/features/own_layout.h"

#include <sys/stat.h>

enum { MOST_VALUES = 1 << 16, MOST_ROWS = 4 };

/* A hash of the first rows, or 0 if they are refused. */
static uint64_t read_all(const char *path, double budget_mb)
{
    static mt_data_config data = {.features.count = 1};
    static const uint32_t rows[MOST_ROWS] = {0, 1, 2, 3};
    memcpy(data.features.values[0], path, strlen(path) + 1);
    data.features_mb = budget_mb;
    mt_error err;
    mt_features *features;
    const mt_feature_request request = {.log = fuzz_log()};
    if (!fuzz_accepted(mt_features_open(&data, &request, &features, &err), &err, path)) return 0;

    uint64_t fingerprint = 0;
    uint32_t row;
    const size_t count = mt_features_count(features);
    if (mt_features_find(features, mt_features_name(features, 0), -1, &row, &err) == MT_OK)
        expect(row == 0);
    if (mt_feature_values(mt_features_shape(features)) <= MOST_VALUES &&
        !fuzz_accepted(mt_features_fingerprint(features, rows,
                                               count < MOST_ROWS ? count : MOST_ROWS, &fingerprint,
                                               &err),
                       &err, path))
        fingerprint = 0;
    mt_features_free(features);
    return fingerprint;
}

/* Or no change would get past the hash. */
static void mend_hash(uint8_t *bytes, size_t size)
{
    mt_feature_header *header = (mt_feature_header *)bytes;
    if (size >= sizeof *header && memcmp(bytes, MT_FEATURE_MAGIC, MT_FEATURE_MAGIC_BYTES) == 0 &&
        header->index_bytes <= size - sizeof *header)
        header->hash = mt_feature_hash(header, header + 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size >= 4 && memcmp(data, "\x89HDF", 4) == 0) return 0;
    uint8_t *bytes = memcpy(malloc(size + 1), data, size);
    mend_hash(bytes, size);
    const fuzz_path file = fuzz_write("f", bytes, size), folder = fuzz_scratch("folder");
    free(bytes);
    fuzz_write("f.txt", "a.jpg\nb/7.png\n", 14);
    const uint64_t mapped = read_all(file.text, 1000), read = read_all(file.text, 0);
    expect(mapped == read || !read); /* Fortran's order needs a budget */

    mkdir(folder.text, 0777);
    fuzz_write("folder/1.npz", data, size);
    read_all(folder.text, 0);
    return 0;
}
