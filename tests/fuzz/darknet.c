/* The input as a Darknet .cfg, which must come back the same when written, and which then describes
 * a short file of weights. */
#include "fuzz.h"

#include "io/import.h"

static void check_round_trip(const mt_darknet_cfg *cfg)
{
    mt_error err;
    mt_text first = {0}, second = {0};
    mt_darknet_cfg again;
    mt_darknet_cfg_write(cfg, &first);
    expect_ok(
        mt_darknet_cfg_read(fuzz_write("again.cfg", first.data, first.length).text, &again, &err));
    mt_darknet_cfg_write(&again, &second);
    expect(strcmp(first.data, second.data) == 0);
    mt_text_free(&first);
    mt_text_free(&second);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mt_error err;
    mt_darknet_cfg cfg;
    const fuzz_path path = fuzz_write("input.cfg", data, size);
    if (!fuzz_accepted(mt_darknet_cfg_read(path.text, &cfg, &err), &err, path.text)) return 0;
    check_round_trip(&cfg);

    static const int32_t first_layer[5 + 8 * (4 + 27)] = {0, 2}; /* of the narrowest networks */
    const fuzz_path weights = fuzz_write("input.weights", first_layer, sizeof first_layer);
    mt_import import;
    fuzz_accepted(mt_import_open(&import, weights.text, (mt_stop){0}, &err), &err, weights.text);
    mt_import_close(&import);
    return 0;
}
