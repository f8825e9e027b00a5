#include "comm/ranks_transport.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

mt_status mt_start_deaf_thread(pthread_t *thread, void *(*run)(void *), void *context,
                               mt_error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int failure = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failure) return MT_OK;
    return mt_fail(err, MT_ERR_MEMORY, "cannot start a thread: %s", mt_reason(failure).text);
}

mt_host mt_own_host(void)
{
    mt_host host = {{0}};
    gethostname(host.text, sizeof host.text - 1);
    return host;
}

mt_status mt_own_program(mt_program_path *path, mt_error *err)
{
    const ssize_t length = readlink("/proc/self/exe", path->text, sizeof path->text - 1);
    if (length < 0)
        return mt_fail(err, MT_ERR_IO, "cannot read /proc/self/exe: %s", mt_reason(errno).text);
    path->text[length] = '\0';
    return MT_OK;
}
