/* The input as a file of proposals, in whichever format it starts like, or else as one image's
 * text. What is read is written as our own file and read back. */
#include "fuzz.h"

#include "data/store_builder.h"
#include "io/proposals/proposals.h"

static const mt_store *images(void)
{
    static const char *const names[] = {"a.jpg", "train/000007.png"};
    static mt_store *store;
    if (store) return store;
    mt_error err;
    mt_builder builder = {0};
    expect_ok(mt_builder_add_class(&builder, 1, "class", &err));
    for (int id = 1; id <= 2; id++) {
        const mt_object object = {.box = {10, 10, 20, 20}};
        expect_ok(mt_builder_add_image(&builder, id, names[id - 1], 100, 60 * id, &err));
        expect_ok(mt_builder_add_object(&builder, id, 1, &object, &err));
    }
    expect_ok(mt_builder_finish(&builder, "train", "images", &store, &err));
    return store;
}

static mt_status read_file(const char *path, mt_problems *problems, mt_proposals **out,
                           mt_error *err)
{
    static mt_data_config data = {.proposals.count = 1, .proposals_train = 3};
    memcpy(data.proposals.values[0], path, strlen(path) + 1);
    const mt_proposal_request request = {images(), true, .log = fuzz_log(), .problems = problems};
    return mt_proposals_read(&data, &request, out, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mt_error err;
    mt_proposals *given, *again;
    const fuzz_path path = fuzz_write("a.txt", data, size), own = fuzz_scratch("own");
    const bool accepted = fuzz_accepted(read_file(path.text, NULL, &given, &err), &err, path.text);
    mt_proposals_free(given);

    /* A check goes on past errors, and finds one exactly if reading fails. */
    mt_problems problems = {.collecting = true};
    expect_ok(read_file(path.text, &problems, &given, &err));
    bool grave = false;
    for (size_t i = 0; i < problems.count; i++)
        grave |= problems.items[i].stops_training;
    expect(grave != accepted);
    mt_problems_free(&problems);

    expect_ok(mt_proposals_write(own.text, &(const mt_proposals *){given}, 1, (mt_stop){0}, &err));
    expect_ok(read_file(own.text, NULL, &again, &err));
    expect(mt_proposals_fingerprint(given) == mt_proposals_fingerprint(again));
    mt_proposals_free(given);
    mt_proposals_free(again);
    return 0;
}
