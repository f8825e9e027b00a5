/* The input as a table of boxes; what follows a form feed is the classes.csv beside it. */
#include "format_target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mt_error err;
    const uint8_t *feed = memchr(data, '\f', size);
    const size_t table = feed ? (size_t)(feed - data) : size, rest = feed ? table + 1 : size;
    expect_ok(mt_make_folders(fuzz_scratch(FUZZ_LABEL_FOLDER).text, &err));
    fuzz_write(FUZZ_LABEL_FOLDER "/classes.csv", data + rest, size - rest);
    fuzz_format(&mt_csv_format, "input.csv", data, table);
    return 0;
}
