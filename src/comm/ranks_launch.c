/* The supervisor of ranks that share memory. Each rank has a process group of its own, so a signal
 * from the terminal or to the job's group reaches it only through here, and so only once. */
#include "base/clock.h"
#include "base/memory.h"
#include "base/module.h"
#include "comm/ranks.h"
#include "comm/ranks_shared.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIGNAL_EXIT_BASE = 128 };
/* timeout(1) signals a process and then its group: that is one request, not two. */
#define ECHO_SECONDS 0.05
#define LOOK_SECONDS 0.1

typedef struct {
    mt_region *region;
    int count, running;
    sigset_t passed_on;
    int stops, last_stop; /* requests by SIGINT or SIGTERM, and the last one's signal */
    double first_stop, time_left;
    int first_ending;  /* the wait status of rank 0 */
    mt_error failure;  /* the first one seen */
    mt_error death;    /* of the first rank killed from outside */
    pid_t processes[]; /* 0 once ended */
} job;

static void signal_ranks(const job *j, int number)
{
    for (int rank = 0; rank < j->count; rank++)
        if (j->processes[rank]) kill(j->processes[rank], number);
}

static void end_within(job *j, double seconds)
{
    j->time_left = fmin(j->time_left, seconds);
}

static void note_failure(job *j, const mt_error *why)
{
    if (j->failure.status != MT_OK) return;
    j->failure = *why;
    end_within(j, MT_GRACE_SECONDS);
    signal_ranks(j, SIGCONT); /* a stopped rank would use up all of that time */
}

static void note_said(job *j, const mt_bulletin *said)
{
    if (said->lost != MT_NOBODY && j->processes[said->lost])
        kill(j->processes[said->lost], SIGKILL);
    note_failure(j, &said->error);
}

/* In the child. Returns only on failure, with errno set. */
static void become_rank(const char *program, char *const *argv, int descriptor, int rank,
                        pid_t supervisor, const sigset_t *mask)
{
    char value[32];
    snprintf(value, sizeof value, "%d %d", descriptor, rank);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != supervisor || setpgid(0, 0) != 0 ||
        fcntl(descriptor, F_SETFD, 0) != 0 || setenv(MT_RANK_VARIABLE, value, 1) != 0)
        return;
    /* To the terminal it is now a background job, which these would stop. */
    signal(SIGTTOU, SIG_IGN);
    signal(SIGTTIN, SIG_IGN);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execv(program, argv);
}

static mt_status start_ranks(job *j, char *const *argv, int descriptor, const sigset_t *mask,
                             mt_error *err)
{
    char program[MT_PATH_MAX];
    MT_TRY(mt_program_file(program, err));
    int report[2]; /* stays empty if every exec succeeds */
    if (pipe2(report, O_CLOEXEC) != 0)
        return mt_fail(err, MT_ERR_MEMORY, "cannot start ranks: %s", mt_reason(errno).text);
    const pid_t supervisor = getpid();
    int failure = 0;
    for (int rank = 0; rank < j->count && !failure; rank++) {
        const pid_t process = fork();
        if (process == 0) {
            become_rank(program, argv, descriptor, rank, supervisor, mask);
            failure = errno;
            (void)!write(report[1], &failure, sizeof failure);
            _exit(EXIT_FAILURE);
        }
        if (process < 0)
            failure = errno;
        else
            j->processes[j->running++] = process;
    }
    close(report[1]);
    if (!failure) (void)!read(report[0], &failure, sizeof failure);
    close(report[0]);
    if (!failure) return MT_OK;
    return mt_fail(err, MT_ERR_MEMORY, "cannot start %d ranks of %s: %s", j->count, program,
                   mt_reason(failure).text);
}

static void describe_ending(int rank, int ending, mt_error *why)
{
    const mt_host host = mt_own_host();
    if (WIFEXITED(ending))
        mt_error_set(why, MT_ERR_STALLED, MT_RANK_NAME " exited early with status %d", rank,
                     host.text, WEXITSTATUS(ending));
    else
        mt_error_set(why, MT_ERR_STALLED, MT_RANK_NAME " was killed by signal %d (%s)%s", rank,
                     host.text, WTERMSIG(ending), strsignal(WTERMSIG(ending)),
                     WTERMSIG(ending) == SIGKILL ? ", perhaps for lack of memory" : "");
}

static void note_ending(job *j, int rank, int ending)
{
    j->processes[rank] = 0;
    j->running--;
    if (rank == 0) {
        j->first_ending = ending;
        end_within(j, MT_GRACE_SECONDS);
    }
    mt_bulletin last = {0};
    mt_region_read(j->region, rank, &last);
    if (last.failed) note_said(j, &last);
    if (last.left && (ending == 0 || (WIFEXITED(ending) && last.error.status != MT_OK))) return;
    if (j->stops > 1) return;
    describe_ending(rank, ending, &last.error);
    note_failure(j, &last.error);
    if (WIFSIGNALED(ending) && !sigismember(&j->passed_on, WTERMSIG(ending)) && j->time_left > 0 &&
        j->death.status == MT_OK)
        j->death = last.error;
    if (last.left) return;
    last.failed = last.left = true;
    last.lost = rank;
    last.limit = 0;
    mt_region_post(j->region, rank, &last);
}

static void look_at_ranks(job *j)
{
    for (int rank = 0; rank < j->count; rank++) {
        mt_bulletin said = {0};
        mt_region_read(j->region, rank, &said);
        if (said.failed) note_said(j, &said);
    }
    for (int rank = 0; rank < j->count; rank++) {
        int ending;
        if (j->processes[rank] && waitpid(j->processes[rank], &ending, WNOHANG) > 0)
            note_ending(j, rank, ending);
    }
}

/* Ctrl-Z: stops the ranks and then this process, and returns when that is continued. */
static void suspend(const job *j)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    signal_ranks(j, SIGSTOP);
    raise(SIGTSTP);
    sigprocmask(SIG_UNBLOCK, &stop, NULL);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    signal_ranks(j, SIGCONT);
}

static void pass_on(job *j, int number)
{
    if (number == SIGINT || number == SIGTERM) {
        if (j->stops == 1 && mt_seconds() - j->first_stop < ECHO_SECONDS) return;
        if (j->stops++ == 0)
            j->first_stop = mt_seconds();
        else
            end_within(j, 1);
        j->last_stop = number;
    }
    sigaddset(&j->passed_on, number);
    signal_ranks(j, number);
}

static void supervise(job *j, const sigset_t *watched)
{
    const struct timespec pause = mt_timespec(LOOK_SECONDS);
    while (j->running) {
        if (j->time_left <= 0) signal_ranks(j, SIGKILL);
        const int number = sigtimedwait(watched, NULL, &pause);
        if (number == SIGTSTP)
            suspend(j);
        else if (number < 0)
            j->time_left -= LOOK_SECONDS;
        else if (number != SIGCHLD)
            pass_on(j, number);
        look_at_ranks(j);
    }
}

static mt_status conclude(const job *j, int *exit_status, mt_error *err)
{
    const int ending = j->first_ending;
    mt_bulletin first = {0};
    mt_region_read(j->region, 0, &first);
    /* Rank 0 may have met an effect of the death, such as a broken connection, before the news. */
    if (j->death.status != MT_OK && first.failed && first.lost == MT_NOBODY)
        return mt_fail(err, j->death.status, "%s", j->death.message);
    if (WIFEXITED(ending) && (ending != 0 || j->failure.status == MT_OK))
        *exit_status = WEXITSTATUS(ending);
    else if (j->stops > 1)
        *exit_status = SIGNAL_EXIT_BASE + j->last_stop;
    else if (WIFSIGNALED(ending) && sigismember(&j->passed_on, WTERMSIG(ending)))
        *exit_status = SIGNAL_EXIT_BASE + WTERMSIG(ending);
    else
        return mt_fail(err, j->failure.status, "%s", j->failure.message);
    return MT_OK;
}

static mt_status run_job(job *j, char *const *argv, int descriptor, int *exit_status, mt_error *err)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGQUIT, SIGTSTP, SIGCHLD};
    sigset_t watched, mask;
    sigemptyset(&watched);
    for (size_t i = 0; i < MT_COUNT(numbers); i++)
        sigaddset(&watched, numbers[i]);
    sigprocmask(SIG_BLOCK, &watched, &mask);
    struct sigaction on_child; /* were it ignored, children would leave no status */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &on_child);

    const mt_status status = start_ranks(j, argv, descriptor, &mask, err);
    if (status != MT_OK) end_within(j, 0);
    supervise(j, &watched);

    sigaction(SIGCHLD, &on_child, NULL);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    return status == MT_OK ? conclude(j, exit_status, err) : status;
}

mt_status mt_ranks_launch(int count, char *const *argv, int *exit_status, mt_error *err)
{
    if (count < 1 || count > MT_MAX_RANKS)
        return mt_fail(err, MT_ERR_INPUT, "a job has 1 to %d ranks, not %d", MT_MAX_RANKS, count);
    if (mt_launcher_tasks() > 1)
        return mt_fail(err, MT_ERR_INPUT,
                       "mpirun or srun has already started %d tasks, and each would start a job of "
                       "its own; leave out --ranks",
                       mt_launcher_tasks());
    job *j = mt_alloc(1, sizeof *j + (size_t)count * sizeof(pid_t), err);
    if (!j) return MT_ERR_MEMORY;
    j->count = count;
    j->time_left = INFINITY;
    sigemptyset(&j->passed_on);
    int descriptor;
    mt_status status = mt_region_create(count, &j->region, &descriptor, err);
    if (status == MT_OK) {
        status = run_job(j, argv, descriptor, exit_status, err);
        close(descriptor);
        mt_region_close(j->region);
    }
    free(j);
    return status;
}
