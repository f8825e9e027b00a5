/* What the page and the events say is checked by tests/python/test_report.py and test_events.py. */
#include "support/support.h"

#include "io/events.h"
#include "io/report/html.h"
#include "io/report/report.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static void append(const char *text)
{
    FILE *file = fopen("m", "a");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

/* The loss of each step is its number. */
static void append_steps(int first, int last)
{
    mt_text lines = {0};
    for (int step = first; step <= last; step++)
        mt_text_printf(&lines, "{\"step\":%d,\"loss\":%d,\"step_seconds\":0.5}\n", step, step);
    append(lines.data);
    mt_text_free(&lines);
}

static void a_long_run_fits_in_the_bins_and_on_a_small_page(void **state)
{
    (void)state;
    enum { STEPS = 20000, WIDTH = 128, DEVICES = 64 };
    mt_error err;
    static mt_history history;
    append_steps(1, STEPS);
    assert_ok(mt_history_update(&history, "m", &err));
    const mt_series *loss = &history.stages[0].series[MT_SERIES_LOSS];
    assert_int_equal(loss->bin_count, STEPS / WIDTH + 1);
    for (size_t i = 0; i < loss->bin_count; i++) {
        const mt_series_bin *bin = &loss->bins[i];
        const double low = (double)i * WIDTH + 1, high = fmin(low + WIDTH - 1, STEPS);
        assert_true(bin->low == low && bin->high == high && bin->count == high - low + 1);
        assert_true(bin->sum == bin->count * (low + high) / 2 && bin->steps == bin->sum);
    }

    static mt_config config;
    mt_config_defaults(&config);
    mt_report_device devices[DEVICES];
    for (int i = 0; i < DEVICES; i++)
        devices[i] = (mt_report_device){"gpu", i ? "<fast>" : "<slow>", 1000, i ? 4 : 8};
    mt_text page = {0};
    mt_report_page(&(mt_report){.folder = "run",
                                .config = &config,
                                .steps = 2L * STEPS,
                                .steps_per_epoch = 100,
                                .history = &history,
                                .devices = devices,
                                .device_count = DEVICES,
                                .stepping_seconds = 10},
                   &page);
    assert_contains(page.data, "means of 128 steps", "step 20,000 of 40,000, epoch 200.0",
                    "about 2h46m to go", "&#60;slow&#62;", "<td>125<td>80%", "<td>250<td>40%");
    assert_true(page.length < 60000);
    mt_text_free(&page);
}

static void only_whole_lines_of_a_run_are_taken(void **state)
{
    (void)state;
    mt_error err;
    static mt_history history;
    const mt_series *loss = &history.stages[0].series[MT_SERIES_LOSS];
    assert_fails(mt_history_update(&history, "m", &err), MT_ERR_INPUT, "m: cannot open");
    append("{\"step\":1,\"more\":{\"loss\":9},\"loss\":2}\r\n\n[1]\n{\"loss\":9}\n"
           "{\"step\":2,\"loss\":null,\"skipped\":true}\n{\"step\":2,\"ap\":-1}\n"
           "{\"step\":3,\"loss\":4");
    assert_ok(mt_history_update(&history, "m", &err));
    assert_true(history.step == 2 && history.skipped_steps == 1 && loss->sum == 2);
    assert_int_equal(history.stages[0].series[MT_SERIES_AP].count, 0);
    append("0}\n");
    assert_ok(mt_history_update(&history, "m", &err));
    assert_true(history.step == 3 && loss->count == 2 && loss->sum == 42);
}

static void assert_same_files(const char *a, const char *b)
{
    mt_error err;
    char *data[2];
    size_t sizes[2];
    assert_ok(mt_read_file(a, SIZE_MAX / 2, &data[0], &sizes[0], &err));
    assert_ok(mt_read_file(b, SIZE_MAX / 2, &data[1], &sizes[1], &err));
    assert_int_equal(sizes[0], sizes[1]);
    assert_memory_equal(data[0], data[1], sizes[0]);
    free(data[0]);
    free(data[1]);
}

static void events_outlast_a_full_disk_and_their_removal(void **state)
{
    (void)state;
    mt_error err;
    mt_events events;
    assert_ok(mt_events_name(&events, ".", "m", 4, &err));
    mt_events undisturbed = events;
    assert_ok(mt_path(undisturbed.path, &err, "undisturbed"));
    append_steps(1, 10);
    assert_ok(mt_events_update(&events, &err));
    append_steps(11, 8000);
    assert_ok(mt_events_update(&undisturbed, &err));

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){undisturbed.written - 77, usual.rlim_max});
    const mt_status status = mt_events_update(&events, &err);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_fails(status, MT_ERR_IO, ".mtrain: cannot write");
    for (int round = 0; round < 2; round++) {
        assert_ok(mt_events_update(&events, &err));
        assert_same_files(events.path, undisturbed.path);
        unlink(events.path);
    }
}

static void text_and_numbers(void **state)
{
    (void)state;
    mt_text text = {0};
    mt_html_name(&text, "<a b='\"'>&\x01\xff é");
    assert_string_equal(text.data, "&#60;a b=&#39;&#34;&#39;&#62;&#38;\\x01\\xff é");
    mt_text_free(&text);
    assert_string_equal(mt_html_count(UINT64_MAX).text, "18,446,744,073,709,551,615");
    assert_string_equal(mt_html_number(99.96).text, "100");
    assert_string_equal(mt_html_number(0.05).text, "0.0500");
    assert_string_equal(mt_html_number(NAN).text, "–");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_long_run_fits_in_the_bins_and_on_a_small_page),
        scratch_test(only_whole_lines_of_a_run_are_taken),
        scratch_test(events_outlast_a_full_disk_and_their_removal),
        cmocka_unit_test(text_and_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
