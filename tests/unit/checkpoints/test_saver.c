#include "fixture.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

static int occurrences(const mt_text *text, const char *part)
{
    int count = 0;
    for (const char *at = mt_text_string(text); (at = strstr(at, part)); at++)
        count++;
    return count;
}

static void the_newest_checkpoints_stay_with_their_residuals(void **state)
{
    (void)state;
    static const char *const expected[] = {
        "best failed last residuals-00000040",
        "best failed last residuals-00000030 residuals-00000040 step-00000030",
        "best failed last residuals-00000020 residuals-00000030 residuals-00000040 step-00000020 "
        "step-00000030"};
    for (int keep = 3; keep >= 1; keep--) {
        test_run run;
        open_run(&run, keep, 0);
        assert_string_equal(listing().text, "");
        run.residuals = true;
        submit(&run, MT_SAVE_LAST, 10);
        submit(&run, MT_SAVE_BEST, 10);
        submit(&run, MT_SAVE_LAST, 20);
        submit(&run, MT_SAVE_LAST, 30);
        submit(&run, MT_SAVE_FAILED, 35);
        submit(&run, MT_SAVE_LAST, 40);
        submit(&run, MT_SAVE_LAST, 40);
        close_run(&run);
        assert_string_equal(listing().text, expected[keep - 1]);
        assert_int_equal(step_in(&run, "run/last.safetensors"), 40);
        assert_int_equal(step_in(&run, "run/best.safetensors"), 10);
        assert_int_equal(step_in(&run, "run/failed.safetensors"), 35);
        if (keep > 1) assert_int_equal(step_in(&run, "run/step-00000030.safetensors"), 30);
    }
}

/* What a run would resume from if this one were killed now; -1 if it could not. */
static int64_t resumable_step(void)
{
    mt_error err;
    mt_run_folder folder;
    mt_resume resume = {0};
    float residuals[RESIDUAL_COUNT];
    bool found = false;
    if (mt_run_folder_name(&folder, "run", &err) == MT_OK &&
        mt_resume_find(&resume, &folder, NULL, &err) == MT_OK && resume.file)
        mt_resume_residuals(&folder, resume.info.step, LAYOUT, residuals, RESIDUAL_COUNT, NULL,
                            &found, &err);
    const int64_t step = resume.info.step;
    mt_resume_close(&resume);
    return found && logged_steps() >= step ? step : -1;
}

static struct {
    atomic_int calls, bad_instants;
    int failing_call;
    bool hard_links;
} disk;

static int fail_one_call(const char *call, const char *path)
{
    (void)path;
    if (resumable_step() < 20) disk.bad_instants++;
    if (disk.calls++ == disk.failing_call) return EDQUOT;
    return !disk.hard_links && strcmp(call, "link") == 0 ? EPERM : 0;
}

static void a_kill_or_failure_at_any_call_leaves_a_good_checkpoint(void **state)
{
    (void)state;
    int refused = 0;
    for (int variant = 0; variant < 4; variant++)
        for (int call = 0; call == 0 || call <= disk.calls; call++) {
            test_run run;
            open_run(&run, 1 + variant / 2, 0);
            run.residuals = true;
            save(&run, MT_SAVE_LAST, 10);
            save(&run, MT_SAVE_LAST, 20);
            log_through(&run, 30);
            const test_path before = listing();

            disk.calls = 0;
            disk.failing_call = call;
            disk.hard_links = variant % 2;
            set_disk_hook(fail_one_call);
            submit(&run, MT_SAVE_LAST, 30);
            mt_saver_close(run.saver);
            run.saver = NULL;
            set_disk_hook(NULL);

            assert_int_equal(disk.bad_instants, 0);
            assert_null(strstr(listing().text, "partial"));
            assert_int_equal(step_in(&run, "run/last.safetensors"), resumable_step());
            if (resumable_step() == 20) {
                refused++;
                assert_string_equal(listing().text, before.text);
                assert_contains(mt_text_string(&run.lines), "warning: run/", "quota", "step 30");
            }
            close_run(&run);
        }
    assert_true(refused >= 4 * 10);
}

static mt_text trace;

static int note_call(const char *call, const char *path)
{
    const char *name = mt_path_name(path);
    if (strcmp(call, "write") != 0 && strcmp(call, "close") != 0)
        mt_text_printf(&trace, "%s %.*s; ", call, (int)strcspn(name, "."), name);
    return 0;
}

static void nothing_is_renamed_or_removed_before_what_replaces_it_is_synced(void **state)
{
    (void)state;
    test_run run;
    open_run(&run, 2, 0);
    save(&run, MT_SAVE_LAST, 1);
    save(&run, MT_SAVE_LAST, 2);
    run.residuals = true;
    set_disk_hook(note_call);
    submit(&run, MT_SAVE_LAST, 3);
    close_run(&run);
    set_disk_hook(NULL);
    assert_string_equal(mt_text_string(&trace),
                        "fsync metrics; "
                        "fsync residuals-00000003; rename residuals-00000003; fsync run; "
                        "fsync last; link step-00000002; rename last; fsync run; "
                        "unlink step-00000001; ");
    mt_text_free(&trace);
}

static int fill_disk_for_tensors(const char *call, const char *path)
{
    return strcmp(call, "write") == 0 && strstr(path, ".safetensors") ? ENOSPC : 0;
}

static void a_full_disk_warns_once_and_is_tried_again_unasked(void **state)
{
    (void)state;
    mt_error err;
    test_run run;
    open_run(&run, 2, 0);
    save(&run, MT_SAVE_LAST, 1);
    set_disk_hook(fill_disk_for_tensors);
    submit(&run, MT_SAVE_LAST, 2);
    submit(&run, MT_SAVE_LAST, 3);
    assert_fails(mt_saver_flush(run.saver, &err), MT_ERR_IO, "run/last.safetensors", "No space");
    assert_false(mt_saver_saved(run.saver, MT_SAVE_LAST));
    assert_int_equal(step_in(&run, "run/last.safetensors"), 1);

    set_disk_hook(NULL);
    while (!mt_saver_saved(run.saver, MT_SAVE_LAST))
        usleep(1000);
    assert_ok(mt_saver_flush(run.saver, &err));
    assert_string_equal(listing().text, "last step-00000001");
    assert_int_equal(step_in(&run, "run/last.safetensors"), 3);
    assert_int_equal(occurrences(&run.lines, "warning"), 1);
    assert_contains(run.lines.data, "run/last.safetensors: cannot write: No space", "at step 3");
    close_run(&run);
}

static void only_a_missing_last_or_best_fails_a_flush(void **state)
{
    (void)state;
    mt_error err;
    test_run run;
    open_run(&run, 2, 0);
    set_disk_hook(fill_disk_for_tensors);
    save(&run, MT_SAVE_FAILED, 1);
    assert_false(mt_saver_saved(run.saver, MT_SAVE_FAILED));
    submit(&run, MT_SAVE_BEST, 1);
    assert_fails(mt_saver_flush(run.saver, &err), MT_ERR_IO, "run/best.safetensors");

    /* A later checkpoint must not overtake the best weights. */
    set_disk_hook(NULL);
    submit(&run, MT_SAVE_LAST, 2);
    take_filled(&run, MT_SAVE_LAST, 3);
    assert_true(mt_saver_saved(run.saver, MT_SAVE_BEST));
    close_run(&run);
}

static sem_t gate;

static int hold_last(const char *call, const char *path)
{
    if (strcmp(call, "rename") == 0 && strstr(path, "last")) sem_wait(&gate);
    return 0;
}

static void training_waits_only_for_an_earlier_write_of_the_same_kind(void **state)
{
    (void)state;
    test_run run;
    open_run(&run, 2, 0);
    sem_init(&gate, 0, 0);
    set_disk_hook(hold_last);
    submit(&run, MT_SAVE_LAST, 1);
    submit(&run, MT_SAVE_BEST, 1);
    log_through(&run, 5);
    assert_false(mt_is_file("run/last.safetensors"));
    assert_int_equal(logged_steps(), 5);
    sem_post(&gate);
    take_filled(&run, MT_SAVE_LAST, 5);
    assert_int_equal(step_in(&run, "run/last.safetensors"), 1);
    close_run(&run);
    set_disk_hook(NULL);
}

static void a_snapshot_that_is_not_finite_is_an_error(void **state)
{
    (void)state;
    mt_error err;
    test_run run;
    open_run(&run, 2, 0);
    save(&run, MT_SAVE_LAST, 1);
    mt_snapshot *snapshot = take_filled(&run, MT_SAVE_LAST, 2);
    snapshot->moments[0][2] = INFINITY;
    const mt_checkpoint_info info = info_at(2);
    assert_ok(mt_saver_submit(run.saver, &info, &err));
    assert_fails(mt_saver_take(run.saver, MT_SAVE_LAST, 1, &snapshot, &err), MT_ERR_NUMERIC,
                 "optimizer.first_moment.weight is not finite");
    assert_fails(mt_saver_take(run.saver, MT_SAVE_BEST, 0, &snapshot, &err), MT_ERR_NUMERIC,
                 "finite");
    assert_fails(mt_saver_flush(run.saver, &err), MT_ERR_NUMERIC, "finite");
    assert_string_equal(listing().text, "last");
    assert_int_equal(step_in(&run, "run/last.safetensors"), 1);
    close_run(&run);
}

enum { LINE = sizeof "{\"step\":1}\n" - 1 };

static void metrics_that_do_not_fit_are_held_and_so_is_their_checkpoint(void **state)
{
    (void)state;
    mt_error err;
    test_run run;
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    open_run(&run, 2, 0);

    setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * LINE + 4, usual.rlim_max});
    log_through(&run, 6);
    const int64_t first = logged_steps();
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){5 * LINE - 1, usual.rlim_max});
    submit(&run, MT_SAVE_LAST, 7);
    const mt_status status = mt_saver_flush(run.saver, &err);
    const int64_t second = logged_steps();
    setrlimit(RLIMIT_FSIZE, &usual);

    assert_int_equal(first, 2);
    assert_int_equal(second, 4);
    assert_fails(status, MT_ERR_IO, "run/metrics.jsonl: cannot write");
    assert_ok(mt_saver_flush(run.saver, &err));
    assert_int_equal(logged_steps(), 7);
    assert_int_equal(step_in(&run, "run/last.safetensors"), 7);
    assert_int_equal(occurrences(&run.lines, "lines are held"), 1);
    close_run(&run);
}

static int drop_lines_at_sync(const char *call, const char *path)
{
    if (strcmp(call, "fsync") != 0 || !strstr(path, "metrics")) return 0;
    return truncate(path, LINE) == 0 ? EDQUOT : errno;
}

static void metrics_that_a_failed_sync_loses_are_written_again(void **state)
{
    (void)state;
    mt_error err;
    test_run run;
    open_run(&run, 2, 0);
    save(&run, MT_SAVE_LAST, 1);
    set_disk_hook(drop_lines_at_sync);
    log_through(&run, 3);
    assert_fails(mt_saver_flush(run.saver, &err), MT_ERR_IO, "run/metrics.jsonl", "quota");
    set_disk_hook(NULL);
    assert_int_equal(logged_steps(), 1);
    log_through(&run, 4);
    assert_int_equal(logged_steps(), 4);
    close_run(&run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_newest_checkpoints_stay_with_their_residuals),
        scratch_test(a_kill_or_failure_at_any_call_leaves_a_good_checkpoint),
        scratch_test(nothing_is_renamed_or_removed_before_what_replaces_it_is_synced),
        scratch_test(a_full_disk_warns_once_and_is_tried_again_unasked),
        scratch_test(only_a_missing_last_or_best_fails_a_flush),
        scratch_test(training_waits_only_for_an_earlier_write_of_the_same_kind),
        scratch_test(a_snapshot_that_is_not_finite_is_an_error),
        scratch_test(metrics_that_do_not_fit_are_held_and_so_is_their_checkpoint),
        scratch_test(metrics_that_a_failed_sync_loses_are_written_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
