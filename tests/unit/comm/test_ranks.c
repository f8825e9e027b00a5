/* Jobs of real processes: this program is also their supervisor and their ranks. */
#include "base/clock.h"
#include "base/module.h"
#include "comm/ranks_transport.h"
#include "scenes.h"
#include "support/support.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef MT_MPIRUN
#define MT_MPIRUN ""
#define MT_MPI_PLUGIN ""
#endif

enum { PATIENCE_SECONDS = 200 };
typedef enum { SHARED, MPI, ALONE } launcher;
/* Of the tests that run over both. */
static launcher transport;

static void need_mpi(void)
{
    if (*MT_MPIRUN) return;
    print_message("this build or machine has no MPI to test\n");
    skip();
}

static void set_up_mpi(void)
{
    static const char *const settings[][2] = {
        {"MTRAIN_MPI_PLUGIN", MT_MPI_PLUGIN},
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
        {"OMPI_MCA_orte_execute_quiet", "1"},
        {"OMPI_MCA_pml", "ob1"}, /* looks for no network cards */
        {"OMPI_MCA_btl", "self,vader"},
        {"LSAN_OPTIONS", "detect_leaks=0"}, /* MPI leaks in libraries that it has unloaded */
    };
    for (size_t i = 0; i < MT_COUNT(settings); i++)
        setenv(settings[i][0], settings[i][1], 1);
}

/* `variable`, if not NULL, is "NAME=value". */
static pid_t start_job(launcher how, int count, const char *scene, int culprit, char *variable)
{
    if (how == MPI) need_mpi();
    mt_error err;
    char self[MT_PATH_MAX];
    assert_ok(mt_program_file(self, &err));
    char ranks[16], blamed[16];
    snprintf(ranks, sizeof ranks, "%d", count);
    snprintf(blamed, sizeof blamed, "%d", culprit);
    const pid_t job = fork();
    assert_true(job >= 0);
    if (job) return job;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    setpgid(0, 0);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    if (how != SHARED) set_up_mpi();
    if (variable) putenv(variable);
    if (how == MPI)
        execl(MT_MPIRUN, MT_MPIRUN, "-n", ranks, self, scene, blamed, NULL);
    else
        execl(self, self, scene, blamed, how == SHARED ? ranks : NULL, NULL);
    _exit(EXIT_FAILURE);
}

static int finish_job(pid_t job)
{
    int ending;
    assert_int_equal(waitpid(job, &ending, 0), job);
    assert_true(WIFEXITED(ending));
    return WEXITSTATUS(ending);
}

static int run_job(launcher how, int count, const char *scene, int culprit)
{
    return finish_job(start_job(how, count, scene, culprit, NULL));
}

/* Empty if there is no such file. */
static test_path read_note(const char *format, int number)
{
    test_path path, note = {{0}};
    snprintf(path.text, sizeof path.text, format, number);
    const int file = open(path.text, O_RDONLY);
    if (file < 0) return note;
    (void)!read(file, note.text, sizeof note.text - 1);
    close(file);
    return note;
}

#define await(condition)                                                                           \
    for (const double start = mt_seconds(); !(condition); mt_nap(0.002))                           \
    assert_true(mt_seconds() - start < PATIENCE_SECONDS)

static pid_t await_rank(int rank)
{
    await(*read_note("ready-%d", rank).text);
    return (pid_t)strtol(read_note("ready-%d", rank).text, NULL, 10);
}

/* As ps shows it; 'Z' also for one that is gone. */
static char state_of(pid_t process)
{
    const test_path stat = read_note("/proc/%d/stat", process);
    const char *name_end = strrchr(stat.text, ')');
    return name_end ? name_end[2] : 'Z';
}

/* `format` takes the host's name, up to twice. */
static void assert_ended(int rank, mt_status status, bool reports, const char *format)
{
    test_path message, expected;
    const mt_host host = mt_own_host();
    snprintf(message.text, sizeof message.text, format, host.text, host.text);
    snprintf(expected.text, sizeof expected.text, "status %d, %s: %.2048s", status,
             reports ? "reports" : "silent", message.text);
    assert_string_equal(read_note("rank-%d", rank).text, expected.text);
}

static void assert_all_ended(int count, int except, mt_status status, const char *format)
{
    for (int rank = 0; rank < count; rank++)
        if (rank != except) assert_ended(rank, status, rank == 0, format);
}

static void assert_succeeds(launcher how, int count, const char *scene, int culprit)
{
    const int exit_status = run_job(how, count, scene, culprit);
    assert_all_ended(count, MT_NOBODY, MT_OK, how == MPI ? "MPI" : "shared memory");
    assert_int_equal(exit_status, 0);
}

static void calls_match_plain_loops(void **state)
{
    (void)state;
    assert_succeeds(transport, 3, "calls", 0);
}

static void calls_pass_two_gigabytes(void **state)
{
    (void)state;
#ifdef __SANITIZE_THREAD__
    skip(); /* its shadow memory would take 20 GB */
#endif
    if (!getenv("MTRAIN_LONG")) skip();
    assert_succeeds(transport, 2, "huge", 1);
}

static void progress_is_the_sum_of_the_others(void **state)
{
    (void)state;
    assert_succeeds(transport, 3, "progress", 0);
}

static void an_abort_reaches_all_with_its_status(void **state)
{
    (void)state;
    assert_int_equal(run_job(transport, 3, "abort", 2), MT_ERR_IO);
    assert_all_ended(3, MT_NOBODY, MT_ERR_IO, "rank 2 (%s): the disk is full");
}

static void another_thread_can_abort_a_call(void **state)
{
    (void)state;
    assert_int_equal(run_job(transport, 2, "abort aside", 1), MT_ERR_IO);
    assert_all_ended(2, MT_NOBODY, MT_ERR_IO, "rank 1 (%s): the disk is full");
}

static void a_finished_call_finishes_everywhere(void **state)
{
    (void)state;
    run_job(transport, 3, "last word", 1);
    for (int rank = 0; rank < 3; rank++)
        assert_contains(read_note("rank-%d", rank).text, "status 0,");
}

#define SILENCE                                                                                    \
    " (%s) has given no sign of life for 0.5 s (ranks.timeout): it is dead, stopped or cut off"

static void a_silent_rank_is_named(void **state)
{
    (void)state;
    assert_int_equal(run_job(transport, 2, "stop", 1), MT_ERR_STALLED);
    assert_ended(0, MT_ERR_STALLED, true, "rank 1" SILENCE);
}

static void another_reports_for_a_silent_first_rank(void **state)
{
    (void)state;
    assert_int_equal(run_job(transport, 2, "stop", 0), MT_ERR_STALLED);
    assert_ended(1, MT_ERR_STALLED, transport == MPI, "rank 0" SILENCE);
    if (transport == SHARED)
        assert_contains(read_note("supervisor", 0).text, "rank 0", "no sign of life");
}

static void leaving_early_is_an_error(void **state)
{
    (void)state;
    /* mpirun gives its own 1 if the rank that left, without an error, is the first to exit. */
    const int status = run_job(transport, 3, "leave", 1);
    assert_true(status == MT_ERR_STALLED || (transport == MPI && status == 1));
    assert_all_ended(3, 1, MT_ERR_STALLED,
                     "rank 1 (%s) has left the job, and the others still need it");
}

static void sizes_must_agree(void **state)
{
    (void)state;
    assert_int_equal(run_job(transport, 3, "other size", 2), MT_ERR_INTERNAL);
    assert_all_ended(3, MT_NOBODY, MT_ERR_INTERNAL,
                     "the ranks are out of step: rank 0 (%s) sums 16 bytes of int64, but rank 2 "
                     "(%s) sums 24 bytes of int64");
}

static void calls_work_alone_and_on_other_counts(void **state)
{
    (void)state;
    mt_error err;
    assert_ok(scene_calls(NULL, 0, &err));
    assert_succeeds(SHARED, 1, "calls", 0);
    assert_succeeds(SHARED, 2, "calls", 0);
}

static void kinds_must_agree(void **state)
{
    (void)state;
    assert_int_equal(run_job(SHARED, 2, "other kind", 1), MT_ERR_INTERNAL);
    assert_all_ended(2, MT_NOBODY, MT_ERR_INTERNAL,
                     "the ranks are out of step: rank 0 (%s) sums 8 bytes of fp32, but rank 1 (%s) "
                     "copies 8 bytes from rank 0 to all");
}

static void a_stop_reaches_those_who_wait(void **state)
{
    (void)state;
    assert_int_equal(run_job(SHARED, 2, "asked to stop", 1), MT_STOPPED);
    assert_ended(0, MT_STOPPED, true, "rank 1 (%s): asked to stop");
}

static void a_dead_rank_is_named(void **state)
{
    (void)state;
    assert_int_equal(run_job(SHARED, 3, "kill", 1), MT_ERR_STALLED);
    assert_all_ended(3, 1, MT_ERR_STALLED,
                     "rank 1 (%s) was killed by signal 9 (Killed), perhaps for lack of memory");
    assert_int_equal(run_job(SHARED, 2, "exit", 1), MT_ERR_STALLED);
    assert_ended(0, MT_ERR_STALLED, true, "rank 1 (%s) exited early with status 0");
    assert_string_equal(read_note("supervisor", 0).text, "");

    assert_int_equal(run_job(SHARED, 2, "kill", 0), MT_ERR_STALLED);
    assert_contains(read_note("supervisor", 0).text, "rank 0 (", "killed by signal 9");
}

static void a_death_is_told_also_after_another_failure(void **state)
{
    (void)state;
    assert_int_equal(run_job(SHARED, 2, "kill late", 1), MT_ERR_STALLED);
    assert_ended(0, MT_ERR_DEVICE, true, "a connection broke");
    assert_contains(read_note("supervisor", 0).text, "rank 1 (", "killed by signal 9");
}

/* Both last longer than the scene's timeout. */
static void neither_work_nor_suspension_is_silence(void **state)
{
    (void)state;
    const pid_t job = start_job(SHARED, 2, "busy", 1, NULL);
    const pid_t first = await_rank(0), second = await_rank(1);
    kill(-job, SIGTSTP);
    await(state_of(job) == 'T' && state_of(first) == 'T' && state_of(second) == 'T');
    mt_nap(1.3);
    kill(-job, SIGCONT);
    mt_nap(1.3);
    write_text("go", "");
    assert_int_equal(finish_job(job), 0);
    assert_all_ended(2, MT_NOBODY, MT_OK, "shared memory");
}

static void a_signal_to_the_group_arrives_once(void **state)
{
    (void)state;
    const pid_t job = start_job(SHARED, 2, "signals", 0, NULL);
    await_rank(0);
    await_rank(1);
    kill(-job, SIGINT);
    kill(job, SIGUSR1);
    assert_int_equal(finish_job(job), MT_STOPPED);
    assert_all_ended(2, MT_NOBODY, MT_STOPPED, "took 2 from above; 10 from above;");
}

static void a_second_interrupt_ends_ranks_that_ignore_it(void **state)
{
    (void)state;
    const pid_t job = start_job(SHARED, 2, "signals", 0, NULL);
    await_rank(0);
    await_rank(1);
    kill(job, SIGINT);
    await(access("took-0", F_OK) == 0);
    mt_nap(0.1);
    kill(job, SIGINT);
    assert_int_equal(finish_job(job), 128 + SIGINT);
}

static void ranks_die_with_their_supervisor(void **state)
{
    (void)state;
    const pid_t job = start_job(SHARED, 2, "signals", 0, NULL);
    const pid_t first = await_rank(0), second = await_rank(1);
    kill(job, SIGKILL);
    waitpid(job, NULL, 0);
    await(state_of(first) == 'Z' && state_of(second) == 'Z');
}

static void only_a_job_of_several_tasks_needs_mpi(void **state)
{
    (void)state;
    static const struct {
        const char *name, *value;
        bool needs;
    } cases[] = {
        {"OMPI_COMM_WORLD_SIZE", "2", true},  {"PMI_SIZE", "2", true},
        {"SLURM_STEP_NUM_TASKS", "2", true},  {"PMIX_RANK", "0", true},
        {"OMPI_COMM_WORLD_SIZE", "1", false}, {"SLURM_NTASKS", "2", false},
    };
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        mt_error err;
        mt_ranks *ranks;
        setenv(cases[i].name, cases[i].value, 1);
        setenv("MTRAIN_MPI_PLUGIN", "./absent.so", 1);
        const mt_status status = mt_ranks_join(&ranks, &err);
        unsetenv(cases[i].name);
        unsetenv("MTRAIN_MPI_PLUGIN");
        assert_null(ranks);
        assert_int_equal(status, cases[i].needs ? MT_ERR_INPUT : MT_OK);
        if (cases[i].needs) assert_contains(err.message, "needs MPI", "absent.so", "--ranks");
    }
}

static void tasks_never_become_separate_jobs(void **state)
{
    (void)state;
    char tasks[] = "SLURM_STEP_NUM_TASKS=4";
    assert_int_equal(finish_job(start_job(SHARED, 2, "calls", 0, tasks)), MT_ERR_INPUT);
    assert_contains(read_note("supervisor", 0).text, "already started 4 tasks");
    need_mpi();
    assert_int_equal(finish_job(start_job(ALONE, 1, "calls", 0, tasks)), MT_ERR_INPUT);
    assert_contains(read_note("rank-%d", 0).text, "started 4 tasks, but MPI sees 1");
}

static void a_stray_variable_is_an_error(void **state)
{
    (void)state;
    char stray[] = "MTRAIN_LAUNCHED_RANK=0 1";
    assert_int_equal(finish_job(start_job(ALONE, 1, "calls", 0, stray)), MT_ERR_INPUT);
    assert_contains(read_note("rank-%d", 0).text, "MTRAIN_LAUNCHED_RANK is set");
}

static int supervise(int count, char **argv)
{
    mt_error err;
    int exit_status;
    if (mt_ranks_launch(count, argv, &exit_status, &err) == MT_OK) return exit_status;
    write_text("supervisor", err.message);
    return err.status;
}

/* With arguments: SCENE CULPRIT, and for a supervisor COUNT. */
int main(int argc, char **argv)
{
    if (argc == 4 && !mt_ranks_launched()) return supervise((int)strtol(argv[3], NULL, 10), argv);
    if (argc >= 3) return play_scene(argv[1], (int)strtol(argv[2], NULL, 10));
    setenv("TSAN_OPTIONS", "atexit_sleep_ms=0 halt_on_error=1", 1);
    const struct CMUnitTest tests[] = {
        scratch_test(calls_work_alone_and_on_other_counts),
        scratch_test(kinds_must_agree),
        scratch_test(a_stop_reaches_those_who_wait),
        scratch_test(a_dead_rank_is_named),
        scratch_test(a_death_is_told_also_after_another_failure),
        scratch_test(neither_work_nor_suspension_is_silence),
        scratch_test(a_signal_to_the_group_arrives_once),
        scratch_test(a_second_interrupt_ends_ranks_that_ignore_it),
        scratch_test(ranks_die_with_their_supervisor),
        scratch_test(only_a_job_of_several_tasks_needs_mpi),
        scratch_test(tasks_never_become_separate_jobs),
        scratch_test(a_stray_variable_is_an_error),
    };
    const struct CMUnitTest over_both[] = {
        scratch_test(calls_match_plain_loops),
        scratch_test(calls_pass_two_gigabytes),
        scratch_test(progress_is_the_sum_of_the_others),
        scratch_test(an_abort_reaches_all_with_its_status),
        scratch_test(another_thread_can_abort_a_call),
        scratch_test(a_finished_call_finishes_everywhere),
        scratch_test(a_silent_rank_is_named),
        scratch_test(another_reports_for_a_silent_first_rank),
        scratch_test(leaving_early_is_an_error),
        scratch_test(sizes_must_agree),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    for (transport = SHARED; transport <= MPI; transport++) {
        print_message("Over %s:\n", transport == MPI ? "MPI" : "shared memory");
        failures += cmocka_run_group_tests(over_both, NULL, NULL);
    }
    return failures;
}
