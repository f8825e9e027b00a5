/* The input as the metrics.jsonl of a resumed run, which becomes a report and an event file. */
#include "fuzz.h"

#include "io/events.h"
#include "io/report/report.h"

#include <unistd.h>

static void check_page(const mt_history *history, const char *name)
{
    static mt_config config;
    if (!config.train.batch) mt_config_defaults(&config);
    mt_report report = {.folder = name,
                        .stage = {name, 1, history->latest + 1},
                        .config = &config,
                        .steps = 1000,
                        .steps_per_epoch = 10,
                        .history = history};
    mt_text page = {0};
    mt_report_page(&report, &page);
    expect(!page.failed && page.length < 200000 + 40000 * (size_t)history->latest &&
           strlen(page.data) == page.length);
    expect(!strstr(page.data, "<script") && !strstr(page.data, "=\"nan") &&
           !strstr(page.data, "=\"-nan"));
    mt_text_free(&page);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static mt_history history;
    memset(&history, 0, offsetof(mt_history, stages) + sizeof *history.stages);
    mt_error err;
    const fuzz_path path = fuzz_write("metrics.jsonl", data, size);
    expect_ok(mt_history_update(&history, path.text, &err));
    expect(history.taken <= size && !memchr(data + history.taken, '\n', size - history.taken));
    char *name = strndup((const char *)data, size);
    check_page(&history, name);
    free(name);

    mt_events events;
    expect_ok(mt_events_name(&events, fuzz_scratch(".").text, path.text, 2, &err));
    expect_ok(mt_events_update(&events, &err));
    expect(events.taken == history.taken);
    unlink(events.path);
    return 0;
}
