#include "support/support.h"

#include "base/team.h"
#include "cli/columns.h"
#include "cli/terminal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static double test_time;

static double test_clock(void)
{
    return test_time;
}

/* Writes to a file, whose width counts as 80 columns. */
static void open_terminal(cli_terminal *terminal, bool interactive)
{
    cli_terminal_open(terminal);
    terminal->fd = open("screen", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    terminal->now = test_clock;
    terminal->interactive = interactive;
    terminal->colour = terminal->unicode = false;
}

static char *close_terminal(cli_terminal *terminal)
{
    close(terminal->fd);
    cli_terminal_close(terminal);
    mt_error err;
    char *screen;
    size_t size;
    assert_ok(mt_read_file("screen", 1 << 20, &screen, &size, &err));
    return screen;
}

static void assert_screen(cli_terminal *terminal, const char *expected)
{
    char *screen = close_terminal(terminal);
    assert_string_equal(screen, expected);
    free(screen);
}

static void report(cli_terminal *terminal, double time, const char *task, double done,
                   const char *detail)
{
    test_time = time;
    cli_terminal_progress(terminal, &(mt_progress){task, done, 100, detail});
}

static void piped_progress_is_a_few_plain_lines(void **state)
{
    (void)state;
    cli_terminal terminal;
    open_terminal(&terminal, false);
    report(&terminal, 0, "read", 0, "");
    report(&terminal, 1, "read", 50, "");
    report(&terminal, 1.5, "read", 100, "");
    for (int step = 80; step <= 100; step++) /* resumed: the rate counts from step 80 */
        report(&terminal, step, "train", step, "loss 1");
    cli_terminal_message(&terminal, CLI_WARNING, "a\033b");
    assert_screen(&terminal, "train 82%  loss 1  18s left\n"
                             "train 92%  loss 1  8s left\n"
                             "train 100%  loss 1  in 20s\n"
                             "warning: a\\x1bb\n");
}

static void messages_and_nested_tasks_give_the_bar_back(void **state)
{
    (void)state;
    cli_terminal terminal;
    open_terminal(&terminal, true);
    report(&terminal, 0, "train", 0, "");
    report(&terminal, 5, "train", 50, "loss 1");
    cli_terminal_message(&terminal, CLI_NOTE, "saved");
    report(&terminal, 5, "eval", 0, "");
    report(&terminal, 6, "eval", 25, "");
    report(&terminal, 9, "eval", 100, "");
    cli_terminal_end_tasks(&terminal);
    assert_screen(&terminal, "train ======-------  50%  loss 1  5s left"
                             "\r\033[Ksaved\ntrain ======-------  50%  loss 1  5s left"
                             "\r\033[Keval ===----------  25%  3s left"
                             "\r\033[Ktrain ======-------  50%  loss 1  9s left"
                             "\r\033[K");
}

static void a_long_detail_is_cut_between_characters(void **state)
{
    (void)state;
    cli_terminal terminal;
    open_terminal(&terminal, true);
    mt_text detail = {0};
    for (int i = 0; i < 60; i++)
        mt_text_printf(&detail, "猫");
    report(&terminal, 0, "train", 0, "");
    report(&terminal, 5, "train", 50, detail.data);
    char *screen = close_terminal(&terminal);
    assert_in_range(cli_columns(screen), 70, 79);
    assert_contains(screen, "猫  5s left");
    free(screen);
    mt_text_free(&detail);
}

static mt_status speak(void *terminal, size_t index, int thread, mt_error *err)
{
    (void)thread;
    (void)err;
    cli_terminal_progress(terminal, &(mt_progress){"work", (double)index, 1000, ""});
    cli_terminal_message(terminal, CLI_WARNING, "x");
    return MT_OK;
}

static void lines_from_many_threads_stay_whole(void **state)
{
    (void)state;
    mt_error err;
    cli_terminal terminal;
    open_terminal(&terminal, false);
    assert_ok(mt_parallel_for(500, 4, speak, &terminal, &err));
    mt_text expected = {0};
    for (int i = 0; i < 500; i++)
        mt_text_printf(&expected, "warning: x\n");
    assert_screen(&terminal, expected.data);
    mt_text_free(&expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(piped_progress_is_a_few_plain_lines),
        scratch_test(messages_and_nested_tasks_give_the_bar_back),
        scratch_test(a_long_detail_is_cut_between_characters),
        scratch_test(lines_from_many_threads_stay_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
