/* Trouble for the watchdog to find, as MT_STALL chooses:
 *   worker   an op of cpu 1 never returns, some steps into the run
 *   read     likewise a read of a loader
 *   slow     cpu 1 takes twice as long as cpu 0 over each step
 *   nothing  at that point, all goes on
 *   step     cpu 0 hangs as it begins the process's step number MT_STALL_STEP
 *   propose  or as it begins to propose
 * In those two, MT_STALL_SIGNAL sends the process a signal of that number instead.
 * The stand-in runtime has stalls of its own. The configured limits apply only from the moment of
 * the trouble, so a slow machine cannot set them off earlier. */
#include "base/activity.h"
#include "base/clock.h"
#include "base/watchdog.h"
#include "device/device.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LAUNCHES_BEFORE = 1500, READS_BEFORE = 30 };

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(mt_watchdog_configure) __real_mt_watchdog_configure, __wrap_mt_watchdog_configure;
const mt_backend *__real_mt_cpu_backend(void), *__wrap_mt_cpu_backend(void);
__typeof__(read) __real_read, __wrap_read;
void __wrap_sim_hang(const char *function);
/* NOLINTEND(bugprone-reserved-identifier) */

static mt_watchdog *watchdog;
static double limits[2];
static mt_backend troubled;

static bool chosen(const char *trouble)
{
    const char *wanted = getenv("MT_STALL");
    return wanted && strcmp(wanted, trouble) == 0;
}

void __wrap_mt_watchdog_configure(mt_watchdog *w, double report_after, double exit_after)
{
    watchdog = w;
    limits[0] = report_after;
    limits[1] = exit_after;
}

static void apply_limits(void)
{
    __real_mt_watchdog_configure(watchdog, limits[0], limits[1]);
    dprintf(STDERR_FILENO, "the limits apply\n");
}

static void hang(void)
{
    apply_limits();
    for (;;)
        pause();
}

static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static void hang_or_signal(void)
{
    if (!number_in("MT_STALL_SIGNAL")) hang();
    kill(getpid(), number_in("MT_STALL_SIGNAL"));
    mt_nap(0.2); /* another thread takes the signal */
}

void __wrap_sim_hang(const char *function)
{
    (void)function;
    hang();
}

ssize_t __wrap_read(int fd, void *buffer, size_t size)
{
    static atomic_int reads;
    const mt_thread_state caller = mt_board_read(mt_activity_board(), mt_board_own_place());
    if (chosen("read") && strstr(caller.name, "loader") && ++reads == READS_BEFORE) hang();
    return __real_read(fd, buffer, size);
}

static mt_status launch(mt_device *device, mt_stream stream, mt_kernel *kernel,
                        const mt_operands *operands, mt_error *err)
{
    static int launches, while_proposing;
    const char *phase = mt_activity_current_phase();
    if (device->index == 0 && phase && strcmp(phase, "propose") == 0 && chosen("propose") &&
        ++while_proposing == 1)
        hang_or_signal();
    if (device->index == 1 && ++launches == LAUNCHES_BEFORE) {
        if (chosen("worker")) hang();
        if (chosen("nothing")) apply_limits();
    }
    return __real_mt_cpu_backend()->launch(device, stream, kernel, operands, err);
}

/* Measured against cpu 0 in the same step, so that no load on the machine can hide it. */
static void lag(int index, bool busy)
{
    static double began[2], first_took;
    static atomic_int finished[2];
    if (busy) {
        began[index] = mt_seconds();
        return;
    }
    if (index == 0) first_took = mt_seconds() - began[0];
    const int step = ++finished[index];
    while (index == 1 && (finished[0] < step || mt_seconds() - began[1] < 2 * first_took + 0.02))
        usleep(500);
}

/* lag() times cpu 0 from outside the back end's clock, and cpu 1 from inside. */
static mt_status set_busy(mt_device *device, bool busy, mt_error *err)
{
    static int steps;
    if (device->index == 0 && busy && chosen("step") && ++steps == number_in("MT_STALL_STEP"))
        hang_or_signal();
    const bool lag_first = busy == (device->index == 0);
    if (chosen("slow") && lag_first) lag(device->index, busy);
    MT_TRY(__real_mt_cpu_backend()->set_busy(device, busy, err));
    if (chosen("slow") && !lag_first) lag(device->index, busy);
    return MT_OK;
}

static mt_status open_device(const mt_device_options *options, mt_device **out, mt_error *err)
{
    MT_TRY(__real_mt_cpu_backend()->open(options, out, err));
    (*out)->backend = &troubled;
    return MT_OK;
}

static void make_backend(void)
{
    troubled = *__real_mt_cpu_backend();
    troubled.open = open_device;
    troubled.launch = launch;
    troubled.set_busy = set_busy;
}

const mt_backend *__wrap_mt_cpu_backend(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_backend);
    return &troubled;
}
