/* The API's edges. tests/python/test_safetensors.py compares with the reference package. */
#include "support/support.h"

#include "io/safetensors.h"

#include <glob.h>
#include <unistd.h>

static const mt_file_tensor tensors[] = {{"step", "I64", 0, {0}}, {"bias", "F32", 1, {2}}};
static const float bias[] = {1.5f, -2};

/* With a context it fails at the second tensor. */
static mt_status source(void *failing, size_t index, void *bytes, mt_error *err)
{
    if (failing && index == 1) return mt_fail(err, MT_ERR_DEVICE, "the copy failed");
    memcpy(bytes, bias, sizeof bias);
    return MT_OK;
}

static mt_status write_sample(void *failing, mt_error *err)
{
    const mt_metadata_entry metadata[] = {{"z", "last"}, {"a", "first"}};
    return mt_safetensors_write(
        "w", &(mt_safetensors_contents){tensors, 2, metadata, 2, source, failing}, err);
}

static void lookups_and_reads(void **state)
{
    (void)state;
    mt_error err;
    mt_safetensors *file;
    float values[2];
    assert_ok(write_sample(NULL, &err));
    assert_ok(mt_safetensors_open("w", &file, &err));
    assert_string_equal(mt_safetensors_path(file), "w");
    assert_int_equal(mt_safetensors_find(file, "bias"), 0);
    assert_int_equal(mt_safetensors_find(file, "bia"), -1);
    assert_string_equal(mt_safetensors_metadata(file, "z"), "last");
    assert_null(mt_safetensors_metadata(file, "b"));
    assert_ok(mt_safetensors_read_floats(file, 0, values, &err));
    assert_true(values[0] == bias[0] && values[1] == bias[1]);
    assert_fails(mt_safetensors_read_floats(file, 1, values, &err), MT_ERR_INPUT, "'step' is I64");

    assert_int_equal(truncate("w", 10), 0);
    assert_fails(mt_safetensors_read_floats(file, 0, values, &err), MT_ERR_INPUT, "cut short");
    mt_safetensors_close(file);
}

static void every_cut_is_reported(void **state)
{
    (void)state;
    mt_error err;
    int fd;
    uint64_t size;
    assert_ok(write_sample(NULL, &err));
    assert_ok(mt_open_input("w", &fd, &size, &err));
    close(fd);
    for (off_t kept = (off_t)size - 1; kept >= 0; kept--) {
        const off_t lost = (off_t)size - kept;
        mt_safetensors *file;
        assert_int_equal(truncate("w", kept), 0);
        assert_fails(mt_safetensors_open("w", &file, &err), MT_ERR_INPUT, "w: the file is",
                     kept ? "cut short" : "empty");
        if (lost <= 16) assert_contains(err.message, lost <= 8 ? "'bias'" : "'step'");
        assert_null(file);
    }
}

static void a_failed_write_keeps_the_old_file(void **state)
{
    mt_error err;
    assert_ok(write_sample(NULL, &err));
    assert_fails(write_sample(state, &err), MT_ERR_DEVICE, "the copy failed");
    const mt_file_tensor twins[] = {tensors[1], tensors[1]};
    const mt_safetensors_contents repeated = {twins, 2, NULL, 0, source, NULL};
    assert_fails(mt_safetensors_write("w", &repeated, &err), MT_ERR_INPUT, "'bias' is given twice");

    mt_safetensors *file;
    assert_ok(mt_safetensors_open("w", &file, &err));
    assert_int_equal(mt_safetensors_find(file, "step"), 1);
    mt_safetensors_close(file);
    glob_t found;
    assert_int_equal(glob("*", 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    globfree(&found);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(lookups_and_reads),
        scratch_test(every_cut_is_reported),
        scratch_test(a_failed_write_keeps_the_old_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
