/* The input as a run's metrics.jsonl, which is never refused. */
#include "fuzz.h"

#include "io/logged_threshold.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mt_error err;
    double threshold;
    const fuzz_path path = fuzz_write("metrics.jsonl", data, size);
    expect_ok(mt_logged_threshold(path.text, 2, (mt_stop){0}, &threshold, &err));
    expect(threshold >= 0 && threshold <= 1);
    return 0;
}
